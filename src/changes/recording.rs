//! The server's side of a call's changes: it keeps old versions, and sums up at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD};

use super::conflicts::object_store_of;
use super::files::{self, Handle};
use super::journal::{KeepBy, Keeper};
use super::net::Net;
use super::signature::{self, Signature};
use super::step::{self, JournalStep, Node, Scope};
use super::store::{self, After, ChangeSet, End, Info, Store};
use super::summary::{Kind, summarize};
use crate::model::{Changes, Retention};
use crate::sys::fs;
use crate::sys::sync::Lock;

/// Eviction reads every set, so it waits until this part of `undo.size` has been added, or until
/// the interval has passed.
const SHARE_BETWEEN_EVICTIONS: u64 = 32;
const EVICTION_INTERVAL: Duration = Duration::from_mins(10);
/// About what a set's own files take.
const SET_BYTES: u64 = 16 << 10;

/// What a server's recordings share.
#[derive(Debug, Default)]
pub struct Recorder {
    server: OnceLock<String>,
    has_recorded: AtomicBool,
    /// When it was, and the bytes that have been added since.
    last_eviction: Mutex<Option<(Instant, u64)>>,
}

/// Whose changes they are.
#[derive(Debug)]
pub struct Subject {
    pub command: String,
    pub caller: Option<String>,
    /// Those that its commands have. None for the owner.
    pub profiles: Vec<Arc<crate::model::Profile>>,
    pub retention: Retention,
}

impl Subject {
    fn reach(&self) -> Option<String> {
        let mut all = self.profiles.iter().map(|profile| profile.reach());
        all.next().filter(|first| all.all(|other| other == *first))
    }
}

/// One call's changes. Until the first, it touches no file.
#[derive(Debug)]
pub struct Recording {
    recorder: Arc<Recorder>,
    subject: Subject,
    is_wanted: AtomicBool,
    open: Mutex<Option<Arc<OpenSet>>>,
}

#[derive(Debug)]
struct OpenSet {
    scope: Scope,
    journal: File,
    /// `None` if nothing is kept.
    stored: Option<(Store, ChangeSet)>,
    next_version: AtomicU64,
}

/// Keeps old versions in one change set.
#[derive(Clone, Debug)]
pub struct VersionKeeper(Arc<OpenSet>);

impl Recording {
    pub fn new(recorder: &Arc<Recorder>, subject: Subject) -> Arc<Self> {
        Arc::new(Self {
            recorder: recorder.clone(),
            subject,
            is_wanted: AtomicBool::new(false),
            open: Mutex::default(),
        })
    }

    fn server(&self) -> &str {
        self.recorder.server.get_or_init(crate::sys::random_id)
    }

    /// Call it when a command is about to change something. Returns a folder that must be removed
    /// once all of the server's commands are gone.
    pub fn announce(&self, scope: &Scope) -> Option<PathBuf> {
        self.is_wanted.store(true, Ordering::Relaxed);
        let store = Store::for_writing(&scope.workspace)
            .ok()
            .filter(|_| self.subject.retention.bytes > 0)?;
        Some(store.marker_of(self.server()))
    }

    /// Whether `finish` has anything to do.
    pub fn is_wanted(&self) -> bool {
        self.is_wanted.load(Ordering::Relaxed)
    }

    /// This and all below may be slow.
    pub fn keeper(&self, scope: &Scope) -> io::Result<VersionKeeper> {
        let mut slot = self.open.locked();
        if let Some(open) = &*slot {
            return Ok(VersionKeeper(open.clone()));
        }
        let keeper = if self.subject.retention.bytes == 0 {
            let journal = tempfile::Builder::new()
                .append(true)
                .tempfile()?
                .into_file();
            VersionKeeper::new(scope.clone(), journal, None)
        } else {
            let store = Store::for_writing(&scope.workspace)?;
            if !self.recorder.has_recorded.swap(true, Ordering::Relaxed) {
                // Sets that were cut off are concluded before this server leaves a later mark.
                store.sets()?;
            }
            fs::create_private_dir(&store.marker_of(self.server()))?;
            VersionKeeper::create(store, scope, &self.subject, self.server(), None)?
        };
        *slot = Some(keeper.0.clone());
        Ok(keeper)
    }

