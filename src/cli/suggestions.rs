//! `shellfence audit --suggest`: rules that would allow what was refused. Each is tried first.

use std::io::{self, Write};
use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};

use crate::audit::AuditRecord;
use crate::config::{Decision, Layer, Source, Sources};
use crate::model::NetworkGrant;
use crate::model::text::visible;
use crate::policy::Snapshot;

/// Each takes a compilation of the policy.
const MAX_RULES: usize = 200;

#[derive(Default)]
pub struct Suggestions {
    commands: IndexMap<Vec<String>, Tally>,
    hosts: IndexSet<String>,
}

#[derive(Default)]
struct Tally {
    times_refused: usize,
    /// One that a guard objects to, if there is any, with its folder.
    example: Option<(Vec<String>, PathBuf)>,
}

/// A client chose these words, so each is printed as a quoted TOML string and nothing else.
fn toml_list(words: impl IntoIterator<Item = String>) -> toml::Value {
    words
        .into_iter()
        .map(|word| visible(&word).into_owned())
        .collect::<Vec<_>>()
        .into()
}

/// Whether the policy would load with this rule in it, and then run the command.
fn works(
    rule: &str,
    (argv, directory): &(Vec<String>, PathBuf),
    sources: &Sources,
    snapshot: &Snapshot,
) -> bool {
    let folder = snapshot
        .file
        .as_ref()
        .and_then(|file| file.path.parent())
        .unwrap_or(&sources.working_dir);
    let layer = Layer::parse(Source::file("rule.toml".as_ref(), rule.into()), folder);
    let trial = layer
        .and_then(|layer| crate::trust::compile(&sources.with_layer(layer), snapshot.file.clone()));
    trial.is_ok_and(|trial| {
        let verdict = trial.judge_command(argv, directory);
        verdict.decision == Decision::Allow
            && verdict.program.is_some_and(|program| program.exists())
    })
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
                    if tally.example.is_none() || rule.needs_runs_code {
                        tally.example = Some((
                            call.refused,
                            call.directory
                                .map_or(snapshot.workspace.clone(), PathBuf::from),
                        ));
                    }
                }
            }
            AuditRecord::Start(_) | AuditRecord::Credential(_) => {}
        }
    }

    pub fn print(
        mut self,
        sources: &Sources,
        snapshot: &Snapshot,
        out: &mut impl Write,
    ) -> io::Result<()> {
        self.commands
            .sort_by(|_, a, _, b| b.times_refused.cmp(&a.times_refused));
        let mut text = String::new();
        for (command, tally) in self.commands.into_iter().take(MAX_RULES) {
            let plain = format!(
                "[[rules]]\ncommand = {}\ndecision = \"allow\"\n",
                toml_list(command)
            );
            let unguarded = format!("{plain}runs_code = true\n");
            let is_working = |rule: &String| {
                tally
                    .example
                    .as_ref()
                    .is_some_and(|example| works(rule, example, sources, snapshot))
            };
            let rule = if is_working(&plain) {
                plain
            } else if is_working(&unguarded) {
                let lines: String = unguarded
                    .lines()
                    .map(|line| format!("# {line}\n"))
                    .collect();
                format!("# A guard refuses it, as it can run any code. To permit that:\n{lines}")
            } else {
                continue;
            };
            text += &format!("# Times refused: {}\n{rule}\n", tally.times_refused);
        }
        if !self.hosts.is_empty() {
            text += &format!(
                "# For [sandbox], or for the rule that needs them:\n# network = {}\n",
                toml_list(self.hosts)
            );
        }
        if text.is_empty() {
            text += "# Nothing was refused that a rule would allow.\n";
        }
        out.write_all(text.as_bytes())
    }
}
