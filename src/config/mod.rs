//! Parses and merges settings: defaults < presets < shared files < policy file < environment < flags.

mod credentials;
pub mod folders;
mod layer;
mod merge;
mod model;
mod presets;
pub mod shared;
mod source;
mod sources;
mod validate;
mod values;
mod walk;

pub use layer::{Layer, split_list, variable};
pub use merge::Merged;
pub use model::*;
pub use presets::Preset;
pub use shared::{PolicyFile, SharedFile};
pub use source::{ConfigError, Origin, Source, read_text};
pub use sources::{Loaded, POLICY_NAMES, Sources};
pub use values::{MAX_SAFE_INTEGER, Size, SizeOrZero, Span, Table, Words};
pub use walk::bound_size;

pub const TOKEN_VARIABLE: &str = "MCP_SHELL_HTTP_TOKEN";
/// The commands' PATH, unless the policy gives another.
pub const DEFAULT_PATH: [&str; 5] = ["/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"];
