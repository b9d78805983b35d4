//! `shellfence explain`: the verdict on a command, and everything that went into it.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};

use super::Result;
use crate::config::{Decision, Rule, shared};

use crate::model::text::{self, visible};
use crate::model::{Mode, NetworkGrant, Profile};
use crate::policy::{CommandVerdict, Refusal, Snapshot, Verdict, describe_rule};
use crate::tools::ArgumentError;
use crate::tools::execute::Arguments;
use crate::trust::Selected;
use crate::workspace::{self, Access};

/// Only a cell can tell whether this host has namespaces, and `explain` starts none.
const OUTER_NOTE: &str = "On a host without user namespaces, `outer` hides and protects nothing \
                          inside the workspace. `shellfence doctor` tells which this host is.";

/// `--json` prints these as they are.
#[derive(Serialize)]
struct Explanation {
    decision: Decision,
    /// The files that the policy is made of, the weakest first.
    layers: Vec<String>,
    stages: Vec<StageReport>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct StageReport {
    argv: Vec<String>,
    decision: Decision,
    why: String,
    rules: Vec<RuleReport>,
    program: Option<String>,
    /// These two are only for a command that may run.
    variables: Option<Vec<String>>,
    sandbox: Option<Rc<SandboxReport>>,
}

#[derive(Serialize)]
struct RuleReport {
    decision: Decision,
    command: String,
    source: String,
    reason: Option<String>,
}

#[derive(Serialize)]
struct SandboxReport {
    mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(flatten)]
    fence: Option<FenceReport>,
}

#[derive(Serialize)]
struct FenceReport {
    write: Vec<String>,
    read: Vec<String>,
    hidden: Vec<String>,
    protected: Vec<String>,
    network: Vec<NetworkGrant>,
    credentials: Vec<String>,
    /// Where the commands' own home folder is kept.
    home: Option<String>,
    listen: Vec<u16>,
    memory: Option<u64>,
    processes: Option<u64>,
}

pub fn explain(
    policy: &Selected,
    arguments: Map<String, Value>,
    as_json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let snapshot = &policy.snapshot;
    let planning = Arguments::decode(arguments)?.into_plan(snapshot, None);
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let mut notes = Vec::new();
    let plan = match runtime.block_on(planning) {
        Ok(plan) => plan,
        // A client's call would be refused for it.
        Err(error @ (ArgumentError::Line(_) | ArgumentError::Cd(_))) => {
            notes.push(error.to_string());
            let explanation = Explanation {
                decision: Decision::Deny,
                layers: snapshot.layers.iter().map(show_path).collect(),
                stages: Vec::new(),
                notes,
            };
            return Ok(explanation.write(as_json, out)?);
        }
        Err(error) => return Err(error.into()),
    };
    if plan.stages().any(|stage| stage.script.is_some()) {
        notes.push("It runs in bash. These are the commands that can be seen beforehand.".into());
    }
    let (verdict, commands) = snapshot.judge_by_stage(plan);
    let mut sandboxes = HashMap::new();
    let stages = commands
        .iter()
        .map(|command| StageReport::new(snapshot, &command.argv, &command.verdict, &mut sandboxes))
        .collect();
    if snapshot.mode() == Mode::Outer {
        notes.push(OUTER_NOTE.into());
    }
    // A stage's own refusal is in its report.
    if let Verdict::Deny(refusal) = &verdict
        && !matches!(refusal, Refusal::Command { .. })
    {
        notes.push(refusal.to_string());
    }
    notes.extend(policy.withheld.iter().map(ToString::to_string));
    let explanation = Explanation {
        decision: verdict.decision(),
        layers: snapshot.layers.iter().map(show_path).collect(),
        stages,
        notes,
    };
    Ok(explanation.write(as_json, out)?)
}

impl StageReport {
    fn new(
        snapshot: &Snapshot,
        argv: &[String],
        verdict: &CommandVerdict,
        sandboxes: &mut HashMap<Arc<Profile>, Rc<SandboxReport>>,
    ) -> Self {
        let context = Some(&verdict.context).filter(|_| verdict.decision != Decision::Deny);
        Self {
            argv: argv.into(),
            decision: verdict.decision,
            why: snapshot.explain_command(argv, verdict),
            rules: snapshot
                .matching_rules(verdict)
                .map(RuleReport::new)
                .collect(),
            program: verdict.program.as_ref().map(show_path),
            variables: context.map(|context| {
                context
                    .env
                    .keys()
                    .map(|name| name.to_string_lossy().into())
                    .collect()
            }),
            sandbox: context.map(|context| {
                // Each takes a walk of the workspace.
                let known = sandboxes.entry(context.profile.clone());
                known
                    .or_insert_with_key(|profile| SandboxReport::new(profile).into())
                    .clone()
            }),
        }
    }
}

