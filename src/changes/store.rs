//! The undo store of one workspace: a folder for each change set, named by its number.
//!
//! | File | Holds |
//! |---|---|
//! | `info.json` | who made the changes, written first |
//! | `journal` | the steps. Whoever writes it holds a lock on it. |
//! | `0`, `1`, … | old versions of files |
//! | `0.link`, … | a hard link to a removed file that had other names |
//! | `after` | how each path stood at the end |
//! | `end.json` | the summary, written last |

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use super::UndoError;
use super::files::Handle;
use super::recording::conclude;
use super::signature::{Digest, Signature};
use super::step::{self, JournalStep, Node, Scope};
use crate::model::paths::Raw;
use crate::model::{Changes, text};
use crate::sys::{fs, user};

pub const VERSION: u32 = 1;
/// Holds the latest number.
const COUNTER: &str = "latest";
/// Has an entry for each server that records here. Its nursery removes that when all its commands
/// are gone, so the folder's time bounds what they can have written.
const SERVERS: &str = "servers";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Info {
    pub version: u32,
    /// Redacted.
    pub command: String,
    /// The name of the HTTP token.
    pub caller: Option<String>,
    /// `Profile::reach`, if all its commands had the same.
    #[serde(default)]
    pub reach: Option<String>,
    /// In seconds since 1970, like `expires`.
    pub started: u64,
    pub expires: u64,
    pub undoes: Option<u64>,
    pub server: String,
    pub outside_git_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub changes: Changes,
    pub bytes: u64,
    /// Something outside the bulk folders changed.
    pub can_be_undone: bool,
}

#[serde_as]
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct After {
    #[serde_as(as = "Vec<(Raw, _)>")]
    pub paths: Vec<(PathBuf, Signature)>,
    /// For each git folder that gained objects.
    #[serde_as(as = "Vec<(Raw, _)>")]
    pub object_users: Vec<(PathBuf, Digest)>,
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}

#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
    pub(super) workspace: PathBuf,
}

/// The changes of one call, or of one undo.
#[derive(Debug)]
pub struct ChangeSet {
    pub id: u64,
    pub info: Info,
    /// `None` while its call runs.
    pub end: Option<End>,
    pub(super) scope: Scope,
    pub(super) folder: PathBuf,
}

impl Store {
    fn under(state: &Path, workspace: &Path) -> Self {
        let name = &text::sha256(workspace.as_os_str().as_bytes())[..32];
        Self {
            folder: state.join("undo").join(name),
            workspace: workspace.into(),
        }
    }

    /// Where this process records. `workspace` is free of links. Nothing is made yet.
    pub fn for_writing(workspace: &Path) -> io::Result<Self> {
        let state = user::state_dir()
            .ok_or_else(|| io::Error::other("neither HOME nor XDG_STATE_HOME is set"))?;
        Ok(Self::under(&fs::real_path(&state), workspace))
    }

    /// The one that was written last, since a client may have started its server without the
    /// owner's `XDG_STATE_HOME`.
    pub fn find(workspace: &Path) -> Result<Self, UndoError> {
        let stores = user::state_dirs()
            .into_iter()
            .map(|state| Self::under(&fs::real_path(&state), workspace));
        let dated = stores.filter_map(|store| {
            Some((
                store
                    .folder
                    .join(COUNTER)
                    .metadata()
                    .ok()?
                    .modified()
                    .ok()?,
                store,
            ))
        });
        dated
            .max_by_key(|(time, _)| *time)
            .map(|(_, store)| store)
            .ok_or(UndoError::Empty)
    }

    pub(super) fn marker_of(&self, server: &str) -> PathBuf {
        self.folder.join(SERVERS).join(server)
    }

    /// Returns the new set, and its journal, which is locked.
    pub(super) fn create_set(&self, info: Info) -> io::Result<(ChangeSet, File)> {
        let counter = self.folder.join(COUNTER);
        let open = || {
            File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(&counter)
        };
        let mut counter =
            open().or_else(|_| fs::create_private_dir(&self.folder).and_then(|()| open()))?;

        counter.lock()?;
        let mut latest = String::new();
        counter.read_to_string(&mut latest)?;
        let id = latest
            .parse()
            .or_else(|_| self.ids().map(|ids| ids.last().copied().unwrap_or(0)))?
            + 1;
        counter.write_all_at(id.to_string().as_bytes(), 0)?;
        let set = self.set_with(id, info);
        let fill = || {
            std::fs::create_dir(&set.folder)?;
            let journal = File::options()
                .read(true)
                .append(true)
                .create_new(true)
                .open(set.folder.join("journal"))?;
            // Before the set can be seen, so that nobody takes it for one that was cut off.
            journal.lock()?;
            std::fs::write(set.folder.join("info.json"), serde_json::to_vec(&set.info)?)?;
            Ok(journal)
        };
        let journal = fill().inspect_err(|_: &io::Error| set.remove())?;
        Ok((set, journal))
    }

    fn set_with(&self, id: u64, info: Info) -> ChangeSet {
        ChangeSet {
            id,
            end: None,
            scope: Scope {
                workspace: self.workspace.clone(),
                outside_git_dir: info.outside_git_dir.clone(),
            },
            info,
            folder: self.folder.join(id.to_string()),
        }
    }

    /// The oldest first.
    fn ids(&self) -> io::Result<Vec<u64>> {
        let entries = fs::list(&self.folder)?;
        let mut ids: Vec<_> = entries
            .iter()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect();
        ids.sort_unstable();
        Ok(ids)
    }

