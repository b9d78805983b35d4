//! Template tools: an argv that the owner wrote, with fields that the client fills in.

mod argv;
mod error;
mod path_fields;
mod schema;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};

use self::argv::{Argv, Rendered};
use self::error::DefinitionError;
pub use self::error::ValueError;
use self::schema::Schema;
use super::settings::Settings;
use super::version::Version;
use super::{CallLimits, Executable, Facts, Refusal, Snapshot};
use crate::config::{ConfigError, Decision, Tool};
use crate::model::plan::Plan;
use crate::model::redact::redact_argv;
use crate::model::{EXECUTE, JOB};

#[derive(Debug)]
pub struct Template {
    pub name: String,
    pub definition: Tool,
    argv: Argv,
    schema: Schema,
    executable: OnceLock<Executable>,
}

impl Template {
    pub fn compile(name: &str, definition: Tool) -> Result<Self, ConfigError> {
        let (argv, schema) = parse(name, &definition).map_err(|error| {
            definition
                .origin
                .error(error.key(), format!("tool `{name}`: {error}"))
        })?;
        Ok(Self {
            name: name.into(),
            definition,
            argv,
            schema,
            executable: OnceLock::new(),
        })
    }

    pub fn input_schema(&self) -> &Map<String, Value> {
        self.schema.as_json()
    }

    pub fn description(&self) -> String {
        self.definition.description.clone().unwrap_or_else(|| {
            let groups = self
                .definition
                .exec
                .iter()
                .map(|words| words.as_slice().join(" "));
            format!(
                "Runs `{}`.",
                redact_argv(&groups.collect::<Vec<_>>()).join(" ")
            )
        })
    }

    /// Checks the client's values and fills them in.
    pub fn plan(
        &self,
        arguments: Map<String, Value>,
        directory: &Path,
        facts: &dyn Facts,
    ) -> Result<Plan, ValueError> {
        let values = self.schema.accept(arguments)?;
        let rendered = self.argv.render(&values)?;
        let paths = &self.definition.paths;
        let mut options_ended = false;
        for argument in &rendered {
            options_ended |= argument.fields.is_empty() && argument.text == "--";
            if let Some(field) = argument
                .fields
                .iter()
                .find(|field| paths.fields.iter().any(|path| path == *field))
            {
                path_fields::check(argument, paths, directory, facts).map_err(|error| {
                    ValueError::Path {
                        field: (*field).into(),
                        error,
                    }
                })?;
            }
            if !options_ended {
                self.refuse_option(argument)?;
            }
        }
        let argv = rendered.into_iter().map(|argument| argument.text).collect();
        Ok(Plan::single(argv, directory.into()))
    }

    /// A value is never an option, unless the owner said that it may be.
    fn refuse_option(&self, argument: &Rendered) -> Result<(), ValueError> {
        let Some(field) = argument.opened_by else {
            return Ok(());
        };
        let may_be_option = self.schema.is_pinned(field)
            || self.definition.dash_fields.iter().any(|dash| dash == field);
        if !may_be_option && self.schema.holds_text(field) && looks_like_option(&argument.text) {
            return Err(ValueError::LooksLikeOption {
                field: field.into(),
                value: argument.text.clone(),
            });
        }
        Ok(())
    }
}

fn parse(name: &str, tool: &Tool) -> Result<(Argv, Schema), DefinitionError> {
    if [EXECUTE, JOB].contains(&name) {
        return Err(DefinitionError::ReservedName);
    }
    let argv = Argv::parse(&tool.exec)?;
    let schema = Schema::new(tool.input_schema.clone(), &argv)?;
    if let Some(field) = tool
        .paths
        .fields
        .iter()
        .find(|field| !schema.holds_text(field))
    {
        return Err(DefinitionError::PathFieldNotText(field.clone()));
    }
    if let Some(field) = tool
        .dash_fields
        .iter()
        .find(|field| !argv.fields().any(|used| used == *field))
    {
        return Err(DefinitionError::UnknownDashField(field.clone()));
    }
    Ok((argv, schema))
}

