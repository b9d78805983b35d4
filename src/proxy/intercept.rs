//! Carries a command's requests to a credential's host, with the value put in and masked again.
//!
//! It follows no redirect. The client does, and has only the placeholder to take along.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, EXPECT, HOST, HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use super::credentials::Challenge;
use super::http::{
    Body, ProxyError, answer_all, bad_gateway, handshake, remove_hop_by_hop, whole_body,
};
use super::route::{Destination, Stream};
use super::{CredentialUse, RefusalReason, Shared, access, tls};
use crate::model::text::{cause, clip};
use crate::model::{CredentialValue, Masker};

/// A request up to this size is kept, to be sent again if the host wants a login.
const MAX_REPLAYED_BYTES: u64 = 1 << 20;
const MAX_AUDITED_BYTES: usize = 512;
/// Many servers take these in place of the method or the path that was judged.
const OVERRIDES: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// The connection to the real host, for one client.
struct Far {
    unused: Option<Stream>,
    sender: Option<SendRequest<Body>>,
}

pub async fn serve(shared: Arc<Shared>, to: Destination, client: TcpStream) {
    serve_with(shared, to, client, None).await;
}

/// `unused` is a tunnel to the host that is open already.
pub async fn serve_with(
    shared: Arc<Shared>,
    to: Destination,
    client: TcpStream,
    unused: Option<Stream>,
) {
    let Ok(client) = tls::accept(&to, client).await else {
        return;
    };
    let far = Mutex::new(Far {
        unused,
        sender: None,
    });
    answer_all(client, async |request| {
        shared.carry(&to, &mut *far.lock().await, request).await
    })
    .await;
}

impl Shared {
    async fn carry(
        &self,
        to: &Destination,
        far: &mut Far,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, ProxyError> {
        let refuse = |reason| ProxyError::Refused(self.history.refuse(to, reason));
        let (mut head, body) = request.into_parts();
        let path = head.uri.path_and_query().ok_or(ProxyError::BadRequest)?;
        head.uri = path.clone().into();
        remove_hop_by_hop(&mut head.headers);
        for name in OVERRIDES.into_iter().chain([EXPECT.as_str()]) {
            head.headers.remove(name);
        }
        head.headers.insert(HOST, to.header(443)?);
        // A compressed answer could not be searched for the value.
        head.headers
            .insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));

        let login = self.credentials.login_for(to, &head);
        if login.is_none() && !access::allows(&self.egress.grants, to) {
            return Err(refuse(RefusalReason::OtherRemote));
        }
        let waits_for_challenge = login
            .is_some_and(|login| matches!(login.value, CredentialValue::GitHelper { .. }))
            && body
                .size_hint()
                .upper()
                .is_some_and(|bytes| bytes <= MAX_REPLAYED_BYTES);
        let response = if waits_for_challenge {
            let body = body.collect().await.map_err(bad_gateway)?.to_bytes();
            let first = Request::from_parts(head.clone(), whole_body(body.clone()));
            match self.send(to, far, first, Challenge::NotYet).await? {
                refused if refused.status() == StatusCode::UNAUTHORIZED => {
                    far.sender = None;
                    let again = Request::from_parts(head, whole_body(body));
                    self.send(to, far, again, Challenge::Made).await?
                }
                response => response,
            }
        } else {
            let request = Request::from_parts(head, body.boxed_unsync());
            self.send(to, far, request, Challenge::Made).await?
        };
        let secrets = self.credentials.known_values();
        if response.status() == StatusCode::UNAUTHORIZED {
            self.credentials.forget(to);
        }
        let mut encodings = response.headers().get_all(CONTENT_ENCODING).iter();
        if !secrets.is_empty() && encodings.any(|encoding| encoding != "identity") {
            return Err(refuse(RefusalReason::Compressed));
        }
        masked(response, secrets)
    }

    async fn send(
        &self,
        to: &Destination,
        far: &mut Far,
        request: Request<Body>,
        challenge: Challenge,
    ) -> Result<Response<Incoming>, ProxyError> {
        let refuse = |reason| ProxyError::Refused(self.history.refuse(to, reason));
        let (mut head, body) = request.into_parts();
        let used = self
            .credentials
            .apply(to, &mut head, challenge)
            .await
            .map_err(refuse)?;
        let mut open = far.sender.take();
        if let Some(sender) = &mut open
            && sender.ready().await.is_err()
        {
            open = None;
        }
        let sender = match open {
            Some(sender) => sender,
            None => {
                let tunnel = match far.unused.take() {
                    Some(tunnel) => tunnel,
                    None => self.tunnel(to).await?,
                };
                let verified = self.connector.connect(to, tunnel).await;
                handshake(
                    verified.map_err(|error| refuse(RefusalReason::Untrusted(cause(&error))))?,
                )
                .await?
            }
        };
        for credential in used {
            self.history.note_use(&CredentialUse {
                credential,
                action: clip(head.method.as_str(), 32).into(),
                target: clip(
                    &format!("https://{to}{}", head.uri.path()),
                    MAX_AUDITED_BYTES,
                )
                .into(),
            });
        }
        let sent = far
            .sender
            .insert(sender)
            .send_request(Request::from_parts(head, body));
        sent.await.map_err(bad_gateway)
    }
}

/// The response for a command, with each of `secrets` masked wherever it stands.
pub fn masked(
    response: Response<Incoming>,
    secrets: Vec<Vec<u8>>,
) -> Result<Response<Body>, ProxyError> {
    let (mut head, body) = response.into_parts();
    remove_hop_by_hop(&mut head.headers);
    if secrets.is_empty() {
        return Ok(Response::from_parts(head, body.boxed_unsync()));
    }
    let lower: Vec<_> = secrets
        .iter()
        .map(|secret| secret.to_ascii_lowercase())
        .collect();
    let is_harmless = |name: &HeaderName| {
        !lower
            .iter()
            .any(|secret| memchr::memmem::find(name.as_ref(), secret).is_some())
    };
    let mut masker = Masker::new(secrets).map_err(bad_gateway)?.keeping_length();
    // A new head leaves out the host's own words for the status.
    let mut response = Response::builder().status(head.status);
    for (name, value) in head.headers.iter().filter(|(name, _)| is_harmless(name)) {
        let start = masker.mask(value.as_bytes()).into_owned();
        response = response.header(name, [start, masker.mask(&[]).into()].concat());
    }
    let pieces = body
        .into_data_stream()
        .filter(|piece| std::future::ready(!matches!(piece, Ok(piece) if piece.is_empty())));
    let pieces = pieces.chain(futures::stream::iter([Ok(Bytes::new())]));
    let frames = pieces.map(move |piece| {
        let piece = piece?;
        Ok(Frame::data(match masker.mask(&piece) {
            std::borrow::Cow::Borrowed(same) => piece.slice_ref(same),
            std::borrow::Cow::Owned(changed) => changed.into(),
        }))
    });
    response
        .body(BodyExt::boxed_unsync(StreamBody::new(frames)))
        .map_err(bad_gateway)
}
