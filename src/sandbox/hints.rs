//! Says when the fence is the likely cause of a failure, and which key would permit the act.
//!
//! It judges paths by the view alone and never looks at the disk, so a note cannot reveal what exists outside.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cells::NAMESPACE_FIXES;
use super::view::View;
use super::wire::Access;
use super::{Level, Profile};
use crate::config::defaults;
use crate::paths;
use crate::text::quote;

const DENIED: [&str; 4] = ["permission denied", "operation not permitted", "eacces", "eperm"];
const READ_ONLY: [&str; 2] = ["read-only file system", "erofs"];
const BUSY: [&str; 3] = ["resource busy", "ebusy", "cross-device link"];
const MISSING: [&str; 3] = ["no such file", "enoent", "not found"];
const OFFLINE: [&str; 11] = [
    "network is unreachable",
    "could not resolve",
    "couldn't resolve",
    "name resolution",
    "name or service not known",
    "eai_again",
    "enotfound",
    "enetunreach",
    "getaddrinfo",
    "dial tcp",
    "dial udp",
];
const UNCACHED: [&str; 3] = ["enotcached", "without `--offline`", "goproxy=off"];
const REFUSED: [&str; 4] = ["connection refused", "econnrefused", "failed to connect", "couldn't connect"];
const NO_MEMORY: [&str; 6] =
    ["cannot allocate", "out of memory", "memoryerror", "memory exhausted", "memory allocation", "allocation failed"];
const NO_PROCESS: [&str; 4] = ["temporarily unavailable", "cannot fork", "can't fork", "can't start new thread"];
const MAX_NOTES: usize = 3;

/// The fence that a command ran behind.
#[derive(Clone, Debug)]
pub struct Witness {
    pub(super) profile: Arc<Profile>,
    pub(super) view: Arc<View>,
    pub(super) has_cgroup: bool,
}

fn mentions(line: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| line.contains(phrase))
}

impl Witness {
    pub(super) fn memory_limit(&self) -> String {
        format!("`limits.memory` ({})", bytesize::ByteSize(self.profile.resources.memory.unwrap_or_default()))
    }

    pub(super) fn process_limit(&self) -> String {
        format!("`limits.processes` ({})", self.profile.resources.processes.unwrap_or(defaults::PROCESSES))
    }

    /// `complaints` is the end of what the command wrote.
    pub fn explain(&self, complaints: &str, directory: &Path) -> Vec<String> {
        let mut notes = indexmap::IndexSet::new();
        for line in complaints.lines().rev().take(200) {
            let lower = line.to_lowercase();
            notes.extend(self.about_limits(&lower));
            if self.view.level != Level::Off {
                notes.extend(self.about_files(line, &lower, directory).or_else(|| self.about_network(&lower)));
            }
        }
        notes.into_iter().take(MAX_NOTES).collect()
    }

    /// Git reports success even when it could not write its config.
    pub fn explain_success(&self, complaints: &str, directory: &Path) -> Vec<String> {
        let blocked = complaints.lines().rfind(|line| line.contains("could not write config file"));
        blocked.map(|line| self.explain(line, directory)).unwrap_or_default()
    }

    fn about_limits(&self, line: &str) -> Option<String> {
        let resources = self.profile.resources;
        if !self.has_cgroup && resources.memory.is_some() && mentions(line, &NO_MEMORY) {
            return Some(format!("The command probably reached {}.", self.memory_limit()));
        }
        let is_counted = resources.processes.is_some() || self.view.level == Level::Namespaces;
        if !self.has_cgroup && is_counted && mentions(line, &NO_PROCESS) {
            return Some(format!("The command probably reached {}.", self.process_limit()));
        }
        let may_be_tmp = self.view.level == Level::Namespaces && line.contains("no space left");
        may_be_tmp.then(|| "The private /tmp holds 2 GiB. For more, set TMPDIR to a folder in `sandbox.write`.".into())
    }

    fn about_network(&self, line: &str) -> Option<String> {
        if mentions(line, &UNCACHED) {
            return Some(
                "Builds run offline. Download first, with a command such as `cargo fetch` or `npm install`.".into(),
            );
        }
        let is_bare = self.view.level.is_landlock_only();
        let lacks_sockets = is_bare && line.contains("socket") && mentions(line, &DENIED);
        match (mentions(line, &OFFLINE) || lacks_sockets, mentions(line, &REFUSED)) {
            (false, false) => None,
            _ if self.profile.has_host_network() => None,
            _ if is_bare => Some(format!(
                "Commands have no network here, unless `sandbox.network` is [\"host\"]. {NAMESPACE_FIXES}."
            )),
            (true, _) if self.profile.network.is_empty() => {
                Some("The sandbox has no network. `sandbox.network` opens hosts by name.".into())
            }
            (true, _) => {
                Some("The hosts in `sandbox.network` are reached only through the proxy in HTTPS_PROXY.".into())
            }
            _ => Some(
                "The sandbox has its own loopback. \"localhost:PORT\" in `sandbox.network` opens a port of the host."
                    .into(),
            ),
        }
    }

