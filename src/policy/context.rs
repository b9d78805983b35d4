//! The surroundings that one command gets: its sandbox profile and its environment.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};

use indexmap::IndexSet;

use super::command::RuleIds;
use super::rules::RuleId;
use super::settings::{Extras, Settings, is_git};
use super::version::{Tools, Version, is_plain_preset};
use super::{Installation, Refusal, Snapshot};
use crate::config::{DEFAULT_PATH, Decision, Rule, SandboxTable};
use crate::model::paths::is_under_any;
use crate::model::redact::is_secret_name;
use crate::model::{
    Credential, CredentialValue, Egress, GitSettings, Home, Mode, Profile, placeholder,
};

/// Past this many combinations of rules, contexts are built afresh.
const MAX_CACHED_CONTEXTS: usize = 1024;
/// NixOS and Guix keep no programs in the usual folders.
const SYSTEM_PROFILES: [&str; 2] = [
    "/run/current-system/sw/bin",
    "/run/current-system/profile/bin",
];

/// Shorter values, such as "1" or "true", would be masked all over ordinary output.
const MIN_SECRET_BYTES: usize = 6;
const GIT_IDENTITY: [&str; 5] = [
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
    "EMAIL",
];

#[derive(Clone, Debug)]
pub struct Context {
    pub profile: Arc<Profile>,
    pub env: BTreeMap<OsString, OsString>,
    pub path: Vec<PathBuf>,
    /// Variables that a call may set with `NAME=value`.
    pub settable: BTreeSet<String>,
    /// Values to mask in output.
    pub secrets: Vec<Vec<u8>>,
}

impl Context {
    pub(super) fn check_credentials(&self) -> Result<(), Refusal> {
        let has_no_proxy = self.profile.mode == Mode::Off || self.profile.has_host_network();
        match self
            .profile
            .network
            .credentials
            .first()
            .filter(|_| has_no_proxy)
        {
            Some(credential) => Err(Refusal::CredentialWithoutProxy(credential.name.clone())),
            None => Ok(()),
        }
    }
}

fn egress(settings: &Settings) -> Egress {
    let credentials = settings.credentials.iter().map(|(name, table)| Credential {
        name: name.clone(),
        hosts: table.hosts.clone(),
        methods: table.methods.clone(),
        paths: table.paths.clone(),
        value: CredentialValue::Placeholder(table.from.clone()),
    });
    let hosts = settings.credentials.values().flat_map(|table| &table.hosts);
    let grants: BTreeSet<_> = settings.network.iter().chain(hosts).cloned().collect();
    Egress {
        grants: grants.into_iter().collect(),
        credentials: credentials.collect(),
        ..Egress::default()
    }
}

fn sorted(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup();
    paths
}

