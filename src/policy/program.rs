//! Finds programs, and what an installed program needs to read in order to run.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::paths::{self, Trace};
use crate::sandbox::is_system_path;

/// A folder that holds one of these is an installation and nothing else, so all of it may be read.
const INSTALLATION_MARKS: [&str; 5] = ["shims", "go.env", "pyvenv.cfg", "conda-meta", "Cellar"];
/// Of any other folder with a `bin`, only these. Credentials live beside them, as in `~/.cargo`.
const INSTALLATION_PARTS: [&str; 6] = ["bin", "lib", "lib64", "libexec", "include", "share"];
/// How version managers are told which version to run.
const VERSION_VARIABLES: [&str; 5] = ["RUSTUP_TOOLCHAIN", "PYENV_VERSION", "RBENV_VERSION", "ASDF_DATA_DIR", "HOME"];
/// Where installers put programs that a desktop client's PATH does not reach.
const USUAL_FOLDERS: [&str; 7] = [
    "~/.cargo/bin",
    "~/.local/bin",
    "~/.pyenv/shims",
    "~/.asdf/shims",
    "~/.volta/bin",
    "~/go/bin",
    "/usr/local/go/bin",
];

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

pub fn find<'a>(name: &str, folders: impl IntoIterator<Item = &'a PathBuf>) -> Option<PathBuf> {
    folders.into_iter().map(|folder| folder.join(name)).find(|path| is_executable(path))
}

pub fn server_path() -> Vec<PathBuf> {
    let listed = std::env::var_os("PATH").unwrap_or_else(|| crate::config::defaults::PATH.join(":").into());
    std::env::split_paths(&listed).filter(|folder| folder.is_absolute()).collect()
}

#[derive(Debug, Default)]
pub struct Installation {
    /// For the front of PATH.
    pub path: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    pub env: Vec<(OsString, OsString)>,
}

impl Installation {
    /// Adds the programs with these names. One that a command could have planted is passed over.
    pub fn add_toolchains<'a>(&mut self, names: impl Iterator<Item = &'a String>, writable: &[PathBuf]) {
        let mut names = names.peekable();
        if names.peek().is_none() {
            return;
        }
        let mut folders = server_path();
        folders.extend(USUAL_FOLDERS.map(|folder| paths::absolute("/".as_ref(), folder.as_ref())));
        folders.retain(|folder| !paths::is_under_any(folder, writable));
        for program in names.filter_map(|name| find(name, &folders)) {
            self.add_found(&program, 0);
        }
    }

    /// Adds a program that was found on a PATH.
    pub fn add_found(&mut self, program: &Path, depth: u8) {
        let folder = program.parent().unwrap_or(program).to_path_buf();
        let is_default = crate::config::defaults::PATH.iter().any(|default| folder == Path::new(default));
        if !is_default && !self.path.contains(&folder) {
            self.path.push(folder);
        }
        self.add(program, depth);
    }

    /// Follows the program's links and its `#!` line.
    pub fn add(&mut self, program: &Path, depth: u8) {
        if depth > 4 || !is_executable(program) {
            return;
        }
        let trace = Trace::of(program);
        let outside_system: Vec<_> = trace.places().filter(|place| !is_system_path(place)).collect();
        if !outside_system.is_empty() {
            self.read.push(program.into());
        }
        for place in outside_system {
            self.add_prefix_of(place);
        }
        match interpreter(&trace.real) {
            Some(path) if path.contains('/') => self.add(path.as_ref(), depth + 1),
            Some(name) => find(&name, &server_path()).into_iter().for_each(|found| self.add_found(&found, depth + 1)),
            None => {}
        }
    }

    fn add_prefix_of(&mut self, program: &Path) {
        let Some(folder) = program.parent().filter(|f| ["bin", "sbin", "shims"].iter().any(|name| f.ends_with(name)))
        else {
            return;
        };
        let (Some(prefix), false) = (folder.parent(), self.read.iter().any(|known| known == folder)) else { return };
        self.read.push(folder.into());
        let home = paths::home().unwrap_or_default();
        let is_shared = home.starts_with(prefix) || prefix == home.join(".local");
        let has = |name: &str| prefix.join(name).exists();
        if !is_shared && INSTALLATION_MARKS.into_iter().any(has) {
            self.read.push(prefix.into());
        } else {
            let parts = INSTALLATION_PARTS.into_iter().filter(|part| has(part) && !(is_shared && *part == "share"));
            self.read.extend(parts.map(|part| prefix.join(part)));
        }
        let is_rustup = folder.join("rustup").exists();
        if is_rustup {
            let rustup_home = std::env::var_os("RUSTUP_HOME").map_or_else(|| home.join(".rustup"), PathBuf::from);
            self.env.push(("RUSTUP_HOME".into(), rustup_home.clone().into()));
            self.read.push(rustup_home);
        }
        if folder.ends_with("shims") {
            self.read.push(home.join(".tool-versions"));
        }
        if is_rustup || folder.ends_with("shims") {
            self.env.extend(VERSION_VARIABLES.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
        }
    }
}

/// The program that a script's `#!` line names, looking through `env`.
fn interpreter(script: &Path) -> Option<String> {
    let mut start = [0; 256];
    let length = std::fs::File::open(script).ok()?.read(&mut start).ok()?;
    let line = start[..length].strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let mut words = str::from_utf8(line).ok()?.split_whitespace();
    match words.next()? {
        env if env.ends_with("/env") => words.find(|word| !word.starts_with('-') && !word.contains('=')),
        program => Some(program),
    }
    .map(String::from)
}
