//! The audit file. While it cannot be written, calls are refused.

use std::collections::VecDeque;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::chain::{self, HEAD_ENDING, Head, Link};
use crate::model::Failure;
use crate::model::paths::with_ending;
use crate::model::text::cause;
use crate::sys::fs::{self, Stamp};

/// Past this, records that cannot be written go to standard error alone.
const MAX_UNWRITTEN_BYTES: usize = 4 << 20;
/// Another server holds the lock for one write, unless it has been stopped.
const LOCK_LIMIT: Duration = Duration::from_secs(2);
/// Enough for the links at the end of a line.
const TAIL_BYTES: u64 = 256;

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
    /// What commands may write.
    writable: Vec<PathBuf>,
    max_bytes: Option<u64>,
    open: Option<Open>,
    /// What a failed write left over. It goes in first once there is room, so that no line is lost
    /// or torn.
    unwritten: VecDeque<Vec<u8>>,
}

#[derive(Debug)]
struct Open {
    file: File,
    identity: Stamp,
    /// A pipe or a device has no chain.
    is_regular: bool,
    /// `None` where the folder cannot be written. The chain then goes on from the last line.
    head_file: Option<File>,
    /// As this server left it.
    head: Option<Head>,
}

impl AuditFile {
    pub fn ensure_open(
        slot: &mut Option<Self>,
        path: &Path,
        max_bytes: Option<u64>,
        writable: &[PathBuf],
    ) -> Result<(), AuditError> {
        slot.take_if(|log| log.path != path);
        let log = slot.get_or_insert_with(|| Self {
            path: path.into(),
            writable: Vec::new(),
            max_bytes,
            open: None,
            unwritten: VecDeque::new(),
        });
        log.max_bytes = max_bytes;
        writable.clone_into(&mut log.writable);
        let mut check = || {
            log.open
                .take_if(|open| Stamp::identity(path) != Some(open.identity));
            // A device that is always full says so even to an empty write.
            log.opened()?.file.write(&[]).and_then(|_| log.flush())
        };
        check().map_err(|error| AuditError {
            path: path.into(),
            error,
        })
    }

    fn opened(&mut self) -> io::Result<&mut Open> {
        match self.open.take() {
            Some(open) => Ok(self.open.insert(open)),
            None => Ok(self.open.insert(Open::new(&self.path, &self.writable)?)),
        }
    }

    pub fn append(&mut self, line: &str) -> Result<(), AuditError> {
        let mut append = || {
            if self.unwritten.iter().map(Vec::len).sum::<usize>() >= MAX_UNWRITTEN_BYTES {
                self.flush()?;
            }
            self.unwritten.push_back(line.into());
            self.flush()
        };
        append().map_err(|error| AuditError {
            path: self.path.clone(),
            error,
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(mut record) = self.unwritten.pop_front() {
            let written = self.write(&mut record);
            if !record.is_empty() {
                self.unwritten.push_front(record);
            }
            written?;
        }
        Ok(())
    }

    /// Takes out of `record` what it has written. That is nothing if the file has been replaced.
    fn write(&mut self, record: &mut Vec<u8>) -> io::Result<()> {
        let (path, max_bytes) = (self.path.clone(), self.max_bytes);
        let open = self.opened()?;
        if !open.is_regular {
            return open
                .file
                .write(record)
                .map(|count| drop(record.drain(..count)));
        }
        lock(&open.file)?;
        let outcome = open.append_under_lock(&path, max_bytes, &String::from_utf8_lossy(record));
        open.file.unlock()?;
        match outcome? {
            true => record.clear(),
            false => self.open = None,
        }
        Ok(())
    }
}

fn lock(file: &File) -> io::Result<()> {
    let mut since = None;
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock)
                if since.get_or_insert_with(Instant::now).elapsed() < LOCK_LIMIT =>
            {
                std::thread::sleep(Duration::from_micros(50));
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("another process keeps it locked"));
            }
            locked => return Ok(locked?),
        }
    }
}

impl Open {
    fn new(path: &Path, writable: &[PathBuf]) -> io::Result<Self> {
        if fs::trace(path).link_leaving(writable).is_some() {
            return Err(io::Error::other(
                "its path passes through a link that a command could have made",
            ));
        }
        fs::create_private_dir(path.parent().unwrap_or(path))?;
        let open = |path: &Path, options: &mut std::fs::OpenOptions, flags| {
            options
                .create(true)
                .mode(0o600)
                .custom_flags(flags)
                .open(path)
        };
        let is_special = path.metadata().is_ok_and(|there| !there.is_file())
            || (path.starts_with("/dev") && !path.starts_with("/dev/shm"));
        let file = open(
            path,
            File::options().read(!is_special).append(true),
            libc::O_NONBLOCK,
        )?;
        let head_path = with_ending(path, HEAD_ENDING);
        let head_file = (!is_special).then(|| {
            open(
                &head_path,
                File::options().read(true).write(true),
                libc::O_NOFOLLOW,
            )
        });
        Ok(Self {
            identity: Stamp::identity_of(&file.metadata()?),
            is_regular: !is_special,
            head_file: head_file.and_then(Result::ok),
            head: None,
            file,
        })
    }

    /// Whether it has written. Otherwise the log has moved on to another file.
    fn append_under_lock(
        &mut self,
        path: &Path,
        max_bytes: Option<u64>,
        record: &str,
    ) -> io::Result<bool> {
        let Some(now) = path
            .metadata()
            .ok()
            .filter(|now| Stamp::identity_of(now) == self.identity)
        else {
            return Ok(false);
        };
        let size = now.len();
        let (mut head, is_torn) = match self.head.take() {
            Some(head) if head.end == size => (head, false),
            _ => self.find_head(size)?,
        };
        let (line, hash) = chain::link(record, &head, size == 0);
        if size > 0 && max_bytes.is_some_and(|most| size + line.len() as u64 > most / 2) {
            // First, since another server may start on the new file as soon as this one is gone.
            self.note(&head.rotated())?;
            std::fs::rename(path, with_ending(path, ".1"))?;
            return Ok(false);
        }
        let line = if is_torn { format!("\n{line}") } else { line };
        if let Err(error) = self.file.write_all(line.as_bytes()) {
            // Another server's next record must not follow half a line.
            let _ = self.file.set_len(size);
            return Err(error);
        }
        head.advance(hash, size + line.len() as u64);
        // A head that is one record behind is put right by the next writer.
        let _ = self.note(&head);
        self.head = Some(head);
        Ok(true)
    }

    fn note(&self, head: &Head) -> io::Result<()> {
        self.head_file.iter().try_for_each(|file| head.write(file))
    }

    /// Also tells whether the file ends inside a line. The last line is believed only if it follows
    /// the head, or a log that was cut short would be made whole again.
    fn find_head(&self, size: u64) -> io::Result<(Head, bool)> {
        let mut tail = vec![0; size.min(TAIL_BYTES) as usize];
        self.file
            .read_exact_at(&mut tail, size - size.min(TAIL_BYTES))?;
        let stored = self.head_file.as_ref().and_then(Head::read);
        let last = Link::of(&tail)
            .filter(|last| stored.as_ref().is_none_or(|head| head.hash == last.prev));
        let mut head = stored.unwrap_or_default();
        if let Some(last) = last {
            head.hash = last.hash.into();
        }
        Ok((head, tail.last().is_some_and(|byte| *byte != b'\n')))
    }
}
