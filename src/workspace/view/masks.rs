//! Collects the paths to hide and to protect.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::sockets::HostSockets;
use super::{Additions, View, ViewInputs};
use crate::git;
use crate::host::system;
use crate::model::{Level, Profile};
use crate::sys::fs::{self, Stamp};
use crate::sys::user;
use crate::workspace::ViewError;
use crate::workspace::scan::{Finding, Scan};
use crate::workspace::secrets::{SecretKind, StandIn, Visibility};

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
pub(super) struct Masks {
    pub hidden: BTreeSet<PathBuf>,
    pub protected: BTreeSet<PathBuf>,
    /// Those that the scan does not follow.
    pub named: BTreeSet<PathBuf>,
    /// Paths to hide that do not exist.
    pub vacant_hidden: Vec<PathBuf>,
}

impl Masks {
    /// What cannot be looked at may be there, and a command may open the folder in its way.
    fn hide_folder_in_the_way(&mut self, path: &Path) {
        if path
            .symlink_metadata()
            .is_err_and(|error| !fs::is_out_of_reach(&error, path))
        {
            self.hidden
                .extend(fs::nearest_visible(path).map(Path::to_owned));
        }
    }
}

fn is_strictly_under_any(set: &BTreeSet<PathBuf>, path: &Path) -> bool {
    path.ancestors().skip(1).any(|above| set.contains(above))
}

impl View {
    pub(super) fn add_masks(
        &mut self,
        profile: &Profile,
        inputs: &ViewInputs,
        additions: Additions,
    ) -> Result<(), ViewError> {
        let mut masks = Masks::default();
        for (path, content) in additions.covers {
            self.mask_path(&path, Mask::Hide, &mut masks);
            let stand_in = StandIn {
                content,
                mode: 0o444,
                is_committed: false,
            };
            self.layout.stand_ins.insert(path, stand_in);
        }
        for path in &inputs.masks.hidden_paths {
            self.hide_named_secret(path, &mut masks);
        }
        for path in inputs.masks.private_paths.iter().chain(&additions.hidden) {
            self.mask_path(path, Mask::Hide, &mut masks);
        }
        let copies = inputs.scratch.map(|scratch| &scratch.read_only);
        for path in inputs.masks.protected_paths.iter().chain(copies) {
            self.mask_path(path, Mask::Protect, &mut masks);
        }
        if let Some(scan) = inputs.scan {
            self.mask_findings(scan, &mut masks);
            self.mask_secret_files(scan, &mut masks);
            self.mask_what_git_names(scan, &mut masks)?;
            mask_hard_links(scan, &mut masks)?;
        }
        if inputs.level == Level::Outer {
            let workspace = &inputs.masks.scan.workspace;
            masks.hidden.retain(|path| !path.starts_with(workspace));
            masks.protected.retain(|path| !path.starts_with(workspace));
        }
        self.mask_host_secrets(&mut masks)?;
        if inputs.level == Level::Namespaces && inputs.landlock_abi < ABI_WITH_SOCKETS {
            self.mask_sockets(inputs, &mut masks)?;
        }
        if self.is_supervised {
            self.layout.supervision = Some(self.supervision(profile, inputs, &masks)?);
        }
        self.keep_needed(masks)
    }

    /// A mask over a grant takes the whole grant away, and one inside another mask has nothing
    /// left to do.
    fn keep_needed(&mut self, masks: Masks) -> Result<(), ViewError> {
        let layout = &mut self.layout;
        layout
            .grants
            .retain(|grant| !is_strictly_under_any(&masks.hidden, &grant.path));
        let shows = |path: &&PathBuf| {
            layout.is_granted(path) && !is_strictly_under_any(&masks.hidden, path)
        };
        let is_open_to_writes = |path: &&PathBuf| {
            layout.is_writable(path)
                && !masks.hidden.contains(*path)
                && !is_strictly_under_any(&masks.protected, path)
        };
        let hidden = masks.hidden.iter().filter(shows).cloned().collect();
        let protected = masks
            .protected
            .iter()
            .filter(shows)
            .filter(is_open_to_writes)
            .cloned()
            .collect();
        layout.hidden = hidden;
        layout.protected = protected;
        let hidden = &layout.hidden;
        layout
            .stand_ins
            .retain(|path, _| hidden.binary_search(path).is_ok());
        if layout.masks().count() > MAX_MASKS {
            return Err(ViewError::TooManyMasks(MAX_MASKS));
        }
        if self.level == Level::Namespaces {
            let named = layout
                .mounted_masks()
                .filter(|path| masks.named.contains(*path));
            // A command in another cell can remove the mount point of a grant in a private folder.
            let grants = layout.grants.iter().map(|grant| &grant.path);
            let is_exposed = |path: &&PathBuf| {
                layout
                    .private_folders()
                    .any(|folder| path.starts_with(folder))
                    && !is_strictly_under_any(&masks.protected, path)
            };
            layout.recheck = named.chain(grants.filter(is_exposed)).cloned().collect();
        }
        Ok(())
    }

