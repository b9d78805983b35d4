//! Records each change before it is made, with what is needed to take it back.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::net::Net;
use super::step::{self, JournalStep, Node, Pair, Scope, Version};
use crate::sys::fs::{self, Stamp};
use crate::workspace::bulk;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeepBy {
    /// For a file that is about to lose its name, and will not change.
    Link,
    Copy,
}

/// Holds old versions of files.
pub trait Keeper {
    /// Returns the version's number, or `None` if nothing is kept.
    fn keep(&mut self, path: &Path, inode: u64, by: KeepBy) -> io::Result<Option<u64>>;
    fn discard(&mut self, number: u64);
}

#[derive(Debug)]
pub enum ChangeError {
    /// The change could not be recorded, so it was not made.
    NotRecorded(io::Error),
    Failed(io::Error),
}

/// Why a file's content need not be kept again.
#[derive(Clone, Copy, PartialEq)]
enum Known {
    Created,
    Kept,
}

/// Paths are absolute and free of links. Each method makes its change by calling `act`.
pub struct Journal<K> {
    scope: Scope,
    file: File,
    keeper: K,
    known: HashMap<Stamp, Known>,
    /// Whether each folder with such a name is a bulk one.
    is_bulk: HashMap<PathBuf, bool>,
    filled: HashSet<PathBuf>,
    /// All of the call's steps up to an offset, those of its other stages too.
    so_far: (Net, u64),
}

/// Programs take this for a reason to copy.
fn across_file_systems() -> ChangeError {
    ChangeError::Failed(io::Error::from_raw_os_error(libc::EXDEV))
}

pub fn mode_of(metadata: &Metadata) -> u32 {
    metadata.mode() & 0o7777
}

impl<K: Keeper> Journal<K> {
    pub fn new(scope: Scope, file: File, keeper: K) -> Self {
        Self {
            scope,
            file,
            keeper,
            known: HashMap::new(),
            is_bulk: HashMap::new(),
            filled: HashSet::new(),
            so_far: Default::default(),
        }
    }

