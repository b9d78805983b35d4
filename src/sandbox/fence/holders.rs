//! Finds out whether a cell's processes hold a file open. It runs among the cell's mounts.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::mounts::is_cover;

use crate::sys::fs::DELETED;

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let listing = folder.read_dir().into_iter().flatten().flatten();
    listing.map(|entry| entry.path())
}

/// The position of a path whose file, or a former one, is open or mapped.
pub fn first_held(paths: &[&Path]) -> Option<usize> {
    let position = |name: &[u8]| {
        let name = Path::new(std::ffi::OsStr::from_bytes(
            name.strip_suffix(DELETED).unwrap_or(name),
        ));
        paths.iter().position(|path| name.starts_with(path))
    };
    let by_descriptor = |link: PathBuf| {
        let found = position(link.read_link().ok()?.as_os_str().as_bytes())?;
        let handle = rustix::fs::open(&link, rustix::fs::OFlags::PATH, rustix::fs::Mode::empty());
        (!is_cover(&File::from(handle.ok()?))).then_some(found)
    };
    let by_mapping = |process: &Path| {
        let maps = std::fs::read(process.join("maps")).ok()?;
        let mut lines = maps.split(|byte| *byte == b'\n');
        lines.find_map(|line| position(&line[memchr::memchr(b'/', line)?..]))
    };
    // A thread may have descriptors of its own.
    let mut threads = entries("/proc".into()).flat_map(|process| entries(process.join("task")));
    threads
        .find_map(|thread| entries(thread.join("fd")).find_map(by_descriptor))
        .or_else(|| entries("/proc".into()).find_map(|process| by_mapping(&process)))
}
