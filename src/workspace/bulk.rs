//! Folders that tools fill and git ignores. They are neither searched in depth nor kept for undo.

use std::ffi::OsStr;
use std::path::Path;

use crate::git::Repository;

/// A command can edit `.gitignore`, so names that people also choose, such as `build` and `vendor`,
/// are not listed.
const NAMES: [&str; 12] = [
    "node_modules",
    "target",
    ".venv",
    "venv",
    "__pycache__",
    ".tox",
    ".gradle",
    ".next",
    ".cache",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
];

pub fn has_bulk_name(name: &OsStr) -> bool {
    NAMES.iter().any(|listed| name == *listed)
}

/// Next.js copies dotenv files there, so it is searched like the project itself.
pub fn is_copy_of_project(folder: &Path) -> bool {
    folder.ends_with(".next/standalone")
}

/// The outermost bulk folder at or above `folder`. `is_bulk` is asked of each with such a name.
pub fn outermost<'a>(
    workspace: &Path,
    folder: &'a Path,
    mut is_bulk: impl FnMut(&Path) -> bool,
) -> Option<&'a Path> {
    let relative = folder.strip_prefix(workspace).ok()?;
    let depth = relative.iter().count();
    let names = relative.iter().take_while(|name| *name != ".git");
    names
        .enumerate()
        .filter(|(_, name)| has_bulk_name(name))
        .filter_map(|(index, _)| folder.ancestors().nth(depth - 1 - index))
        .find(|candidate| is_bulk(candidate))
}

/// Whether nothing in `folder` is worth keeping: git ignores it, and tracks no file there.
pub fn is_disposable(workspace: &Path, folder: &Path) -> bool {
    let holds_tracked = || {
        let mut tops = folder
            .ancestors()
            .skip(1)
            .take_while(|top| top.starts_with(workspace));
        tops.any(
            |top| match (Repository::at(&top.join(".git")), folder.strip_prefix(top)) {
                (Ok(None), _) => false,
                (Ok(Some(repository)), Ok(inside)) => {
                    repository.tracks_files_in(inside).unwrap_or(true)
                }
                _ => true,
            },
        )
    };
    is_ignored(workspace, folder) && !holds_tracked()
}

pub fn is_ignored(workspace: &Path, folder: &Path) -> bool {
    let mut holders = folder
        .ancestors()
        .take_while(|holder| holder.starts_with(workspace));
    let verdict = holders.find_map(|holder| {
        let text = crate::config::read_text(&holder.join(".gitignore")).ok()?;
        let lines = || text.lines().map(str::trim_end);
        if holder == folder {
            // Tools such as venv and mypy put a `.gitignore` holding `*` in their own folder.
            let ignores_all =
                lines().any(|line| line == "*") && !lines().any(|line| line.starts_with('!'));
            return ignores_all.then_some(true);
        }
        let name = folder.file_name()?.to_str()?;
        let mut builder = ignore::gitignore::GitignoreBuilder::new(holder);
        // Compiling a whole file of patterns costs milliseconds, and only those that name the
        // folder matter.
        for line in
            lines().filter(|line| line.contains(name) || *line == "*" || line.starts_with("!*"))
        {
            let _ = builder.add_line(None, line);
        }
        let matcher = builder.build().ok()?;
        let matched = matcher.matched_path_or_any_parents(folder.join("entry"), false);
        // A list of `*`, `!*/` and the files to track ignores no folder.
        let matched = Some(matcher.matched(folder, true))
            .filter(|own| !own.is_none())
            .unwrap_or(matched);
        (!matched.is_none()).then(|| matched.is_ignore())
    });
    verdict == Some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outermost_counts_and_none_inside_a_repository() {
        let find = |folder: &'static str| outermost("/target".as_ref(), folder.as_ref(), |_| true);
        assert_eq!(
            find("/target/a/venv/b/.cache"),
            Some("/target/a/venv".as_ref())
        );
        assert_eq!(find("/target/.git/refs/heads/target"), None);
        assert_eq!(find("/target/src"), None);
    }
}
