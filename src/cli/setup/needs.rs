//! What a client's settings depend on: the policy, and this machine.

use std::path::PathBuf;

use indexmap::IndexSet;

use crate::config::POLICY_NAMES;
use crate::host::{certificates, toolchains};
use crate::model::Mode;
use crate::policy::Snapshot;
use crate::workspace::{self, secrets};

/// What the server reads besides those of toolchains and certificates.
const VARIABLES: &str = "XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_CACHE_HOME XDG_RUNTIME_DIR \
    HTTPS_PROXY HTTP_PROXY ALL_PROXY NO_PROXY https_proxy http_proxy all_proxy no_proxy SSL_CERT_DIR \
    SSH_AUTH_SOCK GIT_SSH_COMMAND GIT_CONFIG_GLOBAL GNUPGHOME DBUS_SESSION_BUS_ADDRESS DISPLAY WAYLAND_DISPLAY \
    NETRC NVM_BIN LANG LC_ALL TZ";
/// A client's editor could undo the set-up through these, or have git run something outside the fence.
const CLIENT_FILES: [&str; 8] = [
    "/.mcp.json",
    "/.claude/",
    "/.codex/",
    "/.gemini/",
    "/opencode.json*",
    "/.opencode/",
    "/.git/config",
    "/.git/hooks/",
];

pub struct Needs {
    pub project: PathBuf,
    pub policy: PathBuf,
    pub binary: PathBuf,
    /// In gitignore's syntax, with no `!`.
    pub hidden: Vec<String>,
    pub protected: Vec<String>,
    pub variables: Vec<String>,
    /// Those of them that hold a credential.
    pub secret_variables: Vec<String>,
    pub has_file_tools: bool,
    /// Only then is the client told that it need not ask about each call.
    pub is_fenced: bool,
}

impl Needs {
    pub fn of(snapshot: &Snapshot, policy: PathBuf) -> std::io::Result<Self> {
        let project = crate::sys::fs::real_path(policy.parent().unwrap_or(&policy));
        let profile = &snapshot.base_context().profile;
        let in_project = |path: &PathBuf| {
            let inside = path.strip_prefix(&project).ok()?.to_str()?;
            Some(format!("/{inside}{}", if path.is_dir() { "/" } else { "" }))
        };
        let is_kept = |name: &String| !profile.hide.contains(&format!("!{name}"));
        let own = |patterns: &[String]| {
            Vec::from_iter(
                patterns
                    .iter()
                    .filter(|line| !line.starts_with(['!', '~']) && !line.starts_with("../"))
                    .cloned(),
            )
        };
        let mut hidden: IndexSet<_> = secrets::names_always_hidden()
            .into_iter()
            .filter(is_kept)
            .collect();
        hidden.extend(own(&profile.hide));
        // Those that are hidden for what they hold.
        let layout =
            workspace::preview(profile, crate::sandbox::landlock_abi()).unwrap_or_default();
        let mut known = ignore::gitignore::GitignoreBuilder::new(&project);
        hidden
            .iter()
            .for_each(|line| drop(known.add_line(None, line)));
        let known = known.build().map_err(std::io::Error::other)?;
        let is_new = |path: &&PathBuf| {
            path.starts_with(&project)
                && !known
                    .matched_path_or_any_parents(path, path.is_dir())
                    .is_ignore()
        };
        hidden.extend(layout.hidden.iter().filter(is_new).filter_map(in_project));

        let mut protected: IndexSet<_> =
            POLICY_NAMES.iter().map(|name| format!("/{name}")).collect();
        protected.extend(snapshot.layers.iter().filter_map(in_project));
        protected.extend(CLIENT_FILES.map(String::from));
        protected.extend(own(&profile.protect));

        let secret_variables = snapshot.credential_variables();
        let mut variables: IndexSet<_> = VARIABLES
            .split_whitespace()
            .chain(certificates::VARIABLES)
            .map(String::from)
            .collect();
        variables.extend(toolchains::variable_names(&profile.toolchains));
        variables.extend(snapshot.passed_variables());
        variables.extend(secret_variables.clone());
        Ok(Self {
            binary: std::env::current_exe()?,
            hidden: hidden.into_iter().collect(),
            protected: protected.into_iter().collect(),
            variables: variables.into_iter().collect(),
            secret_variables,
            has_file_tools: snapshot.has_file_tools(),
            is_fenced: snapshot.mode() != Mode::Off,
            project,
            policy,
        })
    }
}
