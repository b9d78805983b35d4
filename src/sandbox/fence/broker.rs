//! Makes the changes that Landlock cannot judge, for commands on hosts without namespaces.
//!
//! Landlock does not cover modes, owners and times, and linkers and installers cannot do without
//! them. So seccomp hands each such call to this thread, which opens the file itself, sees where it
//! is, and acts only inside a writable grant. It acts on its own descriptor and never lets the call
//! go on, so nothing can be swapped in between.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use libc::c_long;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use crate::model::paths::is_under_any;
use crate::sys::fs::path_of_descriptor;
use crate::sys::linux::seccomp::{Listener, Notification};
use crate::workspace::{Access, Grant};

const FCHMODAT2: c_long = 452;
const STACK_BYTES: usize = 128 << 10;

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
    (
        libc::SYS_chmod,
        Change::Mode,
        Naming::Path(AtFlags::empty()),
    ),
    #[cfg(target_arch = "x86_64")]
    (
        libc::SYS_chown,
        Change::Owner,
        Naming::Path(AtFlags::empty()),
    ),
    #[cfg(target_arch = "x86_64")]
    (
        libc::SYS_lchown,
        Change::Owner,
        Naming::Path(AtFlags::SYMLINK_NOFOLLOW),
    ),
];

pub fn calls() -> Vec<c_long> {
    CALLS.iter().map(|(number, ..)| *number).collect()
}

/// The thread, while it waits for its listener.
pub struct Broker(mpsc::Sender<Listener>);

impl Broker {
    /// Call it before the cell confines itself, so that the thread stays outside the fence.
    pub fn start(grants: &[Grant]) -> io::Result<Self> {
        let writable = grants
            .iter()
            .filter(|grant| grant.access == Access::Write && !grant.path.starts_with("/dev"));
        let writable: Vec<_> = writable.map(|grant| grant.path.clone()).collect();
        let (sender, receiver) = mpsc::channel::<Listener>();
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || {
                let Ok(listener) = receiver.recv() else {
                    return;
                };
                while let Ok(notification) = listener.receive() {
                    let call = Brokered {
                        listener: &listener,
                        notification: &notification,
                        writable: &writable,
                    };
                    listener.answer(&notification, call.carry_out());
                }
            })?;
        Ok(Self(sender))
    }

    pub fn serve(self, listener: Listener) -> io::Result<()> {
        self.0
            .send(listener)
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// One system call that was handed over.
struct Brokered<'a> {
    listener: &'a Listener,
    notification: &'a Notification,
    writable: &'a [PathBuf],
}

impl Brokered<'_> {
    fn carry_out(&self) -> io::Result<()> {
        let known = CALLS
            .iter()
            .find(|(number, ..)| *number == self.notification.number);
        let (_, change, naming) = known.ok_or(Errno::NOSYS)?;
        let arguments = &self.notification.arguments;
        let (file, values) = match *naming {
            Naming::Descriptor => (
                self.open(arguments[0] as i32, 0, AtFlags::empty())?,
                &arguments[1..],
            ),
            Naming::At(position) => {
                let flags = AtFlags::from_bits_retain(
                    position.map_or(0, |position| arguments[position] as u32),
                );
                (
                    self.open(arguments[0] as i32, arguments[1], flags)?,
                    &arguments[2..],
                )
            }
            #[cfg(target_arch = "x86_64")]
            Naming::Path(flags) => (
                self.open(libc::AT_FDCWD, arguments[0], flags)?,
                &arguments[1..],
            ),
        };
        self.require_writable(&file)?;
        let place = path_of_descriptor(&file);
        let id = |raw: u64| Some(raw as u32).filter(|id| *id != u32::MAX);
        match change {
            Change::Mode => Ok(rustix::fs::chmod(
                place,
                Mode::from_bits_truncate(values[0] as u32),
            )?),
            Change::Owner => std::os::unix::fs::chown(place, id(values[0]), id(values[1])),
            Change::Times => Ok(rustix::fs::utimensat(
                CWD,
                place,
                &self.read_times(values[0])?,
                AtFlags::empty(),
            )?),
        }
    }

    fn require_writable(&self, file: &OwnedFd) -> io::Result<()> {
        self.listener.confirm(self.notification)?;
        match is_under_any(
            &std::fs::read_link(path_of_descriptor(file))?,
            self.writable,
        ) {
            true => Ok(()),
            false => Err(Errno::PERM.into()),
        }
    }

    fn caller(&self) -> PathBuf {
        format!("/proc/{}", self.notification.pid).into()
    }

    fn read_memory(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        File::open(self.caller().join("mem"))?.read_at(buffer, address)
    }

    /// Empty for a null pointer.
    fn read_path(&self, address: u64) -> io::Result<PathBuf> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        if address != 0 {
            self.read_memory(address, &mut buffer)?;
        }
        let text = CStr::from_bytes_until_nul(&buffer).map_err(|_| Errno::NAMETOOLONG)?;
        Ok(OsStr::from_bytes(text.to_bytes()).into())
    }

    /// The link to one of the caller's descriptors, or to its current folder.
    fn link_to(&self, descriptor: i32) -> PathBuf {
        match descriptor {
            libc::AT_FDCWD => self.caller().join("cwd"),
            _ => self.caller().join(format!("fd/{descriptor}")),
        }
    }

    /// Opens the file that the caller means.
    fn open(&self, folder: i32, path_address: u64, flags: AtFlags) -> io::Result<OwnedFd> {
        let path = self.read_path(path_address)?;
        if let Ok(rest) = path.strip_prefix("/proc/self") {
            open_handle(&self.caller().join(rest), OFlags::empty())
        } else if !path.as_os_str().is_empty() {
            let last_link = if flags.contains(AtFlags::SYMLINK_NOFOLLOW) {
                OFlags::NOFOLLOW
            } else {
                OFlags::empty()
            };
            open_handle(&self.link_to(folder).join(path), last_link)
        } else if path_address == 0 || flags.contains(AtFlags::EMPTY_PATH) {
            open_handle(&self.link_to(folder), OFlags::empty())
        } else {
            Err(Errno::NOENT.into())
        }
    }

    fn read_times(&self, address: u64) -> io::Result<Timestamps> {
        let mut numbers = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW];
        if address != 0 {
            let mut bytes = [0; 32];
            self.read_memory(address, &mut bytes)?;
            numbers = std::array::from_fn(|index| i64::from_ne_bytes(bytes.as_chunks().0[index]));
        }
        let time = |at: usize| Timespec {
            tv_sec: numbers[at],
            tv_nsec: numbers[at + 1],
        };
        Ok(Timestamps {
            last_access: time(0),
            last_modification: time(2),
        })
    }
}

fn open_handle(path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(
        path,
        OFlags::PATH | OFlags::CLOEXEC | flags,
        Mode::empty(),
    )?)
}
