//! The story of a call, from request to report. MCP and the terminal both come through `Service::call`.

mod caller;
mod delivery;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::caller::{Approval, Caller, Identity};
use crate::audit::{self, ApprovalRecord, Entry};
use crate::engine::{Admission, Ending, Gates, Outcome, Slot};
use crate::jobs::{Job, Jobs, Owner};
use crate::plan::Plan;
use crate::policy::{Pending, Permit, Refusal, Snapshot, Verdict};
use crate::reload::LivePolicy;
use crate::reply::{Reply, Report};
use crate::sandbox::{Nursery, Sandbox};
use crate::text::{self, quote};
use crate::tools::{self, EXECUTE, JOB};

/// Calls of every kind that may be under way at once, waiting ones included.
const MAX_CALLS: usize = 4096;
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Service {
    pub policy: Arc<LivePolicy>,
    pub sandbox: Arc<Sandbox>,
    pub jobs: Jobs,
    /// Cancelled when the server stops, which stops every command.
    stopping: CancellationToken,
    gates: Gates,
    requests: TaskTracker,
    detached: TaskTracker,
}

pub enum Answer {
    Ran(Report),
    /// From `shell_job`, which shapes its own.
    Shaped(Reply),
    Task(Job),
    /// The client must put this to a person, and call again with the answer and the token.
    Question {
        text: String,
        token: String,
    },
    UnknownTool(String),
}

/// The answer to a call that starts no command.
struct Halt(Box<Answer>);

impl From<Answer> for Halt {
    fn from(answer: Answer) -> Self {
        Self(answer.into())
    }
}

impl From<Ending> for Halt {
    fn from(ending: Ending) -> Self {
        Answer::Ran(ending.into()).into()
    }
}

impl From<String> for Halt {
    fn from(why: String) -> Self {
        Ending::rejected(why).into()
    }
}

/// One call on its way through.
struct Call<'a, C> {
    tool: &'a str,
    caller: &'a C,
    snapshot: Arc<Snapshot>,
    entry: Entry,
}

impl Service {
    pub fn new(policy: Arc<LivePolicy>, nursery: Option<Nursery>) -> Arc<Self> {
        let (jobs, stopping, gates, requests, detached) = Default::default();
        Arc::new(Self { policy, sandbox: Sandbox::new(nursery), jobs, stopping, gates, requests, detached })
    }

    pub async fn call(self: &Arc<Self>, tool: &str, arguments: Map<String, Value>, caller: &impl Caller) -> Answer {
        let _under_way = self.requests.token();
        let snapshot = self.policy.current();
        let Identity { client, name } = caller.identity();
        let mut call = Call { tool, caller, entry: Entry::begin(tool, client, name.as_deref(), &snapshot), snapshot };

        let admitted = async {
            self.check_fit_to_serve(&call)?;
            let plan = self.lower(&mut call, arguments).await?;
            let permit = self.authorize(&mut call, plan).await?;
            let slot = self.admit(&call, &permit).await?;
            Ok((permit, slot))
        };
        let answer = match admitted.await {
            Ok((permit, slot)) => self.deliver(call, permit, slot).await,
            Err(halt) => self.turn_away(call, halt),
        };
        self.with_notices(answer)
    }

    fn check_fit_to_serve(&self, call: &Call<impl Caller>) -> Result<(), String> {
        match self.requests.len() > MAX_CALLS {
            true => Err(format!(
                "concurrency limit reached: {MAX_CALLS} calls are under way. Try again when some have ended."
            )),
            false => audit::ensure_writable(&call.snapshot),
        }
    }

