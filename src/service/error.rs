//! Why a call starts no command.

use super::MAX_CALLS;
use crate::audit::AuditError;
use crate::engine::AdmissionError;
use crate::model::text::{self, quote};
use crate::model::{Failure, Outcome};
use crate::policy::Refusal;
use crate::policy::template::ValueError;
use crate::tools::ArgumentError;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(
        "concurrency limit reached: {MAX_CALLS} calls are under way. Try again when some have \
         ended."
    )]
    Overloaded,
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(
        "Unknown tool: {}. The policy may have changed since the tools were listed. It has: {}.",
        text::visible(&text::clip(.name, 128)),
        text::list(.listed)
    )]
    UnknownTool { name: String, listed: Vec<String> },
    #[error("Unknown tool: the policy no longer has {}.", quote(.0))]
    ToolRemoved(String),
    #[error(transparent)]
    Arguments(#[from] ArgumentError),
    #[error(transparent)]
    Values(#[from] ValueError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The client must put `text` to a person, and call again with the answer and the token.
    #[error("Approval is required.")]
    AwaitsAnswer { text: String, token: String },
    #[error("The user declined this call. Do not retry it unless they ask.")]
    Declined,
    #[error("The approval expired, or was for another call. Make the call again.")]
    ApprovalExpired,
    #[error("There is nobody to ask, so the user must run this. {reasons}")]
    NobodyToAsk { reasons: String },
    #[error("The policy changed what this call would get while it waited. Make it again.")]
    PolicyChanged,
    #[error(transparent)]
    Admission(#[from] AdmissionError),
    #[error("The call was cancelled.")]
    Cancelled,
}

impl Failure for CallError {
    fn outcome(&self) -> Outcome {
        match self {
            Self::Arguments(error) => error.outcome(),
            Self::Refused(refusal) => refusal.outcome(),
            Self::Cancelled => Outcome::Cancelled,
            _ => Outcome::Rejected,
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::Audit(error) => error.summary(),
            Self::Arguments(error) => error.summary(),
            Self::Values(error) => error.summary(),
            Self::Refused(refusal) => refusal.summary(),
            Self::Admission(error) => error.summary(),
            Self::UnknownTool { .. } | Self::ToolRemoved(_) => "Unknown tool.".into(),
            Self::NobodyToAsk { .. } => "There is nobody to ask.".into(),
            Self::Overloaded
            | Self::AwaitsAnswer { .. }
            | Self::Declined
            | Self::ApprovalExpired
            | Self::PolicyChanged
            | Self::Cancelled => self.to_string(),
        }
    }
}
