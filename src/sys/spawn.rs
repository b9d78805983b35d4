//! The one place that starts a client's command.

use std::ffi::{OsStr, OsString};
use std::os::fd::BorrowedFd;

#[cfg(target_os = "linux")]
pub use super::linux::vfork::{Restrictions, spawn};

/// A command, ready to start in a process group of its own.
pub struct Program<'a> {
    pub path: &'a OsStr,
    pub argv: &'a [String],
    pub env: &'a [(OsString, OsString)],
    /// Standard input, output and error.
    pub streams: [BorrowedFd<'a>; 3],
    /// It leads a session, which its standard input controls.
    pub takes_terminal: bool,
}

#[cfg(not(target_os = "linux"))]
#[derive(Default)]
pub struct Restrictions {}

#[cfg(not(target_os = "linux"))]
pub fn spawn(program: &Program, _: &Restrictions) -> std::io::Result<rustix::process::Pid> {
    use std::os::unix::process::CommandExt;

    let (name, arguments) = program
        .argv
        .split_first()
        .ok_or(std::io::ErrorKind::InvalidInput)?;
    let [stdin, stdout, stderr] = program.streams.map(|stream| stream.try_clone_to_owned());
    #[expect(clippy::disallowed_methods, reason = "this starts a client's command")]
    let mut command = std::process::Command::new(program.path);
    command.arg0(name).args(arguments);
    if program.takes_terminal {
        // SAFETY: this makes two system calls, and does not allocate.
        unsafe { command.pre_exec(|| super::terminal::take(rustix::stdio::stdin())) };
    } else {
        command.process_group(0);
    }
    command.env_clear().envs(program.env.iter().cloned());
    command.stdin(stdin?).stdout(stdout?).stderr(stderr?);
    Ok(rustix::process::Pid::from_child(&command.spawn()?))
}
