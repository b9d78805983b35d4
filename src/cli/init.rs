//! `shellfence init`: a first policy for the project in this folder.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::{CliError, Result};
use crate::config::{Preset, Sources};
use crate::host::system::is_dot_file;
use crate::model::text;
use crate::sys::user;
use crate::workspace::bulk::has_bulk_name;

const MAX_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 200_000;
const MAX_SHOWN: usize = 3;
/// What is in these is not the project's own.
const FOREIGN_FOLDERS: [&str; 4] = ["vendor", "third_party", "testdata", "fixtures"];
const MARKERS: [(Preset, &[&str]); 7] = [
    (
        Preset::Java,
        &[
            "pom.xml",
            "build.gradle",
            "build.gradle.kts",
            "settings.gradle",
            "settings.gradle.kts",
        ],
    ),
    (Preset::PreCommit, &[".pre-commit-config.yaml"]),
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
    let file = write_policy(sources, chosen, is_strict, out)?;
    let server = serde_json::json!({
        "command": std::env::current_exe()?.to_string_lossy(),
        "args": ["--policy", file.to_string_lossy()],
    });
    Ok(writeln!(
        out,
        "\nNext, `shellfence setup CLIENT` makes this the client's only shell. `shellfence setup` lists them.\n\
         Any other client takes:\n  {{\"mcpServers\":{{\"shellfence\":{server}}}}}"
    )?)
}

/// Writes the policy, and trusts it.
pub fn write_policy(
    sources: &Sources,
    chosen: Vec<Preset>,
    is_strict: bool,
    out: &mut impl Write,
) -> Result<PathBuf> {
    let (file, content) = first_policy(sources, chosen, is_strict, out)?;
    std::fs::File::create_new(&file)
        .and_then(|mut new| new.write_all(content.as_bytes()))
        .map_err(|error| CliError::CannotWrite(file.clone(), error))?;
    let presets = content
        .lines()
        .find_map(|line| line.strip_prefix("presets = "))
        .unwrap_or_default();
    writeln!(
        out,
        "Wrote {} with the presets {}.",
        file.display(),
        presets.replace(['[', ']', '"'], "")
    )?;
    super::trust::accept(sources, &file, false, out)?;
    Ok(file)
}

/// The policy's path and its text.
pub fn first_policy(
    sources: &Sources,
    chosen: Vec<Preset>,
    is_strict: bool,
    out: &mut impl Write,
) -> Result<(PathBuf, String)> {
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
        detect(folder, out)?
    } else {
        chosen
    };
    Ok((file.clone(), policy_text(&presets, is_strict)))
}

/// Says what each preset was chosen for.
fn detect(folder: &Path, out: &mut impl Write) -> Result<Vec<Preset>> {
    let is_searched = |entry: &ignore::DirEntry| {
        let name = entry.file_name();
        let is_foreign = has_bulk_name(name)
            || is_dot_file(entry.path())
            || FOREIGN_FOLDERS.iter().any(|foreign| name == *foreign);
        !(is_foreign && entry.file_type().is_some_and(|kind| kind.is_dir()))
    };
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.hidden(false)
        .parents(false)
        .max_depth(Some(MAX_DEPTH))
        .filter_entry(is_searched);
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for entry in walk.build().flatten().take(MAX_ENTRIES) {
        let marker = MARKERS
            .iter()
            .find(|(_, names)| names.iter().any(|name| entry.file_name() == *name));
        if let (Some((preset, _)), Ok(path)) = (marker, entry.path().strip_prefix(folder)) {
            found
                .entry(*preset)
                .or_default()
                .insert((entry.depth(), path.to_owned()));
        }
    }
    for (preset, files) in &found {
        let shown = text::list(
            files
                .iter()
                .take(MAX_SHOWN)
                .map(|(_, path)| path.to_string_lossy()),
        );
        let more = files.len().saturating_sub(MAX_SHOWN);
        let more = if more > 0 {
            format!(", and {more} more")
        } else {
            String::new()
        };
        writeln!(
            out,
            "Found {}: {}{more}",
            preset.name(),
            text::visible(&shown)
        )?;
    }
    Ok([Preset::Explore, Preset::Edit, Preset::Git]
        .into_iter()
        .chain(found.into_keys())
        .collect())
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

[audit]
size = "64MiB"    # a log in your state folder, which `shellfence audit` shows

# [[rules]]
# command = ["git", "push"]
# flags = ["-f", "--force"]
# decision = "deny"
# reason = "History is shared."
"#
    )
}
