//! The audit log: redacted JSON lines on what each call asked for, and on what came of it.

pub mod chain;
mod entry;
mod file;
mod record;

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

pub use self::entry::Entry;
pub use self::file::AuditError;
use self::file::AuditFile;
pub use self::record::{
    AUDIT_VERSION, ApprovalRecord, ApprovalScopeRecord, AuditRecord, CallRecord, CredentialRecord,
    NetworkRecord, ResultType, StartRecord,
};
use crate::model::text;
use crate::policy::Snapshot;
use crate::proxy::Event;
use crate::sys::stderr::Stderr;
use crate::sys::sync::Lock;

#[derive(Debug)]
pub struct AuditLog {
    file: Mutex<Option<AuditFile>>,
    /// Takes what reaches no file. A terminal has no use for records, and gives none.
    stderr: Option<Arc<Stderr>>,
}

impl AuditLog {
    pub fn new(stderr: Option<Arc<Stderr>>) -> Self {
        Self {
            file: Mutex::default(),
            stderr,
        }
    }

    /// Switches to the snapshot's file, reopens it if it was rotated, and checks that it takes
    /// writes.
    pub fn ensure_writable(&self, snapshot: &Snapshot) -> Result<(), AuditError> {
        let mut slot = self.file.locked();
        match snapshot.audit_file() {
            Some(path) => {
                AuditFile::ensure_open(&mut slot, path, snapshot.audit_bytes(), &snapshot.writable)
            }
            None => {
                *slot = None;
                Ok(())
            }
        }
    }

    /// If this fails, the call must not start.
    pub fn start(&self, record: StartRecord) -> Result<(), AuditError> {
        self.write(&AuditRecord::Start(record.into()))
    }

    pub fn end(&self, record: CallRecord) {
        self.write_or_keep(&AuditRecord::Call(record.into()));
    }

    pub fn note(&self, event: Event) {
        self.write_or_keep(&match event {
            Event::Refused(refusal) => AuditRecord::Network(NetworkRecord {
                version: AUDIT_VERSION,
                timestamp: now(),
                host: refusal.host.clone(),
                port: refusal.port,
                reason: refusal.reason.to_string(),
                remedy: refusal.remedy(),
            }),
            Event::Used(used) => AuditRecord::Credential(CredentialRecord {
                version: AUDIT_VERSION,
                timestamp: now(),
                credential: used.credential.clone(),
                action: used.action.clone(),
                target: crate::model::redact::redact_text(&used.target).into(),
            }),
        });
    }

    /// The file keeps what it could not write, and later calls are refused until it can.
    fn write_or_keep(&self, record: &AuditRecord) {
        if let Err(error) = self.write(record) {
            tracing::debug!("{error}");
        }
    }

    fn write(&self, record: &AuditRecord) -> Result<(), AuditError> {
        let line = to_line(record);
        let appended = self.file.locked().as_mut().map(|file| file.append(&line));
        if let (None | Some(Err(_)), Some(stderr)) = (&appended, &self.stderr) {
            match record {
                AuditRecord::Call(_) => stderr.write_when_idle(&line),
                _ => stderr.write(&line),
            }
        }
        appended.unwrap_or(Ok(()))
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

/// JSON lets through characters that a terminal would act on, so those are escaped too.
fn to_line(record: &AuditRecord) -> String {
    let json = serde_json::to_string(record).expect("a record holds only text and numbers");
    if json.bytes().all(|byte| byte < 0x7f) {
        return json + "\n";
    }
    let mut line = String::new();
    for character in json.chars() {
        if text::is_invisible(character) {
            line.extend(
                character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            );
        } else {
            line.push(character);
        }
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_holds_nothing_that_a_terminal_acts_on_and_reads_back_the_same() {
        let word = "é\u{7f}\u{9b}\u{202e}\u{e0041}\n";
        let line = to_line(&AuditRecord::Call(Box::new(CallRecord {
            argv: vec![word.into()],
            ..CallRecord::default()
        })));
        assert!(!line.trim_end().contains(text::is_invisible), "{line}");
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&line).unwrap()["argv"][0],
            word
        );
    }
}
