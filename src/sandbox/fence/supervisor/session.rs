//! What the supervisor holds for one request, and the steps that all its operations share.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use rustix::io::Errno;

use super::acting::Acting;
use super::crossings::Crossings;
use super::drafts::Draft;
use super::starts::Starting;
use super::{Halt, Rules, Supervised};
use crate::changes::{ChangeError, Journal, KeepBy, Keeper};
use crate::model::paths::is_under_any;
use crate::sandbox::OsError;
use crate::sandbox::wire::{CellReply, KeepRequest, Seen, SupervisorError};
use crate::sys::channel::Channel;
use crate::workspace::protection::{Act, Crossing, Denial, Permission};
use crate::workspace::secrets::StandIn;

const MAX_ERRORS: usize = 5;

#[derive(Default)]
pub struct Session {
    /// Opened at the first change, so that a command that changes nothing pays nothing.
    pub journal: Option<Journal<ServerKeeper>>,
    pub inquiries: Option<Channel>,
    /// The hidden names that the present call may write.
    pub announced: Vec<PathBuf>,
    /// The git folders that the server has been told of.
    pub git_dirs: HashSet<PathBuf>,
    pub drafts: Vec<Draft>,
    pub crossings: Crossings,
    pub starting: Starting,
    /// The one that controls the command.
    pub terminal: Option<File>,
    pub stand_ins: HashMap<PathBuf, (StandIn, File)>,
    /// The thread that last set its umask, and the value once it has been read. Until one does, all
    /// have the cell's.
    pub umask_setter: Option<(u32, Option<Mode>)>,
    errors: Vec<SupervisorError>,
}

/// The store is out of a cell's reach, so the server keeps the old versions.
pub struct ServerKeeper(Channel);

impl Keeper for ServerKeeper {
    fn keep(&mut self, path: &Path, inode: u64, by: KeepBy) -> io::Result<Option<u64>> {
        self.0.send(
            &KeepRequest::Keep {
                path: path.into(),
                inode,
                by,
            },
            &[],
        )?;
        Ok(self.0.receive_soon::<Result<_, OsError>>()??)
    }

    fn discard(&mut self, number: u64) {
        // If this is lost, the version is removed with its change set.
        let _ = self.0.send(&KeepRequest::Discard(number), &[]);
    }
}

impl Session {
    pub fn seen_so_far(&self) -> Seen {
        Seen {
            errors: self.errors.clone(),
            started: Vec::new(),
        }
    }

    pub fn end(mut self) -> Seen {
        for denial in std::mem::take(&mut self.drafts)
            .into_iter()
            .filter_map(|draft| draft.denial)
        {
            self.report(SupervisorError::Denied(denial));
        }
        Seen {
            errors: self.errors,
            started: self.starting.started,
        }
    }

    pub fn refuse(&mut self, requester: u32, denial: Denial) {
        self.crossings.note_refusal(requester, denial.reason);
        self.report(SupervisorError::Denied(denial));
    }

    pub fn report(&mut self, error: SupervisorError) {
        if self.errors.len() < MAX_ERRORS && !self.errors.contains(&error) {
            self.errors.push(error);
        }
    }

    pub fn open_journal(&mut self, rules: &Rules) -> io::Result<&mut Journal<ServerKeeper>> {
        let journal = match self.journal.take() {
            Some(journal) => journal,
            None => {
                let mut channel = Channel::new(rules.connect(&CellReply::WantsJournal)?);
                channel.receive::<Result<(), OsError>>()??;
                let file = channel.take_descriptors().pop().ok_or(Errno::MFILE)?;
                Journal::new(rules.scope.clone(), File::from(file), ServerKeeper(channel))
            }
        };
        Ok(self.journal.insert(journal))
    }
}

