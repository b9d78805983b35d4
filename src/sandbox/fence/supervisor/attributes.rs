//! Sets lengths, modes, owners, times and extended attributes for a command.
//!
//! Landlock does not judge most of these, so none is ever let through.

use std::fs::File;
use std::io;

use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;

use super::calls::Attribute;
use super::paths::{Name, Naming, Object};
use super::turns::Turn;
use super::{Answer, Done, Halt, Rules, Supervised};
use crate::model::paths::is_under_any;
use crate::sys::fs::path_of_descriptor;
use crate::workspace::protection::{Act, Permission};

impl Supervised<'_> {
    pub(super) fn set(&mut self, name: &Name, attribute: Attribute) -> Answer {
        match self.try_set(name, &attribute) {
            Ok(()) => Ok(Done::Zero),
            Err(Halt::LetThrough) => Err(Errno::LOOP.into()),
            Err(failed) => Err(failed),
        }
    }

    fn try_set(&mut self, name: &Name, attribute: &Attribute) -> Result<(), Halt> {
        let rules = self.rules;
        let object = self.requester.object(name)?;
        let apply = || apply(rules, &object, attribute);
        let is_length = matches!(attribute, Attribute::Length(_));
        // Unpacking sets these on each new file, and there is nothing to judge or to keep.
        if !is_length
            && self
                .session
                .journal
                .as_ref()
                .is_some_and(|journal| journal.has_created(&object.metadata))
        {
            self.requester.confirm()?;
            return Ok(apply()?);
        }
        let _turn = Turn::to_change(&name.path)?;
        let path = match rules.naming(&object)? {
            Naming::At(path) => path,
            Naming::Formerly(_) => {
                return self.require_disposable(&object).and_then(|()| Ok(apply()?));
            }
            Naming::Never => return Ok(self.requester.confirm().and_then(|()| apply())?),
        };
        if !is_under_any(&path, &rules.writable) {
            return Err(Errno::ROFS.into());
        }
        let old = &object.metadata;
        if self.check(
            if is_length {
                Act::Write
            } else {
                Act::SetAttributes
            },
            &path,
            old.is_dir(),
        )? != Permission::Granted
        {
            return Err(Errno::ACCESS.into());
        }
        match attribute {
            Attribute::Length(_) => self.change(&path, apply, |journal, act| {
                journal.rewrite(&path, old, act)
            }),
            Attribute::Times(_) => Ok(apply()?),
            _ if old.is_symlink() => Ok(apply()?),
            // A new owner or ACL can change the mode too.
            _ => self.change(&path, apply, |journal, act| {
                journal.set_mode(&path, old, act)
            }),
        }
    }
}

fn apply(rules: &Rules, object: &Object, attribute: &Attribute) -> io::Result<()> {
    let place = path_of_descriptor(&object.handle);
    match attribute {
        Attribute::Length(_) if object.metadata.is_dir() => Err(Errno::ISDIR)?,
        Attribute::Length(_) if !object.metadata.is_file() => Err(Errno::INVAL)?,
        Attribute::Length(length) => rustix::fs::ftruncate(
            File::from(rules.reopen(&object.handle, OFlags::WRONLY)?),
            *length,
        )?,
        Attribute::Mode(mode) => rustix::fs::chmod(place, *mode)?,
        Attribute::Owner(user, group) => std::os::unix::fs::chown(place, *user, *group)?,
        Attribute::Times(times) => rustix::fs::utimensat(CWD, place, times, AtFlags::empty())?,
        Attribute::Extended(name, Some((value, flags))) => {
            rustix::fs::setxattr(place, name, value, *flags)?
        }
        Attribute::Extended(name, None) => rustix::fs::removexattr(place, name)?,
    }
    Ok(())
}
