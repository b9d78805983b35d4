//! Pipes, and their sizes.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// The most that Linux gives an ordinary user's pipe by default.
pub const LARGEST_BYTES: usize = 1 << 20;

/// The end to read, then the end to write.
pub fn new() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// A larger pipe lets a fast writer run on while its output is read. It works at any size, so a
/// refusal is ignored.
#[cfg(target_os = "linux")]
pub fn resize(pipe: impl AsFd, bytes: usize) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, bytes);
}

#[cfg(not(target_os = "linux"))]
pub fn resize(_: impl AsFd, _: usize) {}

/// Moves up to `bytes` into or out of a pipe, without waiting.
#[cfg(target_os = "linux")]
pub fn splice(from: impl AsFd, to: impl AsFd, bytes: usize) -> io::Result<usize> {
    let flags = rustix::pipe::SpliceFlags::NONBLOCK | rustix::pipe::SpliceFlags::MOVE;
    Ok(rustix::pipe::splice(from, None, to, None, bytes, flags)?)
}

#[cfg(not(target_os = "linux"))]
pub fn splice(_: impl AsFd, _: impl AsFd, _: usize) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
