//! The network namespaces of one nursery, and which of them a new cell gets.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedMutexGuard;

use super::CellError;
use super::wire::NetworkSetup;
use crate::model::{Egress, Level, Profile, Remote};
use crate::proxy::{self, Observer, Proxy};
use crate::sys::sync::Lock;

/// A network namespace, and the proxy that serves it.
#[derive(Debug)]
pub struct Loopback {
    namespace: OwnedFd,
    pub proxy: Proxy,
}

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Loopback>>>>;

/// One for each `Egress`, so that no command can borrow another's way out.
#[derive(Debug, Default)]
pub struct Loopbacks(Mutex<HashMap<Egress, Slot>>);

/// How a new cell gets its network.
pub enum Network {
    Host,
    Closed,
    Join(Arc<Loopback>),
    /// The slot stays locked until the namespace exists, so that two cells do not each make one.
    Create(OwnedMutexGuard<Option<Arc<Loopback>>>),
}

impl Loopbacks {
    pub async fn network(&self, level: Level, profile: &Profile) -> Result<Network, CellError> {
        if level == Level::Off || profile.has_host_network() {
            return Ok(Network::Host);
        }
        if level != Level::Namespaces {
            let is_brokered =
                !profile.remotes.is_empty() && profile.remotes.iter().all(Remote::is_brokered);
            return match profile.listen.is_empty() && (profile.network.is_closed() || is_brokered) {
                true => Ok(Network::Closed),
                false => Err(CellError::NetworkNeedsNamespaces),
            };
        }
        let slot = self
            .0
            .locked()
            .entry(profile.network.clone())
            .or_default()
            .clone();
        let slot = slot.lock_owned().await;
        Ok(slot.clone().map_or(Network::Create(slot), Network::Join))
    }

    pub fn drop_unused(&self) {
        let has_cells = |loopback: &Arc<Loopback>| Arc::strong_count(loopback) > 1;
        self.0.locked().retain(|_, slot| {
            Arc::strong_count(slot) > 1
                || slot.try_lock().is_ok_and(|slot| slot.iter().any(has_cells))
        });
    }
}

impl Network {
    /// What the cell is told, and the namespace that it is to join.
    pub fn setup(&self, profile: &Profile) -> (NetworkSetup, Option<BorrowedFd<'_>>) {
        match self {
            Self::Host => (NetworkSetup::Host, None),
            Self::Closed => (NetworkSetup::Closed, None),
            Self::Join(loopback) => (NetworkSetup::Join, Some(loopback.namespace.as_fd())),
            Self::Create(_) => (
                NetworkSetup::Create(proxy::listen_addresses(&profile.network)),
                None,
            ),
        }
    }

    /// `handles` are what the cell has sent back: a new namespace, then its listeners.
    pub fn finish(
        self,
        profile: &Profile,
        handles: Vec<OwnedFd>,
        observer: &Observer,
    ) -> io::Result<Option<Arc<Loopback>>> {
        Ok(match self {
            Self::Host | Self::Closed => None,
            Self::Join(loopback) => Some(loopback),
            Self::Create(mut slot) => {
                let mut handles = handles.into_iter();
                let namespace = handles.next().ok_or(io::ErrorKind::InvalidData)?;
                let listeners = handles.map(Into::into);
                let proxy = Proxy::start(
                    &profile.network,
                    &profile.writable_by_any,
                    listeners,
                    observer.clone(),
                )?;
                Some(slot.insert(Loopback { namespace, proxy }.into()).clone())
            }
        })
    }
}
