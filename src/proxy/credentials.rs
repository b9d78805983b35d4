//! Decides which credentials a request may use, and puts their values in.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use indexmap::IndexSet;

use super::route::Destination;
use super::{RefusalReason, access};
use crate::host::outside;
use crate::model::{Credential, CredentialSource, CredentialValue, Secret, placeholder};
use crate::sys::sync::Lock;

/// How long a program's answer is used before it is asked again.
const VALUE_LIFETIME: Duration = Duration::from_mins(5);
/// A password that is shorter may be an ordinary word, and masking it would damage downloads. A
/// host only ever sees it encoded.
const MIN_MASKED_PASSWORD_BYTES: usize = 12;
const MAX_KNOWN_VALUES: usize = 256;

/// Whether the host has asked for a login.
#[derive(Clone, Copy, PartialEq)]
pub enum Challenge {
    NotYet,
    Made,
}

pub struct Credentials {
    all: Vec<Held>,
    writable: Vec<PathBuf>,
    /// Every form in which a value has been sent.
    known: Mutex<IndexSet<Vec<u8>>>,
}

struct Held {
    credential: Credential,
    /// Locked while a program runs, so that many requests start it once.
    value: tokio::sync::Mutex<Option<(Instant, Option<Secret>)>>,
}

fn decode_basic(header: &str) -> Option<String> {
    let (scheme, encoded) = header.split_once(' ')?;
    let login = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    String::from_utf8(login)
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

/// The secret parts of an `Authorization` header.
pub fn forms_of(header: &str) -> Vec<Vec<u8>> {
    let token = header.rsplit(' ').next().unwrap_or(header);
    let login = decode_basic(header).unwrap_or_default();
    let password = match login.split_once(':') {
        Some((token, "")) | Some((_, token)) => token,
        None => "",
    };
    let password = Some(password).filter(|password| password.len() >= MIN_MASKED_PASSWORD_BYTES);
    [token]
        .into_iter()
        .chain(password)
        .filter(|form| !form.is_empty())
        .map(Vec::from)
        .collect()
}

fn holds(header: &HeaderValue, placeholder: &str) -> bool {
    let text = header.to_str().unwrap_or_default();
    text.contains(placeholder)
        || decode_basic(text).is_some_and(|login| login.contains(placeholder))
}

/// A server may resolve dot segments, in any spelling, and so leave the path that was judged.
fn is_in_scope(credential: &Credential, head: &Parts) -> bool {
    let Credential { methods, paths, .. } = credential;
    let path = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let climbs = path.split(['/', '\\', ';']).any(|part| part == "..")
        || path.to_lowercase().contains("%2e");
    let options = glob::MatchOptions {
        require_literal_separator: true,
        ..glob::MatchOptions::new()
    };
    let matches = |glob: &String| {
        glob::Pattern::new(glob).is_ok_and(|glob| glob.matches_with(&path, options))
    };
    let has_method = methods
        .iter()
        .any(|method| method.eq_ignore_ascii_case(head.method.as_str()));
    (methods.is_empty() || has_method)
        && (paths.is_empty() || (!climbs && paths.iter().any(matches)))
}

impl Credentials {
    pub fn new(credentials: &[Credential], writable: &[PathBuf]) -> Self {
        let hold = |credential: &Credential| Held {
            credential: credential.clone(),
            value: None.into(),
        };
        Self {
            all: credentials.iter().map(hold).collect(),
            writable: writable.into(),
            known: Mutex::default(),
        }
    }

    fn of_host(&self, to: &Destination) -> impl Iterator<Item = &Held> {
        self.all
            .iter()
            .filter(move |held| access::allows(&held.credential.hosts, to))
    }

    pub fn covers(&self, to: &Destination) -> bool {
        self.of_host(to).next().is_some()
    }

    /// The name of one of this host's credentials whose placeholder is in `headers`.
    pub fn wanted_by(&self, to: &Destination, headers: &HeaderMap) -> Option<String> {
        let mut names = self.of_host(to).map(|held| &held.credential.name);
        names
            .find(|name| {
                headers
                    .values()
                    .any(|value| holds(value, &placeholder(name)))
            })
            .cloned()
    }

    fn held_login(&self, to: &Destination, head: &Parts) -> Option<&Held> {
        let fitting = self.of_host(to).filter(|held| {
            !matches!(held.credential.value, CredentialValue::Placeholder(_))
                && is_in_scope(&held.credential, head)
        });
        let depth = |held: &&Held| held.credential.paths.first().map_or(0, String::len);
        // Of two that are equally narrow, the first wins.
        fitting.min_by_key(|held| std::cmp::Reverse(depth(held)))
    }

    /// The login of a registry or a remote that this request would get.
    pub fn login_for(&self, to: &Destination, head: &Parts) -> Option<&Credential> {
        self.held_login(to, head).map(|held| &held.credential)
    }

    pub fn known_values(&self) -> Vec<Vec<u8>> {
        self.known.locked().iter().cloned().collect()
    }

    fn remember(&self, forms: impl IntoIterator<Item = Vec<u8>>) {
        let mut known = self.known.locked();
        for form in forms {
            known.shift_remove(&form);
            known.insert(form);
        }
        let surplus = known.len().saturating_sub(MAX_KNOWN_VALUES);
        known.drain(..surplus);
    }

    /// The host has turned a value down, so its source is asked anew.
    pub fn forget(&self, to: &Destination) {
        for mut value in self.of_host(to).flat_map(|held| held.value.try_lock()) {
            *value = None;
        }
    }

    async fn value_of(
        &self,
        held: &Held,
        challenge: Challenge,
    ) -> Result<Option<Secret>, RefusalReason> {
        let mut slot = held.value.lock().await;
        if let Some((_, value)) = slot
            .as_ref()
            .filter(|(since, _)| since.elapsed() < VALUE_LIFETIME)
        {
            return Ok(value.clone());
        }
        let failed = |error: outside::OutsideError| {
            RefusalReason::NoValue(held.credential.name.clone(), error.to_string())
        };
        let value = match &held.credential.value {
            CredentialValue::Header(header) => return Ok(Some(header.clone())),
            CredentialValue::GitHelper { .. } if challenge == Challenge::NotYet => return Ok(None),
            CredentialValue::GitHelper { url, dot_git } => {
                outside::git_login(url, dot_git, &self.writable).await
            }
            CredentialValue::Placeholder(source @ CredentialSource::Command(_)) => {
                outside::value_of(source, &self.writable).await.map(Some)
            }
            CredentialValue::Placeholder(source) => {
                return outside::value_of(source, &self.writable)
                    .await
                    .map(Some)
                    .map_err(failed);
            }
        };
        Ok(slot
            .insert((Instant::now(), value.map_err(failed)?))
            .1
            .clone())
    }

    /// Returns the names of those that it put in.
    pub async fn apply(
        &self,
        to: &Destination,
        head: &mut Parts,
        challenge: Challenge,
    ) -> Result<Vec<String>, RefusalReason> {
        let mut used = Vec::new();
        for held in self.of_host(to) {
            if matches!(held.credential.value, CredentialValue::Placeholder(_))
                && self.substitute(held, head).await?
            {
                used.push(held.credential.name.clone());
            }
        }
        let Some(held) = self.held_login(to, head) else {
            return Ok(used);
        };
        let Credential { name, value, .. } = &held.credential;
        // A client that brings a login of its own keeps it. Git's may be no more than a user's name.
        let brings_own = head.headers.get(AUTHORIZATION).is_some_and(|own| {
            let has_no_password = decode_basic(own.to_str().unwrap_or_default())
                .is_some_and(|login| login.ends_with(':'));
            let is_replaced = matches!(value, CredentialValue::Header(_)) && used.is_empty();
            !(has_no_password || is_replaced)
        });
        if !brings_own && let Some(Secret(header)) = self.value_of(held, challenge).await? {
            self.remember(forms_of(&header));
            head.headers
                .insert(AUTHORIZATION, header_value(name, header)?);
            used.push(name.clone());
        }
        Ok(used)
    }

    /// Whether the request held the placeholder.
    async fn substitute(&self, held: &Held, head: &mut Parts) -> Result<bool, RefusalReason> {
        let name = &held.credential.name;
        let placeholder = placeholder(name);
        // Any answer is masked, since the host may have kept the value from an earlier request.
        let value = self.value_of(held, Challenge::Made).await;
        self.remember(value.iter().flatten().map(|value| value.0.clone().into()));
        if !head
            .headers
            .iter()
            .any(|(name, value)| name != HOST && holds(value, &placeholder))
        {
            return Ok(false);
        }
        if !is_in_scope(&held.credential, head) {
            return Err(RefusalReason::OutOfScope(name.clone()));
        }
        let Some(Secret(value)) = value? else {
            return Ok(false);
        };
        for (_, header) in head
            .headers
            .iter_mut()
            .filter(|(name, header)| *name != HOST && holds(header, &placeholder))
        {
            let text = header.to_str().unwrap_or_default();
            let filled = match decode_basic(text) {
                Some(login) => {
                    let encoded = BASE64_STANDARD.encode(login.replace(&placeholder, &value));
                    self.remember([encoded.clone().into(), value.clone().into()]);
                    format!("Basic {encoded}")
                }
                None => text.replace(&placeholder, &value),
            };
            *header = header_value(name, filled)?;
        }
        Ok(true)
    }
}

fn header_value(name: &str, text: String) -> Result<HeaderValue, RefusalReason> {
    let unfit = |_| {
        RefusalReason::NoValue(
            name.into(),
            "it has a character that no header can hold".into(),
        )
    };
    HeaderValue::try_from(text).map_err(unfit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_path_leaves_a_credentials_scope() {
        let credential = Credential {
            name: "api".into(),
            hosts: Vec::new(),
            methods: vec!["get".into()],
            paths: vec!["/repos/ours/**".into(), "/user/*".into()],
            value: CredentialValue::Header(Secret(String::new())),
        };
        let fits = |method: &str, path: &str| {
            let request = hyper::Request::builder().method(method).uri(path).body(());
            is_in_scope(&credential, &request.unwrap().into_parts().0)
        };
        assert!(fits("GET", "/repos/ours/a/b?c=..") && fits("GET", "/user/keys"));
        assert!(!fits("POST", "/repos/ours/a"));
        for path in [
            "/repos/ours-too/a",
            "/user/keys/1",
            "/user/keys%2F1",
            "/repos/ours/../theirs",
            "/repos/ours/%2e%2E/theirs",
            "/repos/ours/%252e%252e/theirs",
            "/repos/ours/..;/theirs",
            "/repos/ours/..%5ctheirs",
        ] {
            assert!(!fits("GET", path), "{path}");
        }
    }
}
