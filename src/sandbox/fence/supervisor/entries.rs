//! Makes, removes, renames and links a folder's entries for a command.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, RenameFlags};
use rustix::io::Errno;

use super::calls::NewNode;
use super::paths::{Entry, Name, Naming};
use super::turns::Turn;
use super::{Answer, Done, Halt, Supervised};
use crate::sys::fs::path_of_descriptor;
use crate::workspace::protection::{Act, Permission};

impl Supervised<'_> {
    /// The place for something new.
    fn vacancy(&self, name: &Name) -> Result<Entry, Halt> {
        let entry = self.requester.entry(name)?;
        self.require_supervised(&entry.path)?;
        if entry.there.is_some() {
            Err(Errno::EXIST.into())
        } else {
            Ok(entry)
        }
    }

    pub(super) fn make(&mut self, name: &Name, kind: NewNode) -> Answer {
        let _turn = Turn::to_change(&name.path)?;
        let Entry {
            folder, name, path, ..
        } = self.vacancy(name)?;
        let act = match &kind {
            NewNode::Folder(_) => Act::CreateFolder,
            NewNode::Link(text) => Act::CreateLink(text),
            NewNode::Special(FileType::RegularFile | FileType::Fifo | FileType::Socket, _) => {
                Act::CreateOther
            }
            NewNode::Special(..) => return Err(Errno::PERM.into()),
        };
        let is_folder = matches!(kind, NewNode::Folder(_));
        if self.check_or_cross(act, &path, is_folder)?.is_err() {
            self.check_crossing_node(&path, &kind)?;
        }
        let make = || {
            Ok(match &kind {
                NewNode::Folder(mode) => rustix::fs::mkdirat(&folder, &name, *mode),
                NewNode::Link(text) => rustix::fs::symlinkat(text, &folder, &name),
                NewNode::Special(kind, mode) => {
                    rustix::fs::mknodat(&folder, &name, *kind, *mode, 0)
                }
            }?)
        };
        self.with_umask(|this| {
            this.change(&path, make, |journal, act| {
                journal.create(&path, is_folder, act)
            })
        })?;
        Ok(Done::Zero)
    }

    pub(super) fn remove(&mut self, name: &Name, flags: AtFlags) -> Answer {
        let _turn = Turn::to_change(&name.path)?;
        let entry = self.requester.entry(name)?;
        let Entry {
            folder,
            name,
            path,
            there,
        } = &entry;
        self.require_supervised(path)?;
        let old = &there.as_ref().ok_or(Errno::NOENT)?.metadata;
        // Only an empty folder can be removed, so git loses nothing by that.
        if let Err(crossing) = self.check_or_cross(Act::Remove, path, old.is_dir())?
            && !old.is_dir()
        {
            if flags.contains(AtFlags::REMOVEDIR) {
                return Err(Errno::NOTDIR.into());
            }
            return self.cross_by_removing(crossing, entry);
        }
        let remove = || Ok(rustix::fs::unlinkat(folder, name, flags)?);
        self.change(path, remove, |journal, act| journal.remove(path, old, act))?;
        Ok(Done::Zero)
    }

    /// As between two mounts, so that `mv` copies. No file of the workspace may get a name by which
    /// it could change unseen.
    fn require_same_side(&self, from: &Path, to: &Path) -> Result<(), Halt> {
        let side = |path| (self.is_supervised(path), self.rules.scope.holds(path));
        match (side(from), side(to)) {
            ((false, _), (false, _)) => Err(Halt::LetThrough),
            (one, other) if one != other => Err(Errno::XDEV.into()),
            _ => Ok(()),
        }
    }

    pub(super) fn rename(&mut self, from: &Name, to: &Name, flags: RenameFlags) -> Answer {
        let _turn = Turn::alone()?;
        let old = self.requester.entry(from)?;
        let new = self.requester.entry(to)?;
        self.require_same_side(&old.path, &new.path)?;
        if flags.contains(RenameFlags::WHITEOUT) {
            return Err(Errno::PERM.into());
        }
        let moving = &old.there.as_ref().ok_or(Errno::NOENT)?.metadata;
        let replaced = new.there.as_ref().map(|there| &there.metadata);
        if replaced.is_some() && flags.contains(RenameFlags::NOREPLACE) {
            return Err(Errno::EXIST.into());
        }
        if let Some(moving) = old
            .there
            .as_ref()
            .filter(|moving| moving.metadata.is_file())
        {
            self.check_index(&moving.handle, &new.path)?;
        }
        self.check_move(&old.path, &new.path, moving.file_type())?;
        let rename = |flags| {
            rustix::fs::renameat_with(&old.folder, &old.name, &new.folder, &new.name, flags)
        };
        let as_asked = || Ok(rename(flags)?);
        let source = (&*old.path, moving);
        match replaced {
            None if flags.contains(RenameFlags::EXCHANGE) => return Err(Errno::NOENT.into()),
            // Between two names of one file, a rename changes at most their case.
            Some(same) if (same.dev(), same.ino()) == (moving.dev(), moving.ino()) => {
                rename(flags)?
            }
            Some(other) if flags.contains(RenameFlags::EXCHANGE) => {
                self.check_move(&new.path, &old.path, other.file_type())?;
                self.change(&old.path, as_asked, |journal, act| {
                    journal.swap(source, (&new.path, other), act)
                })?;
            }
            Some(_) => self.change(&old.path, as_asked, |journal, act| {
                journal.rename(source, (&new.path, replaced), act)
            })?,
            None => {
                // The owner may save a file there at this very moment.
                let carefully = || match rename(flags | RenameFlags::NOREPLACE) {
                    Err(Errno::INVAL) => as_asked(),
                    renamed => Ok(renamed?),
                };
                match self.change(&old.path, carefully, |journal, act| {
                    journal.rename(source, (&new.path, None), act)
                }) {
                    Err(Halt::Failed(error))
                        if error.kind() == io::ErrorKind::AlreadyExists && flags.is_empty() =>
                    {
                        return self.rename(from, to, flags);
                    }
                    renamed => renamed?,
                }
            }
        }
        Ok(Done::Zero)
    }

    pub(super) fn link(&mut self, from: &Name, to: &Name) -> Answer {
        let _turn = Turn::to_change(&to.path)?;
        let file = self.requester.object(from)?;
        let new = self.vacancy(to)?;
        let old = match self.rules.naming(&file)? {
            Naming::At(path) => path,
            Naming::Formerly(path) => self.require_disposable(&file).map(|()| path)?,
            Naming::Never => return Err(Errno::XDEV.into()),
        };
        self.require_same_side(&old, &new.path)?;
        // The other name would show what the owner later writes there.
        let protection = &self.rules.protection;
        let is_exposing = protection.may_be_secret(&old) && !self.has_created(&file);
        if is_exposing || protection.holds_refs(&old) || protection.holds_refs(&new.path) {
            return Err(Errno::XDEV.into());
        }
        if self.check(Act::Write, &old, file.metadata.is_dir())? != Permission::Granted {
            return Err(Errno::ACCESS.into());
        }
        let text = file
            .metadata
            .is_symlink()
            .then(|| old.read_link())
            .transpose()?;
        self.check(
            text.as_deref().map_or(Act::CreateOther, Act::CreateLink),
            &new.path,
            false,
        )?;
        let link = || {
            Ok(rustix::fs::linkat(
                CWD,
                path_of_descriptor(&file.handle),
                &new.folder,
                &new.name,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        };
        self.change(&new.path, link, |journal, act| {
            journal.link(&old, &new.path, act)
        })?;
        Ok(Done::Zero)
    }
}
