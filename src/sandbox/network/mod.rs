//! The ways out of a private loopback: the proxy, and forwarded ports.

mod access;
mod inlets;
mod proxy;

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

pub use self::inlets::Inlets;
use crate::config::NetworkGrant;
use crate::sync::Lock;
use crate::text;

/// Where the proxy listens inside the sandbox. It lies above the kernel's range of ephemeral ports.
pub const PROXY_PORT: u16 = 61080;
const MAX_CONNECTIONS: usize = 256;
const REMEMBERED_REFUSALS: usize = 16;

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Loopback>>>>;

/// One loopback for each list of grants, so that no command can borrow another's way out.
#[derive(Debug, Default)]
pub struct Loopbacks(Mutex<HashMap<Vec<NetworkGrant>, Slot>>);

impl Loopbacks {
    pub fn slot(&self, grants: &[NetworkGrant]) -> Slot {
        self.0.locked().entry(grants.into()).or_default().clone()
    }

    pub fn drop_unused(&self) {
        let is_used = |loopback: &Arc<Loopback>| Arc::strong_count(loopback) > 1;
        self.0
            .locked()
            .retain(|_, slot| Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|l| l.iter().any(is_used)));
    }
}

#[derive(Debug)]
pub struct Loopback {
    pub namespace: OwnedFd,
    gateway: Arc<Gateway>,
    _listeners: Vec<AbortOnDropHandle<()>>,
}

#[derive(Debug)]
struct Gateway {
    grants: Vec<NetworkGrant>,
    refusals: Mutex<VecDeque<(Instant, String)>>,
}

fn loopback_addresses(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}

fn needs_proxy(grants: &[NetworkGrant]) -> bool {
    grants.iter().any(|grant| !matches!(grant, NetworkGrant::Localhost(_)))
}

pub fn proxy_variables(grants: &[NetworkGrant]) -> Vec<(OsString, OsString)> {
    if !needs_proxy(grants) {
        return Vec::new();
    }
    let url = format!("http://127.0.0.1:{PROXY_PORT}");
    let settings =
        [("http_proxy", &*url), ("https_proxy", &url), ("all_proxy", &url), ("no_proxy", "localhost,127.0.0.1,::1")];
    let in_both_cases =
        |(name, value): (&str, &str)| [(name.into(), value.into()), (name.to_uppercase().into(), value.into())];
    settings.into_iter().flat_map(in_both_cases).chain([("NODE_USE_ENV_PROXY".into(), "1".into())]).collect()
}

impl Loopback {
    /// Where the server listens inside the new namespace.
    pub fn addresses(grants: &[NetworkGrant]) -> Vec<SocketAddr> {
        let forwarded = grants.iter().flat_map(|grant| match grant {
            NetworkGrant::Localhost(port) => loopback_addresses(*port).into(),
            NetworkGrant::Address(address, Some(port)) if address.is_loopback() => vec![(*address, *port).into()],
            _ => Vec::new(),
        });
        let all = forwarded.chain(needs_proxy(grants).then_some(loopback_addresses(PROXY_PORT)[0]));
        all.collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// `handles` are the namespace, then its listeners.
    pub fn start(grants: &[NetworkGrant], handles: Vec<OwnedFd>) -> io::Result<Arc<Self>> {
        let mut handles = handles.into_iter();
        let namespace = handles.next().ok_or(io::ErrorKind::InvalidData)?;
        let gateway = Arc::new(Gateway { grants: grants.into(), refusals: Mutex::default() });
        let listen = |handle: OwnedFd| {
            let listener = std::net::TcpListener::from(handle);
            let (address, gateway) = (listener.local_addr()?, gateway.clone());
            accept_all(listener, move |inside, slot| serve_inside(gateway.clone(), address, inside, slot))
        };
        let _listeners = handles.map(listen).collect::<io::Result<_>>()?;
        Ok(Arc::new(Self { namespace, gateway, _listeners }))
    }

    pub fn refusals_since(&self, start: Instant) -> Option<String> {
        let refusals = self.gateway.refusals.locked();
        let recent: indexmap::IndexSet<_> =
            refusals.iter().filter(|(when, _)| *when >= start).map(|(_, what)| what).collect();
        (!recent.is_empty())
            .then(|| format!("The proxy refused {}. `sandbox.network` opens a host.", text::list(recent)))
    }
}

impl Gateway {
    fn refuse(&self, host: &str, port: u16, reason: &str) -> String {
        let host = text::clip(host, 253);
        crate::audit::network_refusal(&host, port, reason);
        let refusal = format!("{} ({reason})", text::quote(format!("{host}:{port}")));
        let mut refusals = self.refusals.locked();
        refusals.truncate(REMEMBERED_REFUSALS);
        refusals.push_front((Instant::now(), refusal.clone()));
        refusal
    }
}

async fn serve_inside(gateway: Arc<Gateway>, address: SocketAddr, inside: TcpStream, slot: OwnedSemaphorePermit) {
    if address.port() == PROXY_PORT {
        return proxy::serve(gateway, inside, slot).await;
    }
    let mut choices = vec![address];
    choices.extend(
        loopback_addresses(address.port()).into_iter().filter(|other| access::names_address(&gateway.grants, *other)),
    );
    if let Ok(outside) = TcpStream::connect(&choices[..]).await {
        relay(inside, outside).await;
    }
}

async fn relay(mut near: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin, mut far: TcpStream) {
    let _ = far.set_nodelay(true);
    let _ = tokio::io::copy_bidirectional_with_sizes(&mut near, &mut far, 64 << 10, 64 << 10).await;
}

/// Serves a bounded number of connections at once, until the handle is dropped.
fn accept_all<F: Future<Output = ()> + Send + 'static>(
    listener: std::net::TcpListener,
    serve: impl Fn(TcpStream, OwnedSemaphorePermit) -> F + Send + 'static,
) -> io::Result<AbortOnDropHandle<()>> {
    listener.set_nonblocking(true)?;
    let (listener, slots) = (TcpListener::from_std(listener)?, Arc::new(Semaphore::new(MAX_CONNECTIONS)));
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
