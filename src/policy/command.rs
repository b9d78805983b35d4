//! The verdict on one program with its arguments.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::rules::{RuleId, Rules};
use super::settings::Extras;
use super::{ApprovalScope, Context, Snapshot, guards};
use crate::config::Decision;
use crate::model::paths::{file_name, is_under_any, normalize};

/// These hold many programs in one file, and run the one whose name they are called by.
const MULTI_CALL_BINARIES: [&str; 2] = ["busybox", "toybox"];

const SYSTEM_PROGRAMS: [&str; 2] = ["/usr/bin", "/bin"];
const GIT_FETCHES: [&str; 5] = ["fetch", "pull", "clone", "remote", "submodule"];

#[derive(Debug)]
pub struct CommandVerdict {
    pub decision: Decision,
    /// The file to run. `None` if it is not on the PATH.
    pub program: Option<PathBuf>,
    pub context: Arc<Context>,
    pub(super) matching: RuleIds,
    /// The matching rules whose grants apply.
    pub(super) granting: RuleIds,
    /// The program as the client wrote it.
    pub(super) word: String,
    pub(super) reason: Reason,
    pub(super) is_git: bool,
    pub(super) is_git_fetch: bool,
    /// The guards apply to it.
    pub(super) is_guarded: bool,
    /// What its rules, or else the built-in data, let it start.
    pub(super) starts: Option<StartList>,
    /// It is allowed only because its changes can be undone, by this rule.
    pub(super) needs_undo: Option<RuleId>,
}

#[derive(Clone, Debug)]
pub(super) struct StartList {
    pub names: Vec<String>,
    /// The owner wrote it, so it must be enforced.
    pub is_required: bool,
}

/// Some rules of each version of the policy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RuleIds {
    pub(super) accepted: Vec<RuleId>,
    pub(super) unaccepted: Vec<RuleId>,
}

#[derive(Debug)]
pub(super) enum Reason {
    Rule(RuleId),
    Pattern(String),
    /// `commands.unlisted` decides.
    NoMatch,
    NoUndo(RuleId),
    /// It has grants of its own, and is inside a script.
    Grants,
    /// It clones a submodule.
    Download,
    Guard(String),
    WritableProgram(PathBuf),
    UnacceptedVersion,
}

/// The file that a command's first word stands for, and the names that a policy may know it by.
#[derive(Default)]
struct ProgramNames {
    path: Option<PathBuf>,
    real: Option<PathBuf>,
    /// A rule for one of these is surely about this program.
    sure_names: Vec<String>,
    /// A rule for one of these may be, which is enough to restrict it.
    possible_names: Vec<String>,
    /// Its own name, and that of the file behind it.
    file_names: Vec<String>,
}

/// What the rules of one version say.
struct Matches {
    decision: Decision,
    reason: Reason,
    all: Vec<RuleId>,
    granting: Vec<RuleId>,
    lifts_guards: bool,
    needs_undo: Option<RuleId>,
}

impl CommandVerdict {
    /// Whether no rule or pattern matches it.
    pub fn is_unlisted(&self) -> bool {
        matches!(self.reason, Reason::NoMatch)
    }

    /// The verdict where nothing can be undone.
    pub(super) fn without_undo(mut self) -> Self {
        if let Some(id) = self
            .needs_undo
            .take()
            .filter(|_| self.decision == Decision::Allow)
        {
            self.decision = Decision::Ask;
            self.reason = Reason::NoUndo(id);
        }
        self
    }
}

