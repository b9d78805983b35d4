//! `sandbox.listen`: ports of the host's loopback that lead to a server inside the sandbox.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::net::{TcpSocket, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::{Loopback, accept_all, loopback_addresses, relay};
use crate::sandbox::wire::Request;
use crate::sandbox::{Level, Profile, Sandbox};
use crate::sync::Lock;
use crate::text::cause;

#[derive(Debug)]
struct Inlet {
    /// Those whose loopback may hold the server.
    profiles: Vec<Arc<Profile>>,
    _listener: AbortOnDropHandle<()>,
}

#[derive(Debug, Default)]
pub struct Inlets(Mutex<HashMap<u16, Inlet>>);

impl Inlets {
    pub fn keep_only(&self, ports: &[u16]) {
        self.0.locked().retain(|port, _| ports.contains(port));
    }
}

impl Sandbox {
    /// Takes the profile's ports on the host, unless it has them already. Returns a note for each that is busy.
    pub fn open_inlets(self: &Arc<Self>, profile: &Arc<Profile>) -> Vec<String> {
        if profile.listen.is_empty()
            || profile.has_host_network()
            || self.level(profile.mode) != Some(Level::Namespaces)
        {
            return Vec::new();
        }
        let note = |port, error| format!("Port {port} of `sandbox.listen` is not open to the host: {}.", cause(&error));
        profile
            .listen
            .iter()
            .filter_map(|port| self.open_inlet(profile, *port).err().map(|error| note(port, error)))
            .collect()
    }

    fn open_inlet(self: &Arc<Self>, profile: &Arc<Profile>, port: u16) -> std::io::Result<()> {
        if Loopback::addresses(&profile.network).iter().any(|address| address.port() == port) {
            return Err(std::io::Error::other("`sandbox.network` forwards the same port the other way"));
        }
        let mut inlets = self.inlets.0.locked();
        if !inlets.contains_key(&port) {
            let sandbox = Arc::downgrade(self);
            let _listener =
                accept_all(std::net::TcpListener::bind(loopback_addresses(port)[0])?, move |outside, slot| {
                    let sandbox = sandbox.clone();
                    async move {
                        if let Some(inside) = dial(sandbox, port).await {
                            relay(outside, inside).await;
                        }
                        drop(slot);
                    }
                })?;
            inlets.insert(port, Inlet { profiles: Vec::new(), _listener });
        }
        inlets.entry(port).and_modify(|inlet| {
            inlet.profiles.retain(|other| other.network != profile.network);
            inlet.profiles.insert(0, profile.clone());
        });
        Ok(())
    }
}

/// A socket belongs to the namespace that it was made in, so a cell makes it and the server connects it.
async fn dial(sandbox: Weak<Sandbox>, port: u16) -> Option<TcpStream> {
    let sandbox = sandbox.upgrade()?;
    let profiles = sandbox.inlets.0.locked().get(&port)?.profiles.clone();
    for profile in &profiles {
        for address in loopback_addresses(port) {
            let (lease, _) = sandbox.ask(profile, Request::Socket { ipv6: address.is_ipv6() }, &[]).await.ok()?;
            let Some(socket) = lease.release().map(std::net::TcpStream::from) else { continue };
            socket.set_nonblocking(true).ok()?;
            if let Ok(stream) = TcpSocket::from_std_stream(socket).connect(address).await {
                return Some(stream);
            }
        }
    }
    None
}
