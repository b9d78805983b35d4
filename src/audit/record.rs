//! The audit log's format. These doc comments become `schemas/audit.schema.json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Changes, Level};

pub const AUDIT_VERSION: u32 = 1;

/// One line of the audit log. In a file, it also has `prev` and `hash`, which chain it to the line before.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event")]
#[schemars(title = "shellfence audit record")]
pub enum AuditRecord {
    #[serde(rename = "shell_start_audit")]
    Start(Box<StartRecord>),
    #[serde(rename = "shell_execution_audit")]
    Call(Box<CallRecord>),
    #[serde(rename = "shell_network_audit")]
    Network(NetworkRecord),
    #[serde(rename = "shell_credential_audit")]
    Credential(CredentialRecord),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ResultType {
    /// The command ran to its end, whatever its exit code.
    Success,
    #[default]
    Rejected,
    Timeout,
    OutputCap,
    ProcessError,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalRecord {
    /// The question went back to the client. The answer comes with a later call.
    Asked,
    Approved,
    Declined,
    /// The client cannot ask a person.
    Unavailable,
    Expired,
}

/// How far an approval reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalScopeRecord {
    /// The person approved this call alone.
    Once,
    /// The person approved this call, and later ones under the same rule and grants.
    Session,
    /// Nobody was asked, since an earlier approval for the session covers this call.
    Remembered,
}

/// A call whose first command is about to start. Its fields are those of the call's own record.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StartRecord {
    pub version: u32,
    pub id: String,
    pub timestamp: String,
    pub tool: String,
    pub argv: Vec<String>,
    pub directory: Option<String>,
    pub rule: Option<String>,
    pub policy_hash: String,
    pub client: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval_scope: Option<ApprovalScopeRecord>,
}

/// One call, once it has ended. It never holds output or input.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CallRecord {
    pub version: u32,
    /// The same as in the call's start record. A call that was refused has neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// When the call arrived, in RFC 3339.
    pub timestamp: String,
    pub tool: String,
    pub result_type: ResultType,
    /// The whole call with its operators, redacted.
    pub argv: Vec<String>,
    /// The start of a script as it was written, redacted, and without its here-documents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    pub directory: Option<String>,
    pub redirections: Vec<String>,
    /// The exit code, or minus the signal's number.
    pub return_code: Option<i32>,
    /// In seconds.
    pub duration: f64,
    pub stdin_bytes: u64,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    /// In seconds.
    pub timeout: Option<f64>,
    pub output_limit: Option<u64>,
    /// What decided the verdict.
    pub rule: Option<String>,
    pub policy_hash: String,
    /// Null where there is no sandbox to be had, and calls are refused.
    pub sandbox: Option<Level>,
    /// The name and version that the client gave.
    pub client: String,
    /// The name of the HTTP token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval_scope: Option<ApprovalScopeRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_id: Option<String>,
    /// The grants that the call asked the person for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<String>,
    /// The first 100 commands that a script started, itself or through a launcher, redacted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub started: Vec<Vec<String>>,
    /// The command that the policy refused, redacted. That may have been as it started.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The policy's own words for a refusal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What happened at the fence: limits reached, and connections or changes that were refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What the proxy connected to meanwhile for commands with the same grants, as HOST:PORT.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// What the call changed in the workspace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
}

/// A connection that the proxy refused.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NetworkRecord {
    pub version: u32,
    pub timestamp: String,
    pub host: String,
    pub port: u16,
    pub reason: String,
    /// The entry of `sandbox.network` that would open it. Null if none would.
    #[serde(default)]
    pub remedy: Option<String>,
}

/// One use of a credential or a key. It never holds the value.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CredentialRecord {
    pub version: u32,
    pub timestamp: String,
    pub credential: String,
    /// An HTTP method, a git service, or what was signed.
    pub action: String,
    /// A URL without its query, or the digest of what was signed.
    pub target: String,
}
