//! Reports what happens in folders and to files.
//!
//! It reads inotify directly, with no thread in between: the kernel queues an event before the
//! change returns, so one read before a call is sure to see everything that happened earlier.

use std::ffi::OsString;

#[cfg(not(target_os = "linux"))]
pub use self::elsewhere::Watches;
#[cfg(target_os = "linux")]
pub use super::linux::inotify::Watches;

/// What one watch reports.
#[derive(Clone, Copy)]
pub enum WatchFor {
    /// A folder's entries, as they come, go or get other attributes.
    Entries,
    /// One file's content.
    Writes,
    /// A folder's files, as they come, are written or have been read.
    Uses,
}

pub struct Event {
    pub watch: i32,
    /// Empty if it is about the watched file or folder itself.
    pub name: OsString,
    pub kind: EventKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EventKind {
    Arrived,
    Left,
    /// The entry is the same one, with another mode, owner or time.
    Attributes,
    Written,
    Read,
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    #[derive(Debug, Default)]
    pub struct Watches {}

    impl Watches {
        pub fn add(&mut self, _: &std::path::Path, _: super::WatchFor) -> Option<i32> {
            None
        }

        pub fn remove(&mut self, _: i32) {}

        pub fn holds_too_many(&self) -> bool {
            false
        }

        pub fn has_events(&self) -> bool {
            false
        }

        pub fn descriptor(&self) -> Option<std::os::fd::OwnedFd> {
            None
        }

        pub fn drain(&mut self, _: impl FnMut(super::Event)) -> bool {
            true
        }
    }
}
