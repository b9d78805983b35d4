//! Finds programs, and what an installed program needs to read in order to run.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::system::is_system_path;
use super::{Host, toolchains};
use crate::config::DEFAULT_PATH;
use crate::model::paths::is_under_any;
use crate::policy::{Facts, Installation};
use crate::sys::{fs, user};

/// A script's interpreter may be a script too.
const MAX_INTERPRETERS: usize = 4;

/// A folder that holds one of these is an installation and nothing else, so all of it may be read.
const INSTALLATION_MARKS: [&str; 8] = [
    "shims",
    "go.env",
    "pyvenv.cfg",
    "conda-meta",
    "Cellar",
    "lib/modules",
    "bin/m2.conf",
    "lib/plugins",
];
/// Of any other folder with a `bin`, only these. Credentials live beside them, as in `~/.cargo`.
const INSTALLATION_PARTS: [&str; 6] = ["bin", "lib", "lib64", "libexec", "include", "share"];
/// How version managers are told which version to run.
const VERSION_VARIABLES: [&str; 5] = [
    "RUSTUP_TOOLCHAIN",
    "PYENV_VERSION",
    "RBENV_VERSION",
    "ASDF_DATA_DIR",
    "HOME",
];
/// Where installers put programs that a desktop client's PATH does not reach.
const USUAL_FOLDERS: [&str; 4] = [
    "~/.cargo/bin",
    "~/.local/bin",
    "$GOPATH/bin",
    "/usr/local/go/bin",
];

pub fn server_path() -> Vec<PathBuf> {
    let listed = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.join(":").into());
    std::env::split_paths(&listed)
        .filter(|folder| folder.is_absolute())
        .collect()
}

pub fn locate_tool(program: &str) -> Option<(PathBuf, Installation)> {
    let mut installation = Installation::default();
    let folders = server_path();
    let path = locate(&mut installation, program, &folders)?;
    add_program(&mut installation, &path, &folders);
    Some((path, installation))
}

pub fn add_toolchains(installation: &mut Installation, names: &[String], writable: &[PathBuf]) {
    if names.is_empty() {
        return;
    }
    let known = toolchains::named(names);
    let mut folders = search_order(&known, names);
    folders.retain(|folder| !is_under_any(folder, writable));
    for program in names
        .iter()
        .filter_map(|name| Host.find_program(name, &folders))
    {
        add_to_path(installation, &program);
        add_program(installation, &program, &folders);
    }
    installation.order = folders;

    let patterns = known.iter().flat_map(|toolchain| &toolchain.read);
    let mut readable: Vec<_> = patterns
        .flat_map(|pattern| toolchains::existing(pattern))
        .collect();
    if names
        .iter()
        .any(|name| name == "uv" || name.starts_with("python"))
    {
        readable.extend(toolchains::conda_pythons());
    }
    for folder in readable
        .into_iter()
        .filter(|folder| !is_under_any(folder, writable))
    {
        let is_new = folder.is_symlink() || !is_under_any(&folder, &installation.read);
        if is_new && !user::is_root_or_home(&folder) {
            installation.read.push(folder);
        }
    }
}

/// The PATH of the owner's terminal, as far as it can be told. A desktop client starts the server
/// without what version managers add to it.
fn search_order(known: &[&toolchains::Toolchain], names: &[String]) -> Vec<PathBuf> {
    let mut folders = server_path();
    let patterns = known.iter().flat_map(|toolchain| &toolchain.path);
    let mut of_managers: Vec<_> = patterns
        .flat_map(|pattern| toolchains::existing(pattern))
        .collect();
    let has_run_nvm = std::env::var_os("NVM_BIN").is_some();
    if !has_run_nvm && names.iter().any(|name| name == "node") {
        of_managers.extend(toolchains::nvm_default());
    }
    of_managers.retain(|folder| !folders.contains(folder));
    let before_system = folders
        .iter()
        .position(|folder| is_default(folder))
        .unwrap_or(folders.len());
    folders.splice(before_system..before_system, of_managers);
    folders.extend(
        USUAL_FOLDERS
            .into_iter()
            .filter_map(crate::config::folders::resolve),
    );
    folders
}

fn is_default(folder: &Path) -> bool {
    DEFAULT_PATH
        .iter()
        .any(|default| folder == Path::new(default))
}

