//! File operations that follow no link, since commands may be changing the same folders.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::AtFlags;

use crate::sys::fs::{open_without_links, path_of_descriptor};

/// A file, folder or link, whatever becomes of its name.
pub struct Handle {
    file: File,
    pub metadata: Metadata,
}

impl Handle {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::from(open_without_links(path)?);
        Ok(Self {
            metadata: file.metadata()?,
            file,
        })
    }

    /// Good for as long as the handle lives.
    pub fn path(&self) -> PathBuf {
        path_of_descriptor(&self.file)
    }

    pub fn link_text(&self) -> io::Result<PathBuf> {
        let text = rustix::fs::readlinkat(&self.file, "", Vec::new())?;
        Ok(
            <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(text.into_bytes())
                .into(),
        )
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        std::fs::set_permissions(self.path(), Permissions::from_mode(mode))
    }

    pub fn read(&self) -> io::Result<File> {
        self.open_as_owner(File::options().read(true))
    }

    pub fn write(&self) -> io::Result<File> {
        self.open_as_owner(File::options().write(true))
    }

    /// A file's owner may open it whatever its mode.
    fn open_as_owner(&self, options: &std::fs::OpenOptions) -> io::Result<File> {
        if !self.metadata.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        match options.open(self.path()) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.set_mode(self.metadata.mode() | 0o600).or(Err(error))?;
                let opened = options.open(self.path());
                self.set_mode(self.metadata.mode()).and(opened)
            }
            opened => opened,
        }
    }
}

pub fn have_same_content(one: &Handle, other: &Handle) -> io::Result<bool> {
    let files = [one.read()?, other.read()?];
    loop {
        let mut pieces = [Vec::new(), Vec::new()];
        for (file, piece) in files.iter().zip(&mut pieces) {
            file.take(1 << 20).read_to_end(piece)?;
        }
        if pieces[0] != pieces[1] || pieces[0].is_empty() {
            return Ok(pieces[0] == pieces[1]);
        }
    }
}

/// Removes what is at `path`, read-only folders included.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let there = Handle::open(path)?;
    if there.metadata.is_dir() {
        if there.metadata.mode() & 0o700 != 0o700 {
            there.set_mode(0o700)?;
        }
        for entry in there.path().read_dir()? {
            remove_tree(&path.join(entry?.file_name()))?;
        }
    }
    let (folder, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    let flags = if there.metadata.is_dir() {
        AtFlags::REMOVEDIR
    } else {
        AtFlags::empty()
    };
    Ok(rustix::fs::unlinkat(
        Handle::open(folder)?.file,
        name,
        flags,
    )?)
}

/// Makes `to` hold what `from` does. Holes stay holes, and a file system that can share blocks
/// does.
pub fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    let metadata = from.metadata()?;
    to.set_len(0)?;
    let mut start = 0;
    while let Some(data) = next_data(from, &metadata, start) {
        from.seek(SeekFrom::Start(data.start))?;
        to.seek(SeekFrom::Start(data.start))?;
        io::copy(&mut from.take(data.end - data.start), &mut to)?;
        start = data.end;
    }
    if start < metadata.len() {
        to.set_len(metadata.len())?;
    }
    Ok(())
}

fn next_data(file: &File, metadata: &Metadata, start: u64) -> Option<std::ops::Range<u64>> {
    use rustix::fs::{SeekFrom, seek};
    let rest = Some(start..metadata.len()).filter(|rest| !rest.is_empty())?;
    if metadata.blocks() * 512 >= metadata.len() {
        return Some(rest);
    }
    match seek(file, SeekFrom::Data(start)) {
        Ok(data) => Some(
            data..seek(file, SeekFrom::Hole(data))
                .unwrap_or(rest.end)
                .max(data + 1),
        ),
        Err(rustix::io::Errno::NXIO) => None,
        Err(_) => Some(rest),
    }
}
