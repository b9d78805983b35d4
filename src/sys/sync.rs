//! Locks, and a way to keep slow work off the thread that serves calls.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub trait Lock<T> {
    /// One failed call must not take every later one down with it, so poison is ignored.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Lock<T> for Mutex<T> {
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Without a deadline, it never ends.
pub async fn sleep_until(deadline: Option<std::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// Work on up to this much input is quicker than a change of threads.
const QUICK_BYTES: usize = 16 << 10;

/// Runs work whose time grows with its input: here if that is small, and otherwise by `blocking`.
pub async fn blocking_if_large<T: Send + 'static>(
    input_bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if input_bytes <= QUICK_BYTES {
        work()
    } else {
        blocking(work).await
    }
}

/// Runs work that may be slow, off the thread that serves calls. It goes on if this is cancelled.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}
