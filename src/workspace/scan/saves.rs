//! Tells when a secret was saved, and whether anybody has read it since.
//!
//! The kernel does not say who read a file. It reports reads only in a few folders, since that
//! slows them. For any other, the answer is that somebody may have.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::sys::fs::Stamp;
use crate::sys::inotify::{EventKind, WatchFor, Watches};

const MAX_OBSERVED_FOLDERS: usize = 128;
const MAX_NAMES: usize = 4096;

/// A point in a scan's life. A later one is larger.
pub type Moment = u64;

#[derive(Debug, Default)]
pub struct Saves {
    pub now: Moment,
    /// When a file last came to each name that may be hidden.
    arrivals: HashMap<PathBuf, Moment>,
    watches: Watches,
    observed: HashMap<PathBuf, Observed>,
    by_watch: HashMap<i32, PathBuf>,
    uses: HashMap<PathBuf, Uses>,
    last_loss: Moment,
}

#[derive(Debug)]
struct Observed {
    watch: i32,
    identity: Option<Stamp>,
    since: Moment,
}

#[derive(Debug, Default)]
struct Uses {
    written: Moment,
    /// When the latest version that has been read was written.
    read_version: Moment,
}

impl Saves {
    /// Starts the next moment.
    pub fn advance(&mut self) {
        self.take_in_uses();
        self.now += 1;
    }

    pub fn note_arrival(&mut self, path: PathBuf) {
        if self.arrivals.len() >= MAX_NAMES {
            let now = self.now;
            self.arrivals.retain(|_, moment| *moment == now);
        }
        self.arrivals.insert(path, self.now);
    }

    pub fn arrivals_after(&self, moment: Moment) -> impl Iterator<Item = &PathBuf> {
        let later = self.arrivals.iter().filter(move |(_, at)| **at > moment);
        later.map(|(path, _)| path)
    }

    pub fn observe(&mut self, folder: &Path) {
        if self.observed_since(folder).is_some() {
            return;
        }
        if let Some(replaced) = self.observed.remove(folder) {
            self.by_watch.remove(&replaced.watch);
            self.watches.remove(replaced.watch);
        }
        let identity = Stamp::identity(folder);
        if self.observed.len() < MAX_OBSERVED_FOLDERS
            && let Some(watch) = self.watches.add(folder, WatchFor::Uses)
        {
            // A folder that has moved keeps its watch.
            if let Some(old_place) = self.by_watch.insert(watch, folder.into()) {
                self.observed.remove(&old_place);
            }
            let since = self.now;
            self.observed.insert(
                folder.into(),
                Observed {
                    watch,
                    identity,
                    since,
                },
            );
        }
    }

    fn observed_since(&self, folder: &Path) -> Option<Moment> {
        let observed = self.observed.get(folder)?;
        (observed.identity == Stamp::identity(folder)).then_some(observed.since)
    }

    /// Whether anybody may have opened and closed a version that was written after `moment`.
    pub fn may_have_been_read(&mut self, path: &Path, moment: Moment) -> bool {
        self.take_in_uses();
        let since = path.parent().and_then(|folder| self.observed_since(folder));
        since.is_none_or(|since| since > moment)
            || path.is_dir()
            || self.last_loss > moment
            || self
                .uses
                .get(path)
                .is_some_and(|uses| uses.read_version > moment)
    }

    /// They belong to the moment that is about to start.
    fn take_in_uses(&mut self) {
        let next = self.now + 1;
        let is_complete = self.watches.drain(|event| {
            let Some(folder) = self.by_watch.get(&event.watch) else {
                return;
            };
            let path = folder.join(event.name);
            if event.kind != EventKind::Read {
                self.uses.entry(path).or_default().written = next;
            } else if let Some(uses) = self.uses.get_mut(&path) {
                uses.read_version = uses.written;
            }
        });
        if !is_complete || self.uses.len() > MAX_NAMES {
            self.uses.clear();
            self.last_loss = next;
        }
    }
}
