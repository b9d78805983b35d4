//! A fence as plain data, ready for a cell to apply.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use super::protection::ProtectionSpec;
use super::secrets::StandIn;
use crate::model::paths::{Raw, is_under_any};

#[serde_as]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    #[serde_as(as = "Raw")]
    pub path: PathBuf,
    pub access: Access,
    /// The policy does not name it, so it is left out if a cell cannot reach it.
    pub is_optional: bool,
}

impl Grant {
    pub fn is_device(&self) -> bool {
        self.path.starts_with("/dev") && !self.path.starts_with("/dev/shm")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// The names in a folder, and no more.
    List,
    Read,
    Write,
}

/// All paths are free of links, and all lists are sorted.
#[serde_as]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    pub grants: Vec<Grant>,
    /// `/` was granted, and stands in `grants` as the folders below it.
    pub has_root: bool,
    /// Symbolic links that lead to the grants.
    #[serde_as(as = "Vec<(Raw, Raw)>")]
    pub links: Vec<(PathBuf, PathBuf)>,
    #[serde_as(as = "Vec<Raw>")]
    pub hidden: Vec<PathBuf>,
    /// What some of those read as. The others give a permission error.
    #[serde_as(as = "BTreeMap<Raw, _>")]
    pub stand_ins: BTreeMap<PathBuf, StandIn>,
    #[serde_as(as = "Vec<Raw>")]
    pub protected: Vec<PathBuf>,
    /// Read-only files outside the grants, with their content.
    #[serde_as(as = "BTreeMap<Raw, _>")]
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Mounts that a cell confirms before each request.
    #[serde_as(as = "Vec<Raw>")]
    pub recheck: Vec<PathBuf>,
    /// Without mounts, what Landlock allows: the grants, and a few files of `/dev` and `/proc`.
    /// Without a supervisor too, the masks are cut out of them.
    pub bare_grants: Vec<Grant>,
    pub supervision: Option<Supervision>,
    pub home: Option<HomeMount>,
}

/// Commands have their own of these, where there are mounts. Each with its name in the nursery's
/// store.
pub const TEMPORARY_FOLDERS: [(&str, &str); 3] =
    [("tmp", "/tmp"), ("shm", "/dev/shm"), ("var", "/var/tmp")];

/// The folder that stands at the owner's home. The server has made the mount points in it.
#[serde_as]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HomeMount {
    #[serde_as(as = "Raw")]
    pub source: PathBuf,
    #[serde_as(as = "Raw")]
    pub target: PathBuf,
    /// Entries of the home that lead to the workspace or to a mask. They are read-only, or a rename
    /// would carry those away from their rules.
    #[serde_as(as = "Vec<Raw>")]
    pub fixed: Vec<PathBuf>,
}

/// What a cell's supervisor does.
#[serde_as]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Supervision {
    /// Commands cannot write below these. The supervisor writes for them, and needs no mount to
    /// protect a file.
    #[serde_as(as = "Vec<Raw>")]
    pub roots: Vec<PathBuf>,
    /// It also hides by name.
    pub checks_reads: bool,
    /// It also answers `stat` for a stand-in, since git reads a file only to the size that it is
    /// told.
    pub checks_sizes: bool,
    pub protection: ProtectionSpec,
}

impl Layout {
    /// The innermost grant around `path`.
    pub fn grant_of(&self, path: &Path) -> Option<&Grant> {
        self.grants
            .iter()
            .rfind(|grant| path.starts_with(&grant.path))
    }

    /// Where there are mounts, the folders that commands can write and that are not the host's.
    pub fn private_folders(&self) -> impl DoubleEndedIterator<Item = &Path> {
        let temporary = TEMPORARY_FOLDERS
            .into_iter()
            .map(|(_, folder)| Path::new(folder));
        let temporary = temporary.filter(|folder| !self.is_granted(folder));
        temporary.chain(self.home.as_ref().map(|home| &*home.target))
    }

    /// Whether the way to `path` is the server's to make, in the folder that stands at the home.
    pub fn is_in_home(&self, path: &Path) -> bool {
        self.home.as_ref().is_some_and(|home| {
            path.starts_with(&home.target)
                && path != home.target
                && !is_under_any(path, &home.fixed)
        })
    }

    pub fn is_granted(&self, path: &Path) -> bool {
        self.grant_of(path).is_some()
    }

    pub fn is_readable(&self, path: &Path) -> bool {
        self.is_granted(path) && !self.is_hidden(path)
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        is_under_any(path, &self.hidden)
    }

    /// Whether the supervisor hides by name, so that a new secret needs no new mask.
    pub fn checks_reads(&self) -> bool {
        let supervision = self.supervision.as_ref();
        supervision.is_some_and(|supervision| supervision.checks_reads)
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.grant_of(path)
            .is_some_and(|grant| grant.access == Access::Write)
    }

    /// Whether some grant lies at or below `path`.
    pub fn holds_grant(&self, path: &Path) -> bool {
        self.grants.iter().any(|grant| grant.path.starts_with(path))
    }

    /// The hidden paths, then the protected ones.
    pub fn masks(&self) -> impl Iterator<Item = &PathBuf> {
        self.hidden.iter().chain(&self.protected)
    }

    /// The protected paths that need a mount.
    pub fn read_only_masks(&self) -> &[PathBuf] {
        if self.supervision.is_some() {
            &[]
        } else {
            &self.protected
        }
    }

    pub fn mounted_masks(&self) -> impl Iterator<Item = &PathBuf> {
        self.hidden.iter().chain(self.read_only_masks())
    }

    /// Takes out `top`, and all that lies below it.
    pub fn remove_tree(&mut self, top: &Path) {
        self.grants.retain(|grant| !grant.path.starts_with(top));
        for paths in [&mut self.hidden, &mut self.protected, &mut self.recheck] {
            paths.retain(|path| !path.starts_with(top));
        }
    }
}
