//! The bearer tokens that HTTP callers present. Only their hashes are kept.

use std::path::Path;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::config::{ConfigError, TOKEN_VARIABLE, read_text, variable};

const MIN_TOKEN_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
enum TokenError {
    #[error("a token is printable ASCII without spaces; in a file, write `NAME TOKEN`")]
    Malformed,
    #[error(
        "a token of under {MIN_TOKEN_BYTES} characters can be guessed; make one with `openssl \
         rand -hex 32`"
    )]
    TooShort,
    #[error("this name or this token is given twice; each caller needs its own")]
    Repeated,
}

/// The name of the token that a request came with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenName(pub String);

#[derive(Debug, Default)]
pub struct Tokens(Vec<(TokenName, [u8; 32])>);

impl Tokens {
    /// The variable's token is named `default`. The file has a `NAME TOKEN` to a line. Errors never
    /// quote either.
    pub fn load(file: Option<&Path>) -> Result<Self, ConfigError> {
        let mut tokens = Self::default();
        if let Some(token) = variable(TOKEN_VARIABLE)? {
            tokens
                .add("default", &token)
                .map_err(|why| ConfigError::new(TOKEN_VARIABLE, why.to_string()))?;
        }
        if let Some(file) = file {
            let text = read_text(file)?;
            let lines = (1..)
                .zip(text.lines().map(str::trim))
                .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
            for (number, line) in lines {
                let is_separator = |c: char| c.is_whitespace() || c == '=' || c == ':';
                let (name, token) = line.split_once(is_separator).unwrap_or_default();
                let added = tokens.add(name, token.trim_start_matches(is_separator));
                added.map_err(|why| {
                    ConfigError::new(format!("{}:{number}", file.display()), why.to_string())
                })?;
            }
        }
        let fix = format!(
            "HTTP needs a bearer token, even on loopback; set {TOKEN_VARIABLE} or give \
             --token-file"
        );
        if tokens.0.is_empty() {
            Err(ConfigError::new("--http", fix))
        } else {
            Ok(tokens)
        }
    }

    fn add(&mut self, name: &str, token: &str) -> Result<(), TokenError> {
        let hash = Sha256::digest(token).into();
        if name.is_empty() || token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(TokenError::Malformed);
        }
        if token.len() < MIN_TOKEN_BYTES {
            return Err(TokenError::TooShort);
        }
        if self
            .0
            .iter()
            .any(|(other, known)| other.0 == name || *known == hash)
        {
            return Err(TokenError::Repeated);
        }
        self.0.push((TokenName(name.into()), hash));
        Ok(())
    }

    /// Compares with every token, in constant time.
    pub fn identify(&self, authorization: &str) -> Option<&TokenName> {
        let (_, token) = authorization
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
        let presented = Sha256::digest(token.trim());
        self.0.iter().fold(None, |found, (name, hash)| {
            if hash.ct_eq(&presented[..]).into() {
                Some(name)
            } else {
                found
            }
        })
    }
}
