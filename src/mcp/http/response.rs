//! The server's own HTTP responses, and the accounting of unread ones.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::StatusCode;
use hyper::body::Body;
use hyper::header::{CONTENT_LENGTH, HeaderValue, WWW_AUTHENTICATE};

use crate::engine::{Backlog, Charge};
use crate::mcp::SMALL_REPLY_BYTES;
use crate::mcp::batch::BatchError;

pub type HttpResponse = hyper::Response<BoxBody<Bytes, Infallible>>;

/// Why a request does not reach MCP.
#[derive(Debug, thiserror::Error)]
pub enum HttpError {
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

impl From<HttpError> for HttpResponse {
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

pub fn plain(status: StatusCode, text: String) -> HttpResponse {
    let mut response = HttpResponse::new(Full::from(text).boxed());
    *response.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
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

pub fn charged_to(backlog: Arc<Backlog>, response: HttpResponse) -> HttpResponse {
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
