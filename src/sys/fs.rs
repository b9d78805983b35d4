//! Looks at the disk, and keeps "it is not there" apart from "it cannot be seen".

use std::ffi::OsStr;
use std::fs::{DirEntry, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

#[cfg(target_os = "linux")]
use super::linux::can_lease;
use crate::model::paths::Trace;

/// The kernel's own bound on links in one lookup.
pub const MAX_LINKS: usize = 40;
/// In `/proc`, it follows the path of a file that has been removed.
pub const DELETED: &[u8] = b" (deleted)";
const MAX_NAME_BYTES: usize = 255;

/// Creates `folder` and its missing parents, for their owner alone.
pub fn create_private_dir(folder: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
}

/// Puts a whole file at `path` in one step, for its owner alone.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_private_dir(folder)?;
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    io::Write::write_all(&mut temporary, content)?;
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    Ok(())
}

/// For a file that the server makes for commands. A script among them can be run.
pub fn mode_for(content: &[u8]) -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(if content.starts_with(b"#!") {
        0o755
    } else {
        0o644
    })
}

/// Whether the error proves that nothing is at the path.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

/// Whether nothing that this user put at `path`, or could open up, can be there.
pub fn is_out_of_reach(error: &io::Error, path: &Path) -> bool {
    let is_anothers = |folder: &Path| {
        let user = rustix::process::geteuid().as_raw();
        folder != path
            && folder
                .metadata()
                .is_ok_and(|metadata| metadata.uid() != user)
    };
    match error.raw_os_error() {
        Some(libc::EACCES) => nearest_visible(path).is_some_and(is_anothers),
        Some(libc::ELOOP) => true,
        // A path that is too long as a whole can still be reached step by step.
        Some(libc::ENAMETOOLONG) => path.iter().any(|part| part.len() > MAX_NAME_BYTES),
        _ => is_absent(error),
    }
}

/// A handle on what is at `path`, with no link followed. A link on the way gives ELOOP.
#[cfg(target_os = "linux")]
pub fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(
        CWD,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )?)
}

#[cfg(not(target_os = "linux"))]
pub fn open_without_links(_: &Path) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A path that leads to exactly the file behind `descriptor`.
pub fn path_of_descriptor(descriptor: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

#[cfg(target_os = "linux")]
pub fn make_named_pipe(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(
        rustix::fs::CWD,
        path,
        rustix::fs::Mode::RUSR,
    )?)
}

#[cfg(not(target_os = "linux"))]
pub fn make_named_pipe(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Whether any process may still write a file that is open for reading.
pub fn may_have_writers(file: &File) -> bool {
    !can_lease(file, libc::F_RDLCK as _)
}

/// Whether any process may have the file open or mapped, but for this one descriptor.
pub fn may_be_open_elsewhere(file: &File) -> bool {
    !can_lease(file, libc::F_WRLCK as _)
}

#[cfg(not(target_os = "linux"))]
fn can_lease(_: &File, _: libc::c_int) -> bool {
    false
}

/// Whether a file that is open for reading can change only by a new open of its one name.
pub fn is_sealed(file: &File) -> bool {
    !may_have_writers(file) && file.metadata().is_ok_and(|metadata| metadata.nlink() <= 1)
}

/// All of the file, wherever its offset stands.
pub fn read_whole(file: &File, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    let mut piece = [0; 16 << 10];
    while content.len() as u64 <= max_bytes {
        match file.read_at(&mut piece, content.len() as u64)? {
            0 => return Ok(content),
            count => content.extend(&piece[..count]),
        }
    }
    Err(io::ErrorKind::FileTooLarge.into())
}

/// Whether the file system of `folder` takes `a` and `A` for one name.
pub fn ignores_case(folder: &Path) -> bool {
    let swap_case = |byte: &u8| byte ^ if byte.is_ascii_alphabetic() { 0x20 } else { 0 };
    let inode = |path: PathBuf| path.symlink_metadata().ok().map(|metadata| metadata.ino());
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths = entries.map(|entry| entry.path()).chain([folder.into()]);
    let verdict = paths.find_map(|path| {
        let name = path.file_name()?.as_bytes();
        let other: Vec<_> = name.iter().map(swap_case).collect();
        let twin = (other != name).then(|| path.with_file_name(OsStr::from_bytes(&other)))?;
        Some(inode(twin) == Some(inode(path)?))
    });
    verdict == Some(true)
}

/// Every entry of `folder`, or an error: part of a listing must never pass for the whole.
/// A folder that is not there is empty.
pub fn list(folder: &Path) -> io::Result<Vec<DirEntry>> {
    // Listing takes no right to search the folder, and going through `.` does.
    let searchable = folder.join(".").metadata();
    match searchable.and_then(|_| folder.read_dir()?.collect()) {
        Err(error) if is_absent(&error) => Ok(Vec::new()),
        listing => listing,
    }
}

/// The longest start of `path` that can be looked at.
pub fn nearest_visible(path: &Path) -> Option<&Path> {
    path.ancestors()
        .find(|above| above.symlink_metadata().is_ok())
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0)
}

/// `path` without links. Parts that do not exist yet are kept as written.
pub fn real_path(path: &Path) -> PathBuf {
    trace(path).real
}

pub fn trace(path: &Path) -> Trace {
    let mut trace = Trace {
        exists: true,
        ..Trace::default()
    };
    follow(&mut trace, path);
    trace
}

fn follow(trace: &mut Trace, path: &Path) {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(trace.real.pop()),
            Component::RootDir | Component::Prefix(_) => trace.real = PathBuf::from("/"),
            Component::Normal(name) => enter(trace, Path::new(name)),
        }
    }
}

fn enter(trace: &mut Trace, name: &Path) {
    trace.real.push(name);
    match std::fs::read_link(&trace.real) {
        Ok(target) if trace.links.len() < MAX_LINKS => {
            trace.links.push((trace.real.clone(), target.clone()));
            trace.real.pop();
            follow(trace, &target);
        }
        // It exists, and is not a link.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
        _ => trace.exists = false,
    }
}

/// Tells one state of a file from another. Symbolic links are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stamp {
    device: u64,
    inode: u64,
    /// File systems hand a freed inode number straight to the next new file.
    born: Option<SystemTime>,
    changed: Option<(i64, i64, u64)>,
}

impl Stamp {
    pub fn identity_of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            born: metadata.created().ok(),
            changed: None,
        }
    }

    /// Differs once another file takes the name.
    pub fn identity(path: &Path) -> Option<Self> {
        Some(Self::identity_of(&path.metadata().ok()?))
    }

    pub fn without_content(self) -> Self {
        Self {
            changed: None,
            ..self
        }
    }

    /// Also differs once the file, or the folder's list of entries, is changed in place.
    pub fn content(path: &Path) -> Option<Self> {
        Some(Self::content_of(&path.metadata().ok()?))
    }

    pub fn content_of(metadata: &Metadata) -> Self {
        Self {
            changed: Some((metadata.ctime(), metadata.ctime_nsec(), metadata.len())),
            ..Self::identity_of(metadata)
        }
    }
}