    async fn lower(&self, call: &mut Call<'_, impl Caller>, arguments: Map<String, Value>) -> Result<Plan, Halt> {
        let snapshot = &call.snapshot;
        let plan = match (snapshot.templates.get(call.tool), call.tool) {
            (Some(template), _) => template.plan(arguments, &snapshot.start_directory)?,
            (None, EXECUTE) if snapshot.lists_execute() => {
                let words = tools::execute::rough_words(&arguments);
                let lowered =
                    async { tools::execute::Arguments::decode(arguments)?.lower(snapshot, &self.sandbox).await };
                self.unless_stopped(call.caller, lowered)
                    .await?
                    .inspect_err(|_| call.entry.record.argv = audit::redact_argv(&words))?
            }
            (None, JOB) if snapshot.lists_job() => {
                return Err(Answer::Shaped(self.follow_up(call, arguments).await?).into());
            }
            (None, unknown) => {
                let listed = text::list(tools::listings(snapshot).into_iter().map(|listing| listing.name));
                let name = text::visible(&text::clip(unknown, 128)).into_owned();
                let why = format!(
                    "Unknown tool: {name}. The policy may have changed since the tools were listed. It has: {listed}."
                );
                return Err(Answer::UnknownTool(why).into());
            }
        };
        call.entry.note_plan(&plan);
        Ok(plan)
    }

    /// `shell_job` starts nothing, so it has no plan.
    async fn follow_up(&self, call: &mut Call<'_, impl Caller>, arguments: Map<String, Value>) -> Result<Reply, Halt> {
        let arguments = tools::job::Arguments::decode(arguments)?;
        call.entry.record.argv = vec![arguments.action.clone()];
        call.entry.record.job_id = (!arguments.id.is_empty()).then(|| text::clip(&arguments.id, 64).into());
        let owner = self.owner(call.caller.identity());
        Ok(self.unless_stopped(call.caller, arguments.carry_out(&self.jobs, &owner, &call.snapshot)).await??)
    }

    async fn authorize(&self, call: &mut Call<'_, impl Caller>, plan: Plan) -> Result<Permit, Halt> {
        let mut verdict = call.judge(plan)?;
        if let Verdict::Ask(pending) = verdict {
            call.entry.record.rule = Some(pending.deciding_rule().into());
            let approval = self.unless_stopped(call.caller, call.caller.approve(&pending)).await?;
            call.note_approval(approval, &pending)?;
            // The person took their time, and the policy may have changed meanwhile.
            call.snapshot = self.policy.current();
            call.entry.record.policy_hash = call.snapshot.hash.clone();
            verdict = match call.judge(pending.plan().clone())? {
                Verdict::Ask(again) if again.fingerprint() == pending.fingerprint() => Verdict::Allow(again.approve()),
                other => other,
            };
        }
        match verdict {
            Verdict::Allow(permit) => {
                call.entry.note_permit(&permit);
                Ok(permit)
            }
            Verdict::Ask(_) => {
                Err("The policy changed what this call would get while it waited. Make it again.".to_owned().into())
            }
            Verdict::Deny(Refusal { message, rule, argv, program_missing }) => {
                (call.entry.record.rule, call.entry.record.refused) = (rule, audit::redact_argv(&argv));
                Err(Ending::failure(if program_missing { Outcome::ProcessError } else { Outcome::Rejected }, message)
                    .into())
            }
        }
    }

    async fn admit(&self, call: &Call<'_, impl Caller>, permit: &Permit) -> Result<Slot, Halt> {
        let admission = self.gates.admit(&permit.allowance().gate, permit.plan().weight())?;
        let turn = async {
            let slot = match admission {
                Admission::Now(slot) => Some(slot),
                Admission::Queued(turn) => turn.await.ok(),
            };
            call.caller.can_take_more().await;
            slot
        };
        Ok(self.unless_stopped(call.caller, turn).await?.ok_or_else(|| "The server is stopping.".to_owned())?)
    }

    async fn unless_stopped<T>(&self, caller: &impl Caller, work: impl Future<Output = T>) -> Result<T, Halt> {
        let done = self.stopping.run_until_cancelled(caller.cancellation().run_until_cancelled(work)).await;
        done.flatten().ok_or_else(|| Ending::failure(Outcome::Cancelled, "The call was cancelled.").into())
    }

