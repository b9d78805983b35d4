//! Which names inside the workspace are hidden or protected.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::paths;

const HARMLESS_ENV_ENDINGS: [&str; 3] = [".example", ".sample", ".template"];
/// Clients, editors and git act on these outside the sandbox.
const PROTECTED_NAMES: [&str; 9] =
    [".mcp.json", ".envrc", ".vscode", ".idea", ".claude", ".cursor", ".codex", ".gemini", ".husky"];

fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '[', '\\', '{'])
}

fn is_outside(pattern: &str) -> bool {
    pattern == "~" || pattern.starts_with("~/") || pattern.starts_with("../")
}

pub fn check_pattern(pattern: &str) -> Result<(), String> {
    let body = pattern.trim().trim_start_matches('!');
    if body.is_empty() || body.starts_with('#') {
        return Err(format!("`{pattern}` matches nothing; write `\\#` for a name that starts with `#`"));
    }
    if is_outside(body) && (is_glob(body) || pattern.trim().starts_with('!')) {
        return Err(format!("`{pattern}`: outside the workspace, only a plain path can be hidden or protected"));
    }
    match is_glob(body) {
        true => GitignoreBuilder::new("")
            .allow_unclosed_class(false)
            .add_line(None, body)
            .map(drop)
            .map_err(|e| e.to_string()),
        false => Ok(()),
    }
}

/// One of a profile's two lists, sorted into plain paths and patterns that need a search.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Split {
    pub patterns: Vec<String>,
    pub paths: Vec<PathBuf>,
}

impl Split {
    /// `/x` is the workspace's `x`, as in gitignore. It is also the absolute path, if that is inside `granted`.
    pub fn of(list: &[String], workspace: &Path, granted: &[PathBuf]) -> Result<Self, String> {
        let mut split = Self::default();
        for (index, written) in list.iter().enumerate() {
            let (sign, body) = written.trim().strip_prefix('!').map_or(("", written.trim()), |body| ("!", body));
            let anchored = match (body.strip_prefix("./"), Path::new(body).strip_prefix(workspace)) {
                (Some(rest), _) => format!("/{rest}"),
                (_, Ok(rest)) => format!("/{}", rest.display()),
                _ => body.to_owned(),
            };
            let names_a_grant =
                anchored.starts_with('/') && anchored == body && paths::is_under_any(body.as_ref(), granted);
            if is_outside(body) || (names_a_grant && sign.is_empty()) {
                if is_glob(body) {
                    return Err(format!(
                        "`{body}`: outside the workspace, only a plain path can be hidden or protected"
                    ));
                }
                split.paths.push(paths::normalize(&paths::absolute(workspace, body.as_ref())));
            }
            let is_one_path = anchored.trim_end_matches('/').contains('/') && !is_glob(&anchored);
            let may_be_taken_back = list[index..].iter().any(|later| later.trim().starts_with('!'));
            match is_one_path && !may_be_taken_back {
                _ if is_outside(body) => {}
                true => split.paths.push(workspace.join(anchored.trim_matches('/'))),
                false => split.patterns.push(format!("{sign}{anchored}")),
            }
        }
        Ok(split)
    }
}

#[derive(Debug)]
pub struct Patterns {
    root: PathBuf,
    hide: Gitignore,
    protect: Gitignore,
}

impl Patterns {
    pub fn new(root: &Path, hide: &[String], protect: &[String]) -> Result<Self, String> {
        let compile = |patterns: &[String]| {
            let mut builder = GitignoreBuilder::new(root);
            patterns.iter().try_for_each(|pattern| builder.add_line(None, pattern).map(drop))?;
            builder.build()
        };
        let compile = |patterns| compile(patterns).map_err(|error| error.to_string());
        Ok(Self { root: root.into(), hide: compile(hide)?, protect: compile(protect)? })
    }

    /// Whether the owner hides or protects anything, which must then be looked for everywhere.
    pub fn adds_names(&self) -> bool {
        self.hide.num_ignores() + self.protect.num_ignores() > 0
    }

    pub fn is_empty(&self) -> bool {
        self.hide.is_empty() && self.protect.is_empty()
    }

    pub fn hides(&self, path: &Path, is_folder: bool, is_built_in: bool) -> bool {
        self.decide(&self.hide, path, is_folder, is_built_in)
    }

    pub fn protects(&self, path: &Path, is_folder: bool, is_built_in: bool) -> bool {
        self.decide(&self.protect, path, is_folder, is_built_in)
    }

    fn decide(&self, own: &Gitignore, path: &Path, is_folder: bool, is_built_in: bool) -> bool {
        let relative = (!own.is_empty()).then(|| path.strip_prefix(&self.root).ok()).flatten();
        match relative.map_or(Match::None, |relative| own.matched(relative, is_folder)) {
            Match::None => is_built_in,
            matched => matched.is_ignore(),
        }
    }
}

pub fn is_secret_file_name(name: &OsStr) -> bool {
    let name = name.as_bytes();
    name == b".env"
        || (name.starts_with(b".env.") && !HARMLESS_ENV_ENDINGS.iter().any(|end| name.ends_with(end.as_bytes())))
}

pub fn is_protected_name(name: &OsStr) -> bool {
    PROTECTED_NAMES.iter().any(|protected| name == *protected)
}
