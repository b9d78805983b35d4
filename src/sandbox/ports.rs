//! `sandbox.listen`: ports of the host's loopback that lead to a server inside the sandbox.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::{Arc, Mutex, Weak};

use tokio::net::{TcpSocket, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::Sandbox;
use crate::model::text::cause;
use crate::model::{Level, Profile};
use crate::proxy::{self, loopback_addresses};
use crate::sys::sync::Lock;

#[derive(Debug, thiserror::Error)]
pub enum PortError {
    #[error(
        "Port {0} of `sandbox.listen` is not open to the host: `sandbox.network` forwards the \
         same port the other way."
    )]
    ForwardedInwards(u16),
    #[error("Port {0} of `sandbox.listen` is not open to the host: {why}.", why = cause(.1))]
    CannotListen(u16, io::Error),
}

#[derive(Debug)]
struct PublishedPort {
    /// Those whose loopback may hold the server, the latest first.
    profiles: Vec<Arc<Profile>>,
    _listener: AbortOnDropHandle<()>,
}

#[derive(Debug, Default)]
pub struct PublishedPorts(Mutex<HashMap<u16, PublishedPort>>);

impl PublishedPorts {
    pub fn keep_only(&self, ports: &[u16]) {
        self.0.locked().retain(|port, _| ports.contains(port));
    }
}

impl Sandbox {
    /// Takes the profile's ports on the host, unless it has them already.
    pub fn publish_ports(self: &Arc<Self>, profile: &Arc<Profile>) -> Vec<PortError> {
        if profile.listen.is_empty()
            || profile.has_host_network()
            || self.level(profile) != Some(Level::Namespaces)
        {
            return Vec::new();
        }
        profile
            .listen
            .iter()
            .filter_map(|port| self.publish(profile, *port).err())
            .collect()
    }

    fn publish(self: &Arc<Self>, profile: &Arc<Profile>, port: u16) -> Result<(), PortError> {
        if proxy::listen_addresses(&profile.network)
            .iter()
            .any(|address| address.port() == port)
        {
            return Err(PortError::ForwardedInwards(port));
        }
        let mut ports = self.ports.0.locked();
        let published = match ports.entry(port) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                let _listener = listen(Arc::downgrade(self), port)
                    .map_err(|error| PortError::CannotListen(port, error))?;
                slot.insert(PublishedPort {
                    profiles: Vec::new(),
                    _listener,
                })
            }
        };
        published
            .profiles
            .retain(|other| other.network != profile.network);
        published.profiles.insert(0, profile.clone());
        Ok(())
    }
}

fn listen(sandbox: Weak<Sandbox>, port: u16) -> io::Result<AbortOnDropHandle<()>> {
    let listener = std::net::TcpListener::bind(loopback_addresses(port)[0])?;
    proxy::accept_all(listener, move |outside, slot| {
        let sandbox = sandbox.clone();
        async move {
            match dial(sandbox, port).await {
                Some(inside) => proxy::relay(outside, inside).await,
                None => tracing::debug!("nothing in the sandbox answers on port {port}"),
            }
            drop(slot);
        }
    })
}

/// A socket belongs to the namespace that it was made in, so a cell makes it and the server
/// connects it.
async fn dial(sandbox: Weak<Sandbox>, port: u16) -> Option<TcpStream> {
    let sandbox = sandbox.upgrade()?;
    let profiles = sandbox.ports.0.locked().get(&port)?.profiles.clone();
    for profile in &profiles {
        for address in loopback_addresses(port) {
            let Ok(Some(socket)) = sandbox.socket(profile, address.is_ipv6()).await else {
                continue;
            };
            let socket = std::net::TcpStream::from(socket);
            socket.set_nonblocking(true).ok()?;
            if let Ok(stream) = TcpSocket::from_std_stream(socket).connect(address).await {
                return Some(stream);
            }
        }
    }
    None
}
