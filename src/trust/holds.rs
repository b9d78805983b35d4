//! Keeps commands from changing the policy: by having git put another version in place or, without
//! a supervisor, through the gap in its mask.
//!
//! A mask covers one file. When an editor puts another file under that name, commands that are
//! already running can write the new one. Until they have ended, each version of the file is held.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::record::Hold;
use super::{LivePolicy, TrustRecord};
use crate::config::{ConfigError, PolicyFile, Sources, shared};
use crate::model::Profile;
use crate::model::paths::is_under_any;
use crate::policy::Permit;
use crate::sys::fs::{self, Stamp};
use crate::sys::sync::{Lock, blocking};

#[derive(Debug)]
pub struct Holds {
    files: Vec<PathBuf>,
    /// Never locked across a write to the disk, since the thread that serves calls takes it.
    running: Mutex<Running>,
    records: Mutex<Records>,
    count: AtomicU64,
}

#[derive(Debug, Default)]
struct Running {
    calls: HashMap<u64, Arc<RunningCall>>,
    next_id: u64,
}

#[derive(Debug, Default)]
struct Records {
    /// Files on which this server has an open hold.
    open: HashSet<PathBuf>,
    /// Holds that could not be written down.
    unwritten: HashMap<PathBuf, TrustRecord>,
}

struct RunningCall {
    /// Each of the files, as it was when the call began.
    stamps: Vec<Option<Stamp>>,
    /// The same for the shared files that were in force.
    shared: Vec<(PathBuf, Option<Stamp>)>,
    profiles: Vec<Arc<Profile>>,
    /// Asked late, since the host's fence is known only once a cell has been set up.
    guarded: Box<dyn Fn(&Path) -> Guarded + Send + Sync>,
}

/// How the sandbox keeps a call from writing the policy.
#[derive(Clone, Copy, PartialEq)]
pub enum Guarded {
    Not,
    ByMask,
    ByName,
}

impl std::fmt::Debug for RunningCall {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.stamps.fmt(out)
    }
}

/// Stands for a call whose processes may be running. Until `end`, it counts as one that is.
#[derive(Debug)]
#[must_use]
pub struct Exposure {
    policy: Arc<LivePolicy>,
    id: u64,
    call: Arc<RunningCall>,
}

impl RunningCall {
    fn could_have_written(&self, index: usize, file: &Path) -> bool {
        let mut shared = self.shared.iter();
        self.could_have_changed(file, self.stamps[index])
            || shared.any(|(file, before)| self.could_have_changed(file, *before))
    }

    fn could_have_changed(&self, file: &Path, before: Option<Stamp>) -> bool {
        let now = Stamp::content(file);
        if before == now {
            return false;
        }
        // Behind its mask, only the owner can have changed the same file in place.
        let is_same_file = before.map(Stamp::without_content) == now.map(Stamp::without_content);
        let guarded = (self.guarded)(file);
        if is_same_file && guarded != Guarded::Not {
            return false;
        }
        let trace = fs::trace(file);
        // The owner may have turned a link to a name that the supervisor does not know.
        if guarded == Guarded::ByName && trace.links.is_empty() {
            return false;
        }
        let roots = self
            .profiles
            .iter()
            .flat_map(|profile| profile.write_roots());
        roots
            .map(|root| fs::real_path(root))
            .any(|root| trace.places().any(|place| place.starts_with(&root)))
    }
}

impl Holds {
    pub fn new(sources: &Sources) -> Self {
        Self {
            files: sources.candidates(),
            running: Mutex::default(),
            records: Mutex::default(),
            count: AtomicU64::new(0),
        }
    }

    /// A server that was killed leaves its hold open. With the file as it was accepted, nothing
    /// is in doubt.
    pub fn tidy_up(record: &TrustRecord) {
        if record.hold == Some(Hold::Open) && is_as_accepted(record) {
            let mut released = record.clone();
            released.hold = None;
            if let Err(error) = released.write() {
                tracing::warn!(
                    "cannot release the hold on {} ({error})",
                    record.path.display()
                );
            }
        }
    }

    /// Rises with each change to a hold.
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::SeqCst)
    }

    pub fn record_of(&self, file: &Path) -> Result<TrustRecord, ConfigError> {
        self.records.locked().record_of(file)
    }
}

fn is_as_accepted(record: &TrustRecord) -> bool {
    PolicyFile::read(&record.path).is_ok_and(|content| record.is_of(&content))
}

impl Records {
    fn record_of(&self, file: &Path) -> Result<TrustRecord, ConfigError> {
        let written = TrustRecord::read(file)?;
        match self.unwritten.get(file) {
            Some(unwritten) if !(written.trusted && is_as_accepted(&written)) => {
                Ok(unwritten.clone())
            }
            _ => Ok(written),
        }
    }
}

