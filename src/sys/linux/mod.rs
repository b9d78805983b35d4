//! Linux's calls for confinement that rustix does not offer safely.

pub(super) mod inotify;
pub mod remote_memory;
pub mod seccomp;
pub(super) mod vfork;

use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::mount::{MountAttrFlags, MountPropagationFlags};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use super::checked;

const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;

/// The major and the minor number.
pub fn kernel_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_str().unwrap_or_default();
    let mut numbers = release.split('.').map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// 0 without Landlock.
pub fn landlock_abi() -> u32 {
    // SAFETY: with no attributes and this flag, the call only returns a number.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0,
            0,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    };
    u32::try_from(abi).unwrap_or(0)
}

/// Binds the calling thread and all that it starts. Safe between fork and exec.
pub fn landlock_restrict(ruleset: &OwnedFd) -> io::Result<()> {
    // SAFETY: the call takes a descriptor and flags, and touches no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}

pub fn unshare_user_and_mounts() -> io::Result<()> {
    // SAFETY: the danger lies in unsharing the descriptor table, which these flags do not.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?)
}

pub fn unshare_network() -> io::Result<()> {
    // SAFETY: as above.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?)
}

/// Forks into new PID, mount and IPC namespaces. Returns `None` in the child. Only for a process
/// with one thread.
pub fn fork_into_namespaces() -> io::Result<Option<Pid>> {
    let flags = libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWIPC | libc::SIGCHLD;
    // SAFETY: with no stack and no shared memory this is a fork, and the caller has one thread.
    // libc's cached id of that thread goes stale. Only calls that are aimed at it would use that.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) })?;
    Ok(Pid::from_raw(pid as i32))
}

pub fn raise_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    let ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_short;
    let request = libc::ifreq {
        ifr_name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags },
    };
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

#[derive(Clone, Copy)]
pub enum MountDepth {
    OneMount,
    WholeTree,
}

/// Also makes the mount private, so that nothing the host mounts later shows up beneath it.
pub fn set_mount_attributes(
    mount: &OwnedFd,
    attributes: MountAttrFlags,
    depth: MountDepth,
) -> io::Result<()> {
    let request = libc::mount_attr {
        attr_set: attributes.bits().into(),
        attr_clr: 0,
        propagation: MountPropagationFlags::PRIVATE.bits().into(),
        userns_fd: 0,
    };
    let flags = match depth {
        MountDepth::OneMount => libc::AT_EMPTY_PATH,
        MountDepth::WholeTree => libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
    };
    let size = size_of_val(&request);
    // SAFETY: the path is a C string, and `request` is `size` bytes long. The kernel only reads
    // them.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &request,
            size,
        )
    };
    checked(result).map(drop)
}

#[derive(Clone, Copy)]
pub enum StatusForm {
    Stat,
    /// With the mask of the fields that are wanted.
    Statx(u32),
}

/// Writes what `stat` or `statx` says of `file` into another process's memory.
pub fn write_status(
    file: &std::fs::File,
    form: StatusForm,
    pid: u32,
    address: u64,
) -> io::Result<()> {
    let mut status = [0_u64; 32];
    const { assert!(size_of::<libc::stat>() <= 256 && size_of::<libc::statx>() <= 256) };
    let (descriptor, place) = (file.as_raw_fd(), status.as_mut_ptr());
    // SAFETY: each call fills in one structure, for which `status` has the room and the alignment.
    let length = unsafe {
        match form {
            StatusForm::Stat => {
                checked(libc::fstat(descriptor, place.cast())).map(|_| size_of::<libc::stat>())
            }
            StatusForm::Statx(mask) => {
                let result = libc::syscall(
                    libc::SYS_statx,
                    descriptor,
                    c"".as_ptr(),
                    libc::AT_EMPTY_PATH,
                    mask,
                    place,
                );
                checked(result).map(|_| size_of::<libc::statx>())
            }
        }
    }?;
    remote_memory::write(
        pid,
        address,
        &status.map(u64::to_ne_bytes).as_flattened()[..length],
    )
}

/// Takes a lease on the file, and gives it back. The kernel grants one for reading only if nobody
/// can write the file, and one for writing only if nobody else has it open.
pub fn can_lease(file: &std::fs::File, kind: libc::c_int) -> bool {
    const F_SETSIG: libc::c_int = 10;
    let descriptor = file.as_raw_fd();
    // SAFETY: these take a descriptor and a number. An open that comes during the lease raises
    // SIGURG, which is ignored, in place of SIGIO, which is fatal.
    unsafe {
        libc::fcntl(descriptor, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(descriptor, libc::F_SETLEASE, kind) == 0
            && libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_UNLCK) == 0
    }
}

/// Leaves signals to the process's other threads.
pub fn block_signals() {
    let mut all = std::mem::MaybeUninit::uninit();
    // SAFETY: sigfillset fills in the set, which pthread_sigmask then only reads.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}

pub fn is_mount_root(path: &Path) -> io::Result<bool> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_DONT_SYNC;
    let status = rustix::fs::statx(CWD, path, flags, StatxFlags::empty())?;
    Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}
