//! Knows where the files to hide and protect are. It walks the workspace once, and then follows its
//! changes.

mod saves;
mod secret_files;
mod walk;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::DirEntry;
use std::ops::Bound;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_with::serde_as;

pub use self::saves::Moment;
use self::saves::Saves;
use self::secret_files::SecretFiles;
use self::walk::settled_stamp;
use super::ViewError;
use super::gitlinks::Gitlinks;
use super::patterns::Patterns;
use super::secrets::{SecretKind, Secrets};
use crate::git;
use crate::model::paths::Raw;
use crate::sys::fs::{self, Stamp};
use crate::sys::inotify::{EventKind, Watches};

/// Up to this many changed files are examined on the thread that serves calls.
const FEW_CHANGES: usize = 32;
const POLLED_AT_A_TIME: usize = 8;

/// How the folders without a watch are looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Polling {
    All,
    /// Enough where a supervisor hides and protects by name.
    InTurns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// By one of the owner's patterns.
    Hidden,
    /// A folder that cannot be searched to its end, and so is hidden whole.
    Unlistable,
    Protected,
    /// Tells git which settings or hooks to use.
    GitControl,
    Socket,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Zone {
    Tree,
    /// The top of a folder that tools fill. The built-in names count no deeper.
    BulkTop,
    /// Only the owner's own patterns apply.
    Bulk,
    Git,
}

/// What to scan. Profiles that agree on this share one scan.
#[serde_as]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ScanSpec {
    #[serde_as(as = "Raw")]
    pub workspace: PathBuf,
    #[serde_as(as = "Option<Raw>")]
    pub outside_git_dir: Option<PathBuf>,
    pub ignores_case: bool,
    pub hide: Vec<String>,
    pub protect: Vec<String>,
    pub reveal: Vec<String>,
}

#[derive(Debug)]
pub struct Scan {
    pub spec: ScanSpec,
    pub patterns: Patterns,
    pub found: BTreeMap<PathBuf, Finding>,
    pub secret_files: SecretFiles,
    pub saves: Saves,
    pub gitlinks: Gitlinks,
    /// Rises whenever a view made from this scan may have become untrue.
    pub generation: u64,
    watch: Watches,
    folders: BTreeMap<PathBuf, (Zone, Option<i32>)>,
    by_watch: HashMap<i32, PathBuf>,
    /// Folders without a watch, with their state when they were listed.
    polled: BTreeMap<PathBuf, Option<Stamp>>,
    last_polled: PathBuf,
    root_stamp: Option<Stamp>,
    /// In seconds since 1970.
    heard_all_until: i64,
    changed: BTreeSet<PathBuf>,
    /// To be examined at the next `poll`, and not in this round.
    changed_later: Vec<PathBuf>,
    relist: Vec<PathBuf>,
    must_start_over: bool,
    must_follow_gitlinks: bool,
}

/// How much work `catch_up` has before it.
#[derive(PartialEq, Eq)]
pub enum Staleness {
    None,
    Small,
    Large,
}

fn below<'a, T>(map: &'a BTreeMap<PathBuf, T>, top: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
    let from = map.range::<Path, _>((Bound::Included(top), Bound::Unbounded));
    from.map(|(path, _)| path)
        .take_while(move |path| path.starts_with(top))
}

impl Scan {
    pub fn new(spec: ScanSpec, secrets: Arc<Secrets>) -> Result<Self, ViewError> {
        Ok(Self {
            patterns: Patterns::new(&spec)?,
            spec,
            found: BTreeMap::new(),
            secret_files: SecretFiles::new(secrets),
            saves: Saves::default(),
            gitlinks: Gitlinks::default(),
            generation: 0,
            watch: Watches::default(),
            folders: BTreeMap::new(),
            by_watch: HashMap::new(),
            polled: BTreeMap::new(),
            last_polled: PathBuf::new(),
            root_stamp: None,
            heard_all_until: 0,
            changed: BTreeSet::new(),
            changed_later: Vec::new(),
            relist: Vec::new(),
            must_start_over: true,
            must_follow_gitlinks: true,
        })
    }

