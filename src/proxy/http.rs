//! An HTTP proxy that connects only to what is granted.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{CONNECTION, HOST, HeaderMap, PROXY_AUTHORIZATION};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::either::Either;

use super::relay::{relay, relay_any};
use super::route::{Destination, Duplex, Route, Stream};
use super::{RefusalReason, RefusedConnection, Shared, access, intercept};

/// These are about one connection, as are those that `Connection` names.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "upgrade",
];

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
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
        let mut response = Response::new(whole_body(format!("shellfence: {error}\n").into()));
        *response.status_mut() = status;
        response
    }
}

pub fn whole_body(bytes: Bytes) -> Body {
    Full::new(bytes)
        .map_err(|never| match never {})
        .boxed_unsync()
}

pub fn bad_gateway(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> ProxyError {
    ProxyError::Upstream(error.into())
}

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named = headers
        .get_all(CONNECTION)
        .iter()
        .flat_map(|value| value.to_str());
    let named = named.flat_map(|list| list.split(','));
    let named: Vec<_> = named.map(|name| name.trim().to_owned()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// Answers one client's requests until it hangs up.
pub async fn answer_all<F>(client: impl Duplex + 'static, handle: impl Fn(Request<Incoming>) -> F)
where
    F: Future<Output = Result<Response<Body>, ProxyError>>,
{
    let service = hyper::service::service_fn(|request| {
        let response = handle(request);
        async { Ok::<_, Infallible>(response.await.unwrap_or_else(Response::from)) }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).preserve_header_case(true);
    let _ = builder
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades()
        .await;
}

pub async fn handshake<B>(stream: impl Duplex + 'static) -> Result<SendRequest<B>, ProxyError>
where
    B: hyper::body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let (sender, connection) = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(bad_gateway)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

/// Sends the one request of a connection.
pub async fn send<B>(stream: Stream, request: Request<B>) -> Result<Response<Incoming>, ProxyError>
where
    B: hyper::body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let sent = handshake(stream).await?.send_request(request);
    sent.await.map_err(bad_gateway)
}

pub async fn serve(shared: Arc<Shared>, client: TcpStream, slot: OwnedSemaphorePermit) {
    let slot = Arc::new(slot);
    let handle = |request: Request<Incoming>| {
        let (shared, slot) = (shared.clone(), slot.clone());
        async move {
            match *request.method() {
                Method::CONNECT => open_tunnel(shared, request, slot).await,
                _ => forward(&shared, request).await,
            }
        }
    };
    answer_all(client, handle).await;
}

async fn open_tunnel(
    shared: Arc<Shared>,
    request: Request<Incoming>,
    slot: Arc<OwnedSemaphorePermit>,
) -> Result<Response<Body>, ProxyError> {
    let to = Destination::of(request.uri(), 443).ok_or(ProxyError::BadRequest)?;
    let far = shared.tunnel(&to).await?;
    tokio::spawn(async move {
        let _slot = slot;
        let Ok(Ok(parts)) = hyper::upgrade::on(request)
            .await
            .map(|client| client.downcast::<TokioIo<TcpStream>>())
        else {
            return;
        };
        join(shared, to, (parts.read_buf, parts.io.into_inner()), far).await;
    });
    Ok(Response::new(whole_body(Bytes::new())))
}

/// `early` is what the client sent before it had heard that the tunnel is open.
async fn join(
    shared: Arc<Shared>,
    to: Destination,
    (early, near): (Bytes, TcpStream),
    mut far: Stream,
) {
    if shared.credentials.covers(&to) && early.is_empty() && super::tls::is_greeting(&near).await {
        return intercept::serve_with(shared, to, near, Some(far)).await;
    }
    if !access::allows(&shared.egress.grants, &to) {
        shared.history.refuse(&to, RefusalReason::OtherRemote);
        return;
    }
    if tokio::io::AsyncWriteExt::write_all(&mut far, &early)
        .await
        .is_ok()
    {
        match far {
            Either::Left(far) => relay(near, far).await,
            Either::Right(far) => relay_any(near, far).await,
        }
    }
}

async fn forward(
    shared: &Shared,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, ProxyError> {
    let uri = request.uri().clone();
    let to = Destination::of(&uri, 80).filter(|_| uri.scheme_str() == Some("http"));
    let to = to.ok_or(ProxyError::BadRequest)?;
    let refuse = |reason| Err(ProxyError::Refused(shared.history.refuse(&to, reason)));
    if !access::allows(&shared.egress.grants, &to) {
        return refuse(RefusalReason::NotGranted);
    }
    if let Some(name) = shared.credentials.wanted_by(&to, request.headers()) {
        return refuse(RefusalReason::NeedsTls(name));
    }
    let route = shared.route("http", &to).await?;
    let headers = request.headers_mut();
    remove_hop_by_hop(headers);
    // The header must name the host that was judged, or a shared front end would route to any
    // other.
    headers.insert(HOST, to.header(80)?);
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let mut secrets = Vec::new();
    let target = match &route {
        Route::Direct(_) => path.into(),
        Route::Through(upstream) => {
            if let Some(login) = upstream.basic_auth() {
                headers.insert(PROXY_AUTHORIZATION, login.clone());
                secrets = super::credentials::forms_of(login.to_str().unwrap_or_default());
            }
            format!("http://{to}{path}")
        }
    };
    *request.uri_mut() = target.parse().map_err(bad_gateway)?;
    let response = send(shared.open(&route, &to).await?, request).await?;
    if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        return Err(shared.upstream_failure(&to, format!("answered {}", response.status())));
    }
    intercept::masked(response, secrets)
}
