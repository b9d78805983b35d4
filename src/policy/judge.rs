//! The verdict on a whole call. Every stage is judged before any starts.

use super::context::{Extras, limit};
use super::snapshot::extras_of;
use super::template::Template;
use super::{Allowance, Gate, Launch, Permit, Ruling, Snapshot};
use crate::config::{Decision, OnOutputLimit, defaults};
use crate::plan::{MAX_ARGV_BYTES, MAX_STAGES, Plan, Stage, Step};
use crate::text::{self, quote};

const MAX_PIPELINE: usize = 16;
const MAX_REDIRECTS: usize = 16;
/// The kernel's bound on one argument.
const MAX_ARGUMENT_BYTES: usize = 128 * 1024 - 1;
/// Nobody can check more than this in a dialog, and a shortened command would hide its end.
const MAX_QUESTION_BYTES: usize = 16 << 10;
/// These choose which programs and settings are loaded, and would get round the rules.
const NEVER_SETTABLE: [&str; 5] = ["PATH", "HOME", "LD_", "DYLD_", "XDG_"];

#[derive(Debug)]
pub enum Verdict {
    Allow(Permit),
    Ask(Pending),
    Deny(Refusal),
}

/// A call that runs only if a person agrees.
#[derive(Debug)]
pub struct Pending {
    pub question: String,
    pub reasons: String,
    permit: Permit,
}

impl Pending {
    /// Differs between any two calls that would not do the same thing.
    pub fn fingerprint(&self) -> String {
        let contexts: Vec<_> = self.permit.launches.iter().flatten().collect();
        text::sha256(format!("{:?} {contexts:?}", self.permit.plan))
    }

    pub fn deciding_rule(&self) -> &str {
        self.permit.deciding_rule()
    }

    pub fn plan(&self) -> &Plan {
        &self.permit.plan
    }

    pub fn approve(self) -> Permit {
        self.permit
    }
}

#[derive(Debug)]
pub struct Refusal {
    pub message: String,
    pub rule: Option<String>,
    /// The command that the policy refused.
    pub argv: Vec<String>,
    /// The policy allows the call, but its program does not exist.
    pub program_missing: bool,
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self { message, rule: None, argv: Vec::new(), program_missing: false }
    }
}

impl Snapshot {
    pub fn judge(&self, plan: Plan) -> Verdict {
        self.try_judge(plan).unwrap_or_else(Verdict::Deny)
    }

    fn try_judge(&self, plan: Plan) -> Result<Verdict, Refusal> {
        check_shape(&plan)?;
        let rule_on_step = |step: &Step| step.stages.iter().map(|s| self.rule_on(&s.argv, &step.directory)).collect();
        let by_step: Vec<Vec<Ruling>> = plan.steps.iter().map(rule_on_step).collect();
        let rulings = || by_step.iter().flatten();
        let strictest = rulings().rev().max_by_key(|ruling| ruling.decision);
        let rule = strictest.map(|ruling| self.deciding_rule(ruling));
        if let Some((stage, denied)) =
            plan.stages().zip(rulings()).find(|(_, ruling)| ruling.decision == Decision::Deny)
        {
            return Err(Refusal { rule, argv: stage.argv.clone(), ..self.why(denied).into() });
        }
        let launch_step =
            |(step, rulings): (&Step, &Vec<Ruling>)| step.stages.iter().zip(rulings).map(launch).collect();
        let launches = plan.steps.iter().zip(&by_step).map(launch_step).collect::<Result<_, _>>()?;
        let extras_for = |ruling: &Ruling| ruling.granting.iter().map(|id| extras_of(&self.rules()[*id])).collect();
        let extras: Vec<Vec<Extras>> = rulings().map(extras_for).collect();
        let extras = extras.concat();
        let allowance = self.allowance(&plan, &extras);
        let permit = Permit { plan, launches, base: self.base_context(), allowance, rule: rule.unwrap_or_default() };
        let reasons: Vec<_> = rulings().filter(|r| r.decision == Decision::Ask).map(|r| self.why(r)).collect();
        conclude(permit, &reasons, &extras)
    }