impl RuleReport {
    fn new(rule: &Rule) -> Self {
        Self {
            decision: rule.decision,
            command: describe_rule(rule),
            source: rule.origin.to_string(),
            reason: rule.reason.clone(),
        }
    }
}

impl SandboxReport {
    fn new(profile: &Profile) -> Self {
        let mode = profile.mode;
        if mode == Mode::Off {
            return Self {
                mode,
                error: None,
                fence: None,
            };
        }
        let layout = match workspace::preview(profile, crate::sandbox::landlock_abi()) {
            Ok(layout) => layout,
            Err(error) => {
                return Self {
                    mode,
                    error: Some(error.to_string()),
                    fence: None,
                };
            }
        };
        let granted = |access| {
            layout
                .grants
                .iter()
                .filter(|grant| grant.access == access)
                .map(|grant| show_path(&grant.path))
                .collect()
        };
        let fence = FenceReport {
            write: granted(Access::Write),
            read: granted(Access::Read),
            hidden: layout.hidden.iter().map(show_path).collect(),
            protected: layout.protected.iter().map(show_path).collect(),
            network: profile.network.grants.clone(),
            credentials: (profile
                .network
                .credentials
                .iter()
                .map(|credential| credential.name.clone()))
            .chain(profile.registries.iter().map(|kind| kind.name().into()))
            .collect(),
            home: crate::host::homes::folder_of(profile)
                .as_ref()
                .map(show_path),
            listen: profile.listen.clone(),
            memory: profile.resources.memory,
            processes: profile.resources.processes,
        };
        Self {
            mode,
            error: None,
            fence: Some(fence),
        }
    }
}

#[expect(clippy::ptr_arg, reason = "it is passed to `map` over lists of them")]
fn show_path(path: &PathBuf) -> String {
    path.to_string_lossy().into()
}

fn show_list(items: &[impl ToString]) -> Option<String> {
    let list = text::list(items.iter().map(ToString::to_string));
    Some(if items.is_empty() {
        "none".into()
    } else {
        list
    })
}

impl Explanation {
    fn write(&self, as_json: bool, out: &mut impl Write) -> io::Result<()> {
        if as_json {
            serde_json::to_writer_pretty(&mut *out, self)?;
            return writeln!(out);
        }
        writeln!(out, "{}", self.decision.name())?;
        let is_shared = |file: &String| shared::owners_files().contains(&file.into());
        if self.layers.len() > 1 || self.layers.iter().any(is_shared) {
            writeln!(
                out,
                "layers, the weakest first: {}",
                visible(&text::list(&self.layers))
            )?;
        }
        for note in &self.notes {
            writeln!(out, "note: {}", visible(note))?;
        }
        for stage in &self.stages {
            writeln!(out, "\n{}", text::show_argv(&stage.argv))?;
            for (label, value) in stage.lines() {
                value
                    .iter()
                    .try_for_each(|value| writeln!(out, "  {label:<10} {}", visible(value)))?;
            }
        }
        Ok(())
    }
}

impl StageReport {
    /// Labels and values. A line without a value is not printed.
    fn lines(&self) -> Vec<(&'static str, Option<String>)> {
        let mut lines = vec![
            ("decision", Some(self.decision.name().into())),
            ("why", Some(self.why.clone())),
            ("rules", self.rules.is_empty().then(|| "none".into())),
        ];
        for RuleReport {
            decision,
            command,
            source,
            ..
        } in &self.rules
        {
            lines.push((
                "rules",
                Some(format!("{} {command} ({source})", decision.name())),
            ));
        }
        lines.push(("program", self.program.clone()));
        lines.push(("variables", self.variables.as_deref().and_then(show_list)));
        let Some(sandbox) = &self.sandbox else {
            return lines;
        };
        lines.push(("mode", Some(text::name_of(&sandbox.mode))));
        lines.push(("error", sandbox.error.clone()));
        let Some(fence) = &sandbox.fence else {
            return lines;
        };
        lines.extend([
            ("write", show_list(&fence.write)),
            ("read", show_list(&fence.read)),
            ("hidden", show_list(&fence.hidden)),
            ("protected", show_list(&fence.protected)),
            ("network", show_list(&fence.network)),
            (
                "logins",
                show_list(&fence.credentials).filter(|_| !fence.credentials.is_empty()),
            ),
            ("home", fence.home.clone()),
            ("listen", show_list(&fence.listen)),
            ("memory", fence.memory.map(|bytes| bytes.to_string())),
            ("processes", fence.processes.map(|count| count.to_string())),
        ]);
        lines
    }
}