/// `-x`, `--x` and `--` do. `--- a/file`, `- item` and a lone `-` do not.
fn looks_like_option(text: &str) -> bool {
    let after_dashes = text.strip_prefix("--").or_else(|| text.strip_prefix('-'));
    let starts_a_name = |rest: &str| rest.starts_with(|c: char| c != '-' && !c.is_whitespace());
    text == "--" || after_dashes.is_some_and(starts_a_name)
}

impl Snapshot {
    pub fn plan_tool_call(
        &self,
        template: &Template,
        arguments: Map<String, Value>,
    ) -> Result<Plan, ValueError> {
        template.plan(arguments, &self.start_directory, &*self.facts)
    }

    /// A tool is withdrawn while the unaccepted version would run something else under its name.
    pub(super) fn is_tool_kept(&self, name: &str, ours: &Tool) -> bool {
        let Some(latest) = &self.unaccepted else {
            return true;
        };
        let Some(theirs) = latest.config.tools.0.get(name) else {
            return false;
        };
        let Tool {
            exec,
            input_schema,
            dash_fields,
            paths,
            // The stricter version of each of these applies.
            decision: _,
            limits: _,
            sandbox: _,
            env: _,
            // These neither grant nor restrict.
            description: _,
            annotations: _,
            tasks: _,
            origin: _,
        } = theirs;
        !self.is_workspace_withdrawn
            && *exec == ours.exec
            && *input_schema == ours.input_schema
            && *dash_fields == ours.dash_fields
            && *paths == ours.paths
    }

    fn unaccepted_tool(&self, template: &Template) -> Option<(&Version, &Tool)> {
        let latest = self.unaccepted.as_ref()?;
        Some((latest, latest.config.tools.0.get(&template.name)?))
    }

    pub fn tool_decision(&self, template: &Template) -> Decision {
        let theirs = self
            .unaccepted_tool(template)
            .and_then(|(_, tool)| tool.decision);
        template
            .definition
            .decision
            .max(theirs)
            .unwrap_or(Decision::Allow)
    }

    pub(super) fn tool_limits(&self, template: &Template) -> CallLimits {
        let name = &template.name;
        let mut limits = CallLimits::of_tool(
            name,
            &self.accepted.config.limits,
            &template.definition.limits,
        );
        if let Some((latest, tool)) = self.unaccepted_tool(template) {
            limits.narrow_to(CallLimits::of_tool(
                name,
                &latest.config.limits,
                &tool.limits,
            ));
        }
        limits
    }

    fn tool_settings(&self, template: &Template) -> Settings {
        let mut settings = Settings::of_tool(&self.accepted.config, &template.definition);
        if let Some((latest, tool)) = self.unaccepted_tool(template) {
            settings.narrow_to(Settings::of_tool(&latest.config, tool));
        }
        settings
    }

    pub fn is_tool_read_only(&self, template: &Template) -> bool {
        self.changes_nothing(&self.tool_settings(template))
    }

    /// Whether a call of this tool can leave a job behind.
    pub fn tool_makes_jobs(&self, template: &Template) -> bool {
        let limits = self.tool_limits(template);
        limits.reply.is_some() || limits.hand_off.is_some()
    }

    /// A missing program is looked for again at each call, so installing it needs no restart.
    pub(super) fn tool_executable(&self, template: &Template) -> Result<Executable, Refusal> {
        if let Some(executable) = template.executable.get() {
            return Ok(executable.clone());
        }
        let program = template.argv.program();
        let (path, installed) = self
            .facts
            .locate_tool(program)
            .ok_or_else(|| Refusal::ToolProgramMissing(program.into()))?;
        let context = Arc::new(self.build_context(self.tool_settings(template), installed));
        Ok(template
            .executable
            .get_or_init(|| Executable::plain(path, context))
            .clone())
    }
}

#[cfg(test)]
mod tests {
    use super::looks_like_option;

    #[test]
    fn a_diff_header_and_a_list_item_are_not_options() {
        for option in ["-x", "--x", "--", "-3"] {
            assert!(looks_like_option(option), "{option}");
        }
        for text in ["-", "--- a/file", "- item", "a-b"] {
            assert!(!looks_like_option(text), "{text}");
        }
    }
}
