//! The Linux back end.

mod broker;
mod cgroup;
mod landlock;
mod mounts;
mod namespaces;
mod seccomp;
mod spawn;
mod watch;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, ResolveFlags, StatxAttributes, StatxFlags};
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

pub use self::cgroup::{Cgroup, Cgroups};
pub use self::landlock::abi as landlock_abi;
pub use self::spawn::spawn;
pub use self::watch::FolderWatch;
use super::Level;
use super::wire::{Layout, NetworkSetup, Setup};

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
pub fn resize_pipe(pipe: BorrowedFd, bytes: usize) {
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, bytes);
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
pub struct Fence {
    ruleset: Option<OwnedFd>,
    signal_filter: Option<seccompiler::BpfProgram>,
}

impl Fence {
    /// Without a PID namespace, only a Landlock domain of its own keeps a command away from its cell.
    /// Safe between fork and exec.
    fn confine_child(&self) -> io::Result<()> {
        self.ruleset.iter().try_for_each(landlock::restrict)?;
        self.signal_filter.iter().try_for_each(|filter| seccomp::install(filter, 0).map(drop))
    }
}

/// The part of the fence that does not depend on files. Returns the handles that `setup.network` asks for.
pub fn isolate(setup: &Setup, network: Option<OwnedFd>) -> io::Result<Vec<OwnedFd>> {
    if setup.level != Level::Namespaces {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        return Ok(Vec::new());
    }
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let handles = namespaces::enter_network(&setup.network, network)?;
    seccomp::confine_in_namespaces()?;
    Ok(handles)
}

/// Completes the fence around the calling process.
pub fn confine(setup: &Setup, layout: &Layout) -> io::Result<Fence> {
    let (abi, has_host_network) = (setup.landlock_abi, matches!(setup.network, NetworkSetup::Host));
    match setup.level {
        Level::Off => Ok(Fence::default()),
        Level::Namespaces => {
            mounts::build(layout)?;
            drop_privileges()?;
            if abi > 0 {
                landlock::restrict(&landlock::for_mount_view(layout, abi, has_host_network)?)
                    .step("applying Landlock")?;
            }
            Ok(Fence::default())
        }
        Level::Landlock | Level::Outer => {
            drop_privileges()?;
            let (ruleset, broker) = (landlock::for_bare_host(layout, abi)?, broker::start(&layout.carved)?);
            landlock::restrict(&ruleset).step("applying Landlock")?;
            if let Some(listener) = seccomp::confine_on_bare_host(abi, has_host_network)? {
                let _ = broker.send(listener);
            }
            Ok(Fence { ruleset: Some(ruleset), signal_filter: seccomp::for_signals(abi)? })
        }
    }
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

/// Creates a file that must not exist yet, with no link followed on the way.
pub fn create_in_place(path: &Path, content: &[u8]) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = rustix::fs::openat(open_exactly(folder)?, name, flags, Mode::RUSR | Mode::WUSR)?;
    io::Write::write_all(&mut std::fs::File::from(file), content)
}
