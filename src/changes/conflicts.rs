//! Finds what stands in the way of an undo, before anything is touched.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::net::Net;
use super::signature::{self, Signature};
use super::step::{JournalStep, Node, Scope};
use super::store::ChangeSet;
use crate::model::text::quote;
use crate::sys::fs;
use crate::workspace::bulk;

#[derive(Debug, thiserror::Error)]
pub enum Conflict {
    #[error("{} has changed since", quote(.0))]
    Changed(PathBuf),
    #[error("{} is new, in a folder that would be removed", quote(.0))]
    Added(PathBuf),
    #[error("{} was changed by change {}, in a folder that would be moved", quote(.0), .1)]
    Carried(PathBuf, u64),
    #[error("the old version of {} is missing from the store", quote(.0))]
    Lost(PathBuf),
}

/// What an undo has to do, if nothing is in its way.
pub struct Check {
    pub conflicts: Vec<Conflict>,
    pub steps: Vec<JournalStep>,
    /// Sockets and bulk files in folders that will be removed. No step made them.
    pub leftovers: Vec<PathBuf>,
}

/// The `objects` folder that holds `path`, in a repository that the steps did not make.
pub fn object_store_of<'a>(scope: &Scope, net: &Net, path: &'a Path) -> Option<&'a Path> {
    let git_dir = scope.git_dir_of(path)?;
    let inside = path
        .ancestors()
        .skip(1)
        .take_while(|above| *above != git_dir);
    let is_store =
        |folder: &&Path| folder.ends_with("objects") && folder.with_file_name("refs").is_dir();
    inside
        .filter(is_store)
        .last()
        .filter(|store| !net.made.contains(*store))
}

/// `later` are the sets after this one, the oldest first.
pub fn check(set: &ChangeSet, later: &[ChangeSet]) -> io::Result<Check> {
    let scope = &set.scope;
    let mut steps = set.steps()?;
    let net = Net::of(&steps);
    let after = set.after()?;

    // A later commit may use an object that this call wrote, and git never minds a spare one.
    let has_moved_on =
        |(git_dir, users): &&(PathBuf, _)| signature::of_object_users(scope, git_dir) != *users;
    let in_use: Vec<_> = after
        .object_users
        .iter()
        .filter(has_moved_on)
        .map(|(git_dir, _)| git_dir.join("objects"))
        .collect();
    let stays = |path: &Path| in_use.iter().any(|objects| path.starts_with(objects));
    steps.retain(|step| {
        !stays(step.path())
            || step.kept().is_some()
            || matches!(step, JournalStep::Remove(_, Node::Folder { .. }))
    });

    let is_bulk = |path: &Path| {
        let folder = if path.is_dir() {
            path
        } else {
            path.parent().unwrap_or(path)
        };
        bulk::outermost(&scope.workspace, folder, |folder| {
            bulk::is_disposable(&scope.workspace, folder)
        })
        .is_some()
    };
    let short = |path: &Path| scope.shorten(path).to_owned();
    let mut conflicts = Vec::new();
    for (path, then) in after.paths.iter().filter(|(path, _)| !stays(path)) {
        if Signature::of(scope, path) != *then && !(net.made.contains(path) && is_bulk(path)) {
            conflicts.push(Conflict::Changed(short(path)));
        }
    }
    let mut leftovers = Vec::new();
    for folder in net
        .made
        .iter()
        .filter(|path| !stays(path) && !path.is_symlink())
    {
        let is_disposable = LazyCell::new(|| is_bulk(folder));
        for entry in fs::list(folder).unwrap_or_default() {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_socket()) {
                leftovers.push(path);
            } else if !net.before.contains_key(&path) {
                if *is_disposable {
                    leftovers.push(path)
                } else {
                    conflicts.push(Conflict::Added(short(&path)))
                }
            }
        }
    }
    let lost = steps
        .iter()
        .filter(|step| step.kept().is_some_and(|number| set.kept(number).is_err()));
    conflicts.extend(lost.map(|step| Conflict::Lost(short(step.path()))));

    // What another call put in a moved folder was judged for that place, and not for the old one.
    if net.origins.keys().any(|moved| moved.is_dir()) {
        for other in in_force(set.id, later) {
            let is_carried = |path: &&PathBuf| {
                path.ancestors()
                    .skip(1)
                    .any(|above| net.origins.contains_key(above))
            };
            let theirs = Net::of(&other.steps()?);
            conflicts.extend(
                theirs
                    .before
                    .keys()
                    .find(is_carried)
                    .map(|path| Conflict::Carried(short(path), other.id)),
            );
        }
    }
    Ok(Check {
        conflicts,
        steps,
        leftovers,
    })
}

/// Leaves out each set that was undone, with its undo.
fn in_force(first: u64, later: &[ChangeSet]) -> Vec<&ChangeSet> {
    let mut undone = BTreeSet::new();
    let mut counts = |set: &&ChangeSet| match set.info.undoes {
        _ if undone.contains(&set.id) => false,
        Some(target) if target > first => !undone.insert(target),
        _ => true,
    };
    later.iter().rev().filter(|set| counts(set)).collect()
}
