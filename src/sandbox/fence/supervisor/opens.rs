//! Opens files for a command.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::paths::{Entry, Name, Naming, Object, Target};
use super::turns::Turn;
use super::{Answer, Done, Halt, Supervised, named_pipes};
use crate::model::paths::is_under_any;
use crate::sandbox::broker::BROKER_PATH;
use crate::sandbox::wire::CellReply;

use crate::sys::fs::Stamp;
use crate::workspace::protection::{Act, Permission};

/// Another process can make the file between the look and the act.
const MAX_ATTEMPTS: usize = 8;

fn is_for_writing(flags: OFlags) -> bool {
    [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::ACCMODE))
}

fn changes_content(flags: OFlags) -> bool {
    is_for_writing(flags) || flags.contains(OFlags::TRUNC)
}

pub(super) fn descriptor(file: impl Into<std::os::fd::OwnedFd>, flags: OFlags) -> Answer {
    let file = file.into();
    let closes_on_exec = flags.contains(OFlags::CLOEXEC);
    if is_for_writing(flags) && rustix::fs::fstat(&file)?.st_mode & 0o111 != 0 {
        Ok(Done::Program {
            file,
            closes_on_exec,
        })
    } else {
        Ok(Done::Descriptor {
            file,
            closes_on_exec,
        })
    }
}

