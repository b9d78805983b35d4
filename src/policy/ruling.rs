//! The verdict on one program with its arguments, and the words that explain it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::context::Context;
use super::rules::{Rules, describe};
use super::{Snapshot, guards, program};
use crate::config::{Decision, Rule};
use crate::paths;
use crate::text::{self, quote};

/// These hold many programs in one file, and run the one whose name they are called by.
const MULTI_CALL_BINARIES: [&str; 2] = ["busybox", "toybox"];
/// A suggestion for one of these covers only the subcommand that was refused.
const WITH_SUBCOMMANDS: [&str; 10] = ["git", "cargo", "npm", "pnpm", "yarn", "go", "pip", "docker", "kubectl", "gh"];

#[derive(Debug)]
pub struct Ruling {
    pub decision: Decision,
    /// The file to run. `None` if it is not on the PATH.
    pub program: Option<PathBuf>,
    pub context: Arc<Context>,
    /// Every rule that matches, as positions in `Snapshot::rules`.
    pub matches: Vec<usize>,
    /// Those of them whose grants apply.
    pub(super) granting: Vec<usize>,
    word: String,
    ground: Ground,
}

#[derive(Debug)]
enum Ground {
    Rule(usize),
    Pattern(String),
    NoMatch,
    Guard(String),
    Writable(PathBuf),
    SuspectVersion,
}

/// The names by which a policy can refer to the program of one stage.
#[derive(Default)]
struct Names {
    /// A rule for one of these is surely about this program.
    sure: Vec<String>,
    /// A rule for one of these may be, which is enough to restrict it.
    possible: Vec<String>,
}

struct Matches {
    granting: Vec<usize>,
    all: Vec<usize>,
    decision: Decision,
    ground: Ground,
}

impl Rules {
    fn decide(&self, names: &Names, words: &[String]) -> Matches {
        let matching = |names: &[String]| {
            let mut ids: Vec<_> = names.iter().flat_map(|name| self.matching(name, words)).collect();
            ids.sort_unstable();
            ids.dedup();
            ids
        };
        let decision_of = |id: &usize| self.all()[*id].decision;
        let mut all = matching(&names.sure);
        let granting: Vec<_> = all.iter().copied().filter(|id| decision_of(id) != Decision::Deny).collect();
        let restricting = matching(&names.possible).into_iter().filter(|id| decision_of(id) != Decision::Allow);
        all.extend(restricting.filter(|id| !all.contains(id)).collect::<Vec<_>>());

        let strictest = all.iter().copied().rev().max_by_key(decision_of);
        let pattern = || names.sure.iter().find_map(|name| self.matching_pattern(name));
        let (decision, ground) = match strictest {
            Some(id) if decision_of(&id) == Decision::Deny || !granting.is_empty() || pattern().is_some() => {
                (decision_of(&id), Ground::Rule(id))
            }
            _ => pattern().map_or((Decision::Deny, Ground::NoMatch), |pattern| {
                (Decision::Allow, Ground::Pattern(pattern.as_str().into()))
            }),
        };
        Matches { granting, all, decision, ground }
    }

