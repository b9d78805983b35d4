//! `shell_job`: waits for, reads, feeds, stops and lists jobs.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::fields::{self, Field, Kind, field};
use crate::config::defaults;
use crate::engine::{Capture, Ending, Outcome};
use crate::jobs::{Found, Job, Jobs, Owner};
use crate::policy::Snapshot;
use crate::reply::{self, Reply, Report, Shown};
use crate::text::{self, quote};

const DEFAULT_PAGE_BYTES: usize = 64 << 10;
/// A page of any bytes then fits in one message.
const MAX_PAGE_BYTES: usize = 768 << 10;
const LISTED_JOBS: u32 = 20;
const STREAM_NAMES: [&str; 2] = ["stdout", "stderr"];

pub const FIELDS: [Field; 8] = [
    field("action", Kind::Choice(&["wait", "read", "input", "stop", "list"]), "", &[]),
    field("id", Kind::Text, "The jobId", &["jobId", "job_id", "job"]),
    field("timeout", Kind::Number, "wait: seconds", &[]),
    field("stream", Kind::Choice(&STREAM_NAMES), "read", &[]),
    field("offset", Kind::Integer, "read: first byte; negative counts from the end", &[]),
    field("limit", Kind::Integer, "read: most bytes", &[]),
    field("pattern", Kind::Text, "read: only lines matching this regex, each after its offset", &["grep", "search"]),
    field("text", Kind::Text, "input: text for stdin; none closes it", &["stdin", "input"]),
];

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Arguments {
    pub action: String,
    pub id: String,
    timeout: Option<f64>,
    stream: Option<String>,
    offset: Option<i64>,
    limit: Option<i64>,
    pattern: Option<String>,
    text: Option<String>,
}

impl From<Found> for Report {
    fn from(found: Found) -> Self {
        Self {
            ending: found.job.state(),
            output: found.output,
            job_id: Some(found.job.id),
            limit: found.job.reply_limit,
        }
    }
}

impl Arguments {
    pub fn decode(arguments: Map<String, Value>) -> Result<Self, String> {
        let decoded: Self = fields::decode(&FIELDS, arguments)?;
        if decoded.action == "wait" && decoded.pattern.is_some() {
            return Err("`wait` waits for the job's end, and takes no `pattern`. Search its output with `read`.".into());
        }
        match decoded.action.is_empty() || (decoded.id.is_empty() && decoded.action != "list") {
            true => Err(
                r#"Give `action` and `id`, as in {"action":"wait","id":"JOB_ID"}. {"action":"list"} shows the ids."#
                    .into(),
            ),
            false => Ok(decoded),
        }
    }