impl Supervised<'_> {
    pub(super) fn open(&mut self, name: &Name, flags: OFlags, mode: Mode) -> Answer {
        if name.path == Path::new(BROKER_PATH) && is_for_writing(flags) {
            self.requester.confirm()?;
            return descriptor(self.rules.connect(&CellReply::WantsBroker)?, flags);
        }
        let changes = changes_content(flags) || flags.contains(OFlags::CREATE);
        if flags.contains(OFlags::PATH) || !(changes || self.rules.checks_reads) {
            return Err(Halt::LetThrough);
        }
        let _turn = changes.then(|| Turn::to_change(&name.path)).transpose()?;
        // Landlock alone neither hides a file nor, in its early forms, sees this truncation.
        let is_guarded =
            is_for_writing(flags) || !(self.rules.checks_reads || flags.contains(OFlags::TRUNC));
        for _ in 0..MAX_ATTEMPTS {
            match self.try_open(name, flags, mode) {
                Err(Halt::Failed(error))
                    if error.kind() == io::ErrorKind::AlreadyExists
                        && !flags.contains(OFlags::EXCL) => {}
                Err(Halt::LetThrough) if !is_guarded => return Err(Errno::ACCESS.into()),
                answer => return answer,
            }
        }
        Err(Errno::BUSY.into())
    }

    fn try_open(&mut self, name: &Name, flags: OFlags, mode: Mode) -> Answer {
        let creates = flags.contains(OFlags::CREATE);
        if creates && name.path.as_os_str().as_bytes().ends_with(b"/") {
            self.requester.entry(name)?;
            return Err(Errno::ISDIR.into());
        }
        match self.requester.target(name, creates)? {
            Target::Absent(entry) => self.create(entry, flags, mode),
            Target::Found(_) if creates && flags.contains(OFlags::EXCL) => Err(Errno::EXIST.into()),
            Target::Found(folder) if flags.contains(OFlags::TMPFILE) => {
                self.create_nameless(&folder, flags, mode)
            }
            Target::Found(object) if let Some(terminal) = self.terminal_behind(&object) => {
                self.requester.confirm()?;
                descriptor(terminal.try_clone()?, flags)
            }
            Target::Found(object) if changes_content(flags) => self.open_to_write(&object, flags),
            Target::Found(object) => self.open_to_read(&object, flags),
        }
    }

    /// The call's terminal is in no grant, and `/dev/tty` would mean the supervisor's own.
    fn terminal_behind(&self, object: &Object) -> Option<&File> {
        let terminal = self.session.terminal.as_ref()?;
        let is_dev_tty = object.metadata.file_type().is_char_device()
            && object.metadata.rdev() == rustix::fs::makedev(5, 0);
        let is_same =
            Stamp::identity_of(&terminal.metadata().ok()?) == Stamp::identity_of(&object.metadata);
        (is_dev_tty || is_same).then_some(terminal)
    }

    /// Whether the supervisor is to make a file here, though the place is not one of its roots.
    fn must_act_in_temporary_folder(&self, path: &Path, flags: OFlags) -> bool {
        !is_for_writing(flags) && is_under_any(path, &self.rules.writable)
    }

    fn create(&mut self, entry: Entry, flags: OFlags, mode: Mode) -> Answer {
        if !self.must_act_in_temporary_folder(&entry.path, flags) {
            self.require_supervised(&entry.path)?;
        }
        let permission = match self.check_or_cross(Act::CreateFile, &entry.path, false)? {
            Ok(permission) => permission,
            Err(crossing) => return self.cross_by_creating(crossing, entry, flags, mode),
        };
        let own_flags = flags | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || {
            Ok(File::from(rustix::fs::openat(
                &entry.folder,
                &entry.name,
                own_flags,
                mode,
            )?))
        };
        let file = self.with_umask(|this| {
            this.change(&entry.path, create, |journal, act| {
                journal.create(&entry.path, false, act)
            })
        })?;
        self.note_created(&file)?;
        match permission {
            Permission::Granted | Permission::AsStandIn(_) => descriptor(file, flags),
            Permission::AsDraft(control) => self.begin_draft(control, &file, flags),
        }
    }

    fn create_nameless(&mut self, folder: &Object, flags: OFlags, mode: Mode) -> Answer {
        let Naming::At(path) = self.rules.naming(folder)? else {
            return Err(Halt::LetThrough);
        };
        self.require_supervised(&path)?;
        self.check(Act::CreateFile, &path.join("#"), false)?;
        let create = |_: &mut Self| {
            Ok(rustix::fs::openat(
                &folder.handle,
                ".",
                flags | OFlags::CLOEXEC,
                mode,
            )?)
        };
        let file = File::from(self.with_umask(create)?);
        self.note_created(&file)?;
        descriptor(file, flags)
    }

    fn note_created(&mut self, file: &File) -> io::Result<()> {
        if let Some(journal) = &mut self.session.journal {
            journal.note_created(&file.metadata()?);
        }
        Ok(())
    }

    pub(super) fn has_created(&self, object: &Object) -> bool {
        let journal = self.session.journal.as_ref();
        journal.is_some_and(|journal| journal.has_created(&object.metadata))
    }

    /// A verdict that goes by content is about the file that has the name now. If that is another,
    /// the open is tried again.
    fn require_judged(&self, object: &Object, path: &Path) -> Result<(), Halt> {
        let is_there = || Stamp::identity(path) == Some(Stamp::identity_of(&object.metadata));
        if !self.rules.protection.may_be_secret(path) || is_there() || self.has_created(object) {
            Ok(())
        } else {
            Err(Errno::EXIST.into())
        }
    }

    /// A file that has lost its name may be an old version in the undo store.
    pub(super) fn require_disposable(&self, object: &Object) -> Result<(), Halt> {
        if self.has_created(object) || object.metadata.nlink() == 0 {
            Ok(self.requester.confirm()?)
        } else {
            Err(Errno::ACCESS.into())
        }
    }

    fn open_to_write(&mut self, object: &Object, flags: OFlags) -> Answer {
        let rules = self.rules;
        let path = match rules.naming(object)? {
            Naming::At(path) => path,
            Naming::Formerly(path) if self.is_supervised(&path) => {
                self.check(Act::Write, &path, false)?;
                self.require_judged(object, &path)?;
                self.require_disposable(object)?;
                return self.reopen(object, flags);
            }
            Naming::Formerly(_) | Naming::Never => return Err(Halt::LetThrough),
        };
        if !self.must_act_in_temporary_folder(&path, flags) {
            self.require_supervised(&path)?;
        }
        let permission = self.check(Act::Write, &path, object.metadata.is_dir())?;
        self.require_judged(object, &path)?;
        match permission {
            Permission::AsStandIn(_) => Err(Errno::ACCESS.into()),
            Permission::AsDraft(control) => self.begin_draft(control, &object.handle, flags),
            Permission::Granted if !object.metadata.is_file() => self.reopen(object, flags),
            Permission::Granted => {
                let open = || rules.reopen(&object.handle, flags);
                descriptor(
                    self.change(&path, open, |journal, act| {
                        journal.rewrite(&path, &object.metadata, act)
                    })?,
                    flags,
                )
            }
        }
    }

    fn open_to_read(&mut self, object: &Object, flags: OFlags) -> Answer {
        let path = match self.rules.naming(object)? {
            Naming::At(path) | Naming::Formerly(path) => Some(path),
            Naming::Never => None,
        };
        if let Some(path) = path
            .as_ref()
            .filter(|_| !self.rules.is_cover(&object.handle))
        {
            match self.check(Act::Read, path, object.metadata.is_dir())? {
                Permission::AsStandIn(stand_in) => {
                    return self.open_stand_in(path, stand_in, flags);
                }
                _ => self.require_judged(object, path)?,
            }
        }
        let is_readable = |path: &Path| match &self.rules.readable {
            Some(readable) => is_under_any(path, readable),
            None => !self.rules.is_private_to_cell(path),
        };
        if !path.as_deref().is_none_or(is_readable) {
            return Err(Errno::ACCESS.into());
        }
        // Letting it through would open whatever has that name a moment later.
        self.requester.confirm()?;
        self.reopen(object, flags)
    }

    fn reopen(&self, object: &Object, flags: OFlags) -> Answer {
        if !object.metadata.file_type().is_fifo() || flags.contains(OFlags::NONBLOCK) {
            return descriptor(self.rules.reopen(&object.handle, flags)?, flags);
        }
        named_pipes::open(self.requester, object.handle.try_clone()?, flags)
    }
}
