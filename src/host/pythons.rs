//! The Pythons that version managers have installed.
//!
//! A virtual environment may link to any of them, and uv deletes one whose Python it cannot find.
//! All are readable, so that no file in the workspace has a say in what is opened.

use std::path::{Path, PathBuf};

use crate::sys::user;

/// Each manager's variable, its usual folder, and where the Pythons are in there.
const MANAGERS: [(&str, &str, &str); 4] = [
    ("PYENV_ROOT", "~/.pyenv", "versions"),
    ("UV_PYTHON_INSTALL_DIR", "~/.local/share/uv/python", ""),
    ("MISE_DATA_DIR", "~/.local/share/mise", "installs/python"),
    ("ASDF_DATA_DIR", "~/.asdf", "installs/python"),
];
/// Conda lists each of its environments here.
const CONDA_LIST: &str = "~/.conda/environments.txt";
/// Tokens and secret variables live beside these, in `.condarc`, `etc` and `conda-meta`.
const CONDA_PARTS: [&str; 4] = ["bin", "lib", "include", "ssl"];

pub fn folders() -> Vec<PathBuf> {
    let expand = |path: &Path| user::absolute("/".as_ref(), path);
    let managed = MANAGERS.into_iter().map(|(variable, usual, below)| {
        let moved = std::env::var_os(variable).filter(|folder| !folder.is_empty());
        expand(moved.unwrap_or(usual.into()).as_ref()).join(below)
    });
    let listed = std::fs::read_to_string(expand(CONDA_LIST.as_ref())).unwrap_or_default();
    let of_conda = listed.lines().map(|line| Path::new(line.trim()));
    let of_conda =
        of_conda.filter(|prefix| prefix.is_absolute() && prefix.join("bin/python").exists());
    let parts = of_conda.flat_map(|prefix| CONDA_PARTS.map(|part| prefix.join(part)));
    managed
        .chain(parts)
        .filter(|folder| folder.is_dir())
        .collect()
}
