//! `shellfence audit --suggest`: rules that would allow what was refused.

use std::io::{self, Write};

use indexmap::{IndexMap, IndexSet};

use crate::audit::AuditRecord;
use crate::model::NetworkGrant;
use crate::model::text::visible;
use crate::policy::Snapshot;

#[derive(Default)]
pub struct Suggestions {
    commands: IndexMap<Vec<String>, Tally>,
    hosts: IndexSet<String>,
}

#[derive(Default)]
struct Tally {
    times_refused: usize,
    needs_runs_code: bool,
}

/// A client chose these words, so each is printed as a quoted TOML string and nothing else.
fn toml_list(words: impl IntoIterator<Item = String>) -> toml::Value {
    words
        .into_iter()
        .map(|word| visible(&word).into_owned())
        .collect::<Vec<_>>()
        .into()
}

impl Suggestions {
    pub fn add(&mut self, record: AuditRecord, snapshot: &Snapshot) {
        match record {
            AuditRecord::Network(refusal) => {
                // Older records have no remedy.
                let of_old = (refusal.reason == "not granted").then_some(refusal.host);
                let remedy = refusal
                    .remedy
                    .or(of_old)
                    .and_then(|remedy| remedy.try_into().ok());
                if let Some(
                    grant @ (NetworkGrant::Name(..)
                    | NetworkGrant::Address(..)
                    | NetworkGrant::Localhost(_)),
                ) = remedy
                    && !snapshot
                        .base_context()
                        .profile
                        .network
                        .grants
                        .contains(&grant)
                {
                    self.hosts.insert(grant.into());
                }
            }
            AuditRecord::Call(call) => {
                if let Some(rule) = snapshot.suggest_rule(&call.refused) {
                    let tally = self.commands.entry(rule.command).or_default();
                    tally.times_refused += 1;
                    tally.needs_runs_code |= rule.needs_runs_code;
                }
            }
            AuditRecord::Start(_) | AuditRecord::Credential(_) => {}
        }
    }

    pub fn print(mut self, out: &mut impl Write) -> io::Result<()> {
        if self.commands.is_empty() && self.hosts.is_empty() {
            return writeln!(out, "# Nothing was refused that a rule would allow.");
        }
        self.commands
            .sort_by(|_, a, _, b| b.times_refused.cmp(&a.times_refused));
        for (command, tally) in self.commands {
            writeln!(out, "# Times refused: {}", tally.times_refused)?;
            writeln!(
                out,
                "[[rules]]\ncommand = {}\ndecision = \"allow\"",
                toml_list(command)
            )?;
            if tally.needs_runs_code {
                writeln!(
                    out,
                    "# A guard refuses it too, as it can run any code. To permit that:"
                )?;
                writeln!(out, "# runs_code = true")?;
            }
            writeln!(out)?;
        }
        if !self.hosts.is_empty() {
            writeln!(out, "# For [sandbox], or for the rule that needs them:")?;
            writeln!(out, "# network = {}", toml_list(self.hosts))?;
        }
        Ok(())
    }
}
