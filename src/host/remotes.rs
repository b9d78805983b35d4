//! What an approved git command needs in order to reach its remotes.

use std::path::{Path, PathBuf};

use url::Url;

use super::outside::is_writable;
use super::{netrc, registries};
use crate::git::effective::Entry;
use crate::git::remotes::{Address, Destinations, destinations};
use crate::git::{self, Repository};
use crate::model::{
    Credential, CredentialValue, NetworkGrant, Remote, Secret, SshAddress, Transport,
};
use crate::policy::Reach;
use crate::sys::{fs, user};

/// What a clone reads of a repository on this machine. Its config may hold secrets.
const CLONED_PARTS: [&str; 6] = [
    "HEAD",
    "objects",
    "refs",
    "reftable",
    "packed-refs",
    "shallow",
];
const FETCH_PATHS: [&str; 3] = ["info/refs", "git-upload-pack", "info/lfs/**"];

pub fn reach(words: &[String], directory: &Path, workspace: &Path, writable: &[PathBuf]) -> Reach {
    let Some(found) = destinations(words, directory, workspace) else {
        return Reach::default();
    };
    let mut finder = Finder {
        reach: Reach::default(),
        found: &found,
        workspace,
        writable,
    };
    finder.reach.lacks_submodule = found.lacks_submodule;
    for address in &found.addresses {
        let url = &address.url;
        let (shown, transport) = match (Url::parse(url), ssh_address(url)) {
            (Ok(url), _) if ["http", "https"].contains(&url.scheme()) => {
                (finder.add_http(url), Transport::Own)
            }
            (_, Some(address)) => (
                crate::model::redact::without_logins(url).into(),
                Transport::Ssh(address),
            ),
            _ => match finder.add_local(address) {
                Some(local) => local,
                None => continue,
            },
        };
        finder.reach.remotes.push(Remote {
            url: shown,
            transport,
            is_for_push: found.is_push,
            dot_git: finder.dot_git(),
        });
    }
    finder.reach
}

/// `None` unless it is one, with no part that ssh or its config could take for more than a name.
pub fn ssh_address(url: &str) -> Option<SshAddress> {
    let (host, port, path) = match url.split_once("://") {
        Some(("ssh" | "git+ssh" | "ssh+git", rest)) => {
            let rest = percent_encoding::percent_decode_str(rest)
                .decode_utf8()
                .ok()?;
            let (authority, path) = rest.split_at(rest.find('/')?);
            let with_port = authority
                .rsplit_once(':')
                .filter(|(_, port)| !port.contains(']'));
            let (host, port) = match with_port {
                Some((host, port)) => (host, Some(port.parse().ok()?)),
                None => (authority, None),
            };
            (host.replace(['[', ']'], ""), port, path.to_owned())
        }
        Some(_) => return None,
        None => {
            let (host, path) = url
                .split_once(':')
                .filter(|(_, path)| !path.starts_with(':'))?;
            (host.into(), None, path.into())
        }
    };
    let is_name = |name: &str| {
        let is_plain = |each: char| each.is_ascii_alphanumeric() || "._-:+".contains(each);
        !name.is_empty() && !name.starts_with('-') && name.chars().all(is_plain)
    };
    let path = path
        .strip_prefix('/')
        .filter(|rest| rest.starts_with('~'))
        .unwrap_or(&path)
        .to_owned();
    let is_plain =
        host.split('@').all(is_name) && !path.starts_with('-') && !path.contains(char::is_control);
    is_plain.then_some(SshAddress { host, port, path })
}

struct Finder<'a> {
    reach: Reach,
    found: &'a Destinations,
    workspace: &'a Path,
    writable: &'a [PathBuf],
}

