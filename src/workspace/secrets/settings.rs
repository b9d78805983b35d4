//! Takes the secrets out of a file of settings, whichever of the usual syntaxes it has.

use std::iter::Peekable;

use crate::model::redact::{holds_a_token, is_secret_name, without_logins};

/// With one of these last, a name says something about a secret and is none itself.
const HARMLESS_ENDINGS: [&str; 14] = [
    "name", "type", "mode", "size", "ttl", "length", "file", "path", "helper", "method", "url",
    "uri", "arn", "alias",
];
/// Bundler's other names with `__` stand for a host, and hold its login.
const BUNDLER_OPTIONS: [&str; 4] = [
    "BUNDLE_BUILD__",
    "BUNDLE_MIRROR__",
    "BUNDLE_LOCAL__",
    "BUNDLE_GEM__",
];
const MAX_NAME_BYTES: usize = 64;

pub fn names_a_secret(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let is_bundlers_login = name.starts_with("BUNDLE_")
        && name.contains("__")
        && !BUNDLER_OPTIONS
            .iter()
            .any(|option| name.starts_with(option));
    let is_secret = is_secret_name(name) || name.starts_with("npmAuth") || name.ends_with("Key");
    is_bundlers_login
        || (is_secret
            && !HARMLESS_ENDINGS
                .iter()
                .any(|ending| lower.ends_with(ending)))
}

/// `None` if there is no secret in it.
pub fn without_secrets(text: &str) -> Option<String> {
    let mut shown = String::new();
    let mut lines = text.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        let secret = secret_setting(line);
        let is_key = line.contains("-----BEGIN") && line.contains("PRIVATE KEY");
        if secret.is_none() && !is_key && !holds_a_token(&without_logins(line)) {
            shown += &without_logins(line);
            continue;
        }
        let (name, value) = secret.unwrap_or(("a secret", line));
        let skipped = skip_rest_of_value(line, value.trim(), &mut lines);
        match value.trim().is_empty() && skipped == 0 {
            true => shown += line,
            false => shown += &format!("{}# {name} is hidden\n", &line[..indentation(line)]),
        }
    }
    (shown != text).then_some(shown)
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Returns the number of lines that it took.
fn skip_rest_of_value<'a>(
    line: &str,
    value: &str,
    lines: &mut Peekable<impl Iterator<Item = &'a str>>,
) -> usize {
    let is_open = |opening: &str, closing: &str| {
        value.matches(opening).count() > value.matches(closing).count()
    };
    let triple_quotes = ["\"\"\"", "'''"].into_iter();
    let end_mark = value
        .strip_prefix("<<")
        .map(|mark| mark.trim_start_matches('-'))
        .or_else(|| {
            triple_quotes
                .into_iter()
                .find(|quotes| value.matches(quotes).count() == 1)
        })
        .or_else(|| {
            (line.contains("-----BEGIN") && !line.contains("-----END")).then_some("-----END")
        })
        .or_else(|| is_open("[", "]").then_some("]"))
        .or_else(|| is_open("{", "}").then_some("}"));
    if let Some(mark) = end_mark {
        return 1 + lines.take_while(|next| !next.contains(mark)).count();
    }
    let mut previous = line;
    let continues = || {
        previous = lines.next_if(|next| {
            previous.trim_end().ends_with('\\')
                || indentation(next) > indentation(line)
                || (indentation(next) == indentation(line)
                    && value.is_empty()
                    && next.trim_start().starts_with("- "))
        })?;
        Some(())
    };
    std::iter::from_fn(continues).count()
}

/// The first secret name anywhere in the line, a comment too, with all that follows its separator.
fn secret_setting(line: &str) -> Option<(&str, &str)> {
    let is_in_name = |each: char| each.is_ascii_alphanumeric() || "_.-".contains(each);
    let mut rest = line;
    while let Some(start) = rest.find(is_in_name) {
        let before = &line[..line.len() - rest.len() + start];
        let length = rest[start..]
            .find(|each| !is_in_name(each))
            .unwrap_or(rest.len() - start);
        let (name, after) = rest[start..].split_at(length);
        rest = after;
        if before.ends_with("${") && after.trim_start_matches([':', '-', '?']).starts_with('}') {
            continue;
        }
        let after = after.trim_start_matches(['"', '\'']);
        // Yarn has only a space between a name and its value.
        let by_space = || {
            let is_setting = !before.contains('#') && !before.trim().contains(' ');
            after.strip_prefix([' ', '\t']).filter(|_| is_setting)
        };
        let value = after
            .trim_start_matches([' ', '\t'])
            .strip_prefix(['=', ':'])
            .or_else(by_space);
        if let Some(value) = value.filter(|value| {
            name.len() <= MAX_NAME_BYTES && names_a_secret(name) && !is_plain(value)
        }) {
            return Some((
                if holds_a_token(name) {
                    "a secret"
                } else {
                    name
                },
                value,
            ));
        }
    }
    None
}

/// A switch, or a variable that stands for the secret.
fn is_plain(value: &str) -> bool {
    let value = value.trim().trim_matches(['"', '\'']);
    let variable = value
        .strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'));
    ["true", "false", "0", "1"].contains(&value)
        || variable.is_some_and(|name| {
            !name
                .trim_end_matches([':', '-', '?'])
                .contains([':', '-', '}'])
        })
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ("password:hunter2\n", "# password is hidden"),
            (
                "a:\n  npmAuthIdent: \"me:hunter2=\"\n  b: 1\n",
                "a:|  # npmAuthIdent is hidden|  b: 1",
            ),
            ("a: { npmAuthToken: hunter2 }\n", "# npmAuthToken is hidden"),
            (
                "\"//r.example/:_authToken\" \"hunter2==\"\n",
                "# _authToken is hidden",
            ),
            ("; _auth=hunter2\n", "# _auth is hidden"),
            (
                "db_pass = <<EOT\nhunter2\nEOT\nb = 1",
                "# db_pass is hidden|b = 1",
            ),
            (
                "conn = \"Server=x;Password=hunter2\"\n",
                "# Password is hidden",
            ),
            (
                "signingKey=one\\\nhunter2\nb=1",
                "# signingKey is hidden|b=1",
            ),
            ("api_token:\n- hunter2\nb: 1", "# api_token is hidden|b: 1"),
            (
                "tokens = [\n\"hunter2\",\n]\nb = 1",
                "# tokens is hidden|b = 1",
            ),
            (
                "c = <<E\n-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----\nE",
                "c = <<E|# a secret is hidden|E",
            ),
            (
                "BUNDLE_GEMS__EXAMPLE__COM: \"me:hunter2\"\n",
                "# BUNDLE_GEMS__EXAMPLE__COM is hidden",
            ),
        ] {
            let shown = without_secrets(text).unwrap();
            assert_eq!(shown.lines().collect::<Vec<_>>().join("|"), expected);
        }
        let harmless = "always-auth=true\nauth-type=legacy\n//r.example/:_authToken=${NPM_TOKEN:-}\npassword =\n\
                        key_buffer_size = 16M\ntoken_ttl = 3600\n# the token comes from CI\n";
        assert_eq!(without_secrets(harmless), None);
    }
}
