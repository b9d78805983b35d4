//! Standard output. It never blocks: what the client is not ready for waits here, and new work waits for that.

use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use rustix::stdio::stdout;
use tokio::io::Interest;
use tokio::sync::Notify;

use crate::sandbox::readiness;
use crate::sync::Lock;

const MAX_BACKLOG_BYTES: usize = 16 << 20;
/// A large message goes out in pieces, so that the client reads while the rest is still being encoded.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Outbox {
    state: Mutex<State>,
    progress: Notify,
}

#[derive(Debug, Default)]
struct State {
    backlog: VecDeque<u8>,
    is_flushing: bool,
    is_broken: bool,
    is_enlarged: bool,
}

impl State {
    /// Returns how much the client took.
    fn offer(&mut self, bytes: &[u8]) -> usize {
        if bytes.len() >= PIECE_BYTES / 2 && !std::mem::replace(&mut self.is_enlarged, true) {
            crate::sandbox::resize_pipe(stdout(), crate::sandbox::LARGEST_PIPE_BYTES);
            let _not_a_socket = rustix::net::sockopt::set_socket_send_buffer_size(stdout(), 1 << 20);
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

    fn offer_backlog(&mut self) {
        let mut backlog = std::mem::take(&mut self.backlog);
        while let (front @ [_, ..], _) = backlog.as_slices() {
            let (wanted, taken) = (front.len(), self.offer(front));
            backlog.drain(..taken);
            if taken < wanted {
                self.backlog = backlog;
                return;
            }
        }
    }
}

impl Write for State {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.offer_backlog();
        let taken = if self.backlog.is_empty() { self.offer(bytes) } else { 0 };
        self.backlog.extend(&bytes[taken..]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Outbox {
    pub fn send(self: &Arc<Self>, message: &impl serde::Serialize) -> io::Result<()> {
        let mut state = self.state.locked();
        let mut writer = BufWriter::with_capacity(PIECE_BYTES, &mut *state);
        serde_json::to_writer(&mut writer, message)?;
        writer.write_all(b"\n").and_then(|()| writer.flush())?;
        drop(writer);
        if !state.backlog.is_empty() && !std::mem::replace(&mut state.is_flushing, true) {
            tokio::spawn(self.clone().flush_backlog());
        }
        self.progress.notify_waiters();
        Ok(())
    }

    /// Standard output is watched only while there is a backlog, or each read by the client would wake the server.
    async fn flush_backlog(self: Arc<Self>) {
        let watched = readiness::watch(stdout(), Interest::WRITABLE);
        loop {
            match &watched {
                Ok(watched) => drop(watched.writable().await.map(|mut ready| ready.clear_ready())),
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(1)).await,
            }
            let mut state = self.state.locked();
            state.offer_backlog();
            self.progress.notify_waiters();
            if state.backlog.is_empty() {
                state.is_flushing = false;
                return;
            }
        }
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let progress = self.progress.notified();
            if holds(&self.state.locked()) {
                return;
            }
            progress.await;
        }
    }

    pub async fn has_room(&self) {
        self.until(|state| state.backlog.len() < MAX_BACKLOG_BYTES).await;
    }

    pub async fn emptied(&self) {
        self.until(|state| state.backlog.is_empty()).await;
    }

    pub async fn broken(&self) {
        self.until(|state| state.is_broken).await;
    }
}
