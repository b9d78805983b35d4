//! The back end for systems that have no sandbox yet. Only `mode = "off"` runs commands here.

use std::ffi::OsString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::wire::Setup;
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

pub fn resize_pipe(_: BorrowedFd) {}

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

impl Fence {
    pub fn confine_child(&self, _: &mut std::process::Command) {}
}

pub fn confine(setup: &Setup, _network: Option<OwnedFd>) -> io::Result<(Fence, Vec<OwnedFd>)> {
    if setup.level == Level::Off { Ok((Fence, Vec::new())) } else { Err(unsupported()) }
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
