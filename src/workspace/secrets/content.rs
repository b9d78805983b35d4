//! Whether a file's content is secret, and what may be shown in its place.

use super::{SecretKind, dotenv, settings};
use crate::git;
use crate::model::redact::holds_a_token;

const KEY_MARKS: [&str; 7] = [
    "PRIVATE KEY",
    "PuTTY-User-Key",
    "AGE-SECRET-KEY",
    "OpenVPN Static key",
    "-oauth\"",
    "-token\"",
    "\"bearer\"",
];
const MIN_BARE_KEY_BYTES: usize = 16;
const HEADER: &str = "# This is a stand-in from the shellfence sandbox. The real file holds secrets, so it is \
                      hidden, and only the user can change it.\n";

impl SecretKind {
    pub fn holds_secret(self, content: &[u8]) -> bool {
        match self {
            Self::Key | Self::Dotenv => true,
            Self::MaybeKey => is_key(content),
            Self::Settings | Self::GitConfig => self.stand_in(content, &[]).is_some(),
        }
    }

    /// `None` if it has none. `reveal` names the keys of a dotenv file that keep their values.
    pub fn stand_in(self, content: &[u8], reveal: &[String]) -> Option<Vec<u8>> {
        let text =
            || String::from_utf8_lossy(content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content));
        let body = match self {
            Self::Key | Self::MaybeKey => return None,
            Self::Dotenv => dotenv::without_values(&text(), reveal).into(),
            Self::Settings => settings::without_secrets(&text())?.into(),
            Self::GitConfig => git::settings::without_credentials(content)?,
        };
        Some([HEADER.into(), body].concat())
    }
}

fn is_key(content: &[u8]) -> bool {
    // In DER, a private key is a sequence that starts with a small version number.
    let is_der = matches!(
        content,
        [0x30, 0x82, _, _, 2, 1, 0 | 1, ..]
            | [0x30, 0x81, _, 2, 1, 0 | 1, ..]
            | [0x30, _, 2, 1, 0 | 1, ..]
    );
    let text = String::from_utf8_lossy(content);
    let text = text.trim_start_matches('\u{feff}').trim();
    if is_der || KEY_MARKS.iter().any(|mark| text.contains(mark)) {
        true
    } else if text.starts_with(['{', '[']) {
        holds_a_token(text) || has_secret_field(text)
    } else {
        // Certificates and prose have spaces.
        text.len() >= MIN_BARE_KEY_BYTES && !text.contains(' ')
    }
}

/// A translation has such names too, but its values are words.
fn has_secret_field(json: &str) -> bool {
    let parts: Vec<_> = json.split('"').collect();
    parts.array_windows().any(|[name, between, value]| {
        let is_opaque =
            value.len() >= MIN_BARE_KEY_BYTES || value.contains(|each: char| each.is_ascii_digit());
        between.trim() == ":" && settings::names_a_secret(name) && is_opaque && !value.contains(' ')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificates_and_translations_are_no_keys() {
        for (content, is_secret) in [
            (
                "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n",
                false,
            ),
            ("greeting = hello there\n", false),
            (
                r#"{"password":"Password","token_uri":"https://example.com/oauth2"}"#,
                false,
            ),
            ("-----BEGIN EC PRIVATE KEY-----\n", true),
            ("0123456789abcdef\n0123.456789#$!\n", true),
            (r#"{"auths":{"a":{"identitytoken": "hunter2"}}}"#, true),
            (r#"{"gitlab-token":{"example.com":"hunter"}}"#, true),
        ] {
            assert_eq!(is_key(content.as_bytes()), is_secret, "{content}");
        }
    }
}
