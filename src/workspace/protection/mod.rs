//! Decides by name whether a command may do something to a path, for a file that exists or not.

mod claims;
mod clients;
mod repository;

use std::fs::{FileType, Permissions, set_permissions};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use self::claims::{Claims, Names, Subject};
pub use self::clients::undoes_setup;
pub use self::repository::{Control, is_mark_of_git_dir};
use super::ScanSpec;
use super::patterns::GITHUB;
use super::secrets::{SecretKind, StandIn, Visibility};
use crate::model::PathPatternError;
use crate::model::paths::Raw;
use crate::sys::fs;

/// In a git folder, a change at or below these moves no ref.
const NO_REFS: [&str; 4] = ["index", "index.lock", "objects", "lfs"];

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
    fn visibility(&mut self, path: &Path, kind: SecretKind) -> Visibility;
    /// It may write at a hidden name, and what it puts there is to be its own.
    fn will_write(&mut self, path: &Path);
    fn will_change_refs(&mut self, git_dir: &Path);
    /// An earlier call made the file, and nobody has changed it.
    fn may_discard(&mut self, path: &Path) -> bool;
    /// The folder has a `.git`, or had one during this command.
    fn is_work_tree(&mut self, folder: &Path) -> bool;
}

#[derive(Debug, PartialEq)]
pub enum Permission {
    Granted,
    /// What is written must pass `check_content` before it stands at the name.
    AsDraft(Control),
    /// It may read this in place of the file.
    AsStandIn(StandIn),
}

#[serde_as]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    #[serde_as(as = "Raw")]
    pub path: PathBuf,
    pub reason: DenialReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DenialReason {
    Hidden,
    /// It is hidden by default, and holds something of the owner's.
    Secret,
    Protected,
    /// It is a folder with something hidden or protected inside.
    HoldsMask,
    /// It tells git what to run.
    GitControl,
    RebaseTodo,
    NotGit,
    /// Git wants a version at a protected path that is not known to be the owner's.
    NotOwners,
    /// Git would take back what `shellfence setup` wrote.
    Setup,
}

/// How git may replace a file that is otherwise out of its reach.
#[derive(Clone, Debug, PartialEq)]
pub enum Crossing {
    /// With one of the owner's versions.
    Protected,
    /// The file holds the owner's edits, and shows this content. Git may only write that again,
    /// which changes nothing.
    Hidden(Vec<u8>),
}

