//! Decides what may start. It starts no process and knows nothing of MCP.

mod context;
mod grammar;
mod guards;
mod judge;
mod lint;
mod matcher;
mod permit;
mod program;
mod reading;
mod rules;
mod ruling;
mod snapshot;
pub mod template;
mod trie;

pub use context::Context;
pub use judge::{Pending, Refusal, Verdict};
pub use permit::{Allowance, Gate, Launch, Permit};
pub use rules::describe;
pub use ruling::Ruling;
pub use snapshot::Snapshot;
