//! The one shape of every tool's result.

mod reader;
mod wire_size;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::reader::clean;
use crate::model::{Capture, Changes, Outcome, Status};

const MAX_NOTES: usize = 20;

/// One stream as a client gets it.
#[derive(Clone, Debug, Default)]
pub struct Excerpt {
    pub text: String,
    /// Something is missing from it.
    pub is_cut: bool,
}

/// Both streams under `limits.reply`: cleaned for a reader, and cut to that size together.
pub fn shorten(output: &[Capture; 2], limit: usize) -> [Excerpt; 2] {
    reader::share(output, limit)
}

/// Both streams as they were kept.
pub fn verbatim(output: [Capture; 2]) -> [Excerpt; 2] {
    output.map(as_kept)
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
    /// What the call changed in the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    /// MCP carries this beside the structure.
    #[serde(skip)]
    pub is_error: bool,
}

impl From<Status> for Reply {
    fn from(status: Status) -> Self {
        Self::new(status, Default::default(), None)
    }
}

impl Reply {
    pub fn new(status: Status, mut output: [Excerpt; 2], job_id: Option<String>) -> Self {
        let mut notes = [status.incidents, status.notes].concat();
        notes.truncate(MAX_NOTES);
        notes.extend(wire_size::fit(&mut output));
        let [stdout, stderr] = output;
        Self {
            exit_code: status.exit_code,
            stdout: stdout.text,
            stderr: stderr.text,
            timed_out: status.outcome == Outcome::Timeout,
            stdout_truncated: stdout.is_cut,
            stderr_truncated: stderr.is_cut,
            duration_ms: status.duration_ms,
            outcome: status.outcome,
            error: status.error,
            signal: status.signal,
            stage_exit_codes: status.stage_exit_codes,
            job_id,
            notes,
            changes: status.changes.map(|changes| *changes),
            is_error: status.exit_code != Some(0) && status.outcome != Outcome::Running,
        }
    }

    /// The success of a tool that runs no command.
    pub fn of_text(text: String) -> Self {
        let status = Status {
            exit_code: Some(0),
            ..Status::new(Outcome::Exited)
        };
        Self::new(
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

    pub fn is_truncated(&self) -> bool {
        self.stdout_truncated || self.stderr_truncated
    }

    /// The most that the output can come to in a message.
    pub fn max_wire_bytes(&self) -> usize {
        wire_size::at_most(self.stdout.len() + self.stderr.len())
    }

    /// The same content as text, for clients that show the model nothing else.
    pub fn text_blocks(&self) -> Vec<String> {
        let labelled =
            |label: &str, text: &str| (!text.is_empty()).then(|| format!("{label}:\n{text}"));
        let notes: Vec<_> = self
            .notes
            .iter()
            .map(|note| format!("Note: {note}"))
            .chain(self.changes.as_ref().map(Changes::line))
            .collect();
        let notes = (!notes.is_empty()).then(|| notes.join("\n"));
        let stderr = labelled("stderr", &self.stderr);
        if self.exit_code == Some(0) && !self.is_truncated() {
            return [Some(self.stdout.clone()), stderr, notes]
                .into_iter()
                .flatten()
                .collect();
        }
        let mut text = self.headline();
        for part in [notes, labelled("stdout", &self.stdout), stderr]
            .into_iter()
            .flatten()
        {
            if !text.ends_with('\n') {
                text.push('\n');
            }
            text.push_str(&part);
        }
        vec![text]
    }

    fn headline(&self) -> String {
        let mut line = match (self.outcome, &self.error, self.exit_code) {
            (Outcome::Rejected, Some(error), _) => format!("Rejected: {error}"),
            (_, Some(error), _) => error.clone(),
            (Outcome::Running, ..) => format!("Running for {}s.", self.duration_ms / 1000),
            (_, _, Some(code)) => format!("Exit code {code}."),
            _ => format!("Ended by signal {}.", self.signal.unwrap_or_default()),
        };
        if !self.stage_exit_codes.is_empty() {
            line += &format!(" Stage exit codes: {:?}.", self.stage_exit_codes);
        }
        if self.stdout_truncated {
            line += " stdout is truncated.";
        }
        if self.stderr_truncated {
            line += " stderr is truncated.";
        }
        let action = match self.outcome {
            Outcome::Running => Some("wait"),
            _ => self.is_truncated().then_some("read"),
        };
        if let Some((action, id)) = action.zip(self.job_id.as_ref()) {
            line += &format!(r#" More: shell_job {{"action":"{action}","id":"{id}"}}"#);
        }
        line
    }
}

/// Without the pieces of a character that a cut has split at either end.
pub fn whole_characters(
    bytes: &[u8],
    starts_at_cut: bool,
    ends_at_cut: bool,
) -> std::ops::Range<usize> {
    let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
    let start = if starts_at_cut {
        bytes.iter().take(3).take_while(is_continuation).count()
    } else {
        0
    };
    let trailing = bytes[start..]
        .iter()
        .rev()
        .take(3)
        .take_while(is_continuation)
        .count();
    let lead = (bytes.len() - trailing)
        .checked_sub(1)
        .filter(|lead| *lead >= start && ends_at_cut);
    let is_unfinished = |lead: &usize| {
        str::from_utf8(&bytes[*lead..]).is_err_and(|error| error.error_len().is_none())
    };
    start..lead.filter(is_unfinished).unwrap_or(bytes.len())
}

fn as_kept(capture: Capture) -> Excerpt {
    if capture.is_whole() {
        let text = String::from_utf8(capture.into_head())
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        return Excerpt {
            text,
            is_cut: false,
        };
    }
    let mut text = String::new();
    for (offset, bytes) in capture.runs_from(0) {
        if offset > 0 {
            text += &format!(
                "\n[… {} bytes left out …]\n",
                offset - capture.head().len() as u64
            );
        }
        text += &String::from_utf8_lossy(&bytes[whole_characters(&bytes, offset > 0, true)]);
    }
    Excerpt { text, is_cut: true }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(exit_code: i32) -> Vec<String> {
        let output = ["out\n", "err\n"].map(|text| Excerpt {
            text: text.into(),
            is_cut: false,
        });
        let status = Status {
            exit_code: Some(exit_code),
            ..Status::new(Outcome::Exited)
        };
        Reply::new(status, output, None).text_blocks()
    }

    #[test]
    fn a_success_opens_with_stdout_as_it_is_and_a_failure_with_its_status() {
        assert_eq!(blocks(0), ["out\n", "stderr:\nerr\n"]);
        assert_eq!(blocks(2), ["Exit code 2.\nstdout:\nout\nstderr:\nerr\n"]);
    }

    #[test]
    fn a_cut_leaves_no_half_of_a_character() {
        let bytes = "€a€".as_bytes();
        assert_eq!(whole_characters(&bytes[1..6], true, true), 2..3);
        assert_eq!(whole_characters(bytes, true, true), 0..7);
    }
}
