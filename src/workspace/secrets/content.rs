//! Whether a file's content is secret, and what may be shown in its place.

use memchr::memmem;

use super::SecretKind;
use crate::git::settings;
use crate::model::redact::{holds_a_token, is_secret_name, without_logins};

const KEY_MARKS: [&str; 11] = [
    "PRIVATE KEY",
    "PuTTY-User-Key",
    "AGE-SECRET-KEY",
    "OpenVPN Static key",
    "\"private_key\"",
    "\"client_secret\"",
    "\"refresh_token\"",
    "\"access_token\"",
    "\"auth\"",
    "\"password\"",
    "-oauth\"",
];
const MIN_BARE_KEY_BYTES: usize = 16;
const MAX_KEY_NAME_BYTES: usize = 64;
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
            Self::Dotenv => dotenv_without_values(&text(), reveal).into(),
            Self::Settings => settings_without_secrets(&text())?.into(),
            Self::GitConfig => settings::without_credentials(content)?,
        };
        Some([HEADER.into(), body].concat())
    }
}

fn is_key(content: &[u8]) -> bool {
    let bare = content.trim_ascii();
    let is_bare_key = bare.len() >= MIN_BARE_KEY_BYTES
        && bare
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte));
    // In DER, a private key is a sequence that starts with a small version number.
    let is_der = matches!(
        content,
        [0x30, 0x82, _, _, 2, 1, 0 | 1, ..]
            | [0x30, 0x81, _, 2, 1, 0 | 1, ..]
            | [0x30, _, 2, 1, 0 | 1, ..]
    );
    is_bare_key
        || is_der
        || KEY_MARKS
            .iter()
            .any(|mark| memmem::find(content, mark.as_bytes()).is_some())
}

/// Comments and other lines are left out, since an old secret is often kept in one.
fn dotenv_without_values(text: &str, reveal: &[String]) -> String {
    let mut shown =
        String::from("# Its keys follow. `sandbox.reveal` shows the values of harmless ones.\n");
    let mut rest = text;
    let mut is_in_armour = false;
    while !rest.is_empty() {
        let line = rest.split_inclusive('\n').next().unwrap_or(rest);
        let mut length = line.len();
        if let Some((key, value)) = assignment(line).filter(|_| !is_in_armour) {
            let start = line.len() - value.len();
            length = start + value_length(&rest[start..]);
            // What follows a value on its line may be a comment, or another command.
            match plain_value(&rest[start..length])
                .filter(|_| reveal.iter().any(|name| name == key))
            {
                Some(value) => shown += &format!("{key}={value}\n"),
                None => shown += &format!("# {key}\n"),
            }
        }
        let (passed, next) = rest.split_at(length);
        is_in_armour =
            (is_in_armour || passed.contains("-----BEGIN")) && !passed.contains("-----END");
        rest = next;
    }
    shown
}

/// The key of a line that sets one, and all that follows its `=`.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once('=')?;
    let key = key.trim();
    let key = key.strip_prefix("export ").unwrap_or(key).trim();
    let is_name = key.len() <= MAX_KEY_NAME_BYTES
        && key.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && key
            .chars()
            .all(|each| each.is_ascii_alphanumeric() || "_.-".contains(each));
    // The last line of a value in base64 looks like a key that is set to nothing.
    let is_padding =
        value.trim().trim_start_matches('=').is_empty() && key.contains(char::is_lowercase);
    (is_name && !is_padding).then_some((key, value.trim_start_matches([' ', '\t'])))
}

/// Where a value in quotes ends, if it is one.
fn closing_quote(value: &str) -> Option<usize> {
    let quote = value
        .chars()
        .next()
        .filter(|first| "\"'`".contains(*first))?;
    let mut is_escaped = false;
    let end = value[1..].find(|each| {
        let closes = each == quote && !is_escaped;
        is_escaped = each == '\\' && !is_escaped;
        closes
    });
    Some(end.map_or(value.len(), |end| end + 2))
}

/// As far as the end of its last line.
fn value_length(value: &str) -> usize {
    let mut length = closing_quote(value).unwrap_or(0);
    for line in value[length..].split_inclusive('\n') {
        length += line.len();
        if !line.trim_end().ends_with('\\') {
            break;
        }
    }
    length
}

fn plain_value(value: &str) -> Option<&str> {
    match closing_quote(value) {
        // A quote that is left open takes in other keys' lines.
        Some(end) => Some(&value[..end]).filter(|quoted| !quoted.contains('\n')),
        None => value.split(['#', ';', '\n']).next().map(str::trim),
    }
}

