//! The one matcher behind rules and guards.

use super::grammar::Grammars;
use super::reading::{self, Flag, Reading};
use super::trie::Trie;
use crate::config::Words;
use crate::model::Pattern;
use crate::model::paths::program_name;

/// Entries filed under the commands that they name.
#[derive(Debug)]
pub struct CommandIndex<T> {
    pub entries: Vec<T>,
    trie: Trie<Vec<usize>>,
}

/// One command line, as the entries for its program see it.
pub struct Lookup<'a> {
    pub reading: Reading<'a>,
    /// Entries whose command some reading reaches, and whether every reading does.
    pub reached: Vec<(usize, bool)>,
}

const ROOT: usize = Trie::<Vec<usize>>::ROOT;

impl<T> CommandIndex<T> {
    pub fn new(entries: Vec<T>, command_of: impl Fn(&T) -> &[Words]) -> Self {
        let mut trie = Trie::<Vec<usize>>::default();
        for (id, entry) in entries.iter().enumerate() {
            let mut nodes = vec![ROOT];
            for words in command_of(entry) {
                let pairs = nodes
                    .iter()
                    .flat_map(|node| words.as_slice().iter().map(move |word| (*node, word)));
                nodes = pairs.map(|(node, word)| trie.grow(node, word)).collect();
            }
            nodes.sort_unstable();
            nodes.dedup();
            nodes
                .into_iter()
                .for_each(|node| trie.value_mut(node).push(id));
        }
        Self { entries, trie }
    }

    /// Reads `words` as arguments of `program`, which is a name or a path.
    pub fn look_up<'a>(
        &self,
        grammars: &Grammars,
        program: &str,
        words: &'a [String],
    ) -> Option<Lookup<'a>> {
        let node = self.trie.child(ROOT, program)?;
        let grammar = grammars.program(grammars.family(program_name(program)));
        let reading = reading::read(words, (grammars, grammar), (&self.trie, node));
        let mut ids: Vec<_> = reading
            .ends
            .iter()
            .flat_map(|(end, _)| self.trie.lineage(*end))
            .flatten()
            .collect();
        ids.sort_unstable();
        let reached = ids
            .chunk_by(|a, b| a == b)
            .map(|same| (*same[0], same.len() == reading.ends.len()))
            .collect();
        Some(Lookup { reading, reached })
    }
}

impl Reading<'_> {
    /// The first of `flags` that may be present. `among` picks the options that count.
    pub fn may_have<'f>(
        &self,
        flags: &'f [String],
        among: impl Fn(&Flag) -> bool,
    ) -> Option<&'f String> {
        flags.iter().find(|flag| {
            // To a program without a grammar, `-name` could be one option as well as four.
            let is_word =
                flag.len() > 2 && !flag.starts_with("--") && self.flags.iter().any(Flag::is_letter);
            (is_word
                && self
                    .words
                    .iter()
                    .any(|word| word.split('=').next() == Some(flag)))
                || self
                    .flags
                    .iter()
                    .any(|seen| among(seen) && seen.may_be(flag))
        })
    }

    pub fn surely_has(&self, flags: &[String]) -> bool {
        self.flags
            .iter()
            .any(|seen| seen.certain && flags.iter().any(|flag| seen.is(flag)))
    }

    pub fn may_have_only(&self, flags: &[String]) -> bool {
        self.flags
            .iter()
            .all(|seen| !seen.certain || flags.iter().any(|flag| seen.may_be(flag)))
    }

    pub fn surely_has_only(&self, flags: &[String]) -> bool {
        self.flags
            .iter()
            .all(|seen| flags.iter().any(|flag| seen.is(flag)))
    }

    pub fn any_argument_matches(&self, patterns: &[Pattern]) -> bool {
        let mut texts = self
            .words
            .iter()
            .map(String::as_str)
            .chain(self.arguments.iter().map(|each| each.text));
        texts.any(|text| may_match(patterns, text))
    }

    pub fn any_operand_matches(&self, patterns: &[Pattern]) -> bool {
        self.arguments
            .iter()
            .any(|each| each.is_operand && may_match(patterns, each.text))
    }

    pub fn every_argument_matches(&self, patterns: &[Pattern]) -> bool {
        self.arguments.iter().all(|each| {
            patterns
                .iter()
                .any(|pattern| pattern.matches(each.text) == Some(true))
        })
    }
}

fn may_match(patterns: &[Pattern], text: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| pattern.matches(text) != Some(false))
}
