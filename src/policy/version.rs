//! One version of the policy. A snapshot has two while an edit waits for `shellfence trust`.

use std::path::PathBuf;

use super::rules::{RuleId, Rules};
use super::settings::{Extras, Settings};
use crate::config::{Config, Decision, Rule, SandboxTable, Tool};
use crate::model::CredentialSource;

/// Whose toolchains and variables a command gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Tools {
    OfItsRules,
    /// Those of every allow rule, as a script needs them.
    OfAllRules,
}

/// A preset's rule that restricts only to steer, which a script could go around.
pub(super) fn is_plain_preset(rule: &Rule) -> bool {
    rule.origin.is_preset() && rule.decision == Decision::Allow
}

/// One version of the policy.
#[derive(Debug)]
pub(super) struct Version {
    /// Without its rules.
    pub config: Config,
    pub rules: Rules,
}

impl Version {
    pub fn new(mut config: Config) -> Self {
        Self {
            rules: Rules::take_from(&mut config),
            config,
        }
    }

    pub fn extras<'a>(&self, ids: impl Iterator<Item = &'a RuleId>) -> Vec<Extras<'_>> {
        ids.map(|id| Extras::from(&self.rules.all()[*id])).collect()
    }

    pub fn settings(&self, ids: &[RuleId], tools: Tools) -> Settings {
        let mut rules: Vec<_> = ids.iter().map(|id| &self.rules.all()[*id]).collect();
        // Where two rules set one variable, the narrower rule wins, whichever was written first.
        rules.sort_by_cached_key(|rule| {
            (
                rule.command.len(),
                rule.flags.len(),
                format!("{:?}", rule.env),
            )
        });
        let allowing = || {
            self.rules
                .all()
                .iter()
                .filter(|rule| tools == Tools::OfAllRules && rule.decision == Decision::Allow)
        };
        let of_presets = allowing().filter(|rule| is_plain_preset(rule));
        let of_presets = of_presets.map(|rule| Extras::from(rule).without_sandbox());
        let extras: Vec<_> = of_presets
            .chain(rules.into_iter().map(Extras::from))
            .collect();
        let mut settings = Settings::new(&self.config, &extras);
        for rule in allowing().filter(|rule| !is_plain_preset(rule)) {
            settings.extra_path.extend_from_slice(&rule.env.extra_path);
            settings.toolchains.extend_from_slice(&rule.env.toolchains);
        }
        settings.may_run_git |= self.rules.has_shell
            || self.rules.unlisted != Decision::Deny
            || self.rules.matching_pattern("git").is_some();
        settings
    }

    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.config.tools.0.values()
    }

    /// The top-level table, and those of every rule and tool.
    pub fn sandboxes(&self) -> impl Iterator<Item = &SandboxTable> {
        let of_rules = self.rules.all().iter().map(|rule| &rule.sandbox);
        let of_tools = self.tools().map(|tool| &tool.sandbox);
        of_rules.chain(of_tools).chain([&self.config.sandbox])
    }

    pub fn task_stores(&self) -> impl Iterator<Item = &PathBuf> {
        self.tools().filter_map(task_store)
    }

    pub fn credential_files(&self) -> impl Iterator<Item = &PathBuf> {
        let tables = self.config.credentials.0.values();
        tables.filter_map(|table| match &table.from {
            CredentialSource::File(file) => Some(file),
            CredentialSource::Env(_) | CredentialSource::Command(_) => None,
        })
    }
}

pub(super) fn task_store(tool: &Tool) -> Option<&PathBuf> {
    tool.tasks.as_ref()?.store.as_ref()
}
