//! Lays a profile over the disk as it is now, and knows when the result has stopped being true.
//!
//! Making a view changes nothing on the disk.

mod appearances;
mod carve;
mod grants;
mod masks;
mod sockets;
mod supervision;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

pub use self::grants::create_missing_folders;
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
            },
            hidden_paths: [&hide.paths[..], &profile.hidden_paths].concat(),
            protected_paths: [&protect.paths[..], &profile.protected_paths].concat(),
        })
    }
}

/// What a view depends on besides the profile.
pub struct ViewInputs<'a> {
    pub level: Level,
    pub is_supervised: bool,
    pub masks: &'a MaskSpec,
    pub scan: Option<&'a Scan>,
    /// The private temporary folder of a host without namespaces.
    pub scratch: Option<&'a Path>,
    pub landlock_abi: u32,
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
    generation: u64,
    dependencies: Vec<Dependency>,
    /// Only where they have to be masked.
    host_sockets: Option<HostSockets>,
    /// Every grant, including those that lie inside another.
    named_grants: Vec<PathBuf>,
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
    let mut scan = Scan::new(masks.scan.clone())?;
    scan.catch_up();
    let inputs = ViewInputs {
        level: Level::Namespaces,
        is_supervised: profile.wants_supervisor,
        masks: &masks,
        scan: Some(&scan),
        scratch: None,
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
            view.add_grants(profile, inputs)?;
            view.add_masks(profile, inputs)?;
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
            generation: 0,
            dependencies: Vec::new(),
            host_sockets: None,
            named_grants: Vec::new(),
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

    /// Call it before looking at the path, so that a change in between is noticed.
    fn depend_on(&mut self, path: &Path, stamp_of: fn(&Path) -> Option<Stamp>) {
        self.dependencies.push(Dependency {
            path: path.into(),
            stamp_of,
            stamp: stamp_of(path),
        });
    }
}
