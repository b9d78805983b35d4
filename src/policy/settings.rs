//! The settings that hold for one command: the top-level tables, with what its rules add.
//!
//! Every table is taken apart field by field, so that a new key does not compile until this file
//! says how it adds up and how it narrows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use std::sync::LazyLock;

use crate::config::{
    Config, CredentialTable, DEFAULT_PATH, Env, Limits, Rule, SandboxTable, Tool, Words,
};
use crate::model::paths::{is_under_any, program_name};
use crate::model::redact::is_secret_name;
use crate::model::{DEFAULT_PROCESSES, Mode, NetworkGrant, Registries, Resources};

const DEFAULT_HOME_BYTES: u64 = 10 << 30;

/// What one rule or tool adds to the top-level tables.
#[derive(Clone, Copy)]
pub struct Extras<'a> {
    pub sandbox: &'a SandboxTable,
    pub env: &'a Env,
    pub limits: &'a Limits,
    credentials: &'a [String],
    is_preset: bool,
    runs_code: bool,
    may_run_git: bool,
}

pub fn is_git(program: &str) -> bool {
    program_name(program) == "git"
}

impl<'a> From<&'a Rule> for Extras<'a> {
    fn from(rule: &'a Rule) -> Self {
        Self {
            sandbox: &rule.sandbox,
            env: &rule.env,
            limits: &rule.limits,
            credentials: &rule.credentials,
            is_preset: rule.origin.is_preset(),
            runs_code: rule.runs_code,
            may_run_git: rule.runs_code
                || rule.command[0].as_slice().iter().any(|name| is_git(name)),
        }
    }
}

impl<'a> From<&'a Tool> for Extras<'a> {
    fn from(tool: &'a Tool) -> Self {
        Self {
            sandbox: &tool.sandbox,
            env: &tool.env,
            limits: &tool.limits,
            credentials: &[],
            runs_code: false,
            is_preset: false,
            may_run_git: tool
                .exec
                .iter()
                .take(1)
                .flat_map(Words::as_slice)
                .any(|name| is_git(name)),
        }
    }
}

static NO_SANDBOX: LazyLock<SandboxTable> = LazyLock::new(SandboxTable::default);

impl Extras<'_> {
    /// In words, what a command gets with these that others do not.
    pub fn grants(&self) -> Vec<String> {
        let Self { sandbox, env, .. } = self;
        let mut grants: Vec<_> = sandbox
            .network
            .iter()
            .map(|grant| format!("network {grant}"))
            .collect();
        grants.extend(
            sandbox
                .listen
                .iter()
                .map(|port| format!("listen on {port}")),
        );
        grants.extend(
            sandbox
                .read
                .iter()
                .map(|path| format!("read {}", path.display())),
        );
        grants.extend(
            sandbox
                .write
                .iter()
                .map(|path| format!("write {}", path.display())),
        );
        let patterns = sandbox.hide.iter().chain(&sandbox.protect);
        let taken_back = patterns.filter_map(|pattern| pattern.strip_prefix('!'));
        grants.extend(taken_back.map(|pattern| format!("access to {pattern}")));
        grants.extend(
            sandbox
                .reveal
                .iter()
                .map(|key| format!("the dotenv value of {key}")),
        );
        let credentials = self.credentials.iter().filter(|_| !self.is_preset);
        grants.extend(credentials.map(|name| format!("credential {name}")));
        // A preset's variables only steer its tools.
        let variables = env
            .pass
            .iter()
            .chain(env.set.0.keys())
            .filter(|_| !self.is_preset);
        grants.extend(variables.map(|name| format!("variable {name}")));
        grants
    }

    /// Whether the owner holds a command to less with these.
    pub fn restricts(&self) -> bool {
        let Self {
            sandbox, limits, ..
        } = self;
        let mut patterns = sandbox.hide.iter().chain(&sandbox.protect);
        let is_narrower =
            sandbox.read_only == Some(true) || patterns.any(|pattern| !pattern.starts_with('!'));
        !self.is_preset && (is_narrower || **limits != Limits::default())
    }

    /// Whether a command's `Settings` differ with these.
    pub fn affect_settings(&self) -> bool {
        *self.sandbox != SandboxTable::default()
            || *self.env != Env::default()
            || !self.credentials.is_empty()
            || self.may_run_git
            || self.limits.memory.is_some()
            || self.limits.processes.is_some()
    }
}

