//! `shell_job`: waits for, reads, feeds, stops and lists jobs.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::ArgumentError;
use super::dialogue::{self, WaitFor};
use super::fields::{self, Field, Kind, field};
use super::paging::{self, PageRequest};
use crate::engine::{Backlog, RunState};
use crate::jobs::{Job, JobError, JobHandle, Jobs, Owner};
use crate::model::plan::Stream;
use crate::model::{Capture, Status, text};
use crate::policy::Snapshot;
use crate::reply::{self, Excerpt, Reply};
use crate::sys::sync::{Lock, blocking, blocking_if_large};

const LISTED_JOBS: u32 = 20;
/// How long `input` waits for an answer. What is fed through a pipe often gives none.
const TERMINAL_PATIENCE: Duration = Duration::from_secs(5);
const PIPE_PATIENCE: Duration = Duration::from_secs(1);
/// The kernel drops the rest, unless the program reads each key.
const MAX_TYPED_LINE_BYTES: usize = 4095;
const END_OF_INPUT: &str = "\x04";
const STREAM_NAMES: [&str; 2] = ["stdout", "stderr"];

pub const FIELDS: [Field; 8] = [
    field(
        "action",
        Kind::Choice(&["wait", "read", "input", "stop", "list"]),
        "",
        &[],
    ),
    field("id", Kind::Text, "The jobId", &["jobId", "job_id", "job"]),
    field("timeout", Kind::Number, "Seconds", &[]),
    field("stream", Kind::Choice(&STREAM_NAMES), "", &[]),
    field(
        "offset",
        Kind::Integer,
        "First byte; negative counts from the end",
        &[],
    ),
    field("limit", Kind::Integer, "read: most bytes", &[]),
    field(
        "pattern",
        Kind::Text,
        "A regex to wait for, or to search with",
        &["grep", "search"],
    ),
    field(
        "text",
        Kind::Text,
        "input: end a line with \\n; none closes stdin",
        &["stdin", "input"],
    ),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Wait,
    Read,
    Input,
    Stop,
    List,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Arguments {
    pub action: Option<Action>,
    pub id: String,
    timeout: Option<f64>,
    stream: Option<String>,
    offset: Option<i64>,
    limit: Option<i64>,
    pattern: Option<String>,
    text: Option<String>,
}

/// What one caller's `shell_job` calls work with.
pub struct JobTool<'a> {
    pub jobs: &'a Jobs,
    pub owner: Owner,
    pub snapshot: &'a Snapshot,
    pub backlog: Arc<Backlog>,
}

impl Arguments {
    pub fn decode(arguments: Map<String, Value>) -> Result<Self, ArgumentError> {
        fields::decode(&FIELDS, arguments)
    }

    fn stream(&self) -> Option<Stream> {
        Stream::BOTH
            .into_iter()
            .find(|stream| self.stream.as_deref() == Some(stream.name()))
    }

    fn page_request(&self) -> Result<PageRequest, ArgumentError> {
        PageRequest::new(
            self.stream(),
            self.offset,
            self.limit,
            self.pattern.as_deref(),
        )
    }

    fn timeout(&self) -> Result<Option<Duration>, ArgumentError> {
        match self.timeout {
            Some(0.0) => Ok(Some(Duration::ZERO)),
            seconds => seconds.map(super::execute::timeout_of).transpose(),
        }
    }

    /// Where `wait` starts in each stream.
    fn offsets(&self) -> Result<Option<[u64; 2]>, ArgumentError> {
        let Some(offset) = self.offset else {
            return Ok(None);
        };
        let mut offsets = [0; 2];
        offsets[self.stream().unwrap_or(Stream::Stdout) as usize] = offset
            .try_into()
            .map_err(|_| ArgumentError::NotPositive("offset"))?;
        Ok(Some(offsets))
    }
}