    fn allowance(&self, plan: &Plan, extras: &[Extras]) -> Allowance {
        let base = self.limits();
        let usual = limit(base, extras, |limits| limits.timeout).unwrap_or(defaults::TIMEOUT).0;
        let job = limit(base, extras, |limits| limits.job_timeout).unwrap_or(defaults::JOB_TIMEOUT).0;
        let most = limit(base, extras, |limits| limits.max_timeout).unwrap_or(defaults::MAX_TIMEOUT).0;
        // A rule's own timeout needs no `max_timeout` beside it, and holds when calls are handed off too.
        let own = limit(&Default::default(), extras, |limits| limits.timeout).map(|span| span.0);
        let timeout = match (plan.timeout, plan.background || base.hand_off.is_some()) {
            (Some(asked), true) => asked.min(job),
            (Some(asked), false) => asked.min(most.max(own.unwrap_or_default())),
            (None, _) if plan.background => job,
            (None, true) => own.unwrap_or(job),
            (None, false) => own.unwrap_or(usual.min(most)),
        };
        let on_limit = limit(base, extras, |limits| limits.on_output_limit).unwrap_or(OnOutputLimit::Kill);
        Allowance {
            timeout: Some(timeout),
            hand_off: base.hand_off.map(|span| span.0),
            output: limit(base, extras, |limits| limits.output).unwrap_or(defaults::OUTPUT).0 as usize,
            on_output_limit: if plan.background { OnOutputLimit::Truncate } else { on_limit },
            reply: base.reply.map(|size| size.0 as usize),
            gate: Gate {
                name: String::new(),
                concurrency: base.concurrency.map_or(defaults::CONCURRENCY, u64::from),
                queues: !plan.background,
                rate: base.rate,
                background: plan.background,
            },
        }
    }

    /// A template's argv is the owner's, so rules and guards do not apply to it.
    pub fn judge_template(&self, template: &Template, plan: Plan) -> Verdict {
        let tool = &template.definition;
        let decision = tool.decision.unwrap_or(Decision::Allow);
        let rule = format!("{} tool {} ({})", decision.name(), template.name, tool.origin.layer());
        if decision == Decision::Deny {
            let message = format!("The tool `{}` is denied ({}).", template.name, tool.origin);
            return Verdict::Deny(Refusal { rule: Some(rule), ..message.into() });
        }
        let (own, base) = (&tool.limits, self.limits());
        let allowance = Allowance {
            timeout: own.timeout.map(|span| span.0),
            hand_off: own.hand_off.or(base.hand_off).map(|span| span.0),
            output: own.output.unwrap_or(defaults::OUTPUT).0 as usize,
            on_output_limit: own.on_output_limit.unwrap_or(OnOutputLimit::Truncate),
            reply: own.reply.or(base.reply).map(|size| size.0 as usize),
            gate: Gate {
                name: template.name.clone(),
                concurrency: own.concurrency.map_or(defaults::TOOL_CONCURRENCY, u64::from),
                queues: false,
                rate: own.rate.or(Some(defaults::TOOL_RATE)),
                background: false,
            },
        };
        let reason = (decision == Decision::Ask)
            .then(|| format!("Approval is required for the tool `{}` ({}).", template.name, tool.origin));
        let verdict = check_shape(&plan).map_err(Refusal::from).and_then(|()| {
            let launch = template.launch(self)?;
            let permit = Permit { plan, base: launch.context.clone(), launches: vec![vec![launch]], allowance, rule };
            conclude(permit, reason.as_slice(), &[template.extras()])
        });
        verdict.unwrap_or_else(Verdict::Deny)
    }
}

fn launch((stage, ruling): (&Stage, &Ruling)) -> Result<Launch, Refusal> {
    let context = ruling.context.clone();
    for (name, _) in &stage.env {
        let is_barred =
            NEVER_SETTABLE.iter().any(|barred| name == barred || (barred.ends_with('_') && name.starts_with(barred)));
        if is_barred {
            return Err(format!("A call cannot set {}. Leave it out.", quote(name)).into());
        }
        if !context.settable.contains(name) {
            return Err(format!("{} is not in `env.pass`, so a call cannot set it. Leave it out.", quote(name)).into());
        }
    }
    let Some(program) = ruling.program.clone() else {
        let path = context.path.iter().map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(":");
        let intact = if stage.redirects.is_empty() { "" } else { " Nothing ran, and redirection targets are intact." };
        let message = format!(
            "{} failed to start: it is not on the commands' PATH ({path}). \
             `env.extra_path` adds a folder, and `env.path` (MCP_SHELL_SAFE_PATH) replaces the list.{intact}",
            quote(&stage.argv[0]),
        );
        return Err(Refusal { program_missing: true, ..message.into() });
    };
    Ok(Launch { program, context })
}

