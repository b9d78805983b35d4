//! Checks each request's token and session, and passes it to MCP.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, BodyStream, Full, LengthLimitError, Limited, StreamBody};
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::sync::CancellationToken;

use super::response::{HttpError, HttpResponse, charged_to, plain};
use super::tokens::{TokenName, Tokens};
use super::{HttpSettings, SENDER_LIMIT};
use crate::mcp::MAX_MESSAGE_BYTES;
use crate::mcp::batch::{self, BatchError};
use crate::mcp::framing::{self, Frame};
use crate::mcp::handler::Handler;
use crate::service::Service;
use crate::sys::sync::Lock;

const MAX_SESSIONS_PER_CALLER: usize = 128;
const SESSION_IDLE_LIMIT: Duration = Duration::from_mins(30);
const SESSION_HEADER: &str = "mcp-session-id";

pub struct Endpoint {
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

fn session_id(headers: &HeaderMap) -> Option<String> {
    Some(headers.get(SESSION_HEADER)?.to_str().ok()?.into())
}

impl Endpoint {
    pub fn new(
        service: Arc<Service>,
        handler: Handler,
        settings: HttpSettings,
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

    pub async fn route(&self, request: Request<Incoming>) -> Result<HttpResponse, HttpError> {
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
    async fn serve_batch(&self, head: Parts, body: Bytes) -> Result<HttpResponse, HttpError> {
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
        let mut response = HttpResponse::new(StreamBody::new(events).boxed());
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
    ) -> Result<HttpResponse, HttpError> {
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