    /// Masks where `path` leads, and fixes each link on the way.
    fn mask_path(&mut self, path: &Path, mask: Mask, masks: &mut Masks) {
        self.depend_on(path, Stamp::identity);
        let trace = fs::trace(path);
        let is_writable = self.layout.is_writable(&trace.real);
        let matters = match mask {
            Mask::Hide => {
                self.layout.is_granted(&trace.real) || self.layout.holds_grant(&trace.real)
            }
            Mask::Protect | Mask::ProtectForGit => is_writable,
        };
        if trace.links.is_empty() && !matters {
            self.dependencies.pop();
            return;
        }
        masks.named.extend(trace.places().cloned());
        masks.protected.extend(trace.link_places().cloned());
        // A link to a folder above itself would put the whole workspace out of use.
        if trace
            .link_places()
            .next()
            .is_some_and(|link| link.starts_with(&trace.real))
        {
            return;
        }
        if !trace.exists && is_writable && trace.links.is_empty() {
            masks.hide_folder_in_the_way(&trace.real);
        }
        match mask {
            Mask::Hide if trace.exists => drop(masks.hidden.insert(trace.real)),
            Mask::Hide => masks.vacant_hidden.push(trace.real),
            _ if trace.exists => drop(masks.protected.insert(trace.real)),
            _ => self.vacant.push((trace.real, mask == Mask::ProtectForGit)),
        }
    }

    fn hide_named_secret(&mut self, path: &Path, masks: &mut Masks) {
        self.named_secrets
            .push((path.into(), Stamp::identity(path)));
        self.mask_path(path, Mask::Hide, masks);
    }

    fn mask_secret_files(&mut self, scan: &Scan, masks: &mut Masks) {
        for (path, file) in scan.secret_files.hidden() {
            match path.symlink_metadata() {
                Ok(metadata) if metadata.is_symlink() => {
                    self.mask_secret_link(path, file.kind, scan, masks)
                }
                Ok(_) => {
                    // What the owner lists stays a permission error.
                    if masks.hidden.insert(path.clone())
                        && let Visibility::StandIn(stand_in) = &file.visibility
                    {
                        self.layout.stand_ins.insert(path.clone(), stand_in.clone());
                    }
                }
                Err(_) => masks.hide_folder_in_the_way(path),
            }
        }
    }

    /// Its target is judged as if it had the link's name.
    fn mask_secret_link(&mut self, link: &Path, kind: SecretKind, scan: &Scan, masks: &mut Masks) {
        let files = &scan.secret_files;
        let target = fs::real_path(link);
        if files.by_path.contains_key(&target) {
            return self.depend_on(link, Stamp::identity);
        }
        if self.layout.is_granted(&target) && target.is_file() && !masks.hidden.contains(&target) {
            self.depend_on(link, Stamp::content);
            match files.secrets.visibility(&scan.spec, &target, kind) {
                Visibility::Open => return,
                Visibility::StandIn(stand_in) => {
                    drop(self.layout.stand_ins.insert(target, stand_in))
                }
                Visibility::Denied => {}
            }
        }
        self.mask_found_link(link, Mask::Hide, scan, masks);
    }

