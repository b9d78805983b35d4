//! Takes secrets out of command lines before they are logged or stored.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::text;

const REDACTED: &str = "[REDACTED]";
const SECRET_PARTS: [&str; 14] = [
    "secret",
    "token",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
    "authorization",
    "cookie",
    "bearer",
    "signature",
    "connectionstring",
];
/// These are secret only as a whole word of the name: `DB_PASS`, but not `PASSES` or
/// `GIT_AUTHOR_NAME`.
const SECRET_WORDS: [&str; 6] = ["key", "pass", "pwd", "auth", "pat", "dsn"];
const NOT_SECRET_NAMES: [&str; 2] = ["PWD", "SSH_AUTH_SOCK"];
const TOKEN_PREFIXES: [&str; 10] = [
    "npm_",
    "pypi-",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "sk-",
    "xox",
    "AKIA",
];
const MIN_TOKEN_BYTES: usize = 20;
const MAX_PLAIN_BYTES: usize = 160;
const MAX_NAME_BYTES: usize = 64;
const MAX_SCRIPT_BYTES: usize = 1000;
const MAX_WORDS: usize = 256;

pub fn is_secret_name(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let joined = lower.replace(['_', '-'], "");
    let mut words = lower.split(|c: char| !c.is_ascii_alphanumeric());
    !NOT_SECRET_NAMES.contains(&name)
        && (SECRET_PARTS.iter().any(|part| joined.contains(part))
            || words.any(|word| SECRET_WORDS.contains(&word)))
}

fn looks_like_a_token(word: &str) -> bool {
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    let is_opaque = word
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-+=".contains(&byte));
    let is_random = word.len() >= 32
        && has(u8::is_ascii_digit)
        && has(u8::is_ascii_uppercase)
        && has(u8::is_ascii_lowercase);
    is_opaque && (is_random || has_token_prefix(word))
}

/// Whether a word of `text` starts as a well-known service's tokens do.
pub fn holds_a_token(text: &str) -> bool {
    text.split(|each: char| !each.is_ascii_alphanumeric() && !"_-".contains(each))
        .any(has_token_prefix)
}

fn has_token_prefix(word: &str) -> bool {
    word.len() >= MIN_TOKEN_BYTES
        && word.contains(|each: char| each.is_ascii_digit() || each.is_ascii_uppercase())
        && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
}

/// Takes the login out of each URL that has a password, or a token in place of a user's name.
pub fn without_logins(text: &str) -> Cow<'_, str> {
    if !text.contains("://") || !text.contains('@') {
        return text.into();
    }
    let mut parts = text.split("://");
    let mut cleaned = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '\t', '\n']).next().unwrap_or(part);
        let login = authority.rsplit_once('@').map(|(login, _)| login);
        let is_secret = |login: &&str| {
            (login.contains(':') && !login.contains("${")) || login.len() >= MIN_TOKEN_BYTES
        };
        cleaned += "://";
        cleaned += &part[login.filter(is_secret).map_or(0, |login| login.len() + 1)..];
    }
    cleaned.into()
}

/// For one argument or a message, which may hold a URL, a header, JSON or a whole script.
pub fn redact_text(text: &str) -> Cow<'_, str> {
    static URL_USER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"://[^/ \t\n]*@").expect("a valid pattern"));
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"[A-Za-z0-9_.-]+["']?[ ]*[=:]|--[A-Za-z0-9-]+ |[Bb]earer "#)
            .expect("a valid pattern")
    });
    let mut text = Cow::from(text);
    if text.contains('@') && text.contains("://") {
        text = URL_USER
            .replace_all(&text, format!("://{REDACTED}@"))
            .into_owned()
            .into();
    }
    if !text.contains(['=', ':', ' ']) || !is_secret_name(&text) {
        return text;
    }
    // Where a value ends cannot be known, so everything after a secret's name goes.
    let name = NAME
        .find_iter(&text)
        .find(|name| is_secret_name(name.as_str().trim_end_matches(['=', ':', ' '])));
    match name.map(|name| name.end()).filter(|end| *end < text.len()) {
        Some(end) => format!("{}{REDACTED}", &text[..end]).into(),
        None => text,
    }
}

fn digest(word: &str) -> String {
    format!(
        "[sha256:{}, {} bytes]",
        &text::sha256(word)[..12],
        word.len()
    )
}

/// Unlike an argument, it may be long.
pub fn redact_path(path: &str) -> String {
    match redact_text(path) {
        rest if holds_a_token(&rest) => digest(path),
        rest => rest.into(),
    }
}

