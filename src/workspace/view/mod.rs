//! Lays a profile over the disk as it is now, and knows when the result has stopped being true.
//!
//! Making a view changes nothing on the disk.

mod additions;
mod appearances;
mod carve;
mod coverage;
mod git_settings;
mod grants;
mod home;
mod masks;
mod sockets;
mod supervision;
mod surroundings;
mod toolchains;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use self::additions::Additions;
pub use self::additions::Variables;
pub use self::coverage::{Coverage, Uncovered};
pub use self::git_settings::{BROKER_ARGUMENT, GitVariables};
pub use self::grants::create_missing_folders;
pub use self::home::HomeFolder;
use self::sockets::HostSockets;
pub use self::supervision::ABI_WITH_MOVES;
use super::patterns::MaskList;
use super::{Layout, Scan, ScanSpec, ViewError};
use crate::git::settings::Setting;
use crate::model::{Level, Profile};
use crate::sys::fs::{self, Stamp};

/// A profile's patterns, read against its workspace.
#[derive(Debug)]
pub struct MaskSpec {
    pub scan: ScanSpec,
    hidden_paths: Vec<PathBuf>,
    /// The server's own files.
    private_paths: Vec<PathBuf>,
    protected_paths: Vec<PathBuf>,
}

impl MaskSpec {
    pub fn of(profile: &Profile) -> Result<Self, ViewError> {
        let workspace = fs::real_path(&profile.workspace);
        let granted: Vec<_> = profile
            .read
            .iter()
            .chain(&profile.write)
            .chain([&profile.workspace])
            .cloned()
            .collect();
        let hide = MaskList::of(&profile.hide, &workspace, &granted)?;
        let protect = MaskList::of(&profile.protect, &workspace, &granted)?;
        let outside_git_dir = crate::git::outside_git_dir(&workspace)?;
        Ok(Self {
            scan: ScanSpec {
                ignores_case: fs::ignores_case(&workspace),
                workspace,
                outside_git_dir,
                hide: hide.patterns,
                protect: protect.patterns,
                reveal: profile.reveal.clone(),
            },
            hidden_paths: hide.paths,
            private_paths: profile.hidden_paths.clone(),
            protected_paths: [&protect.paths[..], &profile.protected_paths].concat(),
        })
    }
}

/// The server's private folders, on a host without namespaces.
#[derive(Clone, Debug)]
pub struct Scratch {
    /// Stands in for `/tmp`.
    pub writable: PathBuf,
    /// For a layout's `files`.
    pub read_only: PathBuf,
}

/// What a view depends on besides the profile.
pub struct ViewInputs<'a> {
    pub level: Level,
    pub is_supervised: bool,
    pub masks: &'a MaskSpec,
    pub scan: Option<&'a Scan>,
    pub scratch: Option<&'a Scratch>,
    pub landlock_abi: u32,
    /// The certificate of the proxy's own authority, if the profile has a credential.
    pub authority: Option<&'a [u8]>,
}

/// A path that the scan does not follow, and its state when the view was made.
#[derive(Debug)]
struct Dependency {
    path: PathBuf,
    /// `Stamp::identity` or `Stamp::content`.
    stamp_of: fn(&Path) -> Option<Stamp>,
    stamp: Option<Stamp>,
}

#[derive(Debug)]
pub struct View {
    pub level: Level,
    pub is_supervised: bool,
    pub layout: Layout,
    pub git_variables: Option<GitVariables>,
    pub variables: Variables,
    pub home: Option<HomeFolder>,
    generation: u64,
    dependencies: Vec<Dependency>,
    /// Only where they have to be masked.
    host_sockets: Option<HostSockets>,
    /// Every grant, including those that lie inside another.
    named_grants: Vec<PathBuf>,
    /// Paths to hide that the scan does not follow, each with the file that was there.
    named_secrets: Vec<(PathBuf, Option<Stamp>)>,
    /// The scan's protected findings.
    scanned: BTreeSet<PathBuf>,
    /// Each protected git config, with its identity and its settings.
    configs: BTreeMap<PathBuf, (Option<Stamp>, HashSet<Setting>)>,
    /// Protected places that did not exist, free of links, and whether git would use each.
    vacant: Vec<(PathBuf, bool)>,
}

/// What a cell with namespaces would be given for this profile now.
pub fn preview(profile: &Profile, landlock_abi: u32) -> Result<Layout, ViewError> {
    let masks = MaskSpec::of(profile)?;
    let mut scan = Scan::new(masks.scan.clone(), Default::default())?;
    scan.catch_up();
    let inputs = ViewInputs {
        level: Level::Namespaces,
        is_supervised: profile.wants_supervisor,
        masks: &masks,
        scan: Some(&scan),
        scratch: None,
        authority: None,
        landlock_abi,
    };
    Ok(View::new(profile, &inputs)?.layout)
}

impl View {
    pub fn new(profile: &Profile, inputs: &ViewInputs) -> Result<Self, ViewError> {
        let mut view = Self::fixed(inputs.level, Layout::default());
        view.generation = inputs.scan.map_or(0, |scan| scan.generation);
        view.is_supervised = inputs.is_supervised;
        if inputs.level != Level::Off {
            let git = view.plan_git(profile, inputs)?;
            let mut additions = Additions::default();
            additions
                .readable
                .extend(git.iter().flat_map(|git| git.readable.clone()));
            view.plan_home(profile, inputs);
            view.plan_toolchains(profile, &mut additions);
            view.plan_surroundings(profile, inputs, &mut additions);
            view.add_grants(profile, inputs, &additions)?;
            view.add_other_names(profile);
            view.place_files(&mut additions, profile, inputs);
            view.add_masks(profile, inputs, additions)?;
            if let Some(git) = git {
                view.add_git_settings(git, profile, inputs);
            }
            view.settle_home(inputs);
        }
        if inputs.level.is_landlock_only() {
            view.add_bare_grants();
        }
        Ok(view)
    }

    /// A view that depends on nothing.
    pub fn fixed(level: Level, layout: Layout) -> Self {
        Self {
            level,
            is_supervised: false,
            layout,
            git_variables: None,
            variables: Variables::default(),
            home: None,
            generation: 0,
            dependencies: Vec::new(),
            host_sockets: None,
            named_grants: Vec::new(),
            named_secrets: Vec::new(),
            scanned: BTreeSet::new(),
            configs: BTreeMap::new(),
            vacant: Vec::new(),
        }
    }

    pub fn is_current(&self, level: Level, scan: Option<&Scan>) -> bool {
        level == self.level
            && scan.is_none_or(|scan| scan.generation == self.generation)
            && self
                .dependencies
                .iter()
                .all(|each| (each.stamp_of)(&each.path) == each.stamp)
            && self
                .host_sockets
                .as_ref()
                .is_none_or(|sockets| sockets.is_current(&self.layout))
    }

    /// The folders in which the owner may save a secret that the scan does not follow.
    pub fn folders_of_named_secrets(&self) -> impl Iterator<Item = PathBuf> {
        let paths = self.named_secrets.iter();
        paths.filter_map(|(path, _)| Some(fs::real_path(path).parent()?.into()))
    }

    /// Call it before looking at the path, so that a change in between is noticed.
    fn depend_on(&mut self, path: &Path, stamp_of: fn(&Path) -> Option<Stamp>) {
        self.dependencies.push(Dependency {
            path: path.into(),
            stamp_of,
            stamp: stamp_of(path),
        });
    }
}
