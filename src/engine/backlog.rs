//! The replies that one caller has not read yet. While they pile up, that caller's work waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

/// More than one message, so that a single stalled connection holds nothing else up.
const MAX_BYTES: usize = 16 << 20;
const MAX_LOADING: usize = 4;
const MAX_SEARCHING: usize = 2;

#[derive(Debug)]
pub struct Backlog {
    bytes: AtomicUsize,
    shrunk: Notify,
    loading: Arc<Semaphore>,
    searching: Arc<Semaphore>,
}

/// Counts some bytes as unread, until it is dropped.
#[derive(Debug)]
pub struct Charge {
    backlog: Arc<Backlog>,
    bytes: usize,
}

impl Default for Backlog {
    fn default() -> Self {
        Self {
            bytes: AtomicUsize::new(0),
            shrunk: Notify::new(),
            loading: Semaphore::new(MAX_LOADING).into(),
            searching: Semaphore::new(MAX_SEARCHING).into(),
        }
    }
}

impl Backlog {
    pub fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) >= MAX_BYTES
    }

    pub async fn wait_for_room(&self) {
        while self.is_full() {
            let shrunk = self.shrunk.notified();
            if self.is_full() {
                shrunk.await;
            }
        }
    }

    /// A turn to load stored output. Keep it until the reply is made, since that is not yet
    /// counted.
    pub async fn turn_to_load(&self) -> Option<OwnedSemaphorePermit> {
        self.take_turn(&self.loading).await
    }

    /// The same for a search, which can take so long that others must not wait behind it.
    pub async fn turn_to_search(&self) -> Option<OwnedSemaphorePermit> {
        self.take_turn(&self.searching).await
    }

    async fn take_turn(&self, turns: &Arc<Semaphore>) -> Option<OwnedSemaphorePermit> {
        let turn = turns.clone().acquire_owned().await.ok();
        self.wait_for_room().await;
        turn
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge {
            backlog: self.clone(),
            bytes: 0,
        };
        charge.set(bytes);
        charge
    }
}

impl Charge {
    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes > before {
            self.backlog
                .bytes
                .fetch_add(bytes - before, Ordering::Relaxed);
        } else if bytes < before {
            self.backlog
                .bytes
                .fetch_sub(before - bytes, Ordering::Relaxed);
            self.backlog.shrunk.notify_waiters();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn work_waits_until_enough_has_been_read() {
        let backlog = Arc::new(Backlog::default());
        let mut first = backlog.charge(MAX_BYTES);
        let second = backlog.charge(MAX_BYTES);
        let mut waiting = Box::pin(backlog.wait_for_room());
        assert!((&mut waiting).now_or_never().is_none());
        drop(second);
        assert!((&mut waiting).now_or_never().is_none());
        first.set(MAX_BYTES - 1);
        assert!(waiting.now_or_never().is_some());
    }
}
