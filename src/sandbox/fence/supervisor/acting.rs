//! What `Protection` asks about the requester, and what the server is asked in turn.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde::de::DeserializeOwned;

use super::Rules;
use super::requester::Requester;
use super::session::Session;
use crate::sandbox::wire::{CellReply, Inquiry, Topic};
use crate::sys::channel::Channel;
use crate::sys::fs;
use crate::workspace::protection::Actor;
use crate::workspace::secrets::{MAX_SECRET_BYTES, SecretKind, Visibility};

pub struct Acting<'a> {
    pub requester: Requester<'a>,
    pub session: &'a mut Session,
}

impl Rules {
    /// A new line to the server, for the purpose that `reply` names.
    pub fn connect(&self, reply: &CellReply) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.server.send(reply, &[theirs.as_fd()])?;
        Ok(ours)
    }
}

impl Session {
    pub fn inquire<T: DeserializeOwned>(
        &mut self,
        rules: &Rules,
        path: &Path,
        topic: Topic,
    ) -> io::Result<T> {
        let channel = match &mut self.inquiries {
            Some(channel) => channel,
            empty => empty.insert(Channel::new(rules.connect(&CellReply::HasInquiries)?)),
        };
        let path = path.into();
        channel.send(&Inquiry { path, topic }, &[])?;
        channel.receive_soon()
    }

    /// Tells the server which files have come to the names that were announced.
    pub fn claim_announced(&mut self, rules: &Rules) {
        for path in std::mem::take(&mut self.announced) {
            let inode = path.symlink_metadata().ok().map(|there| there.ino());
            // If the server does not hear, the file is hidden like the owner's.
            let _: io::Result<()> = self.inquire(rules, &path, Topic::Claim(inode));
        }
    }
}

/// Git reads its config all the time, and the server need not hear of that.
fn is_plainly_harmless(rules: &Rules, path: &Path, kind: SecretKind) -> bool {
    let content = || {
        let handle = File::from(fs::open_without_links(path).ok()?);
        let is_plain = handle.metadata().ok()?.is_file() && !rules.is_cover(&handle);
        let file = is_plain.then(|| File::open(fs::path_of_descriptor(&handle)));
        fs::read_whole(&file?.ok()?, MAX_SECRET_BYTES).ok()
    };
    kind == SecretKind::GitConfig && content().is_some_and(|content| !kind.holds_secret(&content))
}

impl Actor for Acting<'_> {
    fn is_git(&mut self) -> bool {
        self.requester.is_git()
    }

    fn has_made(&mut self, path: &Path) -> bool {
        self.session
            .open_journal(self.requester.rules)
            .is_ok_and(|journal| journal.has_made(path))
    }

    fn owns(&mut self, path: &Path) -> bool {
        let (Some(journal), Ok(metadata)) = (&mut self.session.journal, path.symlink_metadata())
        else {
            return false;
        };
        if metadata.is_file() {
            journal.has_created(&metadata)
        } else {
            journal.has_made(path)
        }
    }

    fn visibility(&mut self, path: &Path, kind: SecretKind) -> Visibility {
        let rules = self.requester.rules;
        if is_plainly_harmless(rules, path, kind) {
            return Visibility::Open;
        }
        let answer = self.session.inquire(rules, path, Topic::Visibility(kind));
        answer.unwrap_or(Visibility::Denied)
    }

    fn will_change_refs(&mut self, git_dir: &Path) {
        if !self.session.git_dirs.insert(git_dir.into()) {
            return;
        }
        // A repository in a folder that the call made has nothing of the owner's to protect.
        if !git_dir.parent().is_some_and(|tree| self.has_made(tree)) {
            // If the server does not hear, it keeps no record, and allows no crossing.
            let _: io::Result<()> =
                self.session
                    .inquire(self.requester.rules, git_dir, Topic::Refs);
        }
    }

    fn may_discard(&mut self, path: &Path) -> bool {
        let answer = self
            .session
            .inquire(self.requester.rules, path, Topic::Discard);
        answer.unwrap_or(false)
    }

    fn is_work_tree(&mut self, folder: &Path) -> bool {
        let dot_git = folder.join(".git");
        self.session.git_dirs.contains(&dot_git) || dot_git.exists()
    }

    fn will_write(&mut self, path: &Path) {
        let announced: io::Result<()> =
            self.session
                .inquire(self.requester.rules, path, Topic::Announce);
        if announced.is_ok() {
            self.session.announced.push(path.into());
        }
    }
}
