//! Plain data that every other module shares. Nothing here touches the operating system.

mod capture;
mod changes;
mod credential;
mod file_task;
pub mod kernel_paths;
mod masker;
mod network;
pub mod paths;
mod pattern;
pub mod plan;
mod profile;
pub mod redact;
mod remote;
pub mod script;
mod starts;
mod status;
pub mod text;

pub use capture::Capture;
pub use changes::{Changes, Retention};
pub use credential::{
    Credential, CredentialSource, CredentialValue, Registries, Secret, placeholder,
};
pub use file_task::FileTask;
pub use masker::Masker;
pub use network::{Egress, NetworkGrant};
pub use pattern::{
    PathPatternError, Pattern, PatternError, check_path_pattern, is_glob, is_outside,
};
pub use profile::{DEFAULT_PROCESSES, GitSettings, Home, Level, Mode, Profile, Resources};
pub use remote::{Remote, SshAddress, Transport};
pub use starts::{NamesToJudge, NotStarted, StartVerdict, Starts};
pub use status::{Failure, Outcome, Status};

/// The names of the built-in tools.
pub const EXECUTE: &str = "shell_execute";
pub const JOB: &str = "shell_job";
pub const FILE_READ: &str = "file_read";
pub const FILE_WRITE: &str = "file_write";
pub const FILE_EDIT: &str = "file_edit";
pub const FILE_CHANGES: &str = "file_changes";