fn deny<T>(path: &Path, reason: DenialReason) -> Result<T, Denial> {
    Err(Denial {
        path: path.into(),
        reason,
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
    ) -> Result<Permission, Denial> {
        let subject = Subject::on_disk(path, is_folder);
        if matches!(act, Act::Read) {
            return self.check_read(&subject, actor);
        }
        let claims = self.names.claims(&subject);
        self.check_masks(act, &subject, &claims, actor)?;
        self.check_repository(act, &subject, actor)?;
        self.note_refs(path, actor);
        match &claims.control {
            Some(control) => self.check_control(act, &subject, control),
            None => Ok(Permission::Granted),
        }
    }

    fn note_refs(&self, path: &Path, actor: &mut impl Actor) {
        if let Some(git_dir) = self
            .names
            .spec
            .scan
            .git_dir_of(path)
            .filter(|_| self.holds_refs(path))
        {
            actor.will_change_refs(git_dir);
        }
    }

    /// For a path that `check` has refused.
    pub fn crossing(
        &self,
        path: &Path,
        is_folder: bool,
        actor: &mut impl Actor,
    ) -> Option<Crossing> {
        let scan = &self.names.spec.scan;
        let claims = self.names.claims(&Subject::on_disk(path, is_folder));
        let is_in_tree = path.starts_with(&scan.workspace)
            && path != scan.workspace
            && scan.git_dir_of(path).is_none();
        if !is_in_tree || claims.hidden.is_some() || claims.control.is_some() || !actor.is_git() {
            return None;
        }
        let secret = claims.secret.filter(|_| exists(path) && !path.is_symlink());
        match secret.map(|kind| actor.visibility(path, kind)) {
            Some(Visibility::StandIn(stand_in)) if stand_in.is_committed => {
                Some(Crossing::Hidden(stand_in.content))
            }
            Some(Visibility::StandIn(_) | Visibility::Denied) => None,
            Some(Visibility::Open) | None => Some(Crossing::Protected),
        }
    }

    fn check_read(&self, subject: &Subject, actor: &mut impl Actor) -> Result<Permission, Denial> {
        let path = subject.path;
        if let Some(root) = self.names.hidden(subject).filter(|_| !actor.owns(path)) {
            return deny(&root, DenialReason::Hidden);
        }
        match self
            .names
            .secret(subject)
            .map(|kind| actor.visibility(path, kind))
        {
            None | Some(Visibility::Open) => Ok(Permission::Granted),
            Some(Visibility::StandIn(stand_in)) => Ok(Permission::AsStandIn(stand_in)),
            Some(Visibility::Denied) => deny(path, DenialReason::Secret),
        }
    }

    pub fn is_in_git_dir(&self, path: &Path) -> bool {
        self.names.is_in_git_dir(path)
    }

    /// Whether the verdict on a file at this path depends on what it holds.
    pub fn may_be_secret(&self, path: &Path) -> bool {
        self.names.secret(&Subject::on_disk(path, false)).is_some()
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
            // A folder inside it is judged by its files.
            if old != from && !(kind.is_dir() && claims_before.is_only_tool_setting()) {
                self.check_masks(Act::Remove, &before, &claims_before, actor)
                    .or_else(|_| deny(from, DenialReason::HoldsMask))?;
            }
            let after = Subject::moved(&new, kind.is_dir(), from, to);
            self.check_arrival(&old, &claims_before, &after, kind, actor)?;
            if kind.is_dir() {
                for entry in fs::list(&old).or_else(|_| deny(from, DenialReason::HoldsMask))? {
                    let kind = entry
                        .file_type()
                        .or_else(|_| deny(from, DenialReason::HoldsMask))?;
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
        let has_other_names = || {
            old.symlink_metadata()
                .is_ok_and(|file| file.is_file() && file.nlink() > 1)
        };
        if self.holds_refs(after.path) && !self.holds_refs(old) && has_other_names() {
            return deny(after.path, DenialReason::GitControl);
        }
        self.note_refs(after.path, actor);
        match &claims.control {
            Some(control) => {
                self.check_moved_control(act, old, claims_before.control.as_ref(), after, control)
            }
            None => Ok(()),
        }
    }

    /// Whether a tool's setting may go with the folder `project`. The workspace's own never does.
    fn is_expendable(&self, subject: &Subject, project: &Path, actor: &mut impl Actor) -> bool {
        let workspace = &self.names.spec.scan.workspace;
        let mut nested = project.ancestors().take_while(|above| above != workspace);
        project != workspace
            && (nested.any(|above| actor.is_work_tree(above))
                || (subject.is_folder
                    && subject
                        .path
                        .read_dir()
                        .is_ok_and(|mut entries| entries.next().is_none()))
                || actor.may_discard(subject.path))
    }

    /// A second name would let a ref change unseen.
    pub fn holds_refs(&self, path: &Path) -> bool {
        let git_dir = self.names.spec.scan.git_dir_of(path);
        let inside = git_dir.and_then(|git_dir| path.strip_prefix(git_dir).ok());
        inside.is_some_and(|inside| !NO_REFS.iter().any(|name| inside.starts_with(name)))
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
            return deny(root, DenialReason::Protected);
        }
        if is_removal && self.names.spec.scan.workspace.starts_with(path) {
            return deny(path, DenialReason::Protected);
        }
        if let Some(root) = &claims.hidden {
            // A command may make a secret of its own, as from a template.
            let there = [path, root].into_iter().find(|place| exists(place));
            if there.is_some_and(|place| !actor.owns(place)) {
                return deny(root, DenialReason::Hidden);
            }
        }
        if let Some(kind) = claims.secret
            && exists(path)
            && !(path.is_symlink() && (kind.goes_by_content() || actor.owns(path)))
            && actor.visibility(path, kind) != Visibility::Open
        {
            return deny(path, DenialReason::Secret);
        }
        if let Some(setting) = &claims.tool_setting {
            // Nobody's editor has a new folder open, and packages are full of such names.
            let is_new = (subject.is_carried(&setting.project) || actor.has_made(&setting.project))
                && (!exists(&setting.root) || actor.has_made(&setting.root));
            let may_go =
                is_removal && !is_new && self.is_expendable(subject, &setting.project, actor);
            if !is_new && !may_go {
                return deny(&setting.root, DenialReason::Protected);
            }
        }
        // A link would lead to a protected path under another name.
        if matches!(act, Act::CreateLink(_))
            && (self.names.leads_to_protected(path) || self.names.is_named(path, GITHUB))
        {
            return deny(path, DenialReason::Protected);
        }
        let is_masked = claims.secret.is_some()
            || claims.hidden.as_deref() == Some(path)
            || (claims.tool_setting.is_some() && !subject.is_folder);
        if is_masked && !matches!(act, Act::Remove | Act::SetAttributes) {
            actor.will_write(path);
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
