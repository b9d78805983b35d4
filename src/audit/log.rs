//! Takes tracing's events to the audit file or to standard error, without ever waiting for a reader.

use std::sync::{Condvar, Mutex, Once};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::{TARGET, file};
use crate::sync::Lock;

const MAX_QUEUED_BYTES: usize = 4 << 20;
/// Lines that come within this time of a write share the next one, so a busy server does not wake a thread for each.
const BATCH: Duration = Duration::from_millis(5);
const EXIT_LIMIT: Duration = Duration::from_millis(300);

struct Queue {
    text: String,
    dropped: u64,
    is_writing: bool,
    is_asleep: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { text: String::new(), dropped: 0, is_writing: false, is_asleep: false });
static ARRIVED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

struct Router {
    is_server: bool,
}

/// Outside a server, only warnings are shown, and records go to the audit file or nowhere.
pub fn init(is_server: bool) {
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Router { is_server }));
}

impl<S: Subscriber> Layer<S> for Router {
    /// Libraries stay silent, since their messages can quote a client's text unredacted.
    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        let is_shown = self.is_server || *metadata.level() <= Level::WARN;
        metadata.is_event()
            && (metadata.target() == TARGET || (is_shown && metadata.target().starts_with("shellfence")))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| message = format!("{value:?}"));
        if event.metadata().target() != TARGET {
            return enqueue(&format!("shellfence: {}\n", crate::text::visible(&message)));
        }
        message.push('\n');
        if !file::append(&message) && self.is_server {
            enqueue(&message);
        }
    }
}

fn enqueue(line: &str) {
    let mut queue = QUEUE.locked();
    match queue.text.len() < MAX_QUEUED_BYTES {
        true => queue.text.push_str(line),
        false => queue.dropped += 1,
    }
    let must_wake = std::mem::take(&mut queue.is_asleep);
    drop(queue);
    if must_wake {
        ARRIVED.notify_one();
    }
    start_writer();
}

/// A server calls this early, so that its first reply does not wait for a thread to start.
pub fn start_writer() {
    static WRITER: Once = Once::new();
    WRITER.call_once(|| drop(std::thread::Builder::new().name("stderr".into()).spawn(write_for_ever)));
}

fn write_for_ever() {
    loop {
        let mut queue = QUEUE.locked();
        while queue.text.is_empty() {
            queue.is_asleep = true;
            queue = ARRIVED.wait(queue).unwrap_or_else(std::sync::PoisonError::into_inner);
        }
        let mut text = std::mem::take(&mut queue.text);
        if let dropped @ 1.. = std::mem::take(&mut queue.dropped) {
            text += &format!(
                "shellfence: {dropped} lines were dropped, as nothing read standard error; see `audit.file`\n"
            );
        }
        queue.is_writing = true;
        drop(queue);
        write_all(text.as_bytes());
        QUEUE.locked().is_writing = false;
        WRITTEN.notify_all();
        std::thread::sleep(BATCH);
    }
}

fn write_all(mut bytes: &[u8]) {
    let stderr = rustix::stdio::stderr();
    while !bytes.is_empty() {
        match rustix::io::write(stderr, bytes) {
            Ok(written) => bytes = &bytes[written..],
            // It may be the same pipe as standard output, which does not block.
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], None);
            }
            Err(_) => return,
        }
    }
}

/// Waits a moment for queued lines to be written.
pub fn flush() {
    drop(WRITTEN.wait_timeout_while(QUEUE.locked(), EXIT_LIMIT, |queue| queue.is_writing || !queue.text.is_empty()));
}
