//! The operating system. All unsafe code is here, behind safe functions.

#![allow(unsafe_code)]

pub mod cgroup;
pub mod channel;
pub mod fs;
pub mod inotify;
#[cfg(target_os = "linux")]
pub mod linux;
pub mod memory;
pub mod pipe;
pub mod process;
pub mod readiness;
pub mod spawn;
pub mod stderr;
pub mod sync;
pub mod terminal;
pub mod user;

use std::io;

/// 122 bits from the system's random source, in hex.
pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// A shortage that passes, and says nothing about what was asked for.
pub fn lacks_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// The result of a raw system call.
fn checked(result: impl Into<libc::c_long>) -> io::Result<libc::c_long> {
    match result.into() {
        ..0 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