impl Rules {
    fn matching_any(&self, names: &[String], words: &[String]) -> Vec<RuleId> {
        let mut ids: Vec<_> = names
            .iter()
            .flat_map(|name| self.matching(name, words))
            .collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    fn decide(&self, program: &ProgramNames, words: &[String]) -> Matches {
        let decision_of = |id: &RuleId| self.all()[*id].decision;
        let mut all = self.matching_any(&program.sure_names, words);
        let mut granting = all.clone();
        granting.retain(|id| decision_of(id) != Decision::Deny);
        for id in self.matching_any(&program.possible_names, words) {
            if decision_of(&id) != Decision::Allow && !all.contains(&id) {
                all.push(id);
                // A project's own pip or wrapper may be at any path, or not there yet.
                let rule = &self.all()[id];
                if rule.origin.is_preset()
                    && !rule.credentials.is_empty()
                    && self.unlisted != Decision::Deny
                {
                    granting.push(id);
                }
            }
        }

        let strictest = all.iter().copied().rev().max_by_key(decision_of);
        let pattern = || {
            program
                .sure_names
                .iter()
                .find_map(|name| self.matching_pattern(name))
        };
        // An ask rule for a possible name restricts what is allowed, and allows nothing itself.
        let counts = |id: &RuleId| {
            decision_of(id) == Decision::Deny
                || !granting.is_empty()
                || pattern().is_some()
                || self.unlisted != Decision::Deny
        };
        let (decision, reason) = match strictest.filter(counts) {
            Some(id) => (decision_of(&id), Reason::Rule(id)),
            None => match pattern() {
                Some(pattern) => (Decision::Allow, Reason::Pattern(pattern.as_str().into())),
                None => (self.unlisted, Reason::NoMatch),
            },
        };
        let rules = || granting.iter().map(|id| &self.all()[*id]);
        // Guards still keep a command's own grants from the programs that it could start.
        let lifts_guards = rules().any(|rule| rule.runs_code)
            || (self.has_shell && rules().all(|rule| Extras::from(rule).grants().is_empty()));
        let closest = granting.iter().copied().max_by_key(|id| {
            let rule = &self.all()[*id];
            (rule.command.len(), !rule.needs_undo)
        });
        Matches {
            needs_undo: closest.filter(|id| self.all()[*id].needs_undo),
            decision,
            reason,
            all,
            granting,
            lifts_guards,
        }
    }
}

impl Snapshot {
    /// Judges `argv`, which must not be empty, as run from `directory`.
    pub fn judge_command(&self, argv: &[String], directory: &Path) -> CommandVerdict {
        let word = &argv[0];
        let words = &argv[1..];
        let program = self.identify(word, words, directory);
        let (mut matches, latest) = self.match_rules(&program, words);
        if matches.decision != Decision::Deny
            && !matches.lifts_guards
            && let Some(reason) = self.objection(&program, words, &matches.granting)
        {
            matches.decision = Decision::Deny;
            matches.reason = reason;
        }
        let granting = RuleIds {
            accepted: matches.granting,
            unaccepted: latest.granting,
        };
        let subcommand = words.iter().enumerate().find(|(index, word)| {
            !word.starts_with('-') && (*index == 0 || words[index - 1] != "-C")
        });
        let is_git = program.sure_names.iter().any(|name| name == "git");
        let verdict = CommandVerdict {
            is_git,
            starts: self.start_list(&program, &granting, matches.lifts_guards),
            is_guarded: !matches.lifts_guards,
            needs_undo: matches.needs_undo,
            is_git_fetch: is_git
                && subcommand.is_some_and(|(_, word)| GIT_FETCHES.contains(&word.as_str())),
            decision: matches.decision,
            program: program.path,
            context: self.context_for(&granting),
            matching: RuleIds {
                accepted: matches.all,
                unaccepted: latest.all,
            },
            granting,
            word: word.clone(),
            reason: matches.reason,
        };
        let has_undo = verdict.context.profile.is_supervised() && self.retention().bytes > 0;
        if has_undo {
            verdict
        } else {
            verdict.without_undo()
        }
    }

    /// The built-in data stands behind the guards. It does not fit a wrapper of the same name.
    fn start_list(
        &self,
        program: &ProgramNames,
        granting: &RuleIds,
        lifts_guards: bool,
    ) -> Option<StartList> {
        let by_version = self
            .versions()
            .zip([&granting.accepted, &granting.unaccepted]);
        let written = by_version.flat_map(|(version, ids)| {
            ids.iter()
                .filter_map(|id| version.rules.all()[*id].starts.clone())
        });
        let common = |mut all: Vec<String>, other: Vec<String>| {
            all.retain(|name| other.contains(name));
            all
        };
        if let Some(names) = written.reduce(common) {
            return Some(StartList {
                names,
                is_required: true,
            });
        }
        let real = program.real.as_ref().filter(|_| !lifts_guards)?;
        let is_systems = real.parent().is_some_and(|folder| {
            SYSTEM_PROGRAMS
                .iter()
                .any(|listed| folder == Path::new(listed))
        });
        let grammars = self.accepted.rules.grammars();
        let node = grammars.program(grammars.family(&file_name(real)))?;
        let names = grammars
            .trie
            .value(node)
            .starts
            .clone()
            .filter(|_| is_systems)?;
        Some(StartList {
            names,
            is_required: false,
        })
    }

