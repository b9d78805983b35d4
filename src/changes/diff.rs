//! Each path's old and new content, for showing a change set.

use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::files::Handle;
use super::net::{Before, Net};
use super::signature::{Signature, read_all};
use super::step::Node;
use super::store::ChangeSet;
use super::summary::Kind;

const MAX_SHOWN_BYTES: u64 = 4 << 20;

pub enum FileDiff {
    /// A side is `None` where nothing was there. A link's content is its text.
    Content {
        path: PathBuf,
        old: Option<Vec<u8>>,
        new: Option<Vec<u8>>,
    },
    Mode {
        path: PathBuf,
        old: u32,
        new: u32,
    },
    Moved {
        from: PathBuf,
        to: PathBuf,
    },
    /// A folder, or a file that is too large or whose version from then is gone.
    Unshown {
        path: PathBuf,
        verb: &'static str,
    },
}

fn content(handle: &Handle) -> Option<Vec<u8>> {
    if handle.metadata.is_symlink() {
        return Some(handle.link_text().ok()?.into_os_string().into_vec());
    }
    let size = Some(handle.metadata.len()).filter(|size| *size <= MAX_SHOWN_BYTES)?;
    read_all(handle.read().ok()?, size).ok()
}

fn content_of_node(set: &ChangeSet, node: &Node) -> Option<Vec<u8>> {
    match node {
        Node::Link(text) => Some(text.clone().into_os_string().into_vec()),
        _ => content(&set.kept_version(node)?),
    }
}

/// The version that a set left: on the disk still, or kept by the call that changed it next.
fn content_then(
    set: &ChangeSet,
    later: &[(&ChangeSet, Net)],
    path: &Path,
    then: Signature,
) -> Option<Vec<u8>> {
    if Signature::of(&set.scope, path) == then {
        return content(&Handle::open(path).ok()?);
    }
    later.iter().find_map(|(other, net)| {
        let Before::Node(node) = net.before.get(path)? else {
            return None;
        };
        let is_same =
            Signature::of_node(&other.scope, path, node, other.kept_version(node).as_ref()) == then;
        is_same.then(|| content_of_node(other, node))?
    })
}

/// Git's own files and bulk folders are summed up. `sets` is the whole store.
pub fn diff(
    set: &ChangeSet,
    sets: &[ChangeSet],
    mut show: impl FnMut(FileDiff) -> io::Result<()>,
) -> io::Result<()> {
    let scope = &set.scope;
    let short = |path: &Path| scope.shorten(path).to_owned();
    let net = Net::of(&set.steps()?);
    let later = sets.iter().filter(|other| other.id > set.id);
    let later: Vec<_> = later
        .filter_map(|other| Some((other, Net::of(&other.steps().ok()?))))
        .collect();
    let mut summed_up = net.filled.clone();
    for (path, then) in set.after()?.paths {
        let Some(before) = net.before.get(&path) else {
            continue;
        };
        let of_node =
            |node: &Node| Signature::of_node(scope, &path, node, set.kept_version(node).as_ref());
        let Some(kind) = Kind::of(before, then, of_node) else {
            continue;
        };
        if let Some(git_dir) = scope.git_dir_of(&path) {
            summed_up.insert(git_dir.into());
            continue;
        }
        if let Some(origin) = net.origins.get(&path).filter(|origin| **origin != path) {
            show(FileDiff::Moved {
                from: short(origin),
                to: short(&path),
            })?;
            if *before == Before::Nothing && net.before.get(origin) == Some(&Before::Moved) {
                continue;
            }
        }
        let old_mode = match before {
            Before::Mode(mode) => Some(*mode),
            Before::Node(node) => of_node(node).mode(),
            Before::Nothing | Before::Moved => None,
        };
        if let Some((old, new)) = old_mode.zip(then.mode()).filter(|(old, new)| old != new) {
            show(FileDiff::Mode {
                path: short(&path),
                old,
                new,
            })?;
        }
        let old = match before {
            Before::Mode(_) => continue,
            Before::Moved if kind == Kind::Deleted => continue,
            Before::Moved => None,
            Before::Nothing => Some(None),
            Before::Node(node) => content_of_node(set, node).map(Some),
        };
        let new = if then.exists() {
            content_then(set, &later, &path, then).map(Some)
        } else {
            Some(None)
        };
        let verb = ["created", "modified", "deleted"][kind as usize];
        let path = short(&path);
        show(match old.zip(new) {
            Some((old, new)) => FileDiff::Content { path, old, new },
            None => FileDiff::Unshown { path, verb },
        })?;
    }
    summed_up.iter().try_for_each(|folder| {
        show(FileDiff::Unshown {
            path: short(folder),
            verb: "changed files in",
        })
    })
}
