//! `limits.reply`: output cleaned for a reader, and cut to its start and its end.

use std::borrow::Cow;

use super::Excerpt;
use crate::model::Capture;

/// Room for the line that says what was left out.
const MARK_BYTES: usize = 72;
const MAX_LINE_BYTES: usize = 1000;

/// Each stream has half of `limit`, and whatever the other does not need.
pub fn share(output: &[Capture; 2], limit: usize) -> [Excerpt; 2] {
    let modest_stderr = cut(&output[1], limit / 2);
    let stdout = cut(&output[0], limit.saturating_sub(modest_stderr.text.len()));
    let left = limit.saturating_sub(stdout.text.len());
    let fuller_stderr = modest_stderr
        .is_cut
        .then(|| cut(&output[1], left))
        .filter(|fuller| fuller.text.len() <= left);
    [stdout, fuller_stderr.unwrap_or(modest_stderr)]
}

fn lines(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

/// Without colour codes, and with only the last frame of a line that was redrawn.
pub fn clean(line: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(line);
    if !line
        .iter()
        .any(|byte| matches!(byte, ..0x09 | 0x0b..0x20 | 0x7f))
    {
        return text;
    }
    // CRLF stays, since a model that edits the file must know of it.
    let ending = ["\r\n", "\n"]
        .into_iter()
        .find(|ending| text.ends_with(ending))
        .unwrap_or_default();
    // NUL separates names in the output of `find -print0` and `git -z`.
    let strip = |frame: &str| anstream::adapter::strip_str(&frame.replace('\0', "␀")).to_string();
    let last_frame = text[..text.len() - ending.len()]
        .rsplit('\r')
        .map(strip)
        .find(|frame| !frame.is_empty());
    (last_frame.unwrap_or_default() + ending).into()
}

fn is_binary(start: &[u8]) -> bool {
    let sample = &start[..start.len().min(4096)];
    let nuls = sample.iter().filter(|byte| **byte == 0).count();
    let controls = sample
        .iter()
        .filter(|byte| matches!(byte, 0x01..0x07 | 0x0e..=0x1a | 0x1c..0x20))
        .count();
    let invalid: usize = sample
        .utf8_chunks()
        .map(|chunk| chunk.invalid().len())
        .sum();
    let has_padding = sample.windows(3).any(|three| three == [0; 3]);
    has_padding
        || (nuls > 0 && controls + invalid > 3)
        || (controls + invalid) * 4 > sample.len().max(16)
}

fn clip_line(line: Cow<str>, most: usize) -> Cow<str> {
    if line.len() <= most.max(2) {
        return line;
    }
    let keep = most.saturating_sub(32) / 2;
    let head = line.floor_char_boundary(keep);
    let tail = line.ceil_char_boundary(line.len() - keep.max(1));
    format!(
        "{}[… {} bytes left out …]{}",
        &line[..head],
        tail - head,
        &line[tail..]
    )
    .into()
}

/// Cleaned lines, each at most `longest`, for as long as they fit in `budget`. Also the raw bytes
/// that they stand for.
fn take<'a>(
    lines: impl Iterator<Item = &'a [u8]>,
    mut budget: usize,
    longest: usize,
) -> (Vec<Cow<'a, str>>, usize) {
    let mut taken = Vec::new();
    let mut raw_bytes = 0;
    for raw in lines {
        let line = clip_line(clean(raw), longest);
        let Some(left) = budget.checked_sub(line.len()) else {
            break;
        };
        taken.push(line);
        budget = left;
        raw_bytes += raw.len();
    }
    (taken, raw_bytes)
}

fn cut(capture: &Capture, budget: usize) -> Excerpt {
    let head = capture.head();
    if is_binary(head) {
        let start = hex::encode(&head[..head.len().min(16)]);
        let text = format!(
            "[binary output: {} bytes, starting {start}]",
            capture.total()
        );
        return Excerpt { text, is_cut: true };
    }
    let (all, raw_bytes) = take(lines(head), budget, usize::MAX);
    if raw_bytes as u64 == capture.total() {
        return Excerpt {
            text: all.concat(),
            is_cut: false,
        };
    }
    let room = budget.saturating_sub(MARK_BYTES);
    let longest = MAX_LINE_BYTES.min(room * 2 / 5);
    let has_end = capture.is_whole() || capture.tail_start() < capture.total();
    // The end gets more, since that is where a build says what went wrong.
    let (front, front_bytes) = take(
        lines(head),
        if has_end { room * 2 / 5 } else { room },
        longest,
    );
    let mut text = front.concat();
    let end = capture
        .runs_from(front_bytes as u64)
        .pop()
        .filter(|_| has_end)
        .map(|(_, bytes)| bytes)
        .unwrap_or_default();
    let (back, back_bytes) = take(lines(&end).rev(), room - text.len(), longest);
    if let left_out @ 1.. = capture.total() - (front_bytes + back_bytes) as u64 {
        let separator = if text.is_empty() || text.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        text += &format!("{separator}[… {left_out} bytes left out, from offset {front_bytes} …]\n");
    }
    text.extend(back.into_iter().rev());
    Excerpt { text, is_cut: true }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_loses_its_colours_and_earlier_frames_but_keeps_its_ending() {
        assert_eq!(clean(b"10%\r\x1b[32mdone\x1b[0m\r\n"), "done\r\n");
        assert_eq!(clean(b"a\0b"), "a␀b");
    }

    #[test]
    fn long_output_keeps_both_ends_and_says_where_the_rest_is() {
        let mut capture = Capture::default();
        for number in 0..1000 {
            capture.push(format!("{number:03}\n").as_bytes(), usize::MAX, false);
        }
        let text = cut(&capture, MARK_BYTES + 20).text;
        assert_eq!(
            text,
            "000\n001\n[… 3980 bytes left out, from offset 8 …]\n997\n998\n999\n"
        );
    }
}