/// A folder whose name holds the separator cannot be written in PATH, and is left out.
pub(super) fn path_variable(folders: &[PathBuf]) -> OsString {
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
        if settings.home_bytes.is_some() || settings.pass.contains("LANG") {
            let wanted = |name: &OsString| settings.home_bytes.is_some() || name == "LANG";
            env.extend(
                self.facts
                    .locale()
                    .into_iter()
                    .filter(|(name, _)| wanted(name)),
            );
        }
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
        for (name, table) in &settings.credentials {
            env.insert(table.env.clone().into(), placeholder(name).into());
        }
        let mut network = egress(&settings);
        let bundles = settings.set.iter().filter(|(name, _)| {
            ["CERT", "CA_BUNDLE", "CAINFO"]
                .iter()
                .any(|word| name.contains(word))
        });
        let is_owners = |file: &PathBuf| {
            file.is_absolute()
                && !self
                    .facts
                    .trace(file)
                    .places()
                    .any(|place| is_under_any(place, &self.writable))
        };
        network.certificates.extend(
            bundles
                .map(|(_, file)| PathBuf::from(file))
                .filter(is_owners),
        );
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
            let is_default = settings.path == DEFAULT_PATH.map(PathBuf::from);
            let profiles = SYSTEM_PROFILES.map(PathBuf::from).into_iter();
            let profiles = profiles.filter(|folder| is_default && self.facts.is_folder(folder));
            profiles.chain(settings.path.clone()).collect()
        };
        let mut found: Vec<_> = installed.path.into_iter().chain(main_path).collect();
        // Two of these may hold the same program, and the owner's order says which runs.
        if settings.path == DEFAULT_PATH.map(PathBuf::from) {
            found.sort_by_key(|folder| {
                installed
                    .order
                    .iter()
                    .position(|own| own == folder)
                    .unwrap_or(usize::MAX)
            });
        }
        let folders = settings.extra_path.iter().cloned().chain(found);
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
            home: settings.home_bytes.map(|max_bytes| Home {
                grants: settings.own_grants.into_iter().collect(),
                max_bytes,
            }),
            toolchains: Vec::from_iter(BTreeSet::from_iter(settings.toolchains)),
            network,
            registries: settings.registries.into_iter().collect(),
            remotes: Vec::new(),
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

    /// For a command that no rule adds anything to.
    pub fn base_context(&self) -> Arc<Context> {
        self.context_for(&RuleIds::default())
    }

    /// The context that the first call is most likely to need.
    pub fn likely_context(&self) -> Arc<Context> {
        let first_rule = self
            .rules()
            .iter()
            .position(|rule| rule.decision == Decision::Allow);
        if let (None, Some((_, template))) = (first_rule, self.templates.first())
            && let Ok(executable) = self.tool_executable(template)
        {
            return executable.context;
        }
        self.context_for(&RuleIds {
            accepted: Vec::from_iter(first_rule),
            unaccepted: Vec::new(),
        })
    }

    pub(super) fn filter_rules(&self, ids: &RuleIds, keep: impl Fn(&Rule) -> bool) -> RuleIds {
        let filter = |version: &Version, ids: &[RuleId]| -> Vec<RuleId> {
            ids.iter()
                .copied()
                .filter(|id| keep(&version.rules.all()[*id]))
                .collect()
        };
        let unaccepted = self
            .unaccepted
            .as_ref()
            .map(|version| filter(version, &ids.unaccepted));
        RuleIds {
            accepted: filter(&self.accepted, &ids.accepted),
            unaccepted: unaccepted.unwrap_or_default(),
        }
    }

    pub(super) fn rules_with_settings(&self, ids: &RuleIds) -> RuleIds {
        self.filter_rules(ids, |rule| Extras::from(rule).affect_settings())
    }

    pub(super) fn has_grants(&self, ids: &RuleIds) -> bool {
        let extras = self.accepted.extras(ids.accepted.iter());
        extras.iter().any(|extras| !extras.grants().is_empty())
    }

    /// A command with grants of its own keeps to its own folders, where no command can plant a
    /// program under its name.
    pub(super) fn tools_for(&self, granting: &RuleIds) -> Tools {
        let mut rules = granting.accepted.iter().map(|id| &self.rules()[*id]);
        let may_reach_remotes = rules.any(|rule| {
            rule.decision == Decision::Ask
                && rule.command[0].as_slice().iter().any(|name| is_git(name))
        });
        match self.has_shell() && !self.has_grants(granting) && !may_reach_remotes {
            true => Tools::OfAllRules,
            false => Tools::OfItsRules,
        }
    }

    pub(super) fn context_for(&self, granting: &RuleIds) -> Arc<Context> {
        self.context_with(granting, self.tools_for(granting), None)
    }

    pub(super) fn context_with(
        &self,
        granting: &RuleIds,
        tools: Tools,
        requested: Option<&SandboxTable>,
    ) -> Arc<Context> {
        let ids = self.filter_rules(granting, |rule| {
            Extras::from(rule).affect_settings()
                && !(tools == Tools::OfAllRules && is_plain_preset(rule))
        });
        let build = |(ids, _): &(RuleIds, Tools)| {
            let mut settings = self.accepted.settings(&ids.accepted, tools);
            if let Some(latest) = &self.unaccepted {
                settings.narrow_to(latest.settings(&ids.unaccepted, tools));
            }
            if let Some(requested) = requested {
                settings.add(requested, &Default::default());
            }
            Arc::new(self.build_context(settings, Installation::default()))
        };
        if requested.is_some() {
            return build(&(ids, tools));
        }
        let mut contexts = self.contexts.lock().unwrap_or_else(PoisonError::into_inner);
        if contexts.len() > MAX_CACHED_CONTEXTS {
            contexts.clear();
        }
        contexts
            .entry((ids, tools))
            .or_insert_with_key(build)
            .clone()
    }
}
