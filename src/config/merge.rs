//! Stacks layers: a later one replaces a single value, and lists add up.

use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use figment::Figment;
use figment::providers::Serialized;

use super::{Config, ConfigError, Decision, Examples, Layer, Origin, Rule, Source, Words};

/// All layers as one. Names from `[commands]` have become rules, so that each keeps its origin.
#[derive(Clone, Debug)]
pub struct Merged {
    pub config: Config,
    pub examples: Vec<(Arc<Source>, Examples)>,
}

/// Presets go below every other layer, in a fixed order, and their paths start from `workspace`.
pub fn merge(layers: Vec<Layer>, workspace: &Path) -> Result<Merged, ConfigError> {
    let mut presets: Vec<_> = layers.iter().flat_map(|layer| layer.config.presets.clone()).collect();
    presets.sort();
    presets.dedup();
    let presets = presets.iter().map(|preset| Layer::parse(preset.source(), workspace));

    // figment would join the lists inside these, argv included, and forget their order and origin.
    let mut whole = Config::default();
    let mut examples = Vec::new();
    let mut figment = Figment::new();
    for layer in presets.chain(layers.into_iter().map(Ok)) {
        let Layer { source, mut config } = layer?;
        let commands = &mut config.commands;
        whole.rules.extend(by_name(&source, "allow", take(&mut commands.allow)));
        whole.rules.extend(by_name(&source, "allow_code", take(&mut commands.allow_code)));
        whole.rules.append(&mut config.rules);
        whole.tools.0.extend(take(&mut config.tools.0));
        whole.programs.0.extend(take(&mut config.programs.0));
        whole.env.path = config.env.path.take().or(whole.env.path);
        examples.push((source, take(&mut config.examples)));
        if config != Config::default() {
            figment = figment.admerge(Serialized::defaults(config));
        }
    }
    let mut config: Config = figment.extract().map_err(|error| ConfigError::new("the policy", error.to_string()))?;
    config.env.path = whole.env.path;
    let config = Config { rules: whole.rules, tools: whole.tools, programs: whole.programs, ..config };
    Ok(Merged { config, examples })
}

fn by_name<'a>(source: &'a Arc<Source>, key: &'a str, names: Vec<String>) -> impl Iterator<Item = Rule> + 'a {
    let origin = Origin::new(source, "commands", key);
    names.into_iter().map(move |name| Rule {
        command: vec![Words::One(name)],
        decision: Decision::Allow,
        reason: None,
        flags: Vec::new(),
        only_flags: None,
        args: Vec::new(),
        runs_code: key == "allow_code",
        sandbox: Default::default(),
        env: Default::default(),
        limits: Default::default(),
        origin: origin.clone(),
    })
}

impl Config {
    /// Keeps only the grants that `other` has too, and takes on its denials.
    /// Rules are left alone: a command is judged by both sets.
    pub fn narrow_to(&mut self, other: &Self) {
        fn shared<T: PartialEq>(ours: &mut Vec<T>, theirs: &[T]) {
            ours.retain(|item| theirs.contains(item));
        }
        fn stricter<T: Ord + Copy>(ours: &mut Option<T>, theirs: Option<T>, default: T) {
            if theirs.is_some_and(|theirs| theirs < ours.unwrap_or(default)) {
                *ours = theirs;
            }
        }
        let (ours, theirs) = (&mut self.sandbox, &other.sandbox);
        shared::<PathBuf>(&mut ours.read, &theirs.read);
        shared(&mut ours.write, &theirs.write);
        shared(&mut ours.network, &theirs.network);
        shared(&mut ours.listen, &theirs.listen);
        for (ours, theirs) in [(&mut ours.hide, &theirs.hide), (&mut ours.protect, &theirs.protect)] {
            ours.retain(|pattern| !pattern.starts_with('!') || theirs.contains(pattern));
            let added = theirs.iter().filter(|pattern| !pattern.starts_with('!') && !ours.contains(pattern));
            ours.extend(added.cloned().collect::<Vec<_>>());
        }
        ours.read_only = theirs.read_only.filter(|read_only| *read_only).or(ours.read_only);
        if theirs.mode.unwrap_or_default() == super::Mode::Enforce {
            ours.mode = None;
        }
        shared(&mut self.env.pass, &other.env.pass);
        self.tools.0.retain(|name, tool| other.tools.0.get(name) == Some(tool));

        let (ours, theirs) = (&mut self.limits, &other.limits);
        stricter(&mut ours.timeout, theirs.timeout, super::defaults::TIMEOUT);
        stricter(&mut ours.max_timeout, theirs.max_timeout, super::defaults::MAX_TIMEOUT);
        stricter(&mut ours.job_timeout, theirs.job_timeout, super::defaults::JOB_TIMEOUT);
        stricter(&mut ours.memory, theirs.memory, super::Size(u64::MAX));
    }
}
