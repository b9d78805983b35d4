//! What a cell does on a command's behalf, so that the same fence binds it. Paths start from its current folder.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use rustix::net::{AddressFamily, SocketType};

use crate::sandbox::wire::OpenFor;
use crate::text::quote;

const MAX_MATCHES: usize = 20_000;
const MAX_ENTRIES: usize = 2_000_000;

/// The kernel resolves the path and keeps it beneath the folder in one step, so there is no race to win.
pub fn open(path: &Path, purpose: OpenFor) -> io::Result<OwnedFd> {
    let mut options = OpenOptions::new();
    match purpose {
        OpenFor::Reading => options.read(true),
        OpenFor::Writing => options.write(true).create(true),
        OpenFor::Appending => options.append(true).create(true),
    };
    // Opening a FIFO would wait for its other end.
    options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32);
    let not_regular = || io::Error::other("it is not a regular file");
    let file = match Dir::open_ambient_dir(".", cap_std::ambient_authority())?.open_with(path, &options) {
        Err(error) if error.raw_os_error() == Some(libc::ENXIO) => return Err(not_regular()),
        Err(error) if error.raw_os_error().is_none() => {
            return Err(io::Error::other("it leads outside the call's directory"));
        }
        opened => opened?,
    };
    if !file.metadata()?.is_file() {
        return Err(not_regular());
    }
    rustix::fs::fcntl_setfl(&file, if purpose == OpenFor::Appending { OFlags::APPEND } else { OFlags::empty() })?;
    Ok(file.into_std().into())
}

pub fn socket(ipv6: bool) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket(if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET }, SocketType::STREAM, None)?)
}

/// Expands one part of the path at a time, so that the parts without a wildcard stay as they were written.
pub fn glob(pattern: &str) -> Result<Vec<String>, String> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let too_many = || format!("{} matches or searches too many paths. Narrow it, or use find.", quote(pattern));
    let mut entries_seen = 0;
    let mut found = vec![String::new()];
    for part in pattern.split_inclusive('/') {
        let (name, separator) = part.strip_suffix('/').map_or((part, ""), |name| (name, "/"));
        if !name.contains(['*', '?', '[']) {
            found.iter_mut().for_each(|path| path.push_str(part));
            continue;
        }
        let matcher = glob::Pattern::new(name).map_err(|error| format!("{}: {}.", quote(pattern), error.msg))?;
        let mut next = Vec::new();
        for folder in &found {
            for entry in std::fs::read_dir(if folder.is_empty() { "." } else { folder }).into_iter().flatten().flatten()
            {
                entries_seen += 1;
                if entries_seen > MAX_ENTRIES || next.len() > MAX_MATCHES {
                    return Err(too_many());
                }
                let name = entry.file_name();
                if !matcher.matches_with(&name.to_string_lossy(), options) {
                    continue;
                }
                let name = name.to_str().ok_or_else(|| format!("{} is not UTF-8. Use find for it.", quote(&name)))?;
                next.push(format!("{folder}{name}{separator}"));
            }
        }
        found = next;
    }
    found.retain(|path| Path::new(path).symlink_metadata().is_ok());
    found.sort();
    Ok(found)
}
