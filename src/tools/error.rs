//! What can be wrong with the arguments of a built-in tool.

use serde_json::Value;

use super::line::LineError;
use super::steps::CdError;
use crate::changes::UndoError;
use crate::jobs::JobError;
use crate::model::text::{self, list, quote};
use crate::model::{Failure, Outcome, PatternError};
use crate::sandbox::SandboxError;

const MAX_SHOWN_CALL_BYTES: usize = 400;

#[derive(Debug, thiserror::Error)]
pub enum ArgumentError {
    #[error(
        "There is no field {}, and nothing ran. The fields are: {}.",
        quote(.name), list(.known)
    )]
    UnknownField {
        name: String,
        known: Vec<&'static str>,
    },
    #[error(
        "There is no field {}, and nothing ran. Use `{meant}`{}",
        quote(.name), then_show(.corrected)
    )]
    MisnamedField {
        name: String,
        meant: &'static str,
        corrected: Value,
    },
    #[error("`{field}` must be {wanted}.")]
    WrongType { field: &'static str, wanted: String },
    #[error("Invalid arguments: {0}.")]
    Invalid(#[from] serde_json::Error),
    #[error("`{0}` must be above zero. Leave it out for the default.")]
    NotPositive(&'static str),

    #[error(
        r#"Give `command` or `line`, as in {{"command":["ls","-la"]}} or {{"line":"ls -la"}}."#
    )]
    NoCommand,
    #[error("Give either `command` or `line`, not both.")]
    CommandAndLine,
    #[error(r#"{} is no request. Write "net:example.com", "read:/path" or "write:/path"."#, quote(.0))]
    BadRequest(String),
    #[error("`request` holds at most {0} entries.")]
    TooManyRequests(usize),
    #[error("`directory` is not a valid path.")]
    BadDirectory,
    #[error(r#"`keep_stdin` is for jobs. Add "background": true, or pass the input as `stdin`."#)]
    KeepStdinInForeground,
    #[error(
        "Each item of `command` is one word. For a command line, use `line`{}",
        then_show(.corrected)
    )]
    LineInCommand { corrected: Value },
    #[error("`{0}` needs a file after it.")]
    NoTarget(String),
    #[error("A command is empty. To pass a lone operator as data, quote it in `line`.")]
    EmptyCommand,
    #[error(transparent)]
    Line(#[from] LineError),
    #[error(transparent)]
    Cd(#[from] CdError),
    #[error(transparent)]
    Glob(#[from] SandboxError),
    #[error("The globs expand to over 2 MiB. Narrow them, or use find.")]
    GlobsTooLarge,
    #[error("The call timed out while its globs were being expanded, so nothing ran.")]
    GlobsTimedOut,

    #[error(r#"Give `action` and `id`, as in {{"action":"wait","id":"JOB_ID"}}. {{"action":"list"}} shows the ids."#)]
    NoJobAction,

    #[error("`pattern` holds at most {0} bytes.")]
    PatternTooLong(usize),
    #[error("{}.", text::visible(&.0.to_string()))]
    PatternSyntax(#[from] PatternError),
    #[error("`pattern` is too complex. Simplify it.")]
    PatternTooComplex,
    #[error(transparent)]
    Job(#[from] JobError),

    #[error("`{0}` is missing.")]
    Missing(&'static str),
    #[error("`path` is not a valid path.")]
    BadPath,
    #[error("{}.", text::visible(&.0.to_string()))]
    Undo(#[from] UndoError),
    #[error(
        "Change {0} was made with other grants than this call has. The user can run `shellfence diff {0}` and `shellfence undo {0}`."
    )]
    ChangeOutOfReach(u64),
}

/// The end of a sentence, with the call to make if that is short enough to show.
fn then_show(call: &Value) -> String {
    match call.to_string() {
        call if call.len() <= MAX_SHOWN_CALL_BYTES => format!(": {}", text::visible(&call)),
        _ => ".".into(),
    }
}

impl Failure for ArgumentError {
    fn outcome(&self) -> Outcome {
        match self {
            Self::GlobsTimedOut => Outcome::Timeout,
            _ => Outcome::Rejected,
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::UnknownField { .. } | Self::MisnamedField { .. } => {
                "There is no such field.".into()
            }
            Self::Invalid(_) => "The arguments are not valid.".into(),
            Self::LineInCommand { .. } => "Each item of `command` is one word.".into(),
            Self::Line(_) => "The line needs a shell, or is not valid.".into(),
            Self::PatternSyntax(_) => "The pattern is not a regular expression.".into(),
            Self::BadRequest(_) => "A request is not valid.".into(),
            Self::Undo(_) => "The change could not be shown or undone.".into(),
            Self::Glob(error) => error.summary(),
            Self::Job(error) => error.summary(),
            // These quote nothing that the client chose.
            Self::WrongType { .. }
            | Self::NotPositive(_)
            | Self::NoCommand
            | Self::CommandAndLine
            | Self::BadDirectory
            | Self::TooManyRequests(_)
            | Self::KeepStdinInForeground
            | Self::NoTarget(_)
            | Self::EmptyCommand
            | Self::Cd(_)
            | Self::GlobsTooLarge
            | Self::GlobsTimedOut
            | Self::NoJobAction
            | Self::Missing(_)
            | Self::BadPath
            | Self::ChangeOutOfReach(_)
            | Self::PatternTooLong(_)
            | Self::PatternTooComplex => self.to_string(),
        }
    }
}
