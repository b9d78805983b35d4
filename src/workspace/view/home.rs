//! The home folder that commands can write, with the owner's grants inside it.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cap_std::fs::Dir;

use super::{View, ViewInputs};
use crate::host::{homes, system};
use crate::model::paths::is_under_any;
use crate::model::{Level, Profile};
use crate::sys::fs::{self, Stamp};
use crate::sys::sync::Lock;
use crate::sys::user;
use crate::workspace::layout::HomeMount;

/// Each cell has its own files there, so one link serves cells that get different ones.
const FOLDER_FOR_FILES: &str = "/dev/shellfence/home";

const SHELL_FILES: [&str; 5] = [
    ".bashrc",
    ".bash_profile",
    ".profile",
    ".zshrc",
    ".zprofile",
];

#[derive(Debug)]
pub struct HomeFolder {
    /// Where it is kept.
    pub source: PathBuf,
    /// The owner's home, free of links.
    pub real: PathBuf,
    /// For `HOME`. Without mounts it is `source`, where links lead to the grants.
    pub named: PathBuf,
    max_bytes: u64,
    /// By their paths in the home.
    entries: Vec<(PathBuf, Entry)>,
    /// How its top stood when the entries were last made.
    furnished: Mutex<Option<Stamp>>,
    measurement: Mutex<Option<homes::Measurement>>,
    is_being_trimmed: AtomicBool,
}

#[derive(Debug)]
pub(super) enum Entry {
    Folder,
    File,
    Link(PathBuf),
    /// Of one of the owner's files, whenever that is newer.
    Copy(PathBuf),
}

impl HomeFolder {
    pub(super) fn add(&mut self, path: PathBuf, entry: Entry) {
        self.entries.push((path, entry));
    }

    /// Makes the entries, which a command may have removed. It looks at them only if the top has
    /// changed, unless `is_thorough`.
    pub fn furnish(&self, is_thorough: bool) -> io::Result<()> {
        let mut furnished = self.furnished.locked();
        if !is_thorough && furnished.is_some() && *furnished == Stamp::content(&self.source) {
            return Ok(());
        }
        fs::create_private_dir(&self.source)?;
        homes::open_up(&self.source);
        // No link that a command has left there can lead this out of the folder.
        let home = Dir::open_ambient_dir(&self.source, cap_std::ambient_authority())?;
        for (path, entry) in &self.entries {
            // Another server may be making the same.
            self.make(&home, path, entry)
                .or_else(|_| self.make(&home, path, entry))?;
        }
        *furnished = Stamp::content(&self.source);
        Ok(())
    }

    fn make(&self, home: &Dir, path: &Path, entry: &Entry) -> io::Result<()> {
        let parent = path.parent().filter(|parent| *parent != Path::new(""));
        parent.map_or(Ok(()), |parent| self.make(home, parent, &Entry::Folder))?;
        let there = home.symlink_metadata(path).ok();
        let is_right = there.as_ref().is_some_and(|there| match entry {
            Entry::Folder => there.is_dir(),
            Entry::File => there.is_file(),
            // What commands have put in a folder of their own stays.
            Entry::Link(_) if there.is_dir() => home
                .read_dir(path)
                .is_ok_and(|mut all| all.next().is_some()),
            Entry::Link(target) => home
                .read_link_contents(path)
                .is_ok_and(|text| text == *target),
            Entry::Copy(from) => {
                let theirs = from.metadata().and_then(|from| from.modified()).ok();
                there.is_file() && there.modified().ok().map(|time| time.into_std()) >= theirs
            }
        });
        match there {
            Some(there) if is_right && there.is_dir() => {
                homes::open_up(&self.source.join(path));
                return Ok(());
            }
            _ if is_right => return Ok(()),
            Some(there) if there.is_dir() => home.remove_dir_all(path)?,
            Some(_) => home.remove_file(path)?,
            None => {}
        }
        let create = || {
            home.open_with(
                path,
                cap_std::fs::OpenOptions::new().write(true).create_new(true),
            )
        };
        match entry {
            Entry::Folder => home.create_dir(path),
            Entry::File => create().map(drop),
            Entry::Link(target) => home.symlink_contents(target, path),
            Entry::Copy(from) => match std::fs::File::open(from) {
                Ok(mut from) => io::copy(&mut from, &mut create()?).map(drop),
                Err(_gone) => Ok(()),
            },
        }
    }

