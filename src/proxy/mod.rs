//! The ways out of a private loopback: an HTTP proxy, and forwarded ports.

mod access;
mod credentials;
mod events;
mod http;
mod intercept;
mod relay;
mod route;
mod tls;
mod variables;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use self::credentials::Credentials;
pub use self::events::{CredentialUse, Event, History, Observer, RefusalReason, RefusedConnection};
pub use self::relay::relay;
use self::route::Destination;
pub use self::tls::authority_certificate;
pub use self::variables::variables;
use crate::model::{Egress, NetworkGrant};

const MAX_CONNECTIONS: usize = 256;

/// Serves one `Egress`, until it is dropped.
#[derive(Debug)]
pub struct Proxy {
    pub history: Arc<History>,
    _listeners: Vec<AbortOnDropHandle<()>>,
}

struct Shared {
    egress: Egress,
    /// The grants, and the hosts of the remotes.
    hosts: Vec<NetworkGrant>,
    credentials: Credentials,
    connector: tls::Connector,
    history: Arc<History>,
}

pub fn loopback_addresses(port: u16) -> [SocketAddr; 2] {
    [
        (Ipv4Addr::LOCALHOST, port).into(),
        (Ipv6Addr::LOCALHOST, port).into(),
    ]
}

/// Where a proxy must listen inside the sandbox.
pub fn listen_addresses(egress: &Egress) -> Vec<SocketAddr> {
    let mut addresses = IndexSet::new();
    for grant in egress.hosts() {
        match grant {
            NetworkGrant::Localhost(port) => addresses.extend(loopback_addresses(*port)),
            NetworkGrant::Address(address, Some(port)) if address.is_loopback() => {
                addresses.insert(SocketAddr::new(*address, *port));
            }
            _ => {}
        }
    }
    addresses.extend(egress.proxy_address());
    addresses.into_iter().collect()
}

impl Proxy {
    /// `listeners` are bound to `listen_addresses`, inside the sandbox. No program in a `writable`
    /// folder is run for a credential.
    pub fn start(
        egress: &Egress,
        writable: &[PathBuf],
        listeners: impl Iterator<Item = std::net::TcpListener>,
        observer: Observer,
    ) -> io::Result<Self> {
        let history = Arc::new(History::new(observer));
        let shared = Arc::new(Shared {
            egress: egress.clone(),
            hosts: egress.hosts().cloned().collect(),
            credentials: Credentials::new(&egress.credentials, writable),
            connector: tls::Connector::new(&egress.certificates),
            history: history.clone(),
        });
        let listen = |listener: std::net::TcpListener| {
            let address = listener.local_addr()?;
            let shared = shared.clone();
            accept_all(listener, move |inside, slot| {
                shared.clone().serve(address, inside, slot)
            })
        };
        let _listeners = listeners.map(listen).collect::<io::Result<_>>()?;
        Ok(Self {
            history,
            _listeners,
        })
    }
}

impl Shared {
    async fn serve(
        self: Arc<Self>,
        address: SocketAddr,
        inside: TcpStream,
        slot: OwnedSemaphorePermit,
    ) {
        if address == Egress::PROXY_ADDRESS {
            return http::serve(self, inside, slot).await;
        }
        let port = address.port();
        let mut names = ["localhost".into(), address.ip().to_string()]
            .map(|host| Destination { host, port })
            .into_iter();
        if let Some(destination) = names.find(|name| self.credentials.covers(name))
            && tls::is_greeting(&inside).await
        {
            return intercept::serve(self, destination, inside).await;
        }
        // The host's server may listen on the other family's loopback address.
        let mut choices = vec![address];
        choices.extend(loopback_addresses(port));
        choices.retain(|choice| access::names_address(&self.egress.grants, *choice));
        match TcpStream::connect(&choices[..]).await {
            Ok(outside) => {
                let host = address.ip().to_string();
                self.history.note_reached(&Destination { host, port });
                relay(inside, outside).await
            }
            Err(error) => tracing::debug!("cannot forward to {address}: {error}"),
        }
    }
}

/// Serves a bounded number of connections at once, until the handle is dropped.
pub fn accept_all<F: Future<Output = ()> + Send + 'static>(
    listener: std::net::TcpListener,
    serve: impl Fn(TcpStream, OwnedSemaphorePermit) -> F + Send + 'static,
) -> io::Result<AbortOnDropHandle<()>> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let _ = stream.set_nodelay(true);
                    tokio::spawn(serve(stream, slot));
                }
                Err(_out_of_descriptors) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    })))
}
