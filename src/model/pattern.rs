//! The two kinds of pattern in a policy: regular expressions for words, and gitignore lines for
//! paths.

use std::sync::OnceLock;

use ignore::gitignore::GitignoreBuilder;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A regular expression. Its syntax is checked at once; it is compiled when first needed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    compiled: OnceLock<Option<Regex>>,
}

#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not a regular expression: {reason}")]
pub struct PatternError {
    text: String,
    reason: String,
}

impl Pattern {
    /// For patterns that ship with the binary, whose syntax the tests check.
    pub fn unchecked(text: String) -> Self {
        Self {
            text,
            compiled: OnceLock::new(),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether all of `word` matches. `None` if the pattern is too large to compile.
    pub fn matches(&self, word: &str) -> Option<bool> {
        let compile = || Regex::new(&format!(r"\A(?s:{})\z", self.text)).ok();
        Some(self.compiled.get_or_init(compile).as_ref()?.is_match(word))
    }
}

impl TryFrom<String> for Pattern {
    type Error = PatternError;

    fn try_from(text: String) -> Result<Self, PatternError> {
        let reason = match regex_syntax::parse(&text) {
            Ok(_) => return Ok(Self::unchecked(text)),
            Err(regex_syntax::Error::Parse(error)) => error.kind().to_string(),
            Err(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
            Err(other) => other.to_string(),
        };
        Err(PatternError { text, reason })
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

/// A fault in an entry of `sandbox.hide` or `sandbox.protect`.
#[derive(Debug, thiserror::Error)]
pub enum PathPatternError {
    #[error("`{0}` matches nothing; write `\\#` for a name that starts with `#`")]
    MatchesNothing(String),
    #[error("`{0}`: outside the workspace, only a plain path can be hidden or protected")]
    NotPlain(String),
    #[error(transparent)]
    Syntax(#[from] ignore::Error),
}

pub fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '[', '\\', '{'])
}

/// Whether the pattern plainly names something outside the workspace.
pub fn is_outside(pattern: &str) -> bool {
    pattern == "~" || pattern.starts_with("~/") || pattern.starts_with("../")
}

pub fn check_path_pattern(pattern: &str) -> Result<(), PathPatternError> {
    let is_negated = pattern.trim().starts_with('!');
    let body = pattern.trim().trim_start_matches('!');
    if body.is_empty() || body.starts_with('#') {
        return Err(PathPatternError::MatchesNothing(pattern.into()));
    }
    if is_outside(body) && (is_glob(body) || is_negated) {
        return Err(PathPatternError::NotPlain(pattern.into()));
    }
    if is_glob(body) {
        GitignoreBuilder::new("")
            .allow_unclosed_class(false)
            .add_line(None, body)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_only_a_whole_word() {
        let pattern = Pattern::try_from("a|b+".to_owned()).unwrap();
        assert_eq!(pattern.matches("bb"), Some(true));
        assert_eq!(pattern.matches("ab"), Some(false));
        assert_eq!(pattern.matches("a\n"), Some(false));
    }

    #[test]
    fn a_bad_pattern_says_what_is_wrong_in_one_line() {
        let error = Pattern::try_from("(a".to_owned()).unwrap_err();
        assert_eq!(
            error.to_string(),
            "`(a` is not a regular expression: unclosed group"
        );
    }

    #[test]
    fn a_path_pattern_that_could_not_work_is_refused() {
        for good in ["*.pem", "!.env", "~/key", "../key", "\\#notes"] {
            assert!(check_path_pattern(good).is_ok(), "{good}");
        }
        for bad in ["", "!", "#notes", "~/*.pem", "!../key", "[a"] {
            assert!(check_path_pattern(bad).is_err(), "{bad}");
        }
    }
}