    pub fn findings(&self) -> impl Iterator<Item = (&PathBuf, Finding)> {
        let behind_gitlinks = self
            .gitlinks
            .controls
            .iter()
            .filter(|path| self.patterns.protects(path, path.is_dir(), true));
        self.found
            .iter()
            .map(|(path, kind)| (path, *kind))
            .chain(behind_gitlinks.map(|path| (path, Finding::GitControl)))
    }

    /// Whether the path is masked for its name alone.
    pub fn is_found_by_name(&self, path: &Path) -> bool {
        let by_name = [Finding::Hidden, Finding::Protected, Finding::GitControl];
        self.found
            .get(path)
            .is_some_and(|finding| by_name.contains(finding))
            || self.gitlinks.controls.contains(path)
            || self.secret_files.by_path.contains_key(path)
    }

    /// Whether an event tells of each new file.
    pub fn watches_all(&self) -> bool {
        self.polled.is_empty()
    }

    /// Whether no event has come since `moment`, and none is awaited.
    pub fn is_quiet_since(&self, moment: Moment) -> bool {
        self.saves.now == moment && !self.secret_files.has_polled() && !self.watch.has_events()
    }

    /// It is readable while there are events.
    pub fn descriptor(&self) -> Option<std::os::fd::OwnedFd> {
        self.watch.descriptor()
    }

    /// Returns false if some were lost.
    fn take_in_events(&mut self) -> bool {
        self.saves.advance();
        self.watch.drain(|event| {
            if event.kind == EventKind::Written {
                return self.secret_files.note_write(event.watch, self.saves.now);
            }
            let folder = self.by_watch.get(&event.watch);
            let Some(folder) = folder.filter(|_| !event.name.is_empty()) else {
                return;
            };
            let path = folder.join(&event.name);
            let may_be_hidden = || {
                let is_built_in = SecretKind::of(folder, &event.name).is_some();
                self.patterns.hides(&path, false, is_built_in)
            };
            let is_known = self.secret_files.by_path.contains_key(&path);
            if event.kind == EventKind::Arrived && (is_known || may_be_hidden()) {
                self.saves.note_arrival(path.clone());
            }
            let may_alter_listing = || {
                self.found.get(&path) == Some(&Finding::Unlistable)
                    || is_known
                    || (self.folders.contains_key(&path) && path.join(".").read_dir().is_err())
            };
            if event.kind != EventKind::Attributes || may_alter_listing() {
                self.changed.insert(path);
            }
        })
    }

    fn poll_folders(&mut self, polling: Polling) {
        let after_last = (Bound::Excluded(&*self.last_polled), Bound::Unbounded);
        let top = self.polled.get_key_value(&self.spec.workspace);
        let due: Vec<_> = match polling {
            Polling::All => self.polled.iter().collect(),
            Polling::InTurns => {
                let next = self.polled.range::<Path, _>(after_last).chain(&self.polled);
                let count = POLLED_AT_A_TIME.min(self.polled.len());
                top.into_iter().chain(next.take(count)).collect()
            }
        };
        let moved = due
            .iter()
            .filter(|(folder, stamp)| stamp.is_none() || Stamp::content(folder) != **stamp);
        self.relist
            .extend(moved.map(|(folder, _)| (*folder).clone()));
        if let Some((last, _)) = due.last() {
            self.last_polled = (*last).clone();
        }
    }

