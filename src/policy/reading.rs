//! Reads a command line in every way that its program might.
//!
//! An option that the grammar does not know may or may not swallow the next word, so the reader
//! keeps a set of states. What holds in all of them is certain; what holds in any is possible.

use super::grammar::{Grammars, Options};
use super::trie::{NodeId, Trie};
use crate::config::{Style, Takes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Name<'a> {
    Letter(char),
    /// After `--`. It may be an abbreviation.
    Long(&'a str),
    /// A whole word after one dash or two.
    Word(&'a str),
    /// As `Word`, in any case, and it may be an abbreviation.
    Loose(&'a str),
}

#[derive(Clone, Copy, Debug)]
pub struct Flag<'a> {
    name: Name<'a>,
    pub certain: bool,
    /// The grammar has this exact name, so it abbreviates nothing.
    known: bool,
    /// It comes before any subcommand.
    pub leading: bool,
}

impl Flag<'_> {
    pub fn is_letter(&self) -> bool {
        matches!(self.name, Name::Letter(_))
    }

    /// Whether this is `flag`, spelled out.
    pub fn is(&self, flag: &str) -> bool {
        let bare = flag.trim_start_matches('-');
        match self.name {
            Name::Letter(letter) => flag.len() == 1 + letter.len_utf8() && flag.ends_with(letter),
            Name::Long(name) => flag.strip_prefix("--") == Some(name),
            Name::Word(name) => bare == name,
            Name::Loose(name) => bare.eq_ignore_ascii_case(name),
        }
    }

    /// Whether the program might take this for `flag`.
    pub fn may_be(&self, flag: &str) -> bool {
        let abbreviates = match (self.name, flag.strip_prefix("--")) {
            (Name::Long(name), Some(full)) => full.starts_with(name),
            (Name::Loose(name), Some(full)) => full
                .get(..name.len())
                .is_some_and(|s| s.eq_ignore_ascii_case(name)),
            _ => false,
        };
        self.is(flag) || (abbreviates && !self.known)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument<'a> {
    pub text: &'a str,
    /// Otherwise it is an option's value.
    pub is_operand: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct State {
    /// The deepest subcommand so far that the rules know, and the index of the word after it.
    rule: NodeId,
    rest: usize,
    rule_settled: bool,
    grammar: Option<NodeId>,
    seen_operand: bool,
    options_ended: bool,
    values_due: u8,
}

#[derive(Debug)]
pub struct Reading<'a> {
    pub words: &'a [String],
    /// For each way to read the line: the subcommand that it reaches, and where the words after
    /// that begin.
    pub ends: Vec<(NodeId, usize)>,
    pub flags: Vec<Flag<'a>>,
    /// Words that may be operands or values. Subcommands are left out.
    pub arguments: Vec<Argument<'a>>,
}

struct Reader<'a, 'r, T> {
    grammars: &'r Grammars,
    rules: &'r Trie<T>,
    reading: Reading<'a>,
    next_states: Vec<State>,
    /// The current word's flags, each with the number of states that are certain of it.
    found: Vec<(Flag<'a>, usize)>,
}

/// `words` follow the program, whose nodes in the two tries are `grammar` and `rule`.
pub fn read<'a, T: Default>(
    words: &'a [String],
    (grammars, grammar): (&Grammars, Option<NodeId>),
    (rules, rule): (&Trie<T>, NodeId),
) -> Reading<'a> {
    let reading = Reading {
        words,
        ends: Vec::new(),
        flags: Vec::new(),
        arguments: Vec::new(),
    };
    let mut reader = Reader {
        grammars,
        rules,
        reading,
        next_states: Vec::new(),
        found: Vec::new(),
    };
    let start = State {
        rule,
        rest: 0,
        rule_settled: false,
        grammar,
        seen_operand: false,
        options_ended: false,
        values_due: 0,
    };
    let mut states = vec![start];
    for (index, word) in words.iter().enumerate() {
        states
            .iter()
            .for_each(|state| reader.step(*state, index, word));
        let found = reader.found.drain(..).map(|(flag, sure)| Flag {
            certain: sure >= states.len(),
            ..flag
        });
        reader.reading.flags.extend(found);
        states.clear();
        std::mem::swap(&mut states, &mut reader.next_states);
    }
    reader.reading.ends = states
        .iter()
        .map(|state| (state.rule, state.rest))
        .collect();
    reader.reading
}

impl<'a, 'r, T: Default> Reader<'a, 'r, T> {
    fn step(&mut self, state: State, index: usize, word: &'a str) {
        let style = self
            .options(state)
            .map_or(Style::Getopt, |options| options.style);
        let is_option = word.len() > 1
            && (word.starts_with('-') || (style == Style::Perl && word.starts_with('+')));
        if state.values_due > 0 {
            self.argument(word, false);
            self.go(State {
                values_due: state.values_due - 1,
                ..state
            });
        } else if style == Style::Tar && index == 0 && !word.starts_with('-') {
            self.old_style_cluster(state, word);
        } else if state.options_ended || !is_option {
            self.operand(state, index, word);
        } else if word == "--" {
            // find reads its expression on past `--`.
            self.go(State {
                options_ended: matches!(style, Style::Getopt | Style::Tar),
                ..state
            });
        } else if word.starts_with("--") || matches!(style, Style::Words | Style::Perl) {
            self.whole_word(state, style, word);
        } else {
            self.cluster(state, &word[1..]);
        }
    }

    fn options(&self, state: State) -> Option<&'r Options> {
        state.grammar.map(|node| self.grammars.trie.value(node))
    }

    fn operand(&mut self, mut state: State, index: usize, word: &'a str) {
        match self
            .rules
            .child(state.rule, word)
            .filter(|_| !state.rule_settled)
        {
            Some(subcommand) => {
                state.rule = subcommand;
                state.rest = index + 1;
            }
            None => {
                state.rule_settled = true;
                self.argument(word, true);
            }
        }
        // A subcommand has options of its own: `git -c` takes a value, and `git grep -c` does not.
        if let Some(node) = state
            .grammar
            .filter(|node| self.grammars.trie.has_children(*node))
        {
            state.grammar = self.grammars.trie.child(node, word);
        }
        self.go(State {
            seen_operand: true,
            ..state
        });
    }

    fn whole_word(&mut self, state: State, style: Style, word: &'a str) {
        let (flag, value) = word
            .split_once('=')
            .map_or((word, None), |(flag, value)| (flag, Some(value)));
        let bare = flag.strip_prefix("--").unwrap_or(&flag[1..]);
        let lookup = |flag: &str| self.options(state)?.takes(flag);
        let (name, takes) = match style {
            Style::Words => (Name::Word(bare), lookup(flag)),
            Style::Perl => (
                Name::Loose(bare),
                lookup(flag).or_else(|| lookup(&format!("--{}", bare.to_lowercase()))),
            ),
            Style::Getopt | Style::Tar => (Name::Long(bare), lookup(flag)),
        };
        self.flag(state, name, takes.is_some(), true);
        match value {
            Some(value) => {
                self.argument(value, false);
                self.go(state);
            }
            None => self.go_by(state, takes),
        }
    }

    fn cluster(&mut self, state: State, letters: &'a str) {
        let mut certain = true;
        let mut seen = [false; 128];
        for (offset, letter) in letters.char_indices() {
            let rest = &letters[offset + letter.len_utf8()..];
            let takes = self.letter_takes(state, letter);
            if !std::mem::replace(&mut seen[letter.min('\x7f') as usize], true) {
                self.flag(state, Name::Letter(letter), true, certain);
                if takes != Some(Takes::Nothing) && !rest.is_empty() {
                    self.argument(rest, false);
                }
            }
            match takes {
                _ if rest.is_empty() => self.go_by(state, takes),
                Some(Takes::Nothing) => {}
                Some(_) => return self.go(state),
                None => {
                    certain = false;
                    self.go(state);
                }
            }
        }
    }

    /// In `tar cfv out.tar`, each letter that takes a value takes one of the following words.
    fn old_style_cluster(&mut self, state: State, letters: &str) {
        let mut least = 0_u8;
        let mut most = 0_u8;
        for letter in letters.chars().filter(char::is_ascii) {
            let takes = self.letter_takes(state, letter);
            self.flag(state, Name::Letter(letter), true, true);
            least = least.saturating_add((takes == Some(Takes::Value)).into());
            most = most.saturating_add(matches!(takes, Some(Takes::Value) | None).into());
        }
        (least..=most).for_each(|values_due| {
            self.go(State {
                values_due,
                ..state
            })
        });
    }

    fn letter_takes(&self, state: State, letter: char) -> Option<Takes> {
        let flag = [b'-', u8::try_from(letter).ok()?];
        self.options(state)?.takes(str::from_utf8(&flag).ok()?)
    }

    fn go_by(&mut self, state: State, takes: Option<Takes>) {
        if takes != Some(Takes::Value) {
            self.go(state);
        }
        if matches!(takes, Some(Takes::Value) | None) {
            self.go(State {
                values_due: 1,
                ..state
            });
        }
    }

    fn go(&mut self, state: State) {
        // States that differ only in `rest` are kept as one, with the longest rest, so that their
        // number stays small.
        match self.next_states.iter_mut().find(|other| {
            State {
                rest: state.rest,
                ..**other
            } == state
        }) {
            Some(other) => other.rest = other.rest.min(state.rest),
            None => self.next_states.push(state),
        }
    }

    fn flag(&mut self, state: State, name: Name<'a>, known: bool, certain: bool) {
        let flag = Flag {
            name,
            certain,
            known,
            leading: !state.seen_operand,
        };
        match self.found.iter_mut().find(|(other, _)| other.name == name) {
            Some((other, sure)) => {
                other.known &= known;
                other.leading |= flag.leading;
                *sure += usize::from(certain);
            }
            None => self.found.push((flag, certain.into())),
        }
    }

    fn argument(&mut self, text: &'a str, is_operand: bool) {
        let argument = Argument { text, is_operand };
        if self.reading.arguments.last() != Some(&argument) {
            self.reading.arguments.push(argument);
        }
    }
}
