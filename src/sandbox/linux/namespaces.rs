//! User and network namespaces.

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::{Step, checked};
use crate::sandbox::wire::NetworkSetup;

fn unshare(flags: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: the danger lies in unsharing the descriptor table, which no caller asks for.
    unsafe { rustix::thread::unshare_unsafe(flags) }
}

/// The user keeps their own ids, so files look the same inside and out.
pub fn enter_user_namespace() -> io::Result<()> {
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS).step("creating a user namespace")?;
    std::fs::write("/proc/self/setgroups", "deny").step("mapping groups")?;
    std::fs::write("/proc/self/gid_map", format!("{group} {group} 1")).step("mapping the group")?;
    std::fs::write("/proc/self/uid_map", format!("{user} {user} 1")).step("mapping the user")
}

pub fn enter_network(setup: &NetworkSetup, namespace: Option<OwnedFd>) -> io::Result<Vec<OwnedFd>> {
    match (setup, namespace) {
        (NetworkSetup::Host, _) => Ok(Vec::new()),
        (NetworkSetup::Join, Some(namespace)) => {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
                .step("joining the network namespace")?;
            Ok(Vec::new())
        }
        (NetworkSetup::Create(addresses), _) => {
            unshare(UnshareFlags::NEWNET).step("creating a network namespace")?;
            raise_loopback().step("starting the loopback")?;
            let mut handles =
                vec![std::fs::File::open("/proc/self/ns/net").step("keeping the network namespace")?.into()];
            for address in addresses {
                match TcpListener::bind(address) {
                    Ok(listener) => handles.push(listener.into()),
                    Err(_no_ipv6_here) if address.is_ipv6() => {}
                    Err(error) => return Err(error).step(format_args!("listening on {address}")),
                }
            }
            Ok(handles)
        }
        _ => Err(io::Error::other("no network namespace was given")),
    }
}

fn raise_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    let flags = libc::__c_anonymous_ifr_ifru { ifru_flags: (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_short };
    let request = libc::ifreq { ifr_name, ifr_ifru: flags };
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }.into()).map(drop)
}
