//! Turns a profile's grants into real paths.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Additions, View, ViewInputs};
use crate::host::{homes, system};
use crate::model::paths::Trace;
use crate::model::{Mode, Profile};
use crate::sys::fs::{self, Stamp};
use crate::sys::user;
use crate::workspace::{Access, Grant, ViewError};

const KERNEL_FOLDERS: [&str; 2] = ["/proc", "/dev/pts"];

/// Why a path is granted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GrantSource {
    System,
    Implied,
    Written,
}

/// A grant as the profile has it.
struct Wanted<'a> {
    path: &'a Path,
    access: Access,
    source: GrantSource,
}

fn is_to_be_made(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

/// Makes the folders that a view of this profile takes to exist.
pub fn create_missing_folders(profile: &Profile) -> Result<(), ViewError> {
    if profile.mode == Mode::Off {
        return Ok(());
    }
    // A folder inside it must not bring back a workspace that the owner removed.
    require_workspace(profile)?;
    for path in profile
        .write
        .iter()
        .filter(|path| is_to_be_made(path) && !path.exists())
    {
        if fs::trace(path)
            .link_leaving(&profile.writable_by_any)
            .is_none()
        {
            std::fs::create_dir_all(path)
                .map_err(|error| ViewError::CannotCreate(path.clone(), error))?;
        }
    }
    if let Some(Err(error)) = homes::folder_of(profile).map(|home| fs::create_private_dir(&home)) {
        tracing::debug!("caches go to /tmp, since no home folder can be made: {error}");
    }
    // Otherwise a command could make one, and write its own trust records.
    for state in user::state_dirs()
        .into_iter()
        .filter(|state| !state.exists())
    {
        let real = fs::real_path(&state);
        if profile
            .write_roots()
            .any(|root| real.starts_with(fs::real_path(root)))
        {
            fs::create_private_dir(&state)
                .map_err(|error| ViewError::CannotCreate(state, error))?;
        }
    }
    Ok(())
}

fn require_workspace(profile: &Profile) -> Result<(), ViewError> {
    match profile.workspace.metadata() {
        Err(error) if fs::is_absent(&error) => {
            Err(ViewError::WorkspaceGone(profile.workspace.clone()))
        }
        _ => Ok(()),
    }
}

/// A folder that holds one of `kept_free` stands for its other entries.
fn implied(profile: &Profile, additions: &Additions) -> Vec<PathBuf> {
    let around = |folder: &PathBuf| match additions
        .kept_free
        .iter()
        .any(|free| free.parent() == Some(folder))
    {
        false => vec![folder.clone()],
        true => {
            let entries = fs::list(folder)
                .unwrap_or_default()
                .into_iter()
                .map(|entry| entry.path());
            entries
                .filter(|entry| !additions.kept_free.contains(entry))
                .collect()
        }
    };
    profile
        .implied_read
        .iter()
        .chain(&additions.readable)
        .flat_map(around)
        .collect()
}

fn wanted<'a>(
    profile: &'a Profile,
    inputs: &'a ViewInputs,
    implied: &'a [PathBuf],
    moved_home: Option<&'a Path>,
) -> Vec<Wanted<'a>> {
    let in_workspace = if profile.workspace_writable {
        Access::Write
    } else {
        Access::Read
    };
    let mut wanted = Vec::new();
    let mut add = |path: &'a Path, access, source| {
        wanted.push(Wanted {
            path,
            access,
            source,
        })
    };
    add(&profile.workspace, in_workspace, GrantSource::Written);
    for folder in system::SYSTEM_FOLDERS {
        add(folder.as_ref(), Access::Read, GrantSource::System);
    }
    for path in implied {
        add(path, Access::Read, GrantSource::Implied);
    }
    for path in &profile.read {
        add(path, Access::Read, GrantSource::Written);
    }
    for path in &profile.write {
        add(path, Access::Write, GrantSource::Written);
    }
    if let Some(git_dir) = &inputs.masks.scan.outside_git_dir {
        add(git_dir, in_workspace, GrantSource::Implied);
    }
    if let Some(scratch) = inputs.scratch {
        add(&scratch.writable, Access::Write, GrantSource::System);
        add(&scratch.read_only, Access::Read, GrantSource::System);
    }
    if let Some(home) = moved_home {
        add(home, Access::Write, GrantSource::System);
    }
    if profile.has_host_network() {
        // Often a link into /run.
        add(
            "/etc/resolv.conf".as_ref(),
            Access::Read,
            GrantSource::Implied,
        );
    }
    wanted
}