impl<'a> Extras<'a> {
    pub fn of_requests(sandbox: &'a SandboxTable) -> Self {
        static NO_ENV: LazyLock<Env> = LazyLock::new(Env::default);
        static NO_LIMITS: LazyLock<Limits> = LazyLock::new(Limits::default);
        Self {
            sandbox,
            env: &NO_ENV,
            limits: &NO_LIMITS,
            credentials: &[],
            runs_code: false,
            is_preset: false,
            may_run_git: false,
        }
    }

    /// For what a preset's rule gives to all commands alike, where there is a shell.
    pub fn without_sandbox(self) -> Self {
        Self {
            sandbox: &NO_SANDBOX,
            ..self
        }
    }
}

/// The smallest value that any of the extras gives.
pub fn smallest<T: Ord>(extras: &[Extras], pick: impl Fn(&Limits) -> Option<T>) -> Option<T> {
    extras.iter().filter_map(|extra| pick(extra.limits)).min()
}

#[derive(Debug, Default)]
pub struct Settings {
    pub mode: Mode,
    pub supervisor: bool,
    pub read_only: bool,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub hide: Vec<String>,
    pub protect: Vec<String>,
    pub reveal: BTreeSet<String>,
    /// A tool's denied paths.
    pub denied: Vec<PathBuf>,
    pub network: BTreeSet<NetworkGrant>,
    pub credentials: BTreeMap<String, CredentialTable>,
    pub registries: BTreeSet<Registries>,
    pub listen: BTreeSet<u16>,
    /// `None` if commands get no home folder.
    pub home_bytes: Option<u64>,
    /// The grants that keep it out of the home folder that other commands share.
    pub own_grants: BTreeSet<String>,
    pub pass: BTreeSet<String>,
    pub set: BTreeMap<String, String>,
    pub path: Vec<PathBuf>,
    pub extra_path: Vec<PathBuf>,
    pub toolchains: Vec<String>,
    pub git_identity: bool,
    pub may_run_git: bool,
    pub resources: Resources,
}

impl Settings {
    /// Where two of the extras set one value, the later wins.
    pub fn new(config: &Config, extras: &[Extras]) -> Self {
        let memory = smallest(extras, |limits| limits.memory).or(config.limits.memory);
        let processes = smallest(extras, |limits| limits.processes).or(config.limits.processes);
        let named = || extras.iter().flat_map(|extra| extra.credentials);
        let credentials = config.credentials.0.iter();
        let credentials = credentials
            .filter(|(name, table)| !table.is_named_by_rule || named().any(|named| named == *name));
        // What runs the workspace's code gains nothing from a home that no other command can write.
        let apart = extras
            .iter()
            .filter(|extra| !extra.is_preset && !extra.runs_code);
        let needs_home = config.commands.shell == Some(true) || !config.env.toolchains.is_empty();
        let mut settings = Self {
            credentials: credentials
                .map(|(name, table)| (name.clone(), table.clone()))
                .collect(),
            registries: named().filter_map(|name| Registries::named(name)).collect(),
            home_bytes: config
                .sandbox
                .home
                .map(|size| size.0)
                .or(needs_home.then_some(DEFAULT_HOME_BYTES)),
            own_grants: apart.flat_map(Extras::grants).collect(),
            mode: config.sandbox.mode.unwrap_or_default(),
            supervisor: config.sandbox.supervisor != Some(false),
            read_only: is_read_only(config, extras),
            hide: patterns(
                config,
                extras,
                |sandbox| &sandbox.hide,
                &config.shared_denials.hide,
            ),
            protect: patterns(
                config,
                extras,
                |sandbox| &sandbox.protect,
                &config.shared_denials.protect,
            ),
            may_run_git: extras.iter().any(|extra| extra.may_run_git),
            path: DEFAULT_PATH.map(PathBuf::from).into(),
            resources: Resources {
                memory: memory.map(|size| size.0),
                processes: processes.map(u64::from),
            },
            ..Self::default()
        };
        settings.add(&config.sandbox, &config.env);
        for extra in extras {
            settings.add(extra.sandbox, extra.env);
        }
        settings
    }

