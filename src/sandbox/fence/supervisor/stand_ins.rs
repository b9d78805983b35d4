//! Shows a stand-in where no mask does.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{MemfdFlags, OFlags};
use rustix::io::Errno;

use super::opens::descriptor;
use super::paths::{Name, Naming};
use super::{Answer, Done, Halt, Supervised};
use crate::sys::linux::{self, StatusForm};
use crate::workspace::protection::{Act, Permission};
use crate::workspace::secrets::{SecretKind, StandIn};

impl Supervised<'_> {
    /// The same file for as long as the content is the same, since programs compare inodes.
    fn file_of(&mut self, path: &Path, stand_in: StandIn) -> io::Result<&File> {
        let files = &mut self.session.stand_ins;
        if files.get(path).is_none_or(|(known, _)| *known != stand_in) {
            let mut memory = File::from(rustix::fs::memfd_create("stand-in", MemfdFlags::CLOEXEC)?);
            memory.write_all(&stand_in.content)?;
            memory.set_permissions(Permissions::from_mode(stand_in.mode))?;
            files.insert(path.into(), (stand_in, memory));
        }
        Ok(&files[path].1)
    }

    pub(super) fn open_stand_in(
        &mut self,
        path: &Path,
        stand_in: StandIn,
        flags: OFlags,
    ) -> Answer {
        // Git would read it to the length of the real file, and could commit the result.
        let is_in_tree = !self.rules.protection.is_in_git_dir(path);
        if is_in_tree
            && !self.rules.checks_sizes
            && self.requester.runs_git(self.requester.call.pid)
        {
            return Err(Errno::ACCESS.into());
        }
        let rules = self.rules;
        descriptor(
            rules.reopen(self.file_of(path, stand_in)?, flags - OFlags::CREATE)?,
            flags,
        )
    }

    /// A real file's size and times are no secret, so any doubt is left to the kernel.
    pub(super) fn status(&mut self, name: &Name, form: StatusForm, address: u64) -> Answer {
        if SecretKind::at(&name.path).is_none() {
            return Err(Halt::LetThrough);
        }
        let object = self.requester.object(name).map_err(|_| Halt::LetThrough)?;
        if let Ok(Naming::At(path)) = self.rules.naming(&object)
            && object.metadata.is_file()
            && let Ok(Permission::AsStandIn(stand_in)) = self.check(Act::Read, &path, false)
        {
            let pid = self.requester.call.pid;
            linux::write_status(self.file_of(&path, stand_in)?, form, pid, address)?;
            return Ok(Done::Zero);
        }
        Err(Halt::LetThrough)
    }
}
