//! Streamable HTTP at `/mcp`, behind bearer tokens and with everything bounded.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::handler::Handler;
use super::tokens::{TokenName, Tokens};
use super::{MAX_MESSAGE_BYTES, framing};
use crate::service::Service;
use crate::sync::Lock;

const MAX_CONNECTIONS: usize = 512;
const MAX_SESSIONS_PER_CALLER: usize = 128;
/// For the headers of a request, and so for an idle connection; then again for its body.
const SENDER_LIMIT: Duration = Duration::from_secs(10);
const SESSION_IDLE_LIMIT: Duration = Duration::from_mins(30);
/// On a signal, calls that are under way get this long to finish.
const DRAIN: Duration = Duration::from_secs(5);
const SESSION_HEADER: &str = "mcp-session-id";

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;
type Refusal = (StatusCode, &'static str);

pub struct Settings {
    pub address: SocketAddr,
    pub tokens: Tokens,
    /// The names that a proxy serves this under, besides the loopback ones.
    pub hosts: Vec<String>,
}

struct Endpoint {
    mcp: StreamableHttpService<Handler, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    session_owners: Mutex<HashMap<String, TokenName>>,
    tokens: Tokens,
}

fn plain(status: StatusCode, text: &'static str) -> Response {
    let mut response = Response::new(Full::from(text).boxed());
    *response.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn session_id(headers: &HeaderMap) -> Option<String> {
    Some(headers.get(SESSION_HEADER)?.to_str().ok()?.into())
}

impl Endpoint {
    fn new(handler: Handler, settings: Settings, stopped: CancellationToken) -> Self {
        let own = match settings.address.ip() {
            IpAddr::V6(address) => format!("[{address}]"),
            address => address.to_string(),
        };
        let local = ["localhost", "127.0.0.1", "[::1]", &own].map(String::from);
        let proxied =
            settings.hosts.iter().map(|host| format!("https://{host}{}", if host.contains(':') { "" } else { ":443" }));
        let config = StreamableHttpServerConfig::default()
            .with_allowed_origins(local.iter().map(|host| format!("http://{host}:*")).chain(proxied))
            .with_allowed_hosts(local.iter().chain(&settings.hosts).cloned())
            .with_json_response(true)
            .with_max_request_body_bytes(MAX_MESSAGE_BYTES)
            .with_cancellation_token(stopped);
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(SESSION_IDLE_LIMIT);
        let sessions = Arc::new(sessions);
        let mcp = StreamableHttpService::new(move || Ok(handler.clone()), sessions.clone(), config);
        Self { mcp, sessions, session_owners: Mutex::default(), tokens: settings.tokens }
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        match request.uri().path() {
            "/healthz" => return Ok(plain(StatusCode::OK, "ok\n")),
            "/mcp" => {}
            _ => return Err((StatusCode::NOT_FOUND, "MCP is served at /mcp.\n")),
        }
        let (mut head, body) = request.into_parts();
        let caller =
            head.headers.remove(AUTHORIZATION).and_then(|value| self.tokens.identify(value.to_str().ok()?).cloned());
        let caller = caller.ok_or((StatusCode::UNAUTHORIZED, "Send the header `Authorization: Bearer TOKEN`.\n"))?;
        let session = session_id(&head.headers);
        if session.as_ref().is_some_and(|id| self.session_owners.locked().get(id).is_some_and(|owner| *owner != caller))
        {
            return Err((StatusCode::NOT_FOUND, "Session not found.\n"));
        }
        let body = read_body(body).await?;
        if head.method == Method::POST && is_initialize(&body) {
            self.check_room_for_session(&caller).await?;
        }
        head.extensions.insert(caller.clone());
        let ends_session = head.method == Method::DELETE;
        let mut response = self.mcp.handle(Request::from_parts(head, Full::new(body))).await;
        if ends_session && response.status() == StatusCode::ACCEPTED {
            // The Python SDK takes 202 for a failure.
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
        if let Some(id) = session_id(response.headers()) {
            self.session_owners.locked().entry(id).or_insert(caller);
        }
        Ok(response)
    }

    async fn check_room_for_session(&self, caller: &TokenName) -> Result<(), Refusal> {
        let open = self.sessions.sessions.read().await;
        let mut owners = self.session_owners.locked();
        owners.retain(|id, _| open.contains_key(id.as_str()));
        match owners.values().filter(|owner| *owner == caller).count() < MAX_SESSIONS_PER_CALLER {
            true => Ok(()),
            false => Err((StatusCode::TOO_MANY_REQUESTS, "This token has too many sessions. End one with DELETE.\n")),
        }
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream, closing: CancellationToken) {
        let _ = stream.set_nodelay(true);
        // A client that stops reading would otherwise hold its connection for ever.
        #[cfg(target_os = "linux")]
        let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, 6 * SENDER_LIMIT.as_millis() as u32);
        let answer = hyper::service::service_fn(|request| async {
            Ok::<_, Infallible>(self.route(request).await.unwrap_or_else(|(status, why)| plain(status, why)))
        });
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(SENDER_LIMIT).max_buf_size(256 << 10);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), answer));
        if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

async fn read_body(body: Incoming) -> Result<Bytes, Refusal> {
    let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "The message is over 10 MiB, or holds too many values.\n");
    if body.size_hint().lower() > MAX_MESSAGE_BYTES as u64 {
        return Err(too_large);
    }
    let body = match tokio::time::timeout(SENDER_LIMIT, Limited::new(body, MAX_MESSAGE_BYTES).collect()).await {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large),
        Ok(Err(_)) => return Err((StatusCode::BAD_REQUEST, "The body was cut short.\n")),
        Err(_) => return Err((StatusCode::REQUEST_TIMEOUT, "The body took over 10 seconds.\n")),
    };
    if framing::check_weight(&body).is_err_and(|error| error.is_data()) { Err(too_large) } else { Ok(body) }
}

fn is_initialize(body: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    struct Message {
        method: String,
    }
    serde_json::from_slice::<Message>(body).is_ok_and(|message| message.method == "initialize")
}

/// Returns on a signal, with every command gone.
pub async fn serve(service: Arc<Service>, settings: Settings) -> io::Result<()> {
    let address = settings.address;
    let mut termination = std::pin::pin!(super::termination()?);
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .map_err(|error| io::Error::other(format!("cannot listen on {address}: {}", crate::text::cause(&error))))?;
    tracing::info!("listening on http://{}/mcp", listener.local_addr()?);

    let (closing, stopped) = (CancellationToken::new(), CancellationToken::new());
    let endpoint =
        Arc::new(Endpoint::new(Handler::new(service.clone(), None, closing.clone()), settings, stopped.clone()));
    let (connections, slots) = (TaskTracker::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut termination => break,
        };
        match (accepted, slots.clone().try_acquire_owned()) {
            (Ok((stream, _)), Ok(slot)) => {
                let serving = endpoint.clone().serve_connection(stream, closing.clone());
                connections.spawn(async move { (serving.await, slot).0 });
            }
            (Ok((stream, _)), Err(_)) => {
                let _ = rustix::io::write(
                    &stream,
                    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
                );
            }
            (Err(_out_of_descriptors), _) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
    drop(listener);
    closing.cancel();
    let _ = tokio::time::timeout(DRAIN, service.finish_requests()).await;
    service.shut_down().await;
    connections.close();
    // A session's stream never ends by itself, so replies get a moment and then it is cut.
    let _ = tokio::time::timeout(Duration::from_millis(200), connections.wait()).await;
    stopped.cancel();
    Ok(())
}
