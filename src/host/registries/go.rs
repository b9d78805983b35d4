//! Go's module proxies, and the hosts of private modules.

use url::Url;

use super::{Finder, READING, urls_in};
use crate::config::folders::go_setting;
use crate::host::netrc;
use crate::model::{CredentialValue, Secret};

impl Finder<'_> {
    pub(super) fn go(&mut self) {
        let setting = |name| go_setting(name).unwrap_or_default();
        for url in urls_in(&setting("GOPROXY")).chain(urls_in(&setting("GOSUMDB"))) {
            self.open_with_login(&url);
        }
        for pattern in [setting("GOPRIVATE"), setting("GONOPROXY")]
            .join(",")
            .split(',')
        {
            let literal: Vec<_> = pattern
                .trim()
                .split('/')
                .take_while(|part| !part.contains(['*', '?', '[']))
                .collect();
            if let Ok(url) = Url::parse(&format!("https://{}", literal.join("/"))) {
                self.add_private_modules(&url);
            }
        }
    }

    /// Go fetches these with git.
    fn add_private_modules(&mut self, url: &Url) {
        let value = match netrc::login(url, self.writable) {
            Some(header) => CredentialValue::Header(header),
            None => CredentialValue::GitHelper {
                url: Secret(url.to_string()),
                dot_git: self.workspace.join(".git"),
            },
        };
        self.open(url);
        let mut as_repository = url.clone();
        as_repository.set_path(&format!("{}.git", url.path()));
        for url in [url, &as_repository] {
            self.add(url, &READING, "**/info/refs", value.clone());
            self.add(url, &["POST"], "**/git-upload-pack", value.clone());
        }
    }
}
