//! `shell_execute`: from a client's arguments to a plan.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fields::{self, Field, Kind, field, is_unused};
use super::line;
use super::steps::Steps;
use crate::config::{Decision, bound_size};
use crate::plan::{MAX_ARGV_BYTES, MAX_STAGES, Plan, Redirect, Stage, Step, Stream, When};
use crate::policy::Snapshot;
use crate::sandbox::Sandbox;

const BOTH: &str = "Give either `command` or `line`, not both.";

pub const FIELDS: [Field; 7] = [
    field("command", Kind::List, "Program and arguments", &["argv", "args", "commands"]),
    field("line", Kind::Text, "A command line, instead of command", &["cmd", "script", "command_line"]),
    field("stdin", Kind::Text, "Text for the first command", &["input"]),
    field(
        "directory",
        Kind::Text,
        "Folder to run in",
        &["cwd", "dir", "workdir", "working_directory", "working_dir", "path"],
    ),
    field("timeout", Kind::Number, "Seconds", &["timeout_seconds"]),
    field("background", Kind::Flag, "Return a jobId at once", &["run_in_background", "is_background"]),
    field("keep_stdin", Kind::Flag, "Keep a background job's stdin open", &[]),
];

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Arguments {
    command: Vec<String>,
    line: Option<String>,
    stdin: Option<String>,
    directory: Option<String>,
    timeout: Option<f64>,
    background: bool,
    keep_stdin: bool,
}

pub fn seconds(seconds: Option<f64>) -> Result<Option<Duration>, String> {
    match seconds {
        Some(seconds) if seconds <= 0.0 => Err("`timeout` must be above zero. Leave it out for the default.".into()),
        // Longer ones are clamped anyway.
        _ => Ok(seconds.map(|seconds| Duration::from_millis((seconds.min(1e9) * 1000.0).ceil() as u64))),
    }
}

/// Something to audit for a call whose arguments cannot be understood.
pub fn rough_words(arguments: &Map<String, Value>) -> Vec<String> {
    match ["command", "line"].iter().find_map(|name| arguments.get(*name).filter(|value| !is_unused(value))) {
        Some(Value::Array(words)) => words.iter().take(300).filter_map(Value::as_str).map(String::from).collect(),
        // What follows may be a here-document, which is input.
        Some(Value::String(line)) => {
            let start = crate::text::clip(line, 4096);
            let start = start.split("<<").next().unwrap_or_default();
            let as_list = start.trim_start().strip_prefix('[').map(|items| items.replace([',', ']'], " "));
            shlex::split(as_list.as_deref().unwrap_or(start)).unwrap_or_else(|| vec![start.into()])
        }
        _ => Vec::new(),
    }
}

impl Arguments {
    pub fn decode(mut arguments: Map<String, Value>) -> Result<Self, String> {
        if let Some(text) = arguments.get("command").and_then(Value::as_str).filter(|text| !text.is_empty()) {
            let has_line = arguments.get("line").is_some_and(|line| !is_unused(line) && line != text);
            match bound_size(&mut serde_json::Deserializer::from_str(text)).and_then(|()| serde_json::from_str(text)) {
                Ok(list) => arguments["command"] = Value::Array(list),
                Err(_) if has_line => return Err(BOTH.into()),
                Err(_) => {
                    let line = arguments["command"].take();
                    arguments.insert("line".into(), line);
                }
            }
        }
        fields::decode(&FIELDS, arguments)
    }

