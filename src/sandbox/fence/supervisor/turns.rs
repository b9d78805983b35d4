//! Keeps one cell's rename from coming between another cell's verdict and its act.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::OnceLock;

use rustix::fs::{FlockOperation, MemfdFlags, fcntl_lock};

use crate::workspace::protection::is_mark_of_git_dir;

/// Cells inherit it. A lock of this kind belongs to a process, so they can share the descriptor.
static LOCK: OnceLock<OwnedFd> = OnceLock::new();

/// Runs in the nursery.
pub fn prepare() -> io::Result<()> {
    let file = rustix::fs::memfd_create("turns", MemfdFlags::CLOEXEC)?;
    LOCK.get_or_init(|| file);
    Ok(())
}

pub struct Turn(&'static OwnedFd);

impl Turn {
    /// For a change that alters what other paths mean.
    pub fn alone() -> io::Result<Self> {
        Self::take(FlockOperation::LockExclusive)
    }

    pub fn to_change(path: &Path) -> io::Result<Self> {
        if path.file_name().is_some_and(is_mark_of_git_dir) {
            Self::alone()
        } else {
            Self::take(FlockOperation::LockShared)
        }
    }

    fn take(operation: FlockOperation) -> io::Result<Self> {
        let file = LOCK.get().ok_or(io::ErrorKind::NotFound)?;
        fcntl_lock(file, operation)?;
        Ok(Self(file))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Unlocking a lock that is held cannot fail.
        let _ = fcntl_lock(self.0, FlockOperation::Unlock);
    }
}
