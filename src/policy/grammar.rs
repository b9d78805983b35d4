//! What is known of each program's options: `policies/programs.toml`, and the policy's own tables.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::trie::{NodeId, Trie};
use crate::config::{Program, Style, Table, Takes};

#[derive(Debug, Default)]
pub struct Options {
    pub style: Style,
    pub starts: Option<Vec<String>>,
    takes: HashMap<String, Takes>,
}

impl Options {
    /// `flag` has its dashes.
    pub fn takes(&self, flag: &str) -> Option<Takes> {
        self.takes.get(flag).copied()
    }
}

#[derive(Debug, Default)]
pub struct Grammars {
    pub trie: Trie<Options>,
    aliases: HashMap<String, String>,
}

static BUILT_IN: LazyLock<Table<Program>> = LazyLock::new(|| {
    toml::from_str(include_str!("../../policies/programs.toml"))
        .expect("the tests parse the built-in data")
});

impl Grammars {
    /// The policy's tables add to the built-in ones, and win where they disagree.
    pub fn new(own: &Table<Program>) -> Self {
        let mut grammars = Self::default();
        for (name, program) in BUILT_IN.0.iter().chain(&own.0) {
            let trie = &mut grammars.trie;
            let node = name
                .split_whitespace()
                .fold(Trie::<Options>::ROOT, |node, word| trie.grow(node, word));
            let options = trie.value_mut(node);
            options.style = program.style.unwrap_or(options.style);
            if let Some(starts) = &program.starts {
                let names = starts
                    .as_slice()
                    .iter()
                    .flat_map(|names| names.split_whitespace());
                options.starts = Some(names.map(String::from).collect());
            }
            options.takes.extend(
                program
                    .options()
                    .map(|(flag, takes)| (flag.to_owned(), takes)),
            );
            grammars.aliases.extend(
                program
                    .aliases
                    .iter()
                    .map(|alias| (alias.clone(), name.clone())),
            );
        }
        grammars
    }

    /// The usual name of a program: `awk` for `gawk`, `python` for `python3.12`.
    pub fn family<'a>(&'a self, name: &'a str) -> &'a str {
        let is_known = |name: &str| self.aliases.contains_key(name) || self.program(name).is_some();
        let name = [name, without_version(name)]
            .into_iter()
            .find(|name| is_known(name))
            .unwrap_or(name);
        self.aliases.get(name).map_or(name, String::as_str)
    }

    /// `name`, and every other name of that program.
    pub fn names_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let aliases = self
            .aliases
            .iter()
            .filter(move |(_, family)| *family == name);
        aliases.map(|(alias, _)| alias.as_str()).chain([name])
    }

    pub fn program(&self, family: &str) -> Option<NodeId> {
        self.trie.child(Trie::<Options>::ROOT, family)
    }
}

/// `python` for `python3.13t` and `perl` for `perl5.36-x86_64`, but `sha256sum` stays whole.
pub fn without_version(name: &str) -> &str {
    let Some(start) = name.find(|c: char| c.is_ascii_digit()) else {
        return name;
    };
    let after = name[start..].trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    match after.len() <= 1 || after.starts_with('-') || after.as_bytes()[1] == b'-' {
        true => name[..start].trim_end_matches(['-', '.']),
        false => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_taken_off_a_name_but_digits_inside_it_stay() {
        assert_eq!(without_version("python3.13t"), "python");
        assert_eq!(without_version("perl5.36-x86_64"), "perl");
        assert_eq!(without_version("sha256sum"), "sha256sum");
    }

    #[test]
    fn another_name_of_a_program_leads_to_its_usual_one() {
        let grammars = Grammars::new(&Table::default());
        assert_eq!(grammars.family("gawk"), "awk");
        assert_eq!(grammars.family("unheard-of"), "unheard-of");
    }
}
