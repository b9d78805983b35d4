//! `shell_execute`: from a client's arguments to a plan.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fields::{self, Field, Kind, field, is_unused};
use super::steps::Steps;
use super::{ArgumentError, line, routing};
use crate::config::{Decision, bound_size};
use crate::model::paths::MAX_PATH_BYTES;
use crate::model::plan::{
    Glob, GrantRequest, MAX_ARGV_BYTES, MAX_STAGES, Plan, Redirect, Stage, Step, Stream, When,
};
use crate::model::script::launchers;
use crate::model::{Mode, text};
use crate::policy::Snapshot;
use crate::sandbox::Sandbox;
use crate::sys::sync::blocking_if_large;
use crate::sys::user;

const MAX_REQUESTS: usize = 16;

/// The last is listed only where the policy takes it.
pub const FIELDS: [Field; 9] = [
    field(
        "command",
        Kind::List,
        "Program and arguments",
        &["argv", "args", "commands"],
    ),
    field(
        "line",
        Kind::Text,
        "A command line, instead of command",
        &["cmd", "script", "command_line"],
    ),
    field(
        "stdin",
        Kind::Text,
        "Text for the first command",
        &["input"],
    ),
    field(
        "directory",
        Kind::Text,
        "Folder to run in",
        &[
            "cwd",
            "dir",
            "workdir",
            "working_directory",
            "working_dir",
            "path",
        ],
    ),
    field("timeout", Kind::Number, "Seconds", &["timeout_seconds"]),
    field(
        "background",
        Kind::Flag,
        "Return a jobId at once",
        &["run_in_background", "is_background"],
    ),
    field(
        "keep_stdin",
        Kind::Flag,
        "Keep a background job's stdin open",
        &[],
    ),
    field(
        "tty",
        Kind::Flag,
        "Run as a job in a terminal",
        &["pty", "interactive"],
    ),
    field(
        "request",
        Kind::List,
        "Ask the user for net:HOST, read:PATH or write:PATH",
        &["requests"],
    ),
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
    tty: bool,
    request: Vec<String>,
}

fn request_of(entry: &str, directory: &Path) -> Result<GrantRequest, ArgumentError> {
    let path = |text: &str| user::absolute(directory, text.as_ref());
    let parts = entry.trim().split_once(':');
    match parts
        .filter(|(_, rest)| (1..MAX_PATH_BYTES).contains(&rest.len()) && !rest.contains('\0'))
    {
        Some(("net", host)) => host.to_owned().try_into().ok().map(GrantRequest::Net),
        Some(("read", text)) => Some(GrantRequest::Read(path(text))),
        Some(("write", text)) => Some(GrantRequest::Write(path(text))),
        _ => None,
    }
    .ok_or_else(|| ArgumentError::BadRequest(entry.into()))
}

enum Line {
    Plain(Vec<line::Pipeline>),
    Script(String),
}

fn read_line(text: String, snapshot: &Snapshot, directory: &Path) -> Result<Line, ArgumentError> {
    match line::parse(&text) {
        parsed if !snapshot.has_shell() || text.len() > line::MAX_LINE_BYTES => {
            Ok(Line::Plain(parsed?))
        }
        Ok(pipelines) if !routing::needs_bash(&pipelines, snapshot, directory) => {
            Ok(Line::Plain(pipelines))
        }
        _ => Ok(Line::Script(text)),
    }
}

/// A login shell would read `/etc/profile`, and lose the toolchains from PATH.
fn avoid_login_shells(steps: &mut [Step]) {
    for stage in steps.iter_mut().flat_map(|step| &mut step.stages) {
        if let [shell, option, _, ..] = &mut stage.argv[..]
            && launchers::is_shell(shell)
            && option == "-lc"
        {
            *option = "-c".into();
        }
    }
}

pub(super) fn timeout_of(seconds: f64) -> Result<Duration, ArgumentError> {
    if seconds <= 0.0 {
        return Err(ArgumentError::NotPositive("timeout"));
    }
    // Longer ones are clamped anyway.
    Ok(Duration::from_millis(
        (seconds.min(1e9) * 1000.0).ceil() as u64
    ))
}

/// Something to audit for a call whose arguments cannot be understood.
pub fn rough_words(arguments: &Map<String, Value>) -> Vec<String> {
    match ["command", "line"]
        .iter()
        .find_map(|name| arguments.get(*name).filter(|value| !is_unused(value)))
    {
        Some(Value::Array(words)) => words
            .iter()
            .take(300)
            .filter_map(Value::as_str)
            .map(String::from)
            .collect(),
        // What follows may be a here-document, which is input.
        Some(Value::String(line)) => {
            let start = text::clip(line, 4096);
            let start = start.split("<<").next().unwrap_or_default();
            let as_list = start
                .trim_start()
                .strip_prefix('[')
                .map(|items| items.replace([',', ']'], " "));
            shlex::split(as_list.as_deref().unwrap_or(start)).unwrap_or_else(|| vec![start.into()])
        }
        _ => Vec::new(),
    }
}

