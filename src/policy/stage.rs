//! The verdicts on one stage: its own command, and those that it can be seen to start.

use std::path::{Path, PathBuf};

use super::command::{Reason, RuleIds};
use super::version::Tools;
use super::{CommandVerdict, Executable, Refusal, Settled, Snapshot};
use crate::config::{DEFAULT_PATH, Decision, SandboxTable};
use crate::model::Starts;
use crate::model::paths::file_name;
use crate::model::plan::{Plan, Stage};
use crate::model::script::{Reading, SeenCommand, launchers};

/// These choose which programs and settings are loaded, and would get round the rules.
const BARRED_VARIABLES: [&str; 2] = ["PATH", "HOME"];
const BARRED_PREFIXES: [&str; 3] = ["LD_", "DYLD_", "XDG_"];

#[derive(Debug)]
pub struct JudgedCommand {
    pub argv: Vec<String>,
    pub verdict: CommandVerdict,
    pub(super) directory: PathBuf,
}

pub(super) struct JudgedStage {
    /// `None` for a script, since `commands.shell` has allowed bash.
    pub own: Option<JudgedCommand>,
    pub inner: Vec<JudgedCommand>,
    pub directory: PathBuf,
    /// Each `cd` in a script: the folder that it may start from, and its target as written.
    pub moves: Vec<(PathBuf, String)>,
    /// What it starts gets a full verdict.
    is_launcher: bool,
    has_background: bool,
    is_partly_read: bool,
}

impl JudgedStage {
    pub fn commands(&self) -> impl Iterator<Item = &JudgedCommand> {
        self.own.iter().chain(&self.inner)
    }

    /// The rules whose settings the stage gets.
    pub fn granting(&self) -> RuleIds {
        let mut all = RuleIds::default();
        self.commands()
            .for_each(|command| all.add(&command.verdict.granting));
        all
    }
}

impl Snapshot {
    pub(super) fn judge_stage(&self, plan: &Plan, stage: &Stage, directory: &Path) -> JudgedStage {
        let judge = |argv: &[String], directory: &Path| {
            let mut verdict = self.judge_command(argv, directory);
            self.ask_before_cloning(&mut verdict, argv, directory);
            JudgedCommand {
                argv: argv.into(),
                directory: directory.into(),
                verdict: if plan.lacks_supervisor {
                    verdict.without_undo()
                } else {
                    verdict
                },
            }
        };
        let is_launcher = self.has_shell()
            && (stage.script.is_some() || launchers::started_by(&stage.argv).is_some());
        let reading = match &stage.script {
            Some(script) => Reading::of_script(script, directory),
            None if is_launcher => Reading::of_launcher(&stage.argv, directory),
            None => Reading::default(),
        };
        let is_supervised = is_launcher && self.is_supervised(plan);
        let inner = reading.commands.iter().filter_map(|seen| {
            let mut judged = judge(&seen.argv, &seen.directory);
            if self.asks_for_grants(&judged.verdict) {
                judged.verdict.decision = Decision::Ask;
                judged.verdict.reason = Reason::Grants;
            }
            self.counts(seen, &judged.verdict, is_supervised)
                .then_some(judged)
        });
        let moves = reading
            .commands
            .iter()
            .filter_map(|seen| match &seen.argv[..] {
                [name, .., target] if name == "cd" => {
                    Some((seen.directory.clone(), target.clone()))
                }
                _ => None,
            });
        JudgedStage {
            moves: moves.collect(),
            own: stage
                .script
                .is_none()
                .then(|| judge(&stage.argv, directory)),
            inner: inner.collect(),
            directory: directory.into(),
            is_launcher,
            has_background: reading.has_background,
            is_partly_read: reading.is_partial,
        }
    }

    fn is_supervised(&self, plan: &Plan) -> bool {
        !plan.lacks_supervisor && self.base_context().profile.is_supervised()
    }

    /// The whole script would get them.
    fn asks_for_grants(&self, verdict: &CommandVerdict) -> bool {
        verdict.decision == Decision::Allow && self.has_grants(&verdict.granting)
    }