    /// Call it once the call's last process is gone.
    pub fn finish(&self) -> io::Result<Option<Changes>> {
        let Some(open) = self.open.locked().take() else {
            return Ok(None);
        };
        let keeper = VersionKeeper(open);
        let end = keeper.conclude()?;
        if let (Some((store, _)), Some(end)) = (&keeper.0.stored, &end) {
            self.evict_if_due(store, end.bytes);
        }
        Ok(end.map(|end| end.changes))
    }

    fn evict_if_due(&self, store: &Store, added: u64) {
        let Retention {
            keep,
            bytes: most_bytes,
        } = self.subject.retention;
        let mut last = self.recorder.last_eviction.locked();
        if let Some((time, bytes)) = &mut *last {
            *bytes += added;
            if time.elapsed() < EVICTION_INTERVAL.min(keep)
                && *bytes < most_bytes / SHARE_BETWEEN_EVICTIONS
            {
                return;
            }
        }
        let is_first = last.replace((Instant::now(), 0)).is_none();
        drop(last);
        let neighbours = if is_first {
            store.expire_neighbours()
        } else {
            Ok(())
        };
        if let Err(error) = neighbours.and(store.evict(most_bytes)) {
            tracing::warn!("cannot drop old changes from the undo store: {error}");
        }
    }
}

impl VersionKeeper {
    fn new(scope: Scope, journal: File, stored: Option<(Store, ChangeSet)>) -> Self {
        Self(Arc::new(OpenSet {
            scope,
            journal,
            stored,
            next_version: AtomicU64::new(0),
        }))
    }

    pub(super) fn create(
        store: Store,
        scope: &Scope,
        subject: &Subject,
        server: &str,
        undoes: Option<u64>,
    ) -> io::Result<Self> {
        let (set, journal) = store.create_set(Info {
            version: store::VERSION,
            command: subject.command.clone(),
            caller: subject.caller.clone(),
            reach: subject.reach(),
            started: store::now(),
            expires: store::now().saturating_add(subject.retention.keep.as_secs()),
            undoes,
            server: server.into(),
            outside_git_dir: scope.outside_git_dir.clone(),
        })?;
        Ok(Self::new(scope.clone(), journal, Some((store, set))))
    }

    pub fn journal(&self) -> &File {
        &self.0.journal
    }

    pub(super) fn conclude(&self) -> io::Result<Option<End>> {
        let OpenSet {
            scope,
            journal,
            stored,
            ..
        } = &*self.0;
        match stored {
            Some((_, set)) => conclude(set, journal, None),
            None => Ok(assess(scope, journal, |_| None, None)?.map(|(end, _)| end)),
        }
    }
}

impl Keeper for VersionKeeper {
    fn keep(&mut self, path: &Path, inode: u64, by: KeepBy) -> io::Result<Option<u64>> {
        let Some((_, set)) = &self.0.stored else {
            return Ok(None);
        };
        let old = Handle::open(path)?;
        if !set.scope.holds(path) || !old.metadata.is_file() || old.metadata.ino() != inode {
            return Err(io::Error::from_raw_os_error(libc::ESTALE));
        }
        let number = self.0.next_version.fetch_add(1, Ordering::Relaxed);
        let place = set.folder.join(number.to_string());
        // A link fails if the store is on another file system.
        let link = |place: &Path| {
            by == KeepBy::Link
                && rustix::fs::linkat(CWD, old.path(), CWD, place, AtFlags::SYMLINK_FOLLOW).is_ok()
        };
        // A file can still change by its other names. Its link serves only to join them again.
        let has_other_names = old.metadata.nlink() > 1;
        let is_linked = link(&if has_other_names {
            set.twin_of(number)
        } else {
            place.clone()
        });
        if has_other_names || !is_linked {
            let copy = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&place)?;
            let copied = old.read().and_then(|old| files::copy(&old, &copy));
            copied
                .and_then(|()| copy.set_modified(old.metadata.modified()?))
                .inspect_err(|_| self.discard(number))?;
        }
        Ok(Some(number))
    }

    fn discard(&mut self, number: u64) {
        if let Some((_, set)) = &self.0.stored {
            // It goes with its set at the latest.
            let _ = std::fs::remove_file(set.folder.join(number.to_string()));
            let _ = std::fs::remove_file(set.twin_of(number));
        }
    }
}

