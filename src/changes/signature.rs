//! Tells whether a path is as it was. It goes by content, so that a file that was put back counts.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::files::Handle;
use super::journal::mode_of;
use super::step::{Node, Scope};
use crate::git::Repository;
use crate::sys::fs;

/// A larger file goes by its size and time, so that the end of a call stays quick.
const MAX_HASHED_BYTES: u64 = 8 << 20;
/// What in a git folder can make use of an object.
const OBJECT_USERS: [&str; 7] = [
    "HEAD",
    "index",
    "packed-refs",
    "refs",
    "reftable",
    "logs/HEAD",
    "worktrees",
];

pub type Digest = [u8; 32];

/// Stores hold these in postcard's encoding, so new variants go last.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Signature {
    Nothing,
    /// A folder on the way is missing, closed, or a link.
    OutOfReach,
    File {
        mode: u32,
        content: Digest,
    },
    Folder {
        mode: u32,
    },
    Link(Digest),
    Other {
        mode: u32,
    },
    /// It changed after its call was cut off, so nothing will match.
    Unknown,
}

fn digest(bytes: impl AsRef<[u8]>) -> Digest {
    Sha256::digest(bytes).into()
}

/// Whether a version that is put back must get its old time back too, to count as the same.
pub fn goes_by_time(size: u64, mode: u32) -> bool {
    size > MAX_HASHED_BYTES || mode & 0o400 == 0
}

impl Signature {
    pub fn of(scope: &Scope, path: &Path) -> Self {
        match Handle::open(path) {
            Ok(handle) => Self::of_handle(scope, path, &handle, mode_of(&handle.metadata))
                .unwrap_or(Self::OutOfReach),
            Err(error)
                if error.kind() == io::ErrorKind::NotFound
                    && path.parent().is_some_and(Path::is_dir) =>
            {
                Self::Nothing
            }
            Err(_) => Self::OutOfReach,
        }
    }

    /// For what was at `path`. `kept` is a file's old version.
    pub fn of_node(scope: &Scope, path: &Path, node: &Node, kept: Option<&Handle>) -> Self {
        match *node {
            Node::File(version) => kept
                .and_then(|kept| Self::of_handle(scope, path, kept, version.mode).ok())
                .unwrap_or(Self::Unknown),
            Node::Folder { mode } => Self::Folder { mode },
            Node::Link(ref text) => Self::Link(digest(text.as_os_str().as_bytes())),
            Node::Pipe { mode } => Self::Other { mode },
            Node::Other => Self::Nothing,
        }
    }

    fn of_handle(scope: &Scope, path: &Path, handle: &Handle, mode: u32) -> io::Result<Self> {
        let metadata = &handle.metadata;
        Ok(match metadata.file_type() {
            kind if kind.is_dir() => Self::Folder { mode },
            kind if kind.is_symlink() => {
                Self::Link(digest(handle.link_text()?.as_os_str().as_bytes()))
            }
            // Nothing is lost with a socket, and servers make and remove them as they please.
            kind if kind.is_socket() => Self::Nothing,
            kind if !kind.is_file() => Self::Other { mode },
            _ => {
                let is_index = path.ends_with("index") && scope.git_dir_of(path).is_some();
                let content = if goes_by_time(metadata.len(), mode) && !is_index {
                    digest(format!(
                        "{} {} {}",
                        metadata.len(),
                        metadata.mtime(),
                        metadata.mtime_nsec()
                    ))
                } else {
                    let bytes = read_all(handle.read()?, metadata.len())?;
                    let repository = path
                        .parent()
                        .filter(|_| is_index)
                        .and_then(|folder| Repository::at(folder).ok()?);
                    digest(
                        repository
                            .and_then(|repository| repository.staged(&bytes))
                            .unwrap_or(bytes),
                    )
                };
                Self::File { mode, content }
            }
        })
    }

    pub fn exists(self) -> bool {
        !matches!(self, Self::Nothing | Self::OutOfReach)
    }

    pub fn mode(self) -> Option<u32> {
        match self {
            Self::File { mode, .. } | Self::Folder { mode } | Self::Other { mode } => Some(mode),
            _ => None,
        }
    }
}

pub fn read_all(file: File, size: u64) -> io::Result<Vec<u8>> {
    const MOST: u64 = 1 << 29;
    let mut bytes = Vec::with_capacity(size.min(MOST) as usize);
    file.take(size.min(MOST)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Differs once anything in this git folder may have come to use another object.
pub fn of_object_users(scope: &Scope, git_dir: &Path) -> Digest {
    let mut hasher = Sha256::new();
    let mut pending = Vec::from(OBJECT_USERS.map(|name| git_dir.join(name)));
    while let Some(path) = pending.pop() {
        match Signature::of(scope, &path) {
            Signature::Folder { .. } => {
                let mut inside: Vec<_> = fs::list(&path)
                    .unwrap_or_default()
                    .iter()
                    .map(|entry| entry.path())
                    .collect();
                inside.sort();
                pending.extend(inside);
            }
            Signature::File { content, .. } => {
                hasher.update(scope.shorten(&path).as_os_str().as_bytes());
                hasher.update(content);
            }
            _ => {}
        }
    }
    hasher.finalize().into()
}
