//! Follows each repository's gitlinks, since git enters them even where the scan does not.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::git::{self, ReadError, Repository};
use crate::sys::fs::Stamp;

#[derive(Debug, Default)]
pub struct Gitlinks {
    /// The git folders that they lead to.
    pub git_dirs: BTreeSet<PathBuf>,
    /// Control files in folders that the scan does not list.
    pub controls: BTreeSet<PathBuf>,
    /// Why the two above are incomplete.
    pub error: Option<ReadError>,
    /// Whatever they were derived from.
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    by_git_dir: HashMap<PathBuf, IndexFile>,
}

#[derive(Debug)]
struct IndexFile {
    stamp: Option<Stamp>,
    gitlinks: Vec<PathBuf>,
}

impl Gitlinks {
    pub fn is_current(&self) -> bool {
        self.error.is_none()
            && self
                .stamps
                .iter()
                .all(|(path, stamp)| Stamp::content(path) == *stamp)
    }

    pub fn follow(&mut self, work_trees: Vec<PathBuf>, is_listed: impl Fn(&Path) -> bool) {
        let known = std::mem::take(self).by_git_dir;
        self.error = self.try_follow(work_trees, known, is_listed).err();
    }

    fn try_follow(
        &mut self,
        work_trees: Vec<PathBuf>,
        mut known: HashMap<PathBuf, IndexFile>,
        is_listed: impl Fn(&Path) -> bool,
    ) -> Result<(), ReadError> {
        let mut pending: Vec<_> = work_trees.into_iter().map(|tree| (tree, false)).collect();
        while let Some((tree, is_gitlink)) = pending.pop() {
            let link = tree.join(".git");
            if is_gitlink && !link.is_dir() {
                self.check(link.clone(), is_listed(&tree));
            }
            let Some(repository) = Repository::at(&link)? else {
                continue;
            };
            for folder in [&repository.git_dir, &repository.common_dir] {
                if is_gitlink && self.git_dirs.insert(folder.clone()) && !is_listed(folder) {
                    git::CONTROL_NAMES
                        .iter()
                        .for_each(|name| self.check(folder.join(name), false));
                }
            }
            if self.by_git_dir.contains_key(&repository.git_dir)
                || self.stamps.len() > git::MAX_GITLINKS
            {
                continue;
            }
            let file = repository.git_dir.join("index");
            let stamp = Stamp::content(&file);
            let index = match known.remove(&repository.git_dir) {
                Some(index) if index.stamp == stamp => index,
                _ => IndexFile {
                    stamp,
                    gitlinks: repository.gitlinks(&tree)?,
                },
            };
            pending.extend(index.gitlinks.iter().map(|path| (path.clone(), true)));
            self.stamps.push((file, stamp));
            self.by_git_dir.insert(repository.git_dir, index);
        }
        Ok(())
    }

    fn check(&mut self, control: PathBuf, is_listed: bool) {
        self.stamps
            .push((control.clone(), Stamp::content(&control)));
        if !is_listed && control.symlink_metadata().is_ok() {
            self.controls.insert(control);
        }
    }
}
