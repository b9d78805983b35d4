//! Gives a cell its network namespace.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};

use rustix::thread::LinkNameSpaceType;

use crate::sandbox::SetupError;
use crate::sandbox::wire::{During, NetworkSetup};
use crate::sys::linux;

pub fn enter(setup: &NetworkSetup, namespace: Option<OwnedFd>) -> Result<Vec<OwnedFd>, SetupError> {
    let joined = match (setup, namespace) {
        (NetworkSetup::Host, _) => return Ok(Vec::new()),
        (NetworkSetup::Create(addresses), _) => return create(addresses),
        (NetworkSetup::Join, Some(namespace)) => {
            let kind = Some(LinkNameSpaceType::Network);
            rustix::thread::move_into_link_name_space(namespace.as_fd(), kind)
                .map_err(io::Error::from)
        }
        (NetworkSetup::Join | NetworkSetup::Closed, _) => Err(io::ErrorKind::InvalidInput.into()),
    };
    joined.during("joining the network namespace")?;
    Ok(Vec::new())
}

/// Returns the new namespace, then a listener for each address.
fn create(addresses: &[SocketAddr]) -> Result<Vec<OwnedFd>, SetupError> {
    linux::unshare_network().during("creating a network namespace")?;
    linux::raise_loopback().during("starting the loopback")?;
    let namespace = File::open("/proc/self/ns/net").during("keeping the network namespace")?;
    let mut handles = vec![namespace.into()];
    for address in addresses {
        match TcpListener::bind(address) {
            Ok(listener) => handles.push(listener.into()),
            Err(_no_ipv6_here) if address.is_ipv6() => {}
            Err(error) => return Err(error).during(format_args!("listening on {address}")),
        }
    }
    Ok(handles)
}
