//! Watches for saves, and reloads only from a file that nobody is still writing.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::LivePolicy;
use super::live::ReloadError;
use crate::sys::fs::Stamp;

/// An editor's save is several steps. This much silence ends one.
const QUIET: Duration = Duration::from_millis(15);
/// A file that is saved over and over is still read this often.
const MAX_DELAY: Duration = Duration::from_millis(100);
/// A write shows in the file a moment before its event arrives.
const EVENT_LAG: Duration = Duration::from_millis(5);
/// For file systems that send no events.
const POLL: Duration = Duration::from_secs(1);
/// Only inotify reports that a writer has closed the file.
const SEES_CLOSES: bool = cfg!(target_os = "linux");

struct Watch {
    policy: Arc<LivePolicy>,
    watcher: Option<RecommendedWatcher>,
    events: Receiver<notify::Result<Event>>,
    inputs: Vec<PathBuf>,
    folders: BTreeSet<(PathBuf, Option<Stamp>)>,
    stamps: Vec<Option<Stamp>>,
    being_written: BTreeSet<PathBuf>,
}

impl LivePolicy {
    pub fn watch(self: &Arc<Self>) -> std::io::Result<()> {
        let policy = self.clone();
        // A file that is in force is watched before the first call, so that no writer can open it
        // unseen.
        let armed = self
            .current()
            .file
            .is_some()
            .then(|| Watch::new(self.clone()));
        let watch = move || {
            let unhurried = || {
                std::thread::sleep(QUIET);
                Watch::new(policy)
            };
            armed.unwrap_or_else(unhurried).run();
        };
        std::thread::Builder::new()
            .name("reload".into())
            .spawn(watch)
            .map(drop)
    }
}

impl Watch {
    fn new(policy: Arc<LivePolicy>) -> Self {
        let (sender, events) = mpsc::channel();
        // Opens are left out, or each reload would set off the next.
        let kinds =
            (EventKindMask::CORE | EventKindMask::ACCESS_CLOSE) - EventKindMask::MODIFY_META;
        let watcher =
            RecommendedWatcher::new(sender, notify::Config::default().with_event_kinds(kinds))
                .inspect_err(|error| {
                    tracing::warn!(
                        "cannot watch the policy ({error}), so it is checked once a second"
                    )
                })
                .ok();
        let mut watch = Self {
            policy,
            watcher,
            events,
            inputs: Vec::new(),
            folders: BTreeSet::new(),
            stamps: Vec::new(),
            being_written: BTreeSet::new(),
        };
        watch.arm();
        watch
    }

    fn run(mut self) {
        // The first round catches a save that came between start-up's read and the watch. It
        // compiles the policy again, so it keeps out of the first call's way.
        self.next_change(MAX_DELAY);
        loop {
            let deadline = Instant::now() + MAX_DELAY;
            while self.next_change(QUIET) && Instant::now() < deadline {}
            self.arm();
            if let Some(file) = self.being_written.first() {
                self.policy.review_holds();
                self.policy.report(ReloadError::BeingWritten(file.clone()));
            } else {
                let read = self.policy.read();
                if self.next_change(EVENT_LAG) || self.stamps != self.current_stamps() {
                    continue;
                }
                match read {
                    Ok(selected) => self.policy.apply(selected),
                    Err(error) => self.policy.report(error.into()),
                }
            }
            while !self.next_change(POLL) && self.stamps == self.current_stamps() {}
        }
    }

    fn current_stamps(&self) -> Vec<Option<Stamp>> {
        // An input that is a link to a folder must not change with that folder's entries.
        self.inputs
            .iter()
            .map(|input| {
                if input.is_dir() {
                    Stamp::identity(input)
                } else {
                    Stamp::content(input)
                }
            })
            .collect()
    }

    /// Watches each input's folder. One that is missing is left to the poll, since a folder above
    /// it may hold a log, and each line would wake this thread.
    fn arm(&mut self) {
        self.inputs = self.policy.inputs();
        self.stamps = self.current_stamps();
        self.being_written
            .retain(|file| self.inputs.contains(file) && file.exists());
        let parents = self.inputs.iter().filter_map(|input| input.parent());
        let folders = parents
            .filter(|folder| folder.is_dir())
            .map(|folder| (folder.into(), Stamp::identity(folder)))
            .collect();
        let Some(watcher) = &mut self.watcher else {
            return;
        };
        for (folder, _) in self.folders.difference(&folders) {
            // A folder that is gone has lost its watch already.
            let _ = watcher.unwatch(folder);
        }
        for (folder, _) in folders.difference(&self.folders) {
            if let Err(error) = watcher.watch(folder, RecursiveMode::NonRecursive) {
                tracing::debug!(
                    "cannot watch {} ({error}), so it is checked once a second",
                    folder.display()
                );
            }
        }
        self.folders = folders;
    }

    /// Returns whether an input changed within `patience`.
    fn next_change(&mut self, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.events.recv_timeout(left) {
                Ok(Ok(event)) if self.note(&event) => return true,
                Ok(_) => {}
                Err(_) => {
                    // Without a watcher the channel is closed, and does not wait.
                    std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
                    return false;
                }
            }
        }
    }

    fn note(&mut self, event: &Event) -> bool {
        for path in event.paths.iter().filter(|path| self.inputs.contains(path)) {
            match event.kind {
                EventKind::Modify(ModifyKind::Data(_)) if SEES_CLOSES => {
                    self.being_written.insert(path.clone())
                }
                // A new link has no writer, but a new and empty file does.
                EventKind::Create(_)
                    if SEES_CLOSES
                        && path
                            .symlink_metadata()
                            .is_ok_and(|new| new.is_file() && new.len() == 0) =>
                {
                    self.being_written.insert(path.clone())
                }
                EventKind::Access(AccessKind::Close(AccessMode::Write))
                | EventKind::Remove(_)
                | EventKind::Modify(ModifyKind::Name(_)) => self.being_written.remove(path),
                _ => false,
            };
        }
        event.need_rescan()
            || event
                .paths
                .iter()
                .any(|path| self.inputs.iter().any(|input| input.starts_with(path)))
    }
}
