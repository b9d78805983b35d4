//! `--tool` blocks. Each becomes the same value as a `[tools.NAME]` table.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::{
    Config, ConfigError, Layer, Limits, MAX_SAFE_INTEGER, Rate, Size, Source, Span, Tasks, Tool,
    ToolPaths, Words, read_text,
};
use crate::model::text;
use crate::sys::user;

pub const TOOL_FLAG: &str = "--tool";
const REPEATABLE: [&str; 4] = [
    "--fs-path-field",
    "--fs-root",
    "--fs-deny-path",
    "--dash-field",
];
const SINGLE: [&str; 11] = [
    "--name",
    "--description",
    "--input-schema",
    "--process-timeout-ms",
    "--process-output-limit-bytes",
    "--process-max-concurrency",
    "--process-rate-limit-count",
    "--process-rate-limit-window-ms",
    "--task-store-dir",
    "--task-ttl-ms",
    "--task-poll-interval-ms",
];

#[derive(Debug, thiserror::Error)]
enum BlockError {
    #[error("`--name` is required")]
    NoName,
    #[error("the name `{0}` is used twice; give each tool its own")]
    RepeatedName(String),
    #[error(
        "`{flag}` is no tool option; did you mean `{nearest}`? Other options go before the first \
         `--tool`"
    )]
    UnknownFlag { flag: String, nearest: &'static str },
    #[error("`{0}` is given twice; keep one")]
    RepeatedFlag(String),
    #[error("`{0}` needs a value")]
    NoValue(String),
    #[error("`--exec PROGRAM` is required, as the last option of a tool")]
    NoExec,
    #[error("`{flag}` takes a positive integer of at most {most}, not `{text}`")]
    BadNumber {
        flag: &'static str,
        most: u64,
        text: String,
    },
    #[error(
        "`--process-rate-limit-count` and `--process-rate-limit-window-ms` must be given together"
    )]
    HalfARate,
    #[error("`--task-ttl-ms` and `--task-poll-interval-ms` need `--task-store-dir`")]
    NoTaskStore,
    #[error(transparent)]
    SchemaFile(#[from] ConfigError),
    #[error("`--input-schema` is not a JSON object: {0}")]
    BadSchema(#[from] serde_json::Error),
}

#[derive(Default)]
pub struct ToolBlocks {
    pub layer: Option<Layer>,
    pub schema_files: Vec<PathBuf>,
}

/// One block's options with their values, and what follows its `--exec`.
struct Block<'a> {
    options: Vec<(&'a str, &'a str)>,
    exec: &'a [String],
}

/// `words` is empty, or starts with `--tool`.
pub fn parse(words: &[String], base: &Path) -> Result<ToolBlocks, ConfigError> {
    let mut config = Config::default();
    let mut schema_files = Vec::new();
    for (number, words) in (1..).zip(words.split(|word| word == TOOL_FLAG).skip(1)) {
        let fail = |error: BlockError| {
            ConfigError::new(format!("{TOOL_FLAG} number {number}"), error.to_string())
        };
        let block = Block::split(words).map_err(fail)?;
        let name = block
            .one("--name")
            .ok_or_else(|| fail(BlockError::NoName))?;
        schema_files.extend(
            block
                .one("--input-schema")
                .and_then(|schema| schema.strip_prefix('@'))
                .map(PathBuf::from),
        );
        if config
            .tools
            .0
            .insert(name.into(), block.tool(base).map_err(fail)?)
            .is_some()
        {
            return Err(fail(BlockError::RepeatedName(name.into())));
        }
    }
    let layer = (!words.is_empty())
        .then(|| Layer::new(Source::named(TOOL_FLAG), config, base))
        .transpose()?;
    Ok(ToolBlocks {
        layer,
        schema_files,
    })
}

