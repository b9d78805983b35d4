//! A secret that commands can use through the proxy, and cannot read.

use std::fmt;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::NetworkGrant;

/// Text that no log or report shows.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(pub String);

impl Secret {
    /// The value of an `Authorization` header.
    pub fn basic(user: &str, password: &str) -> Self {
        let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
        Self(format!("Basic {login}"))
    }

    /// The same, for the login in a URL.
    pub fn of_url(url: &url::Url) -> Option<Self> {
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
        let has_login = !url.username().is_empty() || url.password().is_some();
        has_login.then(|| {
            Self::basic(
                &decode(url.username()),
                &decode(url.password().unwrap_or("")),
            )
        })
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Secret")
    }
}

/// Where a credential's value comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum CredentialSource {
    /// One of the server's variables.
    Env(String),
    /// A file, which is hidden from commands.
    File(PathBuf),
    /// A program and its arguments. It runs outside the sandbox, and prints the value.
    Command(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Credential {
    /// For the audit log and for notes.
    pub name: String,
    pub hosts: Vec<NetworkGrant>,
    /// Where a list is empty, it sets no bound.
    pub methods: Vec<String>,
    pub paths: Vec<String>,
    pub value: CredentialValue,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CredentialValue {
    /// It replaces its placeholder in a request's headers.
    Placeholder(CredentialSource),
    /// The whole `Authorization` header.
    Header(Secret),
    /// The owner's git credential helper is asked, once the host wants a login.
    GitHelper {
        url: Secret,
        /// The repository that the conditions in the owner's settings are about.
        dot_git: PathBuf,
    },
}

/// What a command sees in place of a credential's value.
pub fn placeholder(name: &str) -> String {
    format!("shellfence-{name}-placeholder")
}

/// Stands for the owner's registries of one kind, in a rule's `credentials`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Registries {
    Npm,
    Python,
    Cargo,
    Go,
    Maven,
}

impl Registries {
    pub const ALL: [Self; 5] = [Self::Npm, Self::Python, Self::Cargo, Self::Go, Self::Maven];

    pub fn name(self) -> &'static str {
        match self {
            Self::Npm => "registry:npm",
            Self::Python => "registry:python",
            Self::Cargo => "registry:cargo",
            Self::Go => "registry:go",
            Self::Maven => "registry:maven",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}