/// `None` if there is no secret in it.
fn settings_without_secrets(text: &str) -> Option<String> {
    let indentation = |line: &str| line.len() - line.trim_start().len();
    let mut shown = String::new();
    let mut lines = text.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        let Some((name, value)) = secret_setting(line) else {
            shown += &without_logins(line);
            continue;
        };
        let end_mark = match value.trim().trim_matches(['<', '-']) {
            mark if value.trim().starts_with("<<") => Some(mark),
            mark @ ("\"\"\"" | "'''") => Some(mark),
            _ => None,
        };
        let skipped = match end_mark {
            Some(mark) => lines.position(|next| next.contains(mark)).unwrap_or(1),
            None => {
                std::iter::from_fn(|| lines.next_if(|next| indentation(next) > indentation(line)))
                    .count()
            }
        };
        match value.trim().is_empty() && skipped == 0 {
            true => shown += line,
            false => shown += &format!("{}# {name} is hidden\n", &line[..indentation(line)]),
        }
    }
    (shown != text).then_some(shown)
}

/// The name and the value, if the line sets a secret, or is a comment that once did.
fn secret_setting(line: &str) -> Option<(&str, &str)> {
    let setting = line.trim_start_matches([' ', '\t', '#', ';', '-']);
    // npm has colons in its names, and YAML has equals signs in its values.
    let separator = [
        setting.find('='),
        setting.find(": "),
        setting.trim_end().strip_suffix(':').map(str::len),
    ];
    let end = separator
        .into_iter()
        .flatten()
        .min()
        .or(setting.find(' '))?;
    let value = &setting[end + 1..];
    let name = setting[..end]
        .rsplit([':', '/'])
        .next()?
        .trim()
        .trim_matches('"');
    let plain = value.trim().trim_matches(['"', '\'']);
    let is_reference = plain.starts_with("${") && plain.ends_with('}') && !plain.contains(":-");
    let is_named_secret =
        is_secret_name(name) || name.starts_with("npmAuth") || name.ends_with("Key");
    let is_secret = (is_named_secret && !is_reference && !["true", "false"].contains(&plain))
        || holds_a_token(&without_logins(value));
    let name = if holds_a_token(name) { "a line" } else { name };
    is_secret.then_some((name, value))
}

#[cfg(test)]
mod tests {
    use super::SecretKind::*;
    use super::*;

    fn shown(kind: SecretKind, text: &str) -> Option<String> {
        let stand_in = kind.stand_in(text.as_bytes(), &["PORT".into(), "NAME".into()])?;
        let stand_in = String::from_utf8(stand_in).unwrap();
        let body = stand_in.lines().skip(if kind == Dotenv { 2 } else { 1 });
        Some(body.collect::<Vec<_>>().join("|"))
    }

    #[test]
    fn a_dotenv_file_shows_its_keys_and_only_revealed_values() {
        for (text, expected) in [
            (
                "\u{feff}PORT = 80 # was hunter2\r\nexport A=hunter2\r\n",
                "PORT=80|# A",
            ),
            (
                "NAME=\"a # b\" hunter2\n# OLD=hunter2\nB=",
                "NAME=\"a # b\"|# B",
            ),
            ("A=\"one\\\"\nPORT=hunter2\n\"\nPORT=1", "# A|PORT=1"),
            (
                "A=-----BEGIN KEY-----\nHUNTER2=\n-----END KEY-----\nB=1",
                "# A|# B",
            ),
            ("A=one\\\nPORT=hunter2\nhunter2==\n", "# A"),
            ("NAME=\"open\nA=hunter2\"\n", "# NAME"),
        ] {
            assert_eq!(shown(Dotenv, text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn settings_lose_their_secrets_and_nothing_else() {
        for (text, expected) in [
            (
                "fund=false\n//r.example/:_authToken=hunter2\n",
                "fund=false|# _authToken is hidden",
            ),
            (
                "registry=https://me:hunter2@r.example/\n",
                "registry=https://r.example/",
            ),
            (
                "[a]\npassword =\n  hunter2\nusername = me\n",
                "[a]|# password is hidden|username = me",
            ),
            (
                "a:\n  npmAuthIdent: \"me:hunter2=\"\n  b: 1\n",
                "a:|  # npmAuthIdent is hidden|  b: 1",
            ),
            ("; _auth=hunter2\n", "# _auth is hidden"),
            (
                "db_pass = <<EOT\nhunter2\nEOT\nb = 1",
                "# db_pass is hidden|b = 1",
            ),
        ] {
            assert_eq!(shown(Settings, text).unwrap(), expected, "{text}");
        }
        let harmless = "always-auth=true\n//r.example/:_authToken=${NPM_TOKEN}\npassword =\n";
        assert_eq!(shown(Settings, harmless), None);
    }

    #[test]
    fn a_certificate_is_no_key() {
        assert!(!is_key(
            b"-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"
        ));
        assert!(!is_key(b"greeting = hello there\n"));
        assert!(is_key(b"-----BEGIN EC PRIVATE KEY-----\n"));
        assert!(is_key(b"0123456789abcdef0123456789abcdef\n"));
    }
}
