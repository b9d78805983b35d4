//! A call while it runs, and how it ended.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Capture;
use crate::config::OnOutputLimit;
use crate::policy::Permit;
use crate::sync::Lock;

/// Pieces of input that may wait for a job to read them.
const INPUT_BACKLOG: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Exited,
    Rejected,
    Timeout,
    OutputCap,
    ProcessError,
    Cancelled,
    Running,
}

/// Job stores hold this as JSON, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Of the last pipeline, if it has several stages. 128 + N stands for signal N.
    pub stage_exit_codes: Vec<i32>,
    pub error: Option<String>,
    /// What happened at the fence. These go to the audit record too.
    pub incidents: Vec<String>,
    /// Advice for the caller. It may quote output, so it is never audited.
    pub notes: Vec<String>,
    pub duration_ms: u64,
    /// The server ended before the command did.
    pub lost: bool,
}

impl Ending {
    pub fn new(outcome: Outcome) -> Self {
        let (stage_exit_codes, incidents, notes) = Default::default();
        Self {
            outcome,
            exit_code: None,
            signal: None,
            stage_exit_codes,
            error: None,
            incidents,
            notes,
            duration_ms: 0,
            lost: false,
        }
    }

    pub fn failure(outcome: Outcome, error: impl Into<String>) -> Self {
        Self { error: Some(error.into()), ..Self::new(outcome) }
    }

    pub fn rejected(error: impl Into<String>) -> Self {
        Self::failure(Outcome::Rejected, error)
    }

    pub fn lost() -> Self {
        Self {
            lost: true,
            ..Self::failure(Outcome::ProcessError, "The job failed: the server stopped before it ended.")
        }
    }
}

#[derive(Debug)]
pub struct Live {
    pub started: Instant,
    pub stop: CancellationToken,
    /// Standard output, then standard error.
    pub output: Mutex<[Capture; 2]>,
    pub input_queue: Mutex<Option<mpsc::Receiver<Bytes>>>,
    input: Mutex<Option<mpsc::Sender<Bytes>>>,
    limit: usize,
    kills_at_limit: AtomicBool,
    keeps_end: AtomicBool,
}

impl Live {
    pub fn new(permit: &Permit, stop: CancellationToken) -> Self {
        let (input, input_queue) = permit.plan().keep_stdin.then(|| mpsc::channel(INPUT_BACKLOG)).unzip();
        let allowance = permit.allowance();
        let kills = allowance.on_output_limit == OnOutputLimit::Kill;
        Self {
            started: Instant::now(),
            stop,
            output: Mutex::default(),
            input_queue: input_queue.into(),
            input: input.into(),
            limit: allowance.output,
            kills_at_limit: kills.into(),
            keeps_end: (allowance.reply.is_some() && !kills).into(),
        }
    }

    /// A job is never killed for its output, and its latest output matters most.
    pub fn become_job(&self) {
        self.kills_at_limit.store(false, Ordering::Relaxed);
        self.keeps_end.store(true, Ordering::Relaxed);
    }

    /// Returns whether the command must now be killed.
    pub(super) fn record(&self, stream: usize, bytes: &[u8]) -> bool {
        let capture = &mut self.output.locked()[stream];
        capture.push(bytes, self.limit, self.keeps_end.load(Ordering::Relaxed));
        !capture.is_whole() && self.kills_at_limit.load(Ordering::Relaxed)
    }

    /// `None` without `keep_stdin`, and once the input is closed.
    pub fn input(&self) -> Option<mpsc::Sender<Bytes>> {
        self.input.locked().clone()
    }

    pub fn close_input(&self) {
        self.input.locked().take();
    }
}