    /// A command that no rule matches as it is written may still be one that a rule allows. It is
    /// then left until it starts.
    fn counts(&self, seen: &SeenCommand, verdict: &CommandVerdict, is_supervised: bool) -> bool {
        let program = &seen.argv[0];
        let may_be_listed = || {
            program.contains(['$', '`', '/'])
                || !self
                    .accepted
                    .rules
                    .offers(Decision::Allow, Some(&file_name(program.as_ref())))
                    .is_empty()
        };
        let is_left = !seen.is_exact
            && is_supervised
            && verdict.decision == Decision::Deny
            && may_be_listed();
        !(verdict.is_unlisted() && (seen.is_built_in || is_left))
    }

    /// `decision` is the whole call's.
    pub(super) fn executable(
        &self,
        (plan, stage): (&Plan, &Stage),
        judged: &JudgedStage,
        requested: Option<&SandboxTable>,
        decision: Decision,
    ) -> Result<Executable, Refusal> {
        let granting = judged.granting();
        let own = judged.own.as_ref().map(|own| &own.verdict);
        let context = match own {
            Some(own) if judged.inner.is_empty() && requested.is_none() => own.context.clone(),
            Some(own) => self.context_with(&granting, self.tools_for(&own.granting), requested),
            None => self.context_with(&granting, Tools::OfAllRules, requested),
        };
        context.check_credentials()?;
        judged
            .commands()
            .try_for_each(|command| self.check_environment(&context, command))?;
        let context = self.with_reach(self.with_nearest(context, judged), judged);
        for (name, _) in &stage.env {
            if is_barred(name) {
                return Err(Refusal::VariableBarred(name.clone()));
            }
            if !context.settable.contains(name) {
                return Err(Refusal::VariableNotPassed(name.clone()));
            }
        }
        let is_held = |command: &&JudgedCommand| {
            command
                .verdict
                .starts
                .as_ref()
                .is_some_and(|list| list.is_required)
        };
        match judged.commands().find(is_held) {
            Some(held) if !self.is_supervised(plan) => {
                return Err(Refusal::StartsUnenforced(held.argv[0].clone()));
            }
            _ if judged.is_partly_read && !self.is_supervised(plan) => {
                return Err(Refusal::ScriptUnread);
            }
            _ => {}
        }
        // Keys can do what the guards look for in options, as `!` does in a pager.
        let takes_keys = plan.has_terminal && own.is_some_and(|own| own.is_guarded);
        if takes_keys && !self.is_supervised(plan) {
            return Err(Refusal::TerminalUnguarded(stage.argv[0].clone()));
        }
        let path = own.map_or_else(|| self.bash(), |own| own.program.clone());
        let path = path.ok_or_else(|| Refusal::ProgramMissing {
            program: stage.argv[0].clone(),
            path: Vec::from_iter(context.path.iter().map(|folder| folder.to_string_lossy()))
                .join(":"),
            has_redirects: !stage.redirects.is_empty(),
            decision,
        })?;
        let asking = judged
            .commands()
            .filter(|command| command.verdict.decision == Decision::Ask);
        Ok(Executable {
            path,
            context,
            is_approved_fetch: own
                .is_some_and(|own| own.decision == Decision::Ask && own.is_git_fetch),
            is_one_command: judged.inner.is_empty(),
            is_likely_to_linger: judged.has_background,
            starts: match own.and_then(|own| own.starts.clone()) {
                Some(list) => Starts::Only(list.names),
                None if judged.is_launcher || takes_keys => Starts::IfAllowed,
                None => Starts::UnlessDenied,
            },
            settled: Settled {
                approved: asking
                    .map(|command| self.approval_scope(&command.verdict))
                    .collect(),
                rules: granting,
            }
            .into(),
        })
    }

    /// Never one that a command could have planted.
    fn bash(&self) -> Option<PathBuf> {
        let mut folders = Vec::from(DEFAULT_PATH.map(PathBuf::from));
        folders.extend(self.base_context().path.iter().cloned());
        folders.retain(|folder| !crate::model::paths::is_under_any(folder, &self.writable));
        self.facts.find_program("bash", &folders)
    }

    /// Whether a call may set this variable for that command, with no shell.
    pub fn may_set(verdict: &CommandVerdict, name: &str) -> bool {
        !is_barred(name) && verdict.context.settable.contains(name)
    }
}

fn is_barred(name: &str) -> bool {
    BARRED_VARIABLES.contains(&name)
        || BARRED_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
}
