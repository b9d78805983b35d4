//! Saves a file so that a reader sees all of the old content or all of the new.

use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use rustix::fs::{Access, XattrFlags};

use super::FileError;
use crate::sys::fs::real_path;

const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

pub fn create(path: &Path, content: &[u8]) -> Result<(), FileError> {
    let path = real_path(&std::env::current_dir()?.join(path));
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let written = File::create_new(&path)?.write_all(content);
    Ok(written.inspect_err(|_| drop(fs::remove_file(&path)))?)
}

/// Extended attributes, with the access list. Some are not for a user to set.
fn copy_attributes(from: &Path, to: &File) {
    let (mut names, mut value) = (
        vec![0_u8; MAX_ATTRIBUTE_BYTES],
        vec![0_u8; MAX_ATTRIBUTE_BYTES],
    );
    let length = rustix::fs::listxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length]
        .split(|byte| *byte == 0)
        .filter(|name| !name.is_empty())
    {
        if let Ok(size) = rustix::fs::getxattr(from, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(to, name, &value[..size], XattrFlags::empty());
        }
    }
}

/// `known` is how the file stood when it was read. A link to it stays a link.
pub fn replace(path: &Path, known: &Metadata, content: &[u8]) -> Result<(), FileError> {
    let path = fs::canonicalize(path)?;
    // A rename would not ask whether the file is read-only.
    rustix::fs::access(&path, Access::WRITE_OK).map_err(std::io::Error::from)?;
    let temporary = path.with_file_name(format!(".shellfence-{}", crate::sys::random_id()));
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&temporary)?;
    let mut fill_and_move = || {
        file.write_all(content)?;
        // Only root can give a file away.
        let _ = fchown(&file, Some(known.uid()), Some(known.gid()));
        copy_attributes(&path, &file);
        file.set_permissions(known.permissions())?;
        let state = |each: &Metadata| (each.ino(), each.len(), each.mtime(), each.mtime_nsec());
        if state(&path.metadata()?) != state(known) {
            return Err(FileError::Changed);
        }
        Ok(fs::rename(&temporary, &path)?)
    };
    fill_and_move().inspect_err(|_| drop(fs::remove_file(&temporary)))
}
