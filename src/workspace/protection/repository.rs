//! Keeps a command from telling the owner's git what to run, and from changing the workspace's
//! repository without git.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use super::claims::{Names, Subject};
use super::{Act, Actor, Denial, DenialReason, Permission, Protection, deny, exists};
use crate::git::{self, NESTING_FOLDERS, settings};
use crate::model::paths::{is_under_any, normalize};
use crate::sys::fs;

const MAX_CONTROL_BYTES: u64 = 16 << 20;
const REBASE: &str = "rebase-merge";
/// The text of the link that `git init` makes, to see whether links work.
const LINK_TEST: &str = "testing";
/// Any folder with this file may be a git folder. Whatever else git looks for can be a socket,
/// which a command binds unjudged.
const MARK: &str = "HEAD";
/// In a git folder, the names below these are those of branches.
const BRANCH_FOLDERS: [&str; 2] = ["refs", "logs"];

/// A file that tells git what to run, or where to look for that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Control {
    Config,
    Hooks,
    CommonDir,
    /// A `.git` that is not a folder.
    Pointer,
    /// The commands of a rebase that is under way.
    Todo,
}

impl Control {
    fn reason(self) -> DenialReason {
        if self == Self::Todo {
            DenialReason::RebaseTodo
        } else {
            DenialReason::GitControl
        }
    }

    /// The only content that it may have, if there is just one.
    pub fn fixed_content(self) -> Option<&'static [u8]> {
        (self == Self::CommonDir).then_some(b"../..\n")
    }
}

pub fn is_mark_of_git_dir(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(MARK)
}

fn is_among_branches(names: &Names, path: &Path) -> bool {
    let mut inside = path
        .ancestors()
        .take_while(|above| names.is_in_git_dir(above));
    inside.any(|above| {
        BRANCH_FOLDERS
            .iter()
            .any(|name| names.is_named(above, name))
    })
}

/// Its control files are judged, whatever else it holds or loses.
fn is_git_dir_by_name(names: &Names, folder: &Path) -> bool {
    names.is_named(folder, ".git")
        || (names.is_in_git_dir(folder)
            && !is_among_branches(names, folder)
            && !NESTING_FOLDERS
                .iter()
                .any(|name| names.is_named(folder, name)))
}

fn is_git_dir(names: &Names, subject: &Subject, folder: &Path) -> bool {
    let has_mark = || {
        let mark = subject.present_path(&folder.join(MARK));
        exists(&mark) && (mark.is_symlink() || !mark.is_dir())
    };
    is_git_dir_by_name(names, folder) || (!is_among_branches(names, folder) && has_mark())
}

pub(super) fn control_at(
    names: &Names,
    subject: &Subject,
    path: &Path,
    is_folder: bool,
) -> Option<Control> {
    let folder = path.parent()?;
    let control = match names.fold(path.file_name()?.as_ref()).to_str()? {
        ".git" => return (!is_folder).then_some(Control::Pointer),
        "git-rebase-todo" => {
            let is_used = names.is_named(folder, REBASE) || names.is_in_git_dir(path);
            return is_used.then_some(Control::Todo);
        }
        "hooks" => Control::Hooks,
        // A submodule may have such a name.
        _ if is_folder && !names.is_named(folder, ".git") => return None,
        "commondir" => Control::CommonDir,
        "config" | "config.worktree" => Control::Config,
        _ => return None,
    };
    is_git_dir(names, subject, folder).then_some(control)
}

fn open(path: &Path) -> Option<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .ok()
}

fn read(file: File) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    let size = file
        .take(MAX_CONTROL_BYTES)
        .read_to_end(&mut content)
        .ok()?;
    (size < MAX_CONTROL_BYTES as usize).then_some(content)
}

/// `None` if a descriptor or another name could still change the file after it has been judged.
fn read_sealed(path: &Path) -> Option<Vec<u8>> {
    open(path).filter(fs::is_sealed).and_then(read)
}

fn exec_lines(todo: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = todo.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    lines.filter(|line| line.starts_with(b"x") || line.starts_with(b"exec"))
}

