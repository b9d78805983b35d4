//! The audit file. While it cannot be written, calls are refused.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::paths::{self, Stamp, Trace};
use crate::policy::Snapshot;
use crate::sync::Lock;
use crate::text::cause;

/// Past this, records that cannot be written go to standard error alone.
const MAX_UNWRITTEN_BYTES: usize = 4 << 20;

struct AuditFile {
    path: PathBuf,
    file: File,
    identity: Stamp,
    /// What a failed write left over. It goes in first once there is room, so that no line is lost or torn.
    unwritten: Vec<u8>,
}

static CURRENT: Mutex<Option<AuditFile>> = Mutex::new(None);

/// Switches to the snapshot's file, reopens it if it was rotated, and checks that it takes writes.
pub fn ensure_writable(snapshot: &Snapshot) -> Result<(), String> {
    let mut current = CURRENT.locked();
    let Some(path) = snapshot.audit_file() else {
        *current = None;
        return Ok(());
    };
    let mut check = || {
        current.take_if(|open| open.path != path || Stamp::identity(path) != Some(open.identity));
        let open = match &mut *current {
            Some(open) => open,
            None => current.insert(AuditFile::open(path, &snapshot.writable)?),
        };
        // A device that is always full says so even to an empty write.
        open.file.write(&[]).and_then(|_| open.flush())
    };
    check().map_err(|error| {
        format!(
            "The audit file {} cannot be written ({}), so nothing runs. See `audit.file`.",
            path.display(),
            cause(&error)
        )
    })
}

/// Returns whether the line reached a file.
pub fn append(line: &str) -> bool {
    let mut current = CURRENT.locked();
    let Some(open) = current.as_mut() else { return false };
    let is_kept = open.unwritten.len() < MAX_UNWRITTEN_BYTES;
    if is_kept {
        open.unwritten.extend_from_slice(line.as_bytes());
    }
    open.flush().is_ok() && is_kept
}

impl AuditFile {
    fn open(path: &Path, writable: &[PathBuf]) -> io::Result<Self> {
        if Trace::of(path).link_leaving(writable).is_some() {
            return Err(io::Error::other("its path passes through a link that a command could have made"));
        }
        paths::create_private_dir(path.parent().unwrap_or(path))?;
        let file = File::options().append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK).open(path)?;
        Ok(Self { path: path.into(), identity: Stamp::identity_of(&file.metadata()?), file, unwritten: Vec::new() })
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            let written = self.file.write(&self.unwritten)?;
            self.unwritten.drain(..written);
        }
        Ok(())
    }
}
