//! What a list of steps comes to: for each path that they touched, what was there before.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::step::{JournalStep, Node, Pair, Version};

#[derive(Clone, Debug, PartialEq)]
pub enum Before {
    Nothing,
    Node(Node),
    /// The same file, with this mode.
    Mode(u32),
    /// Something that has since moved away.
    Moved,
}

/// Entries inside a folder that moves go with it, so each path is one of the final tree.
#[derive(Debug, Default)]
pub struct Net {
    pub before: BTreeMap<PathBuf, Before>,
    /// What the steps created, under its present name.
    pub made: BTreeSet<PathBuf>,
    pub filled: BTreeSet<PathBuf>,
    /// The first name of each thing that has moved, by its present one.
    pub origins: HashMap<PathBuf, PathBuf>,
}

fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.iter()
        .chain(path.strip_prefix(from).unwrap_or(path))
        .collect()
}

impl Net {
    pub fn of(steps: &[JournalStep]) -> Self {
        let mut net = Self::default();
        steps.iter().for_each(|step| net.add(step));
        net
    }

    pub fn add(&mut self, step: &JournalStep) {
        match step {
            JournalStep::Create(path) => {
                self.before.entry(path.clone()).or_insert(Before::Nothing);
                self.made.insert(path.clone());
            }
            JournalStep::Remove(path, node) => {
                self.note_old(path, node.clone());
                self.made.remove(path);
                self.origins.remove(path);
            }
            JournalStep::Rewrite(path, version) => self.note_old(path, Node::File(*version)),
            JournalStep::SetMode(path, mode) => drop(
                self.before
                    .entry(path.clone())
                    .or_insert(Before::Mode(*mode)),
            ),
            JournalStep::Move(Pair { from, to, .. }) => {
                let carried = self.lift(from);
                self.before.entry(to.clone()).or_insert(Before::Nothing);
                self.set_down(carried, from, to);
            }
            JournalStep::Swap(Pair { from, to, .. }) => {
                let [one, other] = [self.lift(from), self.lift(to)];
                self.set_down(one, from, to);
                self.set_down(other, to, from);
            }
            JournalStep::Fill(folder) => drop(self.filled.insert(folder.clone())),
            JournalStep::Fail(_) => {}
        }
    }

    fn note_old(&mut self, path: &Path, mut node: Node) {
        // Editors move a file aside, write a new one, and then remove the old.
        if let Some(first) = self
            .origins
            .get(path)
            .and_then(|origin| self.before.get_mut(origin))
            && *first == Before::Moved
        {
            *first = Before::Node(node.clone());
        }
        match self.before.get(path) {
            Some(Before::Mode(first)) => {
                if let Node::File(Version { mode, .. })
                | Node::Folder { mode }
                | Node::Pipe { mode } = &mut node
                {
                    *mode = *first;
                }
            }
            Some(_) => return,
            None => {}
        }
        self.before.insert(path.into(), Before::Node(node));
    }

    /// Takes out what goes with `top` when it moves.
    fn lift(&mut self, top: &Path) -> Self {
        let mut carried = Self::default();
        let inside = self
            .before
            .range::<Path, _>((Bound::Excluded(top), Bound::Unbounded));
        let inside: Vec<_> = inside
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(top))
            .cloned()
            .collect();
        for path in inside.iter().map(PathBuf::as_path).chain([top]) {
            carried.made.extend(self.made.take(path));
            carried.origins.extend(self.origins.remove_entry(path));
        }
        carried.before.extend(
            inside
                .iter()
                .filter_map(|path| self.before.remove_entry(path)),
        );
        if matches!(self.before.get(top), None | Some(Before::Mode(_))) {
            self.before.insert(top.into(), Before::Moved);
        }
        if !carried.made.contains(top) {
            carried.origins.entry(top.into()).or_insert(top.into());
        }
        carried
    }

    fn set_down(&mut self, carried: Self, from: &Path, to: &Path) {
        for (path, before) in carried.before {
            self.before.entry(rebase(&path, from, to)).or_insert(before);
        }
        self.made
            .extend(carried.made.iter().map(|path| rebase(path, from, to)));
        let origins = carried.origins.into_iter();
        self.origins
            .extend(origins.map(|(path, origin)| (rebase(&path, from, to), origin)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moving(from: &str, to: &str) -> JournalStep {
        JournalStep::Move(Pair {
            from: from.into(),
            to: to.into(),
            inode: 0,
        })
    }

    #[test]
    fn what_was_made_in_a_folder_moves_with_it() {
        let net = Net::of(&[JournalStep::Create("/a/new".into()), moving("/a", "/b")]);
        assert_eq!(net.made, ["/b/new".into()].into());
        assert_eq!(net.before[Path::new("/a")], Before::Moved);
        assert_eq!(net.before[Path::new("/b/new")], Before::Nothing);
    }

    #[test]
    fn a_save_by_way_of_a_backup_has_the_old_version_under_the_first_name() {
        let old = Node::File(Version {
            mode: 0o644,
            kept: Some(0),
        });
        let net = Net::of(&[
            moving("/f", "/f~"),
            JournalStep::Create("/f".into()),
            JournalStep::Remove("/f~".into(), old.clone()),
        ]);
        assert_eq!(net.before[Path::new("/f")], Before::Node(old));
        assert_eq!(net.before[Path::new("/f~")], Before::Nothing);
    }
}
