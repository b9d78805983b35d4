//! The text that a layer came from, and errors that point into it.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;

use super::walk;
use crate::model::text;

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Toml,
    Yaml,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        match path
            .extension()
            .and_then(|extension| extension.to_str())
            .map(str::to_lowercase)
            .as_deref()
        {
            Some("yaml" | "yml") => Self::Yaml,
            _ => Self::Toml,
        }
    }
}

/// A file, a preset, a variable or a flag. Only the first two have text.
#[derive(Debug, Default)]
pub struct Source {
    pub name: String,
    pub text: String,
    pub format: Format,
    pub is_preset: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub place: String,
    pub message: String,
    /// The line at fault, with its number.
    pub line: Option<(usize, String)>,
}

impl ConfigError {
    pub fn new(place: impl fmt::Display, message: impl Into<String>) -> Self {
        Self {
            place: place.to_string(),
            message: message.into(),
            line: None,
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.line {
            Some((number, _)) => write!(out, "{}:{number}: {}", self.place, self.message),
            None => write!(out, "{}: {}", self.place, self.message),
        }
    }
}

impl std::error::Error for ConfigError {}

/// Reads a small text file that a person saved. It does not wait on a FIFO in the file's place.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    use std::os::unix::fs::OpenOptionsExt;
    let fail = |why: String| ConfigError::new(path.display(), why);
    let mut content = String::new();
    let file = std::fs::File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path);
    match file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut content)) {
        Ok(length) if length as u64 > MAX_FILE_BYTES => {
            Err(fail("the file is larger than 4 MiB".into()))
        }
        Ok(_) => Ok(content.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => Err(fail(
            "the file is not UTF-8; save it with that encoding".into(),
        )),
        Err(error) => Err(fail(format!("cannot be read: {}", text::cause(&error)))),
    }
}

impl Source {
    pub fn named(name: impl Into<String>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            ..Self::default()
        })
    }

    pub fn file(path: &Path, text: String) -> Arc<Self> {
        Arc::new(Self {
            name: path.display().to_string(),
            text,
            format: Format::of(path),
            is_preset: false,
        })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        let parsed = match self.format {
            Format::Toml => toml::from_str(&self.text).map_err(|error| self.toml_fault(&error)),
            Format::Yaml => walk::bound_size(serde_yaml::Deserializer::from_str(&self.text))
                .and_then(|()| serde_yaml::from_str(&self.text))
                .map_err(|error| yaml_fault(&error)),
        };
        parsed.map_err(|(line, message)| {
            let odd_space = line.and_then(|number| self.odd_space_on(number));
            let message = with_nearest_key(message) + &odd_space.unwrap_or_default();
            self.error_on(line, message)
        })
    }

    fn text_of_line(&self, number: usize) -> &str {
        self.text
            .lines()
            .nth(number.saturating_sub(1))
            .unwrap_or_default()
    }

    /// Advice on white space that looks like a plain space and is none.
    fn odd_space_on(&self, number: usize) -> Option<String> {
        let line = self.text_of_line(number);
        if self.format == Format::Yaml && line.trim_start_matches(' ').starts_with('\t') {
            return Some("; the line is indented with a tab, and YAML takes only spaces".into());
        }
        let odd = line
            .chars()
            .find(|each| each.is_whitespace() && !each.is_ascii())?;
        let code = u32::from(odd);
        Some(format!(
            "; the line holds U+{code:04X}, so type a plain space in its place"
        ))
    }

    fn toml_fault(&self, error: &toml::de::Error) -> (Option<usize>, String) {
        let newlines = |end: usize| {
            self.text
                .bytes()
                .take(end)
                .filter(|byte| *byte == b'\n')
                .count()
        };
        (
            error.span().map(|span| newlines(span.start) + 1),
            error.message().trim().replace('\n', "; "),
        )
    }

    /// The line of the value at `keys`, where a number indexes a list.
    fn line_of(&self, keys: &[&str]) -> Option<usize> {
        match self.format {
            Format::Toml => {
                self.toml_fault(&walk::fail_at(
                    toml::Deserializer::parse(&self.text).ok()?,
                    keys,
                )?)
                .0
            }
            Format::Yaml => {
                yaml_fault(&walk::fail_at(
                    serde_yaml::Deserializer::from_str(&self.text),
                    keys,
                )?)
                .0
            }
        }
    }

    /// An error at the value under `keys`, or at the closest enclosing one that is written down.
    pub fn error_at(&self, keys: &[&str], message: impl Into<String>) -> ConfigError {
        let line = (1..=keys.len())
            .rev()
            .find_map(|depth| self.line_of(&keys[..depth]));
        self.error_on(line, message.into())
    }

    fn error_on(&self, line: Option<usize>, message: String) -> ConfigError {
        let content = |number| self.text_of_line(number);
        let line = line.map(|number| (number, text::clip(content(number), 200).into_owned()));
        ConfigError {
            place: self.name.clone(),
            message,
            line,
        }
    }
}

fn yaml_fault(error: &serde_yaml::Error) -> (Option<usize>, String) {
    let report = error.to_string();
    let message = report.split(" at line ").next().unwrap_or_default();
    (
        error.location().map(|location| location.line()),
        message.to_owned(),
    )
}

/// Adds a suggestion to serde's "unknown field `x`, expected one of `a`, `b`".
pub fn with_nearest_key(message: String) -> String {
    if !message.contains("unknown field") && !message.contains("unknown variant") {
        return message;
    }
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted
        .next()
        .and_then(|unknown| text::nearest(unknown, quoted))
    {
        Some(nearest) => format!("{message}; did you mean `{nearest}`?"),
        None => message,
    }
}

/// Where a rule or a tool was written. It plays no part in comparing them.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    source: Arc<Source>,
    table: &'static str,
    key: String,
    /// Finding a line parses the source again, so it waits until someone asks.
    line: OnceLock<Option<usize>>,
}

impl Origin {
    pub fn new(source: &Arc<Source>, table: &'static str, key: impl ToString) -> Self {
        Self {
            source: source.clone(),
            table,
            key: key.to_string(),
            line: OnceLock::new(),
        }
    }

    pub fn layer(&self) -> &str {
        &self.source.name
    }

    pub fn is_preset(&self) -> bool {
        self.source.is_preset
    }

    pub fn error(&self, field: &str, message: impl Into<String>) -> ConfigError {
        self.source
            .error_at(&[self.table, &self.key, field], message)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self
            .line
            .get_or_init(|| self.source.line_of(&[self.table, &self.key]))
        {
            Some(line) => write!(out, "{}:{line}", self.source.name),
            None => out.write_str(&self.source.name),
        }
    }
}

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