impl<'a> Block<'a> {
    fn split(mut words: &'a [String]) -> Result<Self, BlockError> {
        let mut options: Vec<(&str, &str)> = Vec::new();
        loop {
            let known = || REPEATABLE.into_iter().chain(SINGLE).chain(["--exec"]);
            match words {
                [flag, exec @ ..] if flag == "--exec" && !exec.is_empty() => {
                    return Ok(Self { options, exec });
                }
                [flag, ..] if !known().any(|known| known == flag) => {
                    let nearest = text::nearest(flag, known()).unwrap_or_default();
                    return Err(BlockError::UnknownFlag {
                        flag: flag.clone(),
                        nearest,
                    });
                }
                [flag, ..]
                    if SINGLE.contains(&flag.as_str())
                        && options.iter().any(|(given, _)| given == flag) =>
                {
                    return Err(BlockError::RepeatedFlag(flag.clone()));
                }
                [flag, value, rest @ ..] => {
                    options.push((flag, value));
                    words = rest;
                }
                [flag] => return Err(BlockError::NoValue(flag.clone())),
                [] => return Err(BlockError::NoExec),
            }
        }
    }

    fn all<T: From<&'a str>>(&self, flag: &str) -> Vec<T> {
        self.options
            .iter()
            .filter(|(given, _)| *given == flag)
            .map(|(_, value)| (*value).into())
            .collect()
    }

    fn one(&self, flag: &str) -> Option<&'a str> {
        self.all(flag).pop()
    }

    fn number(&self, flag: &'static str) -> Result<Option<NonZeroU64>, BlockError> {
        let most = if flag.ends_with("-ms") {
            MAX_SAFE_INTEGER
        } else {
            u64::MAX
        };
        let parse = |text: &str| {
            text.parse()
                .ok()
                .filter(|number: &NonZeroU64| number.get() <= most)
        };
        let bad = |text: &str| BlockError::BadNumber {
            flag,
            most,
            text: text.into(),
        };
        self.one(flag)
            .map(|text| parse(text).ok_or_else(|| bad(text)))
            .transpose()
    }

    fn span(&self, flag: &'static str) -> Result<Option<Span>, BlockError> {
        Ok(self
            .number(flag)?
            .map(|millis| Span(Duration::from_millis(millis.get()))))
    }

    fn tool(&self, base: &Path) -> Result<Tool, BlockError> {
        Ok(Tool {
            exec: self.exec.iter().cloned().map(Words::One).collect(),
            description: self.one("--description").map(String::from),
            input_schema: self
                .one("--input-schema")
                .map(|given| schema(given, base))
                .transpose()?,
            dash_fields: self.all("--dash-field"),
            paths: ToolPaths {
                fields: self.all("--fs-path-field"),
                roots: self.all("--fs-root"),
                deny: self.all("--fs-deny-path"),
            },
            limits: Limits {
                timeout: self.span("--process-timeout-ms")?,
                output: self
                    .number("--process-output-limit-bytes")?
                    .map(|bytes| Size(bytes.get())),
                concurrency: self.number("--process-max-concurrency")?,
                rate: self.rate()?,
                ..Limits::default()
            },
            tasks: self.tasks()?,
            ..Tool::default()
        })
    }

    fn rate(&self) -> Result<Option<Rate>, BlockError> {
        match (
            self.number("--process-rate-limit-count")?,
            self.span("--process-rate-limit-window-ms")?,
        ) {
            (Some(count), Some(window)) => Ok(Some(Rate { count, window })),
            (None, None) => Ok(None),
            _ => Err(BlockError::HalfARate),
        }
    }

    fn tasks(&self) -> Result<Option<Tasks>, BlockError> {
        let ttl = self.span("--task-ttl-ms")?;
        let poll_interval = self.span("--task-poll-interval-ms")?;
        match self.one("--task-store-dir") {
            Some(store) => Ok(Some(Tasks {
                store: Some(store.into()),
                ttl,
                poll_interval,
            })),
            None if ttl.or(poll_interval).is_some() => Err(BlockError::NoTaskStore),
            None => Ok(None),
        }
    }
}

fn schema(
    given: &str,
    base: &Path,
) -> Result<serde_json::Map<String, serde_json::Value>, BlockError> {
    let text = match given.strip_prefix('@') {
        Some(file) => read_text(&user::absolute(base, file.as_ref()))?,
        None => given.into(),
    };
    Ok(serde_json::from_str(&text)?)
}