    /// If so, call `trim`.
    pub fn begin_trim_if_due(&self) -> bool {
        let holds = self
            .measurement
            .locked()
            .is_some_and(|last| last.still_holds(&self.source, self.max_bytes));
        !holds && !self.is_being_trimmed.swap(true, Ordering::Relaxed)
    }

    /// Returns what it removed. After a failure, it is not tried again under this view.
    pub fn trim(&self) -> Vec<PathBuf> {
        let trimmed = homes::trim(&self.source, self.max_bytes);
        *self.measurement.locked() = homes::Measurement::last(&self.source);
        self.is_being_trimmed
            .store(trimmed.is_err(), Ordering::Relaxed);
        let report = |error: &io::Error| {
            tracing::warn!(
                "{} cannot be kept to `sandbox.home`: {error}",
                self.source.display()
            )
        };
        trimmed.inspect_err(report).unwrap_or_default()
    }

    /// What is new at its top and is no tool's dot-file. That was probably meant for the owner.
    pub fn strays_since(&self, start: std::time::SystemTime) -> Vec<OsString> {
        if *self.furnished.locked() == Stamp::content(&self.source) {
            return Vec::new();
        }
        // File times come from a clock that lags by a tick.
        let start = start - Duration::from_millis(10);
        let is_stray = |entry: &std::fs::DirEntry| {
            let is_planned = self
                .entries
                .iter()
                .any(|(path, _)| path.starts_with(entry.file_name()));
            let is_new = entry.metadata().is_ok_and(|there| {
                std::time::UNIX_EPOCH
                    + Duration::new(there.ctime().unsigned_abs(), there.ctime_nsec() as u32)
                    >= start
            });
            let is_for_shell = SHELL_FILES.iter().any(|name| entry.file_name() == *name);
            is_new && !is_planned && (is_for_shell || !system::is_dot_file(&entry.path()))
        };
        let entries = fs::list(&self.source).unwrap_or_default().into_iter();
        entries
            .filter(is_stray)
            .map(|entry| entry.file_name())
            .collect()
    }
}

impl View {
    /// There is none where the owner's home is itself granted.
    pub(super) fn plan_home(&mut self, profile: &Profile, inputs: &ViewInputs) {
        let Some(wanted) = &profile.home else {
            return;
        };
        self.home = user::home().and_then(|named| {
            let real = fs::real_path(&named);
            let grants = [&profile.read, &profile.write, &profile.implied_read]
                .into_iter()
                .flatten();
            let mut grants = grants
                .chain([&profile.workspace])
                .filter(|grant| !system::is_system_path(grant));
            let is_taken = system::is_system_path(&real)
                || real.parent().is_none()
                || crate::workspace::TEMPORARY_FOLDERS
                    .iter()
                    .any(|(_, folder)| Path::new(folder).starts_with(&real))
                || grants.any(|grant| real.starts_with(fs::real_path(grant)));
            let source = homes::folder_of(profile).filter(|source| !is_taken && source.is_dir())?;
            Some(HomeFolder {
                named: if inputs.level == Level::Namespaces {
                    named
                } else {
                    source.clone()
                },
                measurement: homes::Measurement::last(&source).into(),
                source,
                real,
                max_bytes: wanted.max_bytes,
                entries: Vec::new(),
                furnished: Mutex::default(),
                is_being_trimmed: AtomicBool::new(false),
            })
        });
        if let Some(home) = self
            .home
            .as_ref()
            .filter(|_| inputs.level == Level::Namespaces)
        {
            self.layout.home = Some(HomeMount {
                source: home.source.clone(),
                target: home.real.clone(),
                fixed: Vec::new(),
            });
        } else if self.home.is_none() {
            let temporary = inputs
                .scratch
                .map_or("/tmp".as_ref(), |scratch| &*scratch.writable);
            self.variables
                .set("XDG_CACHE_HOME", temporary.join("cache"));
            self.variables
                .set("npm_config_cache", temporary.join("npm"));
        }
    }

