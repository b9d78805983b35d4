//! The policy's rules, and which of them match a command line.

use std::fmt;

use indexmap::{IndexMap, IndexSet};

use super::grammar::Grammars;
use super::guards;
use super::matcher::CommandIndex;
use super::reading::Reading;
use crate::config::{Config, Decision, Rule, Words};
use crate::model::paths::program_name;
use crate::model::{Pattern, text};

/// A rule's position in its policy.
pub type RuleId = usize;

/// A program that a client may run.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub program: String,
    /// What must follow the program. If there is none, anything may.
    pub forms: Vec<String>,
}

impl fmt::Display for Offer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.forms.as_slice() {
            [] => out.write_str(&self.program),
            forms => write!(out, "{} ({})", self.program, text::list(forms)),
        }
    }
}

#[derive(Debug)]
pub struct Rules {
    index: CommandIndex<Rule>,
    patterns: Vec<Pattern>,
    own_grammars: Option<Grammars>,
    pub unlisted: Decision,
    pub has_shell: bool,
}

impl Rules {
    /// Takes the rules out of `config`.
    pub fn take_from(config: &mut Config) -> Self {
        Self {
            index: CommandIndex::new(std::mem::take(&mut config.rules), |rule| &rule.command),
            unlisted: config.commands.unlisted.unwrap_or(Decision::Deny),
            has_shell: config.commands.shell == Some(true),
            patterns: std::mem::take(&mut config.commands.patterns),
            own_grammars: (!config.programs.0.is_empty()).then(|| Grammars::new(&config.programs)),
        }
    }

    pub fn all(&self) -> &[Rule] {
        &self.index.entries
    }

    pub fn patterns(&self) -> &[Pattern] {
        &self.patterns
    }

    pub fn grammars(&self) -> &Grammars {
        self.own_grammars
            .as_ref()
            .unwrap_or_else(|| &guards::GRAMMARS)
    }

    /// The rules that name `program` and match `words`.
    pub fn matching(&self, program: &str, words: &[String]) -> Vec<RuleId> {
        let Some(lookup) = self.index.look_up(self.grammars(), program, words) else {
            return Vec::new();
        };
        let matches = |(id, always_reached): &(usize, bool)| match &self.all()[*id] {
            rule if rule.decision == Decision::Allow => {
                *always_reached && surely_matches(rule, &lookup.reading)
            }
            rule => may_match(rule, &lookup.reading),
        };
        lookup
            .reached
            .iter()
            .filter(|entry| matches(entry))
            .map(|(id, _)| *id)
            .collect()
    }

    /// A pattern covers a path only if it is written as one.
    pub fn matching_pattern(&self, program: &str) -> Option<&Pattern> {
        let fits = |pattern: &&Pattern| !program.contains('/') || pattern.as_str().starts_with('/');
        self.patterns
            .iter()
            .filter(fits)
            .find(|pattern| pattern.matches(program) == Some(true))
    }

    /// What rules with this decision let a client run, one entry for each program, in the order
    /// written.
    pub fn offers(&self, decision: Decision, only: Option<&str>) -> Vec<Offer> {
        // `None` once some rule lets anything follow the program.
        let mut offers = IndexMap::<&str, Option<IndexSet<String>>>::new();
        for rule in self.all().iter().filter(|rule| rule.decision == decision) {
            for program in rule.command[0].as_slice() {
                let name = program_name(program);
                if only.is_some_and(|only| only != name)
                    || (!rule.runs_code && !self.has_shell && guards::launcher(name).is_some())
                {
                    continue;
                }
                let forms = offers
                    .entry(program)
                    .or_insert_with(|| Some(Default::default()));
                match (forms_of(rule), forms.as_mut()) {
                    (None, _) => *forms = None,
                    (Some(more), Some(forms)) => forms.extend(more),
                    (Some(_), None) => {}
                }
            }
        }
        let offer = |(program, forms): (&str, Option<IndexSet<String>>)| Offer {
            program: program.into(),
            forms: forms.into_iter().flatten().collect(),
        };
        offers.into_iter().map(offer).collect()
    }
}

fn surely_matches(rule: &Rule, reading: &Reading) -> bool {
    (rule.flags.is_empty() || reading.surely_has(&rule.flags))
        && rule
            .only_flags
            .as_ref()
            .is_none_or(|only| reading.surely_has_only(only))
        && (rule.args.is_empty() || reading.every_argument_matches(&rule.args))
}

fn may_match(rule: &Rule, reading: &Reading) -> bool {
    (rule.flags.is_empty() || reading.may_have(&rule.flags, |_| true).is_some())
        && rule
            .only_flags
            .as_ref()
            .is_none_or(|only| reading.may_have_only(only))
        && (rule.args.is_empty() || reading.any_argument_matches(&rule.args))
}

/// What must follow the program, for each of the rule's first subcommands. `None` if anything may.
fn forms_of(rule: &Rule) -> Option<Vec<String>> {
    let mut rest: Vec<_> = rule
        .command
        .iter()
        .skip(2)
        .map(|words| words.as_slice().join("|"))
        .collect();
    let patterns = rule
        .args
        .iter()
        .map(Pattern::as_str)
        .collect::<Vec<_>>()
        .join("|");
    if rule.decision == Decision::Allow {
        rest.extend((!rule.flags.is_empty()).then(|| rule.flags.join("|")));
        rest.extend(rule.only_flags.as_ref().map(|only| match only.is_empty() {
            true => "with no options".into(),
            false => format!("with only {}", only.join(" ")),
        }));
        rest.extend((!patterns.is_empty()).then(|| format!("on /{patterns}/")));
    } else if !rule.flags.is_empty() || rule.only_flags.is_some() || !patterns.is_empty() {
        // A model need only know that some forms ask.
        rest.push("…".into());
    }
    let rest = rest.join(" ");
    match rule.command.get(1).map(Words::as_slice) {
        Some(firsts) => Some(
            firsts
                .iter()
                .map(|first| format!("{first} {rest}").trim_end().into())
                .collect(),
        ),
        None => (!rest.is_empty()).then(|| vec![rest]),
    }
}

/// A rule in a few words, for a message or an audit record.
pub fn describe_rule(rule: &Rule) -> String {
    let mut words: Vec<_> = rule
        .command
        .iter()
        .map(|words| words.as_slice().join("|"))
        .collect();
    words.extend((!rule.flags.is_empty()).then(|| rule.flags.join("|")));
    text::clip(&words.join(" "), 80).into_owned()
}
