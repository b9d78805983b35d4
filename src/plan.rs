//! What a call asks for. Every kind of tool lowers to this.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;

pub const MAX_STAGES: usize = 64;
/// The kernel's usual bound on all of a command's arguments.
pub const MAX_ARGV_BYTES: usize = 2 << 20;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Where the call starts. Redirections stay below it.
    pub directory: PathBuf,
    pub steps: Vec<Step>,
    /// For the first stage.
    pub stdin: Option<Bytes>,
    pub timeout: Option<Duration>,
    pub background: bool,
    pub keep_stdin: bool,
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stage {
    pub argv: Vec<String>,
    /// From `NAME=value` before the program.
    pub env: Vec<(String, String)>,
    /// Applied in order, as a shell does.
    pub redirects: Vec<Redirect>,
    /// Each glob in `argv`, and what it matched when the call was judged.
    pub globs: Vec<(String, Vec<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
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
            Self::Output { stream: Stream::Stdout, append: false, .. } => ">",
            Self::Output { stream: Stream::Stdout, append: true, .. } => ">>",
            Self::Output { stream: Stream::Stderr, append: false, .. } => "2>",
            Self::Output { stream: Stream::Stderr, append: true, .. } => "2>>",
            Self::Join(Stream::Stdout) => ">&2",
            Self::Join(Stream::Stderr) => "2>&1",
        }
    }
}

impl Step {
    /// The folder that a redirection must stay below, and its path from there. `None` if it plainly leaves.
    pub fn contain(&self, call_directory: &std::path::Path, target: &str) -> Option<(PathBuf, PathBuf)> {
        let full = self.directory.join(target);
        let contained_in = |base: &std::path::Path| {
            let rest = full.strip_prefix(base).ok()?;
            crate::paths::normalize(&full)
                .starts_with(crate::paths::normalize(base))
                .then(|| (base.into(), rest.into()))
        };
        contained_in(call_directory).or_else(|| contained_in(&self.directory))
    }
}

impl Plan {
    pub fn single(argv: Vec<String>, directory: PathBuf) -> Self {
        let stages = vec![Stage { argv, ..Stage::default() }];
        let steps = vec![Step { when: When::Always, directory: directory.clone(), stages }];
        Self { directory, steps, ..Self::default() }
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.steps.iter().flat_map(|step| &step.stages)
    }

    /// The whole call as one list of words, operators included. A here-document's text is left out.
    pub fn words(&self) -> Vec<String> {
        self.render(str::to_owned, |text| format!("({} bytes)", text.len()))
    }

    /// Like `words`, with `word` applied to all but the operators, and `text` to here-documents.
    pub fn render(&self, word: impl Fn(&str) -> String, text: impl Fn(&str) -> String) -> Vec<String> {
        let mut words: Vec<String> = Vec::new();
        for step in &self.steps {
            let joint = match step.when {
                When::Always => ";",
                When::AfterSuccess => "&&",
                When::AfterFailure => "||",
            };
            words.extend((!words.is_empty()).then(|| joint.into()));
            if step.stages.is_empty() {
                words.extend(["cd".into(), word(&step.directory.to_string_lossy())]);
            }
            for (index, stage) in step.stages.iter().enumerate() {
                words.extend((index > 0).then(|| "|".into()));
                words.extend(stage.env.iter().map(|(name, value)| format!("{name}={}", word(value))));
                words.extend(stage.argv.iter().map(|each| word(each)));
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
        let texts = self.stages().flat_map(|stage| &stage.redirects).map(|redirect| match redirect {
            Redirect::Text(text) => text.len(),
            _ => 0,
        });
        let arguments = self.stages().flat_map(|stage| &stage.argv).map(String::len);
        self.stdin.as_ref().map_or(0, Bytes::len) + texts.chain(arguments).sum::<usize>()
    }
}
