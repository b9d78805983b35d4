//! Takes a change set's steps back, as a change set of its own.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, RenameFlags};

use super::files::{self, Handle};
use super::journal::{ChangeError, Journal, mode_of};
use super::net::Net;
use super::recording::{Subject, VersionKeeper};
use super::signature::goes_by_time;
use super::step::{JournalStep, Node, Pair, Version};
use super::store::{ChangeSet, End, Store};
use super::{UndoError, conflicts};

use crate::sys::fs;

pub struct Undone {
    pub id: u64,
    /// What the undo changed.
    pub end: Option<End>,
    /// The bulk folders that the set changed, and that stay as they are.
    pub not_restored: BTreeSet<PathBuf>,
}

/// Undoes the set with this id, or else the latest.
pub fn undo(store: &Store, id: Option<&str>, mut subject: Subject) -> Result<Undone, UndoError> {
    let _only_undo = store.lock()?;
    let sets = store.sets()?;
    let set = ChangeSet::pick(sets.iter(), id)?;
    if set.end.as_ref().is_some_and(|end| !end.can_be_undone) {
        return Err(UndoError::NothingKept(set.id));
    }
    let later = &sets[sets.partition_point(|other| other.id <= set.id)..];
    let check = conflicts::check(set, later)?;
    if !check.conflicts.is_empty() {
        return Err(UndoError::Conflicts {
            id: set.id,
            conflicts: check.conflicts,
        });
    }

    subject.command += &format!(" {}", set.id);
    let keeper = VersionKeeper::create(store.clone(), &set.scope, &subject, "", Some(set.id))?;
    let journal = Journal::new(
        set.scope.clone(),
        keeper.journal().try_clone()?,
        keeper.clone(),
    );
    let mut undoer = Undoer { set, journal };
    let stopped = |path: &Path, error| UndoError::Stopped(set.scope.shorten(path).into(), error);
    let cleared = check
        .leftovers
        .iter()
        .try_for_each(|path| files::remove_tree(path).map_err(|error| stopped(path, error)));
    let result = cleared.and_then(|()| {
        let mut steps = check.steps.iter().rev();
        steps.try_for_each(|step| {
            undoer
                .take_back(step)
                .map_err(|error| stopped(step.path(), error))
        })
    });
    let end = keeper.conclude();
    result?;
    let made = Net::of(&check.steps).made;
    let not_restored = check.steps.iter().filter_map(|step| match step {
        JournalStep::Fill(folder) if !made.contains(folder) => {
            Some(set.scope.shorten(folder).into())
        }
        _ => None,
    });
    Ok(Undone {
        id: set.id,
        end: end?,
        not_restored: not_restored.collect(),
    })
}

impl From<ChangeError> for io::Error {
    fn from(error: ChangeError) -> Self {
        let (ChangeError::NotRecorded(error) | ChangeError::Failed(error)) = error;
        error
    }
}

/// A name in a folder that is held open, so that no link on the way can be swapped in.
struct Place {
    _folder: Handle,
    path: PathBuf,
    there: Option<Handle>,
}

impl Place {
    /// `None` if its folder is missing, as after a step that never happened.
    fn of(path: &Path) -> io::Result<Option<Self>> {
        let unless_absent = |opened: io::Result<Handle>| match opened {
            Err(error) if fs::is_absent(&error) => Ok(None),
            opened => opened.map(Some),
        };
        let (folder, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(io::ErrorKind::InvalidInput)?;
        let Some(folder) =
            unless_absent(Handle::open(folder))?.filter(|folder| folder.metadata.is_dir())
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            path: folder.path().join(name),
            there: unless_absent(Handle::open(path))?,
            _folder: folder,
        }))
    }
}

impl ChangeSet {
    /// The removed file itself, if it had other names and has not changed by those.
    fn unchanged_twin(&self, version: Version) -> Option<Handle> {
        let twin = Handle::open(&self.twin_of(version.kept?)).ok()?;
        let is_same = mode_of(&twin.metadata) == version.mode
            && files::have_same_content(&twin, &self.kept(version.kept?).ok()?).ok()?;
        is_same.then_some(twin)
    }
}

struct Undoer<'a> {
    set: &'a ChangeSet,
    journal: Journal<VersionKeeper>,
}

