//! The verdict on a program as it starts.

use std::collections::BTreeSet;
use std::path::Path;

use super::command::RuleIds;
use super::settings::Extras;
use super::{ApprovalScope, Snapshot};
use crate::config::{Decision, Rule};
use crate::model::paths::file_name;
use crate::model::script::launchers;
use crate::model::text::quote;
use crate::model::{NamesToJudge, NotStarted, StartVerdict, Starts};

/// What was settled about a stage before it started.
#[derive(Clone, Debug, Default)]
pub struct Settled {
    /// The person has agreed to these.
    pub(super) approved: Vec<ApprovalScope>,
    /// The rules whose settings it has.
    pub(super) rules: RuleIds,
}

fn is_restricting(rule: &Rule) -> bool {
    Extras::from(rule).restricts()
}

impl Snapshot {
    pub fn names_to_judge(&self) -> &NamesToJudge {
        let names = |matters: &dyn Fn(&Rule) -> bool| {
            let mut names = BTreeSet::new();
            for version in self.versions() {
                let rules = version.rules.all().iter().filter(|rule| matters(rule));
                for program in rules.flat_map(|rule| rule.command[0].as_slice()) {
                    let name = file_name(program.as_ref());
                    names.extend(version.rules.grammars().names_of(&name).map(String::from));
                }
            }
            names.into_iter().collect()
        };
        let may_refuse = |rule: &Rule| {
            rule.decision != Decision::Allow
                || rule.needs_undo
                || rule.starts.is_some()
                || is_restricting(rule)
        };
        self.names_to_judge.get_or_init(|| NamesToJudge {
            denied: names(&|rule| rule.decision == Decision::Deny),
            restricted: (self.unlisted() == Decision::Allow).then(|| names(&may_refuse)),
        })
    }

    /// Judges a program that a process is starting.
    pub fn judge_start(
        &self,
        settled: &Settled,
        parent: &Starts,
        argv: &[String],
        directory: &Path,
    ) -> StartVerdict {
        let verdict = self.judge_command(argv, directory);
        let name = quote(file_name(argv[0].as_ref()));
        let refusal = |why: &str| {
            Err(NotStarted(format!(
                "{name} was refused as it started. {why}"
            )))
        };
        if *parent != Starts::IfAllowed {
            return match self
                .filter_rules(&verdict.matching, |rule| rule.decision == Decision::Deny)
                == RuleIds::default()
            {
                true => Ok(parent.clone()),
                false => refusal(&self.explain(&verdict)),
            };
        }
        let is_approved = |scope: &ApprovalScope| match (scope, self.approval_scope(&verdict)) {
            (
                ApprovalScope::Command { asking, .. },
                ApprovalScope::Command { asking: wanted, .. },
            ) => *asking == wanted,
            (scope, wanted) => *scope == wanted,
        };
        let has_restrictions = settled
            .rules
            .holds(&self.filter_rules(&verdict.granting, is_restricting));
        match verdict.decision {
            Decision::Deny => refusal(&self.explain(&verdict)),
            Decision::Ask if !settled.approved.iter().any(is_approved) => {
                refusal(&format!("{} {BY_ITSELF}", self.explain(&verdict)))
            }
            _ if !has_restrictions => refusal(&format!(
                "The policy gives it limits of its own. {BY_ITSELF}"
            )),
            _ => Ok(match verdict.starts {
                Some(list) => Starts::Only(list.names),
                None if launchers::started_by(argv).is_some() => Starts::IfAllowed,
                None => Starts::UnlessDenied,
            }),
        }
    }
}

const BY_ITSELF: &str = "That could not be seen before the script ran, so call it by itself.";

impl RuleIds {
    pub(super) fn add(&mut self, other: &Self) {
        for (ours, theirs) in [
            (&mut self.accepted, &other.accepted),
            (&mut self.unaccepted, &other.unaccepted),
        ] {
            ours.extend(theirs);
            ours.sort_unstable();
            ours.dedup();
        }
    }

    fn holds(&self, other: &Self) -> bool {
        other.accepted.iter().all(|id| self.accepted.contains(id))
            && other
                .unaccepted
                .iter()
                .all(|id| self.unaccepted.contains(id))
    }
}
