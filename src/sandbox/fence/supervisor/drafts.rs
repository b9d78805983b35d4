//! Lets a command write one of git's control files in place, as `git worktree add` and `cp -r` do.
//!
//! The command gets a file in memory. Before each later call, and at the end, what it holds is
//! judged and copied to the real one. So no version stands at the name unjudged.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering;

use rustix::fs::{MemfdFlags, OFlags};
use rustix::io::Errno;

use super::opens::descriptor;
use super::paths::{Naming, Object};
use super::{Answer, Halt, Supervised};
use crate::sandbox::wire::SupervisorError;
use crate::sys::fs;
use crate::workspace::protection::{Control, Denial};

const MAX_DRAFTS: usize = 16;
const MAX_DRAFT_BYTES: u64 = 1 << 20;

pub struct Draft {
    control: Control,
    /// Open for reading only, so that it tells when the command has closed its own.
    text: File,
    real: File,
    judged: Vec<u8>,
    /// Why the latest version was not copied. It may only be incomplete.
    pub denial: Option<Denial>,
}

impl Supervised<'_> {
    pub(super) fn begin_draft(&mut self, control: Control, real: &File, flags: OFlags) -> Answer {
        if self.session.drafts.len() >= MAX_DRAFTS {
            return Err(Errno::MFILE.into());
        }
        let memory = rustix::fs::memfd_create("draft", MemfdFlags::CLOEXEC)?;
        let reopen =
            |file: &dyn std::os::fd::AsRawFd, flags| self.rules.reopen(&file.as_raw_fd(), flags);
        let theirs = reopen(&memory, flags & (OFlags::ACCMODE | OFlags::APPEND))?;
        let text = File::from(reopen(&memory, OFlags::RDONLY)?);
        text.set_permissions(real.metadata()?.permissions())?;
        let mut draft = Draft {
            control,
            text,
            real: reopen(real, OFlags::PATH)?.into(),
            judged: Vec::new(),
            denial: None,
        };
        // Git reads this one back before it makes another call.
        if let Some(content) = control.fixed_content() {
            self.publish(&mut draft, content)?;
        }
        self.session.drafts.push(draft);
        self.shared.has_drafts.store(true, Ordering::SeqCst);
        descriptor(theirs, flags)
    }

    pub(super) fn publish_drafts(&mut self) {
        for mut draft in std::mem::take(&mut self.session.drafts) {
            let is_final = fs::is_sealed(&draft.text);
            if let Ok(content) = read(&draft.text)
                && content != draft.judged
            {
                // A failure to record it has been reported.
                let _ = self.publish(&mut draft, &content);
                draft.judged = content;
            }
            if is_final {
                // It stays as it was made if this fails.
                let _ = self.copy_mode(&draft);
            }
            match draft.denial.take_if(|_| is_final) {
                Some(denial) => self.session.report(SupervisorError::Denied(denial)),
                None if is_final => {}
                None => self.session.drafts.push(draft),
            }
        }
    }

    /// `cp -p` and tar set the mode through their descriptor.
    fn copy_mode(&self, draft: &Draft) -> io::Result<()> {
        let is_new = |real| {
            self.session
                .journal
                .as_ref()
                .is_some_and(|journal| journal.has_created(&real))
        };
        if is_new(draft.real.metadata()?) {
            std::fs::set_permissions(
                fs::path_of_descriptor(&draft.real),
                draft.text.metadata()?.permissions(),
            )?;
        }
        Ok(())
    }

    fn publish(&mut self, draft: &mut Draft, content: &[u8]) -> Result<(), Halt> {
        let rules = self.rules;
        let real = Object::new(draft.real.try_clone()?.into())?;
        let Naming::At(path) = rules.naming(&real)? else {
            return Ok(());
        };
        draft.denial = rules
            .protection
            .check_content(draft.control, &path, content)
            .err();
        if draft.denial.is_some() {
            return Ok(());
        }
        let write = || {
            File::from(rules.reopen(&real.handle, OFlags::WRONLY | OFlags::TRUNC)?)
                .write_all(content)
        };
        self.change(&path, write, |journal, act| {
            journal.rewrite(&path, &real.metadata, act)
        })
    }
}

fn read(text: &File) -> io::Result<Vec<u8>> {
    let mut content = vec![0; text.metadata()?.len().min(MAX_DRAFT_BYTES) as usize];
    text.read_exact_at(&mut content, 0)?;
    Ok(content)
}
