//! Reads git's own files, to learn what git would use. It never runs git.

pub mod effective;
pub mod index;
mod objects;
pub mod owners_config;
mod provenance;
mod reading;
mod refs;
pub mod remotes;
pub mod settings;
mod staged;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

pub use self::index::MAX_GITLINKS;
pub use self::provenance::{Provenance, Version};
pub use self::reading::{ReadError, list};
pub use self::staged::Staged;
use crate::sys::fs::real_path;
use crate::sys::user;

/// In a git folder, these hold those of submodules and worktrees.
pub const NESTING_FOLDERS: [&str; 2] = ["modules", "worktrees"];
/// In a git folder, this lists other repositories' folders of objects.
pub const ALTERNATES: &str = "objects/info/alternates";
const MAX_ALTERNATES: usize = 16;
const MAX_POINTER_BYTES: u64 = 2 << 20;
const MAX_REFERENCED_FILES: usize = 256;

/// The entries of a git folder that tell git which settings and hooks to use.
pub const CONTROL_NAMES: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];

pub fn as_path(base: &Path, value: Vec<u8>) -> PathBuf {
    user::absolute(base, OsString::from_vec(value).as_ref())
}

/// `:(optional)` before a path tells git that the path need not exist.
fn without_prefix(value: Vec<u8>) -> Vec<u8> {
    value
        .strip_prefix(b":(optional)")
        .map_or(value.clone(), Vec::from)
}

/// Follows a one-line file such as `commondir`, or a `.git` that says `gitdir: PATH`.
fn pointer(file: &Path) -> Result<Option<PathBuf>, ReadError> {
    let Some(content) = reading::read(file, MAX_POINTER_BYTES)? else {
        return Ok(None);
    };
    let target = content
        .strip_prefix(b"gitdir:")
        .unwrap_or(&content)
        .trim_ascii();
    // Git takes no path of that length, so this is some other file.
    let folder = file
        .parent()
        .filter(|_| target.len() < libc::PATH_MAX as usize && !target.contains(&0));
    Ok(folder.map(|folder| real_path(&folder.join(OsString::from_vec(target.into())))))
}

fn last_value(config: &Path, section: &str, name: &str) -> Result<Option<Vec<u8>>, ReadError> {
    let mut settings = settings::read(config)?.unwrap_or_default().into_iter();
    Ok(settings
        .rfind(|setting| setting.is(section, name))
        .map(|setting| setting.value))
}

fn configured_work_tree(git_dir: &Path) -> Result<Option<PathBuf>, ReadError> {
    let value = last_value(&git_dir.join("config"), "core", "worktree")?;
    Ok(value.map(|value| real_path(&as_path(git_dir, value))))
}

pub fn is_config(path: &Path) -> bool {
    path.ends_with("config") || path.ends_with("config.worktree")
}

/// Where a work tree's repository is.
pub struct Repository {
    pub git_dir: PathBuf,
    /// Differs from `git_dir` only in a linked worktree.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The one that a `.git` folder or file stands for.
    pub fn at(dot_git: &Path) -> Result<Option<Self>, ReadError> {
        let git_dir = if dot_git.is_dir() {
            Some(real_path(dot_git))
        } else {
            pointer(dot_git)?
        };
        let Some(git_dir) = git_dir else {
            return Ok(None);
        };
        let common_dir = pointer(&git_dir.join("commondir"))?.unwrap_or_else(|| git_dir.clone());
        Ok(Some(Self {
            git_dir,
            common_dir,
        }))
    }

