//! The folders of the user who runs the server.

use std::path::{Path, PathBuf};

use super::fs::real_path;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn home() -> Option<PathBuf> {
    std::env::home_dir().filter(|home| home.is_absolute())
}

/// Expands a leading `~`, and starts a relative path from `base`.
pub fn absolute(base: &Path, path: &Path) -> PathBuf {
    let in_home = path
        .strip_prefix("~")
        .ok()
        .and_then(|rest| Some(home()?.join(rest)));
    in_home
        .unwrap_or_else(|| base.join(path))
        .components()
        .collect()
}

/// Whether `folder` is `/`, or is or holds the home folder.
pub fn is_root_or_home(folder: &Path) -> bool {
    folder.parent().is_none() || home().is_some_and(|home| real_path(&home).starts_with(folder))
}

/// Where the server keeps its own files.
pub fn state_dir() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    match named.filter(|path| path.is_absolute()) {
        Some(base) => Some(base.join("shellfence")),
        None => default_state_dir(),
    }
}

/// The state folder of a process without `XDG_STATE_HOME`, which many clients do not pass on.
pub fn default_state_dir() -> Option<PathBuf> {
    Some(home()?.join(".local/state/shellfence"))
}

/// The default state folder, then the named one if that is another.
pub fn state_dirs() -> Vec<PathBuf> {
    let mut folders: Vec<_> = default_state_dir().into_iter().chain(state_dir()).collect();
    folders.dedup();
    folders
}
