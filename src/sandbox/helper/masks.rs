//! Notices when a mask no longer covers its path, as after the host has replaced the file.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::sandbox::fence;

/// A file that the host moves away takes its mask along, and the kernel does not announce that.
const FULL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct MaskWatch {
    paths: Vec<PathBuf>,
    /// Polling it tells whether a mount has come or gone.
    mount_table: Option<File>,
    last_full_check: Option<Instant>,
}

impl MaskWatch {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        let mount_table = (!paths.is_empty()).then(|| File::open("/proc/self/mountinfo").ok());
        Self {
            paths,
            mount_table: mount_table.flatten(),
            last_full_check: None,
        }
    }

    pub fn all_are_in_place(&mut self) -> bool {
        let is_quiet = self.mount_table.as_ref().is_some_and(|table| {
            rustix::event::poll(
                &mut [PollFd::new(table, PollFlags::PRI)],
                Some(&Timespec::default()),
            ) == Ok(0)
        });
        if is_quiet
            && self
                .last_full_check
                .is_some_and(|time| time.elapsed() < FULL_CHECK_INTERVAL)
        {
            return true;
        }
        let are_in_place = self.paths.iter().all(|path| fence::is_still_masked(path));
        self.last_full_check = are_in_place.then(Instant::now);
        are_in_place
    }
}
