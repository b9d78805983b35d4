//! Finds the host's Unix sockets in a view, for kernels whose Landlock cannot close them.
//!
//! A socket that a command binds stays in reach, unless the command has the host's network.

use std::collections::{BTreeSet, VecDeque};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::host::sockets::{self, BoundSocket};
use crate::sys::fs;
use crate::sys::sync::Lock;
use crate::workspace::{Layout, Scan, ViewError};

/// Reading the kernel's table can cost as much as a call. So where a view shows only the system's
/// folders and the workspace, which the scan follows, the table is read this seldom.
const INTERVAL_FOR_SYSTEM_FOLDERS: Duration = Duration::from_secs(1);
/// How far the search for a socket with a relative path goes.
const MAX_SEARCHED_ENTRIES: usize = 100_000;

/// The sockets that a view has allowed for.
#[derive(Debug)]
pub struct HostSockets {
    /// The folders that the owner granted, besides the workspace.
    folders: Vec<PathBuf>,
    last_read: Mutex<(Instant, BTreeSet<BoundSocket>)>,
}

impl HostSockets {
    pub fn read(layout: &Layout, workspace: &Path) -> Result<Self, ViewError> {
        let granted = layout
            .grants
            .iter()
            .filter(|grant| !grant.is_optional || layout.has_root);
        let folders = granted
            .map(|grant| grant.path.clone())
            .filter(|path| !path.starts_with(workspace) && path.is_dir());
        let bound = sockets::bound().map_err(ViewError::searching(sockets::TABLE))?;
        Ok(Self {
            folders: folders.collect(),
            last_read: Mutex::new((Instant::now(), bound)),
        })
    }

    /// False once the host has bound another that `layout` may show.
    pub fn is_current(&self, layout: &Layout) -> bool {
        let (read_at, known) = &mut *self.last_read.locked();
        if self.folders.is_empty() && read_at.elapsed() < INTERVAL_FOR_SYSTEM_FOLDERS {
            return true;
        }
        let Ok(bound) = sockets::bound() else {
            return false;
        };
        let may_show = |socket: &BoundSocket| {
            socket.path.is_relative() || layout.is_granted(&fs::real_path(&socket.path))
        };
        if bound.difference(known).any(may_show) {
            return false;
        }
        *read_at = Instant::now();
        *known = bound;
        true
    }

    /// Their files, by real paths. The table has each path only as it was given to `bind`.
    pub fn files(&self, layout: &Layout, scan: Option<&Scan>) -> Vec<PathBuf> {
        let (_, bound) = &*self.last_read.locked();
        let paths = || bound.iter().map(|socket| &socket.path);
        let mut files = Vec::new();
        for path in paths().filter(|path| path.is_absolute()) {
            let real = fs::real_path(path);
            if is_socket(&real) {
                files.push(real);
            } else if let Some(folder) = real.parent().filter(|folder| layout.is_granted(folder)) {
                // Many programs bind a socket under one name, and then rename it.
                files.extend(sockets_in(folder));
            }
        }
        let findings = scan.into_iter().flat_map(Scan::findings);
        let mut candidates: Vec<_> = findings.map(|(path, _)| path.clone()).collect();
        if paths().any(|path| path.is_relative()) {
            candidates.extend(sockets_below(&self.folders));
        }
        let names: BTreeSet<_> = paths().map(|path| path.file_name()).collect();
        candidates.retain(|path| names.contains(&path.file_name()) && is_socket(path));
        files.extend(candidates.iter().map(|path| fs::real_path(path)));
        files
    }
}

fn is_socket(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.file_type().is_socket())
}

fn entries(folder: &Path) -> impl Iterator<Item = (PathBuf, std::fs::FileType)> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?)))
}

fn sockets_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    entries(folder).filter_map(|(path, kind)| kind.is_socket().then_some(path))
}

/// Shallow folders first, since that is where sockets are.
fn sockets_below(tops: &[PathBuf]) -> Vec<PathBuf> {
    let mut folders = VecDeque::from(tops.to_vec());
    let mut sockets = Vec::new();
    let mut searched = 0;
    while let Some(folder) = folders
        .pop_front()
        .filter(|_| searched < MAX_SEARCHED_ENTRIES)
    {
        for (path, kind) in entries(&folder) {
            searched += 1;
            if kind.is_dir() {
                folders.push_back(path);
            } else if kind.is_socket() {
                sockets.push(path);
            }
        }
    }
    sockets
}
