//! The compiled policy. It never changes; a reload builds another.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use indexmap::{IndexMap, IndexSet};

use super::command::RuleIds;
use super::settings::{Extras, Settings};
use super::template::Template;
use super::version::{Tools, Version, task_store};
use super::{Context, Facts, Offer, Timeouts};
use crate::config::{
    Audit, ConfigError, Decision, Examples, Loaded, POLICY_NAMES, PolicyFile, Rule, Source,
    Sources, shared,
};
use crate::model::paths::{is_under_any, with_ending};
use crate::model::{CredentialSource, Mode, NamesToJudge, Retention, text};

/// What a snapshot is compiled from.
pub struct Inputs<'a> {
    pub sources: &'a Sources,
    /// The version whose grants count.
    pub accepted: Loaded,
    /// A later version that waits for `shellfence trust`. Only its restrictions count.
    pub unaccepted: Option<Loaded>,
    /// Other projects' policy files, which commands may not change either.
    pub other_policies: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Snapshot {
    pub(super) facts: Arc<dyn Facts>,
    pub(super) accepted: Version,
    pub(super) unaccepted: Option<Version>,
    examples: Vec<(Arc<Source>, Examples)>,
    pub(super) contexts: Mutex<HashMap<(RuleIds, Tools), Arc<Context>>>,
    pub(super) names_to_judge: OnceLock<NamesToJudge>,
    pub templates: IndexMap<String, Arc<Template>>,
    /// Free of links.
    pub workspace: PathBuf,
    pub(super) workspace_as_named: PathBuf,
    /// It is `/` or a home folder, where desktop clients start servers without anyone's choice.
    pub(super) workspace_is_accidental: bool,
    /// The unaccepted version's workspace does not hold this one.
    pub(super) is_workspace_withdrawn: bool,
    /// Where an omitted or relative `directory` starts.
    pub start_directory: PathBuf,
    /// Every folder that some command may write, free of links.
    pub writable: Vec<PathBuf>,
    pub(super) hidden_paths: Vec<PathBuf>,
    pub(super) protected_paths: Vec<PathBuf>,
    /// The file that the grants come from.
    pub file: Option<PolicyFile>,
    /// That file, after the shared ones.
    pub layers: Vec<PathBuf>,
    audit_file: Option<PathBuf>,
    pub hash: String,
}

/// The file that the policy names or, with only a size, one for this workspace in the state folder.
fn audit_file(audit: &Audit, workspace: &Path, facts: &dyn Facts) -> Option<PathBuf> {
    if audit.file.is_some() || audit.size.is_none() {
        return audit.file.clone();
    }
    let name = format!(
        "audit/{}.jsonl",
        &text::sha256(workspace.as_os_str().as_encoded_bytes())[..16]
    );
    // A server that is not given XDG_STATE_HOME must find the same log.
    let mut places: Vec<_> = facts
        .state_folders()
        .iter()
        .map(|state| state.join(&name))
        .collect();
    places
        .iter()
        .find(|file| facts.trace(file).exists)
        .cloned()
        .or_else(|| places.pop())
}

