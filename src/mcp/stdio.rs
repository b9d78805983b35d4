//! Serves on standard input and output, whether they are pipes, sockets, files or a terminal.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{ClientJsonRpcMessage, ClientNotification, ClientRequest, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use rustix::buffer::spare_capacity;
use rustix::fs::OFlags;
use rustix::io::Errno;
use tokio::io::Interest;
use tokio_util::sync::CancellationToken;

use super::batch::{self, BatchError, OpenBatches};
use super::framing::{Frame, Lines};
use super::handler::Handler;
use super::outbox::Outbox;
use crate::engine::Backlog;
use crate::service::Service;
use crate::sys::{process, readiness};

/// After the end of input, calls that are under way get this long to finish. Clients send SIGTERM
/// after two seconds.
const DRAIN: Duration = Duration::from_millis(1500);
const READ_BYTES: usize = 64 << 10;

struct Stdio {
    /// `None` for a file, which is always ready.
    input: Option<readiness::Watched<BorrowedFd<'static>>>,
    lines: Lines,
    outbox: Arc<Outbox>,
    backlog: Arc<Backlog>,
    /// Messages that have been read, and not yet handed to rmcp.
    received: VecDeque<ClientJsonRpcMessage>,
    /// `None` unless the client's protocol has batches.
    batches: Option<OpenBatches>,
    has_seen_request: bool,
    input_ended: CancellationToken,
}

