//! Finds the file that a process means by a path, and its real name.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatVfsMountFlags};
use rustix::io::Errno;

use super::requester::Requester;
use super::{Halt, Rules};
use crate::model::kernel_paths::{own_link, split_off_name};
use crate::model::paths::is_under_any;
use crate::sandbox::fence::mounts;
use crate::sys::fs::{DELETED, MAX_LINKS};

/// What `/proc` shows of any process to any other, and commands may therefore read of their cell.
const PUBLIC_IN_PROC: [&str; 8] = [
    "cgroup",
    "cmdline",
    "comm",
    "mountinfo",
    "mounts",
    "stat",
    "statm",
    "status",
];

/// A path, as a system call gives it.
pub struct Name {
    folder: i32,
    pub path: PathBuf,
    flags: AtFlags,
}

impl Name {
    pub fn new(folder: u64, path: PathBuf, flags: AtFlags) -> Self {
        Self {
            folder: folder as i32,
            path,
            flags,
        }
    }

    fn follows(&self) -> bool {
        !self.flags.contains(AtFlags::SYMLINK_NOFOLLOW)
    }
}

/// A file that exists, whatever becomes of its name.
pub struct Object {
    pub handle: File,
    pub metadata: Metadata,
}

impl Object {
    pub fn new(handle: OwnedFd) -> io::Result<Self> {
        let handle = File::from(handle);
        Ok(Self {
            metadata: handle.metadata()?,
            handle,
        })
    }
}

/// A name in a folder that is held open.
pub struct Entry {
    pub folder: OwnedFd,
    /// With any final slashes, which change what the kernel does.
    pub name: OsString,
    pub path: PathBuf,
    pub there: Option<Object>,
}

pub enum Target {
    Found(Object),
    Absent(Entry),
}

/// What is known of an object's name.
pub enum Naming {
    At(PathBuf),
    /// It was there, and has been removed or replaced.
    Formerly(PathBuf),
    /// A pipe, a socket, or a file in memory.
    Never,
}

impl Rules {
    pub fn path_of(&self, handle: &impl AsRawFd) -> io::Result<PathBuf> {
        let text = rustix::fs::readlinkat(
            &self.own_descriptors,
            handle.as_raw_fd().to_string(),
            Vec::new(),
        )?;
        Ok(OsString::from_vec(text.into_bytes()).into())
    }

    /// Whether a command may have put this program there. In a private folder, such as the home,
    /// the owner's own are on read-only mounts. Their paths prove nothing, since a command can move
    /// a folder above one.
    pub fn may_be_planted(&self, path: &Path, open: impl FnOnce() -> Option<OwnedFd>) -> bool {
        let is_read_only = |file: OwnedFd| {
            rustix::fs::fstatvfs(file)
                .is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
        };
        is_under_any(path, &self.writable) && !open().is_some_and(is_read_only)
    }

    pub fn is_cover(&self, file: &File) -> bool {
        self.readable.is_none() && mounts::is_cover(file)
    }

    /// Whether only the supervisor, as a thread of the cell, could read this file of `/proc`.
    pub fn is_private_to_cell(&self, path: &Path) -> bool {
        let mut parts = path.strip_prefix("/proc").into_iter().flatten();
        let is_cells = parts.next().is_some_and(|process| {
            let thread = Path::new("self/task").join(process);
            rustix::fs::statat(&self.proc, thread, AtFlags::empty()).is_ok()
        });
        let is_public = PUBLIC_IN_PROC.iter().any(|name| path.ends_with(name))
            || parts.next().is_some_and(|folder| folder == "net");
        is_cells && !is_public
    }

    pub fn reopen(&self, handle: &impl AsRawFd, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = (flags - OFlags::NOFOLLOW) | OFlags::CLOEXEC | OFlags::NOCTTY;
        Ok(rustix::fs::openat(
            &self.own_descriptors,
            handle.as_raw_fd().to_string(),
            flags,
            Mode::empty(),
        )?)
    }

    /// A descriptor may be from a cell that has ended, and its path then means nothing here. So the
    /// name counts only if it leads back to the file.
    pub fn naming(&self, object: &Object) -> io::Result<Naming> {
        let path = self.path_of(&object.handle)?;
        let bytes = path.as_os_str().as_bytes();
        let identity = |metadata: &Metadata| (metadata.dev(), metadata.ino());
        Ok(
            if path.is_relative() || (bytes.starts_with(b"/memfd:") && object.metadata.nlink() == 0)
            {
                Naming::Never
            } else if path.symlink_metadata().map_or_else(
                // A command may work inside a folder that has been closed above it.
                |error| {
                    error.kind() == io::ErrorKind::PermissionDenied && !bytes.ends_with(DELETED)
                },
                |there| identity(&there) == identity(&object.metadata),
            ) {
                Naming::At(path)
            } else {
                Naming::Formerly(
                    OsStr::from_bytes(bytes.strip_suffix(DELETED).unwrap_or(bytes)).into(),
                )
            },
        )
    }
}

