//! The names of files that may hold a secret.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SecretKind {
    Key,
    /// A key, if its content says so.
    MaybeKey,
    Dotenv,
    /// Options, some of which may be secret.
    Settings,
    /// A remote's address may hold a password.
    GitConfig,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Lists {
    harmless: Vec<String>,
    keys: Vec<String>,
    maybe_keys: Vec<String>,
    dotenv: Vec<String>,
    settings: Vec<String>,
}

struct NamePattern {
    folder: Option<String>,
    start: String,
    /// What follows the `*`, if there is one.
    end: Option<String>,
    /// `None` for a harmless name.
    kind: Option<SecretKind>,
}

fn lists() -> Lists {
    toml::from_str(include_str!("../../../policies/secrets.toml"))
        .expect("the built-in list is valid")
}

/// Those that do not depend on a file's content, as gitignore patterns.
pub fn names_always_hidden() -> Vec<String> {
    let Lists { keys, dotenv, .. } = lists();
    let anywhere = |name: String| {
        if name.contains('/') {
            format!("**/{name}")
        } else {
            name
        }
    };
    dotenv
        .into_iter()
        .chain(keys)
        .filter(|name| !name.starts_with('#'))
        .map(anywhere)
        .collect()
}

/// By the last byte of the names that each can match, since every file of a workspace is tried.
static PATTERNS: LazyLock<(Vec<NamePattern>, Vec<Vec<u8>>)> = LazyLock::new(|| {
    let lists = lists();
    let by_kind = [
        (lists.harmless, None),
        (lists.keys, Some(SecretKind::Key)),
        (lists.maybe_keys, Some(SecretKind::MaybeKey)),
        (lists.dotenv, Some(SecretKind::Dotenv)),
        (lists.settings, Some(SecretKind::Settings)),
    ];
    let patterns: Vec<_> = by_kind
        .iter()
        .flat_map(|(list, kind)| list.iter().map(|text| NamePattern::new(text, *kind)))
        .collect();
    let mut by_last_byte = vec![Vec::new(); 256];
    for (index, pattern) in (0..=u8::MAX).zip(&patterns) {
        match pattern
            .end
            .as_ref()
            .unwrap_or(&pattern.start)
            .bytes()
            .last()
        {
            Some(last) => by_last_byte[usize::from(last)].push(index),
            None => by_last_byte.iter_mut().for_each(|list| list.push(index)),
        }
    }
    (patterns, by_last_byte)
});

impl NamePattern {
    fn new(text: &str, kind: Option<SecretKind>) -> Self {
        let (folder, name) = text.split_once('/').unzip();
        let name = name.unwrap_or(text);
        let (start, end) = name.split_once('*').unzip();
        Self {
            folder: folder.map(Into::into),
            start: start.unwrap_or(name).into(),
            end: end.map(Into::into),
            kind,
        }
    }

    fn matches(&self, folder: &Path, name: &[u8]) -> bool {
        let fits = |rest: &[u8]| match &self.end {
            Some(end) => rest.ends_with(end.as_bytes()),
            None => rest.is_empty(),
        };
        name.strip_prefix(self.start.as_bytes()).is_some_and(fits)
            && self.folder.iter().all(|own| folder.ends_with(own))
    }
}

impl SecretKind {
    /// By the built-in list, which does not have git's config.
    pub fn of(folder: &Path, name: &std::ffi::OsStr) -> Option<Self> {
        let (patterns, by_last_byte) = &*PATTERNS;
        let name = name.as_bytes();
        let candidates = by_last_byte[usize::from(*name.last()?)].iter();
        candidates
            .map(|index| &patterns[usize::from(*index)])
            .find(|pattern| pattern.matches(folder, name))?
            .kind
    }

    pub fn at(path: &Path) -> Option<Self> {
        Self::of(path.parent()?, path.file_name()?)
    }

    /// Whether a file of this kind may turn out to hold no secret.
    pub fn goes_by_content(self) -> bool {
        !matches!(self, Self::Key | Self::Dotenv)
    }
}

#[cfg(test)]
mod tests {
    use super::SecretKind::*;
    use super::*;

    #[test]
    fn the_first_list_that_has_a_name_decides() {
        assert!(PATTERNS.0.len() < usize::from(u8::MAX));
        for (path, kind) in [
            ("a/.env.local", Some(Dotenv)),
            ("a/prod.env", Some(Dotenv)),
            ("a/.env.example", None),
            ("a/.environment", None),
            ("a/id_rsa", Some(Key)),
            ("a/id_rsa.old", Some(MaybeKey)),
            ("a/id_rsa.pub", None),
            (".aws/credentials", Some(Key)),
            ("docs/credentials", None),
            ("a/.npmrc", Some(Settings)),
        ] {
            assert_eq!(SecretKind::at(path.as_ref()), kind, "{path}");
        }
    }
}