    /// The nearest one above `path` as far as `top`, after its work tree.
    pub fn around<'a>(top: &Path, path: &'a Path) -> Option<(&'a Path, Self)> {
        let mut folders = path.ancestors().skip(1);
        folders.find_map(|folder| {
            let repository = folder
                .starts_with(top)
                .then(|| Self::at(&folder.join(".git")));
            Some((folder, repository?.ok()??))
        })
    }

    fn hash_bytes(&self) -> Result<usize, ReadError> {
        Ok(self.hash()?.len_in_bytes())
    }

    fn hash(&self) -> Result<gix_hash::Kind, ReadError> {
        let format = last_value(
            &self.common_dir.join("config"),
            "extensions",
            "objectformat",
        )?;
        Ok(if format.as_deref() == Some(b"sha256") {
            gix_hash::Kind::Sha256
        } else {
            gix_hash::Kind::Sha1
        })
    }

    /// `folder` starts from the top of the work tree.
    pub fn tracks_files_in(&self, folder: &Path) -> Result<bool, ReadError> {
        let prefix = folder.join("").into_os_string().into_vec();
        index::has_prefix(&self.git_dir, self.hash_bytes()?, &prefix)
    }

    /// What a version of this repository's index stages, in a form to compare.
    pub fn staged(&self, index: &[u8]) -> Option<Vec<u8>> {
        index::staged(index, self.hash_bytes().ok()?)
    }

    /// The other repositories' folders of objects that it borrows from.
    pub fn alternates(&self) -> Result<Vec<PathBuf>, ReadError> {
        let mut found = Vec::new();
        let mut pending = vec![self.common_dir.join("objects")];
        while let Some(objects) = pending.pop().filter(|_| found.len() < MAX_ALTERNATES) {
            let listed = reading::read(&objects.join("info/alternates"), MAX_POINTER_BYTES)?;
            for line in listed.unwrap_or_default().split(|byte| *byte == b'\n') {
                let other = real_path(&objects.join(OsString::from_vec(line.trim_ascii().into())));
                if other != objects
                    && other.ends_with("objects")
                    && other.with_file_name("HEAD").is_file()
                {
                    pending.push(other.clone());
                    found.push(other);
                }
            }
        }
        Ok(found)
    }

    /// The `.git` files of its linked worktrees.
    pub fn linked_worktrees(&self) -> Result<Vec<PathBuf>, ReadError> {
        let mut found = Vec::new();
        for git_dir in list(&self.common_dir.join("worktrees"))? {
            if let Some(link) = pointer(&git_dir.join("gitdir"))?
                && pointer(&link).ok().flatten().as_ref() == Some(&git_dir)
            {
                found.push(link);
            }
        }
        Ok(found)
    }

    /// Whether `git init --separate-git-dir` made it for this work tree. It has no pointer back,
    /// but its index knows the files by their inodes.
    fn is_separate_from(&self, work_tree: &Path) -> Result<bool, ReadError> {
        let is_bare = last_value(&self.git_dir.join("config"), "core", "bare")?;
        Ok(is_bare.as_deref() == Some(b"false")
            && !self.git_dir.iter().any(|part| part == ".git")
            && configured_work_tree(&self.git_dir)?.is_none()
            && index::is_of(&self.git_dir, self.hash_bytes()?, work_tree)?)
    }

    /// The folders that the index records as other repositories.
    pub fn gitlinks(&self, work_tree: &Path) -> Result<Vec<PathBuf>, ReadError> {
        let names = index::gitlinks(&self.git_dir, self.hash_bytes()?)?;
        let work_tree = configured_work_tree(&self.git_dir)?.unwrap_or_else(|| work_tree.into());
        Ok(names
            .iter()
            .map(|name| real_path(&work_tree.join(name)))
            .collect())
    }
}

/// The workspace's git folder, if that lies outside it, as for a linked worktree or a submodule.
/// It must point back, or a `.git` file that a command wrote could claim any repository.
pub fn outside_git_dir(workspace: &Path) -> Result<Option<PathBuf>, ReadError> {
    let link = workspace.join(".git");
    let Some(git_dir) = pointer(&link)?.filter(|git_dir| !git_dir.starts_with(workspace)) else {
        return Ok(None);
    };
    Ok(match pointer(&git_dir.join("gitdir"))? {
        Some(back) => pointer(&git_dir.join("commondir"))?.filter(|_| back == link),
        None if configured_work_tree(&git_dir)?.as_deref() == Some(workspace) => Some(git_dir),
        None => {
            let common_dir = git_dir.clone();
            let repository = Repository {
                git_dir,
                common_dir,
            };
            repository
                .is_separate_from(workspace)?
                .then_some(repository.git_dir)
        }
    })
}

