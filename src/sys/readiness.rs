//! Lets the runtime wait on a descriptor, for one kind of readiness only.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// It gives no way to replace or close the descriptor inside.
#[derive(Debug)]
pub struct Held<T>(T);

impl<T: AsFd> AsRawFd for Held<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl<T> std::ops::Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

pub type Watched<T> = AsyncFd<Held<T>>;

pub fn watch<T: AsFd>(descriptor: T, interest: Interest) -> io::Result<Watched<T>> {
    // SAFETY: `AsFd` keeps the descriptor open while its owner lives, and `Held` lends that owner
    // out only shared.
    Ok(unsafe { AsyncFd::register_with_interest(Held(descriptor), interest) }?)
}
