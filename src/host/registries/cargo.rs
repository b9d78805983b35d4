//! Cargo's registries and mirrors.

use serde_json::Value;

use super::{Finder, urls_in, variable};
use crate::model::{Secret, placeholder};

impl Finder<'_> {
    pub(super) fn cargo(&mut self) {
        let parsed = |name: &str| -> Value {
            let texts = [name, &format!("{name}.toml")]
                .map(|name| self.read(&format!("$CARGO_HOME/{name}")));
            let text = texts.iter().find(|text| !text.is_empty());
            text.and_then(|text| toml::from_str(text).ok())
                .unwrap_or_default()
        };
        let (config, credentials) = (parsed("config"), parsed("credentials"));
        config["http"]["proxy"]
            .as_str()
            .into_iter()
            .for_each(|proxy| self.use_proxy(proxy));
        config["http"]["cainfo"]
            .as_str()
            .into_iter()
            .for_each(|file| self.trust(file));
        for source in config["source"]
            .as_object()
            .into_iter()
            .flat_map(|sources| sources.values())
        {
            urls_in(&source["registry"].to_string()).for_each(|url| self.open_with_login(&url));
        }
        let listed = config["registries"]
            .as_object()
            .into_iter()
            .flat_map(|table| table.keys().cloned());
        let of_variables = std::env::vars_os().filter_map(|(name, _)| {
            Some(
                name.to_str()?
                    .strip_prefix("CARGO_REGISTRIES_")?
                    .strip_suffix("_INDEX")?
                    .to_lowercase(),
            )
        });
        for name in listed.chain(of_variables) {
            let variable_for = |key: &str| {
                format!("CARGO_REGISTRIES_{name}_{key}")
                    .to_uppercase()
                    .replace('-', "_")
            };
            let setting = |key: &str| {
                let written = [&credentials, &config]
                    .into_iter()
                    .find_map(|file| file["registries"][&name][key].as_str());
                variable(&variable_for(key)).or(written.map(String::from))
            };
            let Some(mut url) = urls_in(&setting("index").unwrap_or_default()).next() else {
                continue;
            };
            self.open(&url);
            if let Some(token) = setting("token") {
                // The index says where on its host the crates are.
                url.set_path("/");
                self.add_login(&url, Secret(token));
                // Cargo gives up on such a registry if it has no token to send.
                self.reach.variables.extend([
                    (variable_for("token"), placeholder("cargo")),
                    (variable_for("credential-provider"), "cargo:token".into()),
                ]);
            }
        }
    }
}
