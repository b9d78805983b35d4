//! Lets git replace a protected file with one of the owner's versions.
//!
//! Git removes a file and then makes it anew. The removal is put off, and the new file has no name
//! until its content has been judged. So a version that is refused never stands there, and the old
//! one stays.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

use super::calls::{NewNode, Operation};
use super::opens::descriptor;
use super::paths::Entry;
use super::turns::Turn;
use super::{Answer, Done, Halt, Supervised};
use crate::git::{self, Version};
use crate::sandbox::wire::Topic;
use crate::sys::fs::{self, Stamp};
use crate::workspace::protection::{Actor, Crossing, Denial, DenialReason, undoes_setup};
use crate::workspace::secrets::MAX_SECRET_BYTES;

const MAX_PENDING: usize = 64;
/// Git notes a new file's times by the second, and giving it its name sets one of them again. So
/// both must fall in one second. This is the room for that, in milliseconds, and it grows on a slow
/// machine.
static TIME_TO_WRITE: AtomicU64 = AtomicU64::new(50);
const MAX_TIME_TO_WRITE: u64 = 700;
/// Files get their times from a clock that runs a tick behind.
const TICK: Duration = Duration::from_millis(12);

#[derive(Default)]
pub struct Crossings {
    pending: Vec<Pending>,
    /// Git carries on after it has failed to replace a file, and reports success. So one that has
    /// been refused may not write its index.
    refused: Vec<u32>,
}

struct Pending {
    requester: u32,
    crossing: Crossing,
    /// Its `there` is what git has removed.
    entry: Entry,
    /// Open for reading only, so that it tells when git has closed its own.
    new: Option<File>,
}

impl Crossings {
    pub fn note_refusal(&mut self, requester: u32, reason: DenialReason) {
        let is_in_tree = matches!(
            reason,
            DenialReason::Hidden
                | DenialReason::Secret
                | DenialReason::Protected
                | DenialReason::NotOwners
                | DenialReason::Setup
        );
        if is_in_tree && !self.refused.contains(&requester) {
            self.refused.push(requester);
        }
    }
}

fn wait_for_a_second_with_room() {
    let into_second = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .subsec_nanos();
    let since = Duration::from_nanos(into_second.into());
    let ahead = Duration::from_secs(1) - since;
    if since < TICK {
        std::thread::sleep(TICK - since);
    } else if ahead < Duration::from_millis(TIME_TO_WRITE.load(Ordering::Relaxed)) {
        std::thread::sleep(ahead + TICK);
    }
}

/// Writing a file takes a few steps as long as this one.
fn learn_pace(step_began: Instant) {
    let needed = 5 * step_began.elapsed().as_millis() as u64;
    TIME_TO_WRITE.fetch_max(needed.min(MAX_TIME_TO_WRITE), Ordering::Relaxed);
}

