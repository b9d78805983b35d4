//! Collects the paths to hide and to protect.

use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::survey::{Finding, Survey};
use super::{Ground, View, host};
use crate::git;
use crate::paths::{self, Stamp, Trace};
use crate::sandbox::Level;

/// Each is a mount, and the kernel allows a namespace 100,000.
const MAX_MASKS: usize = 20_000;
/// From this ABI on, Landlock closes the host's Unix sockets.
const ABI_WITH_SOCKETS: u32 = 9;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mask {
    Hide,
    Protect,
    ProtectForGit,
}

#[derive(Default)]
struct Masks {
    hidden: BTreeSet<PathBuf>,
    protected: BTreeSet<PathBuf>,
    /// Those that the survey does not follow.
    named: BTreeSet<PathBuf>,
}

impl View {
    pub(super) fn add_masks(&mut self, ground: &Ground) -> Result<(), String> {
        let mut masks = Masks::default();
        for path in &ground.brief.hidden_paths {
            self.mask_path(path, Mask::Hide, &mut masks);
        }
        for path in &ground.brief.protected_paths {
            self.mask_path(path, Mask::Protect, &mut masks);
        }
        if let Some(survey) = ground.survey {
            self.mask_findings(survey, &mut masks);
            self.mask_what_git_names(survey, &mut masks);
            mask_hard_links(survey, &mut masks);
        }
        if ground.level == Level::Outer {
            let workspace = &ground.brief.subject.workspace;
            masks.hidden.retain(|path| !path.starts_with(workspace));
            masks.protected.retain(|path| !path.starts_with(workspace));
        }
        self.mask_host_secrets(ground, &mut masks)?;

        // A mask over a grant takes the whole grant away, and one inside another mask has nothing left to do.
        let is_under = |set: &BTreeSet<PathBuf>, path: &Path| path.ancestors().skip(1).any(|above| set.contains(above));
        self.layout.grants.retain(|grant| !is_under(&masks.hidden, &grant.path));
        let shows = |path: &&PathBuf| self.grant_of(path).is_some() && !is_under(&masks.hidden, path);
        let hidden: Vec<_> = masks.hidden.iter().filter(shows).cloned().collect();
        let is_needed = |path: &&PathBuf| {
            self.is_writable(path) && !masks.hidden.contains(*path) && !is_under(&masks.protected, path)
        };
        let protected: Vec<_> = masks.protected.iter().filter(shows).filter(is_needed).cloned().collect();
        if hidden.len() + protected.len() > MAX_MASKS {
            return Err(format!("over {MAX_MASKS} files match `hide` and `protect`; name their folders instead"));
        }
        if ground.level == Level::Namespaces {
            let named = hidden.iter().chain(&protected).filter(|path| masks.named.contains(*path));
            // A command in another cell can remove the mount point of a grant in the shared /tmp.
            let in_tmp = self.layout.grants.iter().map(|grant| &grant.path).filter(|path| path.starts_with("/tmp"));
            self.layout.recheck =
                named.chain(in_tmp.filter(|path| !is_under(&masks.protected, path))).cloned().collect();
        }
        (self.layout.hidden, self.layout.protected) = (hidden, protected);
        Ok(())
    }

    /// Masks where `path` leads, and fixes each link on the way.
    fn mask_path(&mut self, path: &Path, mask: Mask, masks: &mut Masks) {
        self.watch(path, false);
        let trace = Trace::of(path);
        let matters = |place: &PathBuf| match mask {
            Mask::Hide => {
                self.grant_of(place).is_some() || self.layout.grants.iter().any(|grant| grant.path.starts_with(place))
            }
            _ => self.is_writable(place),
        };
        if trace.links.is_empty() && !matters(&trace.real) {
            self.watched.pop();
            return;
        }
        masks.named.extend(trace.places().cloned());
        masks.protected.extend(trace.links.iter().map(|(place, _)| place.clone()));
        // A link to a folder above itself would put the whole workspace out of use.
        let loops_back = trace.links.first().is_some_and(|(place, _)| place.starts_with(&trace.real));
        match mask {
            _ if loops_back => {}
            Mask::Hide if trace.exists => drop(masks.hidden.insert(trace.real)),
            Mask::Hide => {}
            _ if trace.exists => drop(masks.protected.insert(trace.real)),
            _ => self.vacant.push((trace.real, mask == Mask::ProtectForGit)),
        }
    }