impl Supervised<'_> {
    pub(super) fn is_supervised(&self, path: &Path) -> bool {
        is_under_any(path, &self.rules.roots)
    }

    pub(super) fn require_supervised(&self, path: &Path) -> Result<(), Halt> {
        if self.is_supervised(path) {
            Ok(())
        } else {
            Err(Halt::LetThrough)
        }
    }

    pub(super) fn acting(&mut self) -> Acting<'_> {
        Acting {
            requester: self.requester,
            session: self.session,
        }
    }

    /// As `check`, for an act that git may be allowed in spite of a mask.
    pub(super) fn check_or_cross(
        &mut self,
        act: Act,
        path: &Path,
        is_folder: bool,
    ) -> Result<Result<Permission, Crossing>, Halt> {
        let protection = &self.rules.protection;
        let verdict = protection.check(act, path, is_folder, &mut self.acting());
        let verdict = verdict.map_err(|denial| {
            (
                denial,
                protection.crossing(path, is_folder, &mut self.acting()),
            )
        });
        self.requester.confirm()?;
        match verdict {
            Ok(permission) => Ok(Ok(permission)),
            Err((_, Some(crossing))) => Ok(Err(crossing)),
            Err((denial, None)) => Err(self.deny(denial)),
        }
    }

    /// Also makes sure that what was read of the process was that process's.
    pub(super) fn check(
        &mut self,
        act: Act,
        path: &Path,
        is_folder: bool,
    ) -> Result<Permission, Halt> {
        let verdict = self
            .rules
            .protection
            .check(act, path, is_folder, &mut self.acting());
        self.requester.confirm()?;
        match act {
            // A search meets hidden files all the time, and its own error says so.
            Act::Read => verdict.map_err(|_| Errno::ACCESS.into()),
            _ => verdict.map_err(|denial| self.deny(denial)),
        }
    }

    pub(super) fn check_move(
        &mut self,
        from: &Path,
        to: &Path,
        kind: std::fs::FileType,
    ) -> Result<(), Halt> {
        let verdict = self
            .rules
            .protection
            .check_move(from, to, kind, &mut self.acting());
        self.requester.confirm()?;
        verdict.map_err(|denial| self.deny(denial))
    }

    pub(super) fn deny(&mut self, denial: Denial) -> Halt {
        self.session.refuse(self.requester.call.pid, denial);
        Errno::ACCESS.into()
    }

    /// Calls `act`, through `record` if `path` is in the workspace.
    pub(super) fn change<T, A: FnOnce() -> io::Result<T>>(
        &mut self,
        path: &Path,
        act: A,
        record: impl FnOnce(&mut Journal<ServerKeeper>, A) -> Result<T, ChangeError>,
    ) -> Result<T, Halt> {
        if !self.rules.scope.holds(path) {
            return Ok(act()?);
        }
        let journal = self
            .session
            .open_journal(self.rules)
            .map_err(ChangeError::NotRecorded);
        match journal.and_then(|journal| record(journal, act)) {
            Ok(value) => Ok(value),
            Err(ChangeError::Failed(error)) => Err(error.into()),
            Err(ChangeError::NotRecorded(error)) => {
                let is_full = matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT));
                self.session
                    .report(SupervisorError::NotRecorded(error.into()));
                // The store's own error, such as "no such file", would mislead the command.
                Err(if is_full { Errno::NOSPC } else { Errno::IO }.into())
            }
        }
    }

    /// Runs `create` under the requester's umask. The kernel applies it, since a default ACL
    /// overrules it.
    pub(super) fn with_umask<T>(
        &mut self,
        create: impl FnOnce(&mut Self) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let usual = self.rules.umask;
        let theirs = match &mut self.session.umask_setter {
            None => usual,
            Some((setter, known)) if *setter == self.requester.call.pid => {
                *known.insert(known.map_or_else(|| self.requester.umask(), Ok)?)
            }
            Some(_) => self.requester.umask()?,
        };
        if theirs == usual {
            return create(self);
        }
        rustix::process::umask(theirs);
        let result = create(self);
        rustix::process::umask(usual);
        result
    }
}
