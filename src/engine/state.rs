//! What others can see of a call while it runs, and do to it.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Backlog;
use crate::config::OnOutputLimit;
use crate::model::plan::Stream;
use crate::model::{Capture, Status};
use crate::policy::Permit;
use crate::sys::sync::Lock;

/// Pieces of input that may wait for a job to read them.
const INPUT_PIECES: usize = 4;
const INPUT_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error(
        "The job's stdin is not open here. Start the job with \"keep_stdin\": true, and send \
         input through the same server."
    )]
    Closed,
    #[error("The job has ended. `wait` returns its output.")]
    Ended,
    #[error("The job is not reading its input.")]
    NotRead,
}

#[derive(Debug)]
pub struct RunState {
    pub started: Instant,
    /// Cancel it to stop the call.
    pub stop: CancellationToken,
    /// Standard output, then standard error.
    pub output: Mutex<[Capture; 2]>,
    /// How far each stream had come when the client last waited for it.
    pub answered: Mutex<[u64; 2]>,
    /// The same for its last input.
    pub fed_at: Mutex<Option<[u64; 2]>>,
    pub has_terminal: bool,
    input: Mutex<Option<mpsc::Sender<Bytes>>>,
    input_queue: Mutex<Option<mpsc::Receiver<Bytes>>>,
    output_limit: usize,
    kills_at_limit: bool,
    keeps_end: bool,
    backlog: Arc<Backlog>,
    became_job: CancellationToken,
    /// The caller can be given a job.
    pub(super) takes_jobs: bool,
    /// How the command ended, where it has left processes running.
    lingering: OnceLock<Status>,
    lingers: CancellationToken,
    status: OnceLock<Status>,
    ended: CancellationToken,
}

impl RunState {
    /// What each stream has come to so far.
    pub fn totals(&self) -> [u64; 2] {
        self.output.locked().each_ref().map(Capture::total)
    }

    /// `input` is what the caller will send while the command runs.
    pub fn new(
        permit: &Permit,
        stop: CancellationToken,
        backlog: Arc<Backlog>,
        input: Option<mpsc::Receiver<Bytes>>,
        takes_jobs: bool,
    ) -> Self {
        let (sender, queue) = permit
            .plan()
            .keep_stdin
            .then(|| mpsc::channel(INPUT_PIECES))
            .unzip();
        let limits = permit.limits();
        let kills_at_limit = limits.on_output_limit == OnOutputLimit::Kill;
        Self {
            started: Instant::now(),
            stop,
            output: Mutex::default(),
            answered: Mutex::default(),
            fed_at: Mutex::default(),
            has_terminal: permit.plan().has_terminal,
            input: sender.into(),
            input_queue: input.or(queue).into(),
            output_limit: limits.output,
            kills_at_limit,
            keeps_end: limits.reply.is_some() && !kills_at_limit,
            backlog,
            became_job: CancellationToken::new(),
            takes_jobs,
            lingering: OnceLock::new(),
            lingers: CancellationToken::new(),
            status: OnceLock::new(),
            ended: CancellationToken::new(),
        }
    }

    /// A job is never killed for its output, and its latest output matters most.
    pub fn become_job(&self) {
        self.became_job.cancel();
    }

    /// Waits while the caller is not reading its replies. A job's output goes to no reply.
    pub async fn wait_for_reader(&self) {
        if self.backlog.is_full() {
            tokio::select! {
                () = self.backlog.wait_for_room() => {}
                () = self.became_job.cancelled() => {}
                () = self.stop.cancelled() => {}
            }
        }
    }

    /// Returns whether the command must now be killed.
    pub(super) fn record(&self, stream: Stream, bytes: &[u8]) -> bool {
        let is_job = self.became_job.is_cancelled();
        let capture = &mut self.output.locked()[stream as usize];
        capture.push(bytes, self.output_limit, self.keeps_end || is_job);
        !capture.is_whole() && self.kills_at_limit && !is_job
    }

    pub(super) fn take_input(&self) -> Option<mpsc::Receiver<Bytes>> {
        self.input_queue.locked().take()
    }

    pub async fn send_input(&self, bytes: Bytes) -> Result<(), InputError> {
        let input = self.input.locked().clone().ok_or(InputError::Closed)?;
        input
            .send_timeout(bytes, INPUT_PATIENCE)
            .await
            .map_err(|_| InputError::NotRead)
    }

    pub fn close_input(&self) -> Result<(), InputError> {
        self.input
            .locked()
            .take()
            .map(drop)
            .ok_or(InputError::Closed)
    }

    pub(super) fn linger(&self, status: Status) {
        self.lingering.get_or_init(|| status);
        self.lingers.cancel();
    }

    pub fn lingering(&self) -> Option<&Status> {
        self.lingering.get()
    }

    pub async fn until_lingering(&self) {
        self.lingers.cancelled().await;
    }

    /// Only the first end counts.
    pub fn end(&self, status: Status) {
        self.status.get_or_init(|| status);
        self.ended.cancel();
    }

    pub async fn ended(&self) -> Status {
        self.ended.cancelled().await;
        self.status.get().cloned().unwrap_or_else(Status::lost)
    }
}