    fn about_files(&self, line: &str, lower: &str, directory: &Path) -> Option<String> {
        if lower.contains("not a git repository (or any") {
            return Some(
                "Git cannot look above the workspace. If the repository starts there, name it as `workspace`.".into(),
            );
        }
        let is_denied = mentions(lower, &DENIED);
        let is_write = mentions(lower, &READ_ONLY) || mentions(lower, &BUSY);
        if !is_denied && !is_write && !mentions(lower, &MISSING) {
            return None;
        }
        let is_separator = |c: char| "'\"`‘’:,()[]".contains(c);
        // A name with spaces shows whole between quotes; others stand between spaces.
        let words = line.split(is_separator).map(str::trim).filter(|word| word.starts_with(['/', '.']));
        let words =
            words.chain(line.split(|c: char| is_separator(c) || c.is_whitespace())).filter(|word| !word.is_empty());
        let paths: Vec<PathBuf> = words.take(64).map(|word| paths::normalize(&directory.join(word))).collect();
        let masked = paths.iter().find_map(|path| self.about_mask(path, is_write).filter(|_| is_denied || is_write));
        masked.or_else(|| paths.iter().find_map(|path| self.about_outside(path, is_write))).or_else(|| {
            let is_blocked = mentions(lower, &READ_ONLY) || (is_denied && self.view.level.is_landlock_only());
            is_blocked.then(|| self.about_writing(&paths, directory)).flatten()
        })
    }

    fn about_mask(&self, path: &Path, is_write: bool) -> Option<String> {
        let layout = &self.view.layout;
        let shown = |mask: &Path| quote(mask.strip_prefix(&self.profile.workspace).unwrap_or(mask));
        if let Some(mask) = layout.hidden.iter().find(|mask| path.starts_with(mask)) {
            let fix = match mask.starts_with(&self.profile.workspace) {
                true => "See `sandbox.hide`, where \"!name\" takes back a built-in",
                false => "`sandbox.read` can name it, unless `sandbox.hide` does",
            };
            return Some(format!("{} is hidden by the sandbox. {fix}.", shown(mask)));
        }
        let is_its_lock =
            |mask: &Path| path.with_extension("") == mask && path.extension().is_some_and(|end| end == "lock");
        if let Some(mask) = layout.protected.iter().find(|mask| path.starts_with(mask) || is_its_lock(mask)) {
            let is_git = mask.iter().any(|part| part == ".git");
            let why = if is_git { ", since git's config and hooks can run programs outside the sandbox" } else { "" };
            return Some(format!(
                "{} is protected{why}. See `sandbox.protect`, where \"!name\" takes back a built-in.",
                shown(mask)
            ));
        }
        let is_pinned = is_write
            && self.view.grant_of(path).is_some_and(|grant| grant.access == Access::Write && grant.path != path);
        let held = layout.hidden.iter().chain(&layout.protected).find(|mask| is_pinned && mask.starts_with(path))?;
        Some(format!(
            "{} cannot be moved or removed while it holds {} (`sandbox.hide`, `sandbox.protect`).",
            shown(path),
            shown(held)
        ))
    }

    fn about_outside(&self, path: &Path, is_write: bool) -> Option<String> {
        let layout = &self.view.layout;
        let is_own =
            |folder: &&str| path.starts_with(folder) && (self.view.level == Level::Namespaces || *folder == "/dev");
        let is_reachable = self.view.grant_of(path).is_some()
            || layout.links.iter().any(|(link, _)| path.starts_with(link))
            || layout.grants.iter().any(|grant| grant.path.starts_with(path))
            || (!is_write && ["/dev", "/proc"].iter().any(is_own));
        let key = if is_write { "`sandbox.write` grants it" } else { "`sandbox.read` or `sandbox.write` grants it" };
        (!is_reachable).then(|| match path.starts_with("/tmp") && self.view.level == Level::Namespaces {
            true => format!("Commands have a /tmp of their own. If {} is in the host's, {key}.", quote(path)),
            false => format!("{} is outside the sandbox's grants; {key}.", quote(path)),
        })
    }

    fn about_writing(&self, paths: &[PathBuf], directory: &Path) -> Option<String> {
        let mut elsewhere = paths.iter().filter(|path| !path.starts_with(directory));
        if let Some(path) =
            elsewhere.find(|path| self.view.grant_of(path).is_some_and(|grant| grant.access == Access::Read))
        {
            return Some(format!("{} is read-only in the sandbox; `sandbox.write` grants more.", quote(path)));
        }
        if !self.profile.workspace_writable {
            let causes = "`sandbox.read_only` is set, or the workspace defaulted to / or a home folder (MCP_SHELL_WORKSPACE names one)";
            return Some(format!("The workspace is read-only for this command: {causes}."));
        }
        match self.view.level {
            Level::Landlock => Some(format!(
                "Without user namespaces, no file can be made or removed in a folder that holds a hidden or protected one, \
                 such as the top of the workspace or .git. {NAMESPACE_FIXES}; `sandbox.mode = \"outer\"` drops those masks."
            )),
            Level::Namespaces => {
                Some("Commands can write only the workspace and /tmp; `sandbox.write` grants more.".into())
            }
            Level::Outer | Level::Off => None,
        }
    }
}
