//! Decides what a command sees of a file whose name says that it may hold a secret.
//!
//! Content that commands know anyway is no secret: what one of them wrote, and what git has.

mod content;
pub mod copies;
mod dotenv;
mod names;
mod own;
mod settings;

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use self::names::{SecretKind, names_always_hidden};
use self::own::OwnFiles;
use super::ScanSpec;
use crate::git::Staged;
use crate::sys::fs;
use crate::sys::sync::Lock;

/// A larger file is hidden unread.
pub const MAX_SECRET_BYTES: u64 = 16 << 20;
const MAX_OPEN_FILES: usize = 32;
/// How long a claim is known after its call, for a scan that hears of the file late.
const CLAIM_MEMORY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Visibility {
    Open,
    StandIn(StandIn),
    Denied,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandIn {
    pub content: Vec<u8>,
    pub mode: u32,
    /// It is the version that git has.
    pub is_committed: bool,
}

/// A command's word that it writes the file at a path.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Claim {
    Announced,
    Writing {
        inode: u64,
    },
    /// What it wrote is among its own files.
    Settled {
        inode: Option<u64>,
        at: Instant,
    },
}

/// One for a whole server. All that reads a file may be slow.
#[derive(Debug, Default)]
pub struct Secrets {
    claims: Mutex<HashMap<PathBuf, Claim>>,
    own: Mutex<OwnFiles>,
    /// Closing a file would look like a read by somebody else.
    open_files: Mutex<VecDeque<Arc<File>>>,
    staged: Mutex<Staged>,
    /// Those that have been open only because they were in the index.
    only_staged: Mutex<HashSet<PathBuf>>,
}

impl Secrets {
    /// `path` is free of links.
    pub fn visibility(&self, spec: &ScanSpec, path: &Path, kind: SecretKind) -> Visibility {
        match self.try_visibility(spec, path, kind) {
            Ok(visibility) => visibility,
            Err(error) if fs::is_absent(&error) => Visibility::Open,
            Err(_) => Visibility::Denied,
        }
    }

    fn try_visibility(
        &self,
        spec: &ScanSpec,
        path: &Path,
        kind: SecretKind,
    ) -> io::Result<Visibility> {
        let (file, metadata) = self.open(path)?;
        let inode = metadata.ino();
        let claim = self.claims.locked().get(path).copied();
        match claim {
            Some(Claim::Announced) => return Ok(Visibility::Open),
            Some(Claim::Writing { inode: claimed }) if claimed == inode => {
                if !fs::may_have_writers(&file) {
                    self.settle(path);
                }
                return Ok(Visibility::Open);
            }
            _ => {}
        }
        let content = fs::read_whole(&file, MAX_SECRET_BYTES)?;
        if !kind.holds_secret(&content) || self.own.locked().has(inode, &content) {
            return Ok(Visibility::Open);
        }
        let staged = self.staged.locked().version_of(&spec.workspace, path);
        if let Some(blob) = staged.as_ref().filter(|blob| blob.is(&content)) {
            // What history has does not become a secret by leaving the index.
            match blob.is_committed() {
                true => self.own.locked().remember(inode, &content),
                false => drop(self.only_staged.locked().insert(path.into())),
            }
            return Ok(Visibility::Open);
        }
        let committed = staged.and_then(|blob| blob.read());
        let is_committed = committed.is_some();
        let shown = committed.or_else(|| kind.stand_in(&content, &spec.reveal));
        Ok(shown.map_or(Visibility::Denied, |content| {
            Visibility::StandIn(StandIn {
                content,
                mode: metadata.mode() & 0o755,
                is_committed,
            })
        }))
    }

    fn open(&self, path: &Path) -> io::Result<(Arc<File>, Metadata)> {
        let handle = File::from(fs::open_without_links(path)?);
        let metadata = handle.metadata()?;
        if !metadata.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let is_same = |file: &&Arc<File>| {
            file.metadata()
                .is_ok_and(|known| (known.dev(), known.ino()) == (metadata.dev(), metadata.ino()))
        };
        let mut open_files = self.open_files.locked();
        if let Some(file) = open_files.iter().find(is_same) {
            return Ok((file.clone(), metadata));
        }
        let file = Arc::new(File::open(fs::path_of_descriptor(&handle))?);
        open_files.truncate(MAX_OPEN_FILES - 1);
        open_files.push_front(file.clone());
        Ok((file, metadata))
    }

    /// Call it while no command runs, since closing one looks like a read of its successor.
    pub fn close_removed_files(&self) {
        let has_name = |file: &Arc<File>| file.metadata().is_ok_and(|known| known.nlink() > 0);
        self.open_files.locked().retain(has_name);
    }

    pub fn was_only_staged(&self, path: &Path) -> bool {
        self.only_staged.locked().contains(path)
    }

    /// Whether a command wrote what is in the file.
    pub fn is_own(&self, path: &Path) -> bool {
        self.settle(path);
        let is_own = |(file, metadata): (Arc<File>, Metadata)| {
            let content = fs::read_whole(&file, MAX_SECRET_BYTES);
            content.is_ok_and(|content| self.own.locked().was_stored(metadata.ino(), &content))
        };
        self.open(path).is_ok_and(is_own)
    }

    /// Whether any other process has the file open, or that cannot be told.
    pub fn may_be_open(&self, path: &Path) -> bool {
        match self.open(path) {
            Ok((file, _)) => fs::may_be_open_elsewhere(&file),
            Err(error) => !fs::is_absent(&error),
        }
    }

    /// Call it before a command writes a file that is absent or open to it.
    pub fn announce(&self, path: &Path) {
        let mut claims = self.claims.locked();
        if claims.len().is_power_of_two() {
            claims.retain(|_, claim| !matches!(claim, Claim::Settled { at, .. } if at.elapsed() > CLAIM_MEMORY));
        }
        claims.insert(path.into(), Claim::Announced);
    }

    /// Call it once the command has the file, which has this inode.
    pub fn claim(&self, path: &Path, inode: u64) {
        self.claims
            .locked()
            .insert(path.into(), Claim::Writing { inode });
    }

    /// Takes what is now in the claimed file for the command's own, and no later change.
    pub fn settle(&self, path: &Path) {
        let claim = self.claims.locked().get(path).copied();
        let inode = match claim {
            None | Some(Claim::Settled { .. }) => return,
            Some(Claim::Announced) => None,
            Some(Claim::Writing { inode }) => Some(inode),
        };
        if let Ok((file, metadata)) = self.open(path)
            && Some(metadata.ino()) == inode
            && let Ok(content) = fs::read_whole(&file, MAX_SECRET_BYTES)
        {
            self.own.locked().store(metadata.ino(), &content);
        }
        let mut claims = self.claims.locked();
        if claims.get(path).copied() == claim {
            let at = Instant::now();
            claims.insert(path.into(), Claim::Settled { inode, at });
        }
    }

    /// Whether the verdict on the file can change with no event.
    pub fn is_being_written(&self, path: &Path) -> bool {
        matches!(
            self.claims.locked().get(path),
            Some(Claim::Announced | Claim::Writing { .. })
        )
    }

    /// Whether a command has lately put a file at the path, and no other has come there.
    pub fn is_claimed(&self, path: &Path) -> bool {
        let claim = self.claims.locked().get(path).copied();
        let is_there = |inode| {
            path.symlink_metadata()
                .map_or(true, |there| Some(there.ino()) == inode)
        };
        match claim {
            None => false,
            Some(Claim::Announced) => true,
            Some(Claim::Writing { inode }) => is_there(Some(inode)),
            Some(Claim::Settled { inode, .. }) => is_there(inode),
        }
    }
}
