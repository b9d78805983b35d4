//! Which hosts and addresses a list of network grants opens.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use ipnet::IpNet;

use super::RefusalReason;
use super::route::Destination;
use crate::model::NetworkGrant;

/// This machine, its own link, and the metadata services of clouds that are on neither.
const LOCAL: [&str; 7] = [
    "0.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "100.100.100.200/32",
    "::/127",
    "fe80::/10",
    "fd00:ec2::/32",
];
const PRIVATE_ENDINGS: [&str; 6] = ["localhost", "local", "internal", "lan", "corp", "arpa"];

/// From IANA's registries of special-purpose addresses, with multicast and the reserved block.
const NOT_PUBLIC: [&str; 18] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/3",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];

fn is_public(address: IpAddr) -> bool {
    static RANGES: LazyLock<Vec<IpNet>> =
        LazyLock::new(|| NOT_PUBLIC.iter().flat_map(|range| range.parse()).collect());
    match address.to_canonical() {
        // NAT64 leads to the IPv4 address in its last bytes.
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            is_public(IpAddr::V4((v6.to_bits() as u32).into()))
        }
        IpAddr::V6(v6) if v6.segments()[0] >> 13 != 1 => false,
        address => !RANGES.iter().any(|range| range.contains(&address)),
    }
}

fn covers(granted: Option<u16>, port: u16) -> bool {
    granted.is_none_or(|granted| granted == port)
}

/// Whether the host may be looked up at all. A lookup alone can carry data out.
pub fn allows(grants: &[NetworkGrant], to: &Destination) -> bool {
    match to.address() {
        Some(address) => {
            grants.contains(&NetworkGrant::AnyPublic) || names_address(grants, address)
        }
        None => allows_name(grants, &to.host, to.port),
    }
}

fn names_exactly(grants: &[NetworkGrant], to: &Destination) -> bool {
    let names = |grant| matches!(grant, &NetworkGrant::Name(ref name, port) if *name == to.host && covers(port, to.port));
    grants.iter().any(names)
}

/// For a name that only an upstream proxy can resolve: whether it needs more than a wildcard.
pub fn looks_private(grants: &[NetworkGrant], to: &Destination) -> bool {
    let ending = to.host.rsplit_once('.').map(|(_, ending)| ending);
    ending.is_none_or(|ending| PRIVATE_ENDINGS.contains(&ending)) && !names_exactly(grants, to)
}

fn allows_name(grants: &[NetworkGrant], host: &str, port: u16) -> bool {
    grants.iter().any(|grant| match grant {
        NetworkGrant::AnyPublic => true,
        NetworkGrant::Localhost(granted) => host == "localhost" && *granted == port,
        NetworkGrant::Name(name, granted) => host == name && covers(*granted, port),
        NetworkGrant::Below(suffix, granted) => host.ends_with(suffix) && covers(*granted, port),
        NetworkGrant::Address(..) | NetworkGrant::Host => false,
    })
}

pub fn names_address(grants: &[NetworkGrant], address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    grants.iter().any(|grant| match grant {
        NetworkGrant::Address(granted, port) => {
            granted.to_canonical() == ip && covers(*port, address.port())
        }
        NetworkGrant::Localhost(port) => {
            super::loopback_addresses(*port).contains(&SocketAddr::new(ip, address.port()))
        }
        _ => false,
    })
}

/// Whether an allowed name may lead to `address`.
pub fn check_address(
    grants: &[NetworkGrant],
    to: &Destination,
    address: SocketAddr,
) -> Result<(), RefusalReason> {
    let ip = address.ip().to_canonical();
    let mut local = LOCAL.iter().flat_map(|range| range.parse::<IpNet>());
    // Only the machine's own addresses can be bound, and its services trust connections from
    // itself.
    let is_this_machine = || std::net::UdpSocket::bind((ip, 0)).is_ok();
    if names_address(grants, address) {
        Ok(())
    } else if local.any(|range| range.contains(&ip)) {
        Err(RefusalReason::LocalAddress(ip))
    } else if names_exactly(grants, to) || (is_public(ip) && !is_this_machine()) {
        Ok(())
    } else {
        Err(RefusalReason::PrivateAddress)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_globally_routed_addresses_are_public() {
        let private = "127.0.0.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.1 169.254.1.1 100.64.0.1 \
                       255.255.255.255 224.0.0.1 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 \
                       64:ff9b::a00:1 2002:a00:1:: 2001::1";
        for address in private.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in [
            "11.0.0.1",
            "172.32.0.1",
            "2a00::1",
            "::ffff:11.0.0.1",
            "64:ff9b::b00:1",
        ] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn an_exact_name_may_be_private_and_never_local() {
        let grants = ["*", "*.corp.example", "mirror.corp.example"]
            .map(|grant| grant.to_owned().try_into().unwrap());
        let check = |host: &str, address: &str| {
            let to = Destination {
                host: host.into(),
                port: 443,
            };
            check_address(&grants, &to, SocketAddr::new(address.parse().unwrap(), 443))
        };
        assert_eq!(check("mirror.corp.example", "10.1.2.3"), Ok(()));
        assert_eq!(
            check("wiki.corp.example", "10.1.2.3"),
            Err(RefusalReason::PrivateAddress)
        );
        for address in [
            "127.0.0.2",
            "0.0.0.0",
            "169.254.1.1",
            "::1",
            "::",
            "fe80::1",
            "::ffff:127.0.0.1",
        ] {
            let verdict = check("mirror.corp.example", address);
            assert!(
                matches!(verdict, Err(RefusalReason::LocalAddress(_))),
                "{address}"
            );
        }
    }

    #[test]
    fn a_wildcard_covers_the_names_below_it_and_no_look_alike() {
        let grants =
            ["*.example.org", "example.com:443"].map(|grant| grant.to_owned().try_into().unwrap());
        let allowed = |host, port| allows_name(&grants, host, port);
        assert!(allowed("a.b.example.org", 80) && allowed("example.com", 443));
        assert!(
            !allowed("badexample.org", 80)
                && !allowed("example.org", 80)
                && !allowed("example.com", 22)
        );
    }
}
