//! Which names inside the workspace are hidden or protected.

use std::ffi::OsStr;

use std::path::{Path, PathBuf};

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::ScanSpec;
use crate::model::paths::{is_under_any, normalize};
use crate::model::{PathPatternError, is_glob, is_outside};
use crate::sys::user;

/// Clients, editors and git act on these outside the sandbox.
const PROTECTED_NAMES: [&str; 18] = [
    ".cursorignore",
    ".geminiignore",
    "opencode.json",
    "opencode.jsonc",
    ".opencode",
    ".kiro",
    ".roo",
    ".windsurf",
    ".zed",
    ".mcp.json",
    ".envrc",
    ".vscode",
    ".idea",
    ".claude",
    ".cursor",
    ".codex",
    ".gemini",
    ".husky",
];

/// Its `hooks` is protected, and the rest of it is not.
pub const GITHUB: &str = ".github";

/// One of a profile's two lists, sorted into plain paths and patterns that need a search.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct MaskList {
    pub patterns: Vec<String>,
    pub paths: Vec<PathBuf>,
}

impl MaskList {
    /// `/x` is the workspace's `x`, as in gitignore. It is also the absolute path, if that is
    /// inside `granted`.
    pub fn of(
        list: &[String],
        workspace: &Path,
        granted: &[PathBuf],
    ) -> Result<Self, PathPatternError> {
        let mut split = Self::default();
        for (index, written) in list.iter().enumerate() {
            let (sign, body) = written
                .trim()
                .strip_prefix('!')
                .map_or(("", written.trim()), |body| ("!", body));
            let anchored = match (
                body.strip_prefix("./"),
                Path::new(body).strip_prefix(workspace),
            ) {
                (Some(rest), _) => format!("/{rest}"),
                (_, Ok(rest)) => format!("/{}", rest.display()),
                _ => body.to_owned(),
            };
            let names_a_grant = anchored.starts_with('/')
                && anchored == body
                && is_under_any(body.as_ref(), granted);
            if is_outside(body) || (names_a_grant && sign.is_empty()) {
                if is_glob(body) {
                    return Err(PathPatternError::NotPlain(body.into()));
                }
                split
                    .paths
                    .push(normalize(&user::absolute(workspace, body.as_ref())));
            }
            let is_one_path = anchored.trim_end_matches('/').contains('/') && !is_glob(&anchored);
            let may_be_taken_back = list[index..]
                .iter()
                .any(|later| later.trim().starts_with('!'));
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
    pub fn new(spec: &ScanSpec) -> Result<Self, PathPatternError> {
        let ScanSpec {
            workspace: root,
            hide,
            protect,
            ..
        } = spec;
        let compile = |patterns: &[String]| {
            let mut builder = GitignoreBuilder::new(root);
            builder.case_insensitive(spec.ignores_case)?;
            patterns
                .iter()
                .try_for_each(|pattern| builder.add_line(None, pattern).map(drop))?;
            builder.build()
        };

        Ok(Self {
            root: root.into(),
            hide: compile(hide)?,
            protect: compile(protect)?,
        })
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

    /// Whether the owner neither hides this file nor takes it back.
    pub fn leaves_to_built_ins(&self, path: &Path) -> bool {
        self.hides(path, false, true) && !self.hides(path, false, false)
    }

    pub fn protects(&self, path: &Path, is_folder: bool, is_built_in: bool) -> bool {
        self.decide(&self.protect, path, is_folder, is_built_in)
    }

    fn decide(&self, own: &Gitignore, path: &Path, is_folder: bool, is_built_in: bool) -> bool {
        let relative = (!own.is_empty())
            .then(|| path.strip_prefix(&self.root).ok())
            .flatten();
        match relative.map_or(Match::None, |relative| own.matched(relative, is_folder)) {
            Match::None => is_built_in,
            matched => matched.is_ignore(),
        }
    }
}

pub fn is_protected_name(folder: &Path, name: &OsStr) -> bool {
    PROTECTED_NAMES.iter().any(|protected| name == *protected)
        || (name == "hooks" && folder.ends_with(GITHUB))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(list: &[&str]) -> MaskList {
        let list: Vec<_> = list.iter().map(|line| line.to_string()).collect();
        MaskList::of(&list, "/work".as_ref(), &["/work".into(), "/data".into()]).unwrap()
    }

    #[test]
    fn a_line_that_names_one_path_needs_no_search() {
        let list = split(&["a/b", "./c", "../d", "*.pem", "name"]);
        assert_eq!(
            list.paths,
            ["/work/a/b", "/work/c", "/d"].map(PathBuf::from)
        );
        assert_eq!(list.patterns, ["*.pem", "name"]);
    }

    #[test]
    fn an_absolute_line_inside_a_grant_means_both_places() {
        assert_eq!(
            split(&["/data/key"]).paths,
            ["/data/key", "/work/data/key"].map(PathBuf::from)
        );
    }

    #[test]
    fn the_owner_can_take_back_a_built_in_name() {
        let patterns = Patterns::new(&ScanSpec {
            workspace: "/work".into(),
            hide: vec!["!/.env".into()],
            ..ScanSpec::default()
        })
        .unwrap();
        assert!(!patterns.hides("/work/.env".as_ref(), false, true));
        assert!(patterns.hides("/work/sub/.env".as_ref(), false, true));
    }
}
