//! System calls that commands may not make.

use std::io;

use libc::{c_long, sock_filter};

use super::filter::Test::{Eq, Masked, Ne};
use super::filter::{Condition, Filter, failure};
use super::supervisor;
use crate::sys::linux::seccomp::{Listener, install};
use crate::workspace::Supervision;

// These are newer than the libc crate's tables, and have one number on every architecture.
const SETXATTRAT: c_long = 463;
const REMOVEXATTRAT: c_long = 466;
const FILE_SETATTR: c_long = 469;
/// The first two threads of a PID namespace.
const CELL: u64 = 1;
const SUPERVISOR: u64 = 2;
const ABI_WITH_TRUNCATION: u32 = 3;
const F_SETOWN_EX: u64 = 15;
const FIOSETOWN: u64 = 0x8901;
const SIOCSPGRP: u64 = 0x8902;
const FS_IOC_FSSETXATTR: u64 = 0x401c_5820;
const FS_IOC_ENABLE_VERITY: u64 = 0x4080_6685;

/// Ways round the other fences, and parts of the kernel that no build needs.
/// Mounting is not here: it takes a capability, and without a new user namespace there is no way to
/// one.
const NEVER: [c_long; 15] = [
    SETXATTRAT,
    REMOVEXATTRAT,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_syslog,
    libc::SYS_fanotify_init,
    FILE_SETATTR,
    // Its flags are in memory, where a filter cannot read them. libc falls back to clone.
    libc::SYS_clone3,
];
const SHARED_WITH_THE_HOST: [c_long; 13] = [
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];
/// Ways to change a file, or to make one, that need no descriptor for writing. The last five make
/// and remove btrfs subvolumes.
const CHANGING_IOCTLS: [u64; 8] = [
    libc::FS_IOC_SETFLAGS as _,
    FS_IOC_FSSETXATTR,
    FS_IOC_ENABLE_VERITY,
    0x5000_9401,
    0x5000_940e,
    0x5000_940f,
    0x5000_9417,
    0x5000_9418,
];
/// Each takes a process id first.
const SCHEDULING: [c_long; 4] = [
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setattr,
];

fn has_bits(position: u8, bits: libc::c_int) -> Condition {
    (position, Masked(bits as u64, bits as u64))
}

impl Filter {
    /// Programs fall back to older calls when one seems to be missing, but not when it is forbidden.
    fn missing(&mut self) -> &mut Self {
        self.giving(failure(libc::ENOSYS))
    }

    fn forbidden(&mut self) -> &mut Self {
        self.giving(failure(libc::EPERM))
    }

    fn common() -> Self {
        let mut filter = Self::default();
        filter.missing().always(&NEVER);
        for call in [libc::SYS_clone, libc::SYS_unshare] {
            filter.when(call, [has_bits(0, libc::CLONE_NEWUSER)]);
        }
        filter
    }

    /// Later commands would inherit whatever was done to a thread of the cell.
    fn steering(&mut self, thread: u64) -> &mut Self {
        for call in SCHEDULING.into_iter().chain([libc::SYS_prlimit64]) {
            self.when(call, [(0, Eq(thread))]);
        }
        self.when(libc::SYS_setpriority, [(1, Eq(thread))])
            .when(libc::SYS_ioprio_set, [(1, Eq(thread))])
    }

    /// Changes that no supervisor would see.
    fn unsupervisable(&mut self) -> &mut Self {
        for request in CHANGING_IOCTLS {
            self.when(libc::SYS_ioctl, [(1, Eq(request))]);
        }
        self.always(&supervisor::NOT_SUPERVISED)
    }

    fn sockets_except(&mut self, families: &[libc::c_int]) -> &mut Self {
        match families {
            [] => self.always(&[libc::SYS_socket]),
            _ => self.when(
                libc::SYS_socket,
                families.iter().map(|family| (0, Ne(*family as u64))),
            ),
        }
    }
}

pub fn confine_in_namespaces() -> io::Result<()> {
    let mut refusals = Filter::common();
    // Other families, such as vsock, pay no heed to network namespaces.
    refusals.sockets_except(&[
        libc::AF_UNIX,
        libc::AF_INET,
        libc::AF_INET6,
        libc::AF_NETLINK,
    ]);
    install(&refusals.steering(CELL).compile())
}