    fn mask_findings(&mut self, scan: &Scan, masks: &mut Masks) {
        for (path, finding) in scan.findings() {
            let mask = match finding {
                Finding::Hidden | Finding::Unlistable => Mask::Hide,
                Finding::Protected => Mask::Protect,
                Finding::GitControl => Mask::ProtectForGit,
                Finding::Socket => continue,
            };
            if mask != Mask::Hide {
                self.scanned.insert(path.clone());
            }
            match path.symlink_metadata() {
                Ok(metadata) if metadata.is_symlink() => {
                    self.mask_found_link(path, mask, scan, masks)
                }
                Ok(_) if mask == Mask::Hide => drop(masks.hidden.insert(path.clone())),
                Ok(_) => drop(masks.protected.insert(path.clone())),
                // It is gone, or in a folder that has been closed. The scan is about to hear of
                // either.
                Err(_) => masks.hide_folder_in_the_way(path),
            }
        }
    }

    /// A link that a command made must not take a program or a library from every other.
    fn mask_found_link(&mut self, link: &Path, mask: Mask, scan: &Scan, masks: &mut Masks) {
        let target = fs::real_path(link);
        if mask == Mask::Hide
            && !target.starts_with(&scan.spec.workspace)
            && system::is_shared_code(&target)
        {
            masks.protected.insert(link.into());
        } else if mask == Mask::Hide {
            self.hide_named_secret(link, masks);
        } else {
            self.mask_path(link, mask, masks);
        }
    }

    /// Included config files, `core.hooksPath`, and the scripts that hooks link to.
    fn mask_what_git_names(&mut self, scan: &Scan, masks: &mut Masks) -> Result<(), ViewError> {
        let workspace = &scan.spec.workspace;
        if !self.layout.is_writable(workspace) {
            return Ok(());
        }
        if let Some(error) = &scan.gitlinks.error {
            return Err(error.clone().into());
        }
        let controls = scan
            .findings()
            .filter(|(_, finding)| *finding == Finding::GitControl);
        let controls: Vec<_> = controls
            .map(|(path, _)| path)
            .filter(|path| !is_broken_fixture(path, scan))
            .collect();
        if controls.is_empty() {
            return Ok(());
        }
        let configs = || controls.iter().copied().filter(|path| git::is_config(path));
        let mut named = Vec::new();
        for config in git::global_configs() {
            git::referenced_by(&config, workspace, &mut named)?;
        }
        for config in configs() {
            let git_dir = config.parent().unwrap_or(config);
            if git_dir.parent() == Some(workspace)
                || Some(git_dir) == scan.spec.outside_git_dir.as_deref()
            {
                self.depend_on(config, Stamp::content);
            }
            let is_nested = git_dir.ends_with(".git") && git_dir.starts_with(workspace);
            let work_tree = git_dir.parent().filter(|_| is_nested).unwrap_or(workspace);
            git::referenced_by(config, work_tree, &mut named)?;
        }
        let is_protected = |path: &&PathBuf| scan.patterns.protects(path, path.is_dir(), true);
        for config in configs()
            .chain(named.iter().filter(is_protected))
            .map(|path| fs::real_path(path))
        {
            let identity = Stamp::identity(&config);
            if let Some(settings) =
                git::settings::read(&config)?.filter(|_| self.layout.is_writable(&config))
            {
                self.configs
                    .insert(config, (identity, settings.into_iter().collect()));
            }
        }
        let mut linked = Vec::new();
        for folder in controls
            .iter()
            .copied()
            .filter(|path| path.ends_with("hooks"))
            .chain(&named)
        {
            let hooks = git::list(folder)?.into_iter();
            linked.extend(hooks.filter(|hook| !git::is_sample_hook(hook) && hook.is_symlink()));
        }
        for path in named.iter().chain(&linked).filter(is_protected) {
            self.mask_path(path, Mask::ProtectForGit, masks);
        }
        Ok(())
    }

    fn mask_host_secrets(&mut self, masks: &mut Masks) -> Result<(), ViewError> {
        for state in user::state_dirs() {
            self.mask_path(&state, Mask::Hide, masks);
        }
        let secrets = system::secrets(|path| self.layout.is_granted(path));
        for secret in secrets.map_err(ViewError::searching("/etc"))? {
            self.hide_except_grants(secret.clone(), masks)?;
            masks.named.insert(secret);
        }
        for home in system::homes().map_err(ViewError::searching("/home"))? {
            if self.layout.is_granted(home) {
                self.depend_on(home, Stamp::content);
                self.hide_entries(home, system::is_dot_file, masks)?;
            }
        }
        Ok(())
    }