    fn mask_findings(&mut self, survey: &Survey, masks: &mut Masks) {
        for (path, finding) in survey.findings() {
            let (mask, set) = match finding {
                Finding::Hidden | Finding::Unlistable => (Mask::Hide, &mut masks.hidden),
                Finding::Protected => (Mask::Protect, &mut masks.protected),
                Finding::GitControl => (Mask::ProtectForGit, &mut masks.protected),
                Finding::Socket => continue,
            };
            if path.ends_with(".git/commondir") {
                // Git never makes one there, so a command did, and its server was killed before it could settle.
                self.vacant.push((path.clone(), true));
            } else if mask != Mask::Hide {
                self.surveyed.insert(path.clone());
            }
            let would_hide_the_system = || {
                let target = Trace::of(path).real;
                mask == Mask::Hide && !target.starts_with(&survey.subject.workspace) && host::is_shared_code(&target)
            };
            match path.symlink_metadata() {
                // A link that a command made must not take a program or a library from every other.
                Ok(metadata) if metadata.is_symlink() && would_hide_the_system() => {
                    masks.protected.insert(path.clone());
                }
                Ok(metadata) if metadata.is_symlink() => self.mask_path(path, mask, masks),
                Ok(_) => drop(set.insert(path.clone())),
                // It is gone, or in a folder that has been closed. The survey is about to hear of either.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(_) => {
                    masks.hidden.extend(path.ancestors().find(|above| above.symlink_metadata().is_ok()).map(Into::into))
                }
            }
        }
    }

    /// Included config files, `core.hooksPath`, and the scripts that hooks link to.
    fn mask_what_git_names(&mut self, survey: &Survey, masks: &mut Masks) {
        let workspace = &survey.subject.workspace;
        let controls: Vec<_> =
            survey.findings().filter(|(_, found)| *found == Finding::GitControl).map(|(p, _)| p).collect();
        if controls.is_empty() || !self.is_writable(workspace) {
            return;
        }
        let mut named = Vec::new();
        git::global_configs().iter().for_each(|config| git::referenced_by(config, workspace, &mut named));
        for config in controls.iter().filter(|path| git::is_config(path)) {
            let git_dir = config.parent().unwrap_or(config);
            let is_nested = git_dir.ends_with(".git") && git_dir.starts_with(workspace);
            if git_dir.parent() == Some(workspace) || Some(git_dir) == survey.subject.outside_git_dir.as_deref() {
                self.watch(config, true);
            }
            git::referenced_by(config, git_dir.parent().filter(|_| is_nested).unwrap_or(workspace), &mut named);
        }
        let is_protected = |path: &&PathBuf| survey.patterns.protects(path, path.is_dir(), true);
        let own = controls.iter().copied().filter(|path| git::is_config(path));
        for config in own.chain(named.iter().filter(is_protected)).map(|path| Trace::of(path).real) {
            let identity = Stamp::identity(&config);
            if let Some(settings) = git::settings::read(&config).filter(|_| self.is_writable(&config)) {
                self.configs.insert(config, (identity, settings.into_iter().collect()));
            }
        }
        let hook_folders = controls.iter().copied().filter(|path| path.ends_with("hooks")).chain(&named);
        let hooks = hook_folders.flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
        let links = hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink())).map(|hook| hook.path());
        let linked: Vec<_> = links.filter(|hook| !git::is_sample_hook(hook)).collect();
        for path in named.iter().chain(&linked).filter(is_protected) {
            self.mask_path(path, Mask::ProtectForGit, masks);
        }
    }

    fn mask_host_secrets(&mut self, ground: &Ground, masks: &mut Masks) -> Result<(), String> {
        if let Some(state) = paths::state_dir() {
            if self.is_writable(&Trace::of(&state).real) {
                // Otherwise a command could make it, and write its own trust records.
                paths::create_private_dir(&state)
                    .map_err(|error| format!("{} cannot be created: {error}", state.display()))?;
            }
            self.mask_path(&state, Mask::Hide, masks);
        }
        for secret in host::secrets(|path| self.grant_of(path).is_some()) {
            self.hide_except_grants(secret.clone(), masks);
            masks.named.insert(secret);
        }
        for home in host::homes().iter().filter(|home| self.grant_of(home).is_some()).collect::<Vec<_>>() {
            self.watch(home, true);
            let entries = home.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            entries.filter(|path| host::is_dot_file(path)).for_each(|path| self.hide_except_grants(path, masks));
        }
        if ground.level == Level::Namespaces && ground.landlock_abi < ABI_WITH_SOCKETS {
            let bound = host::bound_sockets();
            let surveyed = ground.survey.iter().flat_map(|survey| &survey.found).map(|(path, _)| path);
            let by_name = surveyed.filter(|path| bound.iter().any(|socket| socket.file_name() == path.file_name()));
            let by_path = bound.iter().filter(|socket| socket.is_absolute());
            let sockets =
                by_name.chain(by_path).filter(|path| path.metadata().is_ok_and(|m| m.file_type().is_socket()));
            sockets.for_each(|socket| self.hide_except_grants(Trace::of(socket).real, masks));
        }
        Ok(())
    }

    /// A built-in mask yields to a grant that names something at or below it.
    fn hide_except_grants(&self, path: PathBuf, masks: &mut Masks) {
        if path.is_symlink() {
            let trace = Trace::of(&path);
            if trace.exists && !path.starts_with(&trace.real) {
                self.hide_except_grants(trace.real, masks);
            }
            masks.protected.insert(path);
        } else if !self.named_grants.iter().any(|grant| grant.starts_with(&path)) {
            masks.hidden.insert(path);
        } else if !self.named_grants.contains(&path) {
            for entry in path.read_dir().into_iter().flatten().flatten().filter(|entry| !entry.path().is_symlink()) {
                self.hide_except_grants(entry.path(), masks);
            }
        }
    }
}

/// A file with several names is masked under each of them.
fn mask_hard_links(survey: &Survey, masks: &mut Masks) {
    let folders = masks.hidden.iter().filter(|path| path.starts_with(&survey.subject.workspace) && path.is_dir());
    let walk = |folder| ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten();
    let held = folders.flat_map(walk).take(MAX_MASKS).map(ignore::DirEntry::into_path).collect();
    for (set, held) in [(&mut masks.hidden, held), (&mut masks.protected, Vec::new())] {
        let files = set.iter().chain(&held).filter_map(|path| path.symlink_metadata().ok());
        let linked = files.filter(|metadata| metadata.is_file() && metadata.nlink() > 1);
        let inodes: Vec<_> = linked.map(|metadata| (metadata.dev(), metadata.ino())).collect();
        if !inodes.is_empty() {
            let names = survey.names_of(&inodes);
            masks.named.extend(names.iter().cloned());
            set.extend(names);
        }
    }
}