/// Puts a descriptor's flags back, since another process may share it.
struct NonBlocking(BorrowedFd<'static>, OFlags);

impl NonBlocking {
    fn new(descriptor: BorrowedFd<'static>) -> Option<Self> {
        let flags = rustix::fs::fcntl_getfl(descriptor)
            .ok()
            .filter(|flags| !flags.contains(OFlags::NONBLOCK) && !descriptor.is_terminal())?;
        rustix::fs::fcntl_setfl(descriptor, flags | OFlags::NONBLOCK)
            .ok()
            .map(|()| Self(descriptor, flags))
    }
}

impl Drop for NonBlocking {
    fn drop(&mut self) {
        let _ = rustix::fs::fcntl_setfl(self.0, self.1);
    }
}

impl Stdio {
    /// Returns false at the end of input. Safe to cancel.
    async fn read(&mut self) -> bool {
        let buffer = &mut self.lines.buffer;
        if buffer.is_empty() {
            buffer.shrink_to(4 * READ_BYTES);
        }
        buffer.reserve(READ_BYTES);
        let room = buffer.capacity() - buffer.len();
        let mut ready = match &self.input {
            Some(input) => input.readable().await.ok(),
            None => None,
        };
        let read = rustix::io::read(rustix::stdio::stdin(), spare_capacity(buffer));
        // A short read has emptied the pipe, which saves asking again.
        if read == Err(Errno::AGAIN) || read.is_ok_and(|count| count < room) {
            ready.iter_mut().for_each(|ready| ready.clear_ready());
        }
        matches!(read, Ok(1..) | Err(Errno::AGAIN | Errno::INTR))
    }

    fn accept(&mut self, frame: Frame) -> io::Result<()> {
        match frame {
            Frame::Message(message) => self.received.push_back(message),
            Frame::Batch(json) => {
                let batches = self.batches.as_mut().ok_or(BatchError::WrongVersion);
                match batches.and_then(|batches| batches.open(&json)) {
                    Ok(messages) => self.received.extend(messages),
                    Err(error) => return self.accept(Frame::invalid(error, None)),
                }
            }
            Frame::Invalid(error) => self.outbox.send(*error)?,
            Frame::Ignored => {}
        }
        self.send_complete_batches()
    }

    /// Learns what it must from a message on its way to rmcp. Returns whether rmcp should get it.
    fn observe(&mut self, message: &ClientJsonRpcMessage) -> io::Result<bool> {
        match message {
            ClientJsonRpcMessage::Request(request) => {
                if let ClientRequest::InitializeRequest(initialize) = &request.request
                    && initialize.params.protocol_version == batch::VERSION
                {
                    self.batches.get_or_insert_default();
                }
                self.has_seen_request = true;
            }
            ClientJsonRpcMessage::Notification(notice) => {
                if let ClientNotification::CancelledNotification(cancelled) = &notice.notification
                    && let Some((batches, id)) = self
                        .batches
                        .as_mut()
                        .zip(cancelled.params.request_id.as_ref())
                {
                    batches.forget(id);
                    self.send_complete_batches()?;
                }
            }
            // rmcp ends the session if a response comes before any request.
            ClientJsonRpcMessage::Response(_) | ClientJsonRpcMessage::Error(_) => {
                return Ok(self.has_seen_request);
            }
        }
        Ok(true)
    }

    fn send_now(&mut self, message: ServerJsonRpcMessage) -> io::Result<()> {
        let Some(overflow) = self
            .batches
            .as_mut()
            .and_then(|batches| batches.claim(&message))
        else {
            return self.outbox.send(message);
        };
        overflow?
            .iter()
            .try_for_each(|responses| self.outbox.send_batch(responses))?;
        self.send_complete_batches()
    }

    fn send_complete_batches(&mut self) -> io::Result<()> {
        let mut complete = self.batches.iter_mut().flat_map(OpenBatches::take_complete);
        complete.try_for_each(|responses| self.outbox.send_batch(&responses))
    }

    /// Safe to cancel.
    async fn next_message(&mut self) -> io::Result<Option<ClientJsonRpcMessage>> {
        loop {
            self.backlog.wait_for_room().await;
            // Calls that were already read get to run, so that a flood cannot pile up unanswered.
            tokio::task::coop::consume_budget().await;
            if let Some(message) = self.received.pop_front() {
                if self.observe(&message)? {
                    return Ok(Some(message));
                }
            } else if let Some(frame) = self.lines.next_frame() {
                self.accept(frame)?;
            } else if self.input_ended.is_cancelled() {
                return Ok(None);
            } else if !self.read().await {
                // The last line need not end in a newline.
                self.lines.buffer.push(b'\n');
                self.input_ended.cancel();
            }
        }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        std::future::ready(self.send_now(message))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let message = self.next_message().await;
        message
            .inspect_err(|error| tracing::warn!("cannot answer the client: {error}"))
            .ok()?
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns at the end of input, or on a signal, with every command gone.
pub async fn serve(service: Arc<Service>) -> io::Result<()> {
    let _flags = [rustix::stdio::stdin(), rustix::stdio::stdout()].map(NonBlocking::new);
    let backlog = service.backlog(&None);
    let outbox = Outbox::new(&backlog);
    let input_ended = CancellationToken::new();
    let input = readiness::watch(rustix::stdio::stdin(), Interest::READABLE).ok();
    let transport = Stdio {
        input,
        lines: Lines::default(),
        outbox: outbox.clone(),
        backlog,
        received: VecDeque::new(),
        batches: None,
        has_seen_request: false,
        input_ended: input_ended.clone(),
    };
    let handler = Handler::new(service.clone(), input_ended.clone());
    let mut session = tokio::spawn(async move {
        match handler.serve(transport).await {
            Ok(running) => drop(running.waiting().await),
            Err(ServerInitializeError::ConnectionClosed(_)) => tracing::debug!("the client left"),
            // The error's own words can quote the client's, unredacted.
            Err(_) => tracing::warn!("the client's handshake failed, so the server stops"),
        }
    });
    let drained = async {
        input_ended.cancelled().await;
        tokio::time::sleep(DRAIN).await;
    };
    let has_ended = tokio::select! {
        _ = &mut session => true,
        () = drained => false,
        () = outbox.broken() => false,
        () = process::termination()? => false,
    };
    service.shut_down().await;
    let last_replies = async {
        if !has_ended {
            let _ = tokio::time::timeout(Duration::from_millis(20), session).await;
        }
        outbox.emptied().await;
    };
    let _ = tokio::time::timeout(if has_ended { 4 * DRAIN } else { DRAIN / 5 }, last_replies).await;
    Ok(())
}
