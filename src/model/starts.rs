//! How the programs that a command starts are judged.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What one process may start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Starts {
    /// Whatever no deny rule matches, as for a build or an interpreter.
    #[default]
    UnlessDenied,
    /// What gets a full verdict, as for a script or a launcher.
    IfAllowed,
    /// Programs with these names, and the same holds for those.
    Only(Vec<String>),
}

/// Why a program may not start, in words for the client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NotStarted(pub String);

/// What a program may start in its turn, if it may start itself.
pub type StartVerdict = Result<Starts, NotStarted>;

/// What a supervisor needs in order to let most programs start without asking.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NamesToJudge {
    /// The starts of the names that deny rules cover.
    pub denied: Arc<[String]>,
    /// The same for a full verdict. `None` if that can refuse any name.
    pub restricted: Option<Arc<[String]>>,
}

impl NamesToJudge {
    pub fn has(&self, name: &str, starts: &Starts) -> bool {
        let is_in = |list: &[String]| list.iter().any(|start| name.starts_with(start.as_str()));
        is_in(&self.denied)
            || (*starts == Starts::IfAllowed && self.restricted.as_deref().is_none_or(is_in))
    }
}
