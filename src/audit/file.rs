//! The audit file. While it cannot be written, calls are refused.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::model::Failure;
use crate::model::text::cause;
use crate::sys::fs::{self, Stamp};

/// Past this, records that cannot be written go to standard error alone.
const MAX_UNWRITTEN_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error(
    "The audit file {} cannot be written ({}), so nothing runs. See `audit.file`.",
    .path.display(), cause(.error)
)]
pub struct AuditError {
    path: PathBuf,
    error: io::Error,
}

impl Failure for AuditError {
    fn summary(&self) -> String {
        self.to_string()
    }
}

#[derive(Debug)]
pub struct AuditFile {
    path: PathBuf,
    file: File,
    identity: Stamp,
    /// What a failed write left over. It goes in first once there is room, so that no line is lost
    /// or torn.
    unwritten: Vec<u8>,
}

impl AuditFile {
    /// `writable` is what commands may write.
    pub fn ensure_open(
        slot: &mut Option<Self>,
        path: &Path,
        writable: &[PathBuf],
    ) -> Result<(), AuditError> {
        let fail = |error| AuditError {
            path: path.into(),
            error,
        };
        slot.take_if(|open| open.path != path || Stamp::identity(path) != Some(open.identity));
        let open = match slot {
            Some(open) => open,
            None => slot.insert(Self::open(path, writable).map_err(fail)?),
        };
        // A device that is always full says so even to an empty write.
        open.file
            .write(&[])
            .and_then(|_| open.flush())
            .map_err(fail)
    }

    fn open(path: &Path, writable: &[PathBuf]) -> io::Result<Self> {
        if fs::trace(path).link_leaving(writable).is_some() {
            return Err(io::Error::other(
                "its path passes through a link that a command could have made",
            ));
        }
        fs::create_private_dir(path.parent().unwrap_or(path))?;
        let file = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        Ok(Self {
            path: path.into(),
            identity: Stamp::identity_of(&file.metadata()?),
            file,
            unwritten: Vec::new(),
        })
    }

    pub fn append(&mut self, line: &str) -> Result<(), AuditError> {
        let mut append = || {
            if self.unwritten.len() >= MAX_UNWRITTEN_BYTES {
                self.flush()?;
            }
            self.unwritten.extend_from_slice(line.as_bytes());
            self.flush()
        };
        append().map_err(|error| AuditError {
            path: self.path.clone(),
            error,
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            let written = self.file.write(&self.unwritten)?;
            self.unwritten.drain(..written);
        }
        Ok(())
    }
}