impl JobTool<'_> {
    pub async fn call(&self, arguments: Arguments) -> Result<Reply, ArgumentError> {
        match arguments.action.ok_or(ArgumentError::NoJobAction)? {
            Action::List => Ok(list(
                &self
                    .jobs
                    .list(&self.owner, self.snapshot, LISTED_JOBS)
                    .await?,
            )),
            Action::Wait => self.wait(&arguments).await,
            Action::Read => self.read(arguments).await,
            Action::Input => self.input(arguments).await,
            Action::Stop => {
                let mut handle = self.find(&arguments).await?;
                let state = handle.state().ok();
                let terminal = state.as_ref().filter(|state| state.has_terminal);
                let from = terminal.map(|state| *state.answered.locked());
                handle.stop().await?;
                // However the job ended, this call did what it was asked to.
                Ok(Reply {
                    is_error: false,
                    ..self.show(handle, state, from, false).await?
                })
            }
        }
    }

    async fn find(&self, arguments: &Arguments) -> Result<JobHandle, ArgumentError> {
        if arguments.id.is_empty() {
            return Err(ArgumentError::NoJobAction);
        }
        Ok(self
            .jobs
            .find(arguments.id.trim(), &self.owner, self.snapshot)
            .await?)
    }

    async fn wait(&self, arguments: &Arguments) -> Result<Reply, ArgumentError> {
        let pattern = arguments
            .pattern
            .as_deref()
            .map(paging::compile)
            .transpose()?;
        let patience = self.snapshot.timeouts().of_wait(arguments.timeout()?);
        let mut from = arguments.offsets()?;
        let mut handle = self.find(arguments).await?;
        let state = handle.state().ok();
        let mut has_missed = false;
        if pattern.is_some() {
            // An earlier prompt would match at once.
            from = from.or(state.as_ref().and_then(|state| *state.fed_at.locked()));
            let answer = WaitFor {
                from: from.unwrap_or_default(),
                pattern,
                echo: String::new(),
            };
            has_missed = dialogue::wait(&mut handle, answer, patience).await?;
        } else {
            handle.wait(patience).await?;
        }
        Ok(self.show(handle, state, from, has_missed).await?)
    }

    async fn input(&self, mut arguments: Arguments) -> Result<Reply, ArgumentError> {
        let pattern = arguments
            .pattern
            .as_deref()
            .map(paging::compile)
            .transpose()?;
        let asked = arguments.timeout()?;
        let mut handle = self.find(&arguments).await?;
        let state = handle.state().map_err(JobError::from)?;
        let before = state.totals();
        *state.fed_at.locked() = Some(before);
        let mut echo = String::new();
        let sent = match arguments.text.take() {
            text if state.has_terminal => {
                echo = text
                    .as_deref()
                    .unwrap_or(END_OF_INPUT)
                    .replace("\r\n", "\n");
                // The Enter key sends CR.
                state.send_input(echo.replace('\n', "\r").into()).await
            }
            Some(text) => state.send_input(text.into()).await,
            None => state.close_input(),
        };
        sent.map_err(JobError::from)?;
        let may_be_cut = echo.lines().any(|line| line.len() > MAX_TYPED_LINE_BYTES);
        let usual = if state.has_terminal {
            TERMINAL_PATIENCE
        } else {
            PIPE_PATIENCE
        };
        let has_pattern = pattern.is_some();
        let patience = self
            .snapshot
            .timeouts()
            .of_wait(asked.or((!has_pattern).then_some(usual)));
        let has_given_up = dialogue::wait(
            &mut handle,
            WaitFor {
                from: before,
                pattern,
                echo,
            },
            patience,
        )
        .await?;
        let from = *state.answered.locked();
        let mut reply = self
            .show(handle, Some(state), Some(from), has_given_up && has_pattern)
            .await?;
        reply.notes.extend(may_be_cut.then(|| format!("A terminal may cut a line at {MAX_TYPED_LINE_BYTES} bytes. Pass long text in a file.")));
        Ok(reply)
    }

    /// The first thing that a job with a terminal says.
    pub async fn greeting(&self, id: &str) -> Result<Reply, JobError> {
        let mut handle = self.jobs.find(id, &self.owner, self.snapshot).await?;
        let state = handle.state().ok();
        dialogue::wait(&mut handle, WaitFor::default(), TERMINAL_PATIENCE).await?;
        self.show(handle, state, None, false).await
    }

    /// The job's screen, or else its output, whole or from those offsets on.
    async fn show(
        &self,
        handle: JobHandle,
        state: Option<Arc<RunState>>,
        from: Option<[u64; 2]>,
        has_missed: bool,
    ) -> Result<Reply, JobError> {
        let _turn = self.backlog.turn_to_load().await;
        let (mut job, output) = handle.load().await?;
        let has_terminal = state.as_ref().is_some_and(|state| state.has_terminal);
        if let Some(state) = state {
            *state.answered.locked() = output.each_ref().map(Capture::total);
        }
        let mut screen = None;
        if has_terminal {
            job.reply_limit.get_or_insert(paging::DEFAULT_PAGE_BYTES);
            if job.final_status.is_none() {
                screen = dialogue::screen(output[0].clone()).await;
            }
        }
        let mut reply = match (screen, from) {
            (Some(text), _) => {
                let status = Status {
                    notes: vec!["This is the job's screen.".into()],
                    ..job.status()
                };
                Reply::new(
                    status,
                    [
                        Excerpt {
                            text,
                            is_cut: false,
                        },
                        Excerpt::default(),
                    ],
                    Some(job.id),
                )
            }
            (None, Some(from)) => {
                let notes = job.status().notes;
                let mut reply = blocking(move || {
                    PageRequest::after(from).read(job, &output, &CancellationToken::new())
                })
                .await;
                reply.notes.extend(notes);
                reply
            }
            (None, None) => reply_for(job, output).await,
        };
        if has_terminal {
            reply.stdout = reply.stdout.replace("\r\n", "\n");
        }
        reply
            .notes
            .extend(has_missed.then(|| "Nothing has matched `pattern` yet.".into()));
        Ok(reply)
    }

    async fn read(&self, arguments: Arguments) -> Result<Reply, ArgumentError> {
        let handle = self.find(&arguments).await?;
        let is_paged =
            arguments.offset.is_some() || arguments.limit.is_some() || arguments.pattern.is_some();
        if let Some(state) = handle
            .state()
            .ok()
            .filter(|state| state.has_terminal && !is_paged)
        {
            return Ok(self.show(handle, Some(state), None, false).await?);
        }
        let turn = match arguments.pattern {
            Some(_) => self.backlog.turn_to_search().await,
            None => self.backlog.turn_to_load().await,
        };
        let (job, output) = handle.load().await?;
        // A search that nobody waits for ends at its next line.
        let abandoned = CancellationToken::new();
        let _guard = abandoned.clone().drop_guard();
        let read = move || {
            let reply = arguments
                .page_request()
                .map(|request| request.read(job, &output, &abandoned));
            (reply, turn)
        };
        blocking(read).await.0
    }
}

