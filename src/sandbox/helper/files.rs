//! What a cell does on a command's behalf, so that the same fence binds it. Paths start from its
//! current folder.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use rustix::net::{AddressFamily, SocketType};

use crate::sandbox::{GlobError, OpenError, OpenFor, Opening};

const MAX_MATCHES: usize = 20_000;
const MAX_ENTRIES: usize = 2_000_000;

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            // ENXIO is for a FIFO without a reader, or a socket.
            Some(libc::ENXIO) => Self::NotRegular,
            // The one error that cap-std makes itself.
            None if error.kind() == io::ErrorKind::PermissionDenied => Self::LeadsOutside,
            _ => Self::Os(error.into()),
        }
    }
}

/// No link in `/proc` is followed, and a contained path cannot leave its folder even in a race.
pub fn open(opening: &Opening) -> Result<OwnedFd, OpenError> {
    let purpose = opening.purpose;
    let (base, path) = match opening.is_contained {
        true => (PathBuf::from("."), opening.path.clone()),
        false => {
            let real = crate::sys::fs::real_path(&std::env::current_dir()?.join(&opening.path));
            let name = real.file_name().unwrap_or(".".as_ref()).into();
            (real.with_file_name(""), name)
        }
    };
    let mut options = OpenOptions::new();
    match purpose {
        OpenFor::Reading => options.read(true),
        OpenFor::Writing => options.write(true).create(true),
        OpenFor::Appending => options.append(true).create(true),
    };
    // Opening a FIFO would wait for its other end.
    options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32);
    let file =
        Dir::open_ambient_dir(base, cap_std::ambient_authority())?.open_with(path, &options)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(io::Error::from(rustix::io::Errno::ISDIR).into());
    }
    // There the cell would find its own files.
    let is_in_proc = || {
        Path::new("/proc/self")
            .metadata()
            .is_ok_and(|own| own.dev() == cap_std::fs::MetadataExt::dev(&metadata))
    };
    if !metadata.is_file() || is_in_proc() {
        return Err(OpenError::NotRegular);
    }
    let flags = if purpose == OpenFor::Appending {
        OFlags::APPEND
    } else {
        OFlags::empty()
    };
    rustix::fs::fcntl_setfl(&file, flags).map_err(io::Error::from)?;
    Ok(file.into_std().into())
}

pub fn socket(ipv6: bool) -> io::Result<OwnedFd> {
    let family = if ipv6 {
        AddressFamily::INET6
    } else {
        AddressFamily::INET
    };
    Ok(rustix::net::socket(family, SocketType::STREAM, None)?)
}

/// Expands one part of the path at a time, so that the parts without a wildcard stay as they were
/// written.
pub fn glob(pattern: &str) -> Result<Vec<String>, GlobError> {
    let mut entries_left = MAX_ENTRIES;
    let mut found = vec![String::new()];
    for part in pattern.split_inclusive('/') {
        if part.contains(['*', '?', '[']) {
            found = expand_part(&found, part, &mut entries_left)?;
        } else {
            found.iter_mut().for_each(|path| path.push_str(part));
        }
    }
    found.retain(|path| Path::new(path).symlink_metadata().is_ok());
    found.sort();
    Ok(found)
}

/// `part` is one name with a wildcard, and perhaps a slash.
fn expand_part(
    folders: &[String],
    part: &str,
    entries_left: &mut usize,
) -> Result<Vec<String>, GlobError> {
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let (name, separator) = part
        .strip_suffix('/')
        .map_or((part, ""), |name| (name, "/"));
    let matcher = glob::Pattern::new(name).map_err(|error| GlobError::Syntax(error.msg.into()))?;
    let mut matches = Vec::new();
    for folder in folders {
        let entries = match std::fs::read_dir(if folder.is_empty() { "." } else { folder }) {
            Ok(entries) => entries,
            Err(error) if crate::sys::lacks_descriptors(&error) => {
                return Err(GlobError::Os(error.into()));
            }
            // As in a shell, nothing matches in what is no folder or is closed.
            Err(_) => continue,
        };
        for entry in entries {
            *entries_left = entries_left.checked_sub(1).ok_or(GlobError::TooMany)?;
            let name = entry
                .map_err(|error| GlobError::Os(error.into()))?
                .file_name();
            if !matcher.matches_with(&name.to_string_lossy(), options) {
                continue;
            }
            if matches.len() == MAX_MATCHES {
                return Err(GlobError::TooMany);
            }
            let name = name.into_string().map_err(GlobError::NotUtf8)?;
            matches.push(format!("{folder}{name}{separator}"));
        }
    }
    Ok(matches)
}
