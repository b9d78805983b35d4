//! A call's record while it is being filled in.

use std::time::Instant;

use super::{AUDIT_VERSION, CallRecord, ResultType, StartRecord, now};
use crate::model::plan::{Plan, Redirect};
use crate::model::redact::{redact_argv, redact_path, redact_script, redact_text};
use crate::model::{Changes, Level, Outcome, Status, text};
use crate::policy::{Permit, Refusal};

const MAX_NAME_BYTES: usize = 128;
const MAX_REDIRECTIONS: usize = 64;

#[derive(Debug)]
pub struct Entry {
    pub record: CallRecord,
    /// When the request arrived.
    pub received: Instant,
}

/// A client chose the names, as it chose the arguments.
fn redact_changes(mut changes: Changes) -> Changes {
    for paths in [
        &mut changes.created,
        &mut changes.modified,
        &mut changes.deleted,
    ] {
        *paths = redact_argv(paths);
    }
    changes
}

impl Entry {
    pub fn new(tool: &str, client: &str, caller: Option<&str>, policy_hash: &str) -> Self {
        let record = CallRecord {
            version: AUDIT_VERSION,
            timestamp: now(),
            tool: text::clip(tool, MAX_NAME_BYTES).into(),
            client: text::clip(client, MAX_NAME_BYTES).into(),
            caller: caller.map(String::from),
            policy_hash: policy_hash.into(),
            ..CallRecord::default()
        };
        Self {
            record,
            received: Instant::now(),
        }
    }

    pub fn note_plan(&mut self, plan: &Plan) {
        let show = |redirect: &Redirect| {
            let whole = format!(
                "{} {}",
                redirect.operator(),
                redact_path(redirect.path().unwrap_or_default())
            );
            text::clip(whole.trim_end(), 512).into_owned()
        };
        let redirects = plan.stages().flat_map(|stage| &stage.redirects);
        self.record.argv = redact_argv(&plan.words());
        self.record.line = plan
            .stages()
            .find_map(|stage| stage.script.as_deref())
            .map(redact_script);
        self.record.directory = Some(redact_path(&text::clip(
            &plan.directory.to_string_lossy(),
            4096,
        )));
        self.record.redirections = redirects.take(MAX_REDIRECTIONS).map(show).collect();
        self.record.requests = plan
            .requests
            .iter()
            .map(|request| redact_text(&request.to_string()).into())
            .collect();
        self.record.stdin_bytes = plan.stdin.as_ref().map_or(0, |stdin| stdin.len() as u64);
    }

    pub fn note_permit(&mut self, permit: &Permit) {
        self.record.rule = Some(permit.deciding_rule().into());
        self.record.timeout = permit.limits().timeout.map(|timeout| timeout.as_secs_f64());
        self.record.output_limit = Some(permit.limits().output as u64);
    }

    pub fn note_refusal(&mut self, refusal: &Refusal) {
        self.record.rule = refusal.rule().map(String::from);
        self.record.refused = redact_argv(refusal.argv());
        self.record.reason = refusal.reason().map(|reason| redact_text(reason).into());
    }

    /// Gives the call the id that ties its two records together.
    pub fn start_record(&mut self) -> StartRecord {
        let record = &mut self.record;
        StartRecord {
            version: record.version,
            id: record.id.insert(crate::sys::random_id()).clone(),
            timestamp: record.timestamp.clone(),
            tool: record.tool.clone(),
            argv: record.argv.clone(),
            directory: record.directory.clone(),
            rule: record.rule.clone(),
            policy_hash: record.policy_hash.clone(),
            client: record.client.clone(),
            caller: record.caller.clone(),
            approval: record.approval,
            approval_scope: record.approval_scope,
        }
    }

    /// `output_bytes` is what each stream came to.
    pub fn finish(
        self,
        status: &Status,
        output_bytes: [u64; 2],
        sandbox: Option<Level>,
    ) -> CallRecord {
        let result_type = match status.outcome {
            Outcome::Exited | Outcome::Running => ResultType::Success,
            Outcome::Rejected => ResultType::Rejected,
            Outcome::Timeout => ResultType::Timeout,
            Outcome::OutputCap => ResultType::OutputCap,
            Outcome::ProcessError => ResultType::ProcessError,
            Outcome::Cancelled => ResultType::Cancelled,
        };
        let [stdout_bytes, stderr_bytes] = output_bytes;
        CallRecord {
            result_type,
            return_code: status.exit_code.or(status.signal.map(|signal| -signal)),
            duration: self.received.elapsed().as_micros() as f64 / 1e6,
            stdout_bytes,
            stderr_bytes,
            sandbox,
            error: status.summary.clone(),
            notes: status
                .incidents
                .iter()
                .map(|note| redact_text(note).into())
                .collect(),
            changes: status.changes.as_deref().cloned().map(redact_changes),
            hosts: Vec::from_iter(
                status
                    .reached
                    .iter()
                    .cloned()
                    .collect::<indexmap::IndexSet<_>>(),
            ),
            started: status
                .started
                .iter()
                .map(|argv| redact_argv(argv))
                .collect(),
            refused: [self.record.refused, redact_argv(&status.refused)].concat(),
            ..self.record
        }
    }
}
