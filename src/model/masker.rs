//! Masks secret values in a stream, also where one is split between two reads.

use std::borrow::Cow;

use aho_corasick::{AhoCorasick, MatchKind};

const MASK: &[u8] = b"[masked]";

#[derive(Clone, Debug, Default)]
pub struct Masker {
    secrets: Vec<Vec<u8>>,
    finder: Option<AhoCorasick>,
    /// The end of the last read, if a secret may begin there.
    held: Vec<u8>,
    keeps_length: bool,
}

impl Masker {
    pub fn new(secrets: Vec<Vec<u8>>) -> std::io::Result<Self> {
        let build = || {
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(&secrets)
        };
        let finder = (!secrets.is_empty())
            .then(build)
            .transpose()
            .map_err(std::io::Error::other)?;
        Ok(Self {
            secrets,
            finder,
            held: Vec::new(),
            keeps_length: false,
        })
    }

    /// Puts a star for each byte, for a stream whose length has been announced.
    pub fn keeping_length(self) -> Self {
        Self {
            keeps_length: true,
            ..self
        }
    }

    /// For text that is no part of a stream.
    pub fn mask_text(&mut self, text: &mut String) {
        if self.finder.is_some() {
            let start = self.mask(text.as_bytes()).into_owned();
            *text = String::from_utf8_lossy(&[start, self.mask(&[]).into()].concat()).into();
        }
    }

    /// An empty `bytes` is the end of the stream.
    pub fn mask<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(finder) = &self.finder else {
            return bytes.into();
        };
        let text: Cow<[u8]> = match self.held.is_empty() {
            true => bytes.into(),
            false => [&self.held, bytes].concat().into(),
        };
        let longest = if bytes.is_empty() {
            0
        } else {
            finder.max_pattern_len()
        };
        let may_begin_at = |start: &usize| {
            self.secrets
                .iter()
                .any(|s| s.len() > text.len() - start && s.starts_with(&text[*start..]))
        };
        let undecided_from = |done: usize| {
            (text.len().saturating_sub(longest).max(done)..text.len())
                .find(may_begin_at)
                .unwrap_or(text.len())
        };

        let mut masked = Vec::new();
        let mut done = 0;
        let mut undecided = undecided_from(0);
        for found in finder.find_iter(&text) {
            if found.start() >= undecided {
                break;
            }
            masked.extend_from_slice(&text[done..found.start()]);
            match self.keeps_length {
                true => masked.resize(masked.len() + found.len(), b'*'),
                false => masked.extend_from_slice(MASK),
            }
            done = found.end();
            if done > undecided {
                undecided = undecided_from(done);
            }
        }
        self.held = text[undecided..].into();
        if let (Cow::Borrowed(text), 0) = (&text, done) {
            return text[..undecided].into();
        }
        masked.extend_from_slice(&text[done..undecided]);
        masked.into()
    }
}

#[cfg(test)]
mod tests {
    use super::Masker;

    #[test]
    fn the_result_is_the_same_wherever_the_stream_is_split() {
        let text = b"a hunter22 hunter2hunter2 hunte hunter";
        for size in 1..=text.len() {
            let mut masker = Masker::new(vec![b"hunter2".into(), b"hunter22".into()]).unwrap();
            let masked: Vec<u8> = text
                .chunks(size)
                .chain([&[][..]])
                .flat_map(|part| masker.mask(part).into_owned())
                .collect();
            assert_eq!(
                String::from_utf8(masked).unwrap(),
                "a [masked] [masked][masked] hunte hunter",
                "{size}"
            );
        }
    }
}
