//! Without a supervisor, finds what no mask could cover: a protected name that appeared while a
//! command ran, and a git config that was saved by rename, which takes its mask off.
//!
//! Nobody can tell who wrote those, so they are only reported.

use std::path::{Path, PathBuf};

use super::View;
use crate::git::{self, settings};
use crate::sys::fs::Stamp;
use crate::workspace::scan::{Finding, Scan};

impl View {
    /// Whether the owner's next git command would use something that is new since this view was
    /// made.
    pub fn is_git_exposed(&self, scan: &Scan) -> bool {
        let is_in_use = |path: &Path| {
            let folder = path.parent().unwrap_or(path);
            let is_new_repository = scan.found.contains_key(path)
                && !scan.gitlinks.git_dirs.contains(folder)
                && !self.scanned.contains(&folder.join("config"));
            !is_new_repository
        };
        self.changes(scan)
            .iter()
            .any(|(path, for_git)| *for_git && is_in_use(path) && self.is_live(path))
    }

    pub fn has_new_protected_names(&self, scan: &Scan) -> bool {
        !self.changes(scan).is_empty()
    }

    /// The protected names that are new, each with whether it makes git run something.
    pub fn appearances(&self, scan: &Scan) -> Vec<(PathBuf, bool)> {
        let mut found = self.changes(scan);
        for (path, for_git) in &mut found {
            *for_git &= self.is_live(path);
        }
        found.retain(|(path, is_live)| *is_live || !self.configs.contains_key(path));
        found
    }

    /// Each with whether git would use it. None is reached through a link.
    fn changes(&self, scan: &Scan) -> Vec<(PathBuf, bool)> {
        let filled = self
            .vacant
            .iter()
            .filter(|(place, _)| place.symlink_metadata().is_ok());
        let first_link = |place: &Path| {
            place
                .ancestors()
                .filter(|above| above.is_symlink())
                .last()
                .map(Path::to_owned)
        };
        let mut changes: Vec<_> = filled
            .map(|(place, for_git)| (first_link(place).unwrap_or_else(|| place.clone()), *for_git))
            .collect();
        let has_moved_on = scan.generation != self.generation;
        if has_moved_on {
            let protected = scan
                .findings()
                .filter(|(_, kind)| matches!(kind, Finding::Protected | Finding::GitControl));
            let new = protected.filter(|(path, _)| !self.scanned.contains(*path));
            changes.extend(new.map(|(path, kind)| (path.clone(), kind == Finding::GitControl)));
        }
        let unsure = self
            .configs
            .iter()
            .filter(|(path, _)| has_moved_on || !scan.found.contains_key(*path));
        let replaced =
            unsure.filter(|(path, (stamp, _))| Stamp::identity(path) != *stamp && path.exists());
        changes.extend(replaced.map(|(path, _)| (path.clone(), true)));
        changes.retain(|(path, _)| {
            self.layout.is_writable(path) && scan.found.get(path) != Some(&Finding::Hidden)
        });
        changes.sort();
        changes.dedup();
        changes
    }

    fn is_live(&self, path: &Path) -> bool {
        match self.configs.contains_key(path) {
            true => !settings::all(path, |setting| self.may_stay(path, setting)),
            false => !git::is_inert(path),
        }
    }

    fn may_stay(&self, config: &Path, setting: &settings::Setting) -> bool {
        setting.is_inert()
            || self
                .configs
                .get(config)
                .is_some_and(|(_, before)| before.contains(setting))
    }
}
