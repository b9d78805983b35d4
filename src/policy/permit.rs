//! Leave to run a plan. Only this module's parent can make one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Context;
use crate::config::{OnOutputLimit, Rate};
use crate::plan::Plan;

#[derive(Debug)]
pub struct Permit {
    pub(super) plan: Plan,
    /// One list for each step, with one entry for each stage.
    pub(super) launches: Vec<Vec<Launch>>,
    /// For steps that have no stage.
    pub(super) base: Arc<Context>,
    pub(super) allowance: Allowance,
    pub(super) rule: String,
}

/// The file that was judged, and the surroundings that it runs in.
#[derive(Clone, Debug)]
pub struct Launch {
    pub program: PathBuf,
    pub context: Arc<Context>,
}

/// The limits of one call.
#[derive(Clone, Debug)]
pub struct Allowance {
    pub timeout: Option<Duration>,
    pub hand_off: Option<Duration>,
    pub output: usize,
    pub on_output_limit: OnOutputLimit,
    pub reply: Option<usize>,
    pub gate: Gate,
}

/// Calls with one `name` share its slots and its rate window.
#[derive(Clone, Debug)]
pub struct Gate {
    pub name: String,
    pub concurrency: u64,
    /// Whether a call past `concurrency` waits its turn. Otherwise it is refused.
    pub queues: bool,
    pub rate: Option<Rate>,
    /// Background calls have slots of their own, so that idle servers cannot starve other calls.
    pub background: bool,
}

impl Permit {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn launches(&self) -> &[Vec<Launch>] {
        &self.launches
    }

    pub fn base(&self) -> &Arc<Context> {
        &self.base
    }

    pub fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    pub fn deciding_rule(&self) -> &str {
        &self.rule
    }
}
