//! `shellfence explain`: the verdict on a command, and everything that went into it.

use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::Result;
use crate::config::{Decision, Mode};
use crate::plan::Plan;
use crate::policy::{Ruling, Snapshot, Verdict, describe};
use crate::sandbox::{self, Profile};
use crate::text::{self, visible};

pub fn explain(snapshot: &Snapshot, argv: Vec<String>, as_json: bool, out: &mut impl Write) -> Result<()> {
    let directory = snapshot.start_directory.clone();
    let plan = Plan { steps: crate::tools::execute::split(argv, &directory)?, directory, ..Plan::default() };
    let staged = plan.steps.iter().flat_map(|step| step.stages.iter().map(move |stage| (stage, &step.directory)));
    let rulings: Vec<_> =
        staged.map(|(stage, directory)| (stage.argv.clone(), snapshot.rule_on(&stage.argv, directory))).collect();
    let strictest = rulings.iter().map(|(_, ruling)| ruling.decision).max().unwrap_or(Decision::Allow);
    let (decision, obstacle) = match snapshot.judge(plan) {
        Verdict::Deny(refusal) if refusal.program_missing => (strictest, Some(refusal.message)),
        Verdict::Deny(refusal) => (Decision::Deny, Some(refusal.message).filter(|_| strictest != Decision::Deny)),
        _ => (strictest, None),
    };
    let notes: Vec<_> = obstacle.into_iter().chain(snapshot.withheld.clone()).collect();
    let stages: Vec<_> = rulings.iter().map(|(argv, ruling)| stage(snapshot, argv, ruling)).collect();
    if as_json {
        return Ok(writeln!(out, "{:#}", json!({ "decision": decision, "stages": stages, "notes": notes }))?);
    }
    writeln!(out, "{}", decision.name())?;
    notes.iter().try_for_each(|note| writeln!(out, "note: {}", visible(note)))?;
    for ((argv, _), stage) in rulings.iter().zip(&stages) {
        writeln!(out, "\n{}", text::show_argv(argv))?;
        print_fields(stage, out)?;
    }
    Ok(())
}

fn stage(snapshot: &Snapshot, argv: &[String], ruling: &Ruling) -> Value {
    let rule = |id: &usize| {
        let rule = &snapshot.rules()[*id];
        json!({ "decision": rule.decision, "command": describe(rule), "source": rule.origin.to_string(), "reason": rule.reason })
    };
    let runs = ruling.decision != Decision::Deny;
    json!({
        "argv": argv,
        "decision": ruling.decision,
        "why": snapshot.why(ruling),
        "rules": ruling.matches.iter().map(rule).collect::<Vec<_>>(),
        "program": ruling.program.as_ref().map(|program| program.to_string_lossy()),
        "variables": runs.then(|| ruling.context.env.keys().map(|name| name.to_string_lossy()).collect::<Vec<_>>()),
        "sandbox": runs.then(|| fence(&ruling.context.profile)),
    })
}

fn fence(profile: &Profile) -> Value {
    if profile.mode == Mode::Off {
        return json!({ "mode": profile.mode });
    }
    let layout = match sandbox::preview(profile) {
        Ok(layout) => layout,
        Err(why) => return json!({ "mode": profile.mode, "error": why }),
    };
    let shown =
        |paths: Vec<&PathBuf>| paths.into_iter().map(|path| path.to_string_lossy().into_owned()).collect::<Vec<_>>();
    let granted =
        |access| shown(layout.grants.iter().filter(|grant| grant.access == access).map(|grant| &grant.path).collect());
    json!({
        "mode": profile.mode,
        "write": granted(sandbox::wire::Access::Write),
        "read": granted(sandbox::wire::Access::Read),
        "hidden": shown(layout.hidden.iter().collect()),
        "protected": shown(layout.protected.iter().collect()),
        "network": profile.network,
        "listen": profile.listen,
        "memory": profile.resources.memory,
        "processes": profile.resources.processes,
    })
}

fn print_fields(object: &Value, out: &mut impl Write) -> std::io::Result<()> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    for (name, value) in
        object.as_object().into_iter().flatten().filter(|(name, value)| *name != "argv" && !value.is_null())
    {
        let lines = match value {
            Value::Object(_) => {
                print_fields(value, out)?;
                continue;
            }
            Value::Array(items) if items.is_empty() => vec!["none".into()],
            Value::Array(rules) if name == "rules" => rules
                .iter()
                .map(|rule| {
                    format!("{} {} ({})", plain(&rule["decision"]), plain(&rule["command"]), plain(&rule["source"]))
                })
                .collect(),
            Value::Array(items) => vec![text::list(items.iter().map(plain))],
            other => vec![plain(other)],
        };
        lines.iter().try_for_each(|line| writeln!(out, "  {name:<10} {}", visible(line)))?;
    }
    Ok(())
}
