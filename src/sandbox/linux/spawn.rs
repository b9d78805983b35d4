//! Starts a command as `posix_spawn` would, without its 120 calls to reset signals, and with a step before exec.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::{Pid, WaitOptions};

use super::{Fence, checked};
use crate::sandbox::helper::Program;

struct Child<'a> {
    program: &'a Program<'a>,
    fence: &'a Fence,
    path: CString,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    /// Why it could not start. The parent reads it from the memory that the two share.
    errno: AtomicI32,
}

impl Child<'_> {
    /// Makes system calls and nothing else: it must not allocate, lock or unwind.
    fn exec(&self) -> io::Result<()> {
        rustix::process::setpgid(None, None)?;
        for (target, stream) in (0..).zip(self.program.streams) {
            // SAFETY: the child has a descriptor table of its own, in which nothing else relies on these three.
            checked(unsafe { libc::dup2(stream.as_raw_fd(), target) }.into())?;
        }
        // SAFETY: the child has its own signal dispositions. Rust ignores SIGPIPE, and exec would keep that.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        self.fence.confine_child()?;
        // SAFETY: these are C strings and null-terminated lists of them, which the suspended parent keeps alive.
        checked(unsafe { libc::execve(self.path.as_ptr(), self.argv.as_ptr(), self.env.as_ptr()) }.into()).map(drop)
    }
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a `Child`, and is suspended until this process has run exec or has ended.
    let child = unsafe { &*child.cast::<Child>() };
    child
        .errno
        .store(child.exec().err().and_then(|error| error.raw_os_error()).unwrap_or(libc::EINVAL), Ordering::SeqCst);
    127
}

pub fn spawn(program: &Program, fence: &Fence) -> io::Result<Pid> {
    let pointers =
        |strings: &[CString]| strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect();
    let argv = program.argv.iter().map(|word| CString::new(word.as_str())).collect::<Result<Vec<_>, _>>()?;
    let env = program.env.iter().map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let env = env.collect::<Result<Vec<_>, _>>()?;
    let path = CString::new(program.path.as_bytes())?;
    let child = Child { program, fence, path, argv: pointers(&argv), env: pointers(&env), errno: AtomicI32::new(0) };

    let mut stack = [MaybeUninit::<u128>::uninit(); 2048];
    let (top, flags) = (stack.as_mut_ptr_range().end.cast(), libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD);
    // SAFETY: the child runs `enter` on its own aligned stack, while CLONE_VFORK holds this thread still. The only
    // signal handlers that it could run before exec write one byte to a socket, or put the default back.
    let pid = checked(unsafe { libc::clone(enter, top, flags, (&raw const child).cast_mut().cast()) }.into())?;
    let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::Other)?;
    match child.errno.load(Ordering::SeqCst) {
        0 => Ok(pid),
        errno => {
            let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
            Err(io::Error::from_raw_os_error(errno))
        }
    }
}
