//! Finds the gitlinks in an index: the folders in which `git status` runs another git.
//!
//! The format is in gitformat-index(5). A command can write any bytes there, so nothing is mapped into memory,
//! and no count in the file sizes an allocation.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAX_INDEX_BYTES: u64 = 1 << 29;
const MAX_NAME_BYTES: usize = 4096;
pub const MAX_GITLINKS: usize = 10_000;

pub fn gitlinks(git_dir: &Path, hash_bytes: usize) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut collect = |index: &Path, takes_all: bool| {
        let mut has_nameless = false;
        each_entry(index, hash_bytes, |is_gitlink, name| match name {
            [] => has_nameless |= is_gitlink,
            _ if (is_gitlink || takes_all) && found.len() <= MAX_GITLINKS => found.push(OsStr::from_bytes(name).into()),
            _ => {}
        });
        has_nameless
    };
    // In a split index, an entry that replaces a shared one has no name of its own.
    let has_nameless = collect(&git_dir.join("index"), false);
    for entry in git_dir.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().as_bytes().starts_with(b"sharedindex.") {
            collect(&entry.path(), has_nameless);
        }
    }
    found
}

fn each_entry(index: &Path, hash_bytes: usize, mut visit: impl FnMut(bool, &[u8])) -> Option<()> {
    let bytes = super::reading::read(index, MAX_INDEX_BYTES)?;
    let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let (is_compressed, count) = (number(4)? == 4, number(8)?);
    let (mut start, mut name) = (12, Vec::new());
    for _ in 0..count {
        let (mode, flags) = (number(start + 24)?, number(start + 38 + hash_bytes)?);
        let mut at = start + 42 + hash_bytes + if flags & 0x4000 == 0 { 0 } else { 2 };
        let mut dropped = name.len();
        if is_compressed {
            let length = bytes.get(at..)?.iter().take(8).position(|byte| byte & 0x80 == 0)? + 1;
            dropped = bytes[at..at + length].iter().fold(0, |sum, byte| (sum << 7) + usize::from(byte & 0x7f) + 1) - 1;
            at += length;
        }
        name.truncate(name.len().saturating_sub(dropped));
        let length = match flags as usize & 0xfff {
            0xfff => memchr::memchr(0, bytes.get(at..)?)?,
            whole => whole.checked_sub(name.len())?,
        };
        name.extend(bytes.get(at..at + length)?);
        let visible = &name[..name.len().min(MAX_NAME_BYTES)];
        visit(mode & 0o170_000 == 0o160_000, &visible[..memchr::memchr(0, visible).unwrap_or(visible.len())]);
        start = if is_compressed { at + length + 1 } else { start + ((at + length - start + 8) & !7) };
    }
    Some(())
}
