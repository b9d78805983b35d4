//! What can go wrong between a request and its answer.

use std::io;
use std::path::PathBuf;

use super::{
    FenceInfo, GlobError, NAMESPACE_ADVICE, OpenError, OsError, SetupError, SupervisorError,
};
use crate::model::text::{cause, quote};
use crate::model::{Failure, Outcome};
use crate::workspace::ViewError;

/// Why cells have no supervisor.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NoSupervisor {
    #[error("`sandbox.supervisor` is false")]
    SwitchedOff,
    #[error("this host has no Landlock")]
    NoLandlock,
    #[error("it needs Linux 5.14 or later")]
    OldKernel,
    #[error("the sysctl kernel.yama.ptrace_scope is above 1")]
    Yama,
    #[error("another program holds the seccomp listener, as on WSL2 with mirrored networking")]
    ListenerTaken,
    #[error("this host does not let it read a command's memory: {0}")]
    CannotRead(OsError),
}

/// Why no cell could be had.
#[derive(Debug, thiserror::Error)]
pub enum CellError {
    #[error(
        "this host has neither user namespaces ({0}) nor Landlock. MCP_SHELL_SANDBOX=off runs \
         commands without a sandbox"
    )]
    NoFence(SetupError),
    /// The host has just turned out to have none.
    #[error(transparent)]
    NoNamespaces(SetupError),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    View(#[from] ViewError),
    #[error(
        "`sandbox.network`, `listen`, credentials and HTTPS remotes need user namespaces. {NAMESPACE_ADVICE}; or grant \
         \"host\", which lifts the network fence"
    )]
    NetworkNeedsNamespaces,
    #[error(
        "`limits.processes` cannot bind root without a cgroup; run the server as an ordinary user \
         or in a delegated cgroup, or remove the limit"
    )]
    RootCannotBeLimited,
    #[error(
        "`limits.processes` ({0}) is used up, since without user namespaces or a cgroup it counts \
         this user's other processes too; raise it, or see `shellfence doctor`"
    )]
    ProcessLimitUsedUp(u64),
    #[error("the commands' home folder {} cannot be prepared: {}; remove it", quote(.0), cause(.1))]
    Home(PathBuf, io::Error),
    #[error("setting up a cgroup: {}", cause(.0))]
    Cgroup(io::Error),
    #[error("the server has run out of file descriptors; raise `ulimit -n`")]
    NoDescriptors,
    /// A helper ended before it had done anything.
    #[error("{}", cause(.0))]
    HelperLost(io::Error),
}

impl CellError {
    /// Whether something has changed, so that another try may work.
    pub(super) fn is_worth_retrying(&self) -> bool {
        matches!(
            self,
            Self::NoNamespaces(_)
                | Self::Setup(SetupError::Stale | SetupError::NoSupervisor(_))
                | Self::HelperLost(_)
        )
    }
}

impl From<io::Error> for CellError {
    fn from(error: io::Error) -> Self {
        if crate::sys::lacks_descriptors(&error) {
            Self::NoDescriptors
        } else {
            Self::HelperLost(error)
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("The sandbox cannot be set up, so the command did not start: {0}.")]
    Unavailable(#[from] CellError),
    #[error("The command's cell was killed as the command began.")]
    CellKilled,
    #[error("The call was stopped before the command started.")]
    Stopped,
    #[error("The directory {} is outside the sandbox. `sandbox.read` grants a folder.", quote(.0))]
    DirectoryOutside(PathBuf),
    #[error("The directory {} cannot be entered: {}.", quote(.0), .1)]
    CannotEnter(PathBuf, OsError),
    #[error("{} failed to start: {cause}.", quote(.name))]
    CannotStart {
        name: String,
        cause: OsError,
        fence: FenceInfo,
    },
    #[error("{cause}")]
    CannotOpen {
        cause: OpenError,
        errors: Vec<SupervisorError>,
        fence: FenceInfo,
    },
    #[error("{} {cause}", quote(.pattern))]
    CannotGlob { pattern: String, cause: GlobError },
}

impl Failure for SandboxError {
    fn outcome(&self) -> Outcome {
        match self {
            Self::CellKilled | Self::CannotStart { .. } => Outcome::ProcessError,
            Self::Stopped => Outcome::Cancelled,
            _ => Outcome::Rejected,
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::Unavailable(_) | Self::CellKilled | Self::Stopped => self.to_string(),
            Self::DirectoryOutside(_) => "The directory is outside the sandbox.".into(),
            Self::CannotEnter(_, cause) => format!("The directory cannot be entered: {cause}."),
            Self::CannotStart { cause, .. } => format!("The program failed to start: {cause}."),
            Self::CannotOpen { cause, .. } => format!("A file cannot be opened: {cause}."),
            Self::CannotGlob { .. } => "A glob cannot be expanded.".into(),
        }
    }
}
