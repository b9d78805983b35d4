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

use super::{Gateway, access, relay};
use crate::config::NetworkGrant;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

type Body = Either<Incoming, Full<Bytes>>;
type Failure = (StatusCode, String);

pub async fn serve(gateway: Arc<Gateway>, client: TcpStream, slot: OwnedSemaphorePermit) {
    let slot = Arc::new(slot);
    let service = hyper::service::service_fn(|request| async {
        let response = handle(&gateway, request, slot.clone()).await;
        Ok::<_, Infallible>(response.unwrap_or_else(|(status, why)| plain(status, format!("shellfence: {why}\n"))))
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).preserve_header_case(true);
    let _ = builder.serve_connection(TokioIo::new(client), service).with_upgrades().await;
}

fn plain(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(Either::Right(text.into()));
    *response.status_mut() = status;
    response
}

fn bad_gateway(error: impl ToString) -> Failure {
    (StatusCode::BAD_GATEWAY, error.to_string())
}

async fn handle(
    gateway: &Gateway,
    mut request: Request<Incoming>,
    slot: Arc<OwnedSemaphorePermit>,
) -> Result<Response<Body>, Failure> {
    let is_tunnel = request.method() == Method::CONNECT;
    let uri = request.uri().clone();
    let authority = uri.authority().filter(|_| is_tunnel || uri.scheme_str() == Some("http"));
    let authority =
        authority.ok_or((StatusCode::BAD_REQUEST, "send CONNECT, or a request with a full http:// URL".into()))?;
    let port = authority.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 });
    let host = authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let upstream = connect(gateway, &host, port).await?;
    if is_tunnel {
        tokio::spawn(async move {
            if let Ok(client) = hyper::upgrade::on(request).await {
                relay(TokioIo::new(client), upstream).await;
            }
            drop(slot);
        });
        return Ok(plain(StatusCode::OK, String::new()));
    }
    // The header must name the host that was judged, or a shared front end would route to any other.
    let judged = authority.as_str().rsplit('@').next().unwrap_or_default();
    request.headers_mut().insert(HOST, HeaderValue::from_str(judged).map_err(bad_gateway)?);
    request.headers_mut().remove(PROXY_AUTHORIZATION);
    request.headers_mut().remove("proxy-connection");
    *request.uri_mut() = uri.path_and_query().map_or("/", |path| path.as_str()).parse().map_err(bad_gateway)?;
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(TokioIo::new(upstream))
        .await
        .map_err(bad_gateway)?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await.map_err(bad_gateway)?.map(Either::Left))
}

/// The name is resolved once, and the connection goes to an address that was checked.
async fn connect(gateway: &Gateway, host: &str, port: u16) -> Result<TcpStream, Failure> {
    let grants = &gateway.grants;
    let refuse = |reason| {
        (StatusCode::FORBIDDEN, format!("refused {}; see `sandbox.network`", gateway.refuse(host, port, reason)))
    };
    let mut addresses: Vec<SocketAddr> = match host.parse::<IpAddr>().map(|address| SocketAddr::new(address, port)) {
        Ok(address) if grants.contains(&NetworkGrant::AnyPublic) || access::names_address(grants, address) => {
            vec![address]
        }
        Err(_) if access::allows_name(grants, host, port) => {
            tokio::net::lookup_host((host, port)).await.map_err(bad_gateway)?.collect()
        }
        _ => return Err(refuse("not granted")),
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
    Err(failure.unwrap_or_else(|| refuse("a private address that is not itself granted")))
}
