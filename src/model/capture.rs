//! What is kept of one stream: its start and perhaps its end, in constant memory.

use std::borrow::Cow;
use std::collections::VecDeque;

#[derive(Clone, Debug, Default)]
pub struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Capture {
    /// Keeps `limit` bytes. With `keeps_end`, half of them are the latest ones.
    pub fn push(&mut self, bytes: &[u8], limit: usize, keeps_end: bool) {
        let was_whole = self.is_whole();
        let room = if was_whole {
            limit.saturating_sub(self.head.len())
        } else {
            0
        };
        let (fits, rest) = bytes.split_at(room.min(bytes.len()));
        self.head.extend_from_slice(fits);
        self.total += bytes.len() as u64;
        if rest.is_empty() || !keeps_end {
            return;
        }
        if self.tail.is_empty() {
            let second_half = self.head.split_off((limit / 2).min(self.head.len()));
            self.tail = if was_whole {
                second_half.into()
            } else {
                VecDeque::new()
            };
        }
        let size = limit - self.head.len();
        let latest = &rest[rest.len().saturating_sub(size)..];
        self.tail
            .drain(..(self.tail.len() + latest.len()).saturating_sub(size));
        self.tail.extend(latest);
    }

    /// From `pieces`, in order of their offsets. Only the first and the last unbroken run are kept.
    pub fn restore(pieces: impl IntoIterator<Item = (u64, Vec<u8>)>, total: u64) -> Self {
        let mut capture = Self {
            total,
            ..Self::default()
        };
        let mut end = 0;
        for (offset, bytes) in pieces {
            if offset == capture.head.len() as u64 {
                capture.head.extend(&bytes);
            } else {
                if offset != end {
                    capture.tail.clear();
                }
                capture.tail.extend(&bytes);
            }
            end = offset + bytes.len() as u64;
        }
        capture
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// How many bytes are in memory.
    pub fn kept(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    /// The offsets of what was not kept.
    pub fn gap(&self) -> std::ops::Range<u64> {
        self.head.len() as u64..self.tail_start()
    }

    pub fn is_whole(&self) -> bool {
        self.head.len() as u64 == self.total
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    pub fn into_head(self) -> Vec<u8> {
        self.head
    }

    /// The stream's offset at which the kept end begins.
    pub fn tail_start(&self) -> u64 {
        self.total - self.tail.len() as u64
    }

    /// The kept bytes from `offset` on, as up to two runs with their offsets.
    pub fn runs_from(&self, offset: u64) -> Vec<(u64, Cow<'_, [u8]>)> {
        let mut runs = Vec::new();
        if let Some(rest) = self
            .head
            .get(offset as usize..)
            .filter(|rest| !rest.is_empty())
        {
            runs.push((offset, rest.into()));
        }
        let start = self.tail_start().max(offset);
        if start < self.total {
            let (front, back) = self.tail.as_slices();
            let skip = (start - self.tail_start()) as usize;
            let parts = [
                front.get(skip..).unwrap_or_default(),
                &back[skip.saturating_sub(front.len())..],
            ];
            runs.push((start, parts.concat().into()));
        }
        runs
    }

    /// Up to `length` of the latest bytes that are kept.
    pub fn latest(&self, length: usize) -> String {
        let end = if self.tail.is_empty() {
            self.head.len() as u64
        } else {
            self.total
        };
        let last = self.runs_from(end.saturating_sub(length as u64)).pop();
        last.map(|(_, bytes)| String::from_utf8_lossy(&bytes).into_owned())
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::Capture;

    fn runs(capture: &Capture) -> Vec<(u64, Vec<u8>)> {
        let runs = capture.runs_from(0).into_iter();
        runs.map(|(offset, bytes)| (offset, bytes.into_owned()))
            .collect()
    }

    #[test]
    fn the_start_and_the_end_are_kept_however_the_stream_is_split() {
        for size in 1..=10 {
            let mut capture = Capture::default();
            b"0123456789"
                .chunks(size)
                .for_each(|piece| capture.push(piece, 4, true));
            assert_eq!(runs(&capture), [(0, b"01".into()), (8, b"89".into())]);
            assert_eq!(capture.gap(), 2..8);
        }
    }

    #[test]
    fn restoring_keeps_only_the_first_and_the_last_unbroken_run() {
        let pieces = [(0, "a"), (1, "b"), (4, "e"), (7, "h"), (8, "i")];
        let capture = Capture::restore(pieces.map(|(offset, text)| (offset, text.into())), 9);
        assert_eq!(runs(&capture), [(0, b"ab".into()), (7, b"hi".into())]);
    }
}
