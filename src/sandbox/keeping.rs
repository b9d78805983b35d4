//! Keeps old versions of files for a cell's supervisor, which cannot reach the undo store.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::OsError;
use super::pool::Lease;
use super::wire::{CellReply, KeepRequest};
use crate::changes::{Keeper, Recording, Scope};
use crate::sys::channel::Channel;

impl Lease {
    /// The cell's next reply. Safe to cancel.
    pub async fn receive(&mut self) -> io::Result<CellReply> {
        loop {
            match self.cell.channel.receive().await? {
                CellReply::WantsJournal => self.start_keeping(),
                reply => return Ok(reply),
            }
        }
    }

    /// If it cannot, the socket closes, and the supervisor refuses the change.
    fn start_keeping(&mut self) {
        let socket = self.cell.channel.take_descriptors().pop();
        let Some((socket, recording)) = socket.zip(self.recording.clone()) else {
            return;
        };
        let scope = self.pool.scope();
        if let Some(marker) = recording.announce(&scope) {
            self.cell.remove_at_exit(marker);
        }
        tokio::task::spawn_blocking(move || serve(socket, &recording, &scope));
    }
}

/// Returns when the supervisor ends its session.
fn serve(socket: OwnedFd, recording: &Arc<Recording>, scope: &Scope) -> io::Result<()> {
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
