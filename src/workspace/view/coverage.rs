//! Which secrets have been saved since a cell put up its masks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::View;
use crate::sys::fs::{self, Stamp};
use crate::workspace::scan::Finding;
use crate::workspace::secrets::{SecretKind, StandIn, Visibility};
use crate::workspace::{Moment, Scan};

/// What one running cell has covered.
#[derive(Debug)]
pub struct Coverage {
    view: Arc<View>,
    /// All that was secret then is covered.
    pub as_of: Moment,
    generation: u64,
    added: BTreeSet<PathBuf>,
    /// For each of the view's named secrets, the file that is covered.
    named: Vec<Option<Stamp>>,
}

/// A secret that a cell's commands could open.
#[derive(Debug)]
pub struct Uncovered {
    pub path: PathBuf,
    pub stand_in: Option<StandIn>,
}

impl Coverage {
    /// The view was current at `as_of`.
    pub fn new(view: Arc<View>, as_of: Moment) -> Self {
        Self {
            as_of,
            generation: view.generation,
            added: BTreeSet::new(),
            named: view.named_secrets.iter().map(|(_, stamp)| *stamp).collect(),
            view,
        }
    }

    /// A quick look, which is enough while nothing happens.
    pub fn is_surely_whole(&self, scan: &Scan) -> bool {
        let mut named = self.view.named_secrets.iter().zip(&self.named);
        scan.is_quiet_since(self.as_of)
            && scan.generation == self.generation
            && named.all(|((path, _), covered)| Stamp::identity(path) == *covered)
    }

    /// Returns what has to be covered now, and takes it to be so. Some of it may be gone again.
    pub fn update(&mut self, scan: &Scan) -> Vec<Uncovered> {
        let secrets = &scan.secret_files.secrets;
        let arrived: BTreeSet<_> = scan.saves.arrivals_after(self.as_of).collect();
        let is_new = |path: &PathBuf| {
            let is_masked =
                self.added.contains(path) || self.view.layout.hidden.binary_search(path).is_ok();
            (arrived.contains(path) || !is_masked) && !path.is_symlink()
        };
        let mut uncovered = Vec::new();
        if scan.generation != self.generation {
            // One that has merely left the index holds nothing that the cell could not see before.
            let saved = scan
                .secret_files
                .hidden()
                .filter(|(_, file)| file.changed > self.as_of);
            for (path, file) in saved.filter(|(path, _)| is_new(path)) {
                uncovered.push(Uncovered {
                    path: path.clone(),
                    stand_in: match &file.visibility {
                        Visibility::StandIn(stand_in) => Some(stand_in.clone()),
                        Visibility::Open | Visibility::Denied => None,
                    },
                });
            }
        }
        let by_pattern = scan
            .findings()
            .filter(|(_, finding)| *finding == Finding::Hidden);
        let mut denied: Vec<_> = by_pattern
            .map(|(path, _)| path)
            .filter(|path| is_new(path))
            .cloned()
            .collect();
        denied.extend(
            arrived
                .into_iter()
                .filter(|path| is_secret_and_gone(scan, path))
                .cloned(),
        );
        for ((path, _), covered) in self.view.named_secrets.iter().zip(&mut self.named) {
            let now = Stamp::identity(path);
            if std::mem::replace(covered, now) != now && now.is_some() {
                denied.push(fs::real_path(path));
            }
        }
        for path in denied {
            match secrets.is_claimed(&path) {
                // It is the command's own until its call ends.
                true => drop(self.added.insert(path)),
                false => uncovered.push(Uncovered {
                    path,
                    stand_in: None,
                }),
            }
        }
        uncovered.retain(|secret| self.is_in_reach(&secret.path));
        self.added
            .extend(uncovered.iter().map(|secret| secret.path.clone()));
        self.as_of = scan.saves.now;
        self.generation = scan.generation;
        uncovered
    }

    fn is_in_reach(&self, path: &Path) -> bool {
        let layout = &self.view.layout;
        layout.is_granted(path) && path.parent().is_none_or(|folder| !layout.is_hidden(folder))
    }
}

/// What it held is no longer known, so only its name can say that it was one.
fn is_secret_and_gone(scan: &Scan, path: &Path) -> bool {
    let is_built_in = SecretKind::at(path).is_some_and(|kind| !kind.goes_by_content());
    scan.patterns.hides(path, false, is_built_in) && path.symlink_metadata().is_err()
}
