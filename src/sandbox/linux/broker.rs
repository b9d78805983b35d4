//! Changes modes, owners and times for commands on hosts without namespaces.
//!
//! Landlock does not cover these calls, and linkers and installers cannot do without them. So seccomp hands
//! each one to this thread, which opens the file itself, sees where it is, and acts only inside a writable
//! grant. It acts on its own descriptor and never lets the call go on, so nothing can be swapped in between.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use libc::c_long;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};

use super::checked;
use crate::sandbox::wire::{Access, Grant};

const FCHMODAT2: c_long = 452;

/// Older forms of `utimensat`, which libc no longer uses.
#[cfg(target_arch = "x86_64")]
pub const NOT_BROKERED: [c_long; 3] = [libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat];
#[cfg(not(target_arch = "x86_64"))]
pub const NOT_BROKERED: [c_long; 0] = [];

#[derive(Clone, Copy)]
enum Change {
    Mode,
    Owner,
    Times,
}

/// How a call's first arguments name its file. The new values follow them.
#[derive(Clone, Copy)]
enum Naming {
    Descriptor,
    /// A folder and a path, and the position of the flags if there are any.
    At(Option<usize>),
    #[cfg(target_arch = "x86_64")]
    Path(AtFlags),
}

const CALLS: &[(c_long, Change, Naming)] = &[
    (libc::SYS_fchmod, Change::Mode, Naming::Descriptor),
    (libc::SYS_fchmodat, Change::Mode, Naming::At(None)),
    (FCHMODAT2, Change::Mode, Naming::At(Some(3))),
    (libc::SYS_fchown, Change::Owner, Naming::Descriptor),
    (libc::SYS_fchownat, Change::Owner, Naming::At(Some(4))),
    (libc::SYS_utimensat, Change::Times, Naming::At(Some(3))),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, Change::Mode, Naming::Path(AtFlags::empty())),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, Change::Owner, Naming::Path(AtFlags::empty())),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, Change::Owner, Naming::Path(AtFlags::SYMLINK_NOFOLLOW)),
];

pub fn calls() -> Vec<c_long> {
    CALLS.iter().map(|(number, ..)| *number).collect()
}

/// A path that leads to exactly the file behind `descriptor`.
pub fn by_descriptor(descriptor: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

/// Call it before the cell confines itself, so that the thread stays outside the fence. Then send it the listener.
pub fn start(grants: &[Grant]) -> io::Result<mpsc::Sender<OwnedFd>> {
    let writable = grants.iter().filter(|grant| grant.access == Access::Write && !grant.path.starts_with("/dev"));
    let writable: Vec<_> = writable.map(|grant| grant.path.clone()).collect();
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().stack_size(128 << 10).spawn(move || {
        if let Ok(listener) = receiver.recv() {
            while answer_one(&listener, &writable).is_ok() {}
        }
    })?;
    Ok(sender)
}

fn answer_one(listener: &OwnedFd, writable: &[PathBuf]) -> io::Result<()> {
    let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
    let mut notice = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
    // SAFETY: this request fills in one `seccomp_notif`, which is zeroed as the kernel demands.
    match checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) }.into()) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => return Ok(()),
        received => received?,
    };
    let error = carry_out(&notice, writable).err().map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EPERM));
    let answer = libc::seccomp_notif_resp { id: notice.id, val: 0, error, flags: 0 };
    // SAFETY: this request reads one `seccomp_notif_resp`. It fails only if the caller has gone.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    Ok(())
}

fn carry_out(notice: &libc::seccomp_notif, writable: &[PathBuf]) -> io::Result<()> {
    let known = CALLS.iter().find(|(number, ..)| *number == c_long::from(notice.data.nr));
    let (_, change, naming) = known.ok_or(io::ErrorKind::Unsupported)?;
    let (caller, arguments) = (PathBuf::from(format!("/proc/{}", notice.pid)), notice.data.args);
    let (folder, path, flags, values) = match *naming {
        Naming::Descriptor => (arguments[0] as i32, 0, AtFlags::empty(), &arguments[1..]),
        Naming::At(position) => {
            let flags = AtFlags::from_bits_retain(position.map_or(0, |position| arguments[position] as u32));
            (arguments[0] as i32, arguments[1], flags, &arguments[2..])
        }
        #[cfg(target_arch = "x86_64")]
        Naming::Path(flags) => (libc::AT_FDCWD, arguments[0], flags, &arguments[1..]),
    };
    let file = open_as_caller(&caller, folder, path, flags)?;
    let place = by_descriptor(&file);
    if !crate::paths::is_under_any(&std::fs::read_link(&place)?, writable) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let id = |raw: u64| Some(raw as u32).filter(|id| *id != u32::MAX);
    match change {
        Change::Mode => Ok(rustix::fs::chmod(place, Mode::from_bits_truncate(values[0] as u32))?),
        Change::Owner => std::os::unix::fs::chown(place, id(values[0]), id(values[1])),
        Change::Times => Ok(rustix::fs::utimensat(CWD, place, &read_times(&caller, values[0])?, AtFlags::empty())?),
    }
}

fn read_memory(caller: &Path, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    std::fs::File::open(caller.join("mem"))?.read_at(buffer, address)
}

fn open_as_caller(caller: &Path, folder: i32, path_address: u64, flags: AtFlags) -> io::Result<OwnedFd> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    if path_address != 0 {
        read_memory(caller, path_address, &mut buffer)?;
    }
    let path = Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(&buffer).map_err(io::Error::other)?.to_bytes()));
    let base = caller.join(if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") });
    let (full, follows) = match path.strip_prefix("/proc/self") {
        Ok(rest) => (caller.join(rest), true),
        Err(_) if !path.as_os_str().is_empty() => (base.join(path), !flags.contains(AtFlags::SYMLINK_NOFOLLOW)),
        Err(_) if path_address == 0 || flags.contains(AtFlags::EMPTY_PATH) => (base, true),
        Err(_) => return Err(rustix::io::Errno::NOENT.into()),
    };
    let last_link = if follows { OFlags::empty() } else { OFlags::NOFOLLOW };
    Ok(rustix::fs::open(full, OFlags::PATH | OFlags::CLOEXEC | last_link, Mode::empty())?)
}

fn read_times(caller: &Path, address: u64) -> io::Result<Timestamps> {
    let mut numbers = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW];
    if address != 0 {
        let mut bytes = [0; 32];
        read_memory(caller, address, &mut bytes)?;
        numbers = std::array::from_fn(|index| i64::from_ne_bytes(bytes.as_chunks().0[index]));
    }
    let time = |at: usize| Timespec { tv_sec: numbers[at], tv_nsec: numbers[at + 1] };
    Ok(Timestamps { last_access: time(0), last_modification: time(2) })
}
