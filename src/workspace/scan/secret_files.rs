//! The scan's files that may hold a secret, each with what commands see of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Moment, ScanSpec, below};
use crate::sys::fs::Stamp;
use crate::sys::inotify::{WatchFor, Watches};
use crate::workspace::secrets::{SecretKind, Secrets, Visibility};

#[derive(Debug)]
pub struct SecretFile {
    pub kind: SecretKind,
    pub visibility: Visibility,
    /// When it was found, or last written.
    pub changed: Moment,
    watch: Option<i32>,
}

#[derive(Debug)]
pub struct SecretFiles {
    pub secrets: Arc<Secrets>,
    pub by_path: BTreeMap<PathBuf, SecretFile>,
    by_watch: HashMap<i32, PathBuf>,
    /// Those whose changes no event tells of, with their state when they were judged.
    polled: HashMap<PathBuf, Option<Stamp>>,
    to_judge: BTreeSet<PathBuf>,
}

impl SecretFiles {
    pub fn new(secrets: Arc<Secrets>) -> Self {
        Self {
            secrets,
            by_path: BTreeMap::new(),
            by_watch: HashMap::new(),
            polled: HashMap::new(),
            to_judge: BTreeSet::new(),
        }
    }

    pub fn hidden(&self) -> impl Iterator<Item = (&PathBuf, &SecretFile)> {
        let files = self.by_path.iter();
        files.filter(|(_, file)| file.visibility != Visibility::Open)
    }

    /// It counts as open until `judge`.
    pub fn add(&mut self, path: PathBuf, kind: SecretKind, changed: Moment, watches: &mut Watches) {
        // Two names of one file would share a watch.
        let watch = watches.add(&path, WatchFor::Writes);
        let watch = watch.filter(|watch| !self.by_watch.contains_key(watch));
        self.by_watch
            .extend(watch.map(|watch| (watch, path.clone())));
        self.to_judge.insert(path.clone());
        let visibility = Visibility::Open;
        self.by_path.insert(
            path,
            SecretFile {
                kind,
                visibility,
                changed,
                watch,
            },
        );
    }

    /// Returns whether any of those at or below `top` was hidden.
    pub fn forget(&mut self, top: &Path, watches: &mut Watches) -> bool {
        let mut was_hidden = false;
        for path in below(&self.by_path, top).cloned().collect::<Vec<_>>() {
            let Some(file) = self.by_path.remove(&path) else {
                continue;
            };
            was_hidden |= file.visibility != Visibility::Open;
            self.polled.remove(&path);
            if let Some(watch) = file.watch {
                self.by_watch.remove(&watch);
                watches.remove(watch);
            }
        }
        was_hidden
    }

    pub fn note_write(&mut self, watch: i32, now: Moment) {
        if let Some(path) = self.by_watch.get(&watch).cloned() {
            self.note_write_at(path, now);
        }
    }

    pub fn note_write_at(&mut self, path: PathBuf, now: Moment) {
        if let Some(file) = self.by_path.get_mut(&path) {
            file.changed = now;
            self.to_judge.insert(path);
        }
    }

    pub fn note_new_index(&mut self) {
        let depends_on_index = |(path, file): &(&PathBuf, &SecretFile)| {
            file.visibility != Visibility::Open || self.secrets.was_only_staged(path)
        };
        let files = self.by_path.iter().filter(depends_on_index);
        self.to_judge.extend(files.map(|(path, _)| path.clone()));
    }

    pub fn has_polled(&self) -> bool {
        !self.polled.is_empty()
    }

    /// Returns whether there is anything to judge.
    pub fn poll(&mut self) -> bool {
        let polled = self.polled.iter();
        let moved =
            polled.filter(|(path, stamp)| stamp.is_none() || Stamp::content(path) != **stamp);
        self.to_judge.extend(moved.map(|(path, _)| path.clone()));
        !self.to_judge.is_empty()
    }

    /// Returns whether a verdict has changed.
    pub fn judge(&mut self, spec: &ScanSpec, now: Moment) -> bool {
        let mut has_changed = false;
        for path in std::mem::take(&mut self.to_judge) {
            let Some(file) = self.by_path.get_mut(&path) else {
                continue;
            };
            let stamp = super::settled_stamp(&path);
            let was_being_written = self.secrets.is_being_written(&path);
            let visibility = self.secrets.visibility(spec, &path, file.kind);
            has_changed |= visibility != file.visibility;
            file.visibility = visibility;
            if file.watch.is_none() {
                file.changed = now;
            }
            if was_being_written || self.secrets.is_being_written(&path) {
                self.polled.insert(path, None);
            } else if file.watch.is_none() {
                self.polled.insert(path, stamp);
            } else {
                self.polled.remove(&path);
            }
        }
        has_changed
    }
}
