//! `shellfence init`: a first policy for the project in this folder.

use std::io::Write;
use std::path::Path;

use super::{CliError, Result};
use crate::config::{Preset, Sources};
use crate::model::text;
use crate::sys::user;

const MARKERS: [(Preset, &[&str]); 5] = [
    (Preset::Rust, &["Cargo.toml"]),
    (Preset::Node, &["package.json"]),
    (
        Preset::Python,
        &[
            "pyproject.toml",
            "setup.py",
            "setup.cfg",
            "requirements.txt",
            "Pipfile",
            "pytest.ini",
            "tox.ini",
        ],
    ),
    (Preset::Go, &["go.mod", "go.work"]),
    (
        Preset::Make,
        &["Makefile", "makefile", "GNUmakefile", "CMakeLists.txt"],
    ),
];

pub fn init(
    sources: &Sources,
    chosen: Vec<Preset>,
    is_strict: bool,
    out: &mut impl Write,
) -> Result<()> {
    let candidates = sources.candidates();
    if let Some(existing) = candidates
        .iter()
        .find(|file| file.symlink_metadata().is_ok())
    {
        return Err(CliError::PolicyExists(existing.clone()));
    }
    let file = &candidates[0];
    let folder = file.parent().unwrap_or(Path::new("/"));
    if user::is_root_or_home(folder) || file.extension().is_none_or(|ending| ending != "toml") {
        return Err(CliError::NotAProject);
    }
    let presets = if chosen.is_empty() {
        detect(folder)
    } else {
        chosen
    };
    let content = policy_text(&presets, is_strict);
    std::fs::File::create_new(file)
        .and_then(|mut new| new.write_all(content.as_bytes()))
        .map_err(|error| CliError::CannotWrite(file.clone(), error))?;
    let names = text::list(presets.iter().map(|preset| preset.name()));
    writeln!(out, "Wrote {} with the presets {names}.", file.display())?;
    super::trust::accept(sources, file, false, out)?;
    Ok(out.write_all(client_snippets(&std::env::current_exe()?, file).as_bytes())?)
}

fn detect(folder: &Path) -> Vec<Preset> {
    // One level down finds the parts of a repository with a front end and a back end.
    let below = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let is_a_part = |path: &Path| {
        path.file_name()
            .is_some_and(|name| !name.to_string_lossy().starts_with('.') && name != "node_modules")
    };
    let folders: Vec<_> = below
        .filter(|path| is_a_part(path) && path.is_dir())
        .chain([folder.into()])
        .collect();
    let is_present = |names: &[&str]| {
        folders
            .iter()
            .any(|folder| names.iter().any(|name| folder.join(name).is_file()))
    };
    let languages = MARKERS
        .into_iter()
        .filter(|(_, names)| is_present(names))
        .map(|(preset, _)| preset);
    [Preset::Explore, Preset::Edit, Preset::Git]
        .into_iter()
        .chain(languages)
        .collect()
}

const STRICT_COMMANDS: &str = "allow = []         # more programs, by name
allow_code = []    # shells and interpreters; the sandbox still holds";
const OPEN_COMMANDS: &str = "shell = true          # a line may be any bash script
unlisted = \"allow\"    # for what no rule matches; the sandbox still holds";
const FILE_TOOLS: &str = "file_tools = true    # read, write and edit files inside the sandbox\n";
const REQUESTS: &str =
    "requests = true                    # a call may ask you for a host or a path\n";

fn policy_text(presets: &[Preset], is_strict: bool) -> String {
    let (file_tools, commands, requests) = if is_strict {
        ("", STRICT_COMMANDS, "")
    } else {
        (FILE_TOOLS, OPEN_COMMANDS, REQUESTS)
    };
    let names = toml::Value::from(
        presets
            .iter()
            .map(|preset| preset.name())
            .collect::<Vec<_>>(),
    );

    format!(
        r#"# What an AI client may run in this project. `shellfence explain -- COMMAND` shows a verdict.
version = 1
presets = {names}
{file_tools}
[commands]
{commands}

[limits]
hand_off = "50s"                # a slower call becomes a job, before clients give up on it
reply = "16KiB"                 # the model gets the start and the end, and can page the rest
on_output_limit = "truncate"    # a noisy build runs on

[sandbox]
{requests}# hide = ["secrets/", "*.sqlite"]  # besides the usual secrets, which `shellfence check` lists
# reveal = ["PORT"]                # keys that a hidden dotenv file shows with their values
# network = ["localhost:5432"]     # commands have no network otherwise
# listen = [3000]                  # lets your browser reach a dev server

# [[rules]]
# command = ["git", "push"]
# flags = ["-f", "--force"]
# decision = "deny"
# reason = "History is shared."
"#
    )
}

fn client_snippets(binary: &Path, file: &Path) -> String {
    let binary = binary.to_string_lossy();
    let file = file.to_string_lossy();
    let server = serde_json::json!({ "command": binary, "args": ["--policy", file] });
    let command = shlex::try_join([&*binary, "--policy", &file]).unwrap_or_default();
    format!(
        r#"
Claude Code:
  claude mcp add shellfence -- {command}

Claude Desktop (claude_desktop_config.json) and Cursor (.cursor/mcp.json):
  {{"mcpServers":{{"shellfence":{server}}}}}

VS Code (.vscode/mcp.json):
  {{"servers":{{"shellfence":{server}}}}}

Codex (~/.codex/config.toml):
  [mcp_servers.shellfence]
  command = {}
  args = {}
"#,
        server["command"], server["args"],
    )
}