impl LivePolicy {
    /// Call it before the permit's first process starts.
    pub fn expose(
        self: &Arc<Self>,
        permit: &Permit,
        guarded: impl Fn(&Path) -> Guarded + Send + Sync + 'static,
    ) -> Exposure {
        let snapshot = self.current();
        let shared = snapshot.file.iter().flat_map(|file| &file.shared);
        let call = Arc::new(RunningCall {
            shared: shared
                .map(|file| (file.path.clone(), Stamp::content(&file.path)))
                .collect(),
            stamps: self
                .holds
                .files
                .iter()
                .map(|file| Stamp::content(file))
                .collect(),
            profiles: permit
                .contexts()
                .map(|context| context.profile.clone())
                .collect(),
            guarded: Box::new(guarded),
        });
        let mut running = self.holds.running.locked();
        running.next_id += 1;
        let id = running.next_id;
        running.calls.insert(id, call.clone());
        Exposure {
            policy: self.clone(),
            id,
            call,
        }
    }

    pub(super) fn review_holds(&self) {
        self.review(&mut self.holds.records.locked(), None);
    }

    /// A shared file is protected only once it is in force. If one that a command can write has kept
    /// the policy from loading, that command could make it, and so complete the policy.
    pub(super) fn hold_if_incomplete(&self) {
        let snapshot = self.current();
        let is_exposed = |wanted: &PathBuf| {
            !snapshot.layers.contains(wanted)
                && fs::trace(wanted)
                    .places()
                    .any(|place| is_under_any(place, &snapshot.writable))
        };
        for file in self
            .holds
            .files
            .iter()
            .filter(|file| shared::wanted_by(file).iter().any(is_exposed))
        {
            let mut records = self.holds.records.locked();
            if let Some(mut record) = records
                .record_of(file)
                .ok()
                .filter(|record| record.counts(&self.sources) && record.hold != Some(Hold::Open))
            {
                if let Some(in_force) = snapshot
                    .file
                    .clone()
                    .filter(|_| !record.pinned && record.hold.is_none())
                {
                    record.set_accepted(in_force);
                }
                record.hold = Some(Hold::Open);
                records.save(record);
            }
        }
    }

    fn review(&self, records: &mut Records, ended: Option<&RunningCall>) {
        let running: Vec<_> = self
            .holds
            .running
            .locked()
            .calls
            .values()
            .cloned()
            .collect();
        for (index, file) in self.holds.files.iter().enumerate() {
            let is_exposed = running
                .iter()
                .any(|call| call.could_have_written(index, file));
            let was_exposed = records.open.contains(file)
                || ended.is_some_and(|call| call.could_have_written(index, file));
            if is_exposed || was_exposed {
                self.hold(records, file, is_exposed);
            }
        }
    }

    fn hold(&self, records: &mut Records, file: &Path, is_exposed: bool) {
        // While a record cannot be read, nothing is reloaded. It may be mended later, so the hold
        // is kept in memory for then.
        let (before, is_readable) = match records.record_of(file) {
            Ok(record) if !record.counts(&self.sources) => return,
            Ok(record) => (record, true),
            Err(_) => (TrustRecord::blank(file), false),
        };
        let content = PolicyFile::read(file);
        let mut record = before.clone();
        // Otherwise a pin, an earlier hold or a `trust` has set it.
        let is_open = records.open.contains(file) || record.hold == Some(Hold::Open);
        let is_as_trusted =
            record.trusted && content.as_ref().is_ok_and(|content| record.is_of(content));
        let lacks_accepted_text = !(is_open || record.pinned || is_as_trusted);
        if let Some(in_force) = self
            .current()
            .file
            .as_ref()
            .filter(|in_force| in_force.path == file)
            && (lacks_accepted_text || !is_readable)
        {
            record.set_accepted(in_force.clone());
        }
        record.hold = match content {
            _ if is_exposed => Some(Hold::Open),
            Ok(content) => (!record.is_of(&content)).then(|| Hold::On(content.digest())),
            // What cannot be read now may be readable later, so it stays in doubt.
            Err(_) => file.symlink_metadata().is_ok().then_some(Hold::Open),
        };
        if is_exposed {
            records.open.insert(file.into());
        } else {
            records.open.remove(file);
        }
        if !is_readable {
            records.unwritten.insert(file.into(), record);
        } else if record != before {
            self.holds.count.fetch_add(1, Ordering::SeqCst);
            records.save(record);
        }
    }
}

impl Records {
    fn save(&mut self, record: TrustRecord) {
        match record.write() {
            Ok(_) => drop(self.unwritten.remove(&record.path)),
            Err(error) => {
                let file = record.path.display();
                tracing::warn!(
                    "cannot record that {file} is in doubt ({error}); check it before the next \
                     start"
                );
                self.unwritten.insert(record.path.clone(), record);
            }
        }
    }
}

impl Exposure {
    /// Call it once the call's last process is gone.
    pub async fn end(self) {
        let holds = &self.policy.holds;
        let mut files = holds.files.iter().enumerate();
        let is_innocent = !files.any(|(index, file)| self.call.could_have_written(index, file));
        let has_no_open_hold = holds
            .records
            .try_lock()
            .is_ok_and(|records| records.open.is_empty());
        if is_innocent && has_no_open_hold {
            holds.running.locked().calls.remove(&self.id);
            return;
        }
        blocking(move || {
            // Locked first, so that no reload sees the call gone before its hold is made.
            let mut records = self.policy.holds.records.locked();
            self.policy.holds.running.locked().calls.remove(&self.id);
            self.policy.review(&mut records, Some(&self.call));
        })
        .await;
    }
}
