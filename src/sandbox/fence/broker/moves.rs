//! Renames and links between folders, which Landlock's first ABI refuses whatever the rules say.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use libc::c_long;
use rustix::fs::{AtFlags, CWD, OFlags, RenameFlags};

use super::requester::Requester;
use crate::sys::fs::path_of_descriptor;

pub const CALLS: &[c_long] = &[
    libc::SYS_renameat2,
    libc::SYS_renameat,
    libc::SYS_linkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
];

/// A name in a writable folder.
struct NameInFolder {
    folder: OwnedFd,
    name: OsString,
}

impl NameInFolder {
    fn find(requester: &Requester, folder: u64, path_address: u64) -> Option<Self> {
        let path = requester.read_path(path_address).ok()?;
        let (above, name) = split_off_name(path.as_os_str())?;
        let folder = requester
            .open_path(folder, above.as_ref(), OFlags::DIRECTORY)
            .ok()?;
        requester.require_writable(&folder).ok()?;
        Some(Self {
            folder,
            name: name.into(),
        })
    }

    fn shares_folder_with(&self, other: &Self) -> bool {
        let identity = |entry: &Self| {
            rustix::fs::fstat(&entry.folder).map(|status| (status.st_dev, status.st_ino))
        };
        identity(self) == identity(other)
    }
}

/// Unlike `Path::file_name`, this keeps a final `/` or `.`, which changes what the kernel does.
fn split_off_name(path: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = path.as_bytes();
    let end = bytes.iter().rposition(|byte| *byte != b'/')?;
    let slash = bytes[..end].iter().rposition(|byte| *byte == b'/');
    let (above, name) = bytes.split_at(slash.map_or(0, |slash| slash + 1));
    Some((OsStr::from_bytes(above), OsStr::from_bytes(name)))
}

/// `None` leaves the call to Landlock, which allows it within one folder and refuses the rest.
pub fn between_folders(requester: &Requester) -> Option<io::Result<()>> {
    let [a, b, c, d, flags, _] = requester.call.arguments;
    match requester.call.number {
        libc::SYS_renameat2 => rename(requester, [a, b, c, d], flags),
        libc::SYS_renameat => rename(requester, [a, b, c, d], 0),
        libc::SYS_linkat => link(requester, [a, b, c, d], flags),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_rename => rename(requester, from_current_folder(a, b), 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_link => link(requester, from_current_folder(a, b), 0),
        _ => None,
    }
}

#[cfg(target_arch = "x86_64")]
fn from_current_folder(old: u64, new: u64) -> [u64; 4] {
    [libc::AT_FDCWD as u64, old, libc::AT_FDCWD as u64, new]
}

fn rename(requester: &Requester, arguments: [u64; 4], flags: u64) -> Option<io::Result<()>> {
    let [old_folder, old_path, new_folder, new_path] = arguments;
    let old = NameInFolder::find(requester, old_folder, old_path)?;
    let new = NameInFolder::find(requester, new_folder, new_path)?;
    if old.shares_folder_with(&new) {
        return None;
    }
    let flags = RenameFlags::from_bits_retain(flags as u32);
    let renamed = rustix::fs::renameat_with(old.folder, old.name, new.folder, new.name, flags);
    Some(renamed.map_err(Into::into))
}

fn link(requester: &Requester, arguments: [u64; 4], flags: u64) -> Option<io::Result<()>> {
    let [old_folder, old_path, new_folder, new_path] = arguments;
    let follows = AtFlags::from_bits_retain(flags as u32).contains(AtFlags::SYMLINK_FOLLOW);
    let mut last_link = OFlags::empty();
    last_link.set(OFlags::NOFOLLOW, !follows);
    let old_path = requester.read_path(old_path).ok()?;
    let file = requester.open_path(old_folder, &old_path, last_link).ok()?;
    requester.require_writable(&file).ok()?;
    let new = NameInFolder::find(requester, new_folder, new_path)?;
    let old = path_of_descriptor(&file);
    let linked = rustix::fs::linkat(CWD, old, new.folder, new.name, AtFlags::SYMLINK_FOLLOW);
    Some(linked.map_err(Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_final_slashes_and_dots() {
        for (path, above, name) in [
            ("a", "", "a"),
            ("/a", "/", "a"),
            ("a//b//", "a//", "b//"),
            ("a/.", "a/", "."),
            ("a/..", "a/", ".."),
        ] {
            let expected = (above.as_ref(), name.as_ref());
            assert_eq!(split_off_name(path.as_ref()), Some(expected));
        }
        assert_eq!(split_off_name("//".as_ref()), None);
        assert_eq!(split_off_name("".as_ref()), None);
    }
}
