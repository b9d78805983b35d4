//! What a command may touch, as plain data.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Egress, NetworkGrant, Registries, Remote};

/// The limit on processes where the policy sets none and the sandbox's can be counted alone.
pub const DEFAULT_PROCESSES: u64 = 2048;

// The order is from the strictest to the loosest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Never less than the policy says.
    #[default]
    Enforce,
    /// On a host with neither user namespaces nor a supervisor, keep only the fence around the
    /// workspace.
    Outer,
    /// No sandbox. Rules, guards, limits and the clean environment still apply.
    Off,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Profile {
    pub mode: Mode,
    pub wants_supervisor: bool,
    /// The supervisor sees reads too, so that a secret that is saved later is hidden as well.
    pub checks_reads: bool,
    pub workspace: PathBuf,
    pub workspace_writable: bool,
    pub read: Vec<PathBuf>,
    /// PATH folders and installations. The owner did not write these, so one that cannot be
    /// granted safely is left out.
    pub implied_read: Vec<PathBuf>,
    /// One that ends in `/` is made if it is missing.
    pub write: Vec<PathBuf>,
    /// Patterns, on top of the built-in ones.
    pub hide: Vec<String>,
    pub protect: Vec<String>,
    /// The keys whose values a hidden dotenv file shows.
    pub reveal: Vec<String>,
    pub hidden_paths: Vec<PathBuf>,
    pub protected_paths: Vec<PathBuf>,
    /// What any command of this policy may write. A link in there may have been planted.
    pub writable_by_any: Vec<PathBuf>,
    pub home: Option<Home>,
    /// The programs whose settings it gets from the owner.
    pub toolchains: Vec<String>,
    pub git_settings: GitSettings,
    /// A call may ask the person for more, so notes say how.
    pub takes_requests: bool,
    pub network: Egress,
    /// It downloads from these, with the owner's logins.
    pub registries: Vec<Registries>,
    /// A person has approved these.
    pub remotes: Vec<Remote>,
    pub listen: Vec<u16>,
    pub resources: Resources,
}

impl Profile {
    /// The same for two profiles under which commands can see and change the same of what undo covers.
    pub fn reach(&self) -> String {
        let paths = (&self.write, &self.hidden_paths, &self.protected_paths);
        let names = (&self.hide, &self.protect, &self.reveal);
        super::text::sha256(serde_json::json!([self.workspace_writable, paths, names]).to_string())
    }
}

/// A folder that lasts, and that commands see in place of the owner's home.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Home {
    /// Commands share a home only if these are the same, so that none can leave settings or code
    /// for one that has more rights.
    pub grants: Vec<String>,
    /// With 0 there is no such folder, and caches go to `/tmp`.
    pub max_bytes: u64,
}

/// How much of the owner's git settings a command gets. It never gets their credentials.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub enum GitSettings {
    #[default]
    None,
    WithoutIdentity,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub memory: Option<u64>,
    pub processes: Option<u64>,
}

/// The form of the fence that is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Namespaces, a mount view, Landlock and seccomp.
    Namespaces,
    /// Landlock and seccomp, without namespaces.
    Landlock,
    /// Landlock and seccomp around the workspace, with nothing hidden or protected inside it.
    Outer,
    Off,
}

impl Level {
    /// Whether `hide` and `protect` hold inside the workspace.
    pub fn masks_workspace(self) -> bool {
        matches!(self, Self::Namespaces | Self::Landlock)
    }

    pub fn is_landlock_only(self) -> bool {
        matches!(self, Self::Landlock | Self::Outer)
    }
}

impl Profile {
    /// As far as the policy goes. The host may still have no supervisor.
    pub fn is_supervised(&self) -> bool {
        self.wants_supervisor && self.mode != Mode::Off
    }

    pub fn has_host_network(&self) -> bool {
        self.network.grants.contains(&NetworkGrant::Host)
    }

    /// The folders that a command with this profile may write, as the owner named them.
    pub fn write_roots(&self) -> impl Iterator<Item = &PathBuf> {
        self.write
            .iter()
            .chain(self.workspace_writable.then_some(&self.workspace))
    }
}