impl Protection {
    /// The rules that hold for everything in a git folder, and for making one.
    pub(super) fn check_repository(
        &self,
        act: Act,
        subject: &Subject,
        actor: &mut impl Actor,
    ) -> Result<(), Denial> {
        let names = &self.names;
        let path = subject.path;
        let folded = names.fold(path);
        let own = names
            .spec
            .repository
            .iter()
            .find(|top| folded.starts_with(names.fold(top)));
        // Git itself tells people to remove a stale lock.
        let is_unlocking = matches!(act, Act::Remove) && path.extension() == Some("lock".as_ref());
        if let Some(top) = own
            && !is_unlocking
            && !names.is_taken_back(&names.spec.scan.workspace.join(".git"), true)
            && !actor.is_git()
        {
            return deny(top, DenialReason::NotGit);
        }
        match act {
            // It could stand for a folder whose files nobody judges.
            Act::CreateLink(text)
                if names.is_named(path, REBASE)
                    || (names.is_in_git_dir(path) && text != Path::new(LINK_TEST)) =>
            {
                deny(path, DenialReason::GitControl)
            }
            Act::CreateFile | Act::CreateFolder | Act::CreateLink(_) | Act::CreateOther => {
                self.check_new_git_dir(subject)
            }
            _ => Ok(()),
        }
    }

    /// If the new entry makes its folder a git folder, what is there already must be harmless.
    fn check_new_git_dir(&self, subject: &Subject) -> Result<(), Denial> {
        let folder = subject.path.parent().unwrap_or(subject.path);
        if subject.is_folder
            || !self.names.is_named(subject.path, MARK)
            || subject.is_carried(folder)
            || is_among_branches(&self.names, folder)
            || is_git_dir(&self.names, &Subject::on_disk(folder, true), folder)
        {
            return Ok(());
        }
        let is_harmless = |(name, control): (&str, Control)| {
            let path = folder.join(name);
            match control {
                _ if !exists(&path) => true,
                Control::Hooks => !path.is_symlink() && git::is_inert(&path),
                _ if path.is_dir() && !path.is_symlink() => true,
                _ => read_sealed(&path)
                    .is_some_and(|new| self.is_harmless(control, &path, &[], &new)),
            }
        };
        let controls = [
            ("config", Control::Config),
            ("config.worktree", Control::Config),
            ("commondir", Control::CommonDir),
            ("hooks", Control::Hooks),
        ];
        if controls.into_iter().all(is_harmless) {
            Ok(())
        } else {
            deny(subject.path, DenialReason::GitControl)
        }
    }

    pub(super) fn check_control(
        &self,
        act: Act,
        subject: &Subject,
        claim: &(Control, PathBuf),
    ) -> Result<Permission, Denial> {
        let (control, root) = (claim.0, &*claim.1);
        let path = subject.path;
        let repository = &self.names.spec.repository;
        let is_workspaces = repository
            .iter()
            .any(|top| top == root || Some(&**top) == root.parent());
        let is_sample =
            control == Control::Hooks && path.parent() == Some(root) && git::is_sample_hook(path);
        let permission = match (control, act) {
            (Control::Todo, Act::Remove) => Some(Permission::Granted),
            (_, Act::Remove) => (!is_workspaces).then_some(Permission::Granted),
            (Control::Hooks, Act::CreateFolder | Act::SetAttributes) if path == root => {
                Some(Permission::Granted)
            }
            (Control::Hooks, Act::CreateFile | Act::Write | Act::SetAttributes) => {
                is_sample.then_some(Permission::Granted)
            }
            (Control::Hooks, _) => None,
            (_, Act::SetAttributes) => Some(Permission::Granted),
            _ if is_workspaces || path != root => None,
            (Control::Config, Act::CreateFile) => Some(Permission::AsDraft(control)),
            (Control::Pointer, Act::CreateFile | Act::Write) => Some(Permission::AsDraft(control)),
            (Control::CommonDir, Act::CreateFile | Act::Write) => self
                .is_of_a_worktree(path)
                .then_some(Permission::AsDraft(control)),
            _ => None,
        };
        permission.map_or_else(|| deny(root, control.reason()), Ok)
    }

