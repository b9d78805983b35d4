//! Why a call that was permitted did not run to its end.

use std::io;
use std::time::Duration;

use crate::model::text::{cause, quote};
use crate::model::{Failure, Outcome};
use crate::sandbox::{OpenError, SandboxError};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("The command timed out after {}.", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error(
        "Output passed the limit of {0} bytes (`limits.output`). Narrow it with head, tail or \
         grep, or redirect it to a file."
    )]
    OutputCap(usize),
    #[error("The command was stopped on request.")]
    Stopped,
    #[error(transparent)]
    Sandbox(SandboxError),
    #[error("The command failed to start: {}.", cause(.0))]
    Io(#[from] io::Error),
    #[error(
        "The command was stopped, and its later output dropped: the user saved {} while it ran, \
         and it may have read that secret. Run it again.",
        quote(.0)
    )]
    SecretExposed(std::path::PathBuf),
    #[error("The command's cell was killed, and the command with it.")]
    CellKilled,
    #[error(
        "The earlier commands ran, and changed what {} matches. Run {} and the rest in a new call.",
        quote(.pattern),
        quote(.program)
    )]
    GlobChanged { pattern: String, program: String },
    #[error("{} cannot be opened for redirection: {}.", quote(.0), .1)]
    BadTarget(String, OpenError),
    #[error(
        "{} cannot be opened for redirection: it is protected, since the server reads its policy \
         from it.",
        quote(.0)
    )]
    TargetIsPolicy(String),
    #[error(
        "{} is also an input or an argument, so it is left intact. Write to another file.",
        quote(.0)
    )]
    TargetIsInput(String),
    #[error("Writing {} failed: {}.", quote(.0), cause(.1))]
    WritingTarget(String, io::Error),
}

impl From<SandboxError> for RunError {
    fn from(error: SandboxError) -> Self {
        match error {
            SandboxError::Stopped => Self::Stopped,
            other => Self::Sandbox(other),
        }
    }
}

impl Failure for RunError {
    fn outcome(&self) -> Outcome {
        match self {
            Self::Timeout(_) => Outcome::Timeout,
            Self::OutputCap(_) => Outcome::OutputCap,
            Self::Stopped => Outcome::Cancelled,
            Self::Sandbox(error) => error.outcome(),
            Self::Io(_) | Self::CellKilled | Self::SecretExposed(_) | Self::WritingTarget(..) => {
                Outcome::ProcessError
            }
            Self::GlobChanged { .. }
            | Self::BadTarget(..)
            | Self::TargetIsPolicy(_)
            | Self::TargetIsInput(_) => Outcome::Rejected,
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::Timeout(_) | Self::Stopped | Self::Io(_) | Self::CellKilled => self.to_string(),
            Self::SecretExposed(path) => {
                format!(
                    "It was stopped, since it may have read {} as that was saved.",
                    quote(path)
                )
            }
            Self::OutputCap(limit) => format!("Output passed the limit of {limit} bytes."),
            Self::Sandbox(error) => error.summary(),
            Self::GlobChanged { .. } => "The earlier commands changed what a glob matches.".into(),
            Self::BadTarget(_, why) => format!("A redirection was refused: {why}."),
            Self::TargetIsPolicy(_) => "A redirection was refused: it is to a policy file.".into(),
            Self::TargetIsInput(_) => "A redirection was refused: it is to an input.".into(),
            Self::WritingTarget(_, error) => {
                format!("Writing a redirection failed: {}.", cause(error))
            }
        }
    }
}
