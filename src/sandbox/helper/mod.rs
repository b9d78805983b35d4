//! The code that runs in helper processes: the nursery, and the cells that it forks.

mod cell;
mod file_tools;
mod files;
mod masks;
mod nursery;

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

pub use self::file_tools::replacing;
pub use self::nursery::run_helper;
use crate::sys::channel::Channel;

/// The first argument of the server's binary when it is run as the nursery.
pub const HELPER_ARGUMENT: &str = "--sandbox-helper";
/// The second, for a nursery whose cells get namespaces.
pub const WITH_NAMESPACES: &str = "namespaces";

/// Turns SIGCHLD into something that `poll` can wait for.
struct ChildWatch {
    signals: UnixStream,
    handler: signal_hook::SigId,
}

enum Event {
    Message,
    ChildEnded,
    Deadline,
}

impl ChildWatch {
    fn new() -> io::Result<Self> {
        let (signals, sender) = UnixStream::pair()?;
        Ok(Self {
            signals,
            handler: signal_hook::low_level::pipe::register(libc::SIGCHLD, sender)?,
        })
    }

    /// Returns when a child ends, or after `limit`. `wait` still reports that end.
    fn await_child(&self, limit: Duration) {
        let limit = Timespec::try_from(limit).unwrap_or_default();
        // The signal itself interrupts it.
        let _ = rustix::event::poll(
            &mut [PollFd::new(&self.signals, PollFlags::IN)],
            Some(&limit),
        );
    }

    fn wait(&mut self, channel: &Channel, deadline: Option<Instant>) -> io::Result<Event> {
        if channel.has_unread() {
            return Ok(Event::Message);
        }
        let mut sources = [
            PollFd::new(channel, PollFlags::IN),
            PollFd::new(&self.signals, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let timeout = left.and_then(|left| Timespec::try_from(left).ok());
            rustix::event::poll(&mut sources, timeout.as_ref())
        })?;
        match sources.map(|source| !source.revents().is_empty()) {
            [true, _] => Ok(Event::Message),
            [_, true] => self.signals.read(&mut [0; 256]).map(|_| Event::ChildEnded),
            _ => Ok(Event::Deadline),
        }
    }
}

impl Drop for ChildWatch {
    fn drop(&mut self) {
        signal_hook::low_level::unregister(self.handler);
    }
}
