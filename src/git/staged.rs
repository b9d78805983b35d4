//! The version of a file that its repository's index has.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;

use super::objects::{self, Objects};
use super::{Repository, index, refs};
use crate::sys::fs::Stamp;

/// Keeps the latest index, since files are looked up by the dozen.
#[derive(Debug, Default)]
pub struct Staged {
    index: PathBuf,
    stamp: Option<Stamp>,
    files: index::Files,
}

pub struct StagedBlob {
    id: ObjectId,
    /// From the top of its work tree.
    name: PathBuf,
    /// `None` if its objects may be those of a repository that commands cannot read.
    repository: Option<Repository>,
}

impl Staged {
    /// Repositories above `top` do not count.
    pub fn version_of(&mut self, top: &Path, path: &Path) -> Option<StagedBlob> {
        let (work_tree, repository) = Repository::around(top, path)?;
        let index = repository.git_dir.join("index");
        let stamp = Stamp::content(&index);
        if (&index, stamp) != (&self.index, self.stamp) {
            let hash_bytes = repository.hash().ok()?.len_in_bytes();
            *self = Self {
                files: index::Files::read(&repository.git_dir, hash_bytes).ok()?,
                index,
                stamp,
            };
        }
        let name = path.strip_prefix(work_tree).ok()?;
        let id = self
            .files
            .object_of(name.as_os_str().as_bytes())?
            .try_into()
            .ok()?;
        let objects = repository.common_dir.join("objects");
        let is_contained = work_tree == top
            || (objects.starts_with(top) && !objects.join("info/alternates").exists());
        Some(StagedBlob {
            name: name.into(),
            id,
            repository: is_contained.then_some(repository),
        })
    }
}

impl StagedBlob {
    pub fn is(&self, content: &[u8]) -> bool {
        objects::is_blob(self.id, content)
    }

    /// Whether `HEAD` has the same.
    pub fn is_committed(&self) -> bool {
        let in_head = || {
            let repository = self.repository.as_ref()?;
            let objects = Objects::of(repository)?;
            let head = ObjectId::from_hex(refs::head(repository)?.as_bytes()).ok()?;
            objects.entry(objects.commit(head)?.tree, &self.name)
        };
        in_head().is_some_and(|(_, id)| id == self.id)
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        Objects::of(self.repository.as_ref()?)?.blob(self.id)
    }
}
