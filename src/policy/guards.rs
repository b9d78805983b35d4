//! The built-in refusals of `policies/guards.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use super::grammar::{Grammars, without_version};
use super::matcher::CommandIndex;
use super::reading::Reading;
use crate::config::{Table, Words};
use crate::model::Pattern;
use crate::model::text::quote;

/// Patterns stay text until their program is called, because parsing them all would slow start-up.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Guard {
    command: Vec<Words>,
    #[serde(default)]
    flags: Vec<String>,
    #[serde(default)]
    leading: Vec<String>,
    #[serde(default, deserialize_with = "unchecked_patterns")]
    args: Vec<Pattern>,
    #[serde(default, deserialize_with = "unchecked_patterns")]
    operands: Vec<Pattern>,
    #[serde(default, deserialize_with = "unchecked_patterns")]
    unless: Vec<Pattern>,
    reason: String,
}

fn unchecked_patterns<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Pattern>, D::Error> {
    let texts = Words::deserialize(deserializer)?;
    Ok(texts
        .as_slice()
        .iter()
        .cloned()
        .map(Pattern::unchecked)
        .collect())
}

struct Guards {
    launchers: Table<String>,
    index: CommandIndex<Guard>,
}

/// Guards always read by the built-in grammars, so that a policy's own tables cannot blunt them.
pub static GRAMMARS: LazyLock<Grammars> = LazyLock::new(|| Grammars::new(&Table::default()));

static GUARDS: LazyLock<Guards> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct Data {
        launchers: Table<String>,
        guards: Vec<Guard>,
    }
    let data: Data = toml::from_str(include_str!("../../policies/guards.toml"))
        .expect("the tests parse this data");
    Guards {
        launchers: data.launchers,
        index: CommandIndex::new(data.guards, |guard| &guard.command),
    }
});

/// Why `name` is refused whatever its arguments, if it is.
pub fn launcher(name: &str) -> Option<&'static str> {
    let names = [name, without_version(name), GRAMMARS.family(name)];
    let covers = |listed: &str| {
        listed
            .strip_suffix('*')
            .map_or(names.contains(&listed), |start| name.starts_with(start))
    };
    let (why, _) = GUARDS
        .launchers
        .0
        .iter()
        .find(|(_, listed)| listed.split_ascii_whitespace().any(covers))?;
    Some(why)
}

/// Why the guards refuse this command line, if they do.
pub fn objection(name: &str, words: &[String]) -> Option<String> {
    if let Some(why) = launcher(name) {
        return Some(format!("{} {why}", quote(name)));
    }
    let lookup = GUARDS
        .index
        .look_up(&GRAMMARS, GRAMMARS.family(name), words)?;
    lookup.reached.iter().find_map(|(id, _)| {
        let guard = &GUARDS.index.entries[*id];
        let what = guard.matches(&lookup.reading)?;
        Some(format!(
            "{} {}",
            quote(format!("{name} {what}").trim_end()),
            guard.reason
        ))
    })
}

impl Guard {
    /// The subcommand and option at fault.
    fn matches(&self, reading: &Reading) -> Option<String> {
        let mut what: Vec<&str> = Vec::new();
        for subcommands in &self.command[1..] {
            what.extend(
                subcommands
                    .as_slice()
                    .iter()
                    .find(|word| reading.words.contains(word))
                    .map(String::as_str),
            );
        }
        if !self.flags.is_empty() {
            what.push(reading.may_have(&self.flags, |_| true)?);
        }
        if !self.leading.is_empty() {
            what.push(reading.may_have(&self.leading, |flag| flag.leading)?);
        }
        let is_excused = |pattern: &Pattern| {
            reading
                .ends
                .iter()
                .all(|(_, rest)| pattern.matches(&reading.words[*rest..].join(" ")) == Some(true))
        };
        let holds = (self.args.is_empty() || reading.any_argument_matches(&self.args))
            && (self.operands.is_empty() || reading.any_operand_matches(&self.operands))
            && !self.unless.iter().any(is_excused);
        holds.then(|| what.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::GUARDS;

    #[test]
    fn every_built_in_pattern_compiles() {
        let guards = GUARDS.index.entries.iter();
        let patterns: Vec<_> = guards
            .flat_map(|guard| [&guard.args, &guard.operands, &guard.unless])
            .flatten()
            .collect();
        assert!(!patterns.is_empty());
        for pattern in patterns {
            assert!(pattern.matches("").is_some(), "{}", pattern.as_str());
        }
    }
}
