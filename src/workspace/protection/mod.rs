//! Decides by name whether a command may do something to a path, for a file that exists or not.

mod claims;
mod repository;

use std::fs::{FileType, Permissions, set_permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use self::claims::{Claims, Names, Subject};
pub use self::repository::{Control, is_mark_of_git_dir};
use super::ScanSpec;
use super::patterns::GITHUB;
use crate::model::PathPatternError;
use crate::model::paths::Raw;
use crate::sys::fs;

/// What a supervisor protects. Paths are free of links, and need not exist.
#[serde_as]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProtectionSpec {
    pub scan: ScanSpec,
    /// Besides what the patterns and the built-in names cover.
    #[serde_as(as = "Vec<Raw>")]
    pub hidden: Vec<PathBuf>,
    #[serde_as(as = "Vec<Raw>")]
    pub protected: Vec<PathBuf>,
    /// The workspace's own `.git`, and its git folder outside.
    #[serde_as(as = "Vec<Raw>")]
    pub repository: Vec<PathBuf>,
    /// Their dot-files are out of bounds, except on the way to one of `named_grants`.
    #[serde_as(as = "Vec<Raw>")]
    pub homes: Vec<PathBuf>,
    #[serde_as(as = "Vec<Raw>")]
    pub named_grants: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
pub enum Act<'a> {
    Read,
    Write,
    SetAttributes,
    Remove,
    CreateFile,
    CreateFolder,
    CreateLink(&'a Path),
    /// A named pipe, or another name for a file.
    CreateOther,
}

/// What is known of the process that acts.
pub trait Actor {
    /// It is git, or git started it.
    fn is_git(&mut self) -> bool;
    /// This call put something at the path.
    fn has_made(&mut self, path: &Path) -> bool;
    /// The file that is there now is one that this command made.
    fn owns(&mut self, path: &Path) -> bool;
}

#[derive(Debug, PartialEq)]
pub enum Leave {
    Granted,
    /// What is written must pass `check_content` before it stands at the name.
    AsDraft(Control),
}

#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    #[serde_as(as = "Raw")]
    pub path: PathBuf,
    pub ground: Ground,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ground {
    Hidden,
    Protected,
    /// It is a folder with something hidden or protected inside.
    HoldsMask,
    /// It tells git what to run.
    GitControl,
    RebaseTodo,
    NotGit,
}

fn deny<T>(path: &Path, ground: Ground) -> Result<T, Denial> {
    Err(Denial {
        path: path.into(),
        ground,
    })
}

pub struct Protection {
    names: Names,
}

impl Protection {
    pub fn new(spec: ProtectionSpec) -> Result<Self, PathPatternError> {
        Ok(Self {
            names: Names::new(spec)?,
        })
    }

    pub fn check(
        &self,
        act: Act,
        path: &Path,
        is_folder: bool,
        actor: &mut impl Actor,
    ) -> Result<Leave, Denial> {
        let subject = Subject::on_disk(path, is_folder);
        if matches!(act, Act::Read) {
            return match self.names.hidden(&subject) {
                Some(root) if !actor.owns(path) => deny(&root, Ground::Hidden),
                _ => Ok(Leave::Granted),
            };
        }
        let claims = self.names.claims(&subject);
        self.check_masks(act, &subject, &claims, actor)?;
        self.check_repository(act, &subject, actor)?;
        match &claims.control {
            Some(control) => self.check_control(act, &subject, control),
            None => Ok(Leave::Granted),
        }
    }

    /// `kind` is that of the file at `from`.
    pub fn check_move(
        &self,
        from: &Path,
        to: &Path,
        kind: FileType,
        actor: &mut impl Actor,
    ) -> Result<(), Denial> {
        self.check(Act::Remove, from, kind.is_dir(), actor)?;
        let mut pending = vec![(from.to_owned(), to.to_owned(), kind)];
        let mut opened = OpenedFolders::default();
        while let Some((old, new, kind)) = pending.pop() {
            if kind.is_dir() {
                opened.open(&old);
            }
            let before = Subject::on_disk(&old, kind.is_dir());
            let claims_before = self.names.claims(&before);
            if old != from {
                self.check_masks(Act::Remove, &before, &claims_before, actor)
                    .or_else(|_| deny(from, Ground::HoldsMask))?;
            }
            let after = Subject::moved(&new, kind.is_dir(), from, to);
            self.check_arrival(&old, &claims_before, &after, kind, actor)?;
            if kind.is_dir() {
                for entry in fs::list(&old).or_else(|_| deny(from, Ground::HoldsMask))? {
                    let kind = entry
                        .file_type()
                        .or_else(|_| deny(from, Ground::HoldsMask))?;
                    pending.push((entry.path(), new.join(entry.file_name()), kind));
                }
            }
        }
        Ok(())
    }

    /// Whether the file at `old` may come to stand at `after`.
    fn check_arrival(
        &self,
        old: &Path,
        claims_before: &Claims,
        after: &Subject,
        kind: FileType,
        actor: &mut impl Actor,
    ) -> Result<(), Denial> {
        let link_text = kind
            .is_symlink()
            .then(|| old.read_link().unwrap_or_default());
        let act = match &link_text {
            Some(text) => Act::CreateLink(text),
            None if kind.is_dir() => Act::CreateFolder,
            None if kind.is_file() => Act::CreateFile,
            None => Act::CreateOther,
        };
        let claims = self.names.claims(after);
        self.check_masks(act, after, &claims, actor)?;
        self.check_repository(act, after, actor)?;
        match &claims.control {
            Some(control) => {
                self.check_moved_control(act, old, claims_before.control.as_ref(), after, control)
            }
            None => Ok(()),
        }
    }

    fn check_masks(
        &self,
        act: Act,
        subject: &Subject,
        claims: &Claims,
        actor: &mut impl Actor,
    ) -> Result<(), Denial> {
        let path = subject.path;
        let is_removal = matches!(act, Act::Remove);
        if let Some(root) = &claims.protected {
            return deny(root, Ground::Protected);
        }
        if is_removal && self.names.spec.scan.workspace.starts_with(path) {
            return deny(path, Ground::Protected);
        }
        if let Some(root) = &claims.hidden {
            // A command may make a secret of its own, as from a template.
            let there = [path, root].into_iter().find(|place| exists(place));
            if there.is_some_and(|place| !actor.owns(place)) {
                return deny(root, Ground::Hidden);
            }
        }
        if let Some(setting) = &claims.tool_setting {
            // Nobody's editor has a new folder open, and packages are full of such names.
            let is_new = if exists(&setting.root) {
                actor.has_made(&setting.root)
            } else {
                subject.is_carried(&setting.project) || actor.has_made(&setting.project)
            };
            if !is_new {
                return deny(&setting.root, Ground::Protected);
            }
        }
        // A link would lead to a protected path under another name.
        if matches!(act, Act::CreateLink(_))
            && (self.names.leads_to_protected(path) || self.names.is_named(path, GITHUB))
        {
            return deny(path, Ground::Protected);
        }
        Ok(())
    }
}

/// A folder can be moved without the right to look inside, but it cannot be judged so. These are
/// closed again when it is dropped.
#[derive(Default)]
struct OpenedFolders(Vec<(PathBuf, Permissions)>);

impl OpenedFolders {
    const LOOK: u32 = 0o500;

    fn open(&mut self, folder: &Path) {
        if let Ok(usual) = folder
            .symlink_metadata()
            .map(|metadata| metadata.permissions())
            && usual.mode() & Self::LOOK != Self::LOOK
            && set_permissions(folder, Permissions::from_mode(usual.mode() | Self::LOOK)).is_ok()
        {
            self.0.push((folder.into(), usual));
        }
    }
}

impl Drop for OpenedFolders {
    fn drop(&mut self) {
        for (folder, usual) in self.0.drain(..).rev() {
            // It fails only if the owner has removed the folder meanwhile.
            let _ = set_permissions(folder, usual);
        }
    }
}

/// A socket does not count, since a command can bind one at any name, unjudged.
fn exists(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| !metadata.file_type().is_socket())
}
