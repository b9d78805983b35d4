//! The ways out of a private loopback: an HTTP proxy, and forwarded ports.

mod access;
mod http;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::model::{NetworkGrant, text};
use crate::sys::sync::Lock;

/// Where the proxy listens inside the sandbox. It lies above the kernel's ephemeral ports.
const PROXY_PORT: u16 = 61080;
const MAX_CONNECTIONS: usize = 256;
const MAX_HOST_BYTES: usize = 253;
const REMEMBERED_REFUSALS: usize = 16;
const RELAY_BUFFER_BYTES: usize = 64 << 10;

/// A connection that the proxy would not make.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{} ({reason})", text::quote(format!("{}:{}", .host, .port)))]
pub struct RefusedConnection {
    pub host: String,
    pub port: u16,
    pub reason: RefusalReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum RefusalReason {
    #[error("not granted")]
    NotGranted,
    #[error("a private address that is not itself granted")]
    PrivateAddress,
}

/// Hears of each refusal as it happens.
#[derive(Clone)]
pub struct RefusalObserver(pub Arc<dyn Fn(&RefusedConnection) + Send + Sync>);

impl std::fmt::Debug for RefusalObserver {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("RefusalObserver")
    }
}

/// Serves one list of grants, until it is dropped.
#[derive(Debug)]
pub struct Proxy {
    shared: Arc<Shared>,
    _listeners: Vec<AbortOnDropHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    grants: Vec<NetworkGrant>,
    observer: RefusalObserver,
    /// The latest first.
    refusals: Mutex<VecDeque<(Instant, RefusedConnection)>>,
}

pub fn loopback_addresses(port: u16) -> [SocketAddr; 2] {
    [
        (Ipv4Addr::LOCALHOST, port).into(),
        (Ipv6Addr::LOCALHOST, port).into(),
    ]
}

fn needs_http_proxy(grants: &[NetworkGrant]) -> bool {
    grants
        .iter()
        .any(|grant| !matches!(grant, NetworkGrant::Localhost(_)))
}

/// The variables that point a command to the proxy.
pub fn variables(grants: &[NetworkGrant]) -> Vec<(OsString, OsString)> {
    if !needs_http_proxy(grants) {
        return Vec::new();
    }
    let url = format!("http://127.0.0.1:{PROXY_PORT}");
    let settings = [
        ("http_proxy", &*url),
        ("https_proxy", &url),
        ("all_proxy", &url),
        ("no_proxy", "localhost,127.0.0.1,::1"),
    ];
    let mut variables = vec![("NODE_USE_ENV_PROXY".into(), "1".into())];
    for (name, value) in settings {
        variables.push((name.into(), value.into()));
        variables.push((name.to_uppercase().into(), value.into()));
    }
    variables
}

/// Where a proxy for these grants must listen inside the sandbox.
pub fn listen_addresses(grants: &[NetworkGrant]) -> Vec<SocketAddr> {
    let mut addresses = IndexSet::new();
    for grant in grants {
        match grant {
            NetworkGrant::Localhost(port) => addresses.extend(loopback_addresses(*port)),
            NetworkGrant::Address(address, Some(port)) if address.is_loopback() => {
                addresses.insert(SocketAddr::new(*address, *port));
            }
            _ => {}
        }
    }
    if needs_http_proxy(grants) {
        addresses.insert((Ipv4Addr::LOCALHOST, PROXY_PORT).into());
    }
    addresses.into_iter().collect()
}

impl Proxy {
    /// `listeners` are bound to `listen_addresses`, inside the sandbox.
    pub fn start(
        grants: &[NetworkGrant],
        listeners: impl Iterator<Item = std::net::TcpListener>,
        observer: RefusalObserver,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            grants: grants.into(),
            observer,
            refusals: Mutex::default(),
        });
        let listen = |listener: std::net::TcpListener| {
            let address = listener.local_addr()?;
            let shared = shared.clone();
            accept_all(listener, move |inside, slot| {
                shared.clone().serve(address, inside, slot)
            })
        };
        let _listeners = listeners.map(listen).collect::<io::Result<_>>()?;
        Ok(Self { shared, _listeners })
    }

    /// The latest few, each once.
    pub fn refusals_since(&self, start: Instant) -> Vec<RefusedConnection> {
        let refusals = self.shared.refusals.locked();
        let recent = refusals
            .iter()
            .filter(|(when, _)| *when >= start)
            .map(|(_, refusal)| refusal);
        recent
            .collect::<IndexSet<_>>()
            .into_iter()
            .cloned()
            .collect()
    }
}

impl Shared {
    fn refuse(&self, host: &str, port: u16, reason: RefusalReason) -> RefusedConnection {
        let refusal = RefusedConnection {
            host: text::clip(host, MAX_HOST_BYTES).into(),
            port,
            reason,
        };
        (self.observer.0)(&refusal);
        let mut refusals = self.refusals.locked();
        refusals.truncate(REMEMBERED_REFUSALS);
        refusals.push_front((Instant::now(), refusal.clone()));
        refusal
    }

    async fn serve(
        self: Arc<Self>,
        address: SocketAddr,
        inside: TcpStream,
        slot: OwnedSemaphorePermit,
    ) {
        if address.port() == PROXY_PORT {
            return http::serve(self, inside, slot).await;
        }
        // The host's server may listen on the other family's loopback address.
        let others = loopback_addresses(address.port()).into_iter();
        let mut choices = vec![address];
        choices.extend(others.filter(|other| access::names_address(&self.grants, *other)));
        match TcpStream::connect(&choices[..]).await {
            Ok(outside) => relay(inside, outside).await,
            Err(error) => tracing::debug!("cannot forward to {address}: {error}"),
        }
    }
}

/// Copies both ways until the two have closed. An error is how either side hangs up.
pub async fn relay(mut near: impl AsyncRead + AsyncWrite + Unpin, mut far: TcpStream) {
    let _ = far.set_nodelay(true);
    let _ = tokio::io::copy_bidirectional_with_sizes(
        &mut near,
        &mut far,
        RELAY_BUFFER_BYTES,
        RELAY_BUFFER_BYTES,
    )
    .await;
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
