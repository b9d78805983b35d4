//! The command line, up to the first `--tool`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::tool_flags::{self, ToolBlocks};

use crate::config::{ConfigError, Layer, Preset, Sources, split_list, variable};
use crate::sys::user;

const AFTER_HELP: &str = "\
Template tools come last, each as: --tool --name NAME [TOOL OPTIONS] --exec PROGRAM [ARG|{field}]...
      --description TEXT                 What the model reads
      --input-schema JSON|@FILE          Default: every {field} is a required string
      --dash-field FIELD                 Its value may look like an option (repeatable)
      --fs-path-field FIELD              It names a file (repeatable)
      --fs-root DIR                      Where such files may be (repeatable) [default: the working folder]
      --fs-deny-path PATH                Where they may not (repeatable)
      --process-timeout-ms N             [default: none]
      --process-output-limit-bytes N     [default: 1048576]
      --process-max-concurrency N        [default: 1]
      --process-rate-limit-count N       [default: 60]
      --process-rate-limit-window-ms N   [default: 60000]
      --task-store-dir DIR               Run as an MCP task for clients that can
      --task-ttl-ms N                    [default: for ever]
      --task-poll-interval-ms N          [default: 500]

Variables: ALLOW_COMMANDS, ALLOWED_COMMANDS, ALLOW_PATTERNS, MCP_SHELL_ALLOW_CODE, MCP_SHELL_POLICY,
  MCP_SHELL_WORKSPACE, MCP_SHELL_SANDBOX, MCP_SHELL_SAFE_PATH, MCP_SHELL_CHILD_ENV_ALLOWLIST,
  MCP_SHELL_DEFAULT_TIMEOUT_SECONDS, MCP_SHELL_MAX_TIMEOUT_SECONDS, MCP_SHELL_OUTPUT_LIMIT_BYTES,
  MCP_SHELL_HTTP_TOKEN, MCP_SHELL_LOG";

/// An MCP server that runs commands under a policy, inside a kernel sandbox.
///
/// Without a subcommand it serves on standard input and output.
#[derive(Debug, Default, Parser)]
#[command(name = "shellfence", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(flatten)]
    pub options: PolicyOptions,
    /// Serve on Streamable HTTP at /mcp, as in 127.0.0.1:8080
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    pub http: Option<SocketAddr>,
    /// Bearer tokens for --http, one `NAME TOKEN` to a line
    #[arg(long, value_name = "FILE", requires = "http")]
    pub token_file: Option<PathBuf>,
    /// State that a proxy provides TLS, under this host name (repeatable). Needed for any address but loopback
    #[arg(long, value_name = "HOST", requires = "http")]
    pub behind_tls_proxy: Vec<String>,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Debug, Default, Args)]
pub struct PolicyOptions {
    /// The policy file, TOML or YAML. A file that is named is trusted
    #[arg(long, global = true, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Use the nearest trusted policy at or above the working directory
    #[arg(long, global = true, conflicts_with_all = ["policy", "workspace"])]
    pub project: bool,
    /// The folder that commands work in
    #[arg(long, global = true, value_name = "DIR")]
    pub workspace: Option<String>,
    /// Allow these programs by name
    #[arg(long, global = true, value_name = "A,B")]
    pub allow: Vec<String>,
    /// Set one policy key, as in sandbox.read_only=true (repeatable)
    #[arg(long, global = true, value_name = "KEY=TOML_VALUE")]
    pub set: Vec<String>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write policy.toml for this project, and trust it
    Init {
        /// Use these presets instead of detecting them
        #[arg(long, value_delimiter = ',', value_name = "A,B")]
        preset: Vec<Preset>,
        /// Allow only what the presets list, and run no shell
        #[arg(long)]
        strict: bool,
    },
    /// Make this the only shell of a client, for this project. Runs `init` if there is no policy
    Setup(SetupOptions),
    /// Validate the policy and run its examples
    Check,
    /// Show the verdict on a command and why. Runs nothing
    Explain {
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        call: CallWords,
    },
    /// Run a command as a client's call would, and exit with its code
    Run(CallWords),
    /// List what calls have changed in the workspace
    Changes,
    /// Show what one call changed
    Diff {
        /// From `changes`, or from the call's result [default: the latest]
        id: Option<String>,
    },
    /// Take back what one call changed. If a file has changed since, it does nothing
    Undo {
        /// From `changes`, or from the call's result [default: the latest]
        id: Option<String>,
    },
    /// Accept the policy file in this folder
    Trust {
        /// Accept only its present content. Each edit then waits for another `trust`
        #[arg(long, conflicts_with = "revoke")]
        pin: bool,
        /// Stop trusting it
        #[arg(long)]
        revoke: bool,
    },
    /// Show what this host enforces, test it, and print the fix for what is missing
    Doctor,
    /// Show the audit log as a table
    Audit(AuditFilter),
    /// Print a JSON Schema
    Schema {
        #[arg(default_value = "policy")]
        of: SchemaName,
    },
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

#[derive(Debug, Args)]
pub struct SetupOptions {
    /// Without one, list those that are found
    pub client: Option<super::setup::Client>,
    /// Show the change, and make none
    #[arg(long, requires = "client")]
    pub print: bool,
    /// Take the set-up back. The policy stays
    #[arg(long, requires = "client")]
    pub remove: bool,
    /// Change a file outside the project without asking
    #[arg(long, requires = "client")]
    pub yes: bool,
}

#[derive(Debug, Args)]
pub struct CallWords {
    /// A command line, in place of an argv
    #[arg(
        long,
        value_name = "TEXT",
        conflicts_with = "argv",
        allow_hyphen_values = true
    )]
    line: Option<String>,
    #[arg(required_unless_present = "line", trailing_var_arg = true)]
    argv: Vec<String>,
}

