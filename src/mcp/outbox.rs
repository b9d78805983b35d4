//! Standard output. It never blocks: what the client is not ready for waits here.

use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::model::ServerJsonRpcMessage;
use rustix::io::Errno;
use rustix::stdio::stdout;
use tokio::io::Interest;
use tokio::sync::Notify;

use crate::engine::{Backlog, Charge};
use crate::sys::sync::Lock;
use crate::sys::{pipe, readiness};

/// A large message goes out in pieces, so that the client reads while the rest is being encoded.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct Outbox {
    queue: Mutex<Queue>,
    progress: Notify,
}

#[derive(Debug)]
struct Queue {
    /// In pieces, so that memory is given back as the client reads.
    unsent: VecDeque<Vec<u8>>,
    unsent_bytes: usize,
    charge: Charge,
    is_flushing: bool,
    is_broken: bool,
    is_enlarged: bool,
}

impl Queue {
    /// Returns how much the client took.
    fn offer(&mut self, bytes: &[u8]) -> usize {
        if bytes.len() >= PIECE_BYTES / 2 && !std::mem::replace(&mut self.is_enlarged, true) {
            pipe::resize(stdout(), pipe::LARGEST_BYTES);
            let _not_a_socket =
                rustix::net::sockopt::set_socket_send_buffer_size(stdout(), 1 << 20);
        }
        match rustix::io::write(stdout(), bytes) {
            Ok(written) => written,
            Err(Errno::AGAIN | Errno::INTR) => 0,
            Err(_) => {
                self.is_broken = true;
                bytes.len()
            }
        }
    }

    fn offer_unsent(&mut self) {
        while let Some(mut piece) = self.unsent.pop_front() {
            let taken = self.offer(&piece);
            self.unsent_bytes -= taken;
            if taken < piece.len() {
                piece.drain(..taken);
                self.unsent.push_front(piece);
                break;
            }
        }
        self.charge.set(self.unsent_bytes);
    }
}

impl Write for Queue {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.offer_unsent();
        let taken = if self.unsent.is_empty() {
            self.offer(bytes)
        } else {
            0
        };
        self.unsent
            .extend(bytes[taken..].chunks(PIECE_BYTES).map(Vec::from));
        self.unsent_bytes += bytes.len() - taken;
        self.charge.set(self.unsent_bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Outbox {
    /// What waits here is charged to `backlog`.
    pub fn new(backlog: &Arc<Backlog>) -> Arc<Self> {
        let queue = Queue {
            unsent: VecDeque::new(),
            unsent_bytes: 0,
            charge: backlog.charge(0),
            is_flushing: false,
            is_broken: false,
            is_enlarged: false,
        };
        Arc::new(Self {
            queue: queue.into(),
            progress: Notify::new(),
        })
    }

    pub fn send(self: &Arc<Self>, message: ServerJsonRpcMessage) -> io::Result<()> {
        self.send_line(|writer| super::encoding::write(message, writer))
    }

    pub fn send_batch(self: &Arc<Self>, responses: &impl serde::Serialize) -> io::Result<()> {
        self.send_line(|writer| Ok(serde_json::to_writer(writer, responses)?))
    }

    fn send_line(
        self: &Arc<Self>,
        write: impl FnOnce(&mut BufWriter<&mut Queue>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut queue = self.queue.locked();
        let mut writer = BufWriter::with_capacity(PIECE_BYTES, &mut *queue);
        write(&mut writer)?;
        writer.write_all(b"\n")?;
        writer.flush()?;
        drop(writer);
        if !queue.unsent.is_empty() && !std::mem::replace(&mut queue.is_flushing, true) {
            tokio::spawn(self.clone().flush_unsent());
        }
        self.progress.notify_waiters();
        Ok(())
    }

    /// Standard output is watched only while something waits, or each read by the client would
    /// wake the server.
    async fn flush_unsent(self: Arc<Self>) {
        let watched = readiness::watch(stdout(), Interest::WRITABLE);
        loop {
            match &watched {
                Ok(watched) => drop(
                    watched
                        .writable()
                        .await
                        .map(|mut ready| ready.clear_ready()),
                ),
                Err(_) => tokio::time::sleep(Duration::from_millis(1)).await,
            }
            let mut queue = self.queue.locked();
            queue.offer_unsent();
            self.progress.notify_waiters();
            if queue.unsent.is_empty() {
                queue.is_flushing = false;
                return;
            }
        }
    }

    async fn until(&self, holds: impl Fn(&Queue) -> bool) {
        loop {
            let progress = self.progress.notified();
            if holds(&self.queue.locked()) {
                return;
            }
            progress.await;
        }
    }

    pub async fn emptied(&self) {
        self.until(|queue| queue.unsent.is_empty()).await;
    }

    pub async fn broken(&self) {
        self.until(|queue| queue.is_broken).await;
    }
}