    /// The same path, without the links on the way to the owner's home.
    pub(super) fn in_real_home(&self, path: &Path) -> PathBuf {
        let inside = user::home()
            .and_then(|home| Some(fs::real_path(&home).join(path.strip_prefix(&home).ok()?)));
        inside.unwrap_or(path.into())
    }

    /// Call it last. It takes the links and files in the home out of the layout, for the server to
    /// make.
    pub(super) fn settle_home(&mut self, inputs: &ViewInputs) {
        let Some(mut home) = self.home.take() else {
            return;
        };
        let (real, source) = (home.real.clone(), home.source.clone());
        let inside = |path: &Path| {
            path.strip_prefix(&real)
                .ok()
                .filter(|rest| *rest != Path::new(""))
                .map(Path::to_owned)
        };
        let spec = &inputs.masks.scan;
        let anchors = [&spec.workspace]
            .into_iter()
            .chain(&spec.outside_git_dir)
            .chain(&self.layout.protected);
        let mut fixed: Vec<_> = anchors
            .filter_map(|path| Some(real.join(inside(path)?.iter().next()?)))
            .collect();
        fixed.retain(|top| self.layout.home.is_some() && self.layout.holds_grant(top));
        fixed.sort();
        fixed.dedup();
        let free = |path: &Path| inside(path).filter(|_| !is_under_any(path, &fixed));
        for top in fixed.iter().filter_map(|top| inside(top)) {
            home.add(top, Entry::Folder);
        }
        let is_outermost = |path: &Path| {
            path.parent()
                .is_none_or(|parent| !self.layout.is_granted(parent))
        };
        for grant in self
            .layout
            .grants
            .iter()
            .filter(|grant| grant.path != source && is_outermost(&grant.path))
        {
            let entry = match self.layout.home {
                None => Entry::Link(grant.path.clone()),
                Some(_) if grant.path.is_dir() => Entry::Folder,
                Some(_) => Entry::File,
            };
            let is_for_server = !inputs.scratch.is_some_and(|scratch| {
                [&scratch.writable, &scratch.read_only].contains(&&grant.path)
            });
            if let Some(path) = free(&grant.path).filter(|_| is_for_server) {
                home.add(path, entry);
            }
        }
        for (place, text) in self
            .layout
            .links
            .extract_if(.., |(place, _)| free(place).is_some())
            .collect::<Vec<_>>()
        {
            // Without mounts, only the owner's own link stands where a relative text starts from.
            let target = if self.layout.home.is_some() {
                text
            } else {
                place.clone()
            };
            home.entries
                .extend(free(&place).map(|path| (path, Entry::Link(target))));
        }
        for (place, content) in std::mem::take(&mut self.layout.files) {
            let place = if place.starts_with(inputs.folder_for_copies()) {
                place
            } else {
                self.in_real_home(&place)
            };
            let Some(path) =
                free(&place).filter(|_| !place.starts_with(inputs.folder_for_copies()))
            else {
                self.layout.files.insert(place, content);
                continue;
            };
            let target = match self.layout.home {
                None => self.add_copy(inputs, content),
                Some(_) => {
                    let target = Path::new(FOLDER_FOR_FILES).join(&path);
                    self.layout.files.insert(target.clone(), content);
                    target
                }
            };
            home.add(path, Entry::Link(target));
        }
        if let Some(mount) = &mut self.layout.home {
            mount.fixed = fixed;
        }
        self.home = Some(home);
    }
}
