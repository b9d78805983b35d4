//! Connects to a granted host, directly or through the owner's own proxy.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::either::Either;

use super::http::{ProxyError, bad_gateway};
use super::{RefusalReason, Shared, access};
use crate::model::text::cause;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Behind a company's proxy, outside names often do not resolve, and may take long to fail.
const LOOKUP_LIMIT_BEHIND_PROXY: Duration = Duration::from_secs(2);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Either<TcpStream, Box<dyn Duplex>>;

#[derive(Clone, Debug)]
pub struct Destination {
    /// In lower case, and without brackets.
    pub host: String,
    pub port: u16,
}

impl Destination {
    pub fn of(uri: &Uri, usual_port: u16) -> Option<Self> {
        let host = uri.host()?.trim_matches(['[', ']']).trim_end_matches('.');
        Some(Self {
            host: host.to_ascii_lowercase(),
            port: uri.port_u16().unwrap_or(usual_port),
        })
    }

    /// If the host is written as an address.
    pub fn address(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(
            self.host.parse::<IpAddr>().ok()?,
            self.port,
        ))
    }

    /// For a `Host` header.
    pub fn header(&self, usual_port: u16) -> Result<HeaderValue, ProxyError> {
        let whole = self.to_string();
        let short = whole.strip_suffix(&format!(":{usual_port}"));
        HeaderValue::from_str(short.unwrap_or(&whole)).map_err(bad_gateway)
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.address() {
            Some(address) => address.fmt(out),
            None => write!(out, "{}:{}", self.host, self.port),
        }
    }
}

pub enum Route {
    /// Each address has been checked.
    Direct(Vec<SocketAddr>),
    Through(Intercept),
}

/// As curl reads them, the lower-case name comes first.
fn variable(name: &str) -> Option<String> {
    let values =
        [name.into(), name.to_uppercase()].map(|name| std::env::var(name).unwrap_or_default());
    let mut values = values.iter().map(|value| value.trim());
    values.find(|value| !value.is_empty()).map(String::from)
}

impl Shared {
    fn upstream_for(
        &self,
        scheme: &str,
        to: &Destination,
    ) -> Result<Option<Intercept>, RefusalReason> {
        let of_tool = || Some(self.egress.upstream.clone()?.0);
        let named = variable(&format!("{scheme}_proxy")).or_else(|| variable("all_proxy"));
        let (Some(upstream), Ok(uri)) =
            (named.or_else(of_tool), format!("{scheme}://{to}").parse())
        else {
            return Ok(None);
        };
        let own_port = format!(":{}", to.port);
        let exceptions = variable("no_proxy").unwrap_or_default();
        let exceptions = exceptions.split([',', ' ']).map(|entry| {
            let entry = entry.strip_suffix(&own_port).unwrap_or(entry);
            entry.strip_prefix("*.").unwrap_or(entry)
        });
        let exceptions = exceptions.collect::<Vec<_>>().join(",");
        // The library's own error would quote the login.
        let matcher = Matcher::builder()
            .all(upstream)
            .no(exceptions)
            .build_strict();
        let matcher =
            matcher.map_err(|_| RefusalReason::Upstream("is not given as a URL".into()))?;
        Ok(matcher.intercept(&uri))
    }

    /// A name is resolved once, and a direct connection goes to an address that was checked.
    pub(super) async fn route(&self, scheme: &str, to: &Destination) -> Result<Route, ProxyError> {
        let refuse = |reason| ProxyError::Refused(self.history.refuse(to, reason));
        if !access::allows(&self.hosts, to) {
            return Err(refuse(RefusalReason::NotGranted));
        }
        let upstream = self.upstream_for(scheme, to).map_err(refuse)?;
        let lookup = tokio::net::lookup_host((&*to.host, to.port));
        let mut addresses: Vec<_> = match upstream {
            None => lookup.await.map_err(bad_gateway)?.collect(),
            Some(_) => {
                let found = tokio::time::timeout(LOOKUP_LIMIT_BEHIND_PROXY, lookup).await;
                found.into_iter().flatten().flatten().collect()
            }
        };
        let mut objection = None;
        addresses.retain(|address| {
            let verdict = access::check_address(&self.hosts, to, *address);
            verdict.map_err(|reason| objection = Some(reason)).is_ok()
        });
        let is_loopback = addresses.iter().any(|address| address.ip().is_loopback());
        match (upstream, objection) {
            (_, Some(reason)) if addresses.is_empty() => Err(refuse(reason)),
            (Some(_), None) if addresses.is_empty() && access::looks_private(&self.hosts, to) => {
                Err(refuse(RefusalReason::PrivateAddress))
            }
            (Some(upstream), None) if !is_loopback => Ok(Route::Through(upstream)),
            _ => Ok(Route::Direct(addresses)),
        }
    }