impl Arguments {
    pub fn decode(mut arguments: Map<String, Value>) -> Result<Self, ArgumentError> {
        // Some clients send `command` as one string, which holds either a JSON list or a line.
        if let Some(text) = arguments
            .get("command")
            .and_then(Value::as_str)
            .filter(|text| !text.is_empty())
        {
            let has_line = arguments
                .get("line")
                .is_some_and(|line| !is_unused(line) && line != text);
            match bound_size(&mut serde_json::Deserializer::from_str(text))
                .and_then(|()| serde_json::from_str(text))
            {
                Ok(list) => arguments["command"] = Value::Array(list),
                Err(_) if has_line => return Err(ArgumentError::CommandAndLine),
                Err(_) => {
                    let line = arguments["command"].take();
                    arguments.insert("line".into(), line);
                }
            }
        }
        fields::decode(&FIELDS, arguments)
    }

    /// Without a sandbox, globs stay as they are written.
    pub async fn into_plan(
        self,
        snapshot: &Arc<Snapshot>,
        sandbox: Option<&Sandbox>,
    ) -> Result<Plan, ArgumentError> {
        let directory = match &self.directory {
            Some(given) if given.len() > MAX_PATH_BYTES || given.contains('\0') => {
                return Err(ArgumentError::BadDirectory);
            }
            Some(given) => user::absolute(&snapshot.start_directory, given.as_ref()),
            None => snapshot.start_directory.clone(),
        };
        if self.keep_stdin && !self.background && !self.tty {
            return Err(ArgumentError::KeepStdinInForeground);
        }
        let timeout = self.timeout.map(timeout_of).transpose()?;
        if self.request.len() > MAX_REQUESTS {
            return Err(ArgumentError::TooManyRequests(MAX_REQUESTS));
        }
        let requests = self
            .request
            .iter()
            .map(|entry| request_of(entry, &directory));
        let requests = requests.collect::<Result<_, _>>()?;
        let is_contained =
            self.line.is_none() || snapshot.mode() == Mode::Off && !snapshot.has_shell();
        let mut steps = match (self.command.is_empty(), self.line) {
            (true, Some(text)) => {
                let mut expander = Expander {
                    snapshot,
                    sandbox,
                    deadline: timeout.map(|timeout| Instant::now() + timeout),
                    bytes: 0,
                };
                let (size, snapshot, start) = (text.len(), snapshot.clone(), directory.clone());
                match blocking_if_large(size, move || read_line(text, &snapshot, &start)).await? {
                    Line::Plain(pipelines) => expander.expand(pipelines, &directory).await?,
                    Line::Script(script) => vec![Step {
                        when: When::Always,
                        directory: directory.clone(),
                        stages: vec![Stage::of_script(script)],
                    }],
                }
            }
            (false, None) => split(self.command, &directory)?,
            (false, Some(_)) => return Err(ArgumentError::CommandAndLine),
            (true, None) => return Err(ArgumentError::NoCommand),
        };
        let stdin = self.stdin.map(Into::into);
        if snapshot.has_shell() {
            avoid_login_shells(&mut steps);
        }
        Ok(Plan {
            lacks_supervisor: false,
            is_contained,
            requests,
            directory,
            steps,
            stdin,
            timeout,
            background: self.background || self.tty,
            keep_stdin: self.keep_stdin || self.tty,
            has_terminal: self.tty,
        })
    }
}

/// Cuts an argv, which must not be empty, at its operators.
pub fn split(words: Vec<String>, directory: &Path) -> Result<Vec<Step>, ArgumentError> {
    if words[0]
        .trim()
        .split('/')
        .next()
        .is_some_and(|start| start.contains(char::is_whitespace))
    {
        return Err(ArgumentError::LineInCommand {
            corrected: json!({ "line": words.join(" ") }),
        });
    }
    let mut words = words.into_iter();
    let mut steps = Steps::new(directory);
    let mut when = When::Always;
    let mut stages = Vec::new();
    // The judge refuses a plan that is longer than this, so the rest need not be built.
    while steps.steps.len() <= MAX_STAGES {
        let (stage, joint) = read_stage(&mut words)?;
        stages.push(stage);
        match joint {
            Some(Joint::Pipe) => {}
            Some(Joint::Then(next)) => steps.push(
                std::mem::replace(&mut when, next),
                std::mem::take(&mut stages),
            )?,
            None => {
                steps.push(when, stages)?;
                break;
            }
        }
    }
    Ok(steps.steps)
}

/// What stands between two commands.
enum Joint {
    Pipe,
    Then(When),
}

