//! The state that a process inherits, and forking.

use std::io;
use std::mem::MaybeUninit;
use std::path::PathBuf;

use rustix::process::{Pid, Resource, Rlimit};

use super::checked;

/// One more than the highest signal's number on Linux.
const SIGNAL_COUNT: libc::c_int = 65;

/// On Linux, this is still right after the binary has been upgraded in place.
pub fn own_binary() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        Ok("/proc/self/exe".into())
    } else {
        std::env::current_exe()
    }
}

pub fn raise_descriptor_limit() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    // The lower limit still works, and running out is reported when it happens.
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

/// Undoes what would keep this process from hearing of its children's end, or of SIGTERM.
/// Call it before any thread starts, since each inherits the mask.
pub fn unblock_signals() {
    let mut none = MaybeUninit::uninit();
    // SAFETY: sigemptyset fills in the set, which pthread_sigmask then only reads.
    unsafe {
        libc::sigemptyset(none.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
    }
    restore_default(libc::SIGCHLD);
}

/// A signal that is ignored stays ignored across exec, as under `nohup`. SIGPIPE is left to
/// `spawn`, since this process must outlive a closed socket.
pub fn stop_ignoring_signals() {
    (1..SIGNAL_COUNT)
        .filter(|signal| *signal != libc::SIGPIPE)
        .for_each(restore_default);
}

/// Safe between fork and exec.
pub(super) fn restore_default(signal: libc::c_int) {
    // SAFETY: no handler is installed. For a signal that cannot be set, the call just fails.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// A client may leak descriptors into the server, and none of them may reach a command.
/// Call it first thing in a new process.
pub fn close_inherited_descriptors() {
    #[cfg(target_os = "linux")]
    // SAFETY: the process has only just started, so nothing in it owns a descriptor past 2.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } == 0 {
        return;
    }
    for descriptor in 3..4096 {
        // SAFETY: as above.
        unsafe { libc::close(descriptor) };
    }
}

/// Returns `None` in the child. Only for a process with one thread.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, the child inherits no lock that is held.
    let pid = checked(unsafe { libc::fork() })?;
    Ok(Pid::from_raw(pid as i32))
}

/// Returns on SIGTERM, SIGINT or SIGHUP. The handlers are in place as soon as it is called.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hang_up.recv() => {}
        }
    })
}

/// One of the owner's programs, in a session of its own, so that it cannot prompt on the client's
/// terminal.
pub fn detached(program: &std::path::Path) -> std::process::Command {
    use std::os::unix::process::CommandExt;

    #[expect(clippy::disallowed_methods, reason = "no client chooses this program")]
    let mut command = std::process::Command::new(program);
    // SAFETY: this makes one system call, and does not allocate.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    command
}
