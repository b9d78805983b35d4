//! Reads git's own files, to learn what git would use. It never runs git.

mod index;
mod reading;
pub mod settings;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use gix_config::file::{Metadata, includes, init};
use gix_config::{File, Source};

pub use self::index::MAX_GITLINKS;
pub use self::reading::{ReadError, list};
use crate::sys::fs::real_path;
use crate::sys::user;

const MAX_POINTER_BYTES: u64 = 2 << 20;
const MAX_REFERENCED_FILES: usize = 256;

/// The entries of a git folder that tell git which settings and hooks to use.
pub const CONTROL_NAMES: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];

fn as_path(base: &Path, value: Vec<u8>) -> PathBuf {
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

    fn hash_bytes(&self) -> Result<usize, ReadError> {
        let format = last_value(
            &self.common_dir.join("config"),
            "extensions",
            "objectformat",
        )?;
        Ok(if format.as_deref() == Some(b"sha256") {
            32
        } else {
            20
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

/// The git folder of a linked worktree or a submodule, if it lies outside that workspace.
/// It must point back, or a `.git` file that a command wrote could claim any repository.
pub fn outside_git_dir(workspace: &Path) -> Result<Option<PathBuf>, ReadError> {
    let link = workspace.join(".git");
    let Some(git_dir) = pointer(&link)?.filter(|git_dir| !git_dir.starts_with(workspace)) else {
        return Ok(None);
    };
    Ok(match pointer(&git_dir.join("gitdir"))? {
        Some(back) => pointer(&git_dir.join("commondir"))?.filter(|_| back == link),
        None => (configured_work_tree(&git_dir)?.as_deref() == Some(workspace)).then_some(git_dir),
    })
}

pub fn global_configs() -> Vec<PathBuf> {
    let home = user::home().unwrap_or_default();
    let xdg =
        std::env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    vec![xdg.join("git/config"), home.join(".gitconfig")]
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
        } else if setting.is("include", "path") || setting.is("includeif", "path") {
            let included = as_path(folder, without_prefix(setting.value));
            if found.len() < MAX_REFERENCED_FILES && !found.contains(&included) {
                found.push(included.clone());
                referenced_by(&included, &work_tree, found)?;
            }
        }
    }
    Ok(())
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

/// Variables that give git the name and address that it would use in `workspace` on the host.
pub fn identity_variables(workspace: &Path) -> Vec<(OsString, OsString)> {
    let link = workspace.join(".git");
    let git_dir = outside_git_dir(workspace).ok().flatten().unwrap_or(link);
    let home = user::home();
    let interpolate = gix_config::path::interpolate::Context {
        home_dir: home.as_deref(),
        ..Default::default()
    };
    let conditions = includes::conditional::Context {
        git_dir: Some(&git_dir),
        branch_name: None,
    };
    let options = init::Options {
        includes: includes::Options::follow(interpolate, conditions),
        ..Default::default()
    };
    let files = global_configs()
        .into_iter()
        .chain([git_dir.join("config")])
        .filter(|file| file.is_file());
    let config = File::from_paths_metadata(
        files.map(|file| Metadata::from(Source::User).at(file)),
        options,
    );
    let config =
        config.inspect_err(|error| tracing::warn!("commands get no git identity: {error}"));
    let config = config.ok().flatten().unwrap_or_default();

    let mut variables: Vec<(OsString, OsString)> = Vec::new();
    let known = ["user.name", "user.email"]
        .into_iter()
        .filter_map(|key| Some((key, config.string(key)?)));
    for (index, (key, value)) in known.enumerate() {
        variables.push((format!("GIT_CONFIG_KEY_{index}").into(), key.into()));
        variables.push((
            format!("GIT_CONFIG_VALUE_{index}").into(),
            OsString::from_vec(value.into()),
        ));
    }
    variables.push((
        "GIT_CONFIG_COUNT".into(),
        (variables.len() / 2).to_string().into(),
    ));
    let overrides = [
        "GIT_AUTHOR_NAME",
        "GIT_AUTHOR_EMAIL",
        "GIT_COMMITTER_NAME",
        "GIT_COMMITTER_EMAIL",
    ];
    variables.extend(
        overrides
            .iter()
            .filter_map(|name| Some((name.into(), std::env::var_os(name)?))),
    );
    variables
}
