//! Reads a system call's arguments as the process that made it means them.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::model::paths::is_under_any;
use crate::sys::fs::path_of_descriptor;
use crate::sys::linux::seccomp::{Listener, Notification};

/// A process that waits in a system call.
pub struct Requester<'a> {
    pub listener: &'a Listener,
    pub call: &'a Notification,
    pub writable: &'a [PathBuf],
}

impl Requester<'_> {
    /// Call it after the last look at the requester, and before acting.
    pub fn require_writable(&self, file: &OwnedFd) -> io::Result<()> {
        self.listener.confirm(self.call)?;
        let place = std::fs::read_link(path_of_descriptor(file))?;
        if is_under_any(&place, self.writable) {
            Ok(())
        } else {
            Err(Errno::PERM.into())
        }
    }

    fn in_proc(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc")
            .join(self.call.pid.to_string())
            .join(name)
    }

    pub fn read_memory(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        File::open(self.in_proc("mem"))?.read_at(buffer, address)
    }

    /// Empty for a null pointer.
    pub fn read_path(&self, address: u64) -> io::Result<PathBuf> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        if address != 0 {
            self.read_memory(address, &mut buffer)?;
        }
        let text = CStr::from_bytes_until_nul(&buffer).map_err(|_| Errno::NAMETOOLONG)?;
        Ok(OsStr::from_bytes(text.to_bytes()).into())
    }

    /// The link to one of the requester's descriptors, or to its current folder.
    fn link_to(&self, descriptor: u64) -> PathBuf {
        match descriptor as i32 {
            libc::AT_FDCWD => self.in_proc("cwd"),
            descriptor => self.in_proc(format!("fd/{descriptor}")),
        }
    }

    /// Opens the file that a folder's descriptor and the address of a path name.
    pub fn open(&self, folder: u64, path_address: u64, flags: AtFlags) -> io::Result<OwnedFd> {
        let path = self.read_path(path_address)?;
        if !path.as_os_str().is_empty() {
            let mut last_link = OFlags::empty();
            last_link.set(OFlags::NOFOLLOW, flags.contains(AtFlags::SYMLINK_NOFOLLOW));
            self.open_path(folder, &path, last_link)
        } else if path_address == 0 || flags.contains(AtFlags::EMPTY_PATH) {
            open_handle(&self.link_to(folder), OFlags::empty())
        } else {
            Err(Errno::NOENT.into())
        }
    }

    pub fn open_path(&self, folder: u64, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        match path.strip_prefix("/proc/self") {
            Ok(rest) => open_handle(&self.in_proc(rest), OFlags::empty()),
            Err(_) => open_handle(&self.link_to(folder).join(path), flags),
        }
    }
}

fn open_handle(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | flags;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}
