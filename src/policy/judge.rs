//! The verdict on a whole call. Every stage is judged before any starts.

use indexmap::IndexSet;

use super::command::{Reason, RuleIds};
use super::settings::Extras;
use super::stage::JudgedStage;
use super::template::Template;
use super::{
    ApprovalScope, CallLimits, Executable, JudgedCommand, Permit, Question, Refusal, Snapshot,
};
use crate::config::Decision;
use crate::model::plan::{
    MAX_ARGUMENT_BYTES, MAX_ARGV_BYTES, MAX_STAGES, NULL_DEVICE, Plan, Redirect, Stage,
    argument_size,
};
use crate::model::{FileTask, text};

pub(super) const MAX_PIPELINE: usize = 16;
pub(super) const MAX_REDIRECTS: usize = 16;
const SCRIPT_RULE: &str = "allow script (commands.shell)";
const FILE_RULE: &str = "allow file tool (file_tools)";
const REQUEST_RULE: &str = "ask request (sandbox.requests)";

#[derive(Debug)]
pub enum Verdict {
    Allow(Permit),
    Ask(Question),
    Deny(Refusal),
}

impl Verdict {
    /// What the policy says of the call, whether or not its programs are installed.
    pub fn decision(&self) -> Decision {
        match self {
            Self::Allow(_) => Decision::Allow,
            Self::Ask(_) => Decision::Ask,
            Self::Deny(Refusal::ProgramMissing { decision, .. }) => *decision,
            Self::Deny(_) => Decision::Deny,
        }
    }
}

impl Snapshot {
    pub fn judge(&self, plan: Plan) -> Verdict {
        self.judge_by_stage(plan).0
    }

    /// Whether the verdict depends on the plan's `lacks_supervisor`.
    pub fn relies_on_supervisor(&self, plan: &Plan) -> bool {
        // File tools must also keep their order, which waiting for the answer would lose.
        if plan.is_file_task() {
            return false;
        }
        let relies = |(stage, directory): (&Stage, _)| {
            let verdict = self.judge_command(&stage.argv, directory);
            verdict.needs_undo.is_some() || verdict.starts.is_some_and(|list| list.is_required)
        };
        self.has_shell() || plan.has_terminal || plan.commands().take(MAX_STAGES).any(relies)
    }

    /// Also returns the verdict on each command, unless the plan is past a limit.
    pub fn judge_by_stage(&self, plan: Plan) -> (Verdict, Vec<JudgedCommand>) {
        if let Err(refusal) = check_shape(&plan) {
            return (Verdict::Deny(refusal), Vec::new());
        }
        let stages: Vec<_> = plan
            .commands()
            .map(|(stage, directory)| self.judge_stage(&plan, stage, directory))
            .collect();
        let verdict = self.conclude(plan, &stages).unwrap_or_else(Verdict::Deny);
        let commands = stages
            .into_iter()
            .flat_map(|stage| stage.own.into_iter().chain(stage.inner));
        (verdict, commands.collect())
    }

    fn conclude(&self, plan: Plan, stages: &[JudgedStage]) -> Result<Verdict, Refusal> {
        let has_script = plan.stages().any(|stage| stage.script.is_some());
        if has_script && !self.has_shell() {
            return Err(Refusal::NoShell);
        }
        let commands = || stages.iter().flat_map(JudgedStage::commands);
        let strictest = commands().map(|command| command.verdict.decision).max();
        let deciding = commands().find(|command| Some(command.verdict.decision) == strictest);
        let mut rule = match deciding {
            _ if has_script && strictest <= Some(Decision::Allow) => SCRIPT_RULE.into(),
            deciding => deciding
                .map(|command| self.deciding_rule(&command.verdict))
                .unwrap_or_default(),
        };
        if let Some(JudgedCommand { argv, verdict, .. }) =
            deciding.filter(|_| strictest == Some(Decision::Deny))
        {
            return Err(Refusal::Command {
                argv: argv.clone(),
                rule,
                explanation: self.explain_command(argv, verdict),
                reason: match &verdict.reason {
                    Reason::Rule(id) => self.rules()[*id].reason.clone(),
                    Reason::Guard(why) => Some(why.clone()),
                    _ => None,
                },
            });
        }
        let requested = self.requested(&plan.requests)?;
        let mut decision = strictest.unwrap_or(Decision::Allow);
        if requested.is_some() && decision == Decision::Allow {
            (decision, rule) = (Decision::Ask, REQUEST_RULE.into());
        }

        let mut remaining = stages.iter();
        let mut executables: Vec<Vec<_>> = Vec::new();
        for step in &plan.steps {
            let of_step = step.stages.iter().zip(&mut remaining);
            let of_step = of_step.map(|(stage, judged)| {
                self.executable((&plan, stage), judged, requested.as_ref(), decision)
            });
            executables.push(of_step.collect::<Result<_, _>>()?);
        }
        let mut granting = RuleIds::default();
        stages
            .iter()
            .for_each(|stage| granting.add(&stage.granting()));
        let profiles = executables
            .iter()
            .flatten()
            .map(|executable: &Executable| &executable.context.profile);
        let remotes: Vec<_> = profiles
            .flat_map(|profile| profile.remotes.clone())
            .collect();
        let has_grants = requested.is_some() || self.has_grants(&granting) || !remotes.is_empty();
        let mut limits = self.limits_of(&plan, &granting);
        limits
            .linger
            .take_if(|_| has_grants || stages.len() != 1 || !self.has_shell());
        let permit = Permit {
            plan,
            executables,
            base: self.base_context(),
            limits,
            rule,
        };
        if decision == Decision::Allow {
            return Ok(Verdict::Allow(permit));
        }

        let asking = || commands().filter(|command| command.verdict.decision == Decision::Ask);
        let mut scopes: Vec<_> = asking()
            .map(|command| self.approval_scope(&command.verdict))
            .collect();
        scopes.extend(remotes.into_iter().map(ApprovalScope::Remote));
        let mut reasons: IndexSet<_> = asking()
            .map(|command| self.explain(&command.verdict))
            .collect();
        if requested.is_some() {
            let programs = permit.plan.stages().map(|stage| stage.argv[0].clone());
            scopes.push(ApprovalScope::Requests(
                permit.plan.requests.clone(),
                programs.collect(),
            ));
            reasons.insert("The client asks for more than the policy grants. Secrets in a requested folder are not hidden.".into());
        }
        // Such a grant was meant for one program, and any other script could do anything with it.
        if has_grants && (has_script || stages.iter().any(|stage| !stage.inner.is_empty())) {
            scopes.push(ApprovalScope::Script(text::sha256(format!(
                "{:?}",
                permit.plan.steps
            ))));
        }
        let mut extras = self.accepted.extras(granting.accepted.iter());
        extras.extend(requested.as_ref().map(Extras::of_requests));
        Question::new(permit, scopes, Vec::from_iter(reasons), &extras).map(Verdict::Ask)
    }

