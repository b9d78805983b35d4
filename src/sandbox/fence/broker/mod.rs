//! Makes the changes that Landlock cannot judge, for commands on hosts without namespaces.
//!
//! Seccomp hands each such call to a thread outside the fence. That thread opens the files itself,
//! sees where they are, and acts only inside a writable grant. It acts on its own descriptors, so
//! nothing can be swapped in between.

mod attributes;
mod moves;
mod requester;

use std::io;
use std::path::PathBuf;
use std::sync::mpsc;

pub use self::attributes::{NOT_BROKERED, calls as attribute_calls};
pub use self::moves::CALLS as MOVE_CALLS;
use self::requester::Requester;
use crate::sys::linux::seccomp::Listener;
use crate::workspace::{Access, Grant};

const STACK_BYTES: usize = 128 << 10;

/// The thread, while it waits for its listener.
pub struct Broker(mpsc::Sender<Listener>);

impl Broker {
    /// Call it before the cell confines itself, so that the thread stays outside the fence.
    pub fn start(grants: &[Grant]) -> io::Result<Self> {
        let writable = grants
            .iter()
            .filter(|grant| grant.access == Access::Write && !grant.path.starts_with("/dev"));
        let writable: Vec<_> = writable.map(|grant| grant.path.clone()).collect();
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || {
                receiver
                    .recv()
                    .map(|listener| answer_calls(&listener, &writable))
            })?;
        Ok(Self(sender))
    }

    pub fn serve(self, listener: Listener) -> io::Result<()> {
        self.0
            .send(listener)
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

fn answer_calls(listener: &Listener, writable: &[PathBuf]) {
    while let Ok(call) = listener.receive() {
        let requester = Requester {
            listener,
            call: &call,
            writable,
        };
        if !MOVE_CALLS.contains(&call.number) {
            listener.answer(&call, attributes::change(&requester));
        } else if let Some(result) = moves::between_folders(&requester) {
            listener.answer(&call, result);
        } else {
            listener.let_through(&call);
        }
    }
}
