//! Starts a command as `posix_spawn` would, without its 120 calls to reset signals, and with
//! restrictions applied before exec.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::{Pid, WaitOptions};

use crate::sys::checked;
use crate::sys::spawn::Program;

/// What a command gets on top of its parent's own fence.
#[derive(Default)]
pub struct Restrictions {
    /// Goes in the last argument of `execve`, which only a seccomp filter looks at.
    pub pass: u32,
    pub landlock_ruleset: Option<OwnedFd>,
    pub seccomp_filter: Option<Vec<libc::sock_filter>>,
}

struct Child<'a> {
    program: &'a Program<'a>,
    restrictions: &'a Restrictions,
    path: CString,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    /// Why it could not start. The parent reads it from the memory that the two share.
    errno: AtomicI32,
}

impl Child<'_> {
    /// Makes system calls and nothing else: it must not allocate, lock or unwind.
    fn exec(&self) -> io::Result<()> {
        if self.program.takes_terminal {
            crate::sys::terminal::take(self.program.streams[0])?;
        } else {
            rustix::process::setpgid(None, None)?;
        }
        for (target, stream) in (0..).zip(self.program.streams) {
            // SAFETY: the child has a descriptor table of its own, in which nothing else relies
            // on these three.
            checked(unsafe { libc::dup2(stream.as_raw_fd(), target) })?;
        }
        // Rust ignores SIGPIPE, and exec would keep that.
        crate::sys::process::restore_default(libc::SIGPIPE);
        if let Some(ruleset) = &self.restrictions.landlock_ruleset {
            super::landlock_restrict(ruleset)?;
        }
        if let Some(filter) = &self.restrictions.seccomp_filter {
            super::seccomp::install(filter)?;
        }
        // SAFETY: these are C strings and null-terminated lists of them, which the suspended
        // parent keeps alive.
        checked(unsafe {
            let (path, argv, env) = (self.path.as_ptr(), self.argv.as_ptr(), self.env.as_ptr());
            libc::syscall(
                libc::SYS_execve,
                path,
                argv,
                env,
                0,
                0,
                libc::c_ulong::from(self.restrictions.pass),
            )
        })?;
        Ok(())
    }
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes a `Child`, and is suspended until this process has run exec or ended.
    let child = unsafe { &*child.cast::<Child>() };
    let errno = child.exec().err().and_then(|error| error.raw_os_error());
    child
        .errno
        .store(errno.unwrap_or(libc::EINVAL), Ordering::SeqCst);
    127
}

fn null_terminated(strings: &[CString]) -> Vec<*const c_char> {
    let pointers = strings.iter().map(|string| string.as_ptr());
    pointers.chain([std::ptr::null()]).collect()
}

pub fn spawn(program: &Program, restrictions: &Restrictions) -> io::Result<Pid> {
    let argv = program.argv.iter().map(|word| CString::new(word.as_str()));
    let argv: Vec<_> = argv.collect::<Result<_, _>>()?;
    let env = program
        .env
        .iter()
        .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
    let env: Vec<_> = env.map(CString::new).collect::<Result<_, _>>()?;
    let child = Child {
        program,
        restrictions,
        path: CString::new(program.path.as_bytes())?,
        argv: null_terminated(&argv),
        env: null_terminated(&env),
        errno: AtomicI32::new(0),
    };

    let mut stack = [MaybeUninit::<u128>::uninit(); 2048];
    let top = stack.as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    let argument = (&raw const child).cast_mut().cast();
    // SAFETY: the child runs `enter` on its own aligned stack, while CLONE_VFORK holds this thread
    // still. The only signal handler that it could run before exec writes one byte to a socket.
    let pid = checked(unsafe { libc::clone(enter, top, flags, argument) })?;
    let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::Other)?;
    match child.errno.load(Ordering::SeqCst) {
        0 => Ok(pid),
        errno => {
            rustix::io::retry_on_intr(|| {
                rustix::process::waitpid(Some(pid), WaitOptions::empty())
            })?;
            Err(io::Error::from_raw_os_error(errno))
        }
    }
}