    pub async fn carry_out(self, jobs: &Jobs, owner: &Owner, snapshot: &Snapshot) -> Result<Reply, String> {
        let stores = snapshot.job_stores();
        if self.action == "list" {
            return Ok(list(&jobs.list(owner, &stores, LISTED_JOBS).await?));
        }
        let unknown = || {
            format!(r#"There is no job {}; it may have expired. {{"action":"list"}} shows the ids."#, quote(&self.id))
        };
        let found = jobs.find(self.id.trim(), owner, &stores).await?.ok_or_else(unknown)?;
        let found = match self.action.as_str() {
            "read" => return self.read(found),
            "input" => return self.input(found).await,
            "stop" => jobs.stop(found, owner).await?,
            _ => {
                let limits = snapshot.limits();
                // `hand_off` is set to what the client will wait for.
                let most =
                    limits.hand_off.or(limits.max_timeout).unwrap_or(defaults::MAX_TIMEOUT).0.max(defaults::TIMEOUT.0);
                let asked = if self.timeout == Some(0.0) {
                    Some(Duration::ZERO)
                } else {
                    super::execute::seconds(self.timeout)?
                };
                jobs.wait(found, owner, asked.unwrap_or(defaults::TIMEOUT.0).min(most)).await?
            }
        };
        Ok(Report::from(found).into())
    }

    async fn input(self, found: Found) -> Result<Reply, String> {
        let closed = r#"The job's stdin is not open here. Start the job with "keep_stdin": true, and send input through the same server."#;
        let running = found.running.filter(|_| found.job.ending.is_none());
        let (running, input) =
            running.and_then(|running| running.live.input().map(|input| (running, input))).ok_or(closed)?;
        let note = match self.text {
            Some(text) => {
                let note = format!("Sent {} bytes.", text.len());
                input
                    .send_timeout(text.into(), Duration::from_secs(5))
                    .await
                    .map_err(|_| "The job is not reading its input.")?;
                note
            }
            None => {
                running.live.close_input();
                "Closed the job's stdin.".into()
            }
        };
        Ok(Reply::new(Ending { notes: vec![note], ..found.job.state() }, Default::default(), Some(found.job.id)))
    }

    fn read(&self, found: Found) -> Result<Reply, String> {
        let pattern = self.pattern.as_deref().map(compile).transpose()?;
        let mut budget = match self.limit {
            Some(..=0) => return Err("`limit` must be above zero. Leave it out for the default.".into()),
            Some(limit) => found.job.reply_limit.unwrap_or(usize::MAX).min(limit as usize),
            None => found.job.reply_limit.unwrap_or(DEFAULT_PAGE_BYTES),
        }
        .min(MAX_PAGE_BYTES);
        let mut ending = Ending { notes: Vec::new(), ..found.job.state() };
        let mut shown: [Shown; 2] = Default::default();
        // An offset belongs to one stream.
        let chosen = self.stream.as_deref().or(self.offset.filter(|offset| *offset > 0).map(|_| "stdout"));
        for (stream, name) in
            STREAM_NAMES.iter().enumerate().filter(|(_, name)| chosen.is_none_or(|chosen| chosen == **name))
        {
            let (capture, offset) = (&found.output[stream], self.offset.unwrap_or(0));
            let start = if offset < 0 {
                capture.total().saturating_add_signed(offset)
            } else {
                capture.total().min(offset as u64)
            };
            let share = if chosen.is_none() && stream == 0 {
                budget - (found.output[1].total() as usize).min(budget / 2)
            } else {
                budget
            };
            let (text, end) = match &pattern {
                Some(pattern) => search(capture, start, share, pattern),
                None => page(capture, start, share, found.job.reply_limit.is_some()),
            };
            let (gap_start, gap_end) = (capture.head().len() as u64, capture.tail_start());
            if gap_start < gap_end && start < gap_end && end >= gap_start {
                ending.notes.push(format!("Bytes {gap_start} to {gap_end} of {name} were not kept (`limits.output`)."));
            }
            if end < capture.total() || (ending.outcome == Outcome::Running && end > 0) {
                ending.notes.push(format!(
                    r#"{name} has {} bytes. Go on with "stream":"{name}","offset":{end}."#,
                    capture.total()
                ));
            }
            budget = budget.saturating_sub(text.len());
            shown[stream] = (text, end < capture.total());
        }
        Ok(Reply::new(ending, shown, Some(found.job.id)))
    }
}

fn compile(pattern: &str) -> Result<regex::Regex, String> {
    if pattern.len() > 1000 {
        return Err("`pattern` holds at most 1000 bytes.".into());
    }
    crate::config::Pattern::try_from(pattern.to_owned()).map_err(|why| format!("{}.", text::visible(&why)))?;
    regex::RegexBuilder::new(pattern)
        .size_limit(1 << 20)
        .build()
        .map_err(|_| "`pattern` is too complex. Simplify it.".into())
}

/// Returns the text, and the offset at which the next page starts.
fn page(capture: &Capture, start: u64, budget: usize, cleans: bool) -> (String, u64) {
    let Some((offset, run)) = capture.runs_from(start).into_iter().next() else {
        return (String::new(), capture.total());
    };
    let bytes = &run[..run.len().min(budget.max(4))];
    let whole = reply::whole_characters(bytes, offset > 0, bytes.len() < run.len());
    let text = match cleans {
        true => bytes[whole.clone()].split_inclusive(|byte| *byte == b'\n').map(reply::clean).collect(),
        false => String::from_utf8_lossy(&bytes[whole.clone()]).into(),
    };
    (text, offset + whole.end as u64)
}

/// Matching lines, each after its offset.
fn search(capture: &Capture, start: u64, budget: usize, pattern: &regex::Regex) -> (String, u64) {
    let mut found = String::new();
    for (mut offset, run) in capture.runs_from(start) {
        for raw in run.split_inclusive(|byte| *byte == b'\n') {
            let line = reply::clean(raw);
            let line = line.trim_end_matches(['\r', '\n']);
            if let Some(hit) = pattern.find(line) {
                let near = &line
                    [line.floor_char_boundary(if line.len() > 400 { hit.start().saturating_sub(100) } else { 0 })..];
                let entry = format!("{offset}:{}\n", text::clip(near, 400));
                if found.len() + entry.len() > budget && !found.is_empty() {
                    return (found, offset);
                }
                found += &entry;
            }
            offset += raw.len() as u64;
        }
    }
    (found, capture.total())
}

fn list(jobs: &[Job]) -> Reply {
    let line = |job: &Job| {
        let state = job.state();
        let outcome = state.exit_code.map_or_else(|| text::name_of(&state.outcome), |code| format!("exited {code}"));
        format!("{}  {outcome}  {}s  {}\n", job.id, state.duration_ms / 1000, text::clip(&job.command, 120))
    };
    let text = if jobs.is_empty() { "No jobs.\n".into() } else { jobs.iter().map(line).collect() };
    Reply::new(Ending { exit_code: Some(0), ..Ending::new(Outcome::Exited) }, [(text, false), Default::default()], None)
}
