//! What the proxy has done and refused, for notes and for the audit log.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use indexmap::IndexMap;

use super::route::Destination;
use crate::model::text;
use crate::sys::sync::Lock;

const MAX_HOST_BYTES: usize = 253;
const REMEMBERED_REFUSALS: usize = 16;
const REMEMBERED_HOSTS: usize = 64;

/// A connection or a request that the proxy would not make.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{} ({reason})", text::quote(format!("{}:{}", .host, .port)))]
pub struct RefusedConnection {
    pub host: String,
    pub port: u16,
    pub reason: RefusalReason,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum RefusalReason {
    #[error("not granted")]
    NotGranted,
    #[error("a private address, which no wildcard opens")]
    PrivateAddress,
    #[error("the private address {0}, which no name opens")]
    LocalAddress(IpAddr),
    #[error("not the remote that the user approved")]
    OtherRemote,
    #[error("the credential `{0}` is not for this method and path")]
    OutOfScope(String),
    #[error("the credential `{0}` goes only over HTTPS")]
    NeedsTls(String),
    #[error("the credential `{0}` could not be had: {1}")]
    NoValue(String, String),
    #[error(
        "its certificate cannot be verified: {0}; the server's SSL_CERT_FILE adds an authority"
    )]
    Untrusted(String),
    #[error("its answer is compressed, so a credential in it could not be masked")]
    Compressed,
    #[error("the upstream proxy {0}")]
    Upstream(String),
}

impl RefusedConnection {
    /// The entry of `sandbox.network` that would open it, if one would.
    pub fn remedy(&self) -> Option<String> {
        match self.reason {
            RefusalReason::NotGranted if self.host == "localhost" => {
                Some(format!("localhost:{}", self.port))
            }
            RefusalReason::NotGranted | RefusalReason::PrivateAddress => Some(self.host.clone()),
            RefusalReason::LocalAddress(address) if address.is_loopback() => {
                Some(std::net::SocketAddr::new(address, self.port).to_string())
            }
            _ => None,
        }
    }
}

/// One use of a credential. It holds no part of the value.
#[derive(Debug)]
pub struct CredentialUse {
    pub credential: String,
    /// A method, or a git service.
    pub action: String,
    pub target: String,
}

pub enum Event<'a> {
    Refused(&'a RefusedConnection),
    Used(&'a CredentialUse),
}

/// Hears of each event as it happens.
#[derive(Clone)]
pub struct Observer(pub Arc<dyn Fn(Event) + Send + Sync>);

impl std::fmt::Debug for Observer {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("Observer")
    }
}

/// The latest few things of one kind, each with when it was last seen.
#[derive(Debug)]
struct Latest<T>(Mutex<IndexMap<T, Instant>>);

impl<T: Clone + Eq + std::hash::Hash> Latest<T> {
    fn note(&self, thing: T, most: usize) {
        let mut all = self.0.locked();
        all.shift_remove(&thing);
        if all.len() >= most {
            all.shift_remove_index(0);
        }
        all.insert(thing, Instant::now());
    }

    fn since(&self, start: Instant) -> Vec<T> {
        let all = self.0.locked();
        let recent = all.iter().filter(|(_, when)| **when >= start);
        recent.map(|(thing, _)| thing.clone()).collect()
    }
}

/// Commands with the same grants share a proxy, so it knows only when a thing happened.
#[derive(Debug)]
pub struct History {
    observer: Observer,
    refusals: Latest<RefusedConnection>,
    reached: Latest<String>,
}

impl History {
    pub(super) fn new(observer: Observer) -> Self {
        Self {
            observer,
            refusals: Latest(Mutex::default()),
            reached: Latest(Mutex::default()),
        }
    }

    pub fn refusals_since(&self, start: Instant) -> Vec<RefusedConnection> {
        self.refusals.since(start)
    }

    /// As `HOST:PORT`.
    pub fn reached_since(&self, start: Instant) -> Vec<String> {
        self.reached.since(start)
    }

    pub(super) fn refuse(&self, to: &Destination, reason: RefusalReason) -> RefusedConnection {
        let refusal = RefusedConnection {
            host: text::clip(&to.host, MAX_HOST_BYTES).into(),
            port: to.port,
            reason,
        };
        (self.observer.0)(Event::Refused(&refusal));
        self.refusals.note(refusal.clone(), REMEMBERED_REFUSALS);
        refusal
    }

    pub(super) fn note_reached(&self, to: &Destination) {
        self.reached.note(to.to_string(), REMEMBERED_HOSTS);
    }

    pub(super) fn note_use(&self, used: &CredentialUse) {
        (self.observer.0)(Event::Used(used));
    }
}
