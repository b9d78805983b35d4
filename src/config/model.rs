//! The policy as people write it. These doc comments become `schemas/policy.schema.json`.

use std::num::{NonZeroU16, NonZeroU64};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Origin, Preset, Size, SizeOrZero, Span, Table, Words};
use crate::model::{CredentialSource, Mode, NetworkGrant, Pattern};

pub const POLICY_VERSION: u32 = 1;

/// A shellfence policy: what may start, and what it may touch.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "shellfence policy")]
pub struct Config {
    /// The version of this format.
    #[schemars(range(min = 1, max = 1))]
    pub version: Option<u32>,
    /// Weaker policy files, from this one's folder. What they deny stays denied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extends: Vec<PathBuf>,
    /// Built-in sets of rules to start from.
    pub presets: Vec<Preset>,
    /// The folder that commands work in. Default: the policy file's folder.
    pub workspace: Option<PathBuf>,
    /// Lists `file_read`, `file_write`, `file_edit` and `file_changes`. Default: false.
    pub file_tools: Option<bool>,
    pub commands: Commands,
    pub rules: Vec<Rule>,
    /// How programs read their options, by "program" or "program subcommand".
    pub programs: Table<Program>,
    pub examples: Examples,
    pub env: Env,
    pub limits: Limits,
    pub sandbox: SandboxTable,
    /// Secrets that commands can use and cannot read, by name.
    pub credentials: Table<CredentialTable>,
    pub undo: Undo,
    pub audit: Audit,
    /// Template tools, by name.
    pub tools: Table<Tool>,
    #[serde(skip)]
    pub shared_denials: super::merge::Denials,
}

/// Programs allowed by name.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Commands {
    /// Names or paths. The built-in guards apply.
    pub allow: Vec<String>,
    /// Regular expressions that match a whole name. The guards apply.
    pub patterns: Vec<Pattern>,
    /// Names or paths, with the guards lifted. The sandbox still holds.
    pub allow_code: Vec<String>,
    /// Runs a `line` in bash where it needs a shell, and lifts the guards. The sandbox still holds. Default: false.
    pub shell: Option<bool>,
    /// For a command that no rule matches. Default: deny.
    pub unlisted: Option<Decision>,
}

/// Of all that match a command, the strictest wins.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

impl Decision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

/// A verdict on the commands that match.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The program, then its subcommands. An element may list alternatives.
    pub command: Vec<Words>,
    pub decision: Decision,
    /// Shown to the model and to the person.
    pub reason: Option<String>,
    /// Matches only if one of these options is present.
    #[serde(default)]
    pub flags: Vec<String>,
    /// Matches only if no other option is present.
    pub only_flags: Option<Vec<String>>,
    /// Regular expressions for whole arguments. To allow, every argument must match one; to ask or
    /// deny, any.
    #[serde(default)]
    pub args: Vec<Pattern>,
    /// Lifts the built-in guards for this command.
    #[serde(default)]
    pub runs_code: bool,
    /// Allows only where changes can be undone. Elsewhere it asks, unless a rule without this key
    /// names as much of the command and allows it.
    #[serde(default)]
    pub needs_undo: bool,
    /// The names of all the programs that it may start. An empty list lets it start none.
    pub starts: Option<Vec<String>>,
    /// Names from `[credentials]`, which then reach only the rules that name them. "registry:npm",
    /// "registry:python", "registry:cargo", "registry:go" and "registry:maven" are the owner's own.
    #[serde(default)]
    pub credentials: Vec<String>,
    #[serde(default)]
    pub sandbox: SandboxTable,
    #[serde(default)]
    pub env: Env,
    #[serde(default)]
    pub limits: Limits,
    #[serde(skip)]
    pub origin: Origin,
}