    fn lifts_guards(&self, matches: &Matches) -> bool {
        matches.granting.iter().any(|id| self.all()[*id].runs_code)
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Snapshot {
    /// Judges `argv`, which must not be empty, as run from `directory`.
    pub fn rule_on(&self, argv: &[String], directory: &Path) -> Ruling {
        let (word, words) = (&argv[0], &argv[1..]);
        let given_path = word.contains('/').then(|| paths::normalize(&directory.join(word)));
        let name = given_path.as_deref().map_or_else(|| word.clone(), file_name);

        // A rule may add to PATH, so the rules for the bare name come before the search.
        let by_name = self.rules.decide(&Names { sure: vec![name.clone()], ..Names::default() }, words);
        let on_path = program::find(&name, &self.context_for(&by_name.granting).path);
        let program = given_path.clone().or_else(|| on_path.clone());
        let real = program.as_ref().and_then(|program| program.canonicalize().ok());
        let is_the_named_one =
            given_path.is_none() || (real.is_some() && on_path.as_ref().and_then(|p| p.canonicalize().ok()) == real);

        let real_name =
            real.as_deref().map(file_name).filter(|real| *real != name && !MULTI_CALL_BINARIES.contains(&&**real));
        let guarded_names: Vec<_> = [name.clone()].into_iter().chain(real_name).collect();
        let mut names = Names::default();
        names.sure.extend(is_the_named_one.then(|| name.clone()));
        names.sure.extend(program.iter().map(|program| program.display().to_string()));
        let families = guarded_names.iter().map(|name| self.rules.grammars().family(name).to_owned());
        names.possible = guarded_names.iter().cloned().chain(families).collect();
        names.possible.extend(real.iter().map(|real| real.display().to_string()));
        names.possible.retain(|name| !names.sure.contains(name));

        let mut matches = self.rules.decide(&names, words);
        let mut lifted = self.rules.lifts_guards(&matches);
        if let Some(suspect) = &self.suspect_rules {
            let theirs = suspect.decide(&names, words);
            lifted &= suspect.lifts_guards(&theirs);
            if theirs.decision > matches.decision {
                (matches.decision, matches.ground) = (theirs.decision, Ground::SuspectVersion);
            }
        }
        // What runs is the file on the PATH, even when it was reached by another way.
        let program = if is_the_named_one { on_path } else { program };
        if matches.decision != Decision::Deny && !lifted {
            let guard = guarded_names.iter().find_map(|name| guards::objection(name, words)).map(Ground::Guard);
            if let Some(ground) = guard.or_else(|| self.planted(program.as_ref()?, real.as_ref(), &matches)) {
                (matches.decision, matches.ground) = (Decision::Deny, ground);
            }
        }
        let Matches { granting, all, decision, ground } = matches;
        let context = self.context_for(&granting);
        Ruling { decision, program, context, matches: all, granting, word: word.clone(), ground }
    }

    /// A program in a writable folder may be the client's own work, whatever its name.
    fn planted(&self, program: &Path, real: Option<&PathBuf>, matches: &Matches) -> Option<Ground> {
        let names_it = |rule: &Rule| rule.command[0].as_slice().iter().any(|named| Path::new(named) == program);
        let is_writable = |path: &Path| paths::is_under_any(path, &self.writable);
        let folder = program.parent().filter(|_| real.is_some_and(|real| real != program));
        let suspect = is_writable(program)
            || real.is_some_and(|real| is_writable(real))
            || folder.and_then(|folder| folder.canonicalize().ok()).is_some_and(|folder| is_writable(&folder));
        (suspect && !matches.granting.iter().any(|id| names_it(&self.rules()[*id])))
            .then(|| Ground::Writable(program.into()))
    }

    /// The `command` of a rule that would allow `argv`, and whether it needs `runs_code`.
    /// `None` if it is allowed already, or if the owner denied it on purpose.
    pub fn rule_to_allow(&self, argv: &[String]) -> Option<(Vec<String>, bool)> {
        let (word, words) = argv.split_first().filter(|(word, _)| !word.is_empty() && !word.contains([' ', '=']))?;
        let ruling = self.rule_on(argv, &self.workspace);
        matches!(ruling.ground, Ground::NoMatch | Ground::Guard(_)).then(|| {
            let is_subcommand = |word: &&String| {
                word.starts_with(char::is_alphabetic) && word.chars().all(|c| c.is_alphanumeric() || c == '-')
            };
            let has_subcommands = WITH_SUBCOMMANDS.contains(&word.as_str())
                || self.rules().iter().any(|rule| rule.command.len() > 1 && rule.command[0].as_slice().contains(word));
            let subcommand = words.iter().find(is_subcommand).filter(|_| has_subcommands);
            (
                [word].into_iter().chain(subcommand).cloned().collect(),
                guards::objection(&file_name(word.as_ref()), words).is_some(),
            )
        })
    }

    /// The deciding rule in a few words, for the audit record.
    pub(super) fn deciding_rule(&self, ruling: &Ruling) -> String {
        match &ruling.ground {
            Ground::Rule(id) => {
                let rule = &self.rules()[*id];
                format!("{} {} ({})", rule.decision.name(), describe(rule), rule.origin.layer())
            }
            Ground::Pattern(pattern) => format!("allow /{pattern}/"),
            Ground::NoMatch => "no match".into(),
            Ground::Guard(_) => "guard".into(),
            Ground::Writable(_) => "writable program".into(),
            Ground::SuspectVersion => "untrusted version of the policy".into(),
        }
    }

    /// The cause of a verdict and, for a refusal, the way forward.
    pub fn why(&self, ruling: &Ruling) -> String {
        let word = quote(&ruling.word);
        let lift =
            "The owner can permit it with `commands.allow_code` (MCP_SHELL_ALLOW_CODE), or `runs_code` on a rule";
        match &ruling.ground {
            Ground::Rule(id) => {
                let rule = &self.rules()[*id];
                let verb = match rule.decision {
                    Decision::Allow => "Allowed",
                    Decision::Ask => "Approval is required",
                    Decision::Deny => "Denied",
                };
                let reason = rule.reason.as_ref().map(|reason| format!(" {reason}")).unwrap_or_default();
                let instead = (rule.decision == Decision::Deny).then(|| self.instead(ruling, false));
                format!(
                    "{verb} by the rule `{}` ({}).{reason}{}",
                    describe(rule),
                    rule.origin,
                    instead.unwrap_or_default()
                )
            }
            Ground::Pattern(pattern) => format!("Allowed by the pattern `{pattern}`."),
            Ground::NoMatch if !self.allows_commands() => {
                "No commands are allowed. Set ALLOW_COMMANDS=ls,cat or run `shellfence init`.".into()
            }
            Ground::NoMatch if ruling.word == "timeout" => {
                format!("Command not allowed: {word}. Leave it out, and set the call's `timeout`.")
            }
            Ground::NoMatch => format!("Command not allowed: {word}.{}", self.instead(ruling, true)),
            Ground::Guard(why) => format!("Refused by a built-in guard: {why}. {lift}."),
            Ground::Writable(path) => {
                let path = quote(path);
                format!("{word} is {path}, which commands can rewrite. {lift}, or by naming that path in the policy.")
            }
            Ground::SuspectVersion => format!("The latest version of the policy restricts {word}."),
        }
    }

    fn instead(&self, ruling: &Ruling, or_any_program: bool) -> String {
        let name = ruling.word.rsplit('/').next();
        let offers = |decision, only| match only {
            Some(_) => self.rules.offers(decision, only),
            None => self.offers(decision),
        };
        let has_forms = [Decision::Allow, Decision::Ask].iter().any(|decision| !offers(*decision, name).is_empty());
        let only = name.filter(|_| has_forms || !or_any_program);
        let sentence = |(label, decision)| {
            // One program's subcommands must not crowd out the other programs.
            let each = if only.is_some() { 700 } else { 60 };
            let listed = text::list(offers(decision, only).iter().map(|offer| text::clip(offer, each)));
            (!listed.is_empty()).then(|| format!(" {label}: {}.", text::clip(&listed, 700)))
        };
        let label = if or_any_program { "Allowed" } else { "Otherwise allowed" };
        let mut words: String =
            [(label, Decision::Allow), ("With approval", Decision::Ask)].into_iter().filter_map(sentence).collect();
        if ruling.word.contains('/') && or_any_program {
            words += " A name covers only the program on the PATH; the policy must name any other by its path.";
        }
        words
    }
}
