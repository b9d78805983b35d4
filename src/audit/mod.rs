//! One redacted JSON line for every call.

mod file;
mod log;
mod record;
mod redact;

use std::time::{Instant, SystemTime};

pub use self::file::ensure_writable;
pub use self::log::{flush, init, start_writer};
pub use self::record::{AUDIT_VERSION, ApprovalRecord, CallRecord, NetworkRecord, Record, ResultType};
pub use self::redact::{is_secret_name, redact_argv, redact_text};
use crate::engine::{Capture, Ending, Outcome};
use crate::plan::{Plan, Redirect};
use crate::policy::{Permit, Snapshot};
use crate::sandbox::Level;
use crate::text;

const TARGET: &str = "shell_execution_audit";

/// A call's record while it is being filled in.
#[derive(Clone, Debug)]
pub struct Entry {
    pub record: CallRecord,
    started: Instant,
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

impl Entry {
    pub fn begin(tool: &str, client: &str, caller: Option<&str>, snapshot: &Snapshot) -> Self {
        let record = CallRecord {
            version: AUDIT_VERSION,
            timestamp: now(),
            tool: text::clip(tool, 128).into(),
            client: text::clip(client, 128).into(),
            caller: caller.map(String::from),
            policy_hash: snapshot.hash.clone(),
            ..CallRecord::default()
        };
        Self { record, started: Instant::now() }
    }

    pub fn note_plan(&mut self, plan: &Plan) {
        let redirects = plan.stages().flat_map(|stage| &stage.redirects).take(64);
        let show = |redirect: &Redirect| format!("{} {}", redirect.operator(), redirect.path().unwrap_or_default());
        self.record.argv = redact_argv(&plan.words());
        self.record.directory = Some(text::clip(&plan.directory.to_string_lossy(), 4096).into());
        self.record.redirections =
            redirects.map(|each| redact_text(&text::clip(show(each).trim_end(), 512)).into()).collect();
        self.record.stdin_bytes = plan.stdin.as_ref().map_or(0, |stdin| stdin.len() as u64);
    }

    pub fn note_permit(&mut self, permit: &Permit) {
        self.record.rule = Some(permit.deciding_rule().into());
        self.record.timeout = permit.allowance().timeout.map(|timeout| timeout.as_secs_f64());
        self.record.output_limit = Some(permit.allowance().output as u64);
    }

    pub fn finish(self, ending: &Ending, output: &[Capture; 2], sandbox: Option<Level>) {
        let result_type = match ending.outcome {
            Outcome::Exited | Outcome::Running => ResultType::Success,
            Outcome::Rejected => ResultType::Rejected,
            Outcome::Timeout => ResultType::Timeout,
            Outcome::OutputCap => ResultType::OutputCap,
            Outcome::ProcessError => ResultType::ProcessError,
            Outcome::Cancelled => ResultType::Cancelled,
        };
        emit(&Record::Call(Box::new(CallRecord {
            result_type,
            return_code: ending.exit_code.or(ending.signal.map(|signal| -signal)),
            duration: self.started.elapsed().as_micros() as f64 / 1e6,
            stdout_bytes: output[0].total(),
            stderr_bytes: output[1].total(),
            sandbox,
            error: ending.error.as_deref().map(summary),
            notes: ending.incidents.clone(),
            ..self.record
        })));
    }
}

/// An error's first sentence, without the words of the client's that it quotes: `argv` has those, redacted.
fn summary(error: &str) -> String {
    let unquoted = error.split('`').step_by(2).collect::<Vec<_>>().join("…");
    text::clip(unquoted.split_inclusive(". ").next().unwrap_or_default().trim_end(), 200).into()
}

pub fn network_refusal(host: &str, port: u16, reason: &str) {
    emit(&Record::Network(NetworkRecord {
        version: AUDIT_VERSION,
        timestamp: now(),
        host: host.into(),
        port,
        reason: reason.into(),
    }));
}

fn emit(record: &Record) {
    let mut line = serde_json::to_string(record).unwrap_or_default();
    // JSON lets through characters that a terminal would act on.
    if !line.bytes().all(|byte| byte < 0x7f) {
        line = line.chars().fold(String::new(), |mut safe, character| {
            match text::is_invisible(character) {
                true => safe.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
                false => safe.push(character),
            }
            safe
        });
    }
    tracing::info!(target: TARGET, "{line}");
}
