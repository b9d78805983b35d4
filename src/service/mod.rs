//! The story of a call, from request to reply. MCP and the terminal both come through
//! `Service::call`.

mod approval;
mod caller;
mod delivery;
mod error;
mod follow_up;
mod lifecycle;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::approval::Approval;
use self::approval::SessionApprovals;
pub use self::caller::{Caller, Identity};
pub use self::error::CallError;
use crate::audit::{AuditLog, Entry};
use crate::changes::Recorder;
use crate::engine::{Backlog, Quotas, SparePipes};
use crate::jobs::{Job, Jobs, Owner};
use crate::model::plan::Plan;
use crate::model::redact::redact_argv;
use crate::model::{Capture, EXECUTE, FILE_CHANGES, JOB, Outcome, Status, text};
use crate::policy::{Permit, Snapshot, Verdict};
use crate::reply::Reply;
use crate::sandbox::Sandbox;
use crate::sys::sync::{Lock, blocking_if_large};
use crate::tools;

use crate::trust::LivePolicy;

/// Calls of every kind that may be under way at once, waiting ones included.
const MAX_CALLS: usize = 4096;

#[derive(Debug)]
pub struct Service {
    pub policy: Arc<LivePolicy>,
    pub sandbox: Arc<Sandbox>,
    pub jobs: Jobs,
    audit: Arc<AuditLog>,
    quotas: Quotas,
    recorder: Arc<Recorder>,
    spare_pipes: Arc<SparePipes>,
    /// File tools run one at a time and in order, since clients send several edits of a file at once.
    file_turn: tokio::sync::Mutex<()>,
    has_told_of_supervisor: AtomicBool,
    session_approvals: SessionApprovals,
    /// By the caller's name.
    backlogs: Mutex<HashMap<Option<String>, Arc<Backlog>>>,
    /// Cancelled when the server stops, which stops every command.
    stopping: CancellationToken,
    requests: TaskTracker,
    /// Calls that go on after their reply.
    detached: TaskTracker,
}

pub enum Response {
    Reply(Reply),
    /// For a terminal: a reply without output, and the output as bytes.
    Raw(Reply, [Capture; 2]),
    Task(Job),
    /// The client must put this to a person, and call again with the answer and the token.
    Question {
        text: String,
        token: String,
    },
    /// MCP has an error of its own for this.
    UnknownTool(CallError),
}

/// One call on its way through.
struct Call<'a, C> {
    tool: &'a str,
    caller: &'a C,
    snapshot: Arc<Snapshot>,
    entry: Entry,
    /// Expanding globs can be slow, and counts towards the call's timeout.
    planning_time: Duration,
}

impl Service {
    pub async fn call(
        self: &Arc<Self>,
        tool: &str,
        arguments: Map<String, Value>,
        caller: &impl Caller,
    ) -> Response {
        let _under_way = self.requests.token();
        let mut call = Call::new(tool, caller, self.policy.current());
        if tool == JOB && tools::lists_job(&call.snapshot) {
            return self.with_notices(self.follow_up(call, arguments).await);
        }
        if tool == FILE_CHANGES && tools::is_file_tool(&call.snapshot, tool) {
            return self.with_notices(self.file_changes(call, arguments).await);
        }
        let admitted = async {
            self.check_fit_to_serve(&call.snapshot)?;
            let plan = self.plan(&mut call, arguments).await?;
            let permit = self.authorize(&mut call, plan).await?;
            let admission = self
                .quotas
                .admit(&permit.limits().quota, permit.plan().weight())?;
            Ok((permit, admission))
        };
        let response = match admitted.await {
            Ok((permit, admission)) if permit.plan().has_terminal => {
                let snapshot = call.snapshot.clone();
                let started = self.deliver(call, permit, admission).await;
                self.with_greeting(started, caller, &snapshot).await
            }
            Ok((permit, admission)) => self.deliver(call, permit, admission).await,
            Err(error) => self.turn_away(call, error),
        };
        self.with_notices(response)
    }

    fn check_fit_to_serve(&self, snapshot: &Snapshot) -> Result<(), CallError> {
        if self.requests.len() > MAX_CALLS {
            return Err(CallError::Overloaded);
        }
        Ok(self.audit.ensure_writable(snapshot)?)
    }

    async fn plan(
        &self,
        call: &mut Call<'_, impl Caller>,
        arguments: Map<String, Value>,
    ) -> Result<Plan, CallError> {
        let snapshot = call.snapshot.clone();
        let plan = if let Some(template) = snapshot.templates.get(call.tool).cloned() {
            let size = arguments.values().map(size_of).sum();
            blocking_if_large(size, move || snapshot.plan_tool_call(&template, arguments)).await?
        } else if tools::is_file_tool(&snapshot, call.tool) {
            tools::file::plan(call.tool, arguments, &snapshot)?
        } else if call.tool == EXECUTE && tools::lists_execute(&snapshot) {
            let words = tools::execute::rough_words(&arguments);
            let planning = async {
                tools::execute::Arguments::decode(arguments)?
                    .into_plan(&snapshot, Some(&self.sandbox))
                    .await
            };
            let planned = self
                .unless_stopped(call.caller, planning)
                .await
                .and_then(|plan| Ok(plan?));
            planned.inspect_err(|_| call.entry.record.argv = redact_argv(&words))?
        } else {
            let listed = tools::listings(&snapshot)
                .into_iter()
                .map(|listing| listing.name);
            return Err(CallError::UnknownTool {
                name: call.tool.into(),
                listed: listed.collect(),
            });
        };
        call.entry.note_plan(&plan);
        call.planning_time = call.entry.received.elapsed();
        Ok(plan)
    }