    fn turn_away(&self, call: Call<impl Caller>, Halt(answer): Halt) -> Answer {
        let ending = match &*answer {
            Answer::Ran(report) => &report.ending,
            Answer::UnknownTool(_) => &Ending::rejected("Unknown tool."),
            Answer::Question { .. } => &Ending::rejected("Approval is required."),
            Answer::Shaped(_) | Answer::Task(_) => &Ending::new(Outcome::Exited),
        };
        call.entry.finish(ending, &Default::default(), self.sandbox.level(call.snapshot.mode()));
        *answer
    }

    /// Tells the client when the policy file is not the policy in force.
    fn with_notices(&self, mut answer: Answer) -> Answer {
        let (notes, outcome) = match &mut answer {
            Answer::Ran(report) => (&mut report.ending.notes, report.ending.outcome),
            Answer::Shaped(reply) => (&mut reply.notes, reply.outcome),
            _ => return answer,
        };
        let snapshot = self.policy.current();
        notes.extend(self.policy.fault());
        // A file that was never trusted explains only refusals, and may not be meant for us at all.
        notes.extend(snapshot.withheld.clone().filter(|_| snapshot.file.is_some() || outcome == Outcome::Rejected));
        answer
    }

    pub fn owner(&self, identity: &Identity) -> Owner {
        Owner { workspace: self.policy.current().workspace.clone(), caller: identity.name.clone().unwrap_or_default() }
    }

    /// Gets a cell ready now, and again after each reload.
    pub async fn keep_warm(self: Arc<Self>) {
        let mut changes = self.policy.changes();
        loop {
            let snapshot = self.policy.current();
            let mut faults = vec![audit::ensure_writable(&snapshot)];
            if snapshot.allows_commands() || !snapshot.templates.is_empty() {
                faults.push(self.sandbox.warm(&snapshot.likely_context().profile).await);
            } else {
                tracing::warn!("no commands are allowed yet; set ALLOW_COMMANDS=ls,cat or run `shellfence init`");
            }
            faults
                .into_iter()
                .filter_map(Result::err)
                .filter(|_| !self.stopping.is_cancelled())
                .for_each(|why| tracing::warn!("{why}"));
            if changes.changed().await.is_err() {
                return;
            }
            self.sandbox.reset(&self.policy.current().listen_ports());
        }
    }

    /// Waits for the calls that a client is waiting for.
    pub async fn finish_requests(&self) {
        self.requests.close();
        self.requests.wait().await;
    }

    /// Stops every call and job. No process is left when it returns.
    pub async fn shut_down(&self) {
        self.stopping.cancel();
        self.detached.close();
        let _ =
            tokio::time::timeout(SHUTDOWN_LIMIT, async { tokio::join!(self.finish_requests(), self.detached.wait()) })
                .await;
        self.sandbox.close();
        self.jobs.close();
    }
}

impl<C: Caller> Call<'_, C> {
    fn judge(&self, plan: Plan) -> Result<Verdict, String> {
        match self.snapshot.templates.get(self.tool) {
            None if self.tool == EXECUTE => Ok(self.snapshot.judge(plan)),
            Some(template) => Ok(self.snapshot.judge_template(template, plan)),
            None => Err(format!("Unknown tool: the policy no longer has {}.", quote(self.tool))),
        }
    }

    fn note_approval(&mut self, approval: Approval, pending: &Pending) -> Result<(), Halt> {
        let refusal = |text: &str| Err(text.to_owned().into());
        let (record, result) = match approval {
            Approval::Granted => (ApprovalRecord::Approved, Ok(())),
            Approval::Declined => {
                (ApprovalRecord::Declined, refusal("The user declined this call. Do not retry it unless they ask."))
            }
            Approval::Expired => (
                ApprovalRecord::Expired,
                refusal("The approval expired, or was for another call. Make the call again."),
            ),
            Approval::Nobody => (
                ApprovalRecord::Unavailable,
                refusal(&format!("There is nobody to ask, so the user must run this. {}", pending.reasons)),
            ),
            Approval::Later(token) => {
                (ApprovalRecord::Asked, Err(Answer::Question { text: pending.question.clone(), token }.into()))
            }
        };
        self.entry.record.approval = Some(record);
        result
    }
}