impl View {
    pub(super) fn add_grants(
        &mut self,
        profile: &Profile,
        inputs: &ViewInputs,
        additions: &Additions,
    ) -> Result<(), ViewError> {
        require_workspace(profile)?;
        let mut grants = Vec::new();
        let implied = implied(profile, additions);
        let moved_home = self
            .home
            .as_ref()
            .filter(|_| self.layout.home.is_none())
            .map(|home| home.source.clone());
        for wanted in wanted(profile, inputs, &implied, moved_home.as_deref()) {
            match self.resolve(&wanted, &profile.writable_by_any)? {
                Some(trace) if trace.real.parent().is_none() => {
                    grants.extend(self.expand_root(wanted.access)?)
                }
                Some(trace) => {
                    self.layout.links.extend(trace.links);
                    let is_optional = wanted.source != GrantSource::Written;
                    grants.push(Grant {
                        path: trace.real,
                        access: wanted.access,
                        is_optional,
                    });
                }
                None => {}
            }
        }
        grants.sort_by(|a, b| a.path.cmp(&b.path).then(b.access.cmp(&a.access)));
        self.named_grants = grants.iter().map(|grant| grant.path.clone()).collect();
        for grant in grants {
            if self
                .layout
                .grant_of(&grant.path)
                .is_none_or(|outer| outer.access < grant.access)
            {
                self.layout.grants.push(grant);
            }
        }
        let mut links = std::mem::take(&mut self.layout.links);
        links.retain(|(place, _)| !self.layout.is_granted(place));
        links.sort();
        links.dedup();
        self.layout.links = links;
        Ok(())
    }

    /// A grant of everything still leaves the system's own programs as they are.
    fn expand_root(&mut self, access: Access) -> Result<Vec<Grant>, ViewError> {
        self.layout.has_root = true;
        let tops = system::top_level_folders().map_err(ViewError::searching("/"))?;
        let mut grants = Vec::new();
        for trace in tops
            .iter()
            .map(|top| fs::trace(top))
            .filter(|trace| trace.exists)
        {
            self.layout.links.extend(trace.links);
            let access = if system::is_system_path(&trace.real) {
                Access::Read
            } else {
                access
            };
            grants.push(Grant {
                path: trace.real,
                access,
                is_optional: true,
            });
        }
        Ok(grants)
    }

    /// `None` for a path that does not exist, or that was implied and cannot be trusted.
    fn resolve(
        &mut self,
        wanted: &Wanted,
        writable: &[PathBuf],
    ) -> Result<Option<Trace>, ViewError> {
        let Wanted {
            path,
            source,
            access,
        } = *wanted;
        if source == GrantSource::Written
            || (source == GrantSource::Implied && !system::is_system_path(path))
        {
            self.depend_on(path, Stamp::identity);
        }
        let trace = fs::trace(path);
        if let Some(folder) = KERNEL_FOLDERS
            .iter()
            .find(|folder| trace.real.starts_with(folder))
        {
            return Err(ViewError::KernelFolder(folder));
        }
        if trace.real == Path::new("/dev") {
            return Err(ViewError::AllDevices);
        }
        let will_exist = trace.exists || (access == Access::Write && is_to_be_made(path));
        match trace.link_leaving(writable) {
            Some(link) if source == GrantSource::Written => Err(ViewError::PlantedLink {
                grant: path.into(),
                link: link.clone(),
            }),
            Some(_) => Ok(None),
            None => Ok(will_exist.then_some(trace)),
        }
    }
}
