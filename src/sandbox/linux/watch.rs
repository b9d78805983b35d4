//! Reports entries that come and go in folders.
//!
//! It reads inotify directly, with no thread in between: the kernel queues an event before the change
//! returns, so one read before a call is sure to see everything that happened earlier.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// Others can change these behind the kernel's back: NFS, SMB, CIFS, 9P, FUSE (and virtiofs), Ceph.
const REMOTE_FILE_SYSTEMS: [u32; 6] = [0x6969, 0xfe53_4d42, 0xff53_4d42, 0x0102_1997, 0x6573_5546, 0x00c3_6400];

#[derive(Debug)]
pub struct FolderWatch {
    inotify: Option<OwnedFd>,
    /// Editors need watches too, so half of the user's allowance is left to them.
    budget: usize,
}

impl FolderWatch {
    pub fn new() -> Self {
        let allowance = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { inotify, budget: allowance.trim().parse().unwrap_or(8192) / 2 }
    }

    /// `None` if this folder cannot be watched, and must be polled.
    pub fn add(&mut self, folder: &Path) -> Option<i32> {
        if self.budget == 0 || REMOTE_FILE_SYSTEMS.contains(&(rustix::fs::statfs(folder).ok()?.f_type as u32)) {
            return None;
        }
        let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
        let flags = changes | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        let id = inotify::add_watch(self.inotify.as_ref()?, folder, flags).ok()?;
        self.budget -= 1;
        Some(id)
    }

    pub fn remove(&mut self, id: i32) {
        self.budget += 1;
        let _ = self.inotify.as_ref().map(|inotify| inotify::remove_watch(inotify, id));
    }

    /// Calls `changed` with the watch, the entry's name, and whether only its attributes changed.
    /// Returns false if events were lost.
    pub fn drain(&mut self, mut changed: impl FnMut(i32, OsString, bool)) -> bool {
        let Some(inotify) = &self.inotify else { return true };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let mut is_complete = true;
        while let Ok(event) = reader.next() {
            is_complete &= !event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT);
            if let Some(name) = event.file_name() {
                changed(
                    event.wd(),
                    OsStr::from_bytes(name.to_bytes()).into(),
                    event.events().contains(ReadFlags::ATTRIB),
                );
            }
        }
        is_complete
    }
}
