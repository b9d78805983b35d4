//! The variables that move a tool's folder, for paths such as `$CARGO_HOME/registry` in built-in data.

use std::path::{Path, PathBuf};

use super::{read_text, variable};
use crate::sys::user;

/// Each with where its tool looks if it is not set.
const USUAL: [(&str, &str); 26] = [
    ("CODEX_HOME", "~/.codex"),
    ("XDG_CONFIG_HOME", "~/.config"),
    ("XDG_DATA_HOME", "~/.local/share"),
    ("XDG_STATE_HOME", "~/.local/state"),
    ("XDG_CACHE_HOME", "~/.cache"),
    ("NETRC", "~/.netrc"),
    ("CARGO_HOME", "~/.cargo"),
    ("RUSTUP_HOME", "~/.rustup"),
    ("GOENV", "$XDG_CONFIG_HOME/go/env"),
    ("GOPATH", "~/go"),
    ("GOMODCACHE", "$GOPATH/pkg/mod"),
    ("PYENV_ROOT", "~/.pyenv"),
    ("UV_PYTHON_INSTALL_DIR", "$XDG_DATA_HOME/uv/python"),
    ("PRE_COMMIT_HOME", "$XDG_CACHE_HOME/pre-commit"),
    ("MISE_DATA_DIR", "$XDG_DATA_HOME/mise"),
    ("MISE_CONFIG_DIR", "$XDG_CONFIG_HOME/mise"),
    ("MISE_STATE_DIR", "$XDG_STATE_HOME/mise"),
    ("ASDF_DATA_DIR", "~/.asdf"),
    ("ASDF_CONFIG_FILE", "~/.asdfrc"),
    ("NVM_DIR", "~/.nvm"),
    ("VOLTA_HOME", "~/.volta"),
    ("PNPM_HOME", "$XDG_DATA_HOME/pnpm"),
    ("COREPACK_HOME", "$XDG_CACHE_HOME/node/corepack"),
    ("NPM_CONFIG_USERCONFIG", "~/.npmrc"),
    ("SDKMAN_DIR", "~/.sdkman"),
    ("GRADLE_USER_HOME", "~/.gradle"),
];

/// From the server's variables, or else from what `go env -w` wrote.
pub fn go_setting(name: &str) -> Option<String> {
    let written = || {
        let text = read_text(&resolve("$GOENV")?).ok()?;
        let value = text
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
        Some(value?.trim().to_owned()).filter(|value| !value.is_empty())
    };
    variable(name).ok().flatten().or_else(written)
}

fn moved(name: &str) -> Option<PathBuf> {
    let value = match name {
        "GOPATH" | "GOMODCACHE" => go_setting(name)?.split(':').next()?.into(),
        _ => variable(name).ok()??,
    };
    Some(PathBuf::from(value)).filter(|path| path.is_absolute())
}

fn expand(path: &str, value_of: fn(&str) -> Option<PathBuf>) -> Option<PathBuf> {
    let Some(named) = path.strip_prefix('$') else {
        return Some(user::absolute("/".as_ref(), path.as_ref()))
            .filter(|path| !path.starts_with("/~"));
    };
    let (name, rest) = named.split_once('/').unwrap_or((named, ""));
    let usual = || {
        expand(
            USUAL.iter().find(|(listed, _)| *listed == name)?.1,
            value_of,
        )
    };
    Some(
        value_of(name)
            .or_else(usual)?
            .join(rest)
            .components()
            .collect(),
    )
}

/// Where the owner has it. `None` for a variable that is not set and has no usual value.
pub fn resolve(path: &str) -> Option<PathBuf> {
    expand(path, moved)
}

/// Where a tool looks that has none of the owner's variables.
pub fn usual(path: &str) -> Option<PathBuf> {
    expand(path, |_| None)
}

/// For a preset's grants. A final slash stays.
pub(super) fn resolve_in_place(path: &mut PathBuf) {
    let text = path.to_string_lossy();
    if let Some(resolved) = resolve(&text).filter(|_| text.starts_with('$')) {
        *path = if text.ends_with('/') {
            resolved.join(Path::new(""))
        } else {
            resolved
        };
    }
}