/// Refuses what Landlock cannot scope.
pub fn confine_on_bare_host(
    landlock_abi: u32,
    has_host_network: bool,
    is_supervised: bool,
) -> io::Result<()> {
    let mut filter = Filter::common();
    let forbidden = filter.forbidden();
    forbidden.always(&SHARED_WITH_THE_HOST);
    let mut families = if has_host_network {
        vec![libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]
    } else {
        Vec::new()
    };
    if landlock_abi >= 9 {
        families.push(libc::AF_UNIX);
    } else {
        // A pair of datagram sockets can still send to any path. Raw is another name for datagram
        // here.
        forbidden.when(libc::SYS_socketpair, [has_bits(1, libc::SOCK_DGRAM)]);
    }
    forbidden.sockets_except(&families);
    forbidden.when(libc::SYS_prlimit64, [(0, Ne(0))]);
    for call in [libc::SYS_setpriority, libc::SYS_ioprio_set] {
        let own_process = if call == libc::SYS_setpriority { 0 } else { 1 };
        forbidden
            .when(call, [(0, Ne(own_process))])
            .when(call, [(1, Ne(0))]);
    }
    for call in SCHEDULING {
        forbidden.when(call, [(0, Ne(0))]);
    }
    forbidden.when(libc::SYS_ioctl, [(1, Eq(libc::TIOCSTI as _))]);
    if !is_supervised {
        forbidden.unsupervisable().always(supervisor::ATTRIBUTES);
    }
    if landlock_abi < ABI_WITH_TRUNCATION && !is_supervised {
        // Landlock does not see truncation yet, so it is left only to descriptors that were opened
        // for writing.

        let mask = (libc::O_TRUNC | libc::O_ACCMODE) as u64;
        for &(call, position) in supervisor::OPENS {
            for mode in [libc::O_RDONLY, libc::O_ACCMODE] {
                forbidden.when(
                    call,
                    [(position, Masked(mask, (libc::O_TRUNC | mode) as u64))],
                );
            }
        }
        forbidden.always(&[libc::SYS_truncate]);
        filter.missing().always(&[libc::SYS_openat2]);
    }
    install(&filter.compile())
}

/// Hands over every call that can change a file or start a program and, with `checks_reads`, each
/// open. The cell's own starts have been judged, and carry `pass`.
pub fn hand_over(has_mounts: bool, supervision: &Supervision, pass: u32) -> io::Result<Listener> {
    let checks_reads = supervision.checks_reads;
    let mut filter = Filter::default();
    // The supervisor could no longer read such a process. It is told that the call worked.
    filter.giving(failure(0)).when(
        libc::SYS_prctl,
        [(0, Eq(libc::PR_SET_DUMPABLE as u64)), (1, Eq(0))],
    );
    let missing = filter.missing().unsupervisable();
    if has_mounts {
        missing.steering(SUPERVISOR);
    }
    // Its flags can change after they were read, and Landlock does not judge every open.
    missing.always(&[libc::SYS_openat2]);
    let handed = filter.giving(libc::SECCOMP_RET_USER_NOTIF);
    handed
        .always(supervisor::CHANGING)
        .always(supervisor::ATTRIBUTES);
    handed
        .when(libc::SYS_execve, [(5, Ne(pass.into()))])
        .always(&[libc::SYS_execveat]);
    if supervision.checks_sizes {
        handed.always(supervisor::STATUS);
    }
    let lacks = |position, bits: libc::c_int| (position, Masked(bits as u64, 0));
    for &(call, at) in supervisor::OPENS {
        for bits in [libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC] {
            handed.when(call, [has_bits(at, bits), lacks(at, libc::O_PATH)]);
        }
        if checks_reads {
            handed.when(call, [lacks(at, libc::O_PATH | libc::O_DIRECTORY)]);
        }
    }
    Listener::install(&filter.compile())
}

/// Before ABI 6, Landlock does not scope signals, and a filter cannot tell whose process an id is.
/// So a command may signal only its own group as a whole.
pub fn for_signals(landlock_abi: u32) -> Option<Vec<sock_filter>> {
    if landlock_abi >= 6 {
        return None;
    }
    let mut refusals = Filter::default();
    refusals.forbidden().always(&[
        libc::SYS_tkill,
        libc::SYS_rt_sigqueueinfo,
        libc::SYS_rt_tgsigqueueinfo,
        libc::SYS_pidfd_send_signal,
    ]);
    refusals.when(libc::SYS_kill, [(0, Ne(0)), (1, Ne(0))]);
    // Otherwise it could join its cell's group, and signal that.
    refusals.when(libc::SYS_setpgid, [(1, Ne(0))]);
    // Go preempts its own threads with SIGURG, which other programs ignore.
    refusals.when(libc::SYS_tgkill, [(2, Ne(libc::SIGURG as u64)), (2, Ne(0))]);
    refusals
        .when(libc::SYS_fcntl, [(1, Eq(libc::F_SETOWN as u64))])
        .when(libc::SYS_fcntl, [(1, Eq(F_SETOWN_EX))]);
    refusals
        .when(libc::SYS_ioctl, [(1, Eq(FIOSETOWN))])
        .when(libc::SYS_ioctl, [(1, Eq(SIOCSPGRP))]);
    Some(refusals.compile())
}
