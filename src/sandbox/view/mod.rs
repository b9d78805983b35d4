//! Lays a profile over the disk as it is now, and knows when the result has stopped being true.

mod aftermath;
mod carve;
mod gitlinks;
mod grants;
mod host;
mod masks;
mod patterns;
mod survey;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

pub use self::host::is_system_path;
use self::patterns::Split;
pub use self::patterns::{check_pattern, is_secret_file_name};
pub use self::survey::{Backlog, Subject, Survey};
use super::wire::{Access, Grant, Layout};
use super::{Level, Profile};
use crate::git::settings::Setting;
use crate::paths::{Stamp, Trace};

/// A profile's patterns, read against its workspace.
#[derive(Debug)]
pub struct Brief {
    pub subject: Subject,
    hidden_paths: Vec<PathBuf>,
    protected_paths: Vec<PathBuf>,
}

impl Brief {
    pub fn of(profile: &Profile) -> Result<Self, String> {
        let workspace = Trace::of(&profile.workspace).real;
        let granted: Vec<_> = profile.read.iter().chain(&profile.write).chain([&profile.workspace]).cloned().collect();
        let hide = Split::of(&profile.hide, &workspace, &granted)?;
        let protect = Split::of(&profile.protect, &workspace, &granted)?;
        let outside_git_dir = crate::git::outside_git_dir(&workspace);
        Ok(Self {
            subject: Subject { workspace, outside_git_dir, hide: hide.patterns, protect: protect.patterns },
            hidden_paths: [&hide.paths[..], &profile.hidden_paths].concat(),
            protected_paths: [&protect.paths[..], &profile.protected_paths].concat(),
        })
    }
}

/// A path outside the survey's care, and its state when the view was made.
#[derive(Debug)]
struct Watched {
    path: PathBuf,
    by_content: bool,
    stamp: Option<Stamp>,
}

impl Watched {
    fn now(path: &Path, by_content: bool) -> Option<Stamp> {
        if by_content { Stamp::content(path) } else { Stamp::identity(path) }
    }
}

#[derive(Debug)]
pub struct View {
    pub level: Level,
    pub layout: Layout,
    generation: u64,
    watched: Vec<Watched>,
    /// Every grant, including those that lie inside another.
    named_grants: Vec<PathBuf>,
    /// The survey's protected findings.
    surveyed: BTreeSet<PathBuf>,
    /// Each protected git config, with its identity and its settings.
    configs: BTreeMap<PathBuf, (Option<Stamp>, HashSet<Setting>)>,
    /// Protected places that did not exist, free of links, and whether git would use each.
    vacant: Vec<(PathBuf, bool)>,
}

/// What a view depends on besides the profile.
pub struct Ground<'a> {
    pub level: Level,
    pub brief: &'a Brief,
    pub survey: Option<&'a Survey>,
    /// The private temporary folder of a host without namespaces.
    pub scratch: Option<&'a Path>,
    pub landlock_abi: u32,
}

/// What a cell with namespaces would be given for this profile now.
pub fn preview(profile: &Profile) -> Result<Layout, String> {
    let brief = Brief::of(profile)?;
    let mut survey = Survey::new(brief.subject.clone())?;
    survey.catch_up();
    let ground = Ground {
        level: Level::Namespaces,
        brief: &brief,
        survey: Some(&survey),
        scratch: None,
        landlock_abi: super::landlock_abi(),
    };
    Ok(View::build(profile, &ground)?.layout)
}

impl View {
    pub fn build(profile: &Profile, ground: &Ground) -> Result<Self, String> {
        let mut view = Self {
            level: ground.level,
            layout: Layout::default(),
            generation: ground.survey.map_or(0, |survey| survey.generation),
            watched: Vec::new(),
            named_grants: Vec::new(),
            surveyed: BTreeSet::new(),
            configs: BTreeMap::new(),
            vacant: Vec::new(),
        };
        let missed_before = crate::git::missed_reads();
        if ground.level != Level::Off {
            view.add_grants(profile, ground)?;
            view.add_masks(ground)?;
        }
        if crate::git::missed_reads() != missed_before
            || ground.survey.is_some_and(|survey| survey.must_follow_gitlinks)
        {
            return Err("git's files cannot be read, as there are too many open files; raise `ulimit -n`".into());
        }
        if ground.level.is_landlock_only() {
            view.carve();
        }
        Ok(view)
    }

    pub fn is_current(&self, level: Level, survey: Option<&Survey>) -> bool {
        level == self.level
            && survey.is_none_or(|survey| survey.generation == self.generation)
            && self.watched.iter().all(|each| Watched::now(&each.path, each.by_content) == each.stamp)
    }

    /// Call it before looking at the path, so that a change in between is noticed.
    fn watch(&mut self, path: &Path, by_content: bool) {
        self.watched.push(Watched { path: path.into(), by_content, stamp: Watched::now(path, by_content) });
    }

    /// The innermost grant around `path`.
    pub fn grant_of(&self, path: &Path) -> Option<&Grant> {
        self.layout.grants.iter().rfind(|grant| path.starts_with(&grant.path))
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.grant_of(path).is_some_and(|grant| grant.access == Access::Write)
    }
}
