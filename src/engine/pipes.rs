//! The pipes between the server and a call's commands.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use std::sync::Mutex;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::sync::mpsc;

use super::RunState;
use crate::model::Masker;
use crate::model::plan::Stream;
use crate::sandbox::SecretWatch;
use crate::sys::sync::Lock;
use crate::sys::{pipe, readiness, terminal};

/// A pipe's usual size. A read that comes back this full shows a fast writer.
const FULL_PIPE: usize = 64 << 10;
const LARGE_READ: usize = 256 << 10;
/// More than any pipe holds. Only a writer that was smuggled to another call could go past it.
const FINAL_READS: usize = 64;

/// Reads one of a call's two output streams.
pub struct Drain {
    stream: Stream,
    pipe: readiness::Watched<OwnedFd>,
    buffer: Vec<u8>,
    masker: Masker,
    /// A terminal gives less than it has.
    is_terminal: bool,
    pub overflowed: bool,
}

/// The end that the server reads, then the end to write to.
type OutputPipe = (readiness::Watched<OwnedFd>, OwnedFd);

/// Pipes that are made after a reply, so that the next call need not wait for them.
#[derive(Debug, Default)]
pub struct SparePipes(Mutex<Vec<OutputPipe>>);

fn output_pipe() -> io::Result<OutputPipe> {
    let (reader, writer) = pipe::new()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    Ok((readiness::watch(reader, Interest::READABLE)?, writer))
}

impl SparePipes {
    pub(super) fn take(&self) -> io::Result<OutputPipe> {
        let spare = self.0.locked().pop();
        spare.map_or_else(output_pipe, Ok)
    }

    pub(super) fn refill(&self) {
        let mut spares = self.0.locked();
        let missing = spares.len()..Stream::BOTH.len();
        spares.extend(missing.map_while(|_| output_pipe().ok()));
    }
}

impl Drain {
    /// Also returns the end to write to.
    pub fn new(stream: Stream, masker: Masker, (pipe, writer): OutputPipe) -> (Self, OwnedFd) {
        (
            Self {
                stream,
                pipe,
                buffer: Vec::with_capacity(FULL_PIPE),
                masker,
                is_terminal: false,
                overflowed: false,
            },
            writer,
        )
    }

    /// Standard output from a new terminal. Also returns the command's end, and its keyboard.
    pub fn of_terminal(
        masker: Masker,
        first: Bytes,
        more: Option<mpsc::Receiver<Bytes>>,
    ) -> io::Result<(Self, OwnedFd, Feed)> {
        let (controller, terminal) = terminal::open()?;
        let pipe =
            tokio::net::unix::pipe::Sender::from_owned_fd_unchecked(controller.try_clone()?)?;
        let ends = (readiness::watch(controller, Interest::READABLE)?, terminal);
        let (drain, terminal) = Self::new(Stream::Stdout, masker, ends);
        Ok((
            Self {
                is_terminal: true,
                ..drain
            },
            terminal,
            Feed { pipe, first, more },
        ))
    }

    /// Fills the buffer. Returns whether there may be more to read at once.
    fn read(&mut self) -> bool {
        let count = rustix::io::read(
            self.pipe.get_ref().as_fd(),
            spare_capacity(&mut self.buffer),
        )
        .unwrap_or(0);
        let filled = count == self.buffer.capacity();
        if filled && count < LARGE_READ {
            pipe::resize(self.pipe.get_ref().as_fd(), pipe::LARGEST_BYTES);
            self.buffer.reserve_exact(LARGE_READ - count);
        }
        filled || (self.is_terminal && count > 0)
    }

    fn pass_on(&mut self, state: &RunState) {
        if !self.buffer.is_empty() {
            self.overflowed |= state.record(self.stream, &self.masker.mask(&self.buffer));
            self.buffer.clear();
        }
    }

    /// Returns only when the output limit, or a secret, calls for a kill. Safe to cancel.
    pub async fn until_overflow(&mut self, state: &RunState, watch: &SecretWatch) {
        while !self.overflowed {
            // Readiness is cleared first, so that a write during the read is not missed.
            match self.pipe.readable().await {
                Ok(mut ready) => ready.clear_ready(),
                Err(_runtime_is_closing) => std::future::pending().await,
            }
            loop {
                state.wait_for_reader().await;
                let has_more = self.read();
                watch.check().await;
                if watch.exposed().is_some() {
                    return;
                }
                self.pass_on(state);
                if !has_more || self.overflowed {
                    break;
                }
                tokio::task::yield_now().await;
            }
        }
    }

    /// Takes what is left, once every writer has ended.
    pub fn finish(&mut self, state: &RunState) {
        self.pass_on(state);
        for _ in 0..FINAL_READS {
            let has_more = self.read();
            self.pass_on(state);
            if !has_more {
                break;
            }
        }
        self.overflowed |= state.record(self.stream, &self.masker.mask(&[]));
        self.buffer = Vec::new();
    }
}

/// Text on its way to a command's standard input.
pub struct Feed {
    pipe: tokio::net::unix::pipe::Sender,
    first: Bytes,
    more: Option<mpsc::Receiver<Bytes>>,
}

impl Feed {
    /// Also returns the end to read from.
    pub fn new(first: Bytes, more: Option<mpsc::Receiver<Bytes>>) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = pipe::new()?;
        if first.len() > FULL_PIPE {
            pipe::resize(&writer, pipe::LARGEST_BYTES);
        }
        Ok((
            Self {
                pipe: tokio::net::unix::pipe::Sender::from_owned_fd(writer)?,
                first,
                more,
            },
            reader,
        ))
    }

    /// A command need not read its input, so a broken pipe just ends this.
    pub async fn run(mut self) {
        let mut next = Some(self.first);
        while let Some(bytes) = next.take() {
            if let (Ok(()), Some(more)) = (self.pipe.write_all(&bytes).await, &mut self.more) {
                next = more.recv().await;
            }
        }
    }
}
