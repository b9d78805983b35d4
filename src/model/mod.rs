//! Plain data that every other module shares. Nothing here touches the operating system.

mod capture;
mod changes;
mod masker;
mod network;
pub mod paths;
mod pattern;
pub mod plan;
mod profile;
pub mod redact;
mod status;
pub mod text;

pub use capture::Capture;
pub use changes::{Changes, Retention};
pub use masker::Masker;
pub use network::NetworkGrant;
pub use pattern::{
    PathPatternError, Pattern, PatternError, check_path_pattern, is_glob, is_outside,
};
pub use profile::{DEFAULT_PROCESSES, GitSettings, Level, Mode, Profile, Resources};
pub use status::{Failure, Outcome, Status};

/// The names of the built-in tools.
pub const EXECUTE: &str = "shell_execute";
pub const JOB: &str = "shell_job";