impl Finder<'_> {
    /// A clone has no repository yet, and goes by the workspace's.
    fn dot_git(&self) -> PathBuf {
        let own = self.found.base.join(".git");
        if own.starts_with(self.workspace) && own.exists() {
            own
        } else {
            self.workspace.join(".git")
        }
    }

    /// Of the `http` settings with this name, the one whose address fits most closely.
    fn http_setting(
        &self,
        name: &str,
        url: &Url,
        is_wanted: impl Fn(&Entry) -> bool,
    ) -> Option<String> {
        let entries = self.found.config.entries.iter();
        let named = entries.filter(|entry| entry.setting.is("http", name) && is_wanted(entry));
        let fitting = named.filter_map(|entry| {
            let start = entry.subsection().unwrap_or_default();
            let rest = url.as_str().strip_prefix(start.trim_end_matches('/'))?;
            (start.is_empty() || rest.is_empty() || rest.starts_with('/'))
                .then_some((start.len(), entry))
        });
        fitting
            .max_by_key(|(length, _)| *length)
            .map(|(_, entry)| entry.text())
    }

    /// Returns the address to show.
    fn add_http(&mut self, written: Url) -> String {
        let url = registries::without_login(&written);
        let setting = |name| self.http_setting(name, &url, |_| true);
        let authority =
            setting("sslcainfo").map(|file| git::as_path(&self.found.base, file.into()));
        // The proxy could not stand in for git under these, so git makes its own TLS and gets no login.
        let keeps_own_tls = url.scheme() == "http"
            || setting("sslcert").is_some()
            || setting("sslverify")
                .is_some_and(|value| ["false", "no", "off", "0"].contains(&&*value.to_lowercase()))
            || authority
                .as_ref()
                .is_some_and(|file| is_writable(file, self.writable));
        let value = self.login(&written, &url);
        let upstream = self.http_setting("proxy", &url, |entry| entry.is_global);
        let network = &mut self.reach.network;
        network.upstream = upstream.filter(|proxy| !proxy.is_empty()).map(Secret);
        network
            .certificates
            .extend(authority.filter(|file| !is_writable(file, self.writable)));
        let Some(host) = NetworkGrant::of_url(&url) else {
            return url.into();
        };
        if keeps_own_tls {
            network.grants.push(host);
            return url.into();
        }
        let repository = registries::path_glob(&url);
        let lfs = format!("{}.git/info/lfs/**", repository.trim_end_matches('/'));
        let paths = FETCH_PATHS
            .into_iter()
            .chain(self.found.is_push.then_some("git-receive-pack"));
        network.remote_hosts.push(host.clone());
        network.credentials.push(Credential {
            name: "git".into(),
            hosts: vec![host],
            methods: Vec::new(),
            paths: paths
                .map(|path| format!("{repository}{path}"))
                .chain([lfs])
                .collect(),
            value,
        });
        url.into()
    }

    fn login(&self, written: &Url, url: &Url) -> CredentialValue {
        let header_in = |text: &str| {
            let (name, value) = text.split_once(':')?;
            name.eq_ignore_ascii_case("authorization")
                .then(|| Secret(value.trim().into()))
        };
        // An empty value takes back those before it.
        let counts =
            |entry: &Entry| entry.setting.value.is_empty() || header_in(&entry.text()).is_some();
        let extra = self
            .http_setting("extraheader", url, counts)
            .and_then(|text| header_in(&text));
        // A long user's name is a token.
        let has_secret = crate::model::redact::without_logins(written.as_str()) != written.as_str();
        let own = Secret::of_url(written).filter(|_| has_secret);
        match extra.or(own).or_else(|| netrc::login(url, self.writable)) {
            Some(header) => CredentialValue::Header(header),
            None => CredentialValue::GitHelper {
                url: Secret(written.to_string()),
                dot_git: self.dot_git(),
            },
        }
    }

    /// `None` if it is no repository, or one that commands can write and so reach by themselves.
    fn add_local(
        &mut self,
        Address { name, written, url }: &Address,
    ) -> Option<(String, Transport)> {
        let path = url
            .strip_prefix("file://")
            .unwrap_or(url)
            .trim_end_matches('/');
        let path = user::absolute(&self.found.base, path.as_ref());
        let is_repository = |repository: &Repository| {
            repository.git_dir.join("HEAD").is_file()
                && repository.common_dir.join("objects").is_dir()
        };
        let mut candidates = ["/.git", "", ".git/.git", ".git"]
            .into_iter()
            .map(|ending| {
                Repository::at(&crate::model::paths::with_ending(&path, ending))
                    .ok()
                    .flatten()
            });
        let Repository {
            git_dir,
            common_dir,
        } = candidates.find_map(|found| found.filter(is_repository))?;
        let is_exposed = |folder: &PathBuf| {
            is_writable(folder, self.writable) || folder.starts_with(self.workspace)
        };
        if [&git_dir, &common_dir].into_iter().any(is_exposed) {
            return None;
        }
        let shown = git_dir.display().to_string();
        // Git looks at such a path before it rewrites any address.
        if self.found.is_clone && !written.contains(':') {
            self.reach
                .read
                .extend(CLONED_PARTS.map(|part| fs::real_path(&git_dir).join(part)));
            return Some((shown, Transport::Own));
        }
        let (name, written) = (name.clone(), written.clone());
        Some((
            shown,
            Transport::Local {
                git_dir,
                written,
                name,
            },
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ssh_addresses_are_split_as_git_splits_them() {
        let parts =
            |url| ssh_address(url).map(|at| format!("{} {:?} {}", at.host, at.port, at.path));
        assert_eq!(
            parts("git@a.example:b/c.git").unwrap(),
            "git@a.example None b/c.git"
        );
        assert_eq!(
            parts("ssh://a.example:2222/~b/c%20d").unwrap(),
            "a.example Some(2222) ~b/c d"
        );
        assert_eq!(parts("ssh://git@[::1]/b").unwrap(), "git@::1 None /b");
        for url in [
            "-oProxyCommand=x:y",
            "ssh://`id`/a",
            "a@-b:c",
            "a:-b",
            "ext::sh -c x",
            "./a:b",
            "git://a/b",
        ] {
            assert_eq!(parts(url), None, "{url}");
        }
    }
}