impl Undoer<'_> {
    /// A step is recorded before it is taken, so one may turn out to need nothing.
    fn take_back(&mut self, step: &JournalStep) -> io::Result<()> {
        let path = step.path();
        let Some(place) = Place::of(path)? else {
            return Ok(());
        };
        match (step, &place.there) {
            (JournalStep::Create(_), Some(new)) => {
                Ok(self.journal.remove(path, &new.metadata, || {
                    if new.metadata.is_dir() {
                        std::fs::remove_dir(&place.path)
                    } else {
                        std::fs::remove_file(&place.path)
                    }
                })?)
            }
            (JournalStep::Remove(_, node), None) => self.put_back(path, &place.path, node),
            (JournalStep::Rewrite(_, version), Some(file)) => {
                let output = self
                    .journal
                    .rewrite(path, &file.metadata, || file.write())?;
                self.fill(&output, *version)
            }
            (JournalStep::SetMode(_, mode), Some(file)) if !file.metadata.is_symlink() => Ok(self
                .journal
                .set_mode(path, &file.metadata, || file.set_mode(*mode))?),
            (JournalStep::Move(pair) | JournalStep::Swap(pair), Some(moved)) => {
                self.move_back(pair, &place, moved, matches!(step, JournalStep::Swap(_)))
            }
            _ => Ok(()),
        }
    }

    fn move_back(
        &mut self,
        pair: &Pair,
        place: &Place,
        moved: &Handle,
        is_swap: bool,
    ) -> io::Result<()> {
        let home = Place::of(&pair.from)?.ok_or(io::ErrorKind::NotFound)?;
        let rename = |flags| {
            Ok(rustix::fs::renameat_with(
                CWD,
                &place.path,
                CWD,
                &home.path,
                flags,
            )?)
        };
        let moving = (&*pair.to, &moved.metadata);
        match &home.there {
            Some(other) if is_swap => {
                self.journal
                    .swap(moving, (&pair.from, &other.metadata), || {
                        rename(RenameFlags::EXCHANGE)
                    })?
            }
            Some(_) => return Err(io::ErrorKind::AlreadyExists.into()),
            None => self
                .journal
                .rename(moving, (&pair.from, None), || rename(RenameFlags::empty()))?,
        }
        Ok(())
    }

    fn put_back(&mut self, path: &Path, place: &Path, node: &Node) -> io::Result<()> {
        let journal = &mut self.journal;
        match *node {
            Node::File(version) => {
                if let Some(kept) = self.set.unchanged_twin(version) {
                    let link = || {
                        Ok(rustix::fs::linkat(
                            CWD,
                            kept.path(),
                            CWD,
                            place,
                            AtFlags::SYMLINK_FOLLOW,
                        )?)
                    };
                    return Ok(journal.create(path, false, link)?);
                }
                let create = || {
                    File::options()
                        .write(true)
                        .create_new(true)
                        .mode(0o600)
                        .open(place)
                };
                let file = journal.create(path, false, create)?;
                journal.note_created(&file.metadata()?);
                self.fill(&file, version)
            }
            Node::Folder { mode } => {
                journal.create(path, true, || std::fs::create_dir(place))?;
                Handle::open(path)?.set_mode(mode)
            }
            Node::Link(ref text) => {
                Ok(journal.create(path, false, || std::os::unix::fs::symlink(text, place))?)
            }
            Node::Pipe { mode } => {
                journal.create(path, false, || fs::make_named_pipe(place))?;
                Handle::open(path)?.set_mode(mode)
            }
            Node::Other => Ok(()),
        }
    }

    /// The file gets the present time, so that builds see that it has changed.
    fn fill(&self, file: &File, version: Version) -> io::Result<()> {
        if let Some(number) = version.kept {
            let kept = self.set.kept(number)?;
            files::copy(&kept.read()?, file)?;
            if goes_by_time(kept.metadata.len(), version.mode) {
                file.set_modified(kept.metadata.modified()?)?;
            }
        }
        // Another user's file may be writable, but its mode cannot be set.
        if mode_of(&file.metadata()?) != version.mode {
            file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(version.mode))?;
        }
        Ok(())
    }
}
