//! What a call asks for. Every kind of tool lowers to this.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::paths::normalize;
use super::script::Reading;
use super::{FileTask, NetworkGrant, Profile};

pub const MAX_STAGES: usize = 64;
pub const NULL_DEVICE: &str = "/dev/null";
/// The kernel's usual bound on all of a command's arguments.
pub const MAX_ARGV_BYTES: usize = 2 << 20;

/// The kernel takes 128 KiB for one argument, its terminator included.
pub const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
/// Runs a script that has been cut into several arguments.
const JOIN_AND_RUN: &str = r#"IFS=; eval "IFS=$' \t\n'; set --; $*""#;

/// What one word takes of `MAX_ARGV_BYTES`: its text, its terminator and a pointer to it.
pub fn argument_size(word: &str) -> usize {
    word.len() + 1 + 8
}

/// A call with no shell syntax left in it, but for a stage's script.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Where the call starts.
    pub directory: PathBuf,
    /// Redirections stay below that. Otherwise only the sandbox binds them.
    pub is_contained: bool,
    /// Grants for this call alone, if the person agrees.
    pub requests: Vec<GrantRequest>,
    pub steps: Vec<Step>,
    /// For the first stage.
    pub stdin: Option<Bytes>,
    pub timeout: Option<Duration>,
    pub background: bool,
    pub keep_stdin: bool,
    /// Its streams are one terminal.
    pub has_terminal: bool,
    /// The host has turned out to have no supervisor.
    pub lacks_supervisor: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GrantRequest {
    Net(NetworkGrant),
    Read(PathBuf),
    Write(PathBuf),
}

impl std::fmt::Display for GrantRequest {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Net(grant) => write!(out, "net:{grant}"),
            Self::Read(path) => write!(out, "read:{}", path.display()),
            Self::Write(path) => write!(out, "write:{}", path.display()),
        }
    }
}

/// One pipeline. With no stages it is a `cd`, which ends the call if its folder cannot be entered.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub when: When,
    pub directory: PathBuf,
    pub stages: Vec<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Always,
    AfterSuccess,
    AfterFailure,
}

/// One command of a pipeline.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stage {
    pub argv: Vec<String>,
    /// From `NAME=value` before the program.
    pub env: Vec<(String, String)>,
    /// Applied in order, as a shell does.
    pub redirects: Vec<Redirect>,
    pub globs: Vec<Glob>,
    /// The program is bash, and runs this.
    pub script: Option<String>,
    /// No program starts. The cell does this itself.
    pub file_task: Option<FileTask>,
}

impl Stage {
    pub fn of_script(script: String) -> Self {
        Self {
            argv: vec!["bash".into()],
            script: Some(script),
            ..Self::default()
        }
    }

    /// With its script, if it has one.
    pub fn whole_argv(&self) -> Cow<'_, [String]> {
        let Some(mut script) = self.script.as_deref() else {
            return self.argv[..].into();
        };
        let mut argv = Vec::from(["bash", "--norc", "-c"].map(String::from));
        if script.len() > MAX_ARGUMENT_BYTES {
            argv.extend([JOIN_AND_RUN.into(), "bash".into()]);
        }
        while !script.is_empty() {
            let (piece, rest) = script.split_at(script.floor_char_boundary(MAX_ARGUMENT_BYTES));
            argv.push(piece.into());
            script = rest;
        }
        argv.into()
    }
}

/// A pattern in a command, as it was expanded so that the call could be judged.
#[derive(Clone, Debug, PartialEq)]
pub struct Glob {
    pub pattern: String,
    pub matches: Vec<String>,
    /// What it could see. A command that needs approval does not have its own grants yet.
    pub profile: Arc<Profile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// In the order of every `[T; 2]` that has one item for each stream.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Stdout => Self::Stderr,
            Self::Stderr => Self::Stdout,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Redirect {
    Input(String),
    /// A here-document.
    Text(String),
    Output {
        stream: Stream,
        path: String,
        append: bool,
    },
    /// Sends this stream to wherever the other one goes.
    Join(Stream),
}

impl Redirect {
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Input(path) | Self::Output { path, .. } => Some(path),
            Self::Text(_) | Self::Join(_) => None,
        }
    }

    pub fn operator(&self) -> &'static str {
        match self {
            Self::Input(_) => "<",
            Self::Text(_) => "<<",
            Self::Output {
                stream: Stream::Stdout,
                append: false,
                ..
            } => ">",
            Self::Output {
                stream: Stream::Stdout,
                append: true,
                ..
            } => ">>",
            Self::Output {
                stream: Stream::Stderr,
                append: false,
                ..
            } => "2>",
            Self::Output {
                stream: Stream::Stderr,
                append: true,
                ..
            } => "2>>",
            Self::Join(Stream::Stdout) => ">&2",
            Self::Join(Stream::Stderr) => "2>&1",
        }
    }
}

