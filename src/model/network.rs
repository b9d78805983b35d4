//! A command's ways out to the network.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Credential, Secret};

/// All that a proxy does for its commands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Egress {
    pub grants: Vec<NetworkGrant>,
    /// These are open only for the paths of a credential.
    pub remote_hosts: Vec<NetworkGrant>,
    pub credentials: Vec<Credential>,
    /// The proxy that a tool's own settings name. The server's variables beat it.
    pub upstream: Option<Secret>,
    /// Files of CA certificates that a tool's own settings name.
    pub certificates: Vec<PathBuf>,
}

impl Egress {
    /// The port lies above the kernel's ephemeral ones.
    pub const PROXY_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 61080);

    pub fn hosts(&self) -> impl Iterator<Item = &NetworkGrant> {
        self.grants.iter().chain(&self.remote_hosts)
    }

    pub fn add(&mut self, other: Self) {
        self.grants.extend(other.grants);
        self.grants.sort();
        self.grants.dedup();
        self.remote_hosts.extend(other.remote_hosts);
        self.credentials.extend(other.credentials);
        self.upstream = self.upstream.take().or(other.upstream);
        self.certificates.extend(other.certificates);
    }

    /// Where the HTTP proxy listens inside the sandbox, if these grants need one.
    pub fn proxy_address(&self) -> Option<SocketAddr> {
        let is_needed = self
            .hosts()
            .any(|grant| !matches!(grant, NetworkGrant::Localhost(_)));
        (is_needed && !self.grants.contains(&NetworkGrant::Host)).then_some(Self::PROXY_ADDRESS)
    }

    pub fn is_closed(&self) -> bool {
        self.hosts().next().is_none()
    }
}

/// "example.com", "*.example.org", "localhost:5432", an address, "*" or "host". A name may end in
/// ":PORT".
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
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

#[derive(Debug, thiserror::Error)]
pub enum NetworkGrantError {
    #[error(
        "`{0}` is not a network grant: write a host name, with no scheme or path, and a port from \
         1 to 65535 if any"
    )]
    BadPort(String),
    #[error("`{0}` is not a network grant: name the port, as in \"localhost:5432\"")]
    NoPort(String),
    #[error(
        "`{0}` is not a network grant: write \"example.com\", \"*.example.org\", \
         \"localhost:PORT\", \"*\" or \"host\""
    )]
    BadHost(String),
}

impl NetworkGrant {
    /// The one host and port of a URL. `None` for an address that no URL may open by itself.
    pub fn of_url(url: &url::Url) -> Option<Self> {
        let port = url.port_or_known_default();
        match format!("{}:{}", url.host_str()?, port?).try_into().ok()? {
            Self::Address(IpAddr::V4(address), _) if address.is_link_local() => None,
            Self::Address(IpAddr::V6(address), _) if address.is_unicast_link_local() => None,
            Self::Below(..) => None,
            grant => Some(grant),
        }
    }
}

fn is_host_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    name.split('.')
        .all(|label| !label.is_empty() && label.bytes().all(is_allowed))
}

impl TryFrom<String> for NetworkGrant {
    type Error = NetworkGrantError;

    fn try_from(written: String) -> Result<Self, NetworkGrantError> {
        let text = written.trim().to_ascii_lowercase();
        if let Ok(address) = text.parse() {
            return Ok(Self::Address(address, None));
        }
        let (host, port) = match text
            .rsplit_once(':')
            .filter(|(_, port)| !port.ends_with(']'))
        {
            Some((host, port)) => match port.parse::<u16>() {
                Ok(port) if port > 0 => (host, Some(port)),
                _ => return Err(NetworkGrantError::BadPort(written)),
            },
            None => (text.as_str(), None),
        };
        if let Ok(address) = host.trim_matches(['[', ']']).parse() {
            return Ok(Self::Address(address, port));
        }
        match (host.trim_end_matches('.'), port) {
            ("host", None) => Ok(Self::Host),
            ("*", None) => Ok(Self::AnyPublic),
            ("localhost", Some(port)) => Ok(Self::Localhost(port)),
            ("localhost", None) => Err(NetworkGrantError::NoPort(written)),
            (name, _) if is_host_name(name) => Ok(Self::Name(name.into(), port)),
            (name, _) if name.strip_prefix("*.").is_some_and(is_host_name) => {
                Ok(Self::Below(name[1..].into(), port))
            }
            _ => Err(NetworkGrantError::BadHost(written)),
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

#[cfg(test)]
mod tests {
    use super::NetworkGrant;

    #[test]
    fn every_form_of_grant_reads_back_as_it_is_written() {
        let forms = [
            "host",
            "*",
            "localhost:80",
            "10.0.0.5:80",
            "[::1]",
            "a.b:443",
            "*.a.b",
        ];
        for form in forms {
            assert_eq!(
                NetworkGrant::try_from(form.to_owned()).unwrap().to_string(),
                form
            );
        }
    }

    #[test]
    fn a_url_a_bare_localhost_and_a_partial_wildcard_are_refused() {
        for form in ["https://a.b", "localhost", "a*.b", "a.b:0", "a..b", "*:80"] {
            assert!(NetworkGrant::try_from(form.to_owned()).is_err(), "{form}");
        }
    }
}
