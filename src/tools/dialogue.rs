//! Waiting for what a job says next.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use regex::Regex;

use crate::engine::RunState;
use crate::jobs::{JobError, JobHandle};
use crate::model::Capture;
use crate::reply;
use crate::sys::sync::{Lock, blocking, blocking_if_large};
use crate::sys::terminal::{COLUMNS, ROWS};

const TICK: Duration = Duration::from_millis(10);
/// Output that stops in mid-line is most likely a prompt.
const QUIET_AFTER_PROMPT: Duration = Duration::from_millis(100);
const QUIET_AFTER_LINE: Duration = Duration::from_millis(500);
const MAX_PROMPT_BYTES: usize = 256;
/// How far back a pattern may start, in a line that is still growing.
const MAX_LINE_BYTES: u64 = 64 << 10;
/// A few bytes can tell a terminal to repeat a character thousands of times.
const MAX_DRAWING_TIME: Duration = Duration::from_secs(2);
const DRAWN_AT_ONCE: usize = 128;

/// What a wait is for.
#[derive(Default)]
pub struct WaitFor {
    /// Where it starts in each stream.
    pub from: [u64; 2],
    /// Without one, it is over when the output pauses.
    pub pattern: Option<Regex>,
    /// What a terminal will probably repeat first, which is no answer.
    pub echo: String,
}

/// Waits for the answer, for the job's end, or for `patience`. Returns whether it gave up.
pub async fn wait(
    handle: &mut JobHandle,
    answer: WaitFor,
    patience: Duration,
) -> Result<bool, JobError> {
    let Ok(state) = handle.state() else {
        handle.wait(patience).await?;
        return Ok(handle.job.final_status.is_none());
    };
    let WaitFor {
        from,
        pattern,
        echo,
    } = answer;
    let end_of_echo = from.iter().sum::<u64>() + (echo.len() + echo.matches('\n').count()) as u64;
    let typed = echo
        .split_inclusive('\n')
        .filter_map(|line| line.strip_suffix('\n'));
    let mut search = pattern.map(|pattern| Search {
        pattern,
        from,
        echoes: typed.map(String::from).collect(),
    });
    let started = Instant::now();
    let (mut known, mut grew, mut quiet) = (from, started, QUIET_AFTER_LINE);
    let mut is_screen_new = false;
    loop {
        let now = state.totals();
        let grown = (0..2).rfind(|stream| now[*stream] > known[*stream]);
        if let Some(stream) = grown {
            (known, grew, is_screen_new) = (now, Instant::now(), state.has_terminal);
            let latest = state.output.locked()[stream].latest(MAX_PROMPT_BYTES);
            let unfinished = latest.rsplit(['\n', '\r']).next().unwrap_or_default();
            quiet = if reply::clean(unfinished.as_bytes()).is_empty() {
                QUIET_AFTER_LINE
            } else {
                QUIET_AFTER_PROMPT
            };
        }
        let has_come = match &mut search {
            Some(search) if grown.is_some() => search.in_new_lines(&state).await,
            Some(search) => std::mem::take(&mut is_screen_new) && search.on_screen(&state).await,
            None => known.iter().sum::<u64>() > end_of_echo && grew.elapsed() >= quiet,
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

struct Search {
    pattern: Regex,
    /// The start of each stream's unfinished line.
    from: [u64; 2],
    /// The lines that were typed, and have not been seen yet.
    echoes: VecDeque<String>,
}

impl Search {
    async fn in_new_lines(&mut self, state: &RunState) -> bool {
        let mut unread = Vec::new();
        for (capture, from) in state.output.locked().iter().zip(&mut self.from) {
            for (offset, run) in capture.runs_from(*from) {
                let finished = memchr::memrchr(b'\n', &run).map_or(0, |at| at + 1);
                *from =
                    (offset + finished as u64).max(capture.total().saturating_sub(MAX_LINE_BYTES));
                unread.push(run.into_owned());
            }
        }
        let (pattern, mut echoes) = (self.pattern.clone(), std::mem::take(&mut self.echoes));
        let is_found;
        (is_found, self.echoes) = blocking_if_large(unread.iter().map(Vec::len).sum(), move || {
            let mut lines = unread
                .iter()
                .flat_map(|run| run.split_inclusive(|byte| *byte == b'\n'));
            let is_found = lines.any(|raw| {
                let line = reply::clean(raw);
                let line = line.trim_end_matches(['\r', '\n']);
                let is_echo = match raw.ends_with(b"\n") {
                    true => echoes
                        .pop_front_if(|typed| line.ends_with(&*typed))
                        .is_some(),
                    false => echoes.front().is_some_and(|typed| typed.starts_with(line)),
                };
                !is_echo && pattern.is_match(line)
            });
            (is_found, echoes)
        })
        .await;
        is_found
    }

    async fn on_screen(&self, state: &RunState) -> bool {
        let output = state.output.locked()[0].clone();
        let text = screen(output).await.unwrap_or_default();
        text.lines().any(|row| self.pattern.is_match(row))
    }
}

/// What the terminal shows, if a full-screen program is drawing on it.
pub async fn screen(output: Capture) -> Option<String> {
    blocking(move || {
        let mut terminal = vt100::Parser::new(ROWS, COLUMNS, 0);
        let started = Instant::now();
        for piece in output
            .runs_from(0)
            .iter()
            .flat_map(|(_, run)| run.chunks(DRAWN_AT_ONCE))
        {
            if started.elapsed() > MAX_DRAWING_TIME {
                return None;
            }
            terminal.process(piece);
        }
        let screen = terminal.screen();
        let is_drawn =
            screen.alternate_screen() || (screen.application_cursor() && screen.hide_cursor());
        let rows = screen
            .rows(0, COLUMNS.get())
            .map(|row| row.trim_end().to_owned() + "\n");
        is_drawn.then(|| rows.collect::<String>().trim_end().to_owned() + "\n")
    })
    .await
}
