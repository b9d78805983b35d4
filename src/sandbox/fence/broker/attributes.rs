//! Changes modes, owners and times, which Landlock does not cover and installers cannot do without.

use std::io;

use libc::c_long;
use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps};
use rustix::io::Errno;

use super::requester::Requester;
use crate::sys::fs::path_of_descriptor;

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

/// It never lets the call go on, since nothing else would judge it.
pub fn change(requester: &Requester) -> io::Result<()> {
    let known = CALLS
        .iter()
        .find(|(number, ..)| *number == requester.call.number);
    let (_, change, naming) = known.ok_or(Errno::NOSYS)?;
    let arguments = &requester.call.arguments;
    let (file, values) = match *naming {
        Naming::Descriptor => (
            requester.open(arguments[0], 0, AtFlags::empty())?,
            &arguments[1..],
        ),
        Naming::At(position) => {
            let flags = position.map_or(0, |position| arguments[position] as u32);
            let flags = AtFlags::from_bits_retain(flags);
            (
                requester.open(arguments[0], arguments[1], flags)?,
                &arguments[2..],
            )
        }
        #[cfg(target_arch = "x86_64")]
        Naming::Path(flags) => (
            requester.open(libc::AT_FDCWD as u64, arguments[0], flags)?,
            &arguments[1..],
        ),
    };
    requester.require_writable(&file)?;
    let place = path_of_descriptor(&file);
    let id = |raw: u64| Some(raw as u32).filter(|id| *id != u32::MAX);
    match change {
        Change::Mode => Ok(rustix::fs::chmod(
            place,
            Mode::from_bits_truncate(values[0] as u32),
        )?),
        Change::Owner => std::os::unix::fs::chown(place, id(values[0]), id(values[1])),
        Change::Times => {
            let times = read_times(requester, values[0])?;
            Ok(rustix::fs::utimensat(CWD, place, &times, AtFlags::empty())?)
        }
    }
}

fn read_times(requester: &Requester, address: u64) -> io::Result<Timestamps> {
    let mut numbers = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW];
    if address != 0 {
        let mut bytes = [0; 32];
        requester.read_memory(address, &mut bytes)?;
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
