//! Streamable HTTP at `/mcp`, behind bearer tokens and with everything bounded.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, BodyStream, Full, LengthLimitError, Limited, StreamBody};
use hyper::body::{Body, Incoming};
use hyper::header::{
    AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE,
};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::batch::{self, BatchError};
use super::framing::Frame;
use super::handler::Handler;
use super::tokens::{TokenName, Tokens};
use super::{MAX_MESSAGE_BYTES, SMALL_REPLY_BYTES, framing};
use crate::engine::{Backlog, Charge};
use crate::model::text::cause;
use crate::service::Service;
use crate::sys::process;
use crate::sys::sync::Lock;

const MAX_CONNECTIONS: usize = 512;
const MAX_SESSIONS_PER_CALLER: usize = 128;
/// For the headers of a request, and so for an idle connection; then again for its body.
const SENDER_LIMIT: Duration = Duration::from_secs(10);
const SESSION_IDLE_LIMIT: Duration = Duration::from_mins(30);
/// On a signal, calls that are under way get this long to finish.
const DRAIN: Duration = Duration::from_secs(5);
const SESSION_HEADER: &str = "mcp-session-id";

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

/// Why a request does not reach MCP.
#[derive(Debug, thiserror::Error)]
enum HttpError {
    #[error("MCP is served at /mcp.")]
    UnknownPath,
    #[error("Send the header `Authorization: Bearer TOKEN`.")]
    Unauthorized,
    #[error("Session not found.")]
    UnknownSession,
    #[error("This token has too many sessions. End one with DELETE.")]
    TooManySessions,
    #[error("The message is over 10 MiB, or holds too many values.")]
    TooLarge,
    #[error("The body was cut short.")]
    CutShort,
    #[error("The body took over 10 seconds.")]
    TooSlow,
    #[error("Invalid request: {0}.")]
    Batch(#[from] BatchError),
}

impl From<HttpError> for Response {
    fn from(error: HttpError) -> Self {
        let status = match error {
            HttpError::UnknownPath | HttpError::UnknownSession => StatusCode::NOT_FOUND,
            HttpError::Unauthorized => StatusCode::UNAUTHORIZED,
            HttpError::TooManySessions => StatusCode::TOO_MANY_REQUESTS,
            HttpError::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            HttpError::CutShort | HttpError::Batch(_) => StatusCode::BAD_REQUEST,
            HttpError::TooSlow => StatusCode::REQUEST_TIMEOUT,
        };
        plain(status, format!("{error}\n"))
    }
}

/// Part of a reply. It counts as unread until hyper has written it, or has lost the connection.
struct Unread {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn charged_to(backlog: Arc<Backlog>, response: Response) -> Response {
    let charge = move |bytes: Bytes| match bytes.len() {
        ..=SMALL_REPLY_BYTES => bytes,
        size => Bytes::from_owner(Unread {
            bytes,
            _charge: backlog.charge(size),
        }),
    };
    let exact_size = response.body().size_hint().exact();
    let mut response =
        response.map(|body| body.map_frame(move |frame| frame.map_data(&charge)).boxed());
    if let Some(size @ 1..) = exact_size {
        // The wrapper does not pass the size on, and the reply would then go out in chunks.
        response.headers_mut().insert(CONTENT_LENGTH, size.into());
    }
    response
}

pub struct Settings {
    pub address: SocketAddr,
    pub tokens: Tokens,
    /// The names that a proxy serves this under, besides the loopback ones.
    pub hosts: Vec<String>,
}

struct Endpoint {
    service: Arc<Service>,
    mcp: StreamableHttpService<Handler, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    known_sessions: Mutex<HashMap<String, Session>>,
    tokens: Tokens,
}

#[derive(Clone)]
struct Session {
    owner: TokenName,
    has_batches: bool,
}

fn plain(status: StatusCode, text: String) -> Response {
    let mut response = Response::new(Full::from(text).boxed());
    *response.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn session_id(headers: &HeaderMap) -> Option<String> {
    Some(headers.get(SESSION_HEADER)?.to_str().ok()?.into())
}

impl Endpoint {
    fn new(
        service: Arc<Service>,
        handler: Handler,
        settings: Settings,
        stopped: CancellationToken,
    ) -> Self {
        let own = match settings.address.ip() {
            IpAddr::V6(address) => format!("[{address}]"),
            address => address.to_string(),
        };
        let local = ["localhost", "127.0.0.1", "[::1]", &own].map(String::from);
        let proxied = settings.hosts.iter().map(|host| {
            format!(
                "https://{host}{}",
                if host.contains(':') { "" } else { ":443" }
            )
        });
        let config = StreamableHttpServerConfig::default()
            .with_allowed_origins(
                local
                    .iter()
                    .map(|host| format!("http://{host}:*"))
                    .chain(proxied),
            )
            .with_allowed_hosts(local.iter().chain(&settings.hosts).cloned())
            .with_json_response(true)
            .with_max_request_body_bytes(MAX_MESSAGE_BYTES)
            .with_cancellation_token(stopped);
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(SESSION_IDLE_LIMIT);
        // By default each reply is kept for a minute, however many and large they are.
        sessions.session_config.completed_cache_ttl = Duration::ZERO;
        let sessions = Arc::new(sessions);
        let mcp = StreamableHttpService::new(move || Ok(handler.clone()), sessions.clone(), config);
        Self {
            service,
            mcp,
            sessions,
            known_sessions: Mutex::default(),
            tokens: settings.tokens,
        }
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response, HttpError> {
        match request.uri().path() {
            "/healthz" => return Ok(plain(StatusCode::OK, "ok\n".into())),
            "/mcp" => {}
            _ => return Err(HttpError::UnknownPath),
        }
        let (mut head, body) = request.into_parts();
        let authorization = head.headers.remove(AUTHORIZATION);
        let caller =
            authorization.and_then(|value| self.tokens.identify(value.to_str().ok()?).cloned());
        let caller = caller.ok_or(HttpError::Unauthorized)?;
        let session =
            session_id(&head.headers).and_then(|id| self.known_sessions.locked().get(&id).cloned());
        if session
            .as_ref()
            .is_some_and(|session| session.owner != caller)
        {
            return Err(HttpError::UnknownSession);
        }
        let backlog = self.service.backlog(&Some(caller.0.clone()));
        let body = read_body(body).await?;
        head.extensions.insert(caller.clone());
        let is_post = head.method == Method::POST;
        let response = if is_post && body.trim_ascii_start().starts_with(b"[") {
            session
                .filter(|session| session.has_batches)
                .ok_or(BatchError::WrongVersion)?;
            self.serve_batch(head, body).await?
        } else {
            self.serve_message(head, body, caller).await?
        };
        Ok(charged_to(backlog, response))
    }

    /// Serves each member as a request of its own, and joins their streams of events.
    async fn serve_batch(&self, head: Parts, body: Bytes) -> Result<Response, HttpError> {
        let mut streams = Vec::new();
        for member in batch::members(&body)? {
            if let Frame::Invalid(error) = framing::parse_message(member) {
                let event = format!("data: {}\n\n", serde_json::json!(error));
                streams.push(Full::from(event).boxed());
                continue;
            }
            let request =
                Request::from_parts(head.clone(), Full::new(body.slice_ref(member.as_bytes())));
            let response = self.mcp.handle(request).await;
            match response.status() {
                StatusCode::OK => streams.push(response.into_body()),
                // The headers are at fault, and the other members would fare the same.
                status if !status.is_success() && streams.is_empty() => return Ok(response),
                _ => {}
            }
        }
        if streams.is_empty() {
            return Ok(plain(StatusCode::ACCEPTED, String::new()));
        }
        let events = futures::stream::select_all(streams.into_iter().map(BodyStream::new));
        let mut response = Response::new(StreamBody::new(events).boxed());
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        Ok(response)
    }

    async fn serve_message(
        &self,
        head: Parts,
        body: Bytes,
        caller: TokenName,
    ) -> Result<Response, HttpError> {
        let new_session = (head.method == Method::POST)
            .then(|| initialize_version(&body))
            .flatten();
        if new_session.is_some() {
            self.check_room_for_session(&caller).await?;
        }
        let ends_session = head.method == Method::DELETE;
        let mut response = self
            .mcp
            .handle(Request::from_parts(head, Full::new(body)))
            .await;
        if ends_session && response.status() == StatusCode::ACCEPTED {
            // The Python SDK takes 202 for a failure.
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
        if let Some(id) = session_id(response.headers()) {
            let has_batches = new_session.is_some_and(|version| version == batch::VERSION.as_str());
            self.known_sessions.locked().entry(id).or_insert(Session {
                owner: caller,
                has_batches,
            });
        }
        Ok(response)
    }

    async fn check_room_for_session(&self, caller: &TokenName) -> Result<(), HttpError> {
        let open = self.sessions.sessions.read().await;
        let mut known = self.known_sessions.locked();
        known.retain(|id, _| open.contains_key(id.as_str()));
        let theirs = known.values().filter(|session| session.owner == *caller);
        if theirs.count() >= MAX_SESSIONS_PER_CALLER {
            return Err(HttpError::TooManySessions);
        }
        Ok(())
    }

    async fn serve_connection(self: Arc<Self>, stream: TcpStream, closing: CancellationToken) {
        let _ = stream.set_nodelay(true);
        // A client that stops reading would otherwise hold its connection for ever.
        #[cfg(target_os = "linux")]
        let _ = rustix::net::sockopt::set_tcp_user_timeout(
            &stream,
            6 * SENDER_LIMIT.as_millis() as u32,
        );
        let answer = hyper::service::service_fn(|request| async {
            Ok::<_, Infallible>(self.route(request).await.unwrap_or_else(Response::from))
        });
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(SENDER_LIMIT)
            .max_buf_size(256 << 10);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), answer));
        if closing
            .run_until_cancelled(connection.as_mut())
            .await
            .is_none()
        {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

async fn read_body(body: Incoming) -> Result<Bytes, HttpError> {
    if body.size_hint().lower() > MAX_MESSAGE_BYTES as u64 {
        return Err(HttpError::TooLarge);
    }
    let body = match tokio::time::timeout(
        SENDER_LIMIT,
        Limited::new(body, MAX_MESSAGE_BYTES).collect(),
    )
    .await
    {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(HttpError::TooLarge),
        Ok(Err(_)) => return Err(HttpError::CutShort),
        Err(_) => return Err(HttpError::TooSlow),
    };
    if framing::check_weight(&body).is_err_and(|error| error.is_data()) {
        Err(HttpError::TooLarge)
    } else {
        Ok(body)
    }
}

/// The version that an `initialize` request asks for. `None` for any other message.
fn initialize_version(body: &[u8]) -> Option<String> {
    #[derive(Default, serde::Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Params {
        protocol_version: String,
    }
    #[derive(serde::Deserialize)]
    struct Message {
        method: String,
        #[serde(default)]
        params: Params,
    }
    let message: Message = serde_json::from_slice(body).ok()?;
    (message.method == "initialize").then_some(message.params.protocol_version)
}

/// Returns on a signal, with every command gone.
pub async fn serve(service: Arc<Service>, settings: Settings) -> io::Result<()> {
    let address = settings.address;
    let mut termination = std::pin::pin!(process::termination()?);
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| {
        io::Error::other(format!("cannot listen on {address}: {}", cause(&error)))
    })?;
    tracing::info!("listening on http://{}/mcp", listener.local_addr()?);

    let closing = CancellationToken::new();
    let stopped = CancellationToken::new();
    let handler = Handler::new(service.clone(), closing.clone());
    let endpoint = Arc::new(Endpoint::new(
        service.clone(),
        handler,
        settings,
        stopped.clone(),
    ));
    let connections = TaskTracker::new();
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut termination => break,
        };
        match (accepted, slots.clone().try_acquire_owned()) {
            (Ok((stream, _)), Ok(slot)) => {
                let serving = endpoint.clone().serve_connection(stream, closing.clone());
                connections.spawn(async move {
                    serving.await;
                    drop(slot);
                });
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