    fn limits_of(&self, plan: &Plan, granting: &RuleIds) -> CallLimits {
        let extras = self.accepted.extras(granting.accepted.iter());
        let mut limits = CallLimits::of_call(plan, &self.accepted.config.limits, &extras);
        if let Some(latest) = &self.unaccepted {
            let extras = latest.extras(granting.unaccepted.iter());
            limits.narrow_to(CallLimits::of_call(plan, &latest.config.limits, &extras));
        }
        limits
    }

    /// A template's argv is the owner's, so rules and guards do not apply to it.
    /// No rule has a say, since no program starts.
    pub fn judge_file_task(&self, plan: Plan) -> Verdict {
        let base = self.base_context();
        let limits = CallLimits {
            linger: None,
            hand_off: None,
            reply: None,
            output: FileTask::MAX_OUTPUT_BYTES,
            ..self.limits_of(&plan, &RuleIds::default())
        };
        Verdict::Allow(Permit {
            plan,
            executables: vec![vec![Executable::plain(Default::default(), base.clone())]],
            base,
            limits,
            rule: FILE_RULE.into(),
        })
    }

    pub fn judge_template(&self, template: &Template, plan: Plan) -> Verdict {
        self.try_judge_template(template, plan)
            .unwrap_or_else(Verdict::Deny)
    }

    fn try_judge_template(&self, template: &Template, plan: Plan) -> Result<Verdict, Refusal> {
        let Template {
            name,
            definition: tool,
            ..
        } = template;
        let decision = self.tool_decision(template);
        let rule = format!("{} tool {name} ({})", decision.name(), tool.origin.layer());
        if decision == Decision::Deny {
            return Err(Refusal::Tool {
                name: name.clone(),
                origin: tool.origin.to_string(),
                rule,
            });
        }
        check_shape(&plan)?;
        let executable = self.tool_executable(template)?;
        executable.context.check_credentials()?;
        let permit = Permit {
            plan,
            base: executable.context.clone(),
            executables: vec![vec![executable]],
            limits: self.tool_limits(template),
            rule,
        };
        if decision == Decision::Allow {
            return Ok(Verdict::Allow(permit));
        }
        let reason = format!(
            "Approval is required for the tool `{name}` ({}).",
            tool.origin
        );
        let scopes = vec![ApprovalScope::Tool(name.clone())];
        Question::new(permit, scopes, vec![reason], &[tool.into()]).map(Verdict::Ask)
    }
}

/// The bounds that hold under any policy.
fn check_shape(plan: &Plan) -> Result<(), Refusal> {
    if plan.steps.len() > MAX_STAGES
        || plan.stages().count() > MAX_STAGES
        || plan
            .steps
            .iter()
            .any(|step| step.stages.len() > MAX_PIPELINE)
    {
        return Err(Refusal::TooManyCommands);
    }
    let mut total_size = 0;
    for stage in plan.stages() {
        for word in stage
            .argv
            .iter()
            .chain(stage.env.iter().map(|(_, value)| value))
        {
            total_size += argument_size(word);
            if word.len() > MAX_ARGUMENT_BYTES || total_size > MAX_ARGV_BYTES {
                return Err(Refusal::ArgumentTooLong);
            }
            if word.contains('\0') {
                return Err(Refusal::NulInArgument);
            }
        }
        if stage
            .script
            .as_ref()
            .is_some_and(|script| script.contains('\0'))
        {
            return Err(Refusal::NulInArgument);
        }
        if stage.redirects.len() > MAX_REDIRECTS {
            return Err(Refusal::TooManyRedirects);
        }
    }
    for step in plan.steps.iter().filter(|_| plan.is_contained) {
        let redirects = step.stages.iter().flat_map(|stage| &stage.redirects);
        let mut targets = redirects
            .filter_map(Redirect::path)
            .filter(|path| *path != NULL_DEVICE);
        if let Some(target) = targets.find(|path| step.contain(&plan.directory, path).is_none()) {
            return Err(Refusal::RedirectOutside {
                directory: step.directory.clone(),
                target: target.into(),
            });
        }
    }
    Ok(())
}
