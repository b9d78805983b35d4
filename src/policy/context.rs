//! The surroundings that one command gets: its sandbox profile and its environment.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexSet;

use super::settings::Settings;
use super::{Installation, Snapshot};
use crate::model::redact::is_secret_name;
use crate::model::{GitSettings, Profile};

/// Shorter values, such as "1" or "true", would be masked all over ordinary output.
const MIN_SECRET_BYTES: usize = 6;
const GIT_IDENTITY: [&str; 5] = [
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
    "EMAIL",
];

#[derive(Debug)]
pub struct Context {
    pub profile: Arc<Profile>,
    pub env: BTreeMap<OsString, OsString>,
    pub path: Vec<PathBuf>,
    /// Variables that a call may set with `NAME=value`.
    pub settable: BTreeSet<String>,
    /// Values to mask in output.
    pub secrets: Vec<Vec<u8>>,
}

fn sorted(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup();
    paths
}

/// A folder whose name holds the separator cannot be written in PATH, and is left out.
fn path_variable(folders: &[PathBuf]) -> OsString {
    let names = folders.iter().map(|folder| folder.as_os_str());
    let names: Vec<_> = names
        .filter(|name| !name.as_bytes().contains(&b':'))
        .collect();
    names.join(OsStr::new(":"))
}

fn secret_values(env: &BTreeMap<OsString, OsString>) -> Vec<Vec<u8>> {
    let secret = env
        .iter()
        .filter(|(name, _)| is_secret_name(&name.to_string_lossy()));
    let values = secret.map(|(_, value)| value.as_bytes());
    values
        .filter(|value| value.len() >= MIN_SECRET_BYTES)
        .map(Vec::from)
        .collect()
}

impl Snapshot {
    pub(super) fn build_context(&self, settings: Settings, mut installed: Installation) -> Context {
        self.facts
            .add_toolchains(&mut installed, &settings.toolchains, &self.writable);

        let mut env: BTreeMap<OsString, OsString> = installed.env.into_iter().collect();
        for name in &settings.pass {
            env.extend(self.facts.variable(name).map(|value| (name.into(), value)));
        }
        env.extend(
            settings
                .set
                .iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        let secrets = secret_values(&env);
        for name in GIT_IDENTITY.iter().filter(|_| settings.git_identity) {
            if let Some(value) = self.facts.variable(name) {
                env.entry(name.into()).or_insert(value);
            }
        }
        let git_settings = match (settings.git_identity, settings.may_run_git) {
            (true, _) => GitSettings::All,
            (false, true) => GitSettings::WithoutIdentity,
            (false, false) => GitSettings::None,
        };

        let passes_path = env.contains_key(&OsString::from("PATH"));
        let main_path = if passes_path {
            self.facts.server_path()
        } else {
            settings.path.clone()
        };
        let folders = settings
            .extra_path
            .iter()
            .cloned()
            .chain(installed.path)
            .chain(main_path);
        let path: Vec<_> = folders.collect::<IndexSet<_>>().into_iter().collect();
        env.insert("PATH".into(), path_variable(&path));
        installed.read.extend_from_slice(&path);

        // A request adds to what the policy lets commands write.
        let requested = settings
            .write
            .iter()
            .map(|path| self.facts.trace(path).real);
        let writable_by_any = sorted(self.writable.iter().cloned().chain(requested).collect());
        let profile = Profile {
            mode: settings.mode,
            wants_supervisor: settings.supervisor,
            checks_reads: false,
            workspace: self.workspace_as_named.clone(),
            workspace_writable: settings.may_write_workspace(self.workspace_is_accidental),
            read: sorted(settings.read),
            implied_read: sorted(installed.read),
            write: sorted(settings.write),
            hide: settings.hide,
            protect: settings.protect,
            reveal: settings.reveal.into_iter().collect(),
            hidden_paths: [&self.hidden_paths[..], &settings.denied].concat(),
            protected_paths: self.protected_paths.clone(),
            writable_by_any,
            git_settings,
            takes_requests: self.takes_requests(),
            network: settings.network.into_iter().collect(),
            listen: settings.listen.into_iter().collect(),
            resources: settings.resources,
        };
        Context {
            profile: Arc::new(profile),
            env,
            path,
            settable: settings.pass,
            secrets,
        }
    }

    /// Whether a command with these settings can change nothing outside the private `/tmp`.
    pub(super) fn changes_nothing(&self, settings: &Settings) -> bool {
        !settings.may_write_workspace(self.workspace_is_accidental)
            && settings.write.is_empty()
            && !settings.reaches_network()
    }
}
