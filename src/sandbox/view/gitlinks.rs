//! Follows each repository's gitlinks, since git enters them even where the survey does not.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::git;
use crate::paths::Stamp;

#[derive(Debug, Default)]
pub struct Gitlinks {
    /// The git folders that they lead to.
    pub git_dirs: BTreeSet<PathBuf>,
    /// Control files in folders that the survey does not list.
    pub controls: BTreeSet<PathBuf>,
    /// Whatever the two above were derived from.
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    by_git_dir: HashMap<PathBuf, (Option<Stamp>, Vec<PathBuf>)>,
}

impl Gitlinks {
    pub fn is_current(&self) -> bool {
        self.stamps.iter().all(|(path, stamp)| Stamp::content(path) == *stamp)
    }

    pub fn follow(&mut self, work_trees: Vec<PathBuf>, is_listed: impl Fn(&Path) -> bool) {
        let mut known = std::mem::take(self).by_git_dir;
        let mut pending: Vec<_> = work_trees.into_iter().map(|tree| (tree, false)).collect();
        while let Some((tree, is_gitlink)) = pending.pop() {
            let link = tree.join(".git");
            if is_gitlink && !link.is_dir() {
                self.check(link.clone(), is_listed(&tree));
            }
            let Some(folders) = git::folders_of(&link) else { continue };
            for folder in folders.iter().filter(|_| is_gitlink) {
                if self.git_dirs.insert(folder.clone()) && !is_listed(folder) {
                    git::CONTROL_NAMES.iter().for_each(|name| self.check(folder.join(name), false));
                }
            }
            let [git_dir, common] = folders;
            if self.by_git_dir.contains_key(&git_dir) || self.stamps.len() > git::MAX_GITLINKS {
                continue;
            }
            let index = git_dir.join("index");
            let stamp = Stamp::content(&index);
            let unchanged = known.remove(&git_dir).filter(|(before, _)| *before == stamp);
            let gitlinks = unchanged.map_or_else(|| git::gitlinks(&git_dir, &common, &tree), |(_, links)| links);
            pending.extend(gitlinks.iter().map(|path| (path.clone(), true)));
            self.stamps.push((index, stamp));
            self.by_git_dir.insert(git_dir, (stamp, gitlinks));
        }
    }

    fn check(&mut self, control: PathBuf, is_listed: bool) {
        self.stamps.push((control.clone(), Stamp::content(&control)));
        if !is_listed && control.symlink_metadata().is_ok() {
            self.controls.insert(control);
        }
    }
}