/// The job's status, with as much of its output as one reply holds.
pub async fn result_of(handle: JobHandle, backlog: &Backlog) -> Result<Reply, JobError> {
    let _turn = backlog.turn_to_load().await;
    let (job, output) = handle.load().await?;
    Ok(reply_for(job, output).await)
}

pub async fn reply_for(job: Job, output: [Capture; 2]) -> Reply {
    let shape = move |output| match job.reply_limit {
        Some(limit) => reply::shorten(&output, limit),
        None => reply::verbatim(output),
    };
    let size = output.iter().map(Capture::kept).sum();
    let excerpts = blocking_if_large(size, move || shape(output)).await;
    Reply::new(job.status(), excerpts, Some(job.id))
}

fn list(jobs: &[Job]) -> Reply {
    let line = |job: &Job| {
        let status = job.status();
        let outcome = status.exit_code.map_or_else(
            || text::name_of(&status.outcome),
            |code| format!("exited {code}"),
        );
        format!(
            "{}  {outcome}  {}s  {}\n",
            job.id,
            status.duration_ms / 1000,
            text::clip(&job.command, 120)
        )
    };
    let text = if jobs.is_empty() {
        "No jobs.\n".into()
    } else {
        jobs.iter().map(line).collect()
    };
    Reply::of_text(text)
}
