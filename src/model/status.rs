//! How a call stands, apart from its output.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Changes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Exited,
    // Nothing ran.
    Rejected,
    Timeout,
    OutputCap,
    ProcessError,
    Cancelled,
    Running,
}

/// An error that ends a call. Its `Display` is what the client reads.
pub trait Failure: std::error::Error {
    fn outcome(&self) -> Outcome {
        Outcome::Rejected
    }

    /// The cause for the audit log. It holds none of the client's words, which may be secret.
    fn summary(&self) -> String;
}

/// Job stores hold this as JSON, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Of the last pipeline, if it has several stages. 128 + N stands for signal N.
    pub stage_exit_codes: Vec<i32>,
    pub error: Option<String>,
    /// `Failure::summary` of that error.
    #[serde(skip)]
    pub summary: Option<String>,
    /// What happened at the fence. These go to the audit record too.
    pub incidents: Vec<String>,
    /// Advice for the caller. It may quote output, so it is never audited.
    pub notes: Vec<String>,
    /// For the audit log: what a script started, and the first command that was refused to it.
    #[serde(skip)]
    pub started: Vec<Vec<String>>,
    #[serde(skip)]
    pub refused: Vec<String>,
    /// Also for the audit log: the hosts that it reached.
    #[serde(skip)]
    pub reached: Vec<String>,
    pub duration_ms: u64,
    /// The server ended before the command did.
    pub lost: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Box<Changes>>,
}

impl Status {
    pub fn new(outcome: Outcome) -> Self {
        Self {
            outcome,
            exit_code: None,
            signal: None,
            stage_exit_codes: Vec::new(),
            error: None,
            summary: None,
            incidents: Vec::new(),
            notes: Vec::new(),
            started: Vec::new(),
            refused: Vec::new(),
            reached: Vec::new(),
            duration_ms: 0,
            lost: false,
            changes: None,
        }
    }

    pub fn failed(failure: &impl Failure) -> Self {
        let mut status = Self::new(failure.outcome());
        status.fail(failure);
        status
    }

    /// Keeps the notes that have gathered so far.
    pub fn fail(&mut self, failure: &impl Failure) {
        self.outcome = failure.outcome();
        self.exit_code = None;
        self.error = Some(failure.to_string());
        self.summary = Some(failure.summary());
    }

    pub fn lost() -> Self {
        Self {
            lost: true,
            error: Some("The job failed: the server stopped before it ended.".into()),
            ..Self::new(Outcome::ProcessError)
        }
    }
}
