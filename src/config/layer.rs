//! One layer of settings, with its paths made absolute and its values checked.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::source::with_nearest_key;
use super::{Config, ConfigError, Env, Origin, POLICY_VERSION, SandboxTable, Source, validate};
use crate::model::CredentialSource;
use crate::model::paths::normalize;
use crate::sys::user::absolute;

#[derive(Clone, Debug)]
pub struct Layer {
    pub source: Arc<Source>,
    pub config: Config,
}

/// How a variable's text becomes a value.
enum Shape {
    Names,
    Folders,
    Single,
}

const VARIABLES: [(&str, &str, Shape); 10] = [
    ("ALLOW_COMMANDS", "commands.allow", Shape::Names),
    ("ALLOWED_COMMANDS", "commands.allow", Shape::Names),
    ("ALLOW_PATTERNS", "commands.patterns", Shape::Names),
    ("MCP_SHELL_ALLOW_CODE", "commands.allow_code", Shape::Names),
    ("MCP_SHELL_CHILD_ENV_ALLOWLIST", "env.pass", Shape::Names),
    ("MCP_SHELL_SAFE_PATH", "env.path", Shape::Folders),
    (
        "MCP_SHELL_DEFAULT_TIMEOUT_SECONDS",
        "limits.timeout",
        Shape::Single,
    ),
    (
        "MCP_SHELL_MAX_TIMEOUT_SECONDS",
        "limits.max_timeout",
        Shape::Single,
    ),
    (
        "MCP_SHELL_OUTPUT_LIMIT_BYTES",
        "limits.output",
        Shape::Single,
    ),
    ("MCP_SHELL_SANDBOX", "sandbox.mode", Shape::Single),
];

/// A variable's value without stray spaces. An empty one counts as unset.
pub fn variable(name: &str) -> Result<Option<String>, ConfigError> {
    match std::env::var(name) {
        Ok(value) => Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty())),
        Err(std::env::VarError::NotPresent) => Ok(None),
        Err(_) => Err(ConfigError::new(name, "the value is not UTF-8")),
    }
}

pub fn split_list(list: &str, separator: char) -> Vec<&str> {
    list.split(separator)
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .collect()
}

impl Layer {
    /// Relative paths start from `base`.
    pub fn new(source: Arc<Source>, mut config: Config, base: &Path) -> Result<Self, ConfigError> {
        for (index, rule) in config.rules.iter_mut().enumerate() {
            rule.origin = Origin::new(&source, "rules", index);
        }
        for (name, tool) in &mut config.tools.0 {
            tool.origin = Origin::new(&source, "tools", name);
        }
        validate::layer(&source, &config)?;
        if source.is_preset {
            let sandboxes = config
                .rules
                .iter_mut()
                .map(|rule| &mut rule.sandbox)
                .chain([&mut config.sandbox]);
            let grants =
                sandboxes.flat_map(|sandbox| sandbox.read.iter_mut().chain(&mut sandbox.write));
            grants.for_each(super::folders::resolve_in_place);
        }
        anchor(&mut config, base);
        Ok(Self { source, config })
    }

    pub fn parse(source: Arc<Source>, base: &Path) -> Result<Self, ConfigError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        // A newer format may hold keys that this release does not know, so its version is the error
        // to report.
        let config = source
            .parse::<Config>()
            .map_err(|error| match source.parse() {
                Ok(Versioned { version }) if version != POLICY_VERSION => {
                    validate::wrong_version(&source, version)
                }
                _ => error,
            })?;
        Self::new(source, config, base)
    }

    /// A layer that sets one dotted key.
    pub fn setting(
        name: &str,
        key: &str,
        value: toml::Value,
        base: &Path,
    ) -> Result<Self, ConfigError> {
        let nest = |value, part: &str| {
            toml::Value::Table(toml::Table::from_iter([(part.trim().to_owned(), value)]))
        };
        let config = Config::deserialize(key.rsplit('.').fold(value, nest))
            .map_err(|error| ConfigError::new(name, with_nearest_key(error.message().into())))?;
        if !config.extends.is_empty() {
            return Err(ConfigError::new(name, "`extends` belongs in a policy file"));
        }
        Self::new(Source::named(name), config, base)
    }

    pub fn from_variables(base: &Path) -> Result<Vec<Self>, ConfigError> {
        let mut layers = Vec::new();
        for (name, key, shape) in VARIABLES {
            let Some(text) = variable(name)? else {
                continue;
            };
            let value = match shape {
                Shape::Names => split_list(&text, ',').into(),
                Shape::Folders => split_list(&text, ':').into(),
                Shape::Single => text.into(),
            };
            layers.push(Self::setting(name, key, value, base)?);
        }
        Ok(layers)
    }
}

/// Makes every path absolute.
fn anchor(config: &mut Config, base: &Path) {
    anchor_paths(
        config.workspace.iter_mut().chain(&mut config.audit.file),
        base,
    );
    anchor_grants(&mut config.sandbox, &mut config.env, base);
    anchor_programs(
        config
            .commands
            .allow
            .iter_mut()
            .chain(&mut config.commands.allow_code),
        base,
    );
    for table in config.credentials.0.values_mut() {
        match &mut table.from {
            CredentialSource::File(file) => *file = absolute(base, file),
            CredentialSource::Command(argv) => anchor_programs(&mut argv[..1], base),
            CredentialSource::Env(_) => {}
        }
    }
    for rule in &mut config.rules {
        anchor_programs(rule.command[0].as_mut_slice(), base);
        anchor_grants(&mut rule.sandbox, &mut rule.env, base);
    }
    for tool in config.tools.0.values_mut() {
        anchor_programs(tool.exec[0].as_mut_slice(), base);
        anchor_grants(&mut tool.sandbox, &mut tool.env, base);
        let store = tool.tasks.iter_mut().flat_map(|tasks| &mut tasks.store);
        anchor_paths(
            tool.paths
                .roots
                .iter_mut()
                .chain(&mut tool.paths.deny)
                .chain(store),
            base,
        );
    }
}

fn anchor_grants(sandbox: &mut SandboxTable, env: &mut Env, base: &Path) {
    anchor_paths(
        sandbox
            .read
            .iter_mut()
            .chain(&mut env.extra_path)
            .chain(env.path.iter_mut().flatten()),
        base,
    );
    for path in &mut sandbox.write {
        let is_folder = path.as_os_str().as_bytes().ends_with(b"/");
        *path = absolute(base, path);
        if is_folder {
            path.push("");
        }
    }
}

fn anchor_paths<'a>(all: impl Iterator<Item = &'a mut PathBuf>, base: &Path) {
    all.for_each(|path| *path = absolute(base, path));
}

fn anchor_programs<'a>(programs: impl IntoIterator<Item = &'a mut String>, base: &Path) {
    for program in programs {
        *program = match program.trim() {
            path if path.contains('/') => normalize(&absolute(base, path.as_ref()))
                .display()
                .to_string(),
            name => name.to_owned(),
        };
    }
}
