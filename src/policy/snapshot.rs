//! The compiled policy. It never changes; a reload builds another.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;

use super::context::{Context, Extras};
use super::program::Installation;
use super::rules::Rules;
use super::template::Template;
use crate::config::{
    Config, ConfigError, Decision, Examples, Limits, Loaded, Mode, POLICY_NAMES, Rule, Source, Sources, Tool,
};
use crate::paths::{self, Trace};
use crate::sync::Lock;
use crate::text;

/// Past this many combinations of rules, contexts are built afresh.
const MAX_CACHED_CONTEXTS: usize = 1024;

#[derive(Debug)]
pub struct Snapshot {
    pub(super) config: Config,
    pub(super) rules: Rules,
    /// The rules of a version that waits for `shellfence trust`. They can only make a verdict stricter.
    pub(super) suspect_rules: Option<Rules>,
    pub(super) examples: Vec<(Arc<Source>, Examples)>,
    pub(super) workspace_as_named: PathBuf,
    pub(super) workspace_writable: bool,
    /// Every folder that some command may write, free of links.
    pub writable: Vec<PathBuf>,
    pub(super) hidden_paths: Vec<PathBuf>,
    pub(super) protected_paths: Vec<PathBuf>,
    contexts: Mutex<HashMap<Vec<usize>, Arc<Context>>>,
    pub templates: IndexMap<String, Arc<Template>>,
    pub workspace: PathBuf,
    /// Where an omitted or relative `directory` starts.
    pub start_directory: PathBuf,
    /// The policy file, and the text that is in force.
    pub file: Option<(PathBuf, String)>,
    pub hash: String,
    /// Why a policy file, or its latest version, is not in force.
    pub withheld: Option<String>,
}

impl Snapshot {
    /// Fails if the policy does not give the verdicts of its own examples.
    pub fn compile(loaded: Loaded, sources: &Sources) -> Result<Self, ConfigError> {
        let Loaded { merged, mut suspect, file, workspace: workspace_as_named, workspace_is_named, withheld } = loaded;
        let mut config = merged.config;
        if let Some((suspect, _)) = &suspect {
            config.narrow_to(&suspect.config);
        }
        let workspace = Trace::of(&workspace_as_named).real;
        // Desktop clients start servers in these folders without anyone having chosen them.
        let is_accidental = !workspace_is_named && paths::is_root_or_home(&workspace);
        let workspace_writable = config.sandbox.read_only != Some(true) && !is_accidental;
        let started_inside = sources.working_dir.starts_with(&workspace);
        let start_directory = if started_inside { &sources.working_dir } else { &workspace }.clone();

        let compile_tool =
            |(name, tool): (String, Tool)| Template::compile(&name, tool).map(|template| (name, Arc::new(template)));
        let tools = std::mem::take(&mut config.tools.0).into_iter();
        let templates: IndexMap<_, _> = tools.map(compile_tool).collect::<Result<_, _>>()?;
        let tools = || templates.values().map(|template| &template.definition);

        let sandboxes = config.rules.iter().map(|rule| &rule.sandbox).chain(tools().map(|tool| &tool.sandbox));
        let writes = sandboxes.chain([&config.sandbox]).flat_map(|sandbox| &sandbox.write);
        let mut writable: Vec<_> = writes.chain(tools().flat_map(|tool| &tool.paths.roots)).collect();
        writable.extend(workspace_writable.then_some(&workspace));
        writable.sort();
        writable.dedup();
        let writable: Vec<_> = writable.into_iter().map(|path| Trace::of(path).real).collect();

        if let Some(tool) =
            tools().find(|tool| store_of(tool).is_some_and(|store| workspace.starts_with(Trace::of(&store).real)))
        {
            return Err(tool
                .origin
                .error("tasks", "a task store is hidden from commands, so give it a folder of its own"));
        }
        let audit_file =
            config.audit.file.clone().filter(|file| !file.starts_with("/dev") || file.starts_with("/dev/shm"));
        let hidden_paths = tools().filter_map(store_of).chain(audit_file).chain(sources.secret_files.clone()).collect();
        let policy_files = POLICY_NAMES.iter().map(|name| workspace.join(name)).chain(sources.candidates());
        let mut of_other_projects = crate::config::trust::Record::trusted_files();
        of_other_projects.retain(|file| paths::is_under_any(&Trace::of(file).real, &writable));
        let protected_paths: indexmap::IndexSet<_> =
            policy_files.chain(of_other_projects).chain(sources.schema_files.clone()).collect();

        let snapshot = Self {
            hash: sources.fingerprint(
                &file.iter().map(|(_, text)| text).chain(suspect.iter().map(|(_, text)| text)).collect::<Vec<_>>(),
            ),
            rules: Rules::take_from(&mut config),
            suspect_rules: suspect.as_mut().map(|(suspect, _)| Rules::take_from(&mut suspect.config)),
            examples: merged.examples,
            contexts: Mutex::default(),
            protected_paths: protected_paths.into_iter().collect(),
            config,
            workspace_as_named,
            workspace_writable,
            writable,
            hidden_paths,
            templates,
            workspace,
            start_directory,
            file,
            withheld,
        };
        if snapshot.suspect_rules.is_none() {
            snapshot.check_examples()?;
        }
        Ok(snapshot)
    }

    pub fn mode(&self) -> Mode {
        self.config.sandbox.mode.unwrap_or_default()
    }

    pub fn limits(&self) -> &Limits {
        &self.config.limits
    }

