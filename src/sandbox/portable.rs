//! The back end for systems that have no sandbox yet. Only `mode = "off"` runs commands here.

use std::ffi::OsString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::helper::Program;
use super::wire::{Layout, Setup};
use super::{Level, Resources};

pub const RECEIVE_FLAGS: rustix::net::RecvFlags = rustix::net::RecvFlags::empty();

fn unsupported() -> io::Error {
    io::Error::other("this system has no sandbox")
}

pub fn own_binary() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub fn landlock_abi() -> u32 {
    0
}

pub fn counts_processes_by_namespace() -> bool {
    false
}

pub fn prepare_server_process() {}

pub fn resize_pipe(_: BorrowedFd, _: usize) {}

pub fn is_mounted(_: &Path) -> bool {
    false
}

pub fn close_on_exec(descriptor: &OwnedFd) {
    let _ = rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC);
}

pub fn close_inherited_descriptors() {
    for descriptor in 3..1024 {
        // SAFETY: the helper has only just started, so nothing in it owns a descriptor past standard error.
        unsafe { libc::close(descriptor) };
    }
}

pub fn prepare_nursery(wants_namespaces: bool) -> io::Result<()> {
    if wants_namespaces { Err(unsupported()) } else { Ok(()) }
}

pub fn fork_cell(_has_namespaces: bool) -> io::Result<Option<Pid>> {
    // SAFETY: the nursery has one thread, so the child inherits no lock that is held.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

pub struct Fence;

pub fn isolate(setup: &Setup, _network: Option<OwnedFd>) -> io::Result<Vec<OwnedFd>> {
    if setup.level == Level::Off { Ok(Vec::new()) } else { Err(unsupported()) }
}

pub fn confine(_: &Setup, _: &Layout) -> io::Result<Fence> {
    Ok(Fence)
}

pub fn spawn(program: &Program, _: &Fence) -> io::Result<Pid> {
    let (name, arguments) = program.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let [stdin, stdout, stderr] = program.streams.map(|stream| stream.try_clone_to_owned());
    #[expect(clippy::disallowed_methods, reason = "this is the one place that starts a client's command")]
    let mut command = std::process::Command::new(program.path);
    command.arg0(name).args(arguments).env_clear().envs(program.env.iter().cloned()).process_group(0);
    Ok(Pid::from_child(&command.stdin(stdin?).stdout(stdout?).stderr(stderr?).spawn()?))
}

pub fn rename_in_place(_: &Path, _: &std::ffi::OsStr) -> io::Result<()> {
    Err(unsupported())
}

#[derive(Debug)]
pub struct FolderWatch;

impl FolderWatch {
    pub fn new() -> Self {
        Self
    }

    pub fn add(&mut self, _: &Path) -> Option<i32> {
        None
    }

    pub fn remove(&mut self, _: i32) {}

    pub fn drain(&mut self, _: impl FnMut(i32, OsString, bool)) -> bool {
        true
    }
}

#[derive(Debug)]
pub struct Cgroups;

#[derive(Debug)]
pub struct Cgroup;

impl Cgroups {
    pub fn find(_: Option<Pid>) -> Option<Self> {
        None
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    pub fn enclose(&self, _: i32, _: Resources) -> io::Result<Cgroup> {
        Err(unsupported())
    }
}

impl Cgroup {
    pub fn hits(&self) -> [u64; 2] {
        [0; 2]
    }
}

pub fn create_in_place(_: &Path, _: &[u8]) -> io::Result<()> {
    Err(unsupported())
}
