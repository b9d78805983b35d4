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
pub use self::reading::missed_reads;
use crate::paths::{self, Trace};

/// The entries of a git folder that tell git which settings and hooks to use.
pub const CONTROL_NAMES: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];

fn as_path(base: &Path, value: Vec<u8>) -> PathBuf {
    paths::absolute(base, OsString::from_vec(value).as_ref())
}

/// Follows a one-line file such as `commondir`, or a `.git` that says `gitdir: PATH`.
fn pointer(file: &Path) -> Option<PathBuf> {
    let content = reading::read(file, 1 << 21)?;
    let target = content.strip_prefix(b"gitdir:").unwrap_or(&content).trim_ascii();
    Some(Trace::of(&file.parent()?.join(OsString::from_vec(target.into()))).real)
}

fn last_value(config: &Path, section: &str, name: &str) -> Option<Vec<u8>> {
    Some(settings::read(config)?.into_iter().rfind(|setting| setting.is(section, name))?.value)
}

fn configured_work_tree(git_dir: &Path) -> Option<PathBuf> {
    Some(Trace::of(&as_path(git_dir, last_value(&git_dir.join("config"), "core", "worktree")?)).real)
}

pub fn is_config(path: &Path) -> bool {
    path.ends_with("config") || path.ends_with("config.worktree")
}

/// The git folder that a `.git` stands for, and its common folder, which differs only in a linked worktree.
pub fn folders_of(dot_git: &Path) -> Option<[PathBuf; 2]> {
    let git_dir = if dot_git.is_dir() { Trace::of(dot_git).real } else { pointer(dot_git)? };
    let common = pointer(&git_dir.join("commondir")).unwrap_or_else(|| git_dir.clone());
    Some([git_dir, common])
}

/// The folders that the index of `git_dir` records as other repositories.
pub fn gitlinks(git_dir: &Path, common: &Path, work_tree: &Path) -> Vec<PathBuf> {
    let format = last_value(&common.join("config"), "extensions", "objectformat");
    let names = index::gitlinks(git_dir, if format.as_deref() == Some(b"sha256") { 32 } else { 20 });
    let work_tree = configured_work_tree(git_dir).unwrap_or_else(|| work_tree.into());
    names.iter().map(|name| Trace::of(&work_tree.join(name)).real).collect()
}

/// The git folder of a linked worktree or a submodule, if it lies outside that workspace.
/// It must point back, or a `.git` file that a command wrote could claim any repository.
pub fn outside_git_dir(workspace: &Path) -> Option<PathBuf> {
    let link = workspace.join(".git");
    let git_dir = pointer(&link).filter(|git_dir| !git_dir.starts_with(workspace))?;
    match pointer(&git_dir.join("gitdir")) {
        Some(back) => pointer(&git_dir.join("commondir")).filter(|_| back == link),
        None => (configured_work_tree(&git_dir)? == workspace).then_some(git_dir),
    }
}

pub fn global_configs() -> Vec<PathBuf> {
    let home = paths::home().unwrap_or_default();
    let xdg = std::env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    vec![xdg.join("git/config"), home.join(".gitconfig")]
}

/// Adds the files that `config` includes and the hooks folder that it names, whatever their conditions.
pub fn referenced_by(config: &Path, work_tree: &Path, found: &mut Vec<PathBuf>) {
    let folder = config.parent().unwrap_or(config);
    let settings = settings::read(config).unwrap_or_default();
    let own_tree = settings.iter().rfind(|setting| setting.is("core", "worktree"));
    let work_tree = own_tree.map_or_else(|| work_tree.into(), |setting| as_path(folder, setting.value.clone()));
    for setting in settings {
        if setting.is("core", "hookspath") && !setting.value.is_empty() {
            found.push(as_path(&work_tree, setting.value));
        } else if setting.is("include", "path") || setting.is("includeif", "path") {
            let included = as_path(folder, setting.value);
            if found.len() < 256 && !found.contains(&included) {
                found.push(included.clone());
                referenced_by(&included, &work_tree, found);
            }
        }
    }
}

pub fn is_sample_hook(hook: &Path) -> bool {
    hook.extension().is_some_and(|ending| ending == "sample")
}

/// Whether git could use this control file, hooks folder or `.git` link without running anything of a command's.
pub fn is_inert(path: &Path) -> bool {
    let Ok(metadata) = path.symlink_metadata() else { return true };
    if metadata.is_dir() {
        let is_sample = |entry: std::fs::DirEntry| is_sample_hook(&entry.path());
        return path.read_dir().is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_sample)));
    }
    let folder = path.parent().unwrap_or(path);
    match path.file_name().and_then(|name| name.to_str()) {
        _ if !metadata.is_file() => false,
        Some("commondir") => {
            let worktrees = folder.parent().filter(|parent| parent.ends_with("worktrees"));
            worktrees.and_then(Path::parent).is_some_and(|common| pointer(path).as_deref() == Some(common))
        }
        // Such a link may only lead into a real `.git`, whose own files are checked in their turn.
        Some(".git") => pointer(path).is_some_and(|git_dir| {
            let is_nested = git_dir.iter().any(|part| part == "worktrees" || part == "modules");
            is_nested
                && ["commondir", "config.worktree"].iter().all(|name| is_inert(&git_dir.join(name)))
                && (git_dir.join("commondir").exists()
                    || ["config", "hooks"].iter().all(|name| is_inert(&git_dir.join(name))))
        }),
        _ => settings::read(path).is_some_and(|all| all.iter().all(settings::Setting::is_inert)),
    }
}

/// Variables that give git the name and address that it would use in `workspace` on the host.
pub fn identity_variables(workspace: &Path) -> Vec<(OsString, OsString)> {
    let link = workspace.join(".git");
    let git_dir = outside_git_dir(workspace).unwrap_or(link);
    let home = paths::home();
    let interpolate = gix_config::path::interpolate::Context { home_dir: home.as_deref(), ..Default::default() };
    let conditions = includes::conditional::Context { git_dir: Some(&git_dir), branch_name: None };
    let options = init::Options { includes: includes::Options::follow(interpolate, conditions), ..Default::default() };
    let files = global_configs().into_iter().chain([git_dir.join("config")]).filter(|file| file.is_file());
    let config = File::from_paths_metadata(files.map(|file| Metadata::from(Source::User).at(file)), options);
    let config = config.ok().flatten().unwrap_or_default();

    let mut variables: Vec<(OsString, OsString)> = Vec::new();
    let known = ["user.name", "user.email"].into_iter().filter_map(|key| Some((key, config.string(key)?)));
    for (index, (key, value)) in known.enumerate() {
        variables.push((format!("GIT_CONFIG_KEY_{index}").into(), key.into()));
        variables.push((format!("GIT_CONFIG_VALUE_{index}").into(), OsString::from_vec(value.into())));
    }
    variables.push(("GIT_CONFIG_COUNT".into(), (variables.len() / 2).to_string().into()));
    let overrides = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
    variables.extend(overrides.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?))));
    variables
}
