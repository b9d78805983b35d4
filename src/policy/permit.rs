//! Proof that the policy allowed a plan.

use std::path::PathBuf;
use std::sync::Arc;

use super::{CallLimits, Context, Settled};
use crate::model::Starts;
use crate::model::plan::Plan;

/// Only the policy can make one, and the engine runs nothing else.
#[derive(Debug)]
pub struct Permit {
    pub(super) plan: Plan,
    /// One list for each step, with one entry for each stage.
    pub(super) executables: Vec<Vec<Executable>>,
    /// For steps that have no stage.
    pub(super) base: Arc<Context>,
    pub(super) limits: CallLimits,
    pub(super) rule: String,
}

/// The file that was judged, and the surroundings that it runs in.
#[derive(Clone, Debug)]
pub struct Executable {
    pub path: PathBuf,
    pub context: Arc<Context>,
    /// It is git, and runs only if a person approves its download.
    pub is_approved_fetch: bool,
    /// It is no script, and no launcher.
    pub is_one_command: bool,
    /// It starts something with `&`, which will probably become a job.
    pub is_likely_to_linger: bool,
    pub starts: Starts,
    pub settled: Arc<Settled>,
}

impl Executable {
    /// For a program that no rule has a say over.
    pub(super) fn plain(path: PathBuf, context: Arc<Context>) -> Self {
        Self {
            path,
            context,
            is_approved_fetch: false,
            is_one_command: true,
            is_likely_to_linger: false,
            starts: Starts::UnlessDenied,
            settled: Arc::default(),
        }
    }
}

impl Permit {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn executables(&self) -> &[Vec<Executable>] {
        &self.executables
    }

    pub fn contexts(&self) -> impl Iterator<Item = &Context> {
        self.executables
            .iter()
            .flatten()
            .map(|executable| &*executable.context)
    }

    pub fn base(&self) -> &Arc<Context> {
        &self.base
    }

    pub fn limits(&self) -> &CallLimits {
        &self.limits
    }

    pub fn deciding_rule(&self) -> &str {
        &self.rule
    }
}
