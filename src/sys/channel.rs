//! Messages and descriptors over a Unix socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;

use super::readiness;

const MAX_MESSAGE_BYTES: usize = 64 << 20;
const SPIN_LIMIT: Duration = Duration::from_micros(80);
const MAX_DESCRIPTORS: usize = 250;
#[cfg(target_os = "linux")]
const RECEIVE_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const RECEIVE_FLAGS: RecvFlags = RecvFlags::empty();

/// Length-prefixed messages, and the descriptors that ride along.
#[derive(Debug)]
pub struct Channel {
    socket: UnixStream,
    inbox: Inbox,
}

#[derive(Debug, Default)]
struct Inbox {
    bytes: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(512);
    frame.extend([0; 4]);
    let mut frame = postcard::to_extend(message, frame).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

/// Takes the first message out of `inbox`, if all of it has arrived.
pub fn decode<T: DeserializeOwned>(inbox: &mut Vec<u8>) -> io::Result<Option<T>> {
    let Some((length, rest)) = inbox.split_first_chunk() else {
        return Ok(None);
    };
    let length = u32::from_le_bytes(*length) as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::other("a helper's message is too long"));
    }
    let Some(body) = rest.get(..length) else {
        return Ok(None);
    };
    let message = postcard::from_bytes(body).map_err(io::Error::other)?;
    inbox.drain(..4 + length);
    Ok(Some(message))
}

fn send_some(socket: &UnixStream, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let send = || {
        rustix::net::sendmsg(
            socket,
            &[IoSlice::new(bytes)],
            &mut control,
            SendFlags::empty(),
        )
    };
    Ok(rustix::io::retry_on_intr(send)?)
}

impl Inbox {
    /// Reads once. Returns whether that surely emptied the socket.
    fn fill(&mut self, socket: &UnixStream) -> io::Result<bool> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut buffer = [0; 4096];
        let received = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(
                socket,
                &mut [IoSliceMut::new(&mut buffer)],
                &mut control,
                RECEIVE_FLAGS,
            )
        })?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors);
            }
        }
        #[cfg(not(target_os = "linux"))]
        for descriptor in &self.descriptors {
            rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC)?;
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        if received.bytes == 0 {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the sandbox's helper process has ended",
            ));
        }
        self.bytes.extend_from_slice(&buffer[..received.bytes]);
        Ok(received.bytes < buffer.len() && self.descriptors.is_empty())
    }
}

impl Channel {
    pub fn new(socket: impl Into<UnixStream>) -> Self {
        Self {
            socket: socket.into(),
            inbox: Inbox::default(),
        }
    }

    pub fn send(&self, message: &impl Serialize, mut descriptors: &[BorrowedFd]) -> io::Result<()> {
        let frame = encode(message)?;
        let mut sent = 0;
        while sent < frame.len() {
            sent += send_some(
                &self.socket,
                &frame[sent..],
                std::mem::take(&mut descriptors),
            )?;
        }
        Ok(())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            match decode(&mut self.inbox.bytes)? {
                Some(message) => return Ok(message),
                None => self.inbox.fill(&self.socket)?,
            };
        }
    }

    /// For a message that is due within microseconds. Waking a thread that sleeps takes longer.
    pub fn receive_soon<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let started = Instant::now();
        let mut socket = [PollFd::new(&self.socket, PollFlags::IN)];
        while !self.has_unread()
            && started.elapsed() < SPIN_LIMIT
            && rustix::event::poll(&mut socket, Some(&Timespec::default())) == Ok(0)
        {
            std::thread::yield_now();
        }
        self.receive()
    }

    /// Another sender on the same socket. Messages of a few bytes do not interleave.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.socket.try_clone().map(Self::new)
    }

    /// Whether a message has begun to arrive, which `poll` would not report.
    pub fn has_unread(&self) -> bool {
        !self.inbox.bytes.is_empty()
    }

    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.inbox.descriptors)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A `Channel` for the runtime's thread.
#[derive(Debug)]
pub struct AsyncChannel {
    socket: Arc<readiness::Watched<UnixStream>>,
    inbox: Inbox,
    is_sending: Arc<AtomicBool>,
}

/// Sends messages of a few bytes on another's channel, for as long as that lives.
#[derive(Debug)]
pub struct Sender {
    socket: Weak<readiness::Watched<UnixStream>>,
    is_sending: Arc<AtomicBool>,
}

impl Sender {
    /// Waits while a longer message is partly sent.
    pub async fn send(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        loop {
            let socket = self.socket.upgrade().ok_or(io::ErrorKind::BrokenPipe)?;
            if !self.is_sending.load(Ordering::Relaxed) {
                return send_some(socket.get_ref(), &encode(message)?, descriptors).map(drop);
            }
            drop(socket);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

impl AsyncChannel {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // Interest in writing would wake the server each time a helper reads.
        Ok(Self {
            socket: readiness::watch(socket, Interest::READABLE)?.into(),
            inbox: Inbox::default(),
            is_sending: Arc::default(),
        })
    }

    pub fn sender(&self) -> Sender {
        Sender {
            socket: Arc::downgrade(&self.socket),
            is_sending: self.is_sending.clone(),
        }
    }

    /// Not safe to cancel: half a message may have gone out.
    pub async fn send(
        &mut self,
        message: &impl Serialize,
        mut descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        let frame = encode(message)?;
        let mut sent = 0;
        while sent < frame.len() {
            match send_some(self.socket.get_ref(), &frame[sent..], descriptors) {
                Ok(count) => {
                    sent += count;
                    descriptors = &[];
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let twin =
                        readiness::watch(self.socket.get_ref().try_clone()?, Interest::WRITABLE)?;
                    self.is_sending.store(true, Ordering::Relaxed);
                    twin.writable().await?.retain_ready();
                    self.is_sending.store(false, Ordering::Relaxed);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(message) = decode(&mut self.inbox.bytes)? {
                return Ok(message);
            }
            let mut ready = self.socket.readable().await?;
            if let Ok(drained) = ready.try_io(|socket| self.inbox.fill(socket.get_ref()))
                && drained?
            {
                ready.clear_ready();
            }
        }
    }

    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.inbox.descriptors)
    }
}