impl Supervised<'_> {
    fn require_owners(&mut self, path: &Path, version: Version) -> Result<(), Denial> {
        let reason = if matches!(version, Version::Any) {
            DenialReason::Protected
        } else {
            DenialReason::NotOwners
        };
        let began = Instant::now();
        let answer = self
            .session
            .inquire(self.rules, path, Topic::Crossing(version));
        learn_pace(began);
        match answer {
            Ok(true) => Ok(()),
            _ => Err(Denial {
                path: path.into(),
                reason,
            }),
        }
    }

    fn put_off(&mut self, crossing: Crossing, entry: Entry, new: Option<File>) -> Result<(), Halt> {
        let pending = &mut self.session.crossings.pending;
        if pending.len() >= MAX_PENDING {
            return Err(Errno::MFILE.into());
        }
        let requester = self.requester.call.pid;
        pending.push(Pending {
            requester,
            crossing,
            entry,
            new,
        });
        self.shared.has_drafts.store(true, Ordering::SeqCst);
        Ok(())
    }

    pub(super) fn cross_by_removing(&mut self, crossing: Crossing, entry: Entry) -> Answer {
        if crossing == Crossing::Protected {
            self.require_owners(&entry.path, Version::Any)
                .map_err(|denial| self.deny(denial))?;
        }
        self.put_off(crossing, entry, None).map(|()| Done::Zero)
    }

    pub(super) fn check_crossing_node(&mut self, path: &Path, node: &NewNode) -> Result<(), Halt> {
        let verdict = match node {
            NewNode::Folder(_) => self.require_owners(path, Version::Folder),
            NewNode::Link(text) => {
                self.require_owners(path, Version::Link(text.as_os_str().as_bytes().into()))
            }
            NewNode::Special(..) => Err(Denial {
                path: path.into(),
                reason: DenialReason::Protected,
            }),
        };
        verdict.map_err(|denial| self.deny(denial))
    }

    pub(super) fn cross_by_creating(
        &mut self,
        crossing: Crossing,
        entry: Entry,
        flags: OFlags,
        mode: Mode,
    ) -> Answer {
        wait_for_a_second_with_room();
        let own_flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let theirs =
            self.with_umask(|_| Ok(rustix::fs::openat(&entry.folder, ".", own_flags, mode)?));
        let theirs = theirs.map_err(|_| {
            self.deny(Denial {
                path: entry.path.clone(),
                reason: DenialReason::Protected,
            })
        })?;
        let new = self.rules.reopen(&theirs, OFlags::RDONLY)?.into();
        self.put_off(crossing, entry, Some(new))?;
        descriptor(theirs, flags)
    }

    /// Answers the call if it makes the file that git has just removed. Otherwise, unless the call
    /// only reads, what is pending is carried out before it.
    pub(super) fn continue_crossings(&mut self, operation: &Operation) -> Option<Answer> {
        if self.session.crossings.pending.is_empty() {
            return None;
        }
        let creation = match operation {
            Operation::Open { name, flags, mode }
                if flags.contains(OFlags::CREATE | OFlags::EXCL) =>
            {
                self.requester
                    .entry(name)
                    .ok()
                    .map(|entry| (entry.path, *flags, *mode))
            }
            _ => None,
        };
        let mut answer = None;
        for pending in std::mem::take(&mut self.session.crossings.pending) {
            match (&pending.new, &creation) {
                (None, Some((path, flags, mode))) if *path == pending.entry.path => {
                    answer = Some(self.cross_by_creating(
                        pending.crossing,
                        pending.entry,
                        *flags,
                        *mode,
                    ));
                }
                (None, _) if operation.only_reads() => self.session.crossings.pending.push(pending),
                (Some(new), _) if fs::may_have_writers(new) => {
                    self.session.crossings.pending.push(pending)
                }
                _ => {
                    if let Err(denial) = self.finish_crossing(&pending) {
                        self.session.refuse(pending.requester, denial);
                    }
                }
            }
        }
        answer
    }

    /// Call it before `new` is renamed to `path`, which may be an index.
    pub(super) fn check_index(&mut self, new: &File, path: &Path) -> Result<(), Halt> {
        if !path.ends_with("index") || !self.rules.protection.is_in_git_dir(path) {
            return Ok(());
        }
        if let Some(path) = self.staged_stand_in(new) {
            return Err(self.deny(Denial {
                path,
                reason: DenialReason::Secret,
            }));
        }
        let requester = self.requester.call.pid;
        let Crossings { pending, refused } = &self.session.crossings;
        let is_incomplete =
            refused.contains(&requester) || pending.iter().any(|each| each.requester == requester);
        if is_incomplete {
            return Err(Errno::ACCESS.into());
        }
        Ok(())
    }

    /// The owner's next checkout would put it in place of the real file.
    fn staged_stand_in(&self, index: &File) -> Option<PathBuf> {
        let stand_ins = Some(&self.rules.made_up_stand_ins).filter(|all| !all.is_empty())?;
        let index = std::fs::read(fs::path_of_descriptor(index)).ok()?;
        let is_staged =
            |(path, content): &&(PathBuf, Vec<u8>)| git::is_staged_in(&index, path, content);
        stand_ins
            .iter()
            .find(is_staged)
            .map(|(path, _)| path.clone())
    }

    fn finish_crossing(&mut self, pending: &Pending) -> Result<(), Denial> {
        let path = &pending.entry.path;
        let denial = |reason| Denial {
            path: path.clone(),
            reason,
        };
        let version = pending.new.as_ref().map(version_of).transpose();
        let version = version.map_err(|_| denial(DenialReason::NotOwners))?;
        let new = match &version {
            Some(Version::File { content, .. }) => &content[..],
            _ => &[],
        };
        if undoes_setup(path, || std::fs::read(path).unwrap_or_default(), new) {
            return Err(denial(DenialReason::Setup));
        }
        match (&pending.crossing, version) {
            (Crossing::Hidden(shown), Some(Version::File { content, .. })) if *shown == content => {
                return Ok(());
            }
            (Crossing::Hidden(_), _) => return Err(denial(DenialReason::Secret)),
            (Crossing::Protected, Some(version)) => self.require_owners(path, version)?,
            (Crossing::Protected, None) => {}
        }
        self.put_in_place(pending)
            .map_err(|_| denial(DenialReason::Protected))
    }

    fn put_in_place(&mut self, Pending { entry, new, .. }: &Pending) -> Result<(), Halt> {
        let Entry {
            folder,
            name,
            path,
            there,
        } = entry;
        let _turn = Turn::to_change(path)?;
        let now = path.symlink_metadata().ok();
        let old = there.as_ref().map(|old| &old.metadata);
        // The owner may have saved the file meanwhile, or a command moved its folder.
        if now.as_ref().map(Stamp::content_of) != old.map(Stamp::content_of)
            || self.rules.path_of(folder)?.join(name) != *path
        {
            return Err(Errno::STALE.into());
        }
        if let Some(old) = old {
            let remove = || Ok(rustix::fs::unlinkat(folder, name, AtFlags::empty())?);
            self.change(path, remove, |journal, act| journal.remove(path, old, act))?;
        }
        let Some(new) = new else { return Ok(()) };
        if self.rules.protection.may_be_secret(path) {
            self.acting().will_write(path);
        }
        let source = fs::path_of_descriptor(new);
        let link = || {
            Ok(rustix::fs::linkat(
                CWD,
                source,
                folder,
                name,
                AtFlags::SYMLINK_FOLLOW,
            )?)
        };
        self.change(path, link, |journal, act| journal.create(path, false, act))
    }
}

/// Fails if it has a name, by which it could change after it has been judged.
fn version_of(file: &File) -> io::Result<Version> {
    let metadata = file.metadata()?;
    if metadata.nlink() > 0 {
        return Err(Errno::MLINK.into());
    }
    Ok(Version::File {
        content: fs::read_whole(file, MAX_SECRET_BYTES)?,
        is_executable: metadata.mode() & 0o100 != 0,
    })
}
