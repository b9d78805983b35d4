//! Why the policy lets nothing of a call start.

use std::path::PathBuf;

use super::judge::{MAX_PIPELINE, MAX_REDIRECTS};
use crate::config::Decision;
use crate::model::plan::MAX_STAGES;
use crate::model::text::quote;
use crate::model::{Failure, Outcome};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{explanation}")]
    Command {
        argv: Vec<String>,
        rule: String,
        explanation: String,
        /// What the deciding rule or guard gives as its reason.
        reason: Option<String>,
    },
    #[error("The tool `{name}` is denied ({origin}).")]
    Tool {
        name: String,
        origin: String,
        rule: String,
    },
    #[error(
        "A call holds at most {MAX_STAGES} commands, and a pipeline {MAX_PIPELINE}. Split it up."
    )]
    TooManyCommands,
    #[error(
        "An argument must be under 128 KiB, and a call's arguments hold at most 2 MiB. Pass long \
         text as `stdin`."
    )]
    ArgumentTooLong,
    #[error("An argument cannot hold a NUL character. Pass such data as `stdin`.")]
    NulInArgument,
    #[error("A command takes at most {MAX_REDIRECTS} redirections.")]
    TooManyRedirects,
    #[error(
        "Redirections stay under the call's directory, {}, and {} is outside it.",
        quote(.directory),
        quote(.target)
    )]
    RedirectOutside { directory: PathBuf, target: String },
    #[error("A call cannot set {}. Leave it out.", quote(.0))]
    VariableBarred(String),
    #[error("{} is not in `env.pass`, so a call cannot set it. Leave it out.", quote(.0))]
    VariableNotPassed(String),
    #[error(
        "{} failed to start: it is not on the commands' PATH ({path}). `env.extra_path` adds a \
         folder, and `env.path` (MCP_SHELL_SAFE_PATH) replaces the list.{}",
        quote(.program),
        if *.has_redirects { " Nothing ran, and redirection targets are intact." } else { "" }
    )]
    ProgramMissing {
        program: String,
        path: String,
        has_redirects: bool,
        /// What the call would get if the program were there.
        decision: Decision,
    },
    #[error("{} failed to start: there is no such program on the server's PATH.", quote(.0))]
    ToolProgramMissing(String),
    #[error("This call needs approval, and is too long for a person to check. Shorten it.")]
    TooLongToAsk,
    #[error("The policy no longer has `commands.shell`, so a script cannot run.")]
    NoShell,
    #[error(
        "This script is too long or too deeply nested to read, and without a supervisor it cannot be \
         judged as it runs. Split it up."
    )]
    ScriptUnread,
    #[error("{} has a rule with `starts`, which only a supervisor can enforce, and there is none.", quote(.0))]
    StartsUnenforced(String),
    #[error("In a terminal, {} could start any program, and there is no supervisor to judge that. Leave `tty` out.", quote(.0))]
    TerminalUnguarded(String),
    #[error(
        "This policy takes no `request`. Only the owner can grant more, or set `sandbox.requests`."
    )]
    NoRequests,
    #[error(
        "The machine's own network cannot be requested. Name a host, as in \"net:example.com\"."
    )]
    RequestForHostNetwork,
    #[error("{} is the server's own, and no request opens it.", quote(.0))]
    RequestForOwnFile(PathBuf),
    #[error("{} is among the home folder's dot-files, which hold keys and logins. Only the owner can grant it, in `sandbox.read` or `sandbox.write`.", quote(.0))]
    RequestForDotFile(PathBuf),
    #[error(
        "{} is in the workspace, where a request opens nothing that is hidden, protected or read-only. Leave it out.",
        quote(.0)
    )]
    RequestInWorkspace(PathBuf),
    #[error(
        "This project's .venv uses a Python that is outside the sandbox, so uv would delete it. Add the \
         folder of that Python, which `home` in .venv/pyvenv.cfg names, to `sandbox.read` without its `bin`."
    )]
    PythonOutOfSight,
    #[error(
        "The credential `{0}` works only through the sandbox's proxy, and this command has none. Remove \
         \"host\" from its `sandbox.network`, or turn the sandbox on."
    )]
    CredentialWithoutProxy(String),
}

impl Refusal {
    /// The rule that refused the call, in a few words.
    pub fn rule(&self) -> Option<&str> {
        match self {
            Self::Command { rule, .. } | Self::Tool { rule, .. } => Some(rule),
            _ => None,
        }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Command { reason, .. } => reason.as_deref(),
            _ => None,
        }
    }

    /// The command that the policy refused.
    pub fn argv(&self) -> &[String] {
        match self {
            Self::Command { argv, .. } => argv,
            _ => &[],
        }
    }
}

impl Failure for Refusal {
    fn outcome(&self) -> Outcome {
        match self {
            Self::ProgramMissing { .. } | Self::ToolProgramMissing(_) => Outcome::ProcessError,
            _ => Outcome::Rejected,
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::Command { .. } => "Command not allowed.".into(),
            Self::RedirectOutside { .. } => "A redirection leaves the call's directory.".into(),
            Self::VariableBarred(_) | Self::VariableNotPassed(_) => {
                "A variable cannot be set.".into()
            }
            Self::ProgramMissing { .. } => "The program is not on the commands' PATH.".into(),
            Self::StartsUnenforced(_) | Self::TerminalUnguarded(_) => {
                "What it starts cannot be judged.".into()
            }
            Self::RequestForOwnFile(_)
            | Self::RequestForDotFile(_)
            | Self::RequestInWorkspace(_) => "That path cannot be requested.".into(),
            Self::Tool { .. }
            | Self::PythonOutOfSight
            | Self::CredentialWithoutProxy(_)
            | Self::NoShell
            | Self::ScriptUnread
            | Self::NoRequests
            | Self::RequestForHostNetwork
            | Self::TooManyCommands
            | Self::ArgumentTooLong
            | Self::NulInArgument
            | Self::TooManyRedirects
            | Self::ToolProgramMissing(_)
            | Self::TooLongToAsk => self.to_string(),
        }
    }
}
