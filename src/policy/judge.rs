//! The verdict on a whole call. Every stage is judged before any starts.

use super::template::Template;
use super::{
    ApprovalScope, CallLimits, CommandVerdict, Executable, Permit, Question, Refusal, Snapshot,
};
use crate::config::Decision;
use crate::model::plan::{
    MAX_ARGV_BYTES, MAX_STAGES, NULL_DEVICE, Plan, Redirect, Stage, argument_size,
};

pub(super) const MAX_PIPELINE: usize = 16;
pub(super) const MAX_REDIRECTS: usize = 16;
/// The kernel takes 128 KiB for one argument, its terminator included.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
/// These choose which programs and settings are loaded, and would get round the rules.
const BARRED_VARIABLES: [&str; 2] = ["PATH", "HOME"];
const BARRED_PREFIXES: [&str; 3] = ["LD_", "DYLD_", "XDG_"];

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

    /// Whether the verdict depends on the plan's `lacks_undo`.
    pub fn relies_on_undo(&self, plan: &Plan) -> bool {
        let mut commands = plan.commands().take(MAX_STAGES);
        commands.any(|(stage, directory)| {
            self.judge_command(&stage.argv, directory)
                .needs_undo
                .is_some()
        })
    }

    /// Also returns the verdict on each stage, unless the plan is past a limit.
    pub fn judge_by_stage(&self, plan: Plan) -> (Verdict, Vec<CommandVerdict>) {
        if let Err(refusal) = check_shape(&plan) {
            return (Verdict::Deny(refusal), Vec::new());
        }
        let verdicts: Vec<_> = plan
            .commands()
            .map(|(stage, directory)| self.judge_command(&stage.argv, directory))
            .map(|verdict| {
                if plan.lacks_undo {
                    verdict.without_undo()
                } else {
                    verdict
                }
            })
            .collect();
        let verdict = self.conclude(plan, &verdicts).unwrap_or_else(Verdict::Deny);
        (verdict, verdicts)
    }

    fn conclude(&self, plan: Plan, verdicts: &[CommandVerdict]) -> Result<Verdict, Refusal> {
        let decision = verdicts
            .iter()
            .map(|verdict| verdict.decision)
            .max()
            .unwrap_or(Decision::Allow);
        let deciding = plan
            .stages()
            .zip(verdicts)
            .find(|(_, verdict)| verdict.decision == decision);
        let rule = deciding
            .map(|(_, verdict)| self.deciding_rule(verdict))
            .unwrap_or_default();
        if let (Decision::Deny, Some((stage, verdict))) = (decision, deciding) {
            return Err(Refusal::Command {
                argv: stage.argv.clone(),
                rule,
                explanation: self.explain(verdict),
            });
        }

        let mut remaining = verdicts.iter();
        let mut executables = Vec::new();
        for step in &plan.steps {
            let stages = step.stages.iter().zip(&mut remaining);
            let of_step = stages.map(|(stage, verdict)| executable(stage, verdict, decision));
            executables.push(of_step.collect::<Result<_, _>>()?);
        }
        let extras = self.accepted.extras(
            verdicts
                .iter()
                .flat_map(|verdict| &verdict.granting.accepted),
        );
        let mut limits = CallLimits::of_call(&plan, &self.accepted.config.limits, &extras);
        if let Some(latest) = &self.unaccepted {
            let extras = latest.extras(
                verdicts
                    .iter()
                    .flat_map(|verdict| &verdict.granting.unaccepted),
            );
            limits.narrow_to(CallLimits::of_call(&plan, &latest.config.limits, &extras));
        }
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
        let asking = verdicts
            .iter()
            .filter(|verdict| verdict.decision == Decision::Ask);
        let asking = asking.map(|verdict| (self.approval_scope(verdict), self.explain(verdict)));
        Question::new(permit, asking.collect(), &extras).map(Verdict::Ask)
    }

    /// A template's argv is the owner's, so rules and guards do not apply to it.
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
        let asking = vec![(ApprovalScope::Tool(name.clone()), reason)];
        Question::new(permit, asking, &[tool.into()]).map(Verdict::Ask)
    }
}

/// `decision` is the whole call's.
fn executable(
    stage: &Stage,
    verdict: &CommandVerdict,
    decision: Decision,
) -> Result<Executable, Refusal> {
    let context = verdict.context.clone();
    for (name, _) in &stage.env {
        if BARRED_VARIABLES.contains(&name.as_str())
            || BARRED_PREFIXES
                .iter()
                .any(|prefix| name.starts_with(prefix))
        {
            return Err(Refusal::VariableBarred(name.clone()));
        }
        if !context.settable.contains(name) {
            return Err(Refusal::VariableNotPassed(name.clone()));
        }
    }
    match verdict.program.clone() {
        Some(path) => Ok(Executable {
            is_approved_fetch: verdict.decision == Decision::Ask && verdict.is_git_fetch,
            path,
            context,
        }),
        None => {
            let folders: Vec<_> = context
                .path
                .iter()
                .map(|folder| folder.to_string_lossy())
                .collect();
            Err(Refusal::ProgramMissing {
                program: stage.argv[0].clone(),
                path: folders.join(":"),
                has_redirects: !stage.redirects.is_empty(),
                decision,
            })
        }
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
        if stage.redirects.len() > MAX_REDIRECTS {
            return Err(Refusal::TooManyRedirects);
        }
    }
    for step in &plan.steps {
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
