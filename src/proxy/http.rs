//! An HTTP proxy that connects only to what is granted.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::{RefusalReason, RefusedConnection, Shared, access, relay};
use crate::model::NetworkGrant;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

type Body = Either<Incoming, Full<Bytes>>;

#[derive(Debug, thiserror::Error)]
enum ProxyError {
    #[error("send CONNECT, or a request with a full http:// URL")]
    BadRequest,
    #[error("refused {0}; see `sandbox.network`")]
    Refused(RefusedConnection),
    #[error(transparent)]
    Upstream(Box<dyn std::error::Error + Send + Sync>),
}

impl From<ProxyError> for Response<Body> {
    fn from(error: ProxyError) -> Self {
        let status = match error {
            ProxyError::BadRequest => StatusCode::BAD_REQUEST,
            ProxyError::Refused(_) => StatusCode::FORBIDDEN,
            ProxyError::Upstream(_) => StatusCode::BAD_GATEWAY,
        };
        plain(status, format!("shellfence: {error}\n"))
    }
}

pub async fn serve(shared: Arc<Shared>, client: TcpStream, slot: OwnedSemaphorePermit) {
    let slot = Arc::new(slot);
    let service = hyper::service::service_fn(|request| async {
        let response = handle(&shared, request, slot.clone()).await;
        Ok::<_, Infallible>(response.unwrap_or_else(Response::from))
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).preserve_header_case(true);
    let _ = builder
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades()
        .await;
}

fn plain(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(Either::Right(text.into()));
    *response.status_mut() = status;
    response
}

fn bad_gateway(error: impl std::error::Error + Send + Sync + 'static) -> ProxyError {
    ProxyError::Upstream(error.into())
}

async fn handle(
    shared: &Shared,
    mut request: Request<Incoming>,
    slot: Arc<OwnedSemaphorePermit>,
) -> Result<Response<Body>, ProxyError> {
    let is_tunnel = request.method() == Method::CONNECT;
    let uri = request.uri().clone();
    let authority = uri
        .authority()
        .filter(|_| is_tunnel || uri.scheme_str() == Some("http"));
    let authority = authority.ok_or(ProxyError::BadRequest)?;
    let port = authority
        .port_u16()
        .unwrap_or(if is_tunnel { 443 } else { 80 });
    let host = authority
        .host()
        .trim_matches(['[', ']'])
        .trim_end_matches('.')
        .to_ascii_lowercase();
    let upstream = connect(shared, &host, port).await?;
    if is_tunnel {
        tokio::spawn(async move {
            if let Ok(client) = hyper::upgrade::on(request).await {
                relay(TokioIo::new(client), upstream).await;
            }
            drop(slot);
        });
        return Ok(plain(StatusCode::OK, String::new()));
    }
    // The header must name the host that was judged, or a shared front end would route to any
    // other.
    let judged = authority.as_str().rsplit('@').next().unwrap_or_default();
    request
        .headers_mut()
        .insert(HOST, HeaderValue::from_str(judged).map_err(bad_gateway)?);
    request.headers_mut().remove(PROXY_AUTHORIZATION);
    request.headers_mut().remove("proxy-connection");
    *request.uri_mut() = uri
        .path_and_query()
        .map_or("/", |path| path.as_str())
        .parse()
        .map_err(bad_gateway)?;
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(TokioIo::new(upstream))
        .await
        .map_err(bad_gateway)?;
    tokio::spawn(connection);
    Ok(sender
        .send_request(request)
        .await
        .map_err(bad_gateway)?
        .map(Either::Left))
}

/// The name is resolved once, and the connection goes to an address that was checked.
async fn connect(shared: &Shared, host: &str, port: u16) -> Result<TcpStream, ProxyError> {
    let grants = &shared.grants;
    let refuse = |reason| ProxyError::Refused(shared.refuse(host, port, reason));
    let mut addresses: Vec<SocketAddr> = match host
        .parse::<IpAddr>()
        .map(|address| SocketAddr::new(address, port))
    {
        Ok(address)
            if grants.contains(&NetworkGrant::AnyPublic)
                || access::names_address(grants, address) =>
        {
            vec![address]
        }
        Err(_) if access::allows_name(grants, host, port) => tokio::net::lookup_host((host, port))
            .await
            .map_err(bad_gateway)?
            .collect(),
        _ => return Err(refuse(RefusalReason::NotGranted)),
    };
    addresses.retain(|address| access::allows_address(grants, *address));
    let mut failure = None;
    for address in addresses {
        match tokio::time::timeout(CONNECT_LIMIT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => failure = Some(bad_gateway(error)),
            Err(error) => failure = Some(bad_gateway(error)),
        }
    }
    Err(failure.unwrap_or_else(|| refuse(RefusalReason::PrivateAddress)))
}
