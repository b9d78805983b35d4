//! `shell_job`: waits for, reads, feeds, stops and lists jobs.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::ArgumentError;
use super::fields::{self, Field, Kind, field};
use super::paging::PageRequest;
use crate::engine::Backlog;
use crate::jobs::{Job, JobError, JobHandle, Jobs, Owner};
use crate::model::plan::Stream;
use crate::model::{Capture, Outcome, Status, text};
use crate::policy::Snapshot;
use crate::reply::{self, Excerpt, Reply};
use crate::sys::sync::{blocking, blocking_if_large};

const LISTED_JOBS: u32 = 20;
const STREAM_NAMES: [&str; 2] = ["stdout", "stderr"];

pub const FIELDS: [Field; 8] = [
    field(
        "action",
        Kind::Choice(&["wait", "read", "input", "stop", "list"]),
        "",
        &[],
    ),
    field("id", Kind::Text, "The jobId", &["jobId", "job_id", "job"]),
    field("timeout", Kind::Number, "wait: seconds", &[]),
    field("stream", Kind::Choice(&STREAM_NAMES), "read", &[]),
    field(
        "offset",
        Kind::Integer,
        "read: first byte; negative counts from the end",
        &[],
    ),
    field("limit", Kind::Integer, "read: most bytes", &[]),
    field(
        "pattern",
        Kind::Text,
        "read: only lines matching this regex, each after its offset",
        &["grep", "search"],
    ),
    field(
        "text",
        Kind::Text,
        "input: text for stdin; none closes it",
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
    pub backlog: &'a Backlog,
}

impl Arguments {
    pub fn decode(arguments: Map<String, Value>) -> Result<Self, ArgumentError> {
        fields::decode(&FIELDS, arguments)
    }

    fn page_request(&self) -> Result<PageRequest, ArgumentError> {
        let stream = Stream::BOTH
            .into_iter()
            .find(|stream| self.stream.as_deref() == Some(stream.name()));
        PageRequest::new(stream, self.offset, self.limit, self.pattern.as_deref())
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
            Action::Input => Ok(input(self.find(&arguments).await?, arguments.text).await?),
            Action::Stop => {
                let mut handle = self.find(&arguments).await?;
                handle.stop().await?;
                // However the job ended, this call did what it was asked to.
                Ok(Reply {
                    is_error: false,
                    ..result_of(handle, self.backlog).await?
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
        if arguments.pattern.is_some() {
            return Err(ArgumentError::WaitWithPattern);
        }
        let asked = match arguments.timeout {
            Some(0.0) => Some(Duration::ZERO),
            seconds => seconds.map(super::execute::timeout_of).transpose()?,
        };
        let mut handle = self.find(arguments).await?;
        handle.wait(self.snapshot.timeouts().of_wait(asked)).await?;
        Ok(result_of(handle, self.backlog).await?)
    }

    async fn read(&self, arguments: Arguments) -> Result<Reply, ArgumentError> {
        let handle = self.find(&arguments).await?;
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

async fn input(handle: JobHandle, text: Option<String>) -> Result<Reply, JobError> {
    let state = handle.state()?;
    let note = match text {
        Some(text) => {
            let note = format!("Sent {} bytes.", text.len());
            state.send_input(text.into()).await?;
            note
        }
        None => {
            state.close_input()?;
            "Closed the job's stdin.".into()
        }
    };
    let status = Status {
        notes: vec![note],
        ..handle.job.status()
    };
    Ok(Reply::new(status, Default::default(), Some(handle.job.id)))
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
    let status = Status {
        exit_code: Some(0),
        ..Status::new(Outcome::Exited)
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
        None,
    )
}