fn check_shape(plan: &Plan) -> Result<(), String> {
    let too_many = plan.steps.len() > MAX_STAGES
        || plan.stages().count() > MAX_STAGES
        || plan.steps.iter().any(|step| step.stages.len() > MAX_PIPELINE);
    if too_many {
        return Err(format!("A call holds at most {MAX_STAGES} commands, and a pipeline {MAX_PIPELINE}. Split it up."));
    }
    let words = || plan.stages().flat_map(|stage| stage.argv.iter().chain(stage.env.iter().map(|(_, value)| value)));
    if words().any(|word| word.len() > MAX_ARGUMENT_BYTES)
        || words().map(|w| w.len() + 9).sum::<usize>() > MAX_ARGV_BYTES
    {
        return Err(
            "An argument holds at most 128 KiB, and a call's arguments 2 MiB. Pass long text as `stdin`.".into()
        );
    }
    if words().any(|word| word.contains('\0')) {
        return Err("An argument cannot hold a NUL character. Pass such data as `stdin`.".into());
    }
    for step in &plan.steps {
        if step.stages.iter().any(|stage| stage.redirects.len() > MAX_REDIRECTS) {
            return Err(format!("A command takes at most {MAX_REDIRECTS} redirections."));
        }
        let mut targets = step.stages.iter().flat_map(|stage| &stage.redirects).filter_map(|redirect| redirect.path());
        if let Some(target) = targets.find(|path| *path != "/dev/null" && step.contain(&plan.directory, path).is_none())
        {
            let (target, directory) = (quote(target), quote(&step.directory));
            return Err(format!(
                "Redirections stay under the call's directory, {directory}, and {target} is outside it."
            ));
        }
    }
    Ok(())
}

fn conclude(permit: Permit, reasons: &[String], extras: &[Extras]) -> Result<Verdict, Refusal> {
    if reasons.is_empty() {
        return Ok(Verdict::Allow(permit));
    }
    let plan = &permit.plan;
    let mut lines = vec!["Run this command?".into(), String::new(), format!("Command: {}", show_plan(plan))];
    lines.push(format!("Folder: {}", plan.directory.display()));
    lines.extend(reasons.iter().map(|reason| format!("Why: {reason}")));
    let grants: indexmap::IndexSet<_> = extras.iter().flat_map(extra_grants).collect();
    lines.push(format!("Extra grants: {}", if grants.is_empty() { "none".into() } else { text::list(grants) }));
    lines.extend(plan.stdin.as_ref().map(|stdin| format!("Input: {}", show_input(&String::from_utf8_lossy(stdin)))));
    lines.extend(plan.keep_stdin.then(|| "Input: stays open, so the client can send more".into()));
    lines.extend(plan.background.then(|| "It keeps running in the background.".into()));
    let question = lines.iter().map(|line| text::visible(line)).collect::<Vec<_>>().join("\n");
    if question.len() > MAX_QUESTION_BYTES {
        return Err("This call needs approval, and is too long for a person to check. Shorten it.".to_owned().into());
    }
    Ok(Verdict::Ask(Pending { question, reasons: reasons.join(" "), permit }))
}

fn show_input(input: &str) -> String {
    format!("{} bytes: {:?}", input.len(), text::clip(input, 1000))
}

/// Words are quoted and operators are not, so that neither can pass for the other.
fn show_plan(plan: &Plan) -> String {
    plan.render(|word| text::show_argv(&[word.into()]), |input| format!("({})", show_input(input))).join(" ")
}

fn extra_grants(extras: &Extras) -> Vec<String> {
    let Extras { sandbox, env, .. } = extras;
    let mut grants: Vec<_> = sandbox.network.iter().map(|grant| format!("network {grant}")).collect();
    grants.extend(sandbox.listen.iter().map(|port| format!("listen on {port}")));
    grants.extend(sandbox.read.iter().map(|path| format!("read {}", path.display())));
    grants.extend(sandbox.write.iter().map(|path| format!("write {}", path.display())));
    let taken_back = sandbox.hide.iter().chain(&sandbox.protect).filter_map(|pattern| pattern.strip_prefix('!'));
    grants.extend(taken_back.map(|pattern| format!("access to {pattern}")));
    grants.extend(env.pass.iter().map(|name| format!("variable {name}")));
    grants
}
