//! The indexes of pip and uv.

use url::Url;

use super::{Finder, ini_pairs, urls_in, variable};
use crate::model::Secret;

const PIP_FILES: [&str; 4] = [
    "/etc/pip.conf",
    "~/.pip/pip.conf",
    "$XDG_CONFIG_HOME/pip/pip.conf",
    "$PIP_CONFIG_FILE",
];
const UV_FILES: [&str; 3] = [
    "/etc/uv/uv.toml",
    "$XDG_CONFIG_HOME/uv/uv.toml",
    "$UV_CONFIG_FILE",
];
const VARIABLES: [&str; 7] = [
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS",
    "UV_INDEX",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_EXTRA_INDEX_URL",
];

/// An index keeps its files beside its listing, and not below it.
fn around_listing(mut url: Url) -> Url {
    let path = url.path().trim_end_matches('/');
    let above = path
        .rsplit_once('/')
        .filter(|(_, last)| last.ends_with("simple"));
    let path = above.map_or(path, |(above, _)| above).to_owned();
    url.set_path(&path);
    url
}

impl Finder<'_> {
    pub(super) fn python(&mut self) {
        let mut listings: Vec<_> = VARIABLES.into_iter().filter_map(variable).collect();
        for (key, value) in PIP_FILES.map(|file| ini_pairs(&self.read(file))).concat() {
            match &*key.replace('_', "-") {
                "index-url" | "extra-index-url" | "find-links" => listings.push(value),
                "proxy" => self.use_proxy(&value),
                "cert" => self.trust(&value),
                _ => {}
            }
        }
        for file in UV_FILES {
            let settings: serde_json::Value = toml::from_str(&self.read(file)).unwrap_or_default();
            for table in [&settings, &settings["pip"]] {
                listings.extend(
                    ["index", "index-url", "extra-index-url"].map(|key| table[key].to_string()),
                );
            }
            for index in settings["index"].as_array().into_iter().flatten() {
                self.add_named_index(index["name"].as_str(), index["url"].as_str());
            }
        }
        for url in listings.iter().flat_map(|text| urls_in(text)) {
            self.open_with_login(&around_listing(url));
        }
    }

    /// uv takes such an index's login from variables.
    fn add_named_index(&mut self, name: Option<&str>, url: Option<&str>) -> Option<()> {
        let name = name?
            .to_uppercase()
            .replace(|each: char| !each.is_ascii_alphanumeric(), "_");
        let part = |part| variable(&format!("UV_INDEX_{name}_{part}"));
        let header = Secret::basic(&part("USERNAME").unwrap_or_default(), &part("PASSWORD")?);
        self.add_login(&around_listing(url?.parse().ok()?), header);
        Some(())
    }
}
