//! Waiting for what a job says next.

use std::time::{Duration, Instant};

use regex::Regex;

use crate::engine::RunState;
use crate::jobs::{JobError, JobHandle};
use crate::model::Capture;
use crate::reply;
use crate::sys::sync::{Lock, blocking_if_large};
use crate::sys::terminal::{COLUMNS, ROWS};

const TICK: Duration = Duration::from_millis(10);
/// Output that stops in mid-line is most likely a prompt.
const QUIET_AFTER_PROMPT: Duration = Duration::from_millis(80);
const QUIET_AFTER_LINE: Duration = Duration::from_millis(500);
/// How far back a pattern may start, in a line that is still growing.
const MAX_LINE_BYTES: u64 = 64 << 10;

pub enum Until<'a> {
    Match(&'a Regex),
    /// It has printed more than this echo of its input, and then paused.
    Pause {
        echo_bytes: u64,
    },
}

fn totals(state: &RunState) -> [u64; 2] {
    state.output.locked().each_ref().map(Capture::total)
}

/// Waits for what follows `from`, for the job's end, or for `patience`. Returns whether it gave up.
pub async fn wait(
    handle: &mut JobHandle,
    mut from: [u64; 2],
    until: Until<'_>,
    patience: Duration,
) -> Result<bool, JobError> {
    let Ok(state) = handle.state() else {
        handle.wait(patience).await?;
        return Ok(handle.job.final_status.is_none());
    };
    let started = Instant::now();
    let before: u64 = from.iter().sum();
    let (mut known, mut grew, mut is_at_prompt) = (from, started, false);
    loop {
        let now = totals(&state);
        let grown = (0..2).rfind(|stream| now[*stream] > known[*stream]);
        if let Some(stream) = grown {
            (known, grew) = (now, Instant::now());
            is_at_prompt = !state.output.locked()[stream]
                .latest(1)
                .ends_with(['\n', '\r']);
        }
        let has_come = match until {
            Until::Match(pattern) => grown.is_some() && search(&state, &mut from, pattern).await,
            Until::Pause { echo_bytes } => {
                let quiet = if is_at_prompt {
                    QUIET_AFTER_PROMPT
                } else {
                    QUIET_AFTER_LINE
                };
                known.iter().sum::<u64>() > before + echo_bytes && grew.elapsed() >= quiet
            }
        };
        if has_come || handle.job.final_status.is_some() {
            return Ok(false);
        }
        if started.elapsed() >= patience {
            return Ok(true);
        }
        handle.wait(TICK).await?;
    }
}

/// Moves `from` to the start of each stream's unfinished line.
async fn search(state: &RunState, from: &mut [u64; 2], pattern: &Regex) -> bool {
    let mut unread = Vec::new();
    for (capture, from) in state.output.locked().iter().zip(from) {
        for (offset, run) in capture.runs_from(*from) {
            let finished = memchr::memrchr(b'\n', &run).map_or(0, |at| at + 1);
            *from = (offset + finished as u64).max(capture.total().saturating_sub(MAX_LINE_BYTES));
            unread.push(run.into_owned());
        }
    }
    let pattern = pattern.clone();
    blocking_if_large(unread.iter().map(Vec::len).sum(), move || {
        let mut lines = unread
            .iter()
            .flat_map(|run| run.split_inclusive(|byte| *byte == b'\n'));
        lines.any(|line| pattern.is_match(reply::clean(line).trim_end_matches(['\r', '\n'])))
    })
    .await
}

/// What the terminal shows, if a full-screen program is drawing on it.
pub fn screen(output: &Capture) -> Option<String> {
    let mut terminal = vt100::Parser::new(ROWS, COLUMNS, 0);
    for (_, run) in output.runs_from(0) {
        terminal.process(&run);
    }
    let screen = terminal.screen();
    let is_drawn =
        screen.alternate_screen() || (screen.application_cursor() && screen.hide_cursor());
    is_drawn.then(|| {
        screen
            .rows(0, COLUMNS.get())
            .map(|row| format!("{}\n", row.trim_end()))
            .collect::<String>()
            .trim_end()
            .to_owned()
            + "\n"
    })
}
