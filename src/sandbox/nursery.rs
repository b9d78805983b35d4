//! The server's handle on a nursery process.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use tokio::sync::{mpsc, oneshot};

use super::CellError;
use super::helper::{HELPER_ARGUMENT, WITH_NAMESPACES};
use super::wire::{CellId, Order, Receipt};
use crate::sys::channel::AsyncChannel;
use crate::sys::sync::Lock;
use crate::workspace::secrets::StandIn;

#[derive(Debug)]
pub struct Nursery {
    process: Mutex<Child>,
    socket: UnixStream,
    /// One task talks to the nursery, so that a caller who stops waiting cannot leave its receipt
    /// for the next. It starts on first use, since a nursery starts before the runtime does.
    orders: OnceLock<mpsc::UnboundedSender<Pending>>,
    last_cell: AtomicU64,
}

#[derive(Debug)]
struct Pending {
    order: Order,
    descriptor: Option<OwnedFd>,
    receipt: oneshot::Sender<Receipt>,
}

impl Nursery {
    /// Returns at once. The helper prepares itself while the server reads its policy.
    pub fn with_namespaces() -> io::Result<Self> {
        Self::start(WITH_NAMESPACES)
    }

    pub(super) fn plain() -> io::Result<Self> {
        Self::start("plain")
    }

    fn start(kind: &str) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        #[expect(
            clippy::disallowed_methods,
            reason = "this starts the server's own helper"
        )]
        let mut command = Command::new(crate::sys::process::own_binary()?);
        command
            .arg0("shellfence")
            .args([HELPER_ARGUMENT, kind])
            .env_clear();
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self {
            process: command.spawn()?.into(),
            socket,
            orders: OnceLock::new(),
            last_cell: AtomicU64::new(0),
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.orders.get().is_some_and(|orders| orders.is_closed())
            || !matches!(self.process.locked().try_wait(), Ok(None))
    }

    /// The order is carried out whether or not its receipt is awaited.
    fn order(
        &self,
        order: Order,
        descriptor: Option<OwnedFd>,
    ) -> io::Result<oneshot::Receiver<Receipt>> {
        let orders = match self.orders.get() {
            Some(orders) => orders,
            None => {
                let channel = AsyncChannel::new(self.socket.try_clone()?)?;
                self.orders.get_or_init(|| {
                    let (orders, queue) = mpsc::unbounded_channel();
                    tokio::spawn(relay_orders(channel, queue));
                    orders
                })
            }
        };
        let (receipt, awaited) = oneshot::channel();
        orders
            .send(Pending {
                order,
                descriptor,
                receipt,
            })
            .map_err(|_| has_ended())?;
        Ok(awaited)
    }

    /// Returns the new cell's id and its process id. A cell whose socket is closed ends by itself.
    pub(super) async fn fork(&self, cell_socket: UnixStream) -> Result<(CellId, i32), CellError> {
        let id = self.last_cell.fetch_add(1, Ordering::Relaxed);
        match self.order(Order::Fork(id), Some(cell_socket.into()))?.await {
            Ok(Receipt::Forked { pid }) => Ok((id, pid)),
            Ok(Receipt::Failed(error)) => Err(error.into()),
            _ => Err(has_ended().into()),
        }
    }

    /// A cell sends its mount namespace on `socket`. Returns the position of a file that it holds
    /// open.
    pub(super) async fn cover(
        &self,
        masks: Vec<(PathBuf, Option<StandIn>)>,
        socket: UnixStream,
    ) -> Result<Option<usize>, CellError> {
        match self.order(Order::Cover(masks), Some(socket.into()))?.await {
            Ok(Receipt::Covered { held }) => Ok(held),
            Ok(Receipt::Failed(error)) => Err(error.into()),
            _ => Err(has_ended().into()),
        }
    }

    /// Takes effect at once. The future ends when the cell and all that it started are gone.
    pub(super) fn destroy(&self, cell: CellId) -> impl Future<Output = ()> + use<> {
        let receipt = self.order(Order::Destroy(cell), None);
        async move {
            // Without a receipt the nursery has ended, and its cells with it.
            if let Ok(receipt) = receipt {
                let _ = receipt.await;
            }
        }
    }

    pub(super) fn remove_at_exit(&self, folder: PathBuf) -> io::Result<()> {
        self.order(Order::RemoveAtExit(folder), None).map(drop)
    }

    /// Returns once every cell and every command is gone.
    pub(super) fn close(&self) {
        // Both fail only if it is gone already.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.process.locked().wait();
    }
}

fn has_ended() -> io::Error {
    io::Error::new(
        io::ErrorKind::BrokenPipe,
        "the sandbox's helper process has ended",
    )
}

async fn relay_orders(mut channel: AsyncChannel, mut queue: mpsc::UnboundedReceiver<Pending>) {
    while let Some(Pending {
        order,
        descriptor,
        receipt,
    }) = queue.recv().await
    {
        let exchange = async {
            channel
                .send(&order, descriptor.as_ref().map(AsFd::as_fd).as_slice())
                .await?;
            drop(descriptor);
            channel.receive().await
        };
        match exchange.await {
            Ok(answer) => drop(receipt.send(answer)),
            Err(error) => return tracing::debug!("the nursery is gone: {error}"),
        }
    }
}

impl Drop for Nursery {
    fn drop(&mut self) {
        self.close();
    }
}
