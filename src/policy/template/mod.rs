//! Template tools: an argv that the owner wrote, with fields that the client fills in.

mod argv;
mod path_fields;
mod schema;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::{Map, Value};

use self::argv::Argv;
use self::schema::Schema;
use super::context::Extras;
use super::program::{self, Installation};
use super::{Launch, Refusal, Snapshot};
use crate::config::{ConfigError, Sandbox, Tool};
use crate::plan::Plan;
use crate::text::quote;

const BUILT_IN_TOOLS: [&str; 2] = ["shell_execute", "shell_job"];

#[derive(Debug)]
pub struct Template {
    pub name: String,
    pub definition: Tool,
    argv: Argv,
    schema: Schema,
    launch: OnceLock<Launch>,
}

impl Template {
    pub fn compile(name: &str, definition: Tool) -> Result<Self, ConfigError> {
        let fail = |key, why| definition.origin.error(key, format!("tool `{name}`: {why}"));
        if BUILT_IN_TOOLS.contains(&name) {
            return Err(fail("name", "a built-in tool has this name; choose another".into()));
        }
        let argv = Argv::parse(&definition.exec).map_err(|why| fail("exec", why))?;
        let schema = Schema::new(definition.input_schema.clone(), &argv).map_err(|why| fail("input_schema", why))?;
        if let Some(field) = definition.paths.fields.iter().find(|field| !schema.holds_text(field)) {
            return Err(fail("paths", format!("the path field `{field}` is not a string placeholder of the command")));
        }
        if let Some(field) = definition.dash_fields.iter().find(|field| !argv.fields().any(|used| used == *field)) {
            return Err(fail("dash_fields", format!("`{field}` is not a placeholder of the command")));
        }
        if let Some(root) = definition.paths.roots.iter().find(|root| !root.is_dir()) {
            return Err(fail("paths", format!("the root {} is not a folder", quote(root))));
        }
        Ok(Self { name: name.into(), definition, argv, schema, launch: OnceLock::new() })
    }

    pub fn input_schema(&self) -> &Map<String, Value> {
        self.schema.as_json()
    }

    pub fn description(&self) -> String {
        self.definition.description.clone().unwrap_or_else(|| {
            let words: Vec<_> = self.definition.exec.iter().map(|words| words.as_slice().join(" ")).collect();
            format!("Runs `{}`.", crate::audit::redact_argv(&words).join(" "))
        })
    }

    /// Checks the client's values and fills them in.
    pub fn plan(&self, arguments: Map<String, Value>, directory: &Path) -> Result<Plan, String> {
        let values = self.schema.accept(arguments)?;
        let rendered = self.argv.render(&values)?;
        let mut options_ended = false;
        for item in &rendered {
            options_ended |= item.fields.is_empty() && item.text == "--";
            if let Some(field) =
                item.fields.iter().find(|field| self.definition.paths.fields.iter().any(|f| f == *field))
            {
                path_fields::check(item, &self.definition.paths, directory)
                    .map_err(|why| format!("`{field}`: {why}"))?;
            }
            let may_be_option =
                |field: &str| self.schema.is_pinned(field) || self.definition.dash_fields.iter().any(|f| f == field);
            let unvouched = item.opened_by.filter(|field| !options_ended && !may_be_option(field));
            if let Some(field) = unvouched.filter(|field| looks_like_option(&item.text, self.schema.holds_text(field)))
            {
                let value = quote(&item.text);
                return Err(format!(
                    "`{field}`: {value} would be read as an option. \
                     The owner can permit that with a literal `--` before it, an `enum`, or `dash_fields`."
                ));
            }
        }
        Ok(Plan::single(rendered.into_iter().map(|item| item.text).collect(), directory.into()))
    }

    /// Whether the sandbox keeps this tool from changing anything.
    pub fn is_read_only(&self, snapshot: &Snapshot) -> bool {
        let sandboxes = [&self.definition.sandbox, &snapshot.config.sandbox];
        snapshot.mode() != crate::config::Mode::Off
            && sandboxes.iter().any(|each| each.read_only == Some(true))
            && sandboxes.iter().all(|each| each.write.is_empty() && each.network.is_empty())
    }

    pub(super) fn extras(&self) -> Extras<'_> {
        Extras {
            sandbox: &self.definition.sandbox,
            env: &self.definition.env,
            limits: &self.definition.limits,
            is_preset: false,
        }
    }

    /// A missing program is looked for again at each call, so installing it needs no restart.
    pub fn launch(&self, snapshot: &Snapshot) -> Result<Launch, Refusal> {
        if let Some(launch) = self.launch.get() {
            return Ok(launch.clone());
        }
        let name = self.argv.program();
        let mut installed = Installation::default();
        let program = match name.contains('/') {
            true => Some(PathBuf::from(name)).filter(|path| path.exists()).inspect(|path| installed.add(path, 0)),
            false => program::find(name, &program::server_path()).inspect(|path| installed.add_found(path, 0)),
        };
        let Some(program) = program else {
            let message = format!("{} failed to start: there is no such program on the server's PATH.", quote(name));
            return Err(Refusal { program_missing: true, ..message.into() });
        };
        let paths = &self.definition.paths;
        let mut sandbox: Sandbox = self.definition.sandbox.clone();
        let is_read_only = [&sandbox, &snapshot.config.sandbox].iter().any(|each| each.read_only == Some(true));
        if is_read_only { &mut sandbox.read } else { &mut sandbox.write }.extend(paths.roots.iter().cloned());
        let context = snapshot.build_context(&[Extras { sandbox: &sandbox, ..self.extras() }], installed, &paths.deny);
        Ok(self.launch.get_or_init(|| Launch { program, context: context.into() }).clone())
    }
}

/// `-x`, `--x` and `--` do. `--- a/file`, `- item`, a lone `-` and a negative number field do not.
fn looks_like_option(text: &str, is_text: bool) -> bool {
    let after_dashes = text.strip_prefix("--").or_else(|| text.strip_prefix('-'));
    let starts_a_name = |rest: &str| rest.starts_with(|c: char| c != '-' && !c.is_whitespace());
    is_text && (text == "--" || after_dashes.is_some_and(starts_a_name))
}
