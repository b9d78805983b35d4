//! Keeps old versions of files for a cell's supervisor, which cannot reach the undo store.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::OsError;
use super::wire::KeepRequest;
use crate::changes::{Keeper, Recording, Scope};
use crate::sys::channel::Channel;

/// Returns when the supervisor ends its session.
pub fn serve(socket: OwnedFd, recording: &Arc<Recording>, scope: &Scope) -> io::Result<()> {
    let mut channel = Channel::new(socket);
    let mut keeper = match recording.keeper(scope) {
        Ok(keeper) => keeper,
        Err(error) => return channel.send(&Err::<(), OsError>(error.into()), &[]),
    };
    channel.send(&Ok::<(), OsError>(()), &[keeper.journal().as_fd()])?;
    loop {
        match channel.receive_soon()? {
            KeepRequest::Keep { path, inode, by } => {
                channel.send(&keeper.keep(&path, inode, by).map_err(OsError::from), &[])?
            }
            KeepRequest::Discard(number) => keeper.discard(number),
        }
    }
}
