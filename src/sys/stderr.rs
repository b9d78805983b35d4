//! Writes lines to standard error without ever waiting for its reader.

use std::sync::{Arc, Condvar, Mutex, Once, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::stdio::stderr;

use super::sync::Lock;

const MAX_QUEUED_BYTES: usize = 4 << 20;
/// A pipe that reports room takes this much without blocking.
const ATOMIC_BYTES: usize = libc::PIPE_BUF;
const EXIT_LIMIT: Duration = Duration::from_millis(300);

/// A line goes out at once if there is room. Otherwise it waits for a thread to write it.
#[derive(Debug)]
pub struct Stderr {
    queue: Mutex<Queue>,
    changed: Condvar,
    writer: Once,
}

#[derive(Debug, Default)]
struct Queue {
    /// Lines that go out before the next one.
    held: String,
    bytes: Vec<u8>,
    dropped_lines: u64,
    is_being_written: bool,
}

impl Queue {
    fn is_busy(&self) -> bool {
        self.is_being_written || !self.bytes.is_empty()
    }
}

impl Stderr {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            queue: Mutex::default(),
            changed: Condvar::new(),
            writer: Once::new(),
        })
    }

    /// Writes `line` once the runtime has nothing else to do, so that a reply need not wait for it.
    pub fn write_when_idle(self: &Arc<Self>, line: &str) {
        self.queue.locked().held.push_str(line);
        let stderr = self.clone();
        tokio::spawn(async move {
            tokio::task::yield_now().await;
            stderr.write("");
        });
    }

    /// `line` ends in a newline.
    pub fn write(self: &Arc<Self>, line: &str) {
        let mut queue = self.queue.locked();
        let lines = std::mem::take(&mut queue.held) + line;
        let mut rest = lines.as_bytes();
        if !queue.is_busy() {
            rest = write_while_there_is_room(rest, Some(&Timespec::default()));
        }
        if rest.is_empty() {
            return;
        }
        if queue.bytes.len() < MAX_QUEUED_BYTES {
            queue.bytes.extend(rest);
        } else {
            queue.dropped_lines += memchr::memchr_iter(b'\n', rest).count() as u64;
        }
        drop(queue);
        self.changed.notify_all();
        self.writer.call_once(|| {
            let shared = self.clone();
            let thread = std::thread::Builder::new().name("stderr".into());
            // There is nowhere left to report a failure to.
            let _ = thread.spawn(move || shared.write_for_ever());
        });
    }

    /// Waits a moment for queued lines to be written.
    pub fn flush(self: &Arc<Self>) {
        self.write("");
        drop(
            self.changed
                .wait_timeout_while(self.queue.locked(), EXIT_LIMIT, |queue| queue.is_busy()),
        );
    }

    fn write_for_ever(&self) {
        loop {
            let waited = self
                .changed
                .wait_while(self.queue.locked(), |queue| queue.bytes.is_empty());
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            let mut bytes = std::mem::take(&mut queue.bytes);
            if let dropped @ 1.. = std::mem::take(&mut queue.dropped_lines) {
                let cause = "as nothing read standard error; see `audit.file`";
                bytes
                    .extend(format!("shellfence: {dropped} lines were dropped, {cause}\n").bytes());
            }
            queue.is_being_written = true;
            drop(queue);
            write_while_there_is_room(&bytes, None);
            self.queue.locked().is_being_written = false;
            self.changed.notify_all();
        }
    }
}

/// Returns what is left once there has been no room for `patience`.
fn write_while_there_is_room<'a>(mut bytes: &'a [u8], patience: Option<&Timespec>) -> &'a [u8] {
    while !bytes.is_empty() {
        if rustix::event::poll(&mut [PollFd::new(&stderr(), PollFlags::OUT)], patience) == Ok(0) {
            break;
        }
        match rustix::io::write(stderr(), &bytes[..bytes.len().min(ATOMIC_BYTES)]) {
            Ok(written) => bytes = &bytes[written..],
            // It may be the same pipe as standard output, which does not block.
            Err(Errno::AGAIN | Errno::INTR) if patience.is_some() => break,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_nobody_will_read_it) => return &[],
        }
    }
    bytes
}