/// A name is looked for in `folders`, and its own then joins the commands' PATH.
fn locate(installation: &mut Installation, program: &str, folders: &[PathBuf]) -> Option<PathBuf> {
    if program.contains('/') {
        return Some(PathBuf::from(program)).filter(|path| path.exists());
    }
    let path = Host.find_program(program, folders)?;
    add_to_path(installation, &path);
    Some(path)
}

fn add_to_path(installation: &mut Installation, program: &Path) {
    let folder = program.parent().unwrap_or(program).to_path_buf();
    if !is_default(&folder) && !installation.path.contains(&folder) {
        installation.path.push(folder);
    }
}

/// Follows the program's links and its `#!` line.
fn add_program(installation: &mut Installation, program: &Path, folders: &[PathBuf]) {
    let mut program = program.to_path_buf();
    for _ in 0..=MAX_INTERPRETERS {
        if !fs::is_executable(&program) {
            return;
        }
        let trace = fs::trace(&program);
        let outside_system: Vec<_> = trace
            .places()
            .filter(|place| !is_system_path(place))
            .collect();
        if !outside_system.is_empty() {
            installation.read.push(program);
        }
        for place in outside_system {
            add_prefix_of(installation, place);
        }
        match interpreter(&trace.real).and_then(|name| locate(installation, &name, folders)) {
            Some(next) => program = next,
            None => return,
        }
    }
}

/// Adds the installation around a program that lies in a `bin` folder.
fn add_prefix_of(installation: &mut Installation, program: &Path) {
    // A Node package needs the rest of itself, and the packages beside it.
    let packages = program
        .ancestors()
        .filter(|folder| folder.ends_with("node_modules"))
        .last();
    installation.read.extend(packages.map(Path::to_owned));
    let is_bin = |folder: &&Path| {
        ["bin", "sbin", "shims"]
            .iter()
            .any(|name| folder.ends_with(name))
    };
    let Some(folder) = program.parent().filter(is_bin) else {
        return;
    };
    let Some(prefix) = folder.parent() else {
        return;
    };
    if installation.read.iter().any(|known| known == folder) {
        return;
    }
    installation.read.push(folder.into());

    let home = user::home().unwrap_or_default();
    let is_shared = home.starts_with(prefix) || prefix == home.join(".local");
    let has = |name: &str| prefix.join(name).exists();
    if !is_shared && INSTALLATION_MARKS.into_iter().any(has) {
        installation.read.push(prefix.into());
    } else {
        let parts = INSTALLATION_PARTS
            .into_iter()
            .filter(|part| has(part) && !(is_shared && *part == "share"));
        installation
            .read
            .extend(parts.map(|part| prefix.join(part)));
    }
    add_version_manager(installation, folder, &home);
    // Its shims are scripts that call it by name.
    if prefix.join("plugins").is_dir() && has("installs") {
        let manager = locate(
            installation,
            "asdf",
            &[
                server_path(),
                vec![prefix.join("bin"), home.join(".local/bin")],
            ]
            .concat(),
        );
        installation.read.extend(manager);
    }
}

/// What rustup, or a manager with shims, reads to choose a version.
fn add_version_manager(installation: &mut Installation, folder: &Path, home: &Path) {
    let is_rustup = folder.join("rustup").exists();
    let is_shims = folder.ends_with("shims");
    if is_rustup {
        let rustup_home =
            crate::config::folders::resolve("$RUSTUP_HOME").unwrap_or_else(|| home.join(".rustup"));
        installation
            .env
            .push(("RUSTUP_HOME".into(), rustup_home.clone().into()));
        installation.read.push(rustup_home);
    }
    if is_shims {
        installation.read.push(home.join(".tool-versions"));
    }
    if is_rustup || is_shims {
        let set = VERSION_VARIABLES
            .iter()
            .filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
        installation.env.extend(set);
    }
}

/// The program that a script's `#!` line names, looking through `env`.
fn interpreter(script: &Path) -> Option<String> {
    let mut start = [0; 256];
    let length = std::fs::File::open(script).ok()?.read(&mut start).ok()?;
    let line = start[..length]
        .strip_prefix(b"#!")?
        .split(|byte| *byte == b'\n')
        .next()?;
    let mut words = str::from_utf8(line).ok()?.split_whitespace();
    match words.next()? {
        env if env.ends_with("/env") => {
            words.find(|word| !word.starts_with('-') && !word.contains('='))
        }
        program => Some(program),
    }
    .map(String::from)
}
