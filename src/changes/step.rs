//! The journal's format. Stores hold these in postcard's encoding, so new variants go last.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use crate::model::paths::Raw;

/// The folders whose changes are recorded, free of links.
#[serde_as]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    #[serde_as(as = "Raw")]
    pub workspace: PathBuf,
    /// That of a linked worktree or a submodule.
    #[serde_as(as = "Option<Raw>")]
    pub outside_git_dir: Option<PathBuf>,
}

impl Scope {
    pub fn of(spec: &crate::workspace::ScanSpec) -> Self {
        Self {
            workspace: spec.workspace.clone(),
            outside_git_dir: spec.outside_git_dir.clone(),
        }
    }

    pub fn holds(&self, path: &Path) -> bool {
        let is_plain = path.components().all(|part| part != Component::ParentDir);
        is_plain
            && self
                .outside_git_dir
                .iter()
                .chain([&self.workspace])
                .any(|top| path.starts_with(top))
    }

    /// As a store and a person have it. Joining it to the workspace gives the path again.
    pub fn shorten<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.workspace).unwrap_or(path)
    }

    /// The outermost git folder at or above `path`.
    pub fn git_dir_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_git_dir = |above: &&Path| {
            Some(*above) == self.outside_git_dir.as_deref() || self.shorten(above).ends_with(".git")
        };
        path.ancestors()
            .take_while(|above| self.holds(above))
            .filter(is_git_dir)
            .last()
    }
}

/// A change that is about to be made.
#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JournalStep {
    Create(#[serde_as(as = "Raw")] PathBuf),
    Remove(#[serde_as(as = "Raw")] PathBuf, Node),
    /// The file is opened for writing.
    Rewrite(#[serde_as(as = "Raw")] PathBuf, Version),
    /// With the mode that it has now.
    SetMode(#[serde_as(as = "Raw")] PathBuf, u32),
    Move(Pair),
    Swap(Pair),
    /// Something in this bulk folder changes.
    Fill(#[serde_as(as = "Raw")] PathBuf),
    /// The latest step that equals this one did not happen.
    Fail(Box<JournalStep>),
}

#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    #[serde_as(as = "Raw")]
    pub from: PathBuf,
    #[serde_as(as = "Raw")]
    pub to: PathBuf,
    /// Of what is at `from`. After a crash, it tells whether the step happened.
    pub inode: u64,
}

#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Node {
    File(Version),
    Folder {
        mode: u32,
    },
    Link(#[serde_as(as = "Raw")] PathBuf),
    Pipe {
        mode: u32,
    },
    /// A socket or a device, which cannot be made again.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub mode: u32,
    /// The number of the file in the store. `None` if an earlier step has all that is needed.
    pub kept: Option<u64>,
}

impl JournalStep {
    fn paths_mut(&mut self) -> Vec<&mut PathBuf> {
        match self {
            Self::Create(path)
            | Self::Remove(path, _)
            | Self::Rewrite(path, _)
            | Self::SetMode(path, _)
            | Self::Fill(path) => vec![path],
            Self::Move(pair) | Self::Swap(pair) => vec![&mut pair.from, &mut pair.to],
            Self::Fail(step) => step.paths_mut(),
        }
    }

    /// For a rename, the new name.
    pub fn path(&self) -> &Path {
        match self {
            Self::Create(path)
            | Self::Remove(path, _)
            | Self::Rewrite(path, _)
            | Self::SetMode(path, _)
            | Self::Fill(path) => path,
            Self::Move(pair) | Self::Swap(pair) => &pair.to,
            Self::Fail(step) => step.path(),
        }
    }

    pub fn kept(&self) -> Option<u64> {
        match self {
            Self::Remove(_, Node::File(version)) | Self::Rewrite(_, version) => version.kept,
            _ => None,
        }
    }

    /// One write, since several cells may append at once. A zero on each side keeps a record that
    /// a full disk cut short from spoiling the next.
    pub fn append(mut self, scope: &Scope, mut journal: &File) -> io::Result<()> {
        for path in self.paths_mut() {
            *path = scope.shorten(path).into();
        }
        let frame = postcard::to_stdvec_cobs(&self).map_err(io::Error::other)?;
        journal.write_all(&[&[0], &frame[..]].concat())
    }
}

/// The steps from `offset` on that did not fail, and where they end. A cell wrote them, so any that
/// leads out of the scope is left out.
pub fn read(scope: &Scope, journal: &File, offset: u64) -> io::Result<(Vec<JournalStep>, u64)> {
    let mut bytes = vec![0; journal.metadata()?.len().saturating_sub(offset) as usize];
    journal.read_exact_at(&mut bytes, offset)?;
    let whole = memchr::memrchr(0, &bytes).unwrap_or(0);
    let mut steps = Vec::new();
    for frame in bytes[..whole]
        .split_mut(|byte| *byte == 0)
        .filter(|frame| !frame.is_empty())
    {
        let Ok(mut step) = postcard::from_bytes_cobs::<JournalStep>(frame) else {
            continue;
        };
        let is_inside = step.paths_mut().into_iter().all(|path| {
            *path = scope.workspace.join(&*path).components().collect();
            scope.holds(path)
        });
        match step {
            JournalStep::Fail(failed) => {
                if let Some(index) = steps.iter().rposition(|step| *step == *failed) {
                    steps.remove(index);
                }
            }
            step if is_inside => steps.push(step),
            _ => {}
        }
    }
    Ok((steps, offset + whole as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_torn_and_stray_steps_are_left_out() {
        let scope = Scope {
            workspace: "/work".into(),
            outside_git_dir: None,
        };
        let mut journal = tempfile::tempfile().unwrap();
        let create = |path: &str| JournalStep::Create(path.into());
        for step in [
            create("/work/a"),
            create("/work/b"),
            create("/work/../c"),
            create("/d"),
        ] {
            step.append(&scope, &journal).unwrap();
        }
        journal.write_all(&[0, 9, 1]).unwrap();
        JournalStep::Fail(create("/work/a").into())
            .append(&scope, &journal)
            .unwrap();
        assert_eq!(read(&scope, &journal, 0).unwrap().0, [create("/work/b")]);
    }
}
