//! Puts a call's changes in a few words.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::net::{Before, Net};
use super::signature::Signature;
use super::step::{Node, Scope};
use crate::model::{Changes, text};

const LISTED_OF_EACH_KIND: usize = 5;
const MAX_LISTED_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Created,
    Modified,
    Deleted,
}

impl Kind {
    /// `None` if the path is as it was. `of_node` is asked only if that is in doubt.
    pub fn of(
        before: &Before,
        after: Signature,
        of_node: impl FnOnce(&Node) -> Signature,
    ) -> Option<Self> {
        match (before, after.exists()) {
            (Before::Nothing | Before::Node(Node::Other), false) => None,
            (Before::Nothing, true) => Some(Self::Created),
            (_, false) => Some(Self::Deleted),
            (Before::Mode(mode), true) if after.mode() == Some(*mode) => None,
            (Before::Node(node), true) if after != Signature::Unknown && of_node(node) == after => {
                None
            }
            (_, true) => Some(Self::Modified),
        }
    }
}

/// A folder that came or went stands for all that is in it, and so does a git folder.
pub fn summarize(
    scope: &Scope,
    net: &Net,
    changed: &BTreeMap<&PathBuf, (Kind, Signature)>,
) -> Changes {
    let mut lists: [IndexSet<String>; 3] = Default::default();
    let mut add = |kind: Kind, path: &Path, is_folder: bool| {
        let shown = match scope.shorten(path) {
            outside if outside.is_absolute() => ".git".into(),
            top if top.as_os_str().is_empty() => ".".into(),
            inside => inside.to_string_lossy(),
        };
        let slash = if is_folder { "/" } else { "" };
        lists[kind as usize].insert(format!("{}{slash}", text::clip(&shown, MAX_LISTED_BYTES)));
    };
    let came_or_went = |folder: &Path| {
        changed
            .get(&folder.to_owned())
            .is_some_and(|(kind, _)| *kind != Kind::Modified)
    };
    let mut summed_up: Option<&Path> = None;
    for (path, (kind, after)) in changed {
        if summed_up.is_some_and(|folder| path.starts_with(folder)) {
            continue;
        }
        if let Some(git_dir) = scope.git_dir_of(path).filter(|git_dir| git_dir != path) {
            add(Kind::Modified, git_dir, true);
            summed_up = Some(git_dir);
            continue;
        }
        let moved_to = || {
            net.origins
                .iter()
                .find(|(_, origin)| origin == path)
                .map(|(to, _)| to)
        };
        let is_folder = match (&net.before[*path], kind) {
            (Before::Moved, Kind::Deleted) if net.origins.len() < 100 => {
                moved_to().is_some_and(|to| to.is_dir())
            }
            (before, Kind::Deleted) => matches!(before, Before::Node(Node::Folder { .. })),
            _ => matches!(after, Signature::Folder { .. }),
        };
        add(*kind, path, is_folder);
        summed_up = (*kind != Kind::Modified).then_some(path);
    }
    for folder in net
        .filled
        .iter()
        .filter(|folder| !folder.ancestors().any(came_or_went))
    {
        add(
            if folder.exists() {
                Kind::Modified
            } else {
                Kind::Deleted
            },
            folder,
            true,
        );
    }
    let more = lists
        .iter()
        .map(|list| list.len().saturating_sub(LISTED_OF_EACH_KIND) as u64)
        .sum();
    let [created, modified, deleted] =
        lists.map(|list| list.into_iter().take(LISTED_OF_EACH_KIND).collect());
    Changes {
        id: None,
        created,
        modified,
        deleted,
        more,
    }
}
