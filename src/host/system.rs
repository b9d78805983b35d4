//! What every command may read of the host, and which parts of that are secret.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use crate::sys::sync::Lock;
use crate::sys::{self, fs, user};

pub const SYSTEM_FOLDERS: [&str; 18] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/snap",
    "/nix/store",
    "/gnu/store",
    "/run/current-system",
    "/run/opengl-driver",
    "/nix/var/nix/profiles",
    "/sys/devices/system/cpu",
    // Files in /etc lead to these.
    "/var/lib/ca-certificates",
    "/var/cache/ca-certs",
    "/var/cache/fontconfig",
];
/// No cell has a controlling terminal, so `/dev/tty` leads only to one that a call was given.
pub const DEVICES: [&str; 6] = [
    "/dev/tty",
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
];
/// Without a `/proc` and `/dev` of its own, a command gets only these parts of the host's.
pub const BARE_READABLE: [&str; 9] = [
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/loadavg",
    "/proc/uptime",
    "/proc/version",
    "/proc/filesystems",
    "/dev/random",
    "/dev/urandom",
];
pub const BARE_WRITABLE: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/full"];
/// A grant of `/` leaves these out. They hold other processes, devices, sockets and other users'
/// scratch files.
const NEVER_BY_ROOT: [&str; 5] = ["/proc", "/sys", "/dev", "/run", "/tmp"];
/// Secret even where the user, or one of their groups, may read them.
const SECRETS: [&str; 12] = [
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/sudoers",
    "/etc/sudoers.d",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/krb5.keytab",
    "/var/backups",
    "/var/mail",
    "/var/spool",
];

pub fn is_system_path(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// A folder, program or library of the system, which commands need in order to start.
pub fn is_shared_code(path: &Path) -> bool {
    let is_plain_file = path
        .metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 == 0);
    let is_library = path
        .iter()
        .any(|part| ["lib", "lib32", "lib64"].iter().any(|name| part == *name));
    path.parent().is_none() || (is_system_path(path) && (is_library || !is_plain_file))
}

/// What a grant of `/` stands for.
pub fn top_level_folders() -> io::Result<Vec<PathBuf>> {
    let paths = fs::list("/".as_ref())?
        .into_iter()
        .map(|entry| entry.path());
    Ok(paths
        .filter(|path| !NEVER_BY_ROOT.iter().any(|never| path == Path::new(never)))
        .collect())
}

/// Remembers the first answer that is whole.
fn cached(
    cache: &'static OnceLock<Vec<PathBuf>>,
    find: impl FnOnce() -> io::Result<Vec<PathBuf>>,
) -> io::Result<&'static [PathBuf]> {
    static SEARCH: Mutex<()> = Mutex::new(());
    let _turn = cache.get().is_none().then(|| SEARCH.locked());
    if let Some(paths) = cache.get() {
        return Ok(paths);
    }
    let paths = find()?;
    Ok(cache.get_or_init(|| paths))
}

/// Every home folder that this user can learn of.
pub fn homes() -> io::Result<&'static [PathBuf]> {
    static HOMES: OnceLock<Vec<PathBuf>> = OnceLock::new();
    cached(&HOMES, || {
        let mut homes = match fs::list("/home".as_ref()) {
            Ok(entries) => entries.iter().map(|entry| entry.path()).collect(),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Vec::new(),
            Err(error) => return Err(error),
        };
        let own = user::home().map(|home| fs::real_path(&home));
        homes.extend(own.filter(|home| home.parent().is_some()));
        homes.push("/root".into());
        homes.sort();
        homes.dedup();
        Ok(homes)
    })
}

pub fn is_dot_file(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// True only when the workspace is `/` or holds a home folder: these are either the system's, or
/// hidden whole.
pub fn needs_no_search(folder: &Path) -> bool {
    match folder.parent() {
        Some(parent) if parent.parent().is_none() => SYSTEM_FOLDERS
            .iter()
            .chain(&NEVER_BY_ROOT)
            .chain(&["/var", "/nix"])
            .any(|system| folder == Path::new(system)),
        Some(parent) => {
            is_dot_file(folder)
                && homes().is_ok_and(|homes| homes.iter().any(|home| home == parent))
        }
        None => false,
    }
}

/// Those that this user could otherwise read, within `is_visible`.
pub fn secrets(is_visible: impl Fn(&Path) -> bool) -> io::Result<Vec<PathBuf>> {
    let is_open = |path: &PathBuf| {
        let wanted = if path.is_dir() {
            rustix::fs::Access::EXEC_OK
        } else {
            rustix::fs::Access::READ_OK
        };
        !path.is_symlink() && rustix::fs::access(path, wanted).is_ok()
    };
    let listed = SECRETS
        .iter()
        .map(PathBuf::from)
        .chain(secrets_of_root()?.iter().cloned());
    Ok(listed
        .filter(|path| is_visible(path) && is_open(path))
        .collect())
}

/// For root, this search is the slowest part of the first call, so it starts with the server.
pub fn start_search_for_secrets() {
    if user::is_root() {
        // The first view searches again if this fails, and reports why.
        let _ = std::thread::Builder::new().spawn(secrets_of_root);
    }
}

/// Root owns these, so it reads them without any capability.
fn secrets_of_root() -> io::Result<&'static [PathBuf]> {
    static SECRETS_OF_ROOT: OnceLock<Vec<PathBuf>> = OnceLock::new();
    cached(&SECRETS_OF_ROOT, || {
        let mut found = Vec::new();
        if user::is_root() {
            find_private("/etc".as_ref(), &mut found)?;
            found.extend(["/var/lib", "/var/log"].map(PathBuf::from));
        }
        Ok(found)
    })
}

/// Adds what not everyone may read, and what cannot be looked at.
fn find_private(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    let entries = match fs::list(folder) {
        Ok(entries) => entries,
        Err(error) if sys::lacks_descriptors(&error) => return Err(error),
        Err(_) => {
            found.push(folder.into());
            return Ok(());
        }
    };
    for entry in entries
        .iter()
        .filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_symlink()))
    {
        match entry.metadata() {
            Ok(metadata) if metadata.mode() & 0o004 == 0 => found.push(entry.path()),
            Ok(metadata) if metadata.is_dir() => find_private(&entry.path(), found)?,
            Ok(_) => {}
            Err(_) => found.push(entry.path()),
        }
    }
    Ok(())
}
