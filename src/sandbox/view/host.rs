//! What every command may read of the host, and which parts of that are secret.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::paths::{self, Trace};

pub const SYSTEM_FOLDERS: [&str; 13] = [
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
    "/sys/devices/system/cpu",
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
/// A grant of `/` leaves these out. They hold other processes, devices, sockets and other users' scratch files.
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
    let is_plain_file = path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 == 0);
    let is_library = path.iter().any(|part| ["lib", "lib32", "lib64"].iter().any(|name| part == *name));
    path.parent().is_none() || (is_system_path(path) && (is_library || !is_plain_file))
}

pub fn top_level_folders() -> Vec<PathBuf> {
    let entries = Path::new("/").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| !NEVER_BY_ROOT.iter().any(|never| path == Path::new(never))).collect()
}

static HOMES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let others = Path::new("/home").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let own = paths::home().map(|home| Trace::of(&home).real).filter(|home| home.parent().is_some());
    others.chain(own).chain([PathBuf::from("/root")]).collect::<indexmap::IndexSet<_>>().into_iter().collect()
});

pub fn homes() -> &'static [PathBuf] {
    &HOMES
}

pub fn is_dot_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// True only when the workspace is `/` or holds a home folder: these are either the system's, or hidden whole.
pub fn needs_no_search(folder: &Path) -> bool {
    match folder.parent() {
        Some(parent) if parent.parent().is_none() => SYSTEM_FOLDERS
            .iter()
            .chain(&NEVER_BY_ROOT)
            .chain(&["/var", "/nix"])
            .any(|system| folder == Path::new(system)),
        parent => is_dot_file(folder) && homes().iter().any(|home| Some(&**home) == parent),
    }
}

/// Those that this user could otherwise read, within `is_visible`.
pub fn secrets(is_visible: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    static ROOT_ONLY: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let mut found = Vec::new();
        // Root owns these, so it reads them without any capability.
        if rustix::process::geteuid().is_root() {
            not_for_everyone("/etc".as_ref(), &mut found);
            found.extend(["/var/lib", "/var/log"].map(PathBuf::from));
        }
        found
    });
    let listed = SECRETS.iter().map(PathBuf::from).chain(ROOT_ONLY.iter().cloned()).filter(|path| is_visible(path));
    let is_open = |path: &PathBuf| {
        let wanted = if path.is_dir() { rustix::fs::Access::EXEC_OK } else { rustix::fs::Access::READ_OK };
        !path.is_symlink() && rustix::fs::access(path, wanted).is_ok()
    };
    listed.filter(is_open).collect()
}

fn not_for_everyone(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
        match (!is_link).then(|| entry.metadata().ok()).flatten() {
            Some(metadata) if metadata.mode() & 0o004 == 0 => found.push(entry.path()),
            Some(metadata) if metadata.is_dir() => not_for_everyone(&entry.path(), found),
            _ => {}
        }
    }
}

/// The paths that sockets of the host's network are bound to. Some are relative.
pub fn bound_sockets() -> Vec<PathBuf> {
    let table = String::from_utf8_lossy(&std::fs::read("/proc/net/unix").unwrap_or_default()).into_owned();
    let path_of = |line: &str| {
        let after_columns = (0..7).try_fold(line, |rest, _| Some(rest.trim_start().split_once(' ')?.1))?;
        (!after_columns.starts_with('@')).then(|| PathBuf::from(after_columns))
    };
    table.lines().skip(1).filter_map(path_of).collect()
}
