//! The owner's package registries and their logins, from each tool's own settings.

mod cargo;
mod go;
pub mod maven;
mod npm;
mod python;

use std::path::{Path, PathBuf};

use url::Url;

use super::{netrc, toolchains};
use crate::model::{Credential, CredentialValue, NetworkGrant, Registries, Secret};
use crate::policy::Reach;
use crate::sys::user;

/// An install script runs beside the download, and must not be able to publish.
const READING: [&str; 2] = ["GET", "HEAD"];

struct Finder<'a> {
    kind: Registries,
    reach: Reach,
    workspace: &'a Path,
    writable: &'a [PathBuf],
}

pub fn reach(kind: Registries, workspace: &Path, writable: &[PathBuf]) -> Reach {
    let mut finder = Finder {
        kind,
        reach: Reach::default(),
        workspace,
        writable,
    };
    match kind {
        Registries::Npm => finder.npm(),
        Registries::Python => finder.python(),
        Registries::Cargo => finder.cargo(),
        Registries::Go => finder.go(),
        Registries::Maven => finder.maven(),
    }
    finder.reach
}

pub fn without_login(url: &Url) -> Url {
    let mut url = url.clone();
    // These fail only for a URL that can have no login.
    let _ = (url.set_username(""), url.set_password(None));
    url
}

/// The URL's path as the start of a glob. It ends in a slash.
pub fn path_glob(url: &Url) -> String {
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
    format!("{}/", glob::Pattern::escape(path.trim_end_matches('/')))
}

/// The http and https URLs in a text.
fn urls_in(text: &str) -> impl Iterator<Item = Url> {
    let words = text.split(|each: char| each.is_whitespace() || "\"',|()".contains(each));
    words.filter_map(|word| {
        Url::parse(&word[word.find("https://").or(word.find("http://"))?..]).ok()
    })
}

fn variable(name: &str) -> Option<String> {
    crate::config::variable(name).ok().flatten()
}

impl Finder<'_> {
    fn read(&self, file: &str) -> String {
        toolchains::read_owners(file, self.writable).unwrap_or_default()
    }

    /// Opens a registry's host by its exact name, so that it may be a private one.
    fn open(&mut self, url: &Url) {
        self.reach.network.grants.extend(NetworkGrant::of_url(url));
    }

    /// Opens it, with the login that the URL or `.netrc` has for it.
    fn open_with_login(&mut self, url: &Url) {
        self.open(url);
        if let Some(header) = Secret::of_url(url).or_else(|| netrc::login(url, self.writable)) {
            self.add_login(url, header);
        }
    }

    /// For reading what is below the URL.
    fn add_login(&mut self, url: &Url, header: Secret) {
        self.add(url, &READING, "**", CredentialValue::Header(header));
    }

    fn add(&mut self, url: &Url, methods: &[&str], below: &str, value: CredentialValue) {
        let host = NetworkGrant::of_url(url).filter(|_| url.scheme() == "https");
        self.reach
            .network
            .credentials
            .extend(host.map(|host| Credential {
                name: self.kind.name().into(),
                hosts: vec![host],
                methods: methods.iter().map(|method| method.to_string()).collect(),
                paths: vec![path_glob(url) + below],
                value,
            }));
    }

    fn use_proxy(&mut self, url: &str) {
        if !["", "false", "null"].contains(&url) {
            self.reach.network.upstream = Some(Secret(url.into()));
        }
    }

    fn trust(&mut self, file: &str) {
        let file = user::absolute("/".as_ref(), file.as_ref());
        if file.is_file() && !super::outside::is_writable(&file, self.writable) {
            self.reach.network.certificates.push(file);
        }
    }
}

/// The `KEY = VALUE` lines of an ini file. An indented line goes on with the value before it.
fn ini_pairs(text: &str) -> Vec<(String, String)> {
    let mut pairs: Vec<(String, String)> = Vec::new();
    for line in text
        .lines()
        .filter(|line| !line.trim_start().starts_with(['#', ';', '[']))
    {
        let is_url = line.trim_start().starts_with("http")
            && line
                .split('=')
                .next()
                .is_some_and(|start| start.contains("://"));
        match (line.split_once('=').filter(|_| !is_url), pairs.last_mut()) {
            (Some((key, value)), _) => {
                let [key, value] =
                    [key, value].map(|part| part.trim().trim_matches(['"', '\'']).to_owned());
                pairs.push((key, value));
            }
            (None, Some((_, value))) if is_url => *value += &format!(" {}", line.trim()),
            (None, _) => {}
        }
    }
    pairs
}
