//! `--tool` blocks. Each becomes the same value as a `[tools.NAME]` table.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::{
    Config, ConfigError, Layer, MAX_SAFE_INTEGER, Rate, Size, Source, Span, Tasks, Tool, Words, read_text,
};
use crate::text;

pub const TOOL_FLAG: &str = "--tool";
const REPEATABLE: [&str; 4] = ["--fs-path-field", "--fs-root", "--fs-deny-path", "--dash-field"];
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
    let (mut config, mut schema_files) = (Config::default(), Vec::new());
    for (number, words) in (1..).zip(words.split(|word| word == TOOL_FLAG).skip(1)) {
        let fail = |why: String| ConfigError::new(format!("{TOOL_FLAG} number {number}"), why);
        let block = Block::split(words).map_err(fail)?;
        let name = block.one("--name").ok_or_else(|| fail("`--name` is required".into()))?;
        schema_files.extend(block.one("--input-schema").and_then(|schema| schema.strip_prefix('@')).map(PathBuf::from));
        if config.tools.0.insert(name.into(), block.tool(base).map_err(fail)?).is_some() {
            return Err(fail(format!("the name `{name}` is used twice; give each tool its own")));
        }
    }
    let layer = (!words.is_empty()).then(|| Layer::new(Source::named(TOOL_FLAG), config, base)).transpose()?;
    Ok(ToolBlocks { layer, schema_files })
}

impl<'a> Block<'a> {
    fn split(mut words: &'a [String]) -> Result<Self, String> {
        let mut options: Vec<(&str, &str)> = Vec::new();
        loop {
            let known = || REPEATABLE.into_iter().chain(SINGLE).chain(["--exec"]);
            match words {
                [flag, exec @ ..] if flag == "--exec" && !exec.is_empty() => return Ok(Self { options, exec }),
                [flag, ..] if !known().any(|known| known == flag) => {
                    let nearest = text::nearest(flag, known()).unwrap_or_default();
                    return Err(format!(
                        "`{flag}` is no tool option; did you mean `{nearest}`? Other options go before the first `--tool`"
                    ));
                }
                [flag, ..] if SINGLE.contains(&flag.as_str()) && options.iter().any(|(given, _)| given == flag) => {
                    return Err(format!("`{flag}` is given twice; keep one"));
                }
                [flag, value, rest @ ..] => {
                    options.push((flag, value));
                    words = rest;
                }
                [flag] => return Err(format!("`{flag}` needs a value")),
                [] => return Err("`--exec PROGRAM` is required, as the last option of a tool".into()),
            }
        }
    }

    fn all<T: From<&'a str>>(&self, flag: &str) -> Vec<T> {
        self.options.iter().filter(|(given, _)| *given == flag).map(|(_, value)| (*value).into()).collect()
    }

    fn one(&self, flag: &str) -> Option<&'a str> {
        self.all(flag).pop()
    }

    fn number(&self, flag: &str) -> Result<Option<NonZeroU64>, String> {
        let most = if flag.ends_with("-ms") { MAX_SAFE_INTEGER } else { u64::MAX };
        let parse = |text: &str| text.parse().ok().filter(|number: &NonZeroU64| number.get() <= most);
        let bad = |text| format!("`{flag}` takes a positive integer of at most {most}, not `{text}`");
        self.one(flag).map(|text| parse(text).ok_or_else(|| bad(text))).transpose()
    }

    fn span(&self, flag: &str) -> Result<Option<Span>, String> {
        Ok(self.number(flag)?.map(|millis| Span(Duration::from_millis(millis.get()))))
    }

    fn tool(&self, base: &Path) -> Result<Tool, String> {
        let mut tool = Tool { exec: self.exec.iter().cloned().map(Words::One).collect(), ..Tool::default() };
        tool.description = self.one("--description").map(String::from);
        tool.input_schema = self.one("--input-schema").map(|given| schema(given, base)).transpose()?;
        tool.dash_fields = self.all("--dash-field");
        (tool.paths.fields, tool.paths.roots, tool.paths.deny) =
            (self.all("--fs-path-field"), self.all("--fs-root"), self.all("--fs-deny-path"));
        tool.limits.timeout = self.span("--process-timeout-ms")?;
        tool.limits.output = self.number("--process-output-limit-bytes")?.map(|bytes| Size(bytes.get()));
        tool.limits.concurrency = self.number("--process-max-concurrency")?;
        tool.limits.rate =
            match (self.number("--process-rate-limit-count")?, self.span("--process-rate-limit-window-ms")?) {
                (Some(count), Some(window)) => Some(Rate { count, window }),
                (None, None) => None,
                _ => {
                    return Err(
                        "`--process-rate-limit-count` and `--process-rate-limit-window-ms` must be given together"
                            .into(),
                    );
                }
            };
        let (ttl, poll_interval) = (self.span("--task-ttl-ms")?, self.span("--task-poll-interval-ms")?);
        tool.tasks = self.one("--task-store-dir").map(|store| Tasks { store: Some(store.into()), ttl, poll_interval });
        match tool.tasks.is_none() && ttl.or(poll_interval).is_some() {
            true => Err("`--task-ttl-ms` and `--task-poll-interval-ms` need `--task-store-dir`".into()),
            false => Ok(tool),
        }
    }
}

fn schema(given: &str, base: &Path) -> Result<serde_json::Map<String, serde_json::Value>, String> {
    let text = match given.strip_prefix('@') {
        Some(file) => read_text(&crate::paths::absolute(base, file.as_ref())).map_err(|error| error.to_string())?,
        None => given.into(),
    };
    serde_json::from_str(&text).map_err(|error| format!("`--input-schema` is not a JSON object: {error}"))
}