    /// Connects to the host itself, or to the upstream proxy.
    pub(super) async fn open(&self, route: &Route, to: &Destination) -> Result<Stream, ProxyError> {
        let stream = match route {
            Route::Direct(addresses) => Either::Left(
                connect(addresses.iter().copied())
                    .await
                    .map_err(bad_gateway)?,
            ),
            Route::Through(upstream) => {
                let opened = self.open_upstream(upstream.uri()).await;
                opened.map_err(|error| {
                    self.upstream_failure(to, format!("cannot be reached: {}", cause(&error)))
                })?
            }
        };
        self.history.note_reached(to);
        Ok(stream)
    }

    async fn open_upstream(&self, uri: &Uri) -> io::Result<Stream> {
        let (is_secure, usual_port) = match uri.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => {
                return Err(io::Error::other(
                    "only an http:// or https:// one can be used",
                ));
            }
        };
        let at = Destination::of(uri, usual_port).ok_or(io::ErrorKind::InvalidInput)?;
        let stream = connect(tokio::net::lookup_host((&*at.host, at.port)).await?).await?;
        Ok(match is_secure {
            true => Either::Right(Box::new(self.connector.connect(&at, stream).await?)),
            false => Either::Left(stream),
        })
    }

    pub(super) fn upstream_failure(&self, to: &Destination, why: String) -> ProxyError {
        ProxyError::Refused(self.history.refuse(to, RefusalReason::Upstream(why)))
    }

    /// A connection that carries raw bytes to the host.
    pub(super) async fn tunnel(&self, to: &Destination) -> Result<Stream, ProxyError> {
        let route = self.route("https", to).await?;
        let stream = self.open(&route, to).await?;
        let Route::Through(upstream) = route else {
            return Ok(stream);
        };
        let mut request = Request::connect(to.to_string()).header(HOST, to.to_string());
        if let Some(login) = upstream.basic_auth() {
            request = request.header(PROXY_AUTHORIZATION, login);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(bad_gateway)?;
        let response = super::http::send(stream, request).await?;
        if !response.status().is_success() {
            return Err(self.upstream_failure(to, format!("answered {}", response.status())));
        }
        let upgraded = hyper::upgrade::on(response).await.map_err(bad_gateway)?;
        Ok(match upgraded.downcast::<TokioIo<Stream>>() {
            Ok(parts) if parts.read_buf.is_empty() => parts.io.into_inner(),
            Ok(parts) => {
                use tokio::io::AsyncReadExt;
                let (reader, writer) = tokio::io::split(parts.io.into_inner());
                let reader = std::io::Cursor::new(parts.read_buf).chain(reader);
                Either::Right(Box::new(tokio::io::join(reader, writer)))
            }
            Err(whole) => Either::Right(Box::new(TokioIo::new(whole))),
        })
    }
}

async fn connect(addresses: impl Iterator<Item = SocketAddr>) -> std::io::Result<TcpStream> {
    let mut outcome = Err(std::io::ErrorKind::HostUnreachable.into());
    for address in addresses {
        let attempt = tokio::time::timeout(CONNECT_LIMIT, TcpStream::connect(address));
        outcome = attempt.await.unwrap_or_else(|late| Err(late.into()));
        if let Ok(stream) = &outcome {
            stream.set_nodelay(true)?;
            break;
        }
    }
    outcome
}
