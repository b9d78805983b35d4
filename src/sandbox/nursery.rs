//! The server's handle on a nursery process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use rustix::process::Pid;

use super::wire::{Line, Order, Reply};
use super::{HELPER_ARGUMENT, os};
use crate::sync::Lock;

#[derive(Debug)]
pub struct Nursery {
    process: Mutex<Child>,
    socket: UnixStream,
    /// Made on first use, since a nursery starts before the runtime does.
    line: tokio::sync::Mutex<Option<Line>>,
}

impl Nursery {
    /// Returns at once. The helper prepares itself while the server reads its policy.
    pub fn start(with_namespaces: bool) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        #[expect(clippy::disallowed_methods, reason = "this starts the server's own helper")]
        let mut command = Command::new(os::own_binary()?);
        command.arg0("shellfence").args([HELPER_ARGUMENT, if with_namespaces { "namespaces" } else { "plain" }]);
        command.env_clear().stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { process: command.spawn()?.into(), socket, line: Default::default() })
    }

    pub(super) fn pid(&self) -> Pid {
        Pid::from_child(&self.process.locked())
    }

    pub(super) fn has_ended(&self) -> bool {
        !matches!(self.process.locked().try_wait(), Ok(None))
    }

    pub(super) async fn order(&self, order: Order, descriptors: &[BorrowedFd<'_>]) -> io::Result<Reply> {
        let mut slot = self.line.lock().await;
        let line = match &mut *slot {
            Some(line) => line,
            None => slot.insert(Line::new(self.socket.try_clone()?)?),
        };
        line.send(&order, descriptors).await?;
        line.receive().await
    }

    /// The inner error is the helper's own word that it cannot.
    pub(super) async fn fork(&self, cell_socket: UnixStream) -> io::Result<Result<i32, String>> {
        match self.order(Order::Fork, &[cell_socket.as_fd()]).await? {
            Reply::Forked(pid) => Ok(Ok(pid)),
            Reply::Failed(why) => Ok(Err(why)),
            other => Err(io::Error::other(format!("the helper answered {other:?}"))),
        }
    }

    /// Returns once every cell and every command is gone.
    pub(super) fn close(&self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.process.locked().wait();
    }
}

impl Drop for Nursery {
    fn drop(&mut self) {
        self.close();
    }
}