    /// For a control file that arrives from `old` by a rename.
    pub(super) fn check_moved_control(
        &self,
        act: Act,
        old: &Path,
        claim_before: Option<&(Control, PathBuf)>,
        after: &Subject,
        claim: &(Control, PathBuf),
    ) -> Result<(), Denial> {
        let (control, root) = (claim.0, &*claim.1);
        // A whole work tree may move with whatever its owner has set up.
        let work_tree = root.ancestors().nth(2).unwrap_or(root);
        let leads_elsewhere = matches!(control, Control::Pointer | Control::CommonDir);
        if claim_before.is_some() && !leads_elsewhere && after.is_carried(work_tree) {
            return Ok(());
        }
        if control == Control::Hooks {
            return self.check_control(act, after, claim).map(drop);
        }
        let current = open(after.path).and_then(read).unwrap_or_default();
        let is_harmless = matches!(act, Act::CreateFile)
            && after.path == root
            && read_sealed(old).is_some_and(|new| self.is_harmless(control, root, &current, &new));
        if is_harmless {
            Ok(())
        } else {
            deny(root, control.reason())
        }
    }

    /// Whether a draft may take the place of what is at `path`.
    pub fn check_content(
        &self,
        control: Control,
        path: &Path,
        content: &[u8],
    ) -> Result<(), Denial> {
        if self.is_harmless(control, path, &[], content) {
            Ok(())
        } else {
            deny(path, DenialReason::GitControl)
        }
    }

    fn is_harmless(&self, control: Control, path: &Path, old: &[u8], new: &[u8]) -> bool {
        match control {
            Control::Config => self.changes_only_inert_settings(path, old, new),
            Control::CommonDir => {
                Some(new) == control.fixed_content() && self.is_of_a_worktree(path)
            }
            Control::Pointer => self.points_to_a_judged_folder(path, new),
            Control::Todo => exec_lines(new).all(|line| exec_lines(old).any(|known| known == line)),
            Control::Hooks => false,
        }
    }

    fn changes_only_inert_settings(&self, config: &Path, old: &[u8], new: &[u8]) -> bool {
        let (Some(old), Some(new)) = (settings::parse(old), settings::parse(new)) else {
            return false;
        };
        let is_live = |setting: &&settings::Setting| {
            // The owner's next checkout would write there.
            let leaves_workspace = setting.is("core", "worktree") && {
                let tree = config
                    .with_file_name("")
                    .join(OsStr::from_bytes(&setting.value));
                !fs::real_path(&tree).starts_with(&self.names.spec.scan.workspace)
            };
            !setting.is_inert() || leaves_workspace
        };
        old.iter().filter(is_live).eq(new.iter().filter(is_live))
    }

    /// Whether `commondir` is in `GIT_DIR/worktrees/NAME`.
    fn is_of_a_worktree(&self, commondir: &Path) -> bool {
        let worktrees = commondir
            .ancestors()
            .nth(2)
            .filter(|folder| folder.ends_with("worktrees"));
        worktrees
            .and_then(Path::parent)
            .is_some_and(|common| is_git_dir_by_name(&self.names, common))
    }

    /// Only inside the `.git` of a folder above is no link on the way a command's.
    fn points_to_a_judged_folder(&self, pointer: &Path, content: &[u8]) -> bool {
        let Some(text) = content.strip_prefix(b"gitdir: ") else {
            return false;
        };
        let text = Path::new(OsStr::from_bytes(text.trim_ascii_end()));
        let mut after_climbing = text
            .components()
            .skip_while(|part| *part == Component::ParentDir);
        let scan = &self.names.spec.scan;
        let above = pointer
            .ancestors()
            .skip(2)
            .take_while(|above| above.starts_with(&scan.workspace));
        let tops: Vec<_> = above
            .map(|above| above.join(".git"))
            .chain(scan.outside_git_dir.clone())
            .collect();
        let target = normalize(&pointer.with_file_name("").join(text));
        !content.contains(&0)
            && after_climbing.all(|part| part != Component::ParentDir)
            && is_under_any(&target, &tops)
            && is_git_dir_by_name(&self.names, &target)
    }
}
