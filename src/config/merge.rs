//! Stacks layers: a later one replaces a single value, and lists add up.

use std::mem::take;
use std::path::Path;
use std::sync::Arc;

use figment::Figment;
use figment::providers::Serialized;

use super::{Config, ConfigError, Decision, Examples, Layer, Origin, Rule, Source, Tool, Words};
use crate::model::Mode;

/// All layers as one. Names from `[commands]` have become rules, so that each keeps its origin.
#[derive(Clone, Debug)]
pub struct Merged {
    pub config: Config,
    pub examples: Vec<(Arc<Source>, Examples)>,
}

/// Presets go below every other layer, in a fixed order, and their paths start from `workspace`.
/// What the first `shared` layers deny, no later one allows.
pub fn merge(layers: Vec<Layer>, shared: usize, workspace: &Path) -> Result<Merged, ConfigError> {
    let mut denials = Denials::of(&layers[..shared]);
    layers[shared..]
        .iter()
        .try_for_each(|layer| denials.compare(layer))?;
    let mut presets: Vec<_> = layers
        .iter()
        .flat_map(|layer| layer.config.presets.clone())
        .collect();
    presets.sort();
    presets.dedup();
    let presets = presets
        .iter()
        .map(|preset| Layer::parse(preset.source(), workspace));

    // figment would join the lists inside these, argv included, and forget their order and origin.
    let mut whole = Config::default();
    let mut examples = Vec::new();
    let mut figment = Figment::new();
    for layer in presets.chain(layers.into_iter().map(Ok)) {
        let Layer { source, mut config } = layer?;
        let commands = &mut config.commands;
        whole
            .rules
            .extend(by_name(&source, "allow", take(&mut commands.allow)));
        whole.rules.extend(by_name(
            &source,
            "allow_code",
            take(&mut commands.allow_code),
        ));
        whole.rules.append(&mut config.rules);
        whole.tools.0.extend(take(&mut config.tools.0));
        whole.credentials.0.extend(take(&mut config.credentials.0));
        whole.programs.0.extend(take(&mut config.programs.0));
        whole.env.path = config.env.path.take().or(whole.env.path);
        examples.push((source, take(&mut config.examples)));
        if config != Config::default() {
            figment = figment.admerge(Serialized::defaults(config));
        }
    }
    let mut config: Config = figment
        .extract()
        .map_err(|error| ConfigError::new("the policy", error.to_string()))?;
    config.env.path = whole.env.path;
    let mut config = Config {
        rules: whole.rules,
        credentials: whole.credentials,
        tools: whole.tools,
        programs: whole.programs,
        ..config
    };
    config.commands.unlisted = denials
        .of_unlisted
        .then_some(Decision::Deny)
        .or(config.commands.unlisted);
    config.tools.0.extend(denials.tools.iter().cloned());
    config.shared_denials = denials;
    super::credentials::settle(&mut config)?;
    Ok(Merged { config, examples })
}

/// What shared files deny by other means than a rule. Rules add up, so theirs hold anyway.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Denials {
    of_unlisted: bool,
    tools: Vec<(String, Tool)>,
    /// Patterns that no later `!` takes back.
    pub hide: Vec<String>,
    pub protect: Vec<String>,
    /// A warning for each later setting that they overrule.
    pub overruled: Vec<String>,
}

impl Denials {
    fn of(layers: &[Layer]) -> Self {
        let configs = || layers.iter().map(|layer| &layer.config);
        let patterns = |pick: fn(&Config) -> &Vec<String>| {
            configs()
                .flat_map(pick)
                .filter(|line| !line.trim().starts_with('!'))
                .cloned()
                .collect()
        };
        let tools = configs().flat_map(|config| config.tools.0.clone());
        Self {
            of_unlisted: configs().any(|config| config.commands.unlisted == Some(Decision::Deny)),
            tools: tools
                .filter(|(_, tool)| tool.decision == Some(Decision::Deny))
                .collect(),
            hide: patterns(|config| &config.sandbox.hide),
            protect: patterns(|config| &config.sandbox.protect),
            overruled: Vec::new(),
        }
    }