impl Requester<'_> {
    /// The supervisor follows no link in `/proc` but the process's own, since it can reach more.
    fn open_handle(&self, name: &Name, path: &Path, flags: OFlags) -> Result<OwnedFd, Halt> {
        let own_folder = self.without_proc_self(path)?;
        let (base, rest) = match own_link(path, self.call.pid) {
            Some((link, rest)) => (Some(self.follow(&link)?), rest),
            None if path.is_absolute() => (None, own_folder.as_deref().unwrap_or(path)),
            None => (Some(self.descriptor(name.folder)?), path),
        };
        match base {
            Some(base) if rest.as_os_str().is_empty() => Ok(base),
            base => {
                let base = base.as_ref().map_or(CWD, AsFd::as_fd);
                let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
                let open = |resolve| rustix::fs::openat2(base, rest, flags, Mode::empty(), resolve);
                match open(ResolveFlags::NO_MAGICLINKS) {
                    // A real loop gives this error either way.
                    Err(Errno::LOOP) if open(ResolveFlags::empty()).err() != Some(Errno::LOOP) => {
                        Err(Halt::LetThrough)
                    }
                    opened => Ok(opened?),
                }
            }
        }
    }

    /// To the supervisor, `/proc/self` is the cell.
    fn without_proc_self(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        let (folder, rest) = if let Ok(rest) = path.strip_prefix("/proc/self") {
            (format!("/proc/{}", self.process()?), rest)
        } else if let Ok(rest) = path.strip_prefix("/proc/thread-self") {
            (format!("/proc/{0}/task/{0}", self.call.pid), rest)
        } else {
            return Ok(None);
        };
        Ok(Some(Path::new(&folder).join(rest)))
    }

    /// The last name of a path, which is not followed.
    pub fn entry(&self, name: &Name) -> Result<Entry, Halt> {
        self.entry_at(name, &name.path)
    }

    fn entry_at(&self, name: &Name, path: &Path) -> Result<Entry, Halt> {
        // Nothing can be made, removed or renamed under these, and the kernel knows what to say.
        let (above, written, last) = split_off_name(path)
            .filter(|(.., last)| *last != "." && *last != "..")
            .ok_or(Halt::LetThrough)?;
        let folder = self.open_handle(name, above, OFlags::DIRECTORY)?;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let there = match rustix::fs::openat(&folder, last, flags, Mode::empty()) {
            Err(Errno::NOENT) => None,
            opened => Some(Object::new(opened?)?),
        };
        Ok(Entry {
            path: self.rules.path_of(&folder)?.join(last),
            folder,
            name: written.into(),
            there,
        })
    }

    /// The file that the path leads to or, with `may_be_absent`, the place for a new one.
    pub fn target(&self, name: &Name, may_be_absent: bool) -> Result<Target, Halt> {
        if name.path.as_os_str().is_empty() && !name.flags.contains(AtFlags::EMPTY_PATH) {
            return Err(Errno::NOENT.into());
        }
        let last_link = if name.follows() {
            OFlags::empty()
        } else {
            OFlags::NOFOLLOW
        };
        let mut path = name.path.clone();
        for _ in 0..MAX_LINKS {
            let halt = match self.open_handle(name, &path, last_link) {
                Ok(handle) => return Ok(Target::Found(Object::new(handle)?)),
                Err(Halt::Failed(error))
                    if !may_be_absent || error.kind() != io::ErrorKind::NotFound =>
                {
                    return Err(error.into());
                }
                Err(halt) => halt,
            };
            // The last name may be a link that dangles, or that leads into `/proc`.
            let entry = match self.entry_at(name, &path) {
                Err(Halt::LetThrough) => return Err(halt),
                entry => entry?,
            };
            match &entry.there {
                None if may_be_absent => return Ok(Target::Absent(entry)),
                Some(link) if link.metadata.is_symlink() => {
                    if entry.path.starts_with("/proc") {
                        return Err(Halt::LetThrough);
                    }
                    let text = rustix::fs::readlinkat(&link.handle, "", Vec::new())?;
                    let above = split_off_name(&path).map_or(Path::new(""), |(above, ..)| above);
                    path = above.join(OsStr::from_bytes(text.as_bytes()));
                }
                _ => {}
            }
        }
        Err(Errno::LOOP.into())
    }

    pub fn object(&self, name: &Name) -> Result<Object, Halt> {
        match self.target(name, false)? {
            Target::Found(object) => Ok(object),
            Target::Absent(_) => Err(Errno::NOENT.into()),
        }
    }
}