    pub fn create<T>(
        &mut self,
        path: &Path,
        is_folder: bool,
        act: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, ChangeError> {
        let step = self.creation(path, is_folder);
        self.take(step, act)
    }

    /// Call it with each file that has just been made, so that its content is never kept.
    pub fn note_created(&mut self, metadata: &Metadata) {
        self.known
            .insert(Stamp::identity_of(metadata), Known::Created);
    }

    pub fn has_created(&self, metadata: &Metadata) -> bool {
        self.known.get(&Stamp::identity_of(metadata)) == Some(&Known::Created)
    }

    /// Whether any stage of the call has created what is at `path`.
    pub fn has_made(&mut self, path: &Path) -> bool {
        let (net, offset) = &mut self.so_far;
        if let Ok((steps, end)) = step::read(&self.scope, &self.file, *offset) {
            steps.iter().for_each(|step| net.add(step));
            *offset = end;
        }
        net.made.contains(path) || self.bulk_folder_of(path, false).is_some()
    }

    pub fn remove<T>(
        &mut self,
        path: &Path,
        old: &Metadata,
        act: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, ChangeError> {
        let step = self.removal(path, old, KeepBy::Link);
        self.take(step, act)
    }

    pub fn rewrite<T>(
        &mut self,
        path: &Path,
        old: &Metadata,
        act: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, ChangeError> {
        let identity = Stamp::identity_of(old);
        if !old.is_file() || self.known.contains_key(&identity) {
            return act().map_err(ChangeError::Failed);
        }
        let step = self.unless_bulk(path, false, |journal| {
            let kept = journal.keeper.keep(path, old.ino(), KeepBy::Copy)?;
            Ok(JournalStep::Rewrite(
                path.into(),
                Version {
                    mode: mode_of(old),
                    kept,
                },
            ))
        });
        let is_kept = matches!(step.as_deref(), Ok([JournalStep::Rewrite(..)]));
        let result = self.take(step, act)?;
        if is_kept {
            self.known.insert(identity, Known::Kept);
        }
        Ok(result)
    }

    pub fn set_mode<T>(
        &mut self,
        path: &Path,
        old: &Metadata,
        act: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, ChangeError> {
        let step = self.unless_bulk(path, old.is_dir(), |_| {
            Ok(JournalStep::SetMode(path.into(), mode_of(old)))
        });
        self.take(step, act)
    }

    /// `from` gets a second name.
    pub fn link(
        &mut self,
        from: &Path,
        to: &Path,
        act: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), ChangeError> {
        if self.bulk_folder_of(to, false).is_some() && self.bulk_folder_of(from, false).is_none() {
            // Writes by the new name would go unrecorded.
            return Err(across_file_systems());
        }
        self.create(to, false, act)
    }

    pub fn rename(
        &mut self,
        (from, moving): (&Path, &Metadata),
        (to, replaced): (&Path, Option<&Metadata>),
        act: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), ChangeError> {
        let mut steps = Vec::new();
        let mut plan = || {
            if let Some(replaced) = replaced {
                steps.extend(self.removal(to, replaced, KeepBy::Link)?);
            }
            let is_folder = moving.is_dir();
            let is_whole = match [from, to].map(|path| self.bulk_folder_of(path, is_folder)) {
                [None, None] => true,
                [Some(old), new] => old == from && new.is_none_or(|new| new == to),
                [None, Some(_)] => false,
            };
            if is_whole {
                steps.push(JournalStep::Move(Pair {
                    from: from.into(),
                    to: to.into(),
                    inode: moving.ino(),
                }));
                Ok(())
            } else {
                self.add_crossing(from, to, moving, &mut steps)
            }
        };
        let planned = plan().map(|()| steps);
        self.take(planned, act)
    }

    pub fn swap(
        &mut self,
        (from, one): (&Path, &Metadata),
        (to, other): (&Path, &Metadata),
        act: impl FnOnce() -> io::Result<()>,
    ) -> Result<(), ChangeError> {
        let is_folder = one.is_dir() || other.is_dir();
        let steps = match [from, to].map(|path| self.bulk_folder_of(path, is_folder)) {
            [None, None] => vec![JournalStep::Swap(Pair {
                from: from.into(),
                to: to.into(),
                inode: one.ino(),
            })],
            [Some(a), Some(b)] => vec![JournalStep::Fill(a), JournalStep::Fill(b)],
            _ => {
                return Err(across_file_systems());
            }
        };
        self.take(Ok(steps), act)
    }

    /// What moves into a bulk folder counts as removed, and what comes out of one as created.
    fn add_crossing(
        &mut self,
        from: &Path,
        to: &Path,
        moving: &Metadata,
        steps: &mut Vec<JournalStep>,
    ) -> io::Result<()> {
        let is_folder = moving.is_dir();
        steps.extend(self.creation(to, is_folder)?);
        let [leaves, enters] =
            [from, to].map(|path| self.bulk_folder_of(path, is_folder).is_none());
        if !is_folder || !(leaves || enters) {
            steps.extend(self.removal(from, moving, KeepBy::Copy)?);
            return Ok(());
        }
        // Undo fills or empties the folder entry by entry, which its own mode may forbid.
        let mode = mode_of(moving);
        steps.extend(leaves.then(|| JournalStep::SetMode(from.into(), mode)));
        for entry in fs::list(from)? {
            self.add_crossing(
                &entry.path(),
                &to.join(entry.file_name()),
                &entry.metadata()?,
                steps,
            )?;
        }
        steps.push(match leaves {
            true => JournalStep::Remove(from.into(), Node::Folder { mode: mode | 0o700 }),
            false => JournalStep::SetMode(to.into(), mode | 0o700),
        });
        Ok(())
    }

    /// A new bulk folder is a step too, since it may take the name of something that was kept.
    fn creation(&mut self, path: &Path, is_folder: bool) -> io::Result<Vec<JournalStep>> {
        let create = JournalStep::Create(path.into());
        if is_folder && self.bulk_folder_of(path, true).as_deref() == Some(path) {
            return Ok(vec![create]);
        }
        self.unless_bulk(path, is_folder, |_| Ok(create))
    }

    fn removal(&mut self, path: &Path, old: &Metadata, by: KeepBy) -> io::Result<Vec<JournalStep>> {
        self.unless_bulk(path, old.is_dir(), |journal| {
            let mode = mode_of(old);
            let node = match old.file_type() {
                kind if kind.is_file() => {
                    let kept = match journal.known.get(&Stamp::identity_of(old)) {
                        Some(Known::Created) => None,
                        // With other names, the file itself is needed to join them again.
                        Some(Known::Kept) if old.nlink() == 1 => None,
                        _ => journal.keeper.keep(path, old.ino(), by)?,
                    };
                    Node::File(Version { mode, kept })
                }
                kind if kind.is_dir() => Node::Folder { mode },
                kind if kind.is_symlink() => Node::Link(path.read_link()?),
                kind if kind.is_fifo() => Node::Pipe { mode },
                _ => Node::Other,
            };
            Ok(JournalStep::Remove(path.into(), node))
        })
    }

    /// A bulk folder gets one step for all its changes.
    fn unless_bulk(
        &mut self,
        path: &Path,
        is_folder: bool,
        step: impl FnOnce(&mut Self) -> io::Result<JournalStep>,
    ) -> io::Result<Vec<JournalStep>> {
        if path.ends_with(".gitignore") {
            self.is_bulk.retain(|_, is_bulk| *is_bulk);
        }
        Ok(match self.bulk_folder_of(path, is_folder) {
            Some(folder) if self.filled.contains(&folder) => Vec::new(),
            Some(folder) => vec![JournalStep::Fill(folder)],
            None => vec![step(self)?],
        })
    }

    fn bulk_folder_of(&mut self, path: &Path, is_folder: bool) -> Option<PathBuf> {
        // Whether its folder is ignored may be about to change.
        let remembers = !path.ends_with(".gitignore");
        let workspace = &self.scope.workspace;
        let is_bulk = |folder: &Path| {
            self.is_bulk.get(folder).copied().unwrap_or_else(|| {
                let is_bulk = bulk::is_disposable(workspace, folder);
                if remembers || is_bulk {
                    self.is_bulk.insert(folder.into(), is_bulk);
                }
                is_bulk
            })
        };
        let folder = if is_folder { path } else { path.parent()? };
        bulk::outermost(workspace, folder, is_bulk).map(Path::to_owned)
    }

    fn take<T>(
        &mut self,
        steps: io::Result<Vec<JournalStep>>,
        act: impl FnOnce() -> io::Result<T>,
    ) -> Result<T, ChangeError> {
        let steps = steps.map_err(ChangeError::NotRecorded)?;
        let written = steps
            .iter()
            .try_for_each(|step| step.clone().append(&self.scope, &self.file));
        let result = written
            .map_err(ChangeError::NotRecorded)
            .and_then(|()| act().map_err(ChangeError::Failed));
        for step in steps {
            match step {
                JournalStep::Fill(folder) if result.is_ok() => drop(self.filled.insert(folder)),
                _ if result.is_ok() => {}
                // If even this cannot be written, undo finds that there is nothing to take back.
                step => {
                    let kept = step.kept();
                    if JournalStep::Fail(step.into())
                        .append(&self.scope, &self.file)
                        .is_ok()
                    {
                        kept.into_iter()
                            .for_each(|number| self.keeper.discard(number));
                    }
                }
            }
        }
        result
    }
}
