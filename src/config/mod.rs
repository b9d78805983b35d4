//! Reads settings: defaults < presets < policy file < environment < flags.

mod layer;
mod merge;
mod model;
mod network;
mod presets;
mod source;
mod sources;
pub mod trust;
mod validate;
mod values;
mod walk;

pub use layer::{Layer, split_list, variable};
pub use merge::Merged;
pub use model::*;
pub use network::NetworkGrant;
pub use presets::Preset;
pub use source::{ConfigError, Origin, Source, read_text};
pub use sources::{Loaded, POLICY_NAMES, Sources, Untrusted};
pub use values::{MAX_SAFE_INTEGER, Pattern, Size, Span, Table, Words};
pub use walk::bound_size;

pub const TOKEN_VARIABLE: &str = "MCP_SHELL_HTTP_TOKEN";

pub mod defaults {
    use std::num::NonZeroU64;
    use std::time::Duration;

    use super::{Rate, Size, Span};

    pub const PATH: [&str; 5] = ["/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"];
    pub const TIMEOUT: Span = Span(Duration::from_secs(30));
    pub const MAX_TIMEOUT: Span = Span(Duration::from_mins(5));
    pub const JOB_TIMEOUT: Span = Span(Duration::from_hours(1));
    pub const OUTPUT: Size = Size(1 << 20);
    pub const CONCURRENCY: u64 = 64;
    pub const PROCESSES: u64 = 2048;
    pub const TOOL_CONCURRENCY: u64 = 1;
    pub const TOOL_RATE: Rate = Rate { count: NonZeroU64::new(60).unwrap(), window: Span(Duration::from_mins(1)) };
}