    /// The accepted version's matches, made as strict as the unaccepted one's; and the latter's.
    fn match_rules(
        &self,
        program: &ProgramNames,
        words: &[String],
    ) -> (Matches, UnacceptedMatches) {
        let mut matches = self.accepted.rules.decide(program, words);
        let Some(latest) = &self.unaccepted else {
            return (matches, UnacceptedMatches::default());
        };
        let theirs = latest.rules.decide(program, words);
        let their_decision = if self.is_workspace_withdrawn {
            Decision::Deny
        } else {
            theirs.decision
        };
        matches.lifts_guards &= theirs.lifts_guards;
        if their_decision > matches.decision {
            matches.decision = their_decision;
            matches.reason = Reason::UnacceptedVersion;
        }
        (
            matches,
            UnacceptedMatches {
                all: theirs.all,
                granting: theirs.granting,
            },
        )
    }

    fn identify(&self, word: &str, words: &[String], directory: &Path) -> ProgramNames {
        let given_path = word.contains('/').then(|| normalize(&directory.join(word)));
        let name = given_path.as_deref().map_or_else(|| word.into(), file_name);
        let on_path = self.search_path(&name, words, directory);
        let path = given_path.clone().or_else(|| on_path.clone());
        let real = path.as_ref().and_then(|path| self.facts.canonical(path));
        let is_the_one_on_path = given_path.is_none()
            || (real.is_some()
                && on_path.as_ref().and_then(|path| self.facts.canonical(path)) == real);

        let mut file_names = vec![name.clone()];
        let real_name = real.as_deref().map(file_name);
        file_names.extend(
            real_name.filter(|real| *real != name && !MULTI_CALL_BINARIES.contains(&real.as_str())),
        );

        let mut sure_names = Vec::from_iter(is_the_one_on_path.then_some(name));
        sure_names.extend(path.iter().map(|path| path.display().to_string()));

        let grammars = self.accepted.rules.grammars();
        let mut possible_names = file_names.clone();
        possible_names.extend(
            file_names
                .iter()
                .map(|name| grammars.family(name).to_owned()),
        );
        possible_names.extend(real.iter().map(|real| real.display().to_string()));
        possible_names.retain(|name| !sure_names.contains(name));

        // What runs is the file on the PATH, even when it was reached by another way.
        let path = if is_the_one_on_path { on_path } else { path };
        ProgramNames {
            path,
            real,
            sure_names,
            possible_names,
            file_names,
        }
    }

    /// A rule may add to PATH, so the rules for the bare name come before the search.
    fn search_path(&self, name: &str, words: &[String], directory: &Path) -> Option<PathBuf> {
        let bare = ProgramNames {
            sure_names: vec![name.into()],
            ..ProgramNames::default()
        };
        let (matches, latest) = self.match_rules(&bare, words);
        let context = self.context_for(&RuleIds {
            accepted: matches.granting,
            unaccepted: latest.granting,
        });
        let nearer = self
            .facts
            .find_program(name, &self.nearer_folders(&context, directory));
        nearer.or_else(|| self.facts.find_program(name, &context.path))
    }

    /// What stands against a command that the rules let through.
    fn objection(
        &self,
        program: &ProgramNames,
        words: &[String],
        granting: &[RuleId],
    ) -> Option<Reason> {
        if let Some(why) = program
            .file_names
            .iter()
            .find_map(|name| guards::objection(name, words))
        {
            return Some(Reason::Guard(why));
        }
        let path = program.path.as_ref()?;
        let mut named = granting
            .iter()
            .flat_map(|id| self.rules()[*id].command[0].as_slice());
        let is_suspect = self.is_rewritable(path, program.real.as_deref())
            && !named.any(|named| Path::new(named) == path);
        is_suspect.then(|| Reason::WritableProgram(path.clone()))
    }

    /// A program in a writable folder may be the client's own work, whatever its name.
    fn is_rewritable(&self, path: &Path, real: Option<&Path>) -> bool {
        let is_writable = |path: &Path| is_under_any(path, &self.writable);
        let is_link_in_writable_folder = || {
            let folder = path
                .parent()
                .and_then(|folder| self.facts.canonical(folder));
            folder.is_some_and(|folder| is_writable(&folder))
        };
        is_writable(path)
            || real.is_some_and(|real| {
                is_writable(real) || (real != path && is_link_in_writable_folder())
            })
    }

    pub(super) fn approval_scope(&self, verdict: &CommandVerdict) -> ApprovalScope {
        if matches!(verdict.reason, Reason::NoMatch) {
            return ApprovalScope::Unlisted(file_name(verdict.word.as_ref()));
        }
        ApprovalScope::Command {
            asking: self.filter_rules(&verdict.matching, |rule| {
                rule.decision == Decision::Ask || rule.needs_undo
            }),
            granting: self.rules_with_settings(&verdict.granting),
        }
    }
}

#[derive(Default)]
struct UnacceptedMatches {
    all: Vec<RuleId>,
    granting: Vec<RuleId>,
}