impl Snapshot {
    /// Fails if the policy does not give the verdicts of its own examples.
    pub fn compile(inputs: Inputs, facts: Arc<dyn Facts>) -> Result<Self, ConfigError> {
        let Inputs {
            sources,
            accepted: loaded,
            unaccepted: latest,
            other_policies,
        } = inputs;
        let real = |path: &Path| facts.trace(path).real;
        let versions = || [&loaded].into_iter().chain(&latest);
        let texts = versions().flat_map(|version| {
            let shared = version.shared.iter().map(|file| file.text.as_str());
            shared.chain(version.file.iter().map(|file| file.text.as_str()))
        });
        let hash = sources.fingerprint(&Vec::from_iter(texts));
        let shared_paths: Vec<_> = versions()
            .flat_map(|version| &version.shared)
            .map(|file| file.path.clone())
            .collect();
        let layers = loaded
            .shared
            .iter()
            .map(|file| &file.path)
            .chain(loaded.file.iter().map(|file| &file.path));
        let layers = layers.cloned().collect();
        let workspace = real(&loaded.workspace);
        let workspace_is_accidental =
            !loaded.workspace_is_named && facts.is_root_or_home(&workspace);
        let is_workspace_withdrawn = latest
            .as_ref()
            .is_some_and(|latest| !workspace.starts_with(real(&latest.workspace)));
        let started_inside = sources.working_dir.starts_with(&workspace);
        let start_directory = if started_inside {
            &sources.working_dir
        } else {
            &workspace
        }
        .clone();
        let accepted = Version::new(loaded.merged.config);

        let mut writable: BTreeSet<_> = accepted
            .sandboxes()
            .flat_map(|sandbox| &sandbox.write)
            .collect();
        writable.extend(accepted.tools().flat_map(|tool| &tool.paths.roots));
        if accepted
            .settings(&[], Tools::OfItsRules)
            .may_write_workspace(workspace_is_accidental)
        {
            writable.insert(&workspace);
        }
        let writable: Vec<_> = writable.into_iter().map(|path| real(path)).collect();

        let mut protected: IndexSet<_> = POLICY_NAMES
            .iter()
            .map(|name| workspace.join(name))
            .collect();
        protected.extend(sources.candidates());
        protected.extend(
            other_policies
                .into_iter()
                .filter(|file| is_under_any(&real(file), &writable)),
        );
        protected.extend(sources.schema_files.iter().cloned());
        protected.extend(shared_paths);
        protected.extend(shared::owners_files());

        let audit_file = audit_file(&accepted.config.audit, &workspace, &*facts);
        let is_device = |file: &&PathBuf| file.starts_with("/dev") && !file.starts_with("/dev/shm");
        let logs = accepted
            .config
            .audit
            .file
            .iter()
            .filter(|file| !is_device(file));
        let logs =
            logs.flat_map(|file| ["", ".1", ".chain"].map(|ending| with_ending(file, ending)));

        let mut snapshot = Self {
            layers,
            audit_file,
            hidden_paths: accepted
                .task_stores()
                .chain(accepted.credential_files())
                .chain(&sources.secret_files)
                .cloned()
                .chain(logs)
                .collect(),
            protected_paths: protected.into_iter().collect(),
            accepted,
            unaccepted: latest.map(|latest| Version::new(latest.merged.config)),
            examples: loaded.merged.examples,
            contexts: Mutex::default(),
            names_to_judge: OnceLock::new(),
            templates: IndexMap::new(),
            workspace,
            workspace_as_named: loaded.workspace,
            workspace_is_accidental,
            is_workspace_withdrawn,
            start_directory,
            writable,
            file: loaded.file,
            hash,
            facts,
        };
        snapshot.templates = snapshot.compile_templates()?;
        if snapshot.unaccepted.is_none() {
            snapshot.check_examples()?;
        }
        Ok(snapshot)
    }

    fn compile_templates(&self) -> Result<IndexMap<String, Arc<Template>>, ConfigError> {
        let mut templates = IndexMap::new();
        for (name, tool) in self
            .accepted
            .config
            .tools
            .0
            .iter()
            .filter(|(name, tool)| self.is_tool_kept(name, tool))
        {
            let template = Template::compile(name, tool.clone())?;
            if let Some(root) = tool
                .paths
                .roots
                .iter()
                .find(|root| !self.facts.is_folder(root))
            {
                let message = format!(
                    "tool `{name}`: the root {} is not a folder",
                    text::quote(root)
                );
                return Err(tool.origin.error("paths", message));
            }
            if task_store(tool)
                .is_some_and(|store| self.workspace.starts_with(self.facts.trace(store).real))
            {
                let message =
                    "a task store is hidden from commands, so give it a folder of its own";
                return Err(tool.origin.error("tasks", message));
            }
            templates.insert(name.clone(), Arc::new(template));
        }
        Ok(templates)
    }

    fn check_examples(&self) -> Result<(), ConfigError> {
        for (source, examples) in &self.examples {
            for (wanted, index, line) in examples.all() {
                let fail =
                    |why| source.error_at(&["examples", wanted.name(), &index.to_string()], why);
                let quoted = text::quote(line);
                let Some(argv) = shlex::split(line).filter(|argv| !argv.is_empty()) else {
                    return Err(fail(format!("{quoted} is empty or has an open quote")));
                };
                let verdict = self.judge_command(&argv, &self.workspace);
                if verdict.decision != wanted {
                    let got = verdict.decision.name();
                    let why = self.explain(&verdict);
                    return Err(fail(format!(
                        "the example {quoted} gets {got}, not {}: {why}",
                        wanted.name()
                    )));
                }
            }
        }
        Ok(())
    }

    pub fn mode(&self) -> Mode {
        let mode_of = |version: &Version| version.config.sandbox.mode.unwrap_or_default();
        self.unaccepted
            .iter()
            .map(mode_of)
            .fold(mode_of(&self.accepted), Mode::min)
    }

    pub(super) fn versions(&self) -> impl Iterator<Item = &Version> {
        [&self.accepted].into_iter().chain(&self.unaccepted)
    }

    pub fn is_folder_in_workspace(&self, path: &Path) -> bool {
        self.facts.trace(path).real.starts_with(&self.workspace) && self.facts.is_folder(path)
    }

    pub fn has_shell(&self) -> bool {
        self.versions().all(|version| version.rules.has_shell)
    }

    /// Only the sandbox binds them, so there are none without it.
    pub fn has_file_tools(&self) -> bool {
        self.mode() != Mode::Off
            && self
                .versions()
                .all(|version| version.config.file_tools == Some(true))
    }

