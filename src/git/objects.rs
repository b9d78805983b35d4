//! Reads a repository's objects. A command can write any bytes there, so each is checked against
//! its id.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_hash::ObjectId;
use gix_object::tree::EntryKind;
use gix_object::{CommitRefIter, Find, Kind, TagRefIter, TreeRefIter};

use super::Repository;

const MAX_OBJECT_BYTES: usize = 64 << 20;
const MAX_NESTED_TAGS: usize = 8;

pub struct Objects {
    store: gix_odb::Handle,
    hash: gix_hash::Kind,
}

pub struct Commit {
    pub id: ObjectId,
    pub tree: ObjectId,
    pub parents: Vec<ObjectId>,
}

/// The id that git gives a file with this content.
pub fn blob_id(hash: gix_hash::Kind, content: &[u8]) -> Option<ObjectId> {
    gix_object::compute_hash(hash, Kind::Blob, content).ok()
}

/// Whether git would store this content as that blob, with or without converting line endings.
pub fn is_blob(id: ObjectId, content: &[u8]) -> bool {
    let with_line_feeds = || {
        let is_kept =
            |(at, byte): &(usize, &u8)| **byte != b'\r' || content.get(at + 1) != Some(&b'\n');
        let kept = content.iter().enumerate().filter(is_kept);
        kept.map(|(_, byte)| *byte).collect::<Vec<_>>()
    };
    blob_id(id.kind(), content) == Some(id) || blob_id(id.kind(), &with_line_feeds()) == Some(id)
}

impl Objects {
    pub fn of(repository: &Repository) -> Option<Self> {
        let hash = repository.hash().ok()?;
        let options = gix_odb::store::init::Options {
            alloc_limit_bytes: Some(MAX_OBJECT_BYTES),
            current_dir: Some("/".into()),
            ..Default::default()
        };
        let store = gix_odb::at_opts(repository.common_dir.join("objects"), hash, None, options);
        Some(Self {
            store: store.ok()?,
            hash,
        })
    }

    fn read(&self, id: ObjectId) -> Option<(Kind, Vec<u8>)> {
        let mut buffer = Vec::new();
        let is_of_this_store = id.kind() == self.hash;
        let found = is_of_this_store.then(|| self.store.try_find(&id, &mut buffer));
        let object = found?.ok()??;
        object.verify_checksum(&id).ok()?;
        Some((object.kind, object.data.into()))
    }

    pub fn blob(&self, id: ObjectId) -> Option<Vec<u8>> {
        let (kind, content) = self.read(id)?;
        (kind == Kind::Blob).then_some(content)
    }

    /// The commit that `id` is, or that it tags.
    pub fn commit(&self, mut id: ObjectId) -> Option<Commit> {
        for _ in 0..MAX_NESTED_TAGS {
            match self.read(id)? {
                (Kind::Tag, tag) => {
                    id = TagRefIter::from_bytes(&tag, self.hash).target_id().ok()?
                }
                (Kind::Commit, commit) => {
                    let fields = || CommitRefIter::from_bytes(&commit, self.hash);
                    return Some(Commit {
                        id,
                        tree: fields().tree_id().ok()?,
                        parents: fields().parent_ids().collect(),
                    });
                }
                _ => break,
            }
        }
        None
    }

    /// What `tree` has at `path`.
    pub fn entry(&self, tree: ObjectId, path: &Path) -> Option<(EntryKind, ObjectId)> {
        let descend = |(_, folder), name: &OsStr| {
            let (Kind::Tree, entries) = self.read(folder)? else {
                return None;
            };
            let mut entries = TreeRefIter::from_bytes(&entries, self.hash).map_while(Result::ok);
            let entry = entries.find(|entry| entry.filename == name.as_bytes())?;
            Some((entry.mode.kind(), entry.oid.to_owned()))
        };
        path.iter().try_fold((EntryKind::Tree, tree), descend)
    }
}