impl CallWords {
    /// As a client would send them.
    pub fn into_arguments(self) -> serde_json::Map<String, serde_json::Value> {
        let field = match self.line {
            Some(line) => ("line".into(), line.into()),
            None => ("command".into(), self.argv.into()),
        };
        [field].into_iter().collect()
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum SchemaName {
    Policy,
    Result,
    Audit,
}

#[derive(Debug, Args)]
pub struct AuditFilter {
    /// The log to read, or - for standard input [default: the policy's audit.file]
    pub file: Option<PathBuf>,
    /// Only calls with this result (repeatable)
    #[arg(long)]
    pub result: Vec<super::audit::RowResult>,
    /// Only calls to this tool
    #[arg(long)]
    pub tool: Option<String>,
    /// Only commands that contain this text
    #[arg(long, value_name = "TEXT")]
    pub grep: Option<String>,
    /// Only calls this recent, as in 2h
    #[arg(long, value_name = "DURATION")]
    pub since: Option<humantime::Duration>,
    /// Only the last N that match
    #[arg(long, value_name = "N")]
    pub last: Option<usize>,
    /// Print rules that would allow what was refused
    #[arg(long)]
    pub suggest: bool,
    /// Check that no record was altered or removed
    #[arg(long, conflicts_with_all = ["suggest", "result", "tool", "grep", "since", "last"])]
    pub verify: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("write an address and a port, as in 127.0.0.1:8080")]
struct BadAddress;

fn socket_address(text: &str) -> Result<SocketAddr, BadAddress> {
    match text.strip_prefix("localhost:").unwrap_or(text).parse() {
        Ok(port) => Ok(([127, 0, 0, 1], port).into()),
        Err(_) => text.parse().map_err(|_| BadAddress),
    }
}

impl PolicyOptions {
    /// The variables, these options and the `--tool` blocks, as layers in that order.
    pub fn sources(&self, tool_words: &[String]) -> Result<Sources, ConfigError> {
        let here = std::env::current_dir()
            .map_err(|error| ConfigError::new("the working directory", error.to_string()))?;
        let mut layers = Layer::from_variables(&here)?;
        let workspaces = [
            ("MCP_SHELL_WORKSPACE", variable("MCP_SHELL_WORKSPACE")?),
            ("--workspace", self.workspace.clone()),
        ];
        for (name, folder) in workspaces
            .into_iter()
            .filter_map(|(name, folder)| Some((name, folder?)))
        {
            layers.push(Layer::setting(name, "workspace", folder.into(), &here)?);
        }
        for list in &self.allow {
            layers.push(Layer::setting(
                "--allow",
                "commands.allow",
                split_list(list, ',').into(),
                &here,
            )?);
        }
        for assignment in &self.set {
            layers.push(setting(assignment, &here)?);
        }
        let ToolBlocks {
            layer,
            schema_files,
        } = tool_flags::parse(tool_words, &here)?;
        layers.extend(layer);
        let file = self
            .policy
            .clone()
            .or(variable("MCP_SHELL_POLICY")?.map(PathBuf::from));
        let mut sources = Sources::new(here.clone(), file.as_deref(), layers);
        if let Some(folder) = self
            .project
            .then(|| crate::trust::find_project(&here))
            .flatten()
        {
            sources.search_folder = folder.into();
        }
        sources.schema_files = schema_files
            .iter()
            .map(|file| user::absolute(&here, file))
            .collect();
        Ok(sources)
    }
}

/// A value that is not TOML and does not try to be is taken as a string, as in `sandbox.mode=off`.
fn setting(assignment: &str, here: &Path) -> Result<Layer, ConfigError> {
    let (key, text) = assignment
        .split_once('=')
        .ok_or_else(|| ConfigError::new(format!("--set {assignment}"), "write KEY=TOML_VALUE"))?;
    let name = format!("--set {}", key.trim());
    let text = text.trim();
    let value = text.parse().or_else(|error: toml::de::Error| {
        match text.starts_with(['[', '{', '"', '\'']) {
            true => Err(ConfigError::new(
                &name,
                format!("the value is not TOML: {}", error.message()),
            )),
            false => Ok(text.into()),
        }
    })?;
    Layer::setting(&name, key, value, here)
}