/// A file in the folder where git looks for the owner's own, such as `ignore`.
pub fn in_config_home(name: &str) -> PathBuf {
    let named = std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty());
    let usual = || user::home().unwrap_or_default().join(".config");
    named
        .map_or_else(usual, PathBuf::from)
        .join("git")
        .join(name)
}

pub fn global_configs() -> Vec<PathBuf> {
    match std::env::var_os("GIT_CONFIG_GLOBAL") {
        Some(named) => vec![named.into()],
        None => vec![
            in_config_home("config"),
            user::home().unwrap_or_default().join(".gitconfig"),
        ],
    }
}

/// Adds the files that `config` includes and the hooks folder that it names, whatever their
/// conditions.
pub fn referenced_by(
    config: &Path,
    work_tree: &Path,
    found: &mut Vec<PathBuf>,
) -> Result<(), ReadError> {
    let folder = config.parent().unwrap_or(config);
    let settings = settings::read(config)?.unwrap_or_default();
    let own_tree = settings
        .iter()
        .rfind(|setting| setting.is("core", "worktree"));
    let work_tree = own_tree.map_or_else(
        || work_tree.into(),
        |setting| as_path(folder, setting.value.clone()),
    );
    for setting in settings {
        if setting.is("core", "hookspath") && !setting.value.is_empty() {
            found.push(as_path(&work_tree, without_prefix(setting.value)));
        } else if setting.is_include() {
            let included = as_path(folder, without_prefix(setting.value));
            if found.len() < MAX_REFERENCED_FILES && !found.contains(&included) {
                found.push(included.clone());
                referenced_by(&included, &work_tree, found)?;
            }
        }
    }
    Ok(())
}

/// Whether the bytes of an index give this content to a file with the name that `path` has.
pub fn is_staged_in(index: &[u8], path: &Path, content: &[u8]) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    gix_hash::Kind::all().iter().any(|hash| {
        objects::blob_id(*hash, content)
            .is_some_and(|id| index::has_object(index, id.as_slice(), name))
    })
}

pub fn is_sample_hook(hook: &Path) -> bool {
    hook.extension().is_some_and(|ending| ending == "sample")
}

/// Whether git could use this control file, hooks folder or `.git` link without running anything of
/// a command's.
pub fn is_inert(path: &Path) -> bool {
    let metadata = match path.symlink_metadata() {
        Ok(metadata) => metadata,
        Err(error) => return crate::sys::fs::is_absent(&error),
    };
    let target = || pointer(path).ok().flatten();
    if metadata.is_dir() {
        let is_sample = |entry: std::fs::DirEntry| is_sample_hook(&entry.path());
        return path
            .read_dir()
            .is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_sample)));
    }
    let folder = path.parent().unwrap_or(path);
    match path.file_name().and_then(|name| name.to_str()) {
        _ if !metadata.is_file() => false,
        Some("commondir") => {
            let worktrees = folder
                .parent()
                .filter(|parent| parent.ends_with("worktrees"));
            worktrees
                .and_then(Path::parent)
                .is_some_and(|common| target().as_deref() == Some(common))
        }
        // Such a link may only lead into a real `.git`, whose own files are checked in their turn.
        Some(".git") => target().is_some_and(|git_dir| {
            let is_nested = git_dir
                .iter()
                .any(|part| part == "worktrees" || part == "modules");
            is_nested
                && ["commondir", "config.worktree"]
                    .iter()
                    .all(|name| is_inert(&git_dir.join(name)))
                && (git_dir.join("commondir").exists()
                    || ["config", "hooks"]
                        .iter()
                        .all(|name| is_inert(&git_dir.join(name))))
        }),
        _ => settings::all(path, settings::Setting::is_inert),
    }
}