    pub fn takes_requests(&self) -> bool {
        self.versions()
            .all(|version| version.config.sandbox.requests == Some(true))
    }

    /// The verdict on a command that no rule matches.
    pub fn unlisted(&self) -> Decision {
        self.versions()
            .map(|version| version.rules.unlisted)
            .fold(Decision::Allow, Decision::max)
    }

    /// For a command that no rule adds anything to.
    pub fn timeouts(&self) -> Timeouts {
        Timeouts::new(&self.accepted.config.limits, &[])
    }

    /// An edit that waits for `trust` can keep more, and not less.
    pub fn retention(&self) -> Retention {
        let of = |version: &Version| super::limits::retention(&version.config.undo);
        self.unaccepted
            .iter()
            .map(of)
            .fold(of(&self.accepted), |a, b| Retention {
                keep: a.keep.max(b.keep),
                bytes: a.bytes.max(b.bytes),
            })
    }

    pub fn audit_file(&self) -> Option<&Path> {
        self.audit_file.as_deref()
    }

    pub fn audit_bytes(&self) -> Option<u64> {
        self.accepted.config.audit.size.map(|size| size.0)
    }

    /// The server's variables that some command gets.
    pub fn passed_variables(&self) -> impl Iterator<Item = String> {
        let of_rules = self.rules().iter().map(|rule| &rule.env);
        let all = of_rules
            .chain(self.accepted.tools().map(|tool| &tool.env))
            .chain([&self.accepted.config.env]);
        all.flat_map(|env| env.pass.clone())
    }

    pub fn credential_variables(&self) -> Vec<String> {
        let tables = self.accepted.config.credentials.0.values();
        let names = tables.filter_map(|table| match &table.from {
            CredentialSource::Env(name) => Some(name.clone()),
            CredentialSource::File(_) | CredentialSource::Command(_) => None,
        });
        names.collect()
    }

    pub fn rules(&self) -> &[Rule] {
        self.accepted.rules.all()
    }

    /// The job stores that tools name.
    pub fn task_stores(&self) -> impl Iterator<Item = &PathBuf> {
        self.accepted.task_stores()
    }

    pub fn example_count(&self) -> usize {
        self.examples
            .iter()
            .map(|(_, examples)| examples.all().count())
            .sum()
    }

    /// What can be run with this decision.
    pub fn offers(&self, decision: Decision) -> Vec<Offer> {
        let mut offers = self.accepted.rules.offers(decision, None);
        if decision == Decision::Allow {
            offers.extend(self.accepted.rules.patterns().iter().map(|pattern| Offer {
                program: format!("names matching /{}/", pattern.as_str()),
                forms: Vec::new(),
            }));
        }
        offers
    }

    pub fn allows_commands(&self) -> bool {
        self.rules()
            .iter()
            .any(|rule| rule.decision != Decision::Deny)
            || self.allows_without_rules()
    }

    fn allows_without_rules(&self) -> bool {
        !self.accepted.rules.patterns().is_empty()
            || self.has_shell()
            || self.unlisted() != Decision::Deny
    }

    /// The settings that each rule gives by itself. Rules together grant no more than one of them.
    fn settings_of_each_rule(&self) -> impl Iterator<Item = Settings> {
        let granting = self
            .rules()
            .iter()
            .filter(|rule| rule.decision != Decision::Deny)
            .map(Extras::from);
        let (special, plain): (Vec<_>, Vec<_>) = granting.partition(Extras::affect_settings);
        let uses_base = !plain.is_empty() || self.allows_without_rules();
        let base = uses_base.then(|| self.accepted.settings(&[], Tools::OfItsRules));
        let of_rules = special
            .into_iter()
            .map(|extras| Settings::new(&self.accepted.config, &[extras]));
        base.into_iter().chain(of_rules)
    }

    /// Whether any command may reach a network.
    pub fn reaches_network(&self) -> bool {
        self.settings_of_each_rule()
            .any(|settings| settings.reaches_network())
            || self.takes_requests()
    }

    /// Whether no command can change anything outside the private `/tmp`.
    pub fn is_read_only(&self) -> bool {
        self.settings_of_each_rule()
            .all(|settings| self.changes_nothing(&settings))
            && !self.takes_requests()
    }

    /// Every port that some command may open to the host.
    pub fn listen_ports(&self) -> Vec<u16> {
        let ports_of = |version: &Version| -> Vec<u16> {
            version
                .sandboxes()
                .flat_map(|sandbox| &sandbox.listen)
                .map(|port| port.get())
                .collect()
        };
        let mut ports = ports_of(&self.accepted);
        if let Some(theirs) = self.unaccepted.as_ref().map(ports_of) {
            ports.retain(|port| theirs.contains(port));
        }
        ports
    }
}
