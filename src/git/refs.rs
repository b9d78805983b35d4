//! Lists the ids that a git folder's refs hold, with those of its submodules and worktrees.
//!
//! It takes too much rather than too little: any hash in such a file counts.

use std::io;
use std::path::{Path, PathBuf};

use super::{NESTING_FOLDERS, Repository, reading};
use crate::sys::fs;

const MAX_FILE_BYTES: u64 = 256 << 20;
const HASH_DIGITS: [usize; 2] = [40, 64];

pub fn is_fetched(name: &Path) -> bool {
    let has = |part: &str| name.iter().any(|own| own == part);
    name.ends_with("FETCH_HEAD") || (!has("heads") && (has("remotes") || has("tags")))
}

fn read_text(file: &Path) -> io::Result<String> {
    let content = reading::read(file, MAX_FILE_BYTES).map_err(io::Error::other)?;
    Ok(String::from_utf8_lossy(&content.unwrap_or_default()).into())
}

/// The full name of the branch that is checked out.
pub fn branch(repository: &Repository) -> Option<String> {
    let head = read_text(&repository.git_dir.join("HEAD")).ok()?;
    let name = head.trim().strip_prefix("ref: ")?;
    (name.starts_with("refs/") && !name.contains("..")).then(|| name.into())
}

/// The hash of the commit that is checked out.
pub fn head(repository: &Repository) -> Option<String> {
    let Some(branch) = branch(repository) else {
        return Some(
            read_text(&repository.git_dir.join("HEAD"))
                .ok()?
                .trim()
                .into(),
        );
    };
    [&*branch, "packed-refs"].iter().find_map(|file| {
        let mut found = Vec::new();
        add_hashes(
            file.as_ref(),
            &read_text(&repository.common_dir.join(file)).ok()?,
            &mut found,
        );
        let (_, hash) = found.into_iter().find(|(name, _)| *name == *branch)?;
        Some(hash)
    })
}

/// Each hash, after a path that ends in its ref's name.
pub fn all(git_dir: &Path) -> io::Result<Vec<(PathBuf, String)>> {
    let mut found = Vec::new();
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        let entries = fs::list(&git_dir.join(&folder))?;
        let is_among_refs = folder.iter().any(|part| part == "refs");
        let is_git_dir = !is_among_refs && entries.iter().any(|entry| entry.file_name() == "HEAD");
        if is_git_dir {
            // Older stashes are in the log alone, and a `drop` makes a ref of one.
            let log = read_text(&git_dir.join(&folder).join("logs/refs/stash"))?;
            for (_, entry) in log.lines().filter_map(|line| line.split_once(' ')) {
                add_hashes("refs/stash".as_ref(), entry, &mut found);
            }
        }
        for entry in entries {
            let file_name = entry.file_name();
            let text = file_name.to_string_lossy();
            let name = folder.join(&file_name);
            if entry.file_type()?.is_dir() {
                let may_hold_refs = text == "refs" || NESTING_FOLDERS.contains(&&*text);
                pending.extend((may_hold_refs || !is_git_dir).then_some(name));
            } else if is_among_refs || text.ends_with("HEAD") || text == "packed-refs" {
                add_hashes(&name, &read_text(&entry.path())?, &mut found);
            }
        }
    }
    Ok(found)
}

fn add_hashes(file: &Path, content: &str, found: &mut Vec<(PathBuf, String)>) {
    for line in content.lines() {
        let mut words = line.split(|each: char| !each.is_ascii_hexdigit());
        let hash = words.find(|word| HASH_DIGITS.contains(&word.len()));
        let packed = line
            .split_once(' ')
            .filter(|_| file.ends_with("packed-refs"));
        let name = packed.map_or(file, |(_, name)| name.as_ref());
        found.extend(hash.map(|hash| (name.into(), hash.to_ascii_lowercase())));
    }
}
