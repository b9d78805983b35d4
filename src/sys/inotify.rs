//! Reports entries that come and go in folders.
//!
//! It reads inotify directly, with no thread in between: the kernel queues an event before the
//! change returns, so one read before a call is sure to see everything that happened earlier.

use std::ffi::OsString;

#[cfg(not(target_os = "linux"))]
pub use self::elsewhere::FolderWatch;
#[cfg(target_os = "linux")]
pub use super::linux::inotify::FolderWatch;

pub struct FolderEvent {
    pub watch: i32,
    pub name: OsString,
    /// The entry is the same one, with another mode, owner or time.
    pub attributes_only: bool,
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    #[derive(Debug, Default)]
    pub struct FolderWatch {}

    impl FolderWatch {
        pub fn add(&mut self, _: &std::path::Path) -> Option<i32> {
            None
        }

        pub fn remove(&mut self, _: i32) {}

        pub fn holds_too_many(&self) -> bool {
            false
        }

        pub fn drain(&mut self, _: impl FnMut(super::FolderEvent)) -> bool {
            true
        }
    }
}
