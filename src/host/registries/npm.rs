//! The registries of npm, pnpm and Yarn.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use url::Url;

use super::{Finder, ini_pairs, urls_in, variable};
use crate::host::toolchains::expand_variables;
use crate::model::{CredentialValue, Secret};

const RC_FILES: [&str; 3] = [
    "/etc/npmrc",
    "$NPM_CONFIG_USERCONFIG",
    "$XDG_CONFIG_HOME/pnpm/rc",
];
const AUDIT_PATHS: &str = "-/npm/v1/security/**";

impl Finder<'_> {
    pub(super) fn npm(&mut self) {
        let expanded = |file| expand_variables(&self.read(file), variable);
        let mut pairs: Vec<_> = RC_FILES
            .into_iter()
            .flat_map(|file| ini_pairs(&expanded(file)))
            .collect();
        let yarn = serde_yaml::from_str(&expanded("~/.yarnrc.yml")).unwrap_or(Value::Null);
        for (name, value) in std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        {
            let key = name.strip_prefix("npm_config_").map(String::from);
            pairs.extend(
                key.or_else(|| Some(name.strip_prefix("NPM_CONFIG_")?.to_lowercase()))
                    .map(|key| (key, value)),
            );
        }
        for (key, value) in &pairs {
            match key.rsplit(':').next().unwrap_or(key) {
                "registry" => urls_in(value).for_each(|url| self.open_with_login(&url)),
                "proxy" | "https-proxy" | "https_proxy" => self.use_proxy(value),
                "cafile" => self.trust(value),
                _ => {}
            }
        }
        let of_variables = [
            "YARN_NPM_REGISTRY_SERVER",
            "YARN_REGISTRY",
            "COREPACK_NPM_REGISTRY",
        ]
        .map(variable);
        for text in of_variables
            .into_iter()
            .flatten()
            .chain([self.read("~/.yarnrc")])
        {
            let lines = text
                .lines()
                .filter(|line| !line.contains("proxy\"") && !line.contains("proxy "));
            lines
                .flat_map(urls_in)
                .for_each(|url| self.open_with_login(&url));
        }
        // A command can write this file, so it opens no host and names no variable.
        let of_project = self.workspace.join(".npmrc");
        let of_project =
            (!of_project.is_symlink()).then(|| crate::config::read_text(&of_project).ok());
        let mut own = ini_pairs(&of_project.flatten().unwrap_or_default());
        own.retain(|(_, value)| !value.contains("${"));
        self.add_npm_logins(&own);
        self.add_npm_logins(&pairs);
        self.add_yarn(&yarn, None);
    }

    fn add_npm_login(&mut self, url: &Url, header: Secret) {
        self.add(
            url,
            &["POST"],
            AUDIT_PATHS,
            CredentialValue::Header(header.clone()),
        );
        self.add_login(url, header);
    }

    fn add_npm_logins(&mut self, pairs: &[(String, String)]) {
        let get = |wanted: &str| {
            pairs
                .iter()
                .rfind(|(key, _)| key == wanted)
                .map(|(_, value)| value)
        };
        for (key, value) in pairs.iter().rev().filter(|(_, value)| !value.is_empty()) {
            let (place, name) = key.rsplit_once(':').unwrap_or(("", key));
            let header = match name {
                "_authToken" => Some(Secret(format!("Bearer {value}"))),
                "_auth" => Some(Secret(format!("Basic {value}"))),
                "_password" => {
                    let password = BASE64_STANDARD
                        .decode(value)
                        .ok()
                        .and_then(|bytes| String::from_utf8(bytes).ok());
                    let user = get(&key.replace("_password", "username"));
                    user.zip(password)
                        .map(|(user, password)| Secret::basic(user, &password))
                }
                _ => None,
            };
            let address = match place {
                "" => get("registry").cloned().unwrap_or_default(),
                place => format!("https:{place}"),
            };
            if let Some((url, header)) = Url::parse(&address).ok().zip(header) {
                self.add_npm_login(&url, header);
            }
        }
    }

    /// `server` is the registry that a table is about, unless it names its own.
    fn add_yarn(&mut self, table: &Value, server: Option<&str>) {
        let server = table["npmRegistryServer"].as_str().or(server);
        let address = server.map(|server| {
            server
                .strip_prefix("//")
                .map_or(server.into(), |rest| format!("https://{rest}"))
        });
        if let Some(url) = address.and_then(|address| Url::parse(&address).ok()) {
            self.open(&url);
            let of_token = table["npmAuthToken"]
                .as_str()
                .map(|token| Secret(format!("Bearer {token}")));
            let of_ident =
                table["npmAuthIdent"]
                    .as_str()
                    .map(|ident| match ident.split_once(':') {
                        Some((user, password)) => Secret::basic(user, password),
                        None => Secret(format!("Basic {ident}")),
                    });
            of_token
                .or(of_ident)
                .into_iter()
                .for_each(|header| self.add_npm_login(&url, header));
        }
        table["httpsProxy"]
            .as_str()
            .into_iter()
            .for_each(|proxy| self.use_proxy(proxy));
        table["httpsCaFilePath"]
            .as_str()
            .into_iter()
            .for_each(|file| self.trust(file));
        for scope in table["npmScopes"]
            .as_object()
            .into_iter()
            .flat_map(|scopes| scopes.values())
        {
            self.add_yarn(scope, server);
        }
        for (server, registry) in table["npmRegistries"].as_object().into_iter().flatten() {
            self.add_yarn(registry, Some(server));
        }
    }
}