    pub fn of_tool(config: &Config, tool: &Tool) -> Self {
        let mut settings = Self::new(config, &[tool.into()]);
        let grants = if settings.read_only {
            &mut settings.read
        } else {
            &mut settings.write
        };
        grants.extend_from_slice(&tool.paths.roots);
        settings.denied = tool.paths.deny.clone();
        settings
    }

    pub fn add(&mut self, sandbox: &SandboxTable, env: &Env) {
        // `new` has settled those that depend on all of the tables at once.
        let SandboxTable {
            read,
            write,
            network,
            listen,
            reveal,
            mode: _,
            supervisor: _,
            requests: _,
            home: _,
            read_only: _,
            hide: _,
            protect: _,
        } = sandbox;
        self.read.extend_from_slice(read);
        self.write.extend_from_slice(write);
        self.reveal.extend(reveal.iter().cloned());
        self.network.extend(network.iter().cloned());
        self.listen.extend(listen.iter().map(|port| port.get()));

        let Env {
            pass,
            set,
            path,
            extra_path,
            toolchains,
            git_identity,
        } = env;
        self.pass.extend(pass.iter().cloned());
        self.set.extend(set.0.clone());
        if let Some(path) = path {
            self.path = path.clone();
        }
        self.extra_path.splice(..0, extra_path.iter().cloned());
        self.toolchains.extend_from_slice(toolchains);
        self.git_identity = git_identity.unwrap_or(self.git_identity);
    }

    /// Takes on every restriction of `other`, and none of its grants.
    pub fn narrow_to(&mut self, other: Self) {
        let Self {
            mode,
            supervisor,
            read_only,
            read,
            write,
            hide,
            protect,
            reveal,
            denied,
            network,
            credentials,
            registries,
            listen,
            // A smaller one would remove files before anyone has agreed.
            home_bytes: _,
            own_grants: _,
            pass,
            set,
            // Without one of its folders, a name could stand for another program.
            path: _,
            extra_path: _,
            toolchains,
            git_identity,
            // Without the owner's settings, git would give wrong results.
            may_run_git: _,
            resources: Resources { memory, processes },
        } = other;
        self.mode = self.mode.min(mode);
        self.supervisor |= supervisor;
        self.read_only |= read_only;
        let no_longer_writable = self
            .write
            .extract_if(.., |path| !is_under_any(path, &write));
        self.read.extend(no_longer_writable);
        self.read
            .retain(|path| is_under_any(path, &read) || is_under_any(path, &write));
        self.hide = stricter_patterns(&self.hide, &hide);
        self.protect = stricter_patterns(&self.protect, &protect);
        self.reveal.retain(|key| reveal.contains(key));
        self.denied.extend(denied);
        if !network.contains(&NetworkGrant::Host) {
            self.network.retain(|grant| network.contains(grant));
        }
        self.credentials
            .retain(|name, table| credentials.get(name) == Some(table));
        self.registries.retain(|kind| registries.contains(kind));
        self.listen.retain(|port| listen.contains(port));

        self.pass.retain(|name| pass.contains(name));
        // Any other variable may be there to hold a program back, as GOPROXY=off is.
        self.set
            .retain(|name, _| set.contains_key(name) || !is_secret_name(name));
        self.toolchains.retain(|name| toolchains.contains(name));
        self.git_identity &= git_identity;

        let ours = &mut self.resources;
        ours.memory = ours.memory.into_iter().chain(memory).min();
        let their_count = processes.unwrap_or(DEFAULT_PROCESSES);
        if their_count < ours.processes.unwrap_or(DEFAULT_PROCESSES) {
            ours.processes = Some(their_count);
        }
    }