impl Step {
    /// The folder that a redirection must stay below, and its path from there. `None` if it
    /// plainly leaves.
    pub fn contain(&self, call_directory: &Path, target: &str) -> Option<(PathBuf, PathBuf)> {
        let full = self.directory.join(target);
        let contained_in = |base: &Path| {
            let rest = full.strip_prefix(base).ok()?;
            let stays_inside = normalize(&full).starts_with(normalize(base));
            stays_inside.then(|| (base.into(), rest.into()))
        };
        contained_in(call_directory).or_else(|| contained_in(&self.directory))
    }
}

impl Plan {
    pub fn single(argv: Vec<String>, directory: PathBuf) -> Self {
        let stages = vec![Stage {
            argv,
            ..Stage::default()
        }];
        let steps = vec![Step {
            when: When::Always,
            directory: directory.clone(),
            stages,
        }];
        Self {
            directory,
            steps,
            ..Self::default()
        }
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.steps.iter().flat_map(|step| &step.stages)
    }

    pub fn is_file_task(&self) -> bool {
        self.stages().any(|stage| stage.file_task.is_some())
    }

    /// Each stage, with the folder that it runs in.
    pub fn commands(&self) -> impl Iterator<Item = (&Stage, &Path)> {
        self.steps
            .iter()
            .flat_map(|step| step.stages.iter().map(|stage| (stage, &*step.directory)))
    }

    /// The whole call as one list of words, operators included. A here-document's text is left out,
    /// and of a script all but its commands.
    pub fn words(&self) -> Vec<String> {
        self.render(str::to_owned, |text| format!("({} bytes)", text.len()))
    }

    /// Like `words`, with `word` applied to all but the operators, and `text` to here-documents.
    pub fn render(
        &self,
        word: impl Fn(&str) -> String,
        text: impl Fn(&str) -> String,
    ) -> Vec<String> {
        let mut words: Vec<String> = Vec::new();
        for step in &self.steps {
            let joint = match step.when {
                When::Always => ";",
                When::AfterSuccess => "&&",
                When::AfterFailure => "||",
            };
            if !words.is_empty() {
                words.push(joint.into());
            }
            if step.stages.is_empty() {
                words.extend(["cd".into(), word(&step.directory.to_string_lossy())]);
            }
            for (index, stage) in step.stages.iter().enumerate() {
                if index > 0 {
                    words.push("|".into());
                }
                words.extend(
                    stage
                        .env
                        .iter()
                        .map(|(name, value)| format!("{name}={}", word(value))),
                );
                words.extend(stage.argv.iter().map(|each| word(each)));
                if let Some(script) = &stage.script {
                    words.push("-c".into());
                    let commands = Reading::of_script(script, &step.directory).commands;
                    let commands = commands
                        .iter()
                        .map(|command| command.argv.iter().map(|each| word(each)).collect());
                    words.extend(commands.collect::<Vec<Vec<_>>>().join(&";".to_owned()));
                }
                for redirect in &stage.redirects {
                    words.push(redirect.operator().into());
                    words.extend(match redirect {
                        Redirect::Text(input) => Some(text(input)),
                        other => other.path().map(&word),
                    });
                }
            }
        }
        words
    }

    /// Roughly the memory that this plan holds while it waits.
    pub fn weight(&self) -> usize {
        let texts =
            self.stages()
                .flat_map(|stage| &stage.redirects)
                .map(|redirect| match redirect {
                    Redirect::Text(text) => text.len(),
                    _ => 0,
                });
        self.stdin.as_ref().map_or(0, Bytes::len) + texts.sum::<usize>() + self.argv_bytes()
    }

    pub fn argv_bytes(&self) -> usize {
        self.stages()
            .flat_map(|stage| stage.argv.iter().chain(&stage.script))
            .map(|word| argument_size(word))
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirection_may_climb_from_a_cd_but_not_out_of_the_call() {
        let step = Step {
            when: When::Always,
            directory: "/work/sub".into(),
            stages: Vec::new(),
        };
        let contain = |target| step.contain("/work".as_ref(), target);
        assert_eq!(
            contain("../out"),
            Some(("/work".into(), "sub/../out".into()))
        );
        assert_eq!(contain("../../out"), None);
        assert_eq!(contain("/etc/passwd"), None);
    }

    #[test]
    fn the_words_of_a_call_leave_a_here_document_out() {
        let mut plan = Plan::single(vec!["cat".into()], "/".into());
        plan.steps[0].stages[0]
            .redirects
            .push(Redirect::Text("secret".into()));
        assert_eq!(plan.words(), ["cat", "<<", "(6 bytes)"]);
    }
}
