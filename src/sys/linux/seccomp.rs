//! Installs seccomp filters, and answers the system calls that one hands over.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use seccompiler::BpfProgram;

use crate::sys::checked;

/// Safe between fork and exec.
pub fn install(filter: &BpfProgram) -> io::Result<()> {
    install_with(filter, 0).map(drop)
}

fn install_with(filter: &BpfProgram, flags: libc::c_ulong) -> io::Result<libc::c_long> {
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
pub struct Notification {
    id: u64,
    /// The calling thread.
    pub pid: u32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

impl Listener {
    /// Fails with EBUSY if a filter of this process has a listener already.
    pub fn install(filter: &BpfProgram) -> io::Result<Self> {
        let descriptor = install_with(filter, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)?;
        // SAFETY: with that flag the call returns a new descriptor, which nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }))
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

    /// Makes the call return 0, or the error.
    pub fn answer(&self, call: &Notification, result: io::Result<()>) {
        let errno = result
            .err()
            .map_or(0, |error| error.raw_os_error().unwrap_or(libc::EPERM));
        self.respond(call, errno, 0);
    }

    /// Lets the kernel carry out the call. Its arguments may have changed since they were read.
    pub fn let_through(&self, call: &Notification) {
        self.respond(call, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    fn respond(&self, call: &Notification, errno: i32, flags: u32) {
        let answer = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: -errno,
            flags,
        };
        // SAFETY: this request reads one `seccomp_notif_resp`. It fails only if the caller has
        // gone.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }
}