fn read_stage(
    words: &mut impl Iterator<Item = String>,
) -> Result<(Stage, Option<Joint>), ArgumentError> {
    let mut stage = Stage::default();
    let joint = loop {
        let Some(word) = words.next() else { break None };
        let mut target = || {
            words
                .next()
                .ok_or_else(|| ArgumentError::NoTarget(word.clone()))
        };
        let mut output = |stream| {
            target().map(|path| Redirect::Output {
                stream,
                path,
                append: word.ends_with(">>"),
            })
        };
        match word.as_str() {
            "|" => break Some(Joint::Pipe),
            "&&" => break Some(Joint::Then(When::AfterSuccess)),
            "||" => break Some(Joint::Then(When::AfterFailure)),
            ">" | ">>" => stage.redirects.push(output(Stream::Stdout)?),
            "2>" | "2>>" => stage.redirects.push(output(Stream::Stderr)?),
            "2>&1" => stage.redirects.push(Redirect::Join(Stream::Stderr)),
            "<" => stage.redirects.push(Redirect::Input(target()?)),
            _ => stage.argv.push(word),
        }
    };
    let program = stage
        .argv
        .first_mut()
        .filter(|program| !program.trim().is_empty());
    let program = program.ok_or(ArgumentError::EmptyCommand)?;
    *program = program.trim().into();
    Ok((stage, joint))
}

/// Expands globs in the cell that the command would run in, so that they see only what it would.
struct Expander<'a> {
    snapshot: &'a Snapshot,
    sandbox: Option<&'a Sandbox>,
    /// When the call's own `timeout` passes.
    deadline: Option<Instant>,
    /// What all the matches so far come to.
    bytes: usize,
}

impl Expander<'_> {
    async fn expand(
        &mut self,
        pipelines: Vec<line::Pipeline>,
        directory: &Path,
    ) -> Result<Vec<Step>, ArgumentError> {
        let mut steps = Steps::new(directory);
        for (when, commands) in pipelines {
            let mut stages = Vec::new();
            for command in commands {
                stages.push(self.expand_command(command, &steps.directory).await?);
            }
            steps.push(when, stages)?;
        }
        Ok(steps.steps)
    }

    async fn expand_command(
        &mut self,
        command: line::SimpleCommand,
        directory: &Path,
    ) -> Result<Stage, ArgumentError> {
        let line::SimpleCommand {
            mut stage,
            patterns,
        } = command;
        let Some(sandbox) = self
            .sandbox
            .filter(|_| patterns.iter().any(Option::is_some))
        else {
            return Ok(stage);
        };
        let context = match self.snapshot.judge_command(&stage.argv, directory) {
            verdict if verdict.decision == Decision::Allow => verdict.context,
            _ => self.snapshot.base_context(),
        };
        for (word, pattern) in std::mem::take(&mut stage.argv).into_iter().zip(patterns) {
            let Some(pattern) = pattern else {
                stage.argv.push(word);
                continue;
            };
            let expanding = sandbox.glob(&context.profile, directory, &pattern);
            let matches = match self.deadline {
                Some(deadline) => tokio::time::timeout_at(deadline.into(), expanding)
                    .await
                    .map_err(|_| ArgumentError::GlobsTimedOut)?,
                None => expanding.await,
            }?;
            self.bytes += matches.iter().map(String::len).sum::<usize>();
            if self.bytes > MAX_ARGV_BYTES {
                return Err(ArgumentError::GlobsTooLarge);
            }
            if matches.is_empty() {
                stage.argv.push(word);
            }
            stage
                .argv
                .extend(matches.iter().map(|path| never_an_option(path)));
            stage.globs.push(Glob {
                pattern,
                matches,
                profile: context.profile.clone(),
            });
        }
        Ok(stage)
    }
}

fn never_an_option(path: &str) -> String {
    if path.starts_with('-') {
        format!("./{path}")
    } else {
        path.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_line(line: &str) -> Result<Vec<Step>, ArgumentError> {
        split(shlex::split(line).unwrap(), "/work".as_ref())
    }

    #[test]
    fn only_a_lone_operator_is_one() {
        let steps = split_line("a 'x|y' '>x' > out | b 2>&1 && c").unwrap();
        let counts: Vec<_> = steps
            .iter()
            .map(|step| (step.when, step.stages.len()))
            .collect();
        assert_eq!(counts, [(When::Always, 2), (When::AfterSuccess, 1)]);
        assert_eq!(steps[0].stages[0].argv, ["a", "x|y", ">x"]);
        assert_eq!(steps[0].stages[0].redirects[0].path(), Some("out"));
    }

    #[test]
    fn an_operator_needs_something_on_each_side() {
        assert!(matches!(
            split_line("a |"),
            Err(ArgumentError::EmptyCommand)
        ));
        assert!(matches!(split_line("a >"), Err(ArgumentError::NoTarget(_))));
    }
}
