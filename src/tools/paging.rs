//! `shell_job read`: one page of a job's output, or the lines of it that match.

use regex::{Regex, RegexBuilder};
use tokio_util::sync::CancellationToken;

use super::ArgumentError;
use crate::jobs::Job;
use crate::model::plan::Stream;
use crate::model::{Capture, Outcome, Pattern, Status, text};
use crate::reply::{self, Excerpt, Reply};

pub const DEFAULT_PAGE_BYTES: usize = 64 << 10;
/// A page of any bytes then fits in one message.
const MAX_PAGE_BYTES: usize = 768 << 10;
const MAX_PATTERN_BYTES: usize = 1000;
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// Of a longer line, only the part around the match is shown.
const MAX_HIT_BYTES: usize = 400;
const BYTES_BEFORE_HIT: usize = 100;

pub struct PageRequest {
    /// `None` for both.
    stream: Option<Stream>,
    /// For each stream. A negative one counts from the end.
    offsets: [i64; 2],
    limit: Option<usize>,
    pattern: Option<Regex>,
}

struct Page {
    text: String,
    /// Where the next one starts.
    end: u64,
}

impl PageRequest {
    pub fn new(
        stream: Option<Stream>,
        offset: Option<i64>,
        limit: Option<i64>,
        pattern: Option<&str>,
    ) -> Result<Self, ArgumentError> {
        if limit.is_some_and(|limit| limit <= 0) {
            return Err(ArgumentError::NotPositive("limit"));
        }
        let offset = offset.unwrap_or(0);
        Ok(Self {
            // An offset belongs to one stream.
            stream: stream.or((offset > 0).then_some(Stream::Stdout)),
            offsets: [offset; 2],
            limit: limit.map(|limit| limit as usize),
            pattern: pattern.map(compile).transpose()?,
        })
    }

    pub fn after(offsets: [u64; 2]) -> Self {
        Self {
            stream: None,
            offsets: offsets.map(u64::cast_signed),
            limit: None,
            pattern: None,
        }
    }

    pub fn read(&self, job: Job, output: &[Capture; 2], abandoned: &CancellationToken) -> Reply {
        let asked = self.limit.into_iter().chain(job.reply_limit).min();
        let mut budget = asked.unwrap_or(DEFAULT_PAGE_BYTES).min(MAX_PAGE_BYTES);
        let mut status = Status {
            notes: Vec::new(),
            ..job.status()
        };
        let mut excerpts: [Excerpt; 2] = Default::default();
        for stream in Stream::BOTH
            .into_iter()
            .filter(|stream| self.stream.is_none_or(|chosen| chosen == *stream))
        {
            let capture = &output[stream as usize];
            let start = match self.offsets[stream as usize] {
                offset @ ..0 => capture.total().saturating_add_signed(offset),
                offset => capture.total().min(offset as u64),
            };
            let kept_for_stderr = match (self.stream, stream) {
                (None, Stream::Stdout) => {
                    (output[Stream::Stderr as usize].total() as usize).min(budget / 2)
                }
                _ => 0,
            };
            let share = budget - kept_for_stderr;
            let page = match &self.pattern {
                Some(pattern) => search(capture, start, share, pattern, abandoned),
                None => page(capture, start, share, job.reply_limit.is_some()),
            };
            add_notes(&mut status, stream, capture, start..page.end);
            budget = budget.saturating_sub(page.text.len());
            excerpts[stream as usize] = Excerpt {
                text: page.text,
                is_cut: page.end < capture.total(),
            };
        }
        Reply::new(status, excerpts, Some(job.id))
    }
}

fn add_notes(status: &mut Status, stream: Stream, capture: &Capture, read: std::ops::Range<u64>) {
    let name = stream.name();
    let gap = capture.gap();
    if !gap.is_empty() && read.start < gap.end && read.end >= gap.start {
        status.notes.push(format!(
            "Bytes {} to {} of {name} were not kept (`limits.output`).",
            gap.start, gap.end
        ));
    }
    let total = capture.total();
    if read.end < total || (status.outcome == Outcome::Running && read.end > 0) {
        status.notes.push(format!(
            r#"{name} has {total} bytes. Go on with "stream":"{name}","offset":{}."#,
            read.end
        ));
    }
}

pub fn compile(pattern: &str) -> Result<Regex, ArgumentError> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(ArgumentError::PatternTooLong(MAX_PATTERN_BYTES));
    }
    Pattern::try_from(pattern.to_owned())?;
    RegexBuilder::new(pattern)
        .size_limit(MAX_COMPILED_BYTES)
        .build()
        .map_err(|_| ArgumentError::PatternTooComplex)
}

fn page(capture: &Capture, start: u64, budget: usize, cleans: bool) -> Page {
    let Some((offset, run)) = capture.runs_from(start).into_iter().next() else {
        return Page {
            text: String::new(),
            end: capture.total(),
        };
    };
    // Any character fits, so that paging always moves on.
    let bytes = &run[..run.len().min(budget.max(char::MAX_LEN_UTF8))];
    let whole = reply::whole_characters(bytes, offset > 0, bytes.len() < run.len());
    let text = match cleans {
        true => bytes[whole.clone()]
            .split_inclusive(|byte| *byte == b'\n')
            .map(reply::clean)
            .collect(),
        false => String::from_utf8_lossy(&bytes[whole.clone()]).into(),
    };
    Page {
        text,
        end: offset + whole.end as u64,
    }
}

/// Matching lines, each after its offset.
fn search(
    capture: &Capture,
    start: u64,
    budget: usize,
    pattern: &Regex,
    abandoned: &CancellationToken,
) -> Page {
    let mut text = String::new();
    for (mut offset, run) in capture.runs_from(start) {
        for raw in run.split_inclusive(|byte| *byte == b'\n') {
            let entry = hit(&reply::clean(raw), pattern)
                .map(|hit| format!("{offset}:{hit}\n"))
                .unwrap_or_default();
            let is_full =
                !entry.is_empty() && !text.is_empty() && text.len() + entry.len() > budget;
            if is_full || abandoned.is_cancelled() {
                return Page { text, end: offset };
            }
            text += &entry;
            offset += raw.len() as u64;
        }
    }
    Page {
        text,
        end: capture.total(),
    }
}

fn hit(line: &str, pattern: &Regex) -> Option<String> {
    let line = line.trim_end_matches(['\r', '\n']);
    let found = pattern.find(line)?;
    let start = if line.len() > MAX_HIT_BYTES {
        found.start().saturating_sub(BYTES_BEFORE_HIT)
    } else {
        0
    };
    Some(text::clip(&line[line.floor_char_boundary(start)..], MAX_HIT_BYTES).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capture(text: &str) -> Capture {
        Capture::restore([(0, text.into())], text.len() as u64)
    }

    #[test]
    fn pages_of_any_size_add_up_to_the_stream() {
        let whole = "añ€😀\nb";
        for budget in 1..12 {
            let mut text = String::new();
            while text.len() < whole.len() {
                let page = page(&capture(whole), text.len() as u64, budget, false);
                text += &page.text;
                assert_eq!(page.end, text.len() as u64);
            }
            assert_eq!(text, whole);
        }
    }

    #[test]
    fn a_search_that_fills_its_page_says_where_to_go_on() {
        let pattern = compile("x").unwrap();
        let page = search(
            &capture("x1\na\nx2\nx3\n"),
            0,
            10,
            &pattern,
            &CancellationToken::new(),
        );
        assert_eq!(page.text, "0:x1\n5:x2\n");
        assert_eq!(page.end, 8);
    }
}
