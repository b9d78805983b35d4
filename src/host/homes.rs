//! The folders that stand in for the owner's home: where they are, and keeping them in bounds.

use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::config::folders;
use crate::model::paths::is_under_any;
use crate::model::{Profile, text};
use crate::sys::fs;

const HOMES: &str = "$XDG_CACHE_HOME/shellfence/homes";
/// Beside each home: its size and the disk's free space, when it was last measured.
const MEASUREMENT: &str = "measured";
const MEASURING_INTERVAL: Duration = Duration::from_hours(1);
const KEEP_UNUSED: Duration = Duration::from_hours(24 * 30);
/// Each entry of these is one tool's, as is any other entry of a home.
const SHARED_BY_TOOLS: [&str; 5] = [
    ".cache",
    ".config",
    ".local",
    ".local/share",
    ".local/state",
];
/// A tool's folder that is under one part in this many of the limit is never worth removing.
const SMALL_SHARE: u64 = 100;

/// Free of links. It may not exist yet. `None` if a command could redirect it.
pub fn folder_of(profile: &Profile) -> Option<PathBuf> {
    let home = profile.home.as_ref().filter(|home| home.max_bytes > 0)?;
    let name = text::sha256(format!(
        "{:?} {:?}",
        fs::real_path(&profile.workspace),
        home.grants
    ));
    let trace = fs::trace(&folders::resolve(HOMES)?.join(&name[..16]).join("home"));
    let is_exposed = trace
        .places()
        .any(|place| is_under_any(place, &profile.writable_by_any));
    (!is_exposed).then_some(trace.real)
}

/// Whether the commands of some server can write there: in a home, or in a stand-in for `/tmp`.
pub fn is_for_commands(path: &Path) -> bool {
    let homes = [folders::resolve(HOMES), folders::usual(HOMES)];
    let is_scratch = |name: &str| {
        name.strip_prefix("shellfence-").is_some_and(|id| {
            id.len() >= 16
                && id
                    .bytes()
                    .all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
        })
    };
    homes
        .iter()
        .flatten()
        .any(|homes| path.starts_with(fs::real_path(homes)))
        || path.iter().filter_map(|name| name.to_str()).any(is_scratch)
}

fn free_bytes(folder: &Path) -> u64 {
    rustix::fs::statvfs(folder).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[derive(Clone, Copy, Debug)]
pub struct Measurement {
    bytes: u64,
    free_bytes: u64,
    time: SystemTime,
}

impl Measurement {
    /// The last that any server made.
    pub fn last(folder: &Path) -> Option<Self> {
        let file = folder.with_file_name(MEASUREMENT);
        let text = std::fs::read_to_string(&file).ok()?;
        let (bytes, free_bytes) = text.trim().split_once(' ')?;
        Some(Self {
            bytes: bytes.parse().ok()?,
            free_bytes: free_bytes.parse().ok()?,
            time: file.metadata().ok()?.modified().ok()?,
        })
    }

    /// A walk is slow, and the folder can hardly have grown by more than the disk has filled.
    pub fn still_holds(&self, folder: &Path, max_bytes: u64) -> bool {
        let growth = self.free_bytes.saturating_sub(free_bytes(folder));
        let fits =
            growth < max_bytes / SMALL_SHARE || self.bytes.saturating_add(growth) <= max_bytes;
        fits && self
            .time
            .elapsed()
            .is_ok_and(|age| age < MEASURING_INTERVAL)
    }
}

/// One tool's folder or file. Half a cache is worse than none, so it goes whole.
struct Unit {
    last_used: i64,
    bytes: u64,
    path: PathBuf,
}

fn units(home: &Path, folder: &Path, found: &mut Vec<Unit>) {
    open_up(folder);
    for path in fs::list(folder)
        .unwrap_or_default()
        .iter()
        .map(|entry| entry.path())
    {
        if SHARED_BY_TOOLS
            .iter()
            .any(|shared| path == home.join(shared))
            && !path.is_symlink()
            && path.is_dir()
        {
            units(home, &path, found);
            continue;
        }
        let mut unit = Unit {
            last_used: 0,
            bytes: 0,
            path,
        };
        let mut pending = vec![unit.path.clone()];
        while let Some(path) = pending.pop() {
            let Ok(metadata) = path.symlink_metadata() else {
                continue;
            };
            unit.bytes += metadata.blocks() * 512
                / if metadata.is_dir() {
                    1
                } else {
                    metadata.nlink().max(1)
                };
            if metadata.is_dir() {
                open_up(&path);
                pending.extend(
                    fs::list(&path)
                        .unwrap_or_default()
                        .iter()
                        .map(|entry| entry.path()),
                );
            } else {
                unit.last_used = unit.last_used.max(metadata.atime()).max(metadata.ctime());
            }
        }
        found.push(unit);
    }
}

/// Go, for one, makes its folders read-only. A command may be swapping links in, so none is followed.
pub fn open_up(folder: &Path) {
    let Ok(handle) = fs::open_without_links(folder).map(std::fs::File::from) else {
        return;
    };
    if let Ok(metadata) = handle.metadata()
        && metadata.is_dir()
        && metadata.mode() & 0o700 != 0o700
    {
        let opened = std::fs::Permissions::from_mode(metadata.mode() | 0o700);
        // What stays closed cannot be removed, and that is reported.
        let _ = std::fs::set_permissions(fs::path_of_descriptor(&handle), opened);
    }
}

/// Moves it out of the commands' reach first.
fn remove(home: &Path, unit: &Path) -> io::Result<()> {
    let parent = fs::open_without_links(unit.parent().unwrap_or(home))?;
    let bin = tempfile::tempdir_in(home.parent().unwrap_or(home))?;
    rustix::fs::renameat(
        parent,
        unit.file_name().unwrap_or_default(),
        rustix::fs::CWD,
        bin.path().join("removed"),
    )?;
    bin.close()
}

/// Removes what was used longest ago, until the rest fits. Returns that, by its path in the home.
pub fn trim(home: &Path, max_bytes: u64) -> io::Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    units(home, home, &mut all);
    let mut bytes: u64 = all.iter().map(|unit| unit.bytes).sum();
    all.sort_by_key(|unit| {
        (
            unit.bytes < max_bytes / SMALL_SHARE,
            unit.last_used,
            std::cmp::Reverse(unit.bytes),
        )
    });
    let mut removed = Vec::new();
    for unit in all {
        if bytes > max_bytes {
            remove(home, &unit.path)?;
            bytes -= unit.bytes;
            removed.extend(unit.path.strip_prefix(home).map(Path::to_owned));
        }
    }
    std::fs::write(
        home.with_file_name(MEASUREMENT),
        format!("{bytes} {}\n", free_bytes(home)),
    )?;
    remove_unused(home.ancestors().nth(2).unwrap_or(home));
    Ok(removed)
}

fn remove_unused(homes: &Path) {
    for home in fs::list(homes)
        .unwrap_or_default()
        .iter()
        .map(|entry| entry.path().join("home"))
    {
        if Measurement::last(&home)
            .is_some_and(|last| last.time.elapsed().is_ok_and(|age| age > KEEP_UNUSED))
        {
            // This makes read-only folders removable.
            units(&home, &home, &mut Vec::new());
            // The next trim tries again.
            let _ = home.parent().map(std::fs::remove_dir_all);
        }
    }
}
