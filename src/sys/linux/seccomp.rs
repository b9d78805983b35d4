//! Installs seccomp filters, and answers the system calls that one hands over.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::sys::checked;

/// `SECCOMP_IOCTL_NOTIF_SET_FLAGS`, from Linux 6.6, and its one flag.
const SET_FLAGS: u32 = 0x4008_2104;
const SYNC_WAKE_UP: libc::c_ulong = 1;

/// Safe between fork and exec.
pub fn install(filter: &[libc::sock_filter]) -> io::Result<()> {
    install_with(filter, 0).map(drop)
}

fn install_with(filter: &[libc::sock_filter], flags: libc::c_ulong) -> io::Result<libc::c_long> {
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    // SAFETY: `program` points at `len` instructions in the kernel's layout, which it copies.
    checked(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &program,
        )
    })
}

/// Receives the system calls that a filter hands over.
pub struct Listener(OwnedFd);

/// A system call that waits for an answer.
#[derive(Clone, Copy)]
pub struct Notification {
    id: u64,
    /// The calling thread.
    pub pid: u32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

impl Notification {
    /// Whether this is `earlier` again, as after a signal.
    pub fn repeats(&self, earlier: &Self) -> bool {
        (self.pid, self.number, self.arguments) == (earlier.pid, earlier.number, earlier.arguments)
    }
}

impl Listener {
    /// Fails with EBUSY if a filter of this process has a listener already.
    pub fn install(filter: &[libc::sock_filter]) -> io::Result<Self> {
        let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // From Linux 5.19, only a fatal signal can interrupt a call that has been received.
        let descriptor = match install_with(
            filter,
            listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
        ) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                install_with(filter, listen)
            }
            installed => installed,
        }? as i32;
        // SAFETY: the request takes a number. An older kernel refuses it, and is merely slower.
        unsafe { libc::ioctl(descriptor, SET_FLAGS as _, SYNC_WAKE_UP) };
        // SAFETY: with that flag the call returns a new descriptor, which nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor) }))
    }

    pub fn receive(&self) -> io::Result<Notification> {
        loop {
            let data = libc::seccomp_data {
                nr: 0,
                arch: 0,
                instruction_pointer: 0,
                args: [0; 6],
            };
            let mut raw = libc::seccomp_notif {
                id: 0,
                pid: 0,
                flags: 0,
                data,
            };
            // SAFETY: this request fills in one `seccomp_notif`, zeroed as the kernel demands.
            let result = unsafe {
                libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw)
            };
            match checked(result) {
                // ENOENT: the caller was killed before its call could be read.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => {}
                Err(error) => return Err(error),
                Ok(_) => {
                    return Ok(Notification {
                        id: raw.id,
                        pid: raw.pid,
                        number: raw.data.nr.into(),
                        arguments: raw.data.args,
                    });
                }
            }
        }
    }

    /// Fails once the caller has gone. Until this is checked, what was read under its id may be
    /// another process's.
    pub fn confirm(&self, call: &Notification) -> io::Result<()> {
        // SAFETY: this request reads one `u64`.
        checked(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
                &call.id,
            )
        })
        .map(drop)
    }

    /// Makes the call fail with `errno`, or return 0 if that is 0. This and those below fail
    /// with ENOENT if the caller no longer waits.
    pub fn answer(&self, call: &Notification, errno: i32) -> io::Result<()> {
        self.respond(call, 0, errno, 0)
    }

    /// Lets the kernel carry out the call. Its arguments may have changed since they were read.
    pub fn let_through(&self, call: &Notification) -> io::Result<()> {
        self.respond(call, 0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)
    }

    /// Makes the call return a copy of `file`. A signal to this thread would leave it half done.
    pub fn answer_with(
        &self,
        call: &Notification,
        file: BorrowedFd,
        closes_on_exec: bool,
    ) -> io::Result<()> {
        let added = self.add(
            call,
            file,
            closes_on_exec,
            libc::SECCOMP_ADDFD_FLAG_SEND as u32,
        );
        added
            .map(drop)
            .or_else(|error| self.answer_error(call, &error))
    }

    /// The same in two steps, so that `file` is closed before the caller goes on.
    pub fn give(&self, call: &Notification, file: OwnedFd, closes_on_exec: bool) -> io::Result<()> {
        let added = self.add(call, file.as_fd(), closes_on_exec, 0);
        drop(file);
        match added {
            Ok(number) => self.respond(call, number, 0, 0),
            Err(error) => self.answer_error(call, &error),
        }
    }

    pub fn answer_error(&self, call: &Notification, error: &io::Error) -> io::Result<()> {
        self.answer(call, error.raw_os_error().unwrap_or(libc::EIO))
    }

    fn add(
        &self,
        call: &Notification,
        file: BorrowedFd,
        closes_on_exec: bool,
        flags: u32,
    ) -> io::Result<i64> {
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if closes_on_exec {
                libc::O_CLOEXEC as u32
            } else {
                0
            },
        };
        // SAFETY: this request reads one `seccomp_notif_addfd`.
        checked(unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &request,
            )
        })
    }

    fn respond(&self, call: &Notification, val: i64, errno: i32, flags: u32) -> io::Result<()> {
        let answer = libc::seccomp_notif_resp {
            id: call.id,
            val,
            error: -errno,
            flags,
        };
        // SAFETY: this request reads one `seccomp_notif_resp`.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) })
            .map(drop)
    }
}
