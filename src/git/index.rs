//! Reads an index: its files, and its gitlinks, the folders in which `git status` runs another git.
//!
//! The format is in gitformat-index(5). A command can write any bytes there, so nothing is mapped
//! into memory, and no count in the file sizes an allocation.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::reading::{self, ReadError};

const MAX_INDEX_BYTES: u64 = 1 << 29;
const MAX_NAME_BYTES: usize = 4096;
pub const MAX_GITLINKS: usize = 10_000;

pub fn gitlinks(git_dir: &Path, hash_bytes: usize) -> Result<Vec<PathBuf>, ReadError> {
    let mut found = Vec::new();
    let mut collect = |index: &Path, takes_all: bool| {
        let bytes = reading::read(index, MAX_INDEX_BYTES)?.unwrap_or_default();
        let mut has_nameless = false;
        each_entry(
            &bytes,
            hash_bytes,
            |IndexEntry {
                 is_gitlink, name, ..
             }| match name {
                [] => has_nameless |= is_gitlink,
                _ if (is_gitlink || takes_all) && found.len() <= MAX_GITLINKS => {
                    found.push(OsStr::from_bytes(name).into())
                }
                _ => {}
            },
        );
        Ok(has_nameless)
    };
    // In a split index, an entry that replaces a shared one has no name of its own.
    let has_nameless = collect(&git_dir.join("index"), false)?;
    for path in reading::list(git_dir)? {
        if path
            .file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b"sharedindex."))
        {
            collect(&path, has_nameless)?;
        }
    }
    Ok(found)
}

/// Whether the index has a file whose path starts with `prefix`.
pub fn has_prefix(git_dir: &Path, hash_bytes: usize, prefix: &[u8]) -> Result<bool, ReadError> {
    let bytes = reading::read(&git_dir.join("index"), MAX_INDEX_BYTES)?.unwrap_or_default();
    let mut found = false;
    each_entry(&bytes, hash_bytes, |entry| {
        found |= entry.name.starts_with(prefix)
    });
    Ok(found)
}

/// Whether a file whose path ends in `name` has this object.
pub fn has_object(bytes: &[u8], object: &[u8], name: &[u8]) -> bool {
    let mut found = false;
    if memchr::memmem::find(bytes, object).is_some() {
        each_entry(bytes, object.len(), |entry| {
            found |= entry.object_and_flags.starts_with(object) && entry.name.ends_with(name);
        });
    }
    found
}

/// Whether the index is empty, or was made from a file that is still in `work_tree`.
pub fn is_of(git_dir: &Path, hash_bytes: usize, work_tree: &Path) -> Result<bool, ReadError> {
    let bytes = reading::read(&git_dir.join("index"), MAX_INDEX_BYTES)?.unwrap_or_default();
    let mut verdict = None;
    each_entry(&bytes, hash_bytes, |entry| {
        let is_same = || {
            let file = work_tree
                .join(OsStr::from_bytes(entry.name))
                .symlink_metadata();
            file.is_ok_and(|file| (file.ino() as u32).to_be_bytes() == entry.inode)
        };
        verdict = Some(verdict == Some(true) || is_same());
    });
    Ok(verdict != Some(false))
}

/// The names and objects of an index, in its order, which is that of the names.
#[derive(Debug, Default)]
pub struct Files {
    bytes: Vec<u8>,
    /// Where each name starts and ends in `bytes`. Its object follows it.
    names: Vec<(usize, usize)>,
    hash_bytes: usize,
}

impl Files {
    pub fn read(git_dir: &Path, hash_bytes: usize) -> Result<Self, ReadError> {
        let index = reading::read(&git_dir.join("index"), MAX_INDEX_BYTES)?.unwrap_or_default();
        let mut files = Self {
            hash_bytes,
            ..Self::default()
        };
        each_entry(&index, hash_bytes, |entry| {
            let start = files.bytes.len();
            // Names that share their starts could otherwise take far more room than the index.
            if start < MAX_INDEX_BYTES as usize && !entry.is_only_intended() {
                files.names.push((start, start + entry.name.len()));
                files.bytes.extend(entry.name);
                files.bytes.extend(&entry.object_and_flags[..hash_bytes]);
            }
        });
        Ok(files)
    }

    pub fn object_of(&self, name: &[u8]) -> Option<&[u8]> {
        let found = self
            .names
            .binary_search_by(|&(start, end)| self.bytes[start..end].cmp(name));
        let (_, end) = self.names[found.ok()?];
        Some(&self.bytes[end..end + self.hash_bytes])
    }
}

/// What an index stages, without the times and sizes that any `git status` may refresh. `None` if
/// these bytes do not tell all of it.
pub fn staged(bytes: &[u8], hash_bytes: usize) -> Option<Vec<u8>> {
    let mut staged = Vec::new();
    let end = each_entry(bytes, hash_bytes, |entry| {
        staged.extend([entry.mode, entry.object_and_flags, entry.name, b"\0"].concat());
    })?;
    let is_split = bytes.get(end..)?.starts_with(b"link");
    (bytes.starts_with(b"DIRC") && !is_split).then_some(staged)
}

struct IndexEntry<'a> {
    is_gitlink: bool,
    name: &'a [u8],
    inode: &'a [u8],
    mode: &'a [u8],
    object_and_flags: &'a [u8],
}

impl IndexEntry<'_> {
    /// As after `git add -N`. Its flags are then extended ones.
    fn is_only_intended(&self) -> bool {
        let has_extended_flags = self.object_and_flags.len().is_multiple_of(4);
        has_extended_flags && matches!(self.object_and_flags, [.., high, _] if high & 0x20 != 0)
    }
}

/// Returns where the entries end. It stops where the index is cut short, as git does.
fn each_entry(bytes: &[u8], hash_bytes: usize, mut visit: impl FnMut(IndexEntry)) -> Option<usize> {
    let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let is_compressed = number(4)? == 4;
    let count = number(8)?;
    let mut start = 12;
    let mut name = Vec::new();
    for _ in 0..count {
        let mode = number(start + 24)?;
        let flags = number(start + 38 + hash_bytes)?;
        let mut at = start + 42 + hash_bytes + if flags & 0x4000 == 0 { 0 } else { 2 };
        let object_and_flags = bytes.get(start + 40..at)?;
        let mut dropped = name.len();
        if is_compressed {
            let length = bytes
                .get(at..)?
                .iter()
                .take(8)
                .position(|byte| byte & 0x80 == 0)?
                + 1;
            dropped = bytes[at..at + length]
                .iter()
                .fold(0, |sum, byte| (sum << 7) + usize::from(byte & 0x7f) + 1)
                - 1;
            at += length;
        }
        name.truncate(name.len().saturating_sub(dropped));
        let length = match flags as usize & 0xfff {
            0xfff => memchr::memchr(0, bytes.get(at..)?)?,
            whole => whole.checked_sub(name.len())?,
        };
        name.extend(bytes.get(at..at + length)?);
        let visible = &name[..name.len().min(MAX_NAME_BYTES)];
        visit(IndexEntry {
            is_gitlink: mode & 0o170_000 == 0o160_000,
            name: &visible[..memchr::memchr(0, visible).unwrap_or(visible.len())],
            inode: &bytes[start + 20..start + 24],
            mode: &bytes[start + 24..start + 28],
            object_and_flags,
        });
        start = if is_compressed {
            at + length + 1
        } else {
            start + ((at + length - start + 8) & !7)
        };
    }
    Some(start)
}