/// As in `git config smtp.password` or `npm config set _authToken`.
fn is_secret_setting(word: &str) -> bool {
    let ends_in_secret = || {
        let joined = word.to_ascii_lowercase().replace(['_', '-'], "");
        SECRET_PARTS.iter().any(|part| joined.ends_with(part))
    };
    word.len() < MAX_NAME_BYTES
        && word.contains(['.', '_'])
        && !word.starts_with('.')
        && !word.contains('/')
        && ends_in_secret()
}

fn redact_word(word: &str, previous: &str) -> String {
    let announces = previous.starts_with('-')
        || previous.ends_with(':')
        || previous.eq_ignore_ascii_case("bearer")
        || is_secret_setting(previous);
    if announces
        && previous.len() < MAX_NAME_BYTES
        && !previous.contains('=')
        && is_secret_name(previous)
    {
        return REDACTED.into();
    }
    let is_a_login =
        ["-u", "--user", "--proxy-user"].contains(&previous) || word.starts_with("--user=");
    let after_name = word
        .split_once('=')
        .filter(|(name, _)| !is_secret_name(text::clip(name, MAX_NAME_BYTES).as_ref()));
    let is_a_token = after_name.map_or_else(
        || !word.contains('=') && looks_like_a_token(word),
        |(name, value)| looks_like_a_token(name) || looks_like_a_token(value),
    );
    match word.split_once(':') {
        _ if word.len() > MAX_PLAIN_BYTES || is_a_token => digest(word),
        Some((user, _)) if is_a_login => format!("{}:{REDACTED}", redact_text(user)),
        _ => redact_path(word),
    }
}

/// Whether an argument is known to be secret, by its name or its place.
pub fn has_redactions(argv: &[String]) -> bool {
    redact_argv(argv).iter().any(|word| word.contains(REDACTED))
}

/// The start of a script. It stops at a here-document or a here-string, which is input, and at the
/// first secret, since nobody can tell where that ends.
pub fn redact_script(script: &str) -> String {
    let start = text::clip(
        script.split("<<").next().unwrap_or(script),
        MAX_SCRIPT_BYTES,
    );
    let whole = redact_text(&start);
    let (mut shown, mut previous) = (String::new(), "");
    for piece in whole.split_inclusive(|each: char| each.is_whitespace() || "\"';()".contains(each))
    {
        let word =
            piece.trim_end_matches(|each: char| each.is_whitespace() || "\"';()".contains(each));
        if !word.is_empty() && redact_word(word, previous) != word {
            return shown + REDACTED;
        }
        shown += piece;
        previous = if word.is_empty() { previous } else { word };
    }
    shown + if script.contains("<<") { "<<…" } else { "" }
}

pub fn redact_argv(argv: &[String]) -> Vec<String> {
    let previous = [""].into_iter().chain(argv.iter().map(String::as_str));
    let more =
        (argv.len() > MAX_WORDS).then(|| format!("[{} more arguments]", argv.len() - MAX_WORDS));
    argv.iter()
        .zip(previous)
        .take(MAX_WORDS)
        .map(|(word, previous)| redact_word(word, previous))
        .chain(more)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(line: &str) -> String {
        redact_argv(&shlex::split(line).unwrap()).join(" ")
    }

    #[test]
    fn a_value_goes_when_a_secret_name_announces_it() {
        assert_eq!(redacted("x --password hunter2"), "x --password [REDACTED]");
        assert_eq!(redacted("x API_TOKEN=hunter2"), "x API_TOKEN=[REDACTED]");
        assert_eq!(redacted("curl -u me:hunter2"), "curl -u me:[REDACTED]");
        assert_eq!(
            redacted("x https://me:hunter2@a.b/c"),
            "x https://[REDACTED]@a.b/c"
        );
    }

    #[test]
    fn a_script_is_shown_up_to_its_first_secret_or_its_input() {
        for (script, shown) in [
            (
                "for f in *.rs; do wc \"$f\"; done",
                "for f in *.rs; do wc \"$f\"; done",
            ),
            ("a; TOKEN='one two' b", "a; TOKEN=[REDACTED]"),
            ("a && curl -u \"me:hunter2\" b", "a && curl -u \"[REDACTED]"),
            ("a $(b ghp_0123456789abcdefghij)", "a $(b [REDACTED]"),
            ("cat > a <<E\nhunter2\nE", "cat > a <<…"),
        ] {
            assert_eq!(redact_script(script), shown);
        }
    }

    #[test]
    fn a_short_word_is_a_secret_name_only_on_its_own() {
        assert!(is_secret_name("DB_PASS"));
        for name in ["PASSES", "GIT_AUTHOR_NAME", "PWD", "SSH_AUTH_SOCK"] {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
