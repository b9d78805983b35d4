//! Decides what may start. It is pure: all that it knows of the machine comes through `Facts`.
//!
//! `Snapshot::judge_command` is the primitive, and `Snapshot::judge` applies it to a whole call.

mod command;
mod context;
mod explanation;
mod facts;
mod grammar;
mod guards;
mod judge;
mod limits;
mod lint;
mod matcher;
mod nearest;
mod permit;
mod question;
mod reach;
mod reading;
mod refusal;
mod requests;
mod rules;
mod settings;
mod snapshot;
mod stage;
mod starts;
pub mod template;
#[cfg(test)]
mod tests;
mod trie;
mod version;

pub use command::CommandVerdict;
pub use context::Context;
pub use facts::{Facts, Installation, Reach};
pub use judge::Verdict;
pub use limits::{CallLimits, Quota, Timeouts};
pub use permit::{Executable, Permit};
pub use question::{ApprovalScope, Question};
pub use refusal::Refusal;
pub use rules::{Offer, describe_rule};
pub use snapshot::{Inputs, Snapshot};
pub use stage::JudgedCommand;
pub use starts::Settled;