    async fn authorize(
        &self,
        call: &mut Call<'_, impl Caller>,
        mut plan: Plan,
    ) -> Result<Permit, CallError> {
        let profile = &call.snapshot.base_context().profile;
        if !self.sandbox.has_tried_supervisor() && call.snapshot.relies_on_supervisor(&plan) {
            // A call that then cannot start says why.
            let _ = self
                .unless_stopped(call.caller, self.sandbox.warm(profile))
                .await?;
        }
        plan.lacks_supervisor = self.sandbox.supervisor_fault(profile).is_some();
        let permit = match call.judge(plan).await? {
            Verdict::Allow(permit) => permit,
            Verdict::Ask(question) => self.approve(call, question).await?,
            Verdict::Deny(refusal) => return Err(refusal.into()),
        };
        call.entry.note_permit(&permit);
        Ok(permit)
    }

    async fn unless_stopped<T>(
        &self,
        caller: &impl Caller,
        work: impl Future<Output = T>,
    ) -> Result<T, CallError> {
        let done = self
            .stopping
            .run_until_cancelled(caller.cancellation().run_until_cancelled(work))
            .await;
        done.flatten().ok_or(CallError::Cancelled)
    }

    fn turn_away(&self, mut call: Call<impl Caller>, error: CallError) -> Response {
        if let CallError::Refused(refusal) = &error {
            call.entry.note_refusal(refusal);
        }
        let status = Status::failed(&error);
        self.record_end(call.entry, &call.snapshot, &status, [0; 2]);
        match error {
            CallError::AwaitsAnswer { text, token } => Response::Question { text, token },
            CallError::UnknownTool { .. } => Response::UnknownTool(error),
            _ => Response::Reply(status.into()),
        }
    }

    fn record_end(
        &self,
        entry: Entry,
        snapshot: &Snapshot,
        status: &Status,
        output_bytes: [u64; 2],
    ) {
        let record = entry.finish(
            status,
            output_bytes,
            self.sandbox.level(&snapshot.base_context().profile),
        );
        tracing::debug!(
            "{}: {} after {:.3}s, exit code {:?}",
            describe(&record.tool, &record.argv),
            text::name_of(&status.outcome),
            record.duration,
            record.return_code,
        );
        self.audit.end(record);
    }

    /// Tells the client when the policy file is not the policy in force.
    fn with_notices(&self, mut response: Response) -> Response {
        if let Response::Reply(reply) | Response::Raw(reply, _) = &mut response {
            reply
                .notes
                .extend(self.policy.reload_error().map(|error| error.to_string()));
            // A file that was never trusted explains only refusals, and may not be meant for us.
            let withheld = self
                .policy
                .withheld()
                .filter(|withheld| !withheld.is_ignored() || reply.outcome == Outcome::Rejected);
            reply
                .notes
                .extend(withheld.map(|withheld| withheld.to_string()));
        }
        response
    }

    pub fn owner(&self, identity: &Identity) -> Owner {
        Owner {
            workspace: self.policy.current().workspace.clone(),
            caller: identity.name.clone().unwrap_or_default(),
        }
    }

    /// A transport charges this with each reply, until the caller has read it.
    pub fn backlog(&self, caller: &Option<String>) -> Arc<Backlog> {
        self.backlogs
            .locked()
            .entry(caller.clone())
            .or_default()
            .clone()
    }
}

impl<'a, C: Caller> Call<'a, C> {
    fn new(tool: &'a str, caller: &'a C, snapshot: Arc<Snapshot>) -> Self {
        let Identity { client, name } = caller.identity();
        let entry = Entry::new(tool, client, name.as_deref(), &snapshot.hash);
        Self {
            tool,
            caller,
            snapshot,
            entry,
            planning_time: Duration::ZERO,
        }
    }

    async fn judge(&self, plan: Plan) -> Result<Verdict, CallError> {
        let snapshot = self.snapshot.clone();
        let verdict = match self.snapshot.templates.get(self.tool) {
            Some(template) => snapshot.judge_template(template, plan),
            None if self.tool == EXECUTE => {
                blocking_if_large(plan.argv_bytes(), move || snapshot.judge(plan)).await
            }
            None if tools::is_file_tool(&snapshot, self.tool) => snapshot.judge_file_task(plan),
            None => return Err(CallError::ToolRemoved(self.tool.into())),
        };
        tracing::debug!(
            "{}: the verdict is {}",
            describe(self.tool, &self.entry.record.argv),
            verdict.decision().name()
        );
        Ok(verdict)
    }
}

/// A call in a line of the debug log. `argv` is redacted.
fn describe(tool: &str, argv: &[String]) -> String {
    text::clip(&format!("{tool} {}", text::show_argv(argv)), 200).into()
}

/// Roughly how many bytes of text a client's value holds.
fn size_of(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.len() + items.iter().map(size_of).sum::<usize>(),
        _ => 0,
    }
}