    pub fn audit_file(&self) -> Option<&Path> {
        self.config.audit.file.as_deref()
    }

    pub fn rules(&self) -> &[Rule] {
        self.rules.all()
    }

    /// The default job store, then those of the tools.
    pub fn job_stores(&self) -> Vec<PathBuf> {
        paths::state_dir()
            .into_iter()
            .chain(self.templates.values().filter_map(|each| store_of(&each.definition)))
            .collect()
    }

    pub fn example_count(&self) -> usize {
        self.examples.iter().map(|(_, each)| each.allow.len() + each.ask.len() + each.deny.len()).sum()
    }

    /// Commands that can be run with this decision, in a few words each.
    pub fn offers(&self, decision: Decision) -> Vec<String> {
        let mut offers = self.rules.offers(decision, None);
        if decision == Decision::Allow {
            offers.extend(self.rules.patterns().iter().map(|pattern| format!("names matching /{}/", pattern.as_str())));
        }
        offers
    }

    pub fn allows_commands(&self) -> bool {
        self.granting_rules().next().is_some() || !self.rules.patterns().is_empty()
    }

    fn granting_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules().iter().filter(|rule| rule.decision != Decision::Deny)
    }

    /// Whether any command may reach a network.
    pub fn reaches_network(&self) -> bool {
        let mut sandboxes = self.granting_rules().map(|rule| &rule.sandbox).chain([&self.config.sandbox]);
        self.mode() == Mode::Off || sandboxes.any(|sandbox| !sandbox.network.is_empty())
    }

    /// Whether no command can change anything outside the private `/tmp`.
    pub fn is_read_only(&self) -> bool {
        let rules_are_read_only =
            self.rules.patterns().is_empty() && self.granting_rules().all(|rule| rule.sandbox.read_only == Some(true));
        let mut sandboxes = self.granting_rules().map(|rule| &rule.sandbox).chain([&self.config.sandbox]);
        !self.reaches_network()
            && (!self.workspace_writable || rules_are_read_only)
            && sandboxes.all(|sandbox| sandbox.write.is_empty())
    }

    /// Every port that some command may open to the host.
    pub fn listen_ports(&self) -> Vec<u16> {
        let tools = self.templates.values().map(|template| &template.definition.sandbox);
        let sandboxes = self.rules().iter().map(|rule| &rule.sandbox).chain(tools).chain([&self.config.sandbox]);
        sandboxes.flat_map(|sandbox| &sandbox.listen).map(|port| port.get()).collect()
    }

    /// For a command that no rule adds anything to.
    pub fn base_context(&self) -> Arc<Context> {
        self.context_for(&[])
    }

    /// The context that the first call is most likely to need.
    pub fn likely_context(&self) -> Arc<Context> {
        match (self.rules().iter().position(|rule| rule.decision == Decision::Allow), self.templates.first()) {
            (None, Some((_, template))) => template.launch(self).map_or_else(|_| self.base_context(), |l| l.context),
            (first_rule, _) => self.context_for(first_rule.as_slice()),
        }
    }

    pub(super) fn context_for(&self, rule_ids: &[usize]) -> Arc<Context> {
        let shapes_context = |rule: &Rule| {
            rule.sandbox != Default::default()
                || rule.env != Default::default()
                || rule.limits.memory.is_some()
                || rule.limits.processes.is_some()
        };
        let key: Vec<_> = rule_ids.iter().copied().filter(|id| shapes_context(&self.rules()[*id])).collect();
        let mut contexts = self.contexts.locked();
        if contexts.len() > MAX_CACHED_CONTEXTS {
            contexts.clear();
        }
        let build = |key: &Vec<usize>| {
            let mut rules: Vec<_> = key.iter().map(|id| &self.rules()[*id]).collect();
            // Where two rules set one variable, the narrower rule wins, whichever was written first.
            rules.sort_by_cached_key(|rule| (rule.command.len(), rule.flags.len(), format!("{:?}", rule.env)));
            let extras: Vec<_> = rules.into_iter().map(extras_of).collect();
            Arc::new(self.build_context(&extras, Installation::default(), &[]))
        };
        contexts.entry(key).or_insert_with_key(build).clone()
    }

    fn check_examples(&self) -> Result<(), ConfigError> {
        for (source, examples) in &self.examples {
            let lists =
                [(Decision::Allow, &examples.allow), (Decision::Ask, &examples.ask), (Decision::Deny, &examples.deny)];
            for (wanted, lines) in lists {
                for (index, line) in lines.iter().enumerate() {
                    let fail = |why| source.error_at(&["examples", wanted.name(), &index.to_string()], why);
                    let argv = shlex::split(line).filter(|argv| !argv.is_empty());
                    let argv =
                        argv.ok_or_else(|| fail(format!("{} is empty or has an open quote", text::quote(line))))?;
                    let ruling = self.rule_on(&argv, &self.workspace);
                    if ruling.decision != wanted {
                        let (line, got, wanted) = (text::quote(line), ruling.decision.name(), wanted.name());
                        return Err(fail(format!(
                            "the example {line} gets {got}, not {wanted}: {}",
                            self.why(&ruling)
                        )));
                    }
                }
            }
        }
        Ok(())
    }
}

fn store_of(tool: &Tool) -> Option<PathBuf> {
    tool.tasks.as_ref()?.store.clone()
}

pub(super) fn extras_of(rule: &Rule) -> Extras<'_> {
    Extras { sandbox: &rule.sandbox, env: &rule.env, limits: &rule.limits, is_preset: rule.origin.is_preset() }
}