    /// With nothing changed, this is one ioctl, one stat, and another for each repository.
    pub fn poll(&mut self, polling: Polling) -> Staleness {
        let is_complete = !self.watch.has_events() || self.take_in_events();
        if is_complete && !self.must_start_over {
            self.heard_all_until = SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_secs() as i64;
        }
        self.must_start_over |= self.changed_later.contains(&self.spec.workspace);
        self.changed.extend(self.changed_later.drain(..));
        // No watched folder holds these, so nothing tells when they are opened again.
        let is_open_again = |top: &PathBuf| {
            self.found.get(top) == Some(&Finding::Unlistable) && fs::list(top).is_ok()
        };
        self.must_start_over |= is_open_again(&self.spec.workspace)
            || self
                .spec
                .outside_git_dir
                .as_ref()
                .is_some_and(is_open_again);
        self.must_start_over |=
            !is_complete || Stamp::identity(&self.spec.workspace) != self.root_stamp;
        self.poll_folders(polling);
        self.must_follow_gitlinks |= !self.gitlinks.is_current();
        let is_secret = |path: &Path| SecretKind::at(path).is_some();
        match self.secret_files.poll()
            || self.must_start_over
            || self.must_follow_gitlinks
            || !self.relist.is_empty()
            || self.changed.len() > FEW_CHANGES
        {
            false if self.changed.is_empty() => Staleness::None,
            false
                if !self
                    .changed
                    .iter()
                    .any(|path| is_secret(path) || path.is_dir()) =>
            {
                Staleness::Small
            }
            _ => Staleness::Large,
        }
    }

    pub fn catch_up(&mut self) {
        let generation_before = self.generation;
        if std::mem::take(&mut self.must_start_over) {
            self.start_over();
        }
        for folder in std::mem::take(&mut self.relist) {
            self.compare_listing(&folder);
        }
        while let Some(path) = self.changed.pop_first() {
            self.examine(&path);
        }
        if self.watch.holds_too_many() {
            self.start_over();
        }
        if self.must_follow_gitlinks {
            self.secret_files.note_new_index();
        }
        if std::mem::take(&mut self.must_follow_gitlinks) || self.generation != generation_before {
            self.follow_gitlinks();
        }
        if self.secret_files.judge(&self.spec, self.saves.now) {
            self.generation += 1;
            let configs = self
                .secret_files
                .hidden()
                .filter(|(_, file)| file.kind == SecretKind::GitConfig);
            configs
                .filter_map(|(path, _)| path.parent())
                .for_each(|folder| self.saves.observe(folder));
        }
    }

    fn start_over(&mut self) {
        self.changed.clear();
        self.relist.clear();
        let is_first = self.generation == 0;
        self.root_stamp = Stamp::identity(&self.spec.workspace);
        self.generation += 1;
        self.forget("/".as_ref());

        self.saves.advance();
        self.saves.observe(&self.spec.workspace);
        let mut tops = vec![(self.spec.workspace.clone(), Zone::Tree)];
        tops.extend(
            self.spec
                .outside_git_dir
                .clone()
                .map(|git_dir| (git_dir, Zone::Git)),
        );
        self.walk(tops);
        // Events may have been lost.
        let is_recent = |path: &&PathBuf| {
            let changed = path
                .symlink_metadata()
                .map_or(0, |metadata| metadata.ctime());
            changed >= self.heard_all_until - 1
        };
        let known = self.found.keys().chain(self.secret_files.by_path.keys());
        for path in known.filter(|_| !is_first).filter(is_recent) {
            self.saves.note_arrival(path.clone());
        }
    }

    fn follow_gitlinks(&mut self) {
        let controls = self
            .found
            .iter()
            .filter(|(_, kind)| **kind == Finding::GitControl)
            .map(|(path, _)| path);
        let dot_gits = controls.filter_map(|path| {
            path.ancestors()
                .take(2)
                .find(|place| place.ends_with(".git"))
        });
        let work_trees: BTreeSet<_> = dot_gits
            .filter_map(Path::parent)
            .chain([&*self.spec.workspace])
            .collect();
        let is_listed = |folder: &Path| {
            self.folders
                .get(folder)
                .is_some_and(|(zone, _)| *zone != Zone::Bulk)
                && self.found.get(folder) != Some(&Finding::Unlistable)
        };
        let affects_views =
            |gitlinks: &Gitlinks| !gitlinks.controls.is_empty() || gitlinks.error.is_some();
        let affected_views = affects_views(&self.gitlinks);
        self.gitlinks
            .follow(work_trees.into_iter().map(Into::into).collect(), is_listed);
        if affected_views || affects_views(&self.gitlinks) {
            self.generation += 1;
        }
    }