/// Notes how each path stands now, or removes the set if nothing has changed. What was written
/// after `cut_off` is somebody else's.
pub(super) fn conclude(
    set: &ChangeSet,
    journal: &File,
    cut_off: Option<(i64, i64)>,
) -> io::Result<Option<End>> {
    let Some((mut end, after)) =
        assess(&set.scope, journal, |node| set.kept_version(node), cut_off)?
    else {
        set.remove();
        return Ok(None);
    };
    end.changes.id = Some(set.id.to_string());
    std::fs::write(
        set.folder.join("after"),
        postcard::to_stdvec(&after).map_err(io::Error::other)?,
    )?;
    let sizes = fs::list(&set.folder)?
        .into_iter()
        .filter_map(|entry| entry.metadata().ok());
    end.bytes = SET_BYTES + sizes.map(|metadata| metadata.blocks() * 512).sum::<u64>();
    std::fs::write(set.folder.join("end.json"), serde_json::to_vec(&end)?)?;
    Ok(Some(end))
}

fn assess(
    scope: &Scope,
    journal: &File,
    kept_version: impl Fn(&Node) -> Option<Handle>,
    cut_off: Option<(i64, i64)>,
) -> io::Result<Option<(End, After)>> {
    let (mut steps, _) = step::read(scope, journal, 0)?;
    // A command that was killed may have been just short of its last step.
    if let Some(last) = steps.pop_if(|last| is_untaken_rename(last)) {
        JournalStep::Fail(last.into()).append(scope, journal)?;
    }
    let net = Net::of(&steps);
    let is_anothers = |path: &Path| {
        let is_later = |time| {
            path.symlink_metadata()
                .is_ok_and(|now| !now.is_dir() && (now.ctime(), now.ctime_nsec()) > time)
        };
        cut_off.is_some_and(is_later)
    };
    let mut after = After::default();
    let mut changed = BTreeMap::new();
    for (path, before) in &net.before {
        let now = if is_anothers(path) {
            Signature::Unknown
        } else {
            Signature::of(scope, path)
        };
        let of_node =
            |node: &Node| Signature::of_node(scope, path, node, kept_version(node).as_ref());
        changed.extend(Kind::of(before, now, of_node).map(|kind| (path, (kind, now))));
        after.paths.push((scope.shorten(path).into(), now));
    }
    if changed.is_empty() && net.filled.is_empty() {
        return Ok(None);
    }
    let stores: BTreeSet<_> = net
        .before
        .keys()
        .filter_map(|path| object_store_of(scope, &net, path))
        .collect();
    for git_dir in stores.into_iter().filter_map(Path::parent) {
        after.object_users.push((
            scope.shorten(git_dir).into(),
            signature::of_object_users(scope, git_dir),
        ));
    }
    let end = End {
        changes: summarize(scope, &net, &changed),
        bytes: 0,
        can_be_undone: !changed.is_empty(),
    };
    Ok(Some((end, after)))
}

fn is_untaken_rename(step: &JournalStep) -> bool {
    let (JournalStep::Move(pair) | JournalStep::Swap(pair)) = step else {
        return false;
    };
    pair.from
        .symlink_metadata()
        .is_ok_and(|there| there.ino() == pair.inode)
        && pair
            .to
            .symlink_metadata()
            .ok()
            .is_none_or(|there| there.ino() != pair.inode)
}
