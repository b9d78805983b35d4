//! Stands in for `fence` on systems that have no sandbox. Only `mode = "off"` runs commands there.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::confined::Confined;
use super::wire::{During, Launch, Seen, Setup};
use super::{NoSupervisor, SetupError};
use crate::model::Level;
use crate::sys::channel::Channel;
use crate::workspace::Layout;
use crate::workspace::secrets::StandIn;

fn unsupported<T>() -> Result<T, SetupError> {
    Err(io::Error::other("this system has no sandbox")).during("setting up a cell")
}

pub fn landlock_abi() -> u32 {
    0
}

pub fn counts_processes_by_namespace() -> bool {
    false
}

pub fn is_still_masked(_: &Path) -> bool {
    false
}

pub fn cover_in(_: &OwnedFd, _: &[(PathBuf, Option<StandIn>)]) -> Result<(), SetupError> {
    unsupported()
}

pub fn first_held(_: &[&Path]) -> Option<usize> {
    None
}

pub fn prepare_nursery(has_namespaces: bool) -> Result<(), SetupError> {
    if has_namespaces {
        unsupported()
    } else {
        Ok(())
    }
}

pub fn fork_cell(_has_namespaces: bool) -> io::Result<Option<Pid>> {
    crate::sys::process::fork()
}

pub fn isolate(setup: &Setup, _network: Option<OwnedFd>) -> Result<Vec<OwnedFd>, SetupError> {
    if setup.level == Level::Off {
        Ok(Vec::new())
    } else {
        unsupported()
    }
}

pub fn confine(_: &Setup, _: &mut Layout, _: &Channel) -> Result<Confined, SetupError> {
    Confined::new()
}

pub fn obstacle_to_supervisor(_landlock_abi: u32) -> Option<NoSupervisor> {
    Some(NoSupervisor::NoLandlock)
}

pub enum Supervisor {}

impl Supervisor {
    pub fn begin_session(&self, _: &Launch, _: Option<std::fs::File>) {
        match *self {}
    }

    pub fn seen_so_far(&self) -> Seen {
        match *self {}
    }

    pub fn end_session(&self) -> Seen {
        match *self {}
    }
}
