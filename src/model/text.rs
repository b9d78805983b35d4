//! Small helpers for text that people and models read.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Whether a terminal would act on this character, or draw nothing for it.
pub fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(character, '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// Spells out invisible characters, so that the text cannot forge or conceal anything on a screen.
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.contains(is_invisible) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match is_invisible(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown.into()
}

/// An argv on one line, with each word's bounds plain to see.
pub fn show_argv(argv: &[String]) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./=:,@%+".contains(c);
    let show = |word: &String| match !word.is_empty() && word.chars().all(is_plain) {
        true => word.clone(),
        false => format!(
            "\"{}\"",
            visible(&word.replace('\\', "\\\\").replace('"', "\\\""))
        ),
    };
    argv.iter().map(show).collect::<Vec<_>>().join(" ")
}

/// At most `limit` bytes of `text`, marked if that is not all of it.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    match text.len() <= limit {
        true => text.into(),
        false => format!("{}…", &text[..text.floor_char_boundary(limit)]).into(),
    }
}

/// A client's word, short and safe enough to repeat in a message. It cannot close its own quotes.
pub fn quote(word: impl AsRef<std::ffi::OsStr>) -> String {
    format!(
        "`{}`",
        visible(&clip(&word.as_ref().to_string_lossy(), 400)).replace('`', "ˋ")
    )
}

/// The choice that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(word, 64).to_lowercase();
    let likeness = |choice: &str| strsim::jaro_winkler(&word, &choice.to_lowercase());
    choices
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// An I/O error's own words, without the "(os error 2)" that follows them.
pub fn cause(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error")
        .next()
        .unwrap_or_default()
        .to_owned()
}

pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| item.as_ref().to_owned())
        .collect::<Vec<_>>()
        .join(", ")
}

/// The word that a plain enum is written as.
pub fn name_of(value: &impl serde::Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|name| name.as_str().map(String::from))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggestion_ignores_case() {
        assert_eq!(nearest("ASK", ["allow", "ask", "deny"]), Some("ask"));
        assert_eq!(
            nearest("minlength", ["minimum", "minLength"]),
            Some("minLength")
        );
    }

    #[test]
    fn a_quoted_word_cannot_close_its_quotes_or_move_the_cursor() {
        assert_eq!(quote("a`b\u{1b}[2K\u{202e}"), "`aˋb\\u{1b}[2K\\u{202e}`");
    }

    #[test]
    fn clipping_never_splits_a_character() {
        assert_eq!(clip("aé", 2), "a…");
        assert_eq!(clip("aé", 3), "aé");
    }

    #[test]
    fn the_bounds_of_each_word_of_an_argv_are_plain_to_see() {
        let argv = ["a", "b c", "", "\"d"].map(String::from);
        assert_eq!(show_argv(&argv), r#"a "b c" "" "\"d""#);
    }
}