    /// `None` if it is gone, or was never whole.
    fn read_set(&self, id: u64) -> Option<ChangeSet> {
        let folder = self.folder.join(id.to_string());
        let info = serde_json::from_slice(&std::fs::read(folder.join("info.json")).ok()?).ok()?;
        let end = std::fs::read(folder.join("end.json")).ok();
        Some(ChangeSet {
            end: end.and_then(|end| serde_json::from_slice(&end).ok()),
            ..self.set_with(id, info)
        })
    }

    /// The oldest first. It concludes any whose server was killed.
    pub fn sets(&self) -> io::Result<Vec<ChangeSet>> {
        let mut sets = Vec::new();
        for mut set in self.ids()?.into_iter().filter_map(|id| self.read_set(id)) {
            if set.end.is_none()
                && set.info.version == VERSION
                && let Some(journal) = set.abandoned_journal()
            {
                // Its server may have ended it a moment ago.
                set.end = match self.read_set(set.id).and_then(|set| set.end) {
                    Some(end) => Some(end),
                    None => conclude(&set, &journal, self.last_sign_of(&set.info.server))?,
                };
                if set.end.is_none() {
                    continue;
                }
            }
            sets.push(set);
        }
        Ok(sets)
    }

    /// A time after which none of that server's commands ran, if one is known.
    fn last_sign_of(&self, server: &str) -> Option<(i64, i64)> {
        let servers = self.folder.join(SERVERS).metadata().ok()?;
        (!server.is_empty() && !self.marker_of(server).exists())
            .then(|| (servers.mtime(), servers.mtime_nsec()))
    }

    /// Keeps two undos from running at once.
    pub(super) fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.folder)?;
        folder.lock().map(|()| folder)
    }

    /// Drops what has expired, then the oldest sets until the rest fit. The latest always fits.
    pub(super) fn evict(&self, most_bytes: u64) -> io::Result<()> {
        let _no_undo = self.lock()?;
        let mut total = 0_u64;
        let mut latest = true;
        for set in self.sets()?.iter().rev() {
            let Some(end) = &set.end else { continue };
            total = total.saturating_add(end.bytes);
            if set.info.expires < now() || (total > most_bytes && !latest) {
                set.remove();
            }
            latest &= !end.can_be_undone;
        }
        Ok(())
    }

    /// Other workspaces' servers may never run again.
    pub(super) fn expire_neighbours(&self) -> io::Result<()> {
        for entry in fs::list(self.folder.parent().unwrap_or(&self.folder))? {
            let other = Self {
                folder: entry.path(),
                workspace: PathBuf::new(),
            };
            let sets = other.ids()?.into_iter().map_while(|id| other.read_set(id));
            let expired = sets.take_while(|set| set.info.expires < now());
            expired
                .filter(|set| set.abandoned_journal().is_some())
                .for_each(|set| set.remove());
        }
        Ok(())
    }
}

impl ChangeSet {
    /// The set with this id, or else the latest that can be undone.
    pub fn pick<'a>(
        mut sets: impl DoubleEndedIterator<Item = &'a Self> + Clone,
        id: Option<&str>,
    ) -> Result<&'a Self, UndoError> {
        let set = match id {
            Some(id) => sets
                .find(|set| set.id.to_string() == id.trim())
                .ok_or_else(|| UndoError::Unknown(id.into()))?,
            None => sets
                .clone()
                .rfind(|set| set.end.as_ref().is_some_and(|end| end.can_be_undone))
                .or(sets.next_back())
                .ok_or(UndoError::Empty)?,
        };
        match set.end {
            _ if set.info.version != VERSION => Err(UndoError::Version(set.id)),
            None => Err(UndoError::Running(set.id)),
            Some(_) => Ok(set),
        }
    }

    pub fn started(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(self.info.started)
    }

    /// The journal, locked, if nobody is writing it.
    fn abandoned_journal(&self) -> Option<File> {
        let journal = File::options()
            .read(true)
            .append(true)
            .open(self.folder.join("journal"))
            .ok()?;
        journal.try_lock().ok().map(|()| journal)
    }

    pub(super) fn steps(&self) -> io::Result<Vec<JournalStep>> {
        Ok(step::read(&self.scope, &File::open(self.folder.join("journal"))?, 0)?.0)
    }

    pub(super) fn after(&self) -> io::Result<After> {
        let mut after: After = postcard::from_bytes(&std::fs::read(self.folder.join("after"))?)
            .map_err(io::Error::other)?;
        let paths = after.paths.iter_mut().map(|(path, _)| path);
        for path in paths.chain(after.object_users.iter_mut().map(|(path, _)| path)) {
            *path = self.scope.workspace.join(&*path).components().collect();
        }
        Ok(after)
    }

    pub(super) fn kept(&self, number: u64) -> io::Result<Handle> {
        Handle::open(&self.folder.join(number.to_string()))
    }

    pub(super) fn twin_of(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number}.link"))
    }

    pub(super) fn kept_version(&self, node: &Node) -> Option<Handle> {
        match node {
            Node::File(version) => self.kept(version.kept?).ok(),
            _ => None,
        }
    }

    /// `info.json` goes first, so that half a set is never taken for a whole one.
    pub(super) fn remove(&self) {
        let _ = std::fs::remove_file(self.folder.join("info.json"));
        if let Err(error) = std::fs::remove_dir_all(&self.folder) {
            tracing::debug!("cannot remove {}: {error}", self.folder.display());
        }
    }
}
