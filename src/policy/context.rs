//! The surroundings that one command gets: its sandbox profile and its environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Snapshot;
use super::program::Installation;
use crate::audit::is_secret_name;
use crate::config::{Env, Limits, Sandbox, defaults};
use crate::sandbox::{Profile, Resources};

/// Shorter values, such as "1" or "true", would be masked all over ordinary output.
const MIN_SECRET_BYTES: usize = 6;

#[derive(Debug)]
pub struct Context {
    pub profile: Arc<Profile>,
    pub env: BTreeMap<OsString, OsString>,
    pub path: Vec<PathBuf>,
    /// Variables that a call may set with `NAME=value`.
    pub settable: Vec<String>,
    /// Values to mask in output.
    pub secrets: Vec<Vec<u8>>,
}

/// What one rule or tool adds to the top-level settings.
#[derive(Clone, Copy)]
pub struct Extras<'a> {
    pub sandbox: &'a Sandbox,
    pub env: &'a Env,
    pub limits: &'a Limits,
    pub is_preset: bool,
}

/// The smallest value that any of the extras gives, or else the top-level one.
pub fn limit<T: Ord>(base: &Limits, extras: &[Extras], pick: impl Fn(&Limits) -> Option<T>) -> Option<T> {
    extras.iter().filter_map(|extra| pick(extra.limits)).min().or_else(|| pick(base))
}

fn sorted<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items.dedup();
    items
}

impl Snapshot {
    pub(super) fn build_context(&self, extras: &[Extras], mut installed: Installation, denied: &[PathBuf]) -> Context {
        let base = Extras {
            sandbox: &self.config.sandbox,
            env: &self.config.env,
            limits: &self.config.limits,
            is_preset: false,
        };
        let all: Vec<_> = [base].into_iter().chain(extras.iter().copied()).collect();
        let envs = || all.iter().map(|each| each.env);
        installed.add_toolchains(envs().flat_map(|env| &env.toolchains), &self.writable);

        let settable = sorted(envs().flat_map(|env| env.pass.clone()));
        let passed = settable.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
        let set = envs().flat_map(|env| &env.set.0).map(|(name, value)| (name.into(), value.into()));
        let mut env: BTreeMap<OsString, OsString> = installed.env.drain(..).chain(passed).chain(set).collect();
        let is_secret = |(name, value): &(&OsString, &OsString)| {
            is_secret_name(&name.to_string_lossy()) && value.len() >= MIN_SECRET_BYTES
        };
        let secrets = env.iter().filter(is_secret).map(|(_, value)| value.as_bytes().into()).collect();
        if envs().rev().find_map(|env| env.git_identity) == Some(true) {
            env.extend(crate::git::identity_variables(&self.workspace));
        }

        let main_path = match env.contains_key(&OsString::from("PATH")) {
            true => super::program::server_path(),
            false => envs().rev().find_map(|env| env.path.clone()).unwrap_or(defaults::PATH.map(PathBuf::from).into()),
        };
        let extra_path = envs().rev().flat_map(|env| env.extra_path.clone());
        let path: indexmap::IndexSet<_> = extra_path.chain(installed.path.drain(..)).chain(main_path).collect();
        let path: Vec<_> = path.into_iter().collect();
        env.insert("PATH".into(), std::env::join_paths(&path).unwrap_or_default());

        installed.read.extend(path.iter().cloned());
        let profile = self.build_profile(&all, installed.read, denied);
        Context { profile: Arc::new(profile), env, path, settable, secrets }
    }

    /// `all` starts with the top-level settings.
    fn build_profile(&self, all: &[Extras], implied_read: Vec<PathBuf>, denied: &[PathBuf]) -> Profile {
        let sandboxes = || all.iter().map(|each| each.sandbox);
        // A rule can undo a preset's `read_only`, which is how presets combine, but never the owner's.
        let is_undone = sandboxes().skip(1).any(|sandbox| sandbox.read_only == Some(false));
        let is_read_only =
            all.iter().any(|each| each.sandbox.read_only == Some(true) && !(each.is_preset && is_undone));
        let processes = limit(all[0].limits, &all[1..], |limits| limits.processes);
        Profile {
            mode: self.mode(),
            workspace: self.workspace_as_named.clone(),
            workspace_writable: self.workspace_writable && !is_read_only,
            read: sorted(sandboxes().flat_map(|sandbox| sandbox.read.clone())),
            implied_read: sorted(implied_read),
            write: sorted(sandboxes().flat_map(|sandbox| sandbox.write.clone())),
            hide: patterns(sandboxes().map(|sandbox| &sandbox.hide)),
            protect: patterns(sandboxes().map(|sandbox| &sandbox.protect)),
            hidden_paths: self.hidden_paths.iter().chain(denied).cloned().collect(),
            protected_paths: self.protected_paths.clone(),
            writable_by_any: self.writable.clone(),
            network: sorted(sandboxes().flat_map(|sandbox| sandbox.network.clone())),
            listen: sorted(sandboxes().flat_map(|sandbox| &sandbox.listen).map(|port| port.get())),
            resources: Resources {
                memory: limit(all[0].limits, &all[1..], |limits| limits.memory).map(|size| size.0),
                processes: processes.map(u64::from),
            },
        }
    }
}

/// The top-level list, then those of the rules in an order that does not depend on how the rules are written.
fn patterns<'a>(mut lists: impl Iterator<Item = &'a Vec<String>>) -> Vec<String> {
    let first = lists.next();
    first.into_iter().chain(sorted(lists)).flatten().cloned().collect()
}