/// How one program or subcommand reads its options. An option that is not listed is read both ways.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    /// Other names of the same program, which deny and ask rules cover too.
    pub aliases: Vec<String>,
    pub style: Option<Style>,
    /// Options that take a value, attached or as the next argument. Separate them with spaces, or
    /// list them.
    pub values: Option<Words>,
    /// Options that take a value only when it is attached.
    pub optional: Option<Words>,
    /// Options that take no value.
    pub switches: Option<Words>,
    /// All that it starts in ordinary use. Without `commands.shell`, the system's own copy is held to that.
    pub starts: Option<Words>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Value,
    AttachedValue,
    Nothing,
}

impl Program {
    /// Each option, with what it takes.
    pub fn options(&self) -> impl Iterator<Item = (&str, Takes)> {
        let lists = [
            (&self.values, Takes::Value),
            (&self.optional, Takes::AttachedValue),
            (&self.switches, Takes::Nothing),
        ];
        lists.into_iter().flat_map(|(list, takes)| {
            let entries = list.iter().flat_map(Words::as_slice);
            entries
                .flat_map(|entry| entry.split_whitespace())
                .map(move |option| (option, takes))
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    /// `-ab` is two options, and `--long` may be abbreviated.
    #[default]
    Getopt,
    /// `-name` is one option, as for find and go.
    Words,
    /// Like getopt, and a first argument without a dash is a cluster too.
    Tar,
    /// Perl's way: `-name`, `--name` and `+name` are one option, in any case, abbreviated or not.
    Perl,
}

/// Command lines for which the whole policy must give these verdicts, or it does not load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Examples {
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
}

impl Examples {
    /// Each line, after the decision that it must get and its position in that list.
    pub fn all(&self) -> impl Iterator<Item = (Decision, usize, &String)> {
        let lists = [
            (Decision::Allow, &self.allow),
            (Decision::Ask, &self.ask),
            (Decision::Deny, &self.deny),
        ];
        lists.into_iter().flat_map(|(decision, lines)| {
            lines
                .iter()
                .enumerate()
                .map(move |(index, line)| (decision, index, line))
        })
    }
}

/// The environment of commands. It holds nothing but PATH unless this says so.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Env {
    /// Variables to take from the server's environment.
    pub pass: Vec<String>,
    pub set: Table<String>,
    /// The folders of PATH. A later layer replaces the whole list.
    pub path: Option<Vec<PathBuf>>,
    /// Folders searched before `path`.
    pub extra_path: Vec<PathBuf>,
    /// Programs to find wherever they are installed. Their folder joins PATH and their installation
    /// becomes readable.
    pub toolchains: Vec<String>,
    /// Gives git the owner's name and e-mail address, and gives every command the owner's other git
    /// settings.
    pub git_identity: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// For a call that gives none. Default: 30s.
    pub timeout: Option<Span>,
    /// The most that a call may ask for. Default: 5m.
    pub max_timeout: Option<Span>,
    /// For background and handed-off calls. Default: 1h.
    pub job_timeout: Option<Span>,
    /// Output kept for each stream. Default: 1MiB.
    pub output: Option<Size>,
    pub on_output_limit: Option<OnOutputLimit>,
    /// Calls that run at once. Default: 64.
    pub concurrency: Option<NonZeroU64>,
    /// Processes and threads. Default: 2048, where this sandbox's can be counted alone.
    pub processes: Option<NonZeroU64>,
    /// Memory for each command.
    pub memory: Option<Size>,
    /// Cleans output for a reader and cuts it to this size. `jobId` leads to the rest.
    pub reply: Option<Size>,
    /// A call that still runs at this time becomes a job.
    pub hand_off: Option<Span>,
    pub rate: Option<Rate>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum OnOutputLimit {
    /// End the command.
    Kill,
    /// Let it run. Keep the start and, with `reply`, the end too.
    Truncate,
}

/// At most `count` calls in each fixed `window`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    pub count: NonZeroU64,
    pub window: Span,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Sandbox", default, deny_unknown_fields)]
pub struct SandboxTable {
    pub mode: Option<Mode>,
    /// Lets a supervisor make each change to a file, which gives undo and protection by name.
    /// Default: true.
    pub supervisor: Option<bool>,
    /// Lets a call ask the person for a host or a path. Default: false.
    pub requests: Option<bool>,
    /// The size of the home folder that commands can write. 0 gives none. Default: 10GiB with
    /// `commands.shell` or `env.toolchains`.
    pub home: Option<SizeOrZero>,
    /// Readable, besides the workspace and the system.
    pub read: Vec<PathBuf>,
    /// Writable, besides the workspace. A missing folder written with a final `/` is created.
    pub write: Vec<PathBuf>,
    /// Makes the workspace read-only too.
    pub read_only: Option<bool>,
    /// Unreadable. Gitignore syntax; "!x" takes back a built-in.
    pub hide: Vec<String>,
    /// Readable but not writable. Gitignore syntax; "!x" takes back a built-in.
    pub protect: Vec<String>,
    /// Keys that a hidden dotenv file shows with their values.
    pub reveal: Vec<String>,
    pub network: Vec<NetworkGrant>,
    /// Ports inside that the host's loopback may reach.
    pub listen: Vec<NonZeroU16>,
}

/// A command sees a placeholder, and the proxy puts the value in its place in request headers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Credential", deny_unknown_fields)]
pub struct CredentialTable {
    /// The only ones that get the value, over HTTPS. They are granted as in `sandbox.network`.
    pub hosts: Vec<NetworkGrant>,
    /// The variable that holds the placeholder.
    pub env: String,
    pub from: CredentialSource,
    /// The HTTP methods that may use it. Default: all.
    #[serde(default)]
    pub methods: Vec<String>,
    /// Globs for the paths that may use it. `*` stays within one part, and `**` is any number of
    /// parts. Default: all.
    #[serde(default)]
    pub paths: Vec<String>,
    #[serde(skip)]
    pub is_named_by_rule: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    /// Where records are appended. Default: with `size`, a file in the state folder; otherwise
    /// standard error.
    pub file: Option<PathBuf>,
    /// The most that the log takes. At half of it, the file is renamed to FILE.1. Default: no limit.
    pub size: Option<Size>,
}

/// The old versions of what commands change.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Undo {
    /// How long a call can be undone. Default: 7d.
    pub keep: Option<Span>,
    /// For one workspace. The oldest calls go first, and never the latest. 0 keeps nothing.
    /// Default: 2GiB.
    pub size: Option<SizeOrZero>,
}

/// A tool with a fixed argv, whose `{fields}` the client fills in.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub description: Option<String>,
    /// The program and its arguments. A nested list drops out whole when one of its fields is
    /// absent.
    pub exec: Vec<Words>,
    /// A closed, flat JSON Schema. Default: every field is a required string.
    pub input_schema: Option<serde_json::Map<String, serde_json::Value>>,
    /// Fields whose value may look like an option.
    #[serde(default)]
    pub dash_fields: Vec<String>,
    #[serde(default)]
    pub paths: ToolPaths,
    #[serde(default)]
    pub limits: Limits,
    pub tasks: Option<Tasks>,
    pub decision: Option<Decision>,
    #[serde(default)]
    pub sandbox: SandboxTable,
    #[serde(default)]
    pub env: Env,
    pub annotations: Option<Annotations>,
    #[serde(skip)]
    pub origin: Origin,
}

/// Fields that name files, and where those files may be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolPaths {
    pub fields: Vec<String>,
    /// Default: the folder that the tool runs in.
    pub roots: Vec<PathBuf>,
    /// Beats `roots`, and ignores case.
    pub deny: Vec<PathBuf>,
}

/// Runs the tool as an MCP task for clients that have the Tasks extension.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tasks {
    /// The folder of the job store. Default: the one in the state folder.
    pub store: Option<PathBuf>,
    /// How long a task is kept after it ends. Default: for ever.
    pub ttl: Option<Span>,
    pub poll_interval: Option<Span>,
}

/// MCP's hints about a tool.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Annotations {
    pub title: Option<String>,
    pub read_only_hint: Option<bool>,
    pub destructive_hint: Option<bool>,
    pub idempotent_hint: Option<bool>,
    pub open_world_hint: Option<bool>,
}