    fn compare(&mut self, Layer { source, config }: &Layer) -> Result<(), ConfigError> {
        if config.sandbox.mode == Some(Mode::Off) && self.hide.len() + self.protect.len() > 0 {
            let why = "a shared policy hides or protects files, which takes the sandbox; leave it on, or change that policy";
            return Err(source.error_at(&["sandbox", "mode"], why));
        }
        let mut warn = |keys: &[&str], denied: &str| {
            let why = format!(
                "`{}` is overruled, since a shared policy {denied}",
                keys.join(".")
            );
            self.overruled.push(source.error_at(keys, why).to_string());
        };
        if self.of_unlisted
            && config
                .commands
                .unlisted
                .is_some_and(|wanted| wanted != Decision::Deny)
        {
            warn(&["commands", "unlisted"], "denies unlisted commands");
        }
        for (name, _) in self
            .tools
            .iter()
            .filter(|(name, _)| config.tools.0.contains_key(name))
        {
            warn(&["tools", name], "denies that tool");
        }
        for (key, denied, own) in [
            ("hide", &self.hide, &config.sandbox.hide),
            ("protect", &self.protect, &config.sandbox.protect),
        ] {
            for name in own.iter().filter_map(|line| line.trim().strip_prefix('!')) {
                let covers = |pattern: &&String| {
                    *pattern == name
                        || glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name))
                };
                if let Some(pattern) = denied.iter().find(covers) {
                    warn(
                        &["sandbox", key],
                        &format!("has {pattern:?} there, which \"!{name}\" cannot take back"),
                    );
                }
            }
        }
        Ok(())
    }
}

fn by_name<'a>(
    source: &'a Arc<Source>,
    key: &'a str,
    names: Vec<String>,
) -> impl Iterator<Item = Rule> + 'a {
    let origin = Origin::new(source, "commands", key);
    names.into_iter().map(move |name| Rule {
        command: vec![Words::One(name)],
        decision: Decision::Allow,
        reason: None,
        flags: Vec::new(),
        only_flags: None,
        args: Vec::new(),
        runs_code: key == "allow_code",
        needs_undo: false,
        starts: None,
        credentials: Vec::new(),
        sandbox: Default::default(),
        env: Default::default(),
        limits: Default::default(),
        origin: origin.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(texts: &[&str]) -> Config {
        let parse = |text: &&str| {
            Layer::parse(
                Source::file("p.toml".as_ref(), (*text).into()),
                "/w".as_ref(),
            )
        };
        let layers = texts.iter().map(parse).collect::<Result<_, _>>().unwrap();
        merge(layers, 0, "/w".as_ref()).unwrap().config
    }

    #[test]
    fn a_later_layer_replaces_a_value_and_adds_to_a_list() {
        let config = merged(&[
            "sandbox = { read = ['a'], read_only = true }",
            "sandbox = { read = ['/b'], read_only = false }",
        ]);
        assert_eq!(config.sandbox.read, [Path::new("/w/a"), Path::new("/b")]);
        assert_eq!(config.sandbox.read_only, Some(false));
    }

    #[test]
    fn the_commands_path_is_one_value() {
        let config = merged(&["env.path = ['/a']", "env.path = ['/b']", "env.pass = ['X']"]);
        assert_eq!(config.env.path, Some(vec!["/b".into()]));
    }

    #[test]
    fn names_become_rules_in_the_order_of_their_layers() {
        let config = merged(&["commands.allow = ['ls']", "commands.allow_code = ['sh']"]);
        let rules: Vec<_> = config
            .rules
            .iter()
            .map(|rule| (&*rule.command[0].as_slice()[0], rule.runs_code))
            .collect();
        assert_eq!(rules, [("ls", false), ("sh", true)]);
    }
}