    /// Queues the entries of a polled folder that may differ from what is known.
    fn compare_listing(&mut self, folder: &Path) {
        self.polled
            .entry(folder.into())
            .and_modify(|stamp| *stamp = settled_stamp(folder));
        let listed: BTreeSet<_> = self
            .list(folder)
            .into_iter()
            .map(|(name, _)| folder.join(name))
            .collect();
        let known = below(&self.folders, folder)
            .chain(below(&self.found, folder))
            .chain(below(&self.secret_files.by_path, folder));
        let gone: Vec<_> = known
            .filter(|path| path.parent() == Some(folder) && !listed.contains(*path))
            .cloned()
            .collect();
        self.changed.extend(
            listed
                .into_iter()
                .filter(|path| !self.polled.contains_key(path))
                .chain(gone),
        );
    }

    fn examine(&mut self, path: &Path) {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return;
        };
        let Some((zone, _)) = self.folders.get(folder).copied() else {
            return;
        };
        self.forget(path);
        let metadata = match path.symlink_metadata() {
            Ok(metadata) => metadata,
            Err(error) if fs::is_absent(&error) => return,
            Err(_) => return self.record(folder.into(), Finding::Unlistable),
        };
        if metadata.is_file() && metadata.nlink() > 1 && zone == Zone::Tree {
            // It may be another name for a hidden file.
            self.generation += 1;
        }
        if name == "HEAD" || name == "refs" {
            // The folder may just have become a git folder.
            let controls = git::CONTROL_NAMES.map(|name| folder.join(name));
            self.changed.extend(
                controls
                    .into_iter()
                    .filter(|control| !self.found.contains_key(control)),
            );
        }
        if name == ".git" {
            self.must_follow_gitlinks = true;
        }
        let subfolder = self.visit(folder, name, metadata.file_type(), zone);
        self.walk(subfolder.into_iter().collect());
    }

    fn forget(&mut self, top: &Path) {
        if self.secret_files.forget(top, &mut self.watch) {
            self.generation += 1;
        }
        for path in below(&self.found, top).cloned().collect::<Vec<_>>() {
            self.found.remove(&path);
            self.generation += 1;
        }
        for folder in below(&self.folders, top).cloned().collect::<Vec<_>>() {
            self.polled.remove(&folder);
            // A folder that moved keeps its watch, which may already be filed under its new place.
            let watch = self.folders.remove(&folder).and_then(|(_, watch)| watch);
            if let Some(watch) = watch.filter(|watch| self.by_watch.get(watch) == Some(&folder)) {
                self.by_watch.remove(&watch);
                self.watch.remove(watch);
            }
        }
    }

    /// Every file in the scanned folders that has one of these devices and inodes.
    pub fn names_of(&self, inodes: &[(u64, u64)]) -> Result<Vec<PathBuf>, ViewError> {
        let may_be_same = |entry: &DirEntry| inodes.iter().any(|(_, inode)| *inode == entry.ino());
        let is_same = |entry: &DirEntry| {
            entry
                .metadata()
                .is_ok_and(|file| inodes.contains(&(file.dev(), file.ino())))
        };
        let is_open = |folder: &&PathBuf| {
            folder
                .ancestors()
                .all(|above| self.found.get(above) != Some(&Finding::Unlistable))
        };
        let mut names = Vec::new();
        for folder in self.folders.keys().filter(is_open) {
            let entries = fs::list(folder).map_err(ViewError::searching(folder))?;
            names.extend(
                entries
                    .into_iter()
                    .filter(may_be_same)
                    .filter(is_same)
                    .map(|entry| entry.path()),
            );
        }
        Ok(names)
    }
}
