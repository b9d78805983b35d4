//! The one shape of every tool's result.

mod reader;
mod wire_size;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::reader::{clean, cut};
use crate::engine::{Capture, Ending, Outcome};

/// What a call came to, with its output as bytes.
#[derive(Debug)]
pub struct Report {
    pub ending: Ending,
    pub output: [Capture; 2],
    pub job_id: Option<String>,
    /// `limits.reply`.
    pub limit: Option<usize>,
}

impl From<Ending> for Report {
    fn from(ending: Ending) -> Self {
        Self { ending, output: Default::default(), job_id: None, limit: None }
    }
}

/// The result of a call to any shellfence tool, refusals included.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(title = "shellfence result")]
pub struct Reply {
    /// The last stage's. Null if it did not exit by itself.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub timed_out: bool,
    pub stdout_truncated: bool,
    pub stderr_truncated: bool,
    pub duration_ms: u64,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The number of the signal that ended the last stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    /// For a pipeline. 128 + N stands for signal N.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stage_exit_codes: Vec<i32>,
    /// For `shell_job`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// One stream as a client gets it, and whether anything is missing from it.
pub type Shown = (String, bool);

impl From<Report> for Reply {
    fn from(report: Report) -> Self {
        let shown = match report.limit {
            Some(limit) => reader::share(&report.output, limit),
            None => report.output.map(verbatim),
        };
        Self::new(report.ending, shown, report.job_id)
    }
}

impl Report {
    /// Whether `limits.reply` leaves anything out.
    pub fn is_cut(&self) -> bool {
        self.limit.is_some_and(|limit| reader::share(&self.output, limit).iter().any(|(_, is_cut)| *is_cut))
    }
}

impl Reply {
    pub fn new(ending: Ending, mut shown: [Shown; 2], job_id: Option<String>) -> Self {
        let mut notes = [ending.incidents, ending.notes].concat();
        notes.truncate(20);
        notes.extend(wire_size::fit(&mut shown));
        let [(stdout, stdout_truncated), (stderr, stderr_truncated)] = shown;
        Self {
            exit_code: ending.exit_code,
            stdout,
            stderr,
            timed_out: ending.outcome == Outcome::Timeout,
            stdout_truncated,
            stderr_truncated,
            duration_ms: ending.duration_ms,
            outcome: ending.outcome,
            error: ending.error,
            signal: ending.signal,
            stage_exit_codes: ending.stage_exit_codes,
            job_id,
            notes,
        }
    }

    pub fn is_error(&self) -> bool {
        self.exit_code != Some(0) && self.outcome != Outcome::Running
    }

    /// The same content as text, for clients that show the model nothing else.
    pub fn text_blocks(&self) -> Vec<String> {
        let labelled = |label: &str, text: &str| (!text.is_empty()).then(|| format!("{label}:\n{text}"));
        let notes = self.notes.iter().map(|note| format!("Note: {note}")).collect::<Vec<_>>().join("\n");
        let notes = (!notes.is_empty()).then_some(notes);
        if self.exit_code == Some(0) && !self.stdout_truncated && !self.stderr_truncated {
            return [Some(self.stdout.clone()), labelled("stderr", &self.stderr), notes]
                .into_iter()
                .flatten()
                .collect();
        }
        let mut text = self.status();
        for part in [notes, labelled("stdout", &self.stdout), labelled("stderr", &self.stderr)].into_iter().flatten() {
            if !text.ends_with('\n') {
                text.push('\n');
            }
            text.push_str(&part);
        }
        vec![text]
    }

    fn status(&self) -> String {
        let mut status = match (self.outcome, &self.error, self.exit_code) {
            (Outcome::Rejected, Some(error), _) => format!("Rejected: {error}"),
            (_, Some(error), _) => error.clone(),
            (Outcome::Running, ..) => format!("Running for {}s.", self.duration_ms / 1000),
            (_, _, Some(code)) => format!("Exit code {code}."),
            _ => format!("Ended by signal {}.", self.signal.unwrap_or_default()),
        };
        if !self.stage_exit_codes.is_empty() {
            status += &format!(" Stage exit codes: {:?}.", self.stage_exit_codes);
        }
        for (name, _) in
            [("stdout", self.stdout_truncated), ("stderr", self.stderr_truncated)].iter().filter(|(_, is)| *is)
        {
            status += &format!(" {name} is truncated.");
        }
        let is_running = self.outcome == Outcome::Running;
        if let Some(id) = self.job_id.as_ref().filter(|_| is_running || self.stdout_truncated || self.stderr_truncated)
        {
            status +=
                &format!(r#" More: shell_job {{"action":"{}","id":"{id}"}}"#, if is_running { "wait" } else { "read" });
        }
        status
    }
}

/// Without the pieces of a character that a cut has split at either end.
pub fn whole_characters(bytes: &[u8], starts_at_cut: bool, ends_at_cut: bool) -> std::ops::Range<usize> {
    let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
    let start = if starts_at_cut { bytes.iter().take(3).take_while(is_continuation).count() } else { 0 };
    let trailing = bytes[start..].iter().rev().take(3).take_while(is_continuation).count();
    let lead = (bytes.len() - trailing).checked_sub(1).filter(|lead| *lead >= start && ends_at_cut);
    let is_unfinished = |lead: &usize| str::from_utf8(&bytes[*lead..]).is_err_and(|error| error.error_len().is_none());
    start..lead.filter(is_unfinished).unwrap_or(bytes.len())
}

fn verbatim(capture: Capture) -> Shown {
    if capture.is_whole() {
        let text = String::from_utf8(capture.into_head())
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        return (text, false);
    }
    let mut text = String::new();
    for (offset, bytes) in capture.runs_from(0) {
        if offset > 0 {
            text += &format!("\n[… {} bytes left out …]\n", offset - capture.head().len() as u64);
        }
        text += &String::from_utf8_lossy(&bytes[whole_characters(&bytes, offset > 0, true)]);
    }
    (text, true)
}
