//! The Linux back end.

mod broker;
mod cgroup;
mod landlock;
mod mounts;
mod namespaces;
mod seccomp;
mod watch;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, ResolveFlags, StatxAttributes, StatxFlags};
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

pub use self::cgroup::{Cgroup, Cgroups};
pub use self::landlock::abi as landlock_abi;
pub use self::watch::FolderWatch;
use super::Level;
use super::wire::{NetworkSetup, Setup};

pub const RECEIVE_FLAGS: rustix::net::RecvFlags = rustix::net::RecvFlags::CMSG_CLOEXEC;

/// Names the step that failed.
trait Step<T> {
    fn step(self, name: impl std::fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, name: impl std::fmt::Display) -> io::Result<T> {
        self.map_err(Into::into)
            .map_err(|error| io::Error::new(error.kind(), format!("{name}: {}", crate::text::cause(&error))))
    }
}

/// The result of a raw system call.
fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Opens a path of the layout. Links were resolved when the layout was made, so one that is met now is a swap.
fn open_exactly(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(rustix::io::Errno::NOENT | rustix::io::Errno::LOOP | rustix::io::Errno::NOTDIR) => {
            Err(io::ErrorKind::StaleNetworkFileHandle.into())
        }
        opened => opened.step(format_args!("opening {}", path.display())),
    }
}

/// Still right after the binary has been upgraded in place.
pub fn own_binary() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// From Linux 5.14, RLIMIT_NPROC counts each user namespace on its own. It never binds root.
pub fn counts_processes_by_namespace() -> bool {
    let system = rustix::system::uname();
    let mut numbers = system.release().to_str().unwrap_or_default().split('.').map(|part| part.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(5), Some(14))
}

/// Call it after the first helper has started, so that commands keep the usual limit on descriptors.
pub fn prepare_server_process() {
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // By default glibc maps and unmaps each large buffer, and page faults then cost more than the copying.
    #[cfg(target_env = "gnu")]
    for (parameter, bytes) in
        [(libc::M_MMAP_THRESHOLD, 16 << 20), (libc::M_TRIM_THRESHOLD, 32 << 20), (libc::M_ARENA_MAX, 1)]
    {
        // SAFETY: mallopt takes two integers, and only tunes the allocator.
        unsafe { libc::mallopt(parameter, bytes) };
    }
}

/// A larger pipe lets a fast writer run on while its output is read.
pub fn resize_pipe(pipe: BorrowedFd) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20);
}

pub fn is_mounted(path: &Path) -> bool {
    let status =
        rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_DONT_SYNC, StatxFlags::empty());
    status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// `RECEIVE_FLAGS` has seen to it.
pub fn close_on_exec(_: &OwnedFd) {}

/// A client may leak descriptors into the server, and none of them may reach a command.
pub fn close_inherited_descriptors() {
    // SAFETY: the helper has only just started, so nothing in it owns a descriptor past standard error.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } < 0 {
        for descriptor in 3..4096 {
            // SAFETY: as above.
            unsafe { libc::close(descriptor) };
        }
    }
}

pub fn prepare_nursery(wants_namespaces: bool) -> io::Result<()> {
    rustix::thread::set_name(c"shellfence-cell")?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    if wants_namespaces {
        namespaces::enter_user_namespace()?;
        mounts::make_store()?;
    }
    // Cells inherit this. It keeps their memory and descriptors from commands that run as the same user.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Returns `None` in the child.
pub fn fork_cell(has_namespaces: bool) -> io::Result<Option<Pid>> {
    let flags = libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWIPC | libc::SIGCHLD;
    let forked = match has_namespaces {
        // SAFETY: with no stack and no shared memory this is a fork, and the nursery has one thread.
        // libc's cached thread id goes stale, which is harmless, as such a cell starts no thread.
        true => unsafe { libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) },
        // SAFETY: the nursery has one thread, so the child inherits no lock that is held.
        false => unsafe { libc::fork() }.into(),
    };
    Ok(Pid::from_raw(checked(forked).step("starting a cell")? as i32))
}

/// What each command gets on top of its cell's own fence.
#[derive(Default)]
pub struct Fence(Option<Arc<(OwnedFd, Option<seccompiler::BpfProgram>)>>);

impl Fence {
    /// Without a PID namespace, only a Landlock domain of its own keeps a command away from its cell.
    pub fn confine_child(&self, command: &mut Command) {
        let Some(inner) = self.0.clone() else { return };
        let confine = move || {
            landlock::restrict(&inner.0)?;
            inner.1.as_ref().map_or(Ok(()), |filter| seccomp::install(filter, 0).map(drop))
        };
        // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(confine) };
    }
}

/// Fences the calling process. Returns the handles that `setup.network` asks for.
pub fn confine(setup: &Setup, network: Option<OwnedFd>) -> io::Result<(Fence, Vec<OwnedFd>)> {
    let has_host_network = matches!(setup.network, NetworkSetup::Host);
    if setup.level == Level::Namespaces {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        let handles = namespaces::enter_network(&setup.network, network)?;
        mounts::build(&setup.layout)?;
        drop_privileges()?;
        if setup.landlock_abi > 0 {
            landlock::restrict(&landlock::for_mount_view(setup, has_host_network)?).step("applying Landlock")?;
        }
        seccomp::confine_in_namespaces()?;
        return Ok((Fence::default(), handles));
    }
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    if setup.level == Level::Off {
        return Ok((Fence::default(), Vec::new()));
    }
    drop_privileges()?;
    let ruleset = landlock::for_bare_host(setup)?;
    let broker = broker::start(&setup.layout.carved)?;
    landlock::restrict(&ruleset).step("applying Landlock")?;
    if let Some(listener) = seccomp::confine_on_bare_host(setup.landlock_abi, has_host_network)? {
        let _ = broker.send(listener);
    }
    Ok((Fence(Some(Arc::new((ruleset, seccomp::for_signals(setup.landlock_abi)?)))), Vec::new()))
}

/// With `no_new_privs`, not even root gets a capability back by running a program.
fn drop_privileges() -> io::Result<()> {
    rustix::thread::set_no_new_privs(true).step("setting no_new_privs")?;
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .step("dropping capabilities")
}

/// Renames within one folder, without following a link or replacing anything: commands may be racing it.
pub fn rename_in_place(path: &Path, new_name: &OsStr) -> io::Result<()> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let folder = open_exactly(folder)?;
    let rename = || rustix::fs::renameat_with(&folder, name, &folder, new_name, RenameFlags::NOREPLACE);
    match rename() {
        // The command took the folder's write permission away, to keep its file in place.
        Err(rustix::io::Errno::ACCESS) => {
            let mode = Mode::from(rustix::fs::fstat(&folder)?.st_mode) | Mode::RWXU;
            Ok(rustix::fs::chmod(broker::by_descriptor(&folder), mode).and_then(|()| rename())?)
        }
        renamed => Ok(renamed?),
    }
}
