//! One entry of `sandbox.network`.

use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// "example.com", "*.example.org", "localhost:5432", an address, "*" or "host". A name may end in ":PORT".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum NetworkGrant {
    /// The machine's own network, unfenced.
    Host,
    AnyPublic,
    /// One port of the host's loopback.
    Localhost(u16),
    Address(IpAddr, Option<u16>),
    Name(String, Option<u16>),
    /// Every name below this one. The text starts with its dot.
    Below(String, Option<u16>),
}

impl TryFrom<String> for NetworkGrant {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let text = written.trim().to_ascii_lowercase();
        let bad = |fix: &str| format!("`{written}` is not a network grant: {fix}");
        if let Ok(address) = text.parse() {
            return Ok(Self::Address(address, None));
        }
        let (host, port) = match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => match port.parse::<u16>() {
                Ok(port) if port > 0 => (host, Some(port)),
                _ => return Err(bad("write a host name, with no scheme or path, and a port from 1 to 65535 if any")),
            },
            None => (text.as_str(), None),
        };
        if let Ok(address) = host.trim_matches(['[', ']']).parse() {
            return Ok(Self::Address(address, port));
        }
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_name = |name: &str| name.split('.').all(is_label);
        match (host.trim_end_matches('.'), port) {
            ("host", None) => Ok(Self::Host),
            ("*", None) => Ok(Self::AnyPublic),
            ("localhost", Some(port)) => Ok(Self::Localhost(port)),
            ("localhost", None) => Err(bad("name the port, as in \"localhost:5432\"")),
            (name, _) if is_name(name) => Ok(Self::Name(name.into(), port)),
            (name, _) if name.strip_prefix("*.").is_some_and(is_name) => Ok(Self::Below(name[1..].into(), port)),
            _ => Err(bad("write \"example.com\", \"*.example.org\", \"localhost:PORT\", \"*\" or \"host\"")),
        }
    }
}

impl fmt::Display for NetworkGrant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (host, port) = match self {
            Self::Host => ("host".into(), None),
            Self::AnyPublic => ("*".into(), None),
            Self::Localhost(port) => ("localhost".into(), Some(*port)),
            Self::Address(IpAddr::V6(address), port) => (format!("[{address}]"), *port),
            Self::Address(address, port) => (address.to_string(), *port),
            Self::Name(name, port) => (name.clone(), *port),
            Self::Below(suffix, port) => (format!("*{suffix}"), *port),
        };
        match port {
            Some(port) => write!(out, "{host}:{port}"),
            None => out.write_str(&host),
        }
    }
}

impl From<NetworkGrant> for String {
    fn from(grant: NetworkGrant) -> Self {
        grant.to_string()
    }
}
