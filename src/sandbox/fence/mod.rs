//! Puts up the fence on Linux, in a helper process. The server only asks what the kernel offers.

mod filter;
mod holders;
mod landlock;
mod mounts;
mod network;
mod seccomp;
mod supervisor;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::FileType;
use rustix::process::{DumpableBehavior, Pid, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};

pub use self::holders::first_held;
pub use self::landlock::abi as landlock_abi;
pub use self::mounts::cover_in;
pub use self::supervisor::Supervisor;
use super::confined::Confined;
use super::wire::{During, NetworkSetup, Setup};
use super::{NoSupervisor, SetupError};
use crate::model::Level;
use crate::sys::channel::Channel;
use crate::sys::{self, linux};
use crate::workspace::{ABI_WITH_MOVES, Layout};

/// Opens a path of the layout. Links were resolved when the layout was made, so one that is met
/// now is a swap.
fn open_exactly(path: &Path) -> Result<OwnedFd, SetupError> {
    match sys::fs::open_without_links(path) {
        Err(error) if sys::fs::is_absent(&error) || error.raw_os_error() == Some(libc::ELOOP) => {
            Err(SetupError::Stale)
        }
        opened => opened.during(format_args!("opening {}", path.display())),
    }
}

fn file_type(descriptor: &OwnedFd) -> Result<FileType, SetupError> {
    let status = rustix::fs::fstat(descriptor).during("looking at a granted file")?;
    Ok(FileType::from_raw_mode(status.st_mode))
}

fn is_access_denied(error: &SetupError) -> bool {
    error.errno() == Some(libc::EACCES)
}

/// The kernel takes a mask off when the host replaces the file under it.
pub fn is_still_masked(path: &Path) -> bool {
    linux::is_mount_root(path).unwrap_or(false)
}

/// From Linux 5.14, RLIMIT_NPROC counts each user namespace on its own. It never binds root.
pub fn counts_processes_by_namespace() -> bool {
    linux::kernel_version() >= (5, 14)
}

/// What can be known before a cell has tried.
pub fn obstacle_to_supervisor(landlock_abi: u32) -> Option<NoSupervisor> {
    let ptrace_scope = std::fs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if landlock_abi == 0 {
        Some(NoSupervisor::NoLandlock)
    } else if linux::kernel_version() < (5, 14) {
        Some(NoSupervisor::OldKernel)
    } else {
        matches!(ptrace_scope.first(), Some(b'2' | b'3')).then_some(NoSupervisor::Yama)
    }
}

pub fn prepare_nursery(has_namespaces: bool) -> Result<(), SetupError> {
    rustix::thread::set_name(c"shellfence-cell").during("naming the helper")?;
    adopt_orphans()?;
    supervisor::prepare_turns().during("making the supervisors' lock")?;
    if has_namespaces {
        enter_user_namespace()?;
        mounts::make_store()?;
    }
    // Cells inherit this. It keeps their memory and descriptors from commands of the same user.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .during("closing the helper to tracing")
}

fn adopt_orphans() -> Result<(), SetupError> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).during("adopting orphans")
}

/// The user keeps their own ids, so files look the same inside and out.
fn enter_user_namespace() -> Result<(), SetupError> {
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    linux::unshare_user_and_mounts().during("creating a user namespace")?;
    std::fs::write("/proc/self/setgroups", "deny").during("mapping groups")?;
    std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
        .during("mapping the group")?;
    std::fs::write("/proc/self/uid_map", format!("{user} {user} 1")).during("mapping the user")
}

/// Returns `None` in the child.
pub fn fork_cell(has_namespaces: bool) -> io::Result<Option<Pid>> {
    if has_namespaces {
        linux::fork_into_namespaces()
    } else {
        sys::process::fork()
    }
}

/// The part of the fence that does not depend on files. Returns the handles that `setup.network`
/// asks for.
pub fn isolate(setup: &Setup, network: Option<OwnedFd>) -> Result<Vec<OwnedFd>, SetupError> {
    if setup.level != Level::Namespaces {
        adopt_orphans()?;
        return Ok(Vec::new());
    }
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .during("tying the cell to its nursery")?;
    let handles = network::enter(&setup.network, network)?;
    seccomp::confine_in_namespaces().during("applying seccomp")?;
    Ok(handles)
}

/// Completes the fence around the calling process.
/// Optional grants that are out of reach are taken out of `layout`.
pub fn confine(
    setup: &Setup,
    layout: &mut Layout,
    server: &Channel,
) -> Result<Confined, SetupError> {
    if setup.level == Level::Off {
        return Confined::new();
    }
    let abi = setup.landlock_abi;
    let has_mounts = setup.level == Level::Namespaces;
    let has_host_network = matches!(setup.network, NetworkSetup::Host);
    let restrict =
        |ruleset: &OwnedFd| linux::landlock_restrict(ruleset).during("applying Landlock");
    if has_mounts {
        mounts::build(layout)?;
    }
    drop_privileges()?;
    let Confined {
        mut restrictions,
        null,
        ..
    } = Confined::new()?;
    let is_supervised = layout.supervision.is_some();
    let ruleset = match has_mounts {
        false => Some(landlock::for_bare_host(layout, abi)?),
        // The mounts are a whole fence, and builds cannot do without renames.
        true if abi < ABI_WITH_MOVES && !is_supervised => None,
        true => Some(landlock::for_mount_view(layout, abi, has_host_network)?),
    };
    if is_supervised && !has_mounts && abi >= ABI_WITH_MOVES {
        restrict(&landlock::for_supervisor(layout, abi)?)?;
    }

    // What follows binds only this thread, and the commands that it starts.
    let start = |supervision| Supervisor::start(setup, layout, supervision, server);
    let supervisor = layout.supervision.as_ref().map(start).transpose()?;
    ruleset.iter().try_for_each(restrict)?;

    if !has_mounts {
        seccomp::confine_on_bare_host(abi, has_host_network, is_supervised)
            .during("applying seccomp")?;
        // Without a PID namespace, only a Landlock domain of its own keeps a command away from its
        // cell.
        restrictions.landlock_ruleset = ruleset;
        restrictions.seccomp_filter = seccomp::for_signals(abi);
    }
    if let Some((supervisor, supervision)) = supervisor.as_ref().zip(layout.supervision.as_ref()) {
        restrictions.pass = uuid::Uuid::new_v4().as_fields().0;
        match seccomp::hand_over(has_mounts, supervision, restrictions.pass) {
            Err(taken) if taken.raw_os_error() == Some(libc::EBUSY) => {
                Err(SetupError::NoSupervisor(taken.into()))
            }
            listener => supervisor.serve(listener.during("applying seccomp")?),
        }?;
    }
    Ok(Confined {
        restrictions,
        supervisor,
        null,
    })
}

/// With `no_new_privs`, not even root gets a capability back by running a program.
fn drop_privileges() -> Result<(), SetupError> {
    rustix::thread::set_no_new_privs(true).during("setting no_new_privs")?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets {
        effective: none,
        permitted: none,
        inheritable: none,
    };
    rustix::thread::set_capabilities(None, sets).during("dropping capabilities")
}