    pub async fn lower(self, snapshot: &Snapshot, sandbox: &Sandbox) -> Result<Plan, String> {
        let directory = match &self.directory {
            Some(given) if given.len() > 4096 || given.contains('\0') => {
                return Err("`directory` is not a valid path.".into());
            }
            Some(given) => crate::paths::absolute(&snapshot.start_directory, given.as_ref()),
            None => snapshot.start_directory.clone(),
        };
        if self.keep_stdin && !self.background {
            return Err(r#"`keep_stdin` is for jobs. Add "background": true, or pass the input as `stdin`."#.into());
        }
        let steps = match (self.command.is_empty(), &self.line) {
            (true, Some(text)) => expand(line::parse(text)?, &directory, snapshot, sandbox).await?,
            (false, None) => split(self.command, &directory)?,
            (false, Some(_)) => return Err(BOTH.into()),
            (true, None) => {
                return Err(r#"Give `command` or `line`, as in {"command":["ls","-la"]} or {"line":"ls -la"}."#.into());
            }
        };
        let (stdin, timeout) = (self.stdin.map(Into::into), seconds(self.timeout)?);
        Ok(Plan { directory, steps, stdin, timeout, background: self.background, keep_stdin: self.keep_stdin })
    }
}

/// Cuts an argv, which must not be empty, at its operators.
pub fn split(words: Vec<String>, directory: &Path) -> Result<Vec<Step>, String> {
    if words[0].trim().split('/').next().is_some_and(|start| start.contains(char::is_whitespace)) {
        let call = json!({ "line": words.join(" ") });
        return Err(format!(
            "Each item of `command` is one word. For a command line, use `line`{}",
            fields::corrected(&call)
        ));
    }
    let mut steps = Steps::new(directory);
    let (mut when, mut stages, mut stage) = (When::Always, Vec::new(), Stage::default());
    let mut words = words.into_iter();
    // The judge refuses a plan that is longer than this, so the rest need not be built.
    while steps.steps.len() <= MAX_STAGES {
        let word = words.next();
        let mut target =
            || words.next().ok_or_else(|| format!("`{}` needs a file after it.", word.as_deref().unwrap_or_default()));
        let output = |stream, append, path| Redirect::Output { stream, path, append };
        match word.as_deref() {
            Some("<") => stage.redirects.push(Redirect::Input(target()?)),
            Some(operator @ (">" | ">>")) => stage.redirects.push(output(Stream::Stdout, operator == ">>", target()?)),
            Some(operator @ ("2>" | "2>>")) => {
                stage.redirects.push(output(Stream::Stderr, operator == "2>>", target()?))
            }
            Some("2>&1") => stage.redirects.push(Redirect::Join(Stream::Stderr)),
            joint @ (None | Some("|" | "&&" | "||")) => {
                let program = stage.argv.first_mut().filter(|program| !program.trim().is_empty());
                let program =
                    program.ok_or("A command is empty. To pass a lone operator as data, quote it in `line`.")?;
                *program = program.trim().into();
                stages.push(std::mem::take(&mut stage));
                if joint != Some("|") {
                    steps.push(when, std::mem::take(&mut stages))?;
                    when = if joint == Some("&&") { When::AfterSuccess } else { When::AfterFailure };
                }
                if joint.is_none() {
                    break;
                }
            }
            Some(_) => stage.argv.extend(word),
        }
    }
    Ok(steps.steps)
}

/// Expands globs in the cell that the command would run in, so that they see only what it would.
async fn expand(
    pipelines: Vec<line::Pipeline>,
    directory: &Path,
    snapshot: &Snapshot,
    sandbox: &Sandbox,
) -> Result<Vec<Step>, String> {
    let (mut steps, mut expanded_bytes) = (Steps::new(directory), 0);
    for (when, commands) in pipelines {
        let mut stages = Vec::new();
        for line::Command { mut stage, patterns } in commands {
            let literal = std::mem::take(&mut stage.argv);
            let mut context = None;
            for (word, pattern) in literal.iter().zip(patterns) {
                let Some(pattern) = pattern else {
                    stage.argv.push(word.clone());
                    continue;
                };
                let context = context.get_or_insert_with(|| match snapshot.rule_on(&literal, &steps.directory) {
                    ruling if ruling.decision == Decision::Allow => ruling.context,
                    _ => snapshot.base_context(),
                });
                let matches = sandbox.glob(&context.profile, &steps.directory, &pattern).await?;
                expanded_bytes += matches.iter().map(String::len).sum::<usize>();
                if expanded_bytes > MAX_ARGV_BYTES {
                    return Err("The globs expand to over 2 MiB. Narrow them, or use find.".into());
                }
                stage.argv.extend(
                    matches.iter().map(|path| if path.starts_with('-') { format!("./{path}") } else { path.clone() }),
                );
                stage.argv.extend(matches.is_empty().then(|| word.clone()));
                stage.globs.push((pattern, matches));
            }
            stages.push(stage);
        }
        steps.push(when, stages)?;
    }
    Ok(steps.steps)
}