    fn mask_sockets(&mut self, inputs: &ViewInputs, masks: &mut Masks) -> Result<(), ViewError> {
        let sockets = HostSockets::read(&self.layout, &inputs.masks.scan.workspace)?;
        for path in sockets.files(&self.layout, inputs.scan) {
            self.hide_except_grants(path, masks)?;
        }
        self.host_sockets = Some(sockets);
        Ok(())
    }

    /// A built-in mask yields to a grant that names something at or below it.
    fn hide_except_grants(&self, path: PathBuf, masks: &mut Masks) -> Result<(), ViewError> {
        if path.is_symlink() {
            let trace = fs::trace(&path);
            if trace.exists && !path.starts_with(&trace.real) {
                self.hide_except_grants(trace.real, masks)?;
            }
            masks.protected.insert(path);
        } else if !self.leads_to_grant(&path) {
            masks.hidden.insert(path);
        } else if !self.named_grants.contains(&path) {
            self.hide_entries(&path, |entry| !entry.is_symlink(), masks)?;
        }
        Ok(())
    }

    /// Hides the whole folder if it cannot be listed.
    fn hide_entries(
        &self,
        folder: &Path,
        is_secret: fn(&Path) -> bool,
        masks: &mut Masks,
    ) -> Result<(), ViewError> {
        match fs::list(folder) {
            Ok(entries) => {
                let mut secrets = entries
                    .iter()
                    .map(|entry| entry.path())
                    .filter(|path| is_secret(path));
                secrets.try_for_each(|path| self.hide_except_grants(path, masks))
            }
            Err(error)
                if crate::sys::lacks_descriptors(&error)
                    || self.leads_to_required_grant(folder) =>
            {
                Err(ViewError::CannotSearch(folder.into(), error))
            }
            Err(_) => {
                masks.hidden.insert(folder.into());
                Ok(())
            }
        }
    }

    fn leads_to_grant(&self, path: &Path) -> bool {
        self.named_grants
            .iter()
            .any(|grant| grant.starts_with(path))
    }

    fn leads_to_required_grant(&self, path: &Path) -> bool {
        self.layout
            .grants
            .iter()
            .any(|grant| !grant.is_optional && grant.path.starts_with(path))
    }
}

/// Whether this is an invalid config in a folder that git never enters by itself. Projects that
/// test git keep such files.
fn is_broken_fixture(control: &Path, scan: &Scan) -> bool {
    let is_in_use = |git_dir: &Path| {
        git_dir.ends_with(".git")
            || Some(git_dir) == scan.spec.outside_git_dir.as_deref()
            || scan.gitlinks.git_dirs.contains(git_dir)
    };
    git::is_config(control)
        && control.parent() != Some(&scan.spec.workspace)
        && !control.ancestors().any(is_in_use)
        && matches!(
            git::settings::read(control),
            Err(git::ReadError::Invalid(_))
        )
}

/// A file with several names is masked under each of them.
fn mask_hard_links(scan: &Scan, masks: &mut Masks) -> Result<(), ViewError> {
    let folders = masks
        .hidden
        .iter()
        .filter(|path| path.starts_with(&scan.spec.workspace) && path.is_dir());
    let walk = |folder| {
        ignore::WalkBuilder::new(folder)
            .standard_filters(false)
            .build()
            .flatten()
    };
    let in_hidden_folders = folders
        .flat_map(walk)
        .take(MAX_MASKS)
        .map(ignore::DirEntry::into_path)
        .collect();
    for (set, held) in [
        (&mut masks.hidden, in_hidden_folders),
        (&mut masks.protected, Vec::new()),
    ] {
        let files = set
            .iter()
            .chain(&held)
            .filter_map(|path| path.symlink_metadata().ok());
        let linked = files.filter(|metadata| metadata.is_file() && metadata.nlink() > 1);
        let inodes: Vec<_> = linked
            .map(|metadata| (metadata.dev(), metadata.ino()))
            .collect();
        if !inodes.is_empty() {
            let mut names = scan.names_of(&inodes)?;
            names.retain(|name| {
                !set.contains(name) || !scan.secret_files.by_path.contains_key(name)
            });
            masks.named.extend(names.iter().cloned());
            set.extend(names);
        }
    }
    Ok(())
}
