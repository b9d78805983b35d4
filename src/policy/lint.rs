//! Finds what a valid policy probably did not mean.

use super::rules::describe_rule;
use super::{Snapshot, guards};
use crate::config::{Decision, Rule};
use crate::model::paths::program_name;

/// The longest tool name that every common client accepts.
const MAX_PORTABLE_NAME: usize = 60;

impl Snapshot {
    pub fn warnings(&self) -> Vec<String> {
        let own_rules = self.rules().iter().filter(|rule| !rule.origin.is_preset());
        let warn = |rule: &Rule| {
            let why = self.why_unreachable(rule)?;
            Some(format!("{}: `{}` {why}", rule.origin, describe_rule(rule)))
        };
        let mut warnings: Vec<_> = own_rules.filter_map(warn).collect();
        warnings.extend(self.accepted.config.shared_denials.overruled.clone());
        for template in self.templates.values() {
            let name = &template.name;
            let origin = &template.definition.origin;
            if name.contains('.') || name.len() > MAX_PORTABLE_NAME {
                let why = format!(
                    "some clients reject a name with a dot or of over {MAX_PORTABLE_NAME} \
                     characters"
                );
                warnings.push(format!("{origin}: tool `{name}`: {why}"));
            }
            if let Err(missing) = self.tool_executable(template) {
                warnings.push(format!("{origin}: {missing}"));
            }
        }
        warnings
    }

    /// Why a rule can never decide anything, if it cannot.
    fn why_unreachable(&self, rule: &Rule) -> Option<String> {
        let excludes_flags =
            |only: &Vec<String>| !rule.flags.iter().any(|flag| only.contains(flag));
        if !rule.flags.is_empty() && rule.only_flags.as_ref().is_some_and(excludes_flags) {
            return Some("can never match: none of its `flags` is in its `only_flags`".into());
        }
        if rule.decision == Decision::Deny {
            return None;
        }
        let lifted = |program: &String| {
            self.has_shell()
                || self
                    .rules()
                    .iter()
                    .any(|other| other.runs_code && other.command[0].as_slice().contains(program))
        };
        let mut programs = rule.command[0]
            .as_slice()
            .iter()
            .filter(|program| !lifted(program));
        if let Some((program, why)) =
            programs.find_map(|p| Some((p, guards::launcher(program_name(p))?)))
        {
            return Some(format!(
                "can never match `{program}`, which {why}; use `allow_code`, or `runs_code = true`"
            ));
        }
        let stricter = self
            .rules()
            .iter()
            .find(|other| other.decision > rule.decision && covers(other, rule))?;
        Some(format!(
            "can never match on its own: the {} rule at {} covers it",
            stricter.decision.name(),
            stricter.origin
        ))
    }
}

/// Whether `wide` matches every command that `narrow` does.
fn covers(wide: &Rule, narrow: &Rule) -> bool {
    let within = |narrow: &[String], wide: &[String]| narrow.iter().all(|word| wide.contains(word));
    wide.command.len() <= narrow.command.len()
        && wide
            .command
            .iter()
            .zip(&narrow.command)
            .all(|(wide, narrow)| within(narrow.as_slice(), wide.as_slice()))
        && (wide.flags.is_empty()
            || (!narrow.flags.is_empty() && within(&narrow.flags, &wide.flags)))
        && wide.only_flags.is_none()
        && wide.args.is_empty()
}