    /// A workspace is accidental if it merely defaults to `/` or a home folder.
    pub fn may_write_workspace(&self, is_accidental: bool) -> bool {
        !self.read_only && !is_accidental
    }

    pub fn reaches_network(&self) -> bool {
        self.mode == Mode::Off || !self.network.is_empty() || !self.credentials.is_empty()
    }
}

/// A rule can undo a preset's `read_only`, which is how presets combine, but never the owner's.
fn is_read_only(config: &Config, extras: &[Extras]) -> bool {
    let is_undone = extras
        .iter()
        .any(|extra| extra.sandbox.read_only == Some(false));
    let holds =
        |extra: &Extras| extra.sandbox.read_only == Some(true) && !(extra.is_preset && is_undone);
    config.sandbox.read_only == Some(true) || extras.iter().any(holds)
}

/// The top-level list, then those of the rules in an order that does not depend on how the rules
/// are written. The last matching line decides, so each of `shared` that has a `!` after it comes
/// again.
fn patterns(
    config: &Config,
    extras: &[Extras],
    pick: fn(&SandboxTable) -> &Vec<String>,
    shared: &[String],
) -> Vec<String> {
    let of_rules: BTreeSet<_> = extras.iter().map(|extra| pick(extra.sandbox)).collect();
    let mut all: Vec<_> = pick(&config.sandbox)
        .iter()
        .chain(of_rules.into_iter().flatten())
        .cloned()
        .collect();
    if all
        .iter()
        .skip_while(|line| !shared.contains(line))
        .any(|line| line.trim().starts_with('!'))
    {
        all.extend_from_slice(shared);
    }
    all
}

/// A list that matches whatever either list does. The last matching line decides, so a `!` line
/// may stay only where both lists have the same lines before it, or the same lines after it.
fn stricter_patterns(ours: &[String], theirs: &[String]) -> Vec<String> {
    let same = |(a, b): &(&String, &String)| a == b;
    let start_length = ours.iter().zip(theirs).take_while(same).count();
    let (start, ours) = ours.split_at(start_length);
    let theirs = &theirs[start_length..];
    let end_length = ours
        .iter()
        .rev()
        .zip(theirs.iter().rev())
        .take_while(same)
        .count();
    let (ours, end) = ours.split_at(ours.len() - end_length);
    let theirs = &theirs[..theirs.len() - end_length];
    let differing = ours
        .iter()
        .chain(theirs)
        .filter(|line| !line.trim().starts_with('!'));
    start.iter().chain(differing).chain(end).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::stricter_patterns;

    /// Whether the lines match `name`, where `*` matches every name.
    fn matches(lines: &[String], name: &str) -> bool {
        let last = lines
            .iter()
            .rfind(|line| ["*", name].contains(&line.trim_start_matches('!')));
        last.is_some_and(|line| !line.starts_with('!'))
    }

    #[test]
    fn narrowed_patterns_match_whatever_either_list_does() {
        let lines = ["*", "a", "!a", "!*", "b"];
        let list = |number: usize| -> Vec<String> {
            let digits = [number % 6, number / 6 % 6, number / 36];
            digits
                .iter()
                .filter_map(|digit| lines.get(*digit))
                .map(|line| line.to_string())
                .collect()
        };
        for ours in (0..216).map(list) {
            assert_eq!(stricter_patterns(&ours, &ours), ours);
            for theirs in (0..216).map(list) {
                let narrowed = stricter_patterns(&ours, &theirs);
                for name in ["a", "b"]
                    .into_iter()
                    .filter(|name| matches(&ours, name) || matches(&theirs, name))
                {
                    assert!(matches(&narrowed, name), "{name}: {ours:?} {theirs:?}");
                }
            }
        }
    }
}
