//! The system calls that are handed over, and what each one asks for.

use std::ffi::CString;
use std::io;
use std::path::PathBuf;

use libc::c_long;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use super::paths::Name;
use super::requester::Requester;
use crate::sys::linux::StatusForm;

const FCHMODAT2: c_long = 452;
const CWD: u64 = libc::AT_FDCWD as u64;

const MAX_XATTR_BYTES: u64 = 64 << 10;

/// Each with the position of its flags. They are handed over only for some of those.
pub const OPENS: &[(c_long, u8)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

pub const CHANGING: &[c_long] = &[
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    libc::SYS_symlinkat,
    libc::SYS_unlinkat,
    libc::SYS_renameat,
    libc::SYS_renameat2,
    libc::SYS_linkat,
    libc::SYS_truncate,
    libc::SYS_umask,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_creat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mknod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_symlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_unlink,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rmdir,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
];

/// Landlock does not judge these.
pub const ATTRIBUTES: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    FCHMODAT2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
];

pub const STATUS: &[c_long] = &[
    libc::SYS_newfstatat,
    libc::SYS_statx,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_stat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lstat,
];

/// Older forms of `utimensat`, which libc no longer uses.
#[cfg(target_arch = "x86_64")]
pub const NOT_SUPERVISED: [c_long; 3] = [libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat];
#[cfg(not(target_arch = "x86_64"))]
pub const NOT_SUPERVISED: [c_long; 0] = [];

pub enum Operation {
    Open {
        name: Name,
        flags: OFlags,
        mode: Mode,
    },
    Make {
        name: Name,
        kind: NewNode,
    },
    Remove {
        name: Name,
        flags: AtFlags,
    },
    Rename {
        from: Name,
        to: Name,
        flags: RenameFlags,
    },
    Link {
        from: Name,
        to: Name,
    },
    Set {
        name: Name,
        attribute: Attribute,
    },
    Status {
        name: Name,
        form: StatusForm,
        address: u64,
    },
    Start {
        name: Name,
        argv_address: u64,
    },
    SetUmask,
}

impl Operation {
    pub fn only_reads(&self) -> bool {
        let changing = OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC;
        match self {
            Self::Open { flags, .. } => !flags.intersects(changing),
            other => matches!(
                other,
                Self::Status { .. } | Self::Start { .. } | Self::SetUmask
            ),
        }
    }
}

pub enum NewNode {
    Folder(Mode),
    Link(PathBuf),
    Special(FileType, Mode),
}

pub enum Attribute {
    Length(u64),
    Mode(Mode),
    Owner(Option<u32>, Option<u32>),
    Times(Timestamps),
    /// Without a value, it is removed.
    Extended(CString, Option<(Vec<u8>, XattrFlags)>),
}

fn mode(raw: u64) -> Mode {
    Mode::from_bits_truncate(raw as u32)
}

fn at_flags(raw: u64) -> AtFlags {
    AtFlags::from_bits_retain(raw as u32)
}

fn owner(user: u64, group: u64) -> Attribute {
    let id = |raw: u64| Some(raw as u32).filter(|id| *id != u32::MAX);
    Attribute::Owner(id(user), id(group))
}

fn special(raw: u64) -> NewNode {
    let kind = match raw as u32 & libc::S_IFMT {
        0 => FileType::RegularFile,
        kind => FileType::from_raw_mode(kind),
    };
    NewNode::Special(kind, mode(raw))
}

/// Reads the call's arguments out of its process.
pub fn decode(requester: &Requester) -> io::Result<Operation> {
    let [a, b, c, d, e, _] = requester.call.arguments;
    let follow = AtFlags::empty();
    let no_follow = AtFlags::SYMLINK_NOFOLLOW;
    let at = |folder, address, flags| {
        io::Result::Ok(Name::new(folder, requester.read_path(address)?, flags))
    };
    let entry = |folder, address| at(folder, address, no_follow);
    let itself = |descriptor: u64| match descriptor as i32 {
        ..0 => Err(io::Error::from(Errno::BADF)),
        _ => Ok(Name::new(descriptor, PathBuf::new(), AtFlags::EMPTY_PATH)),
    };
    let open = |folder, address, flags: u64, raw_mode| {
        let flags = OFlags::from_bits_retain(flags as u32);
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let last = if is_exclusive || flags.contains(OFlags::NOFOLLOW) {
            no_follow
        } else {
            follow
        };
        io::Result::Ok(Operation::Open {
            name: at(folder, address, last)?,
            flags,
            mode: mode(raw_mode),
        })
    };
    let make = |name, kind| Operation::Make { name, kind };
    let remove = |name, flags| Operation::Remove { name, flags };
    let rename = |from, to, flags: u64| Operation::Rename {
        from,
        to,
        flags: RenameFlags::from_bits_retain(flags as u32),
    };
    let set = |name, attribute| Operation::Set { name, attribute };
    let status = |folder, path, flags, form, address| {
        // A null path stands for the descriptor itself.
        let name = if path == 0 {
            itself(folder)
        } else {
            at(folder, path, flags)
        }?;
        io::Result::Ok(Operation::Status {
            name,
            form,
            address,
        })
    };
    let new_value = || {
        if d > MAX_XATTR_BYTES {
            return Err(Errno::TOOBIG.into());
        }
        let value = requester.read_bytes(c, d as usize)?;
        let flags = XattrFlags::from_bits_retain(e as u32);
        io::Result::Ok(Attribute::Extended(
            requester.read_text(b)?,
            Some((value, flags)),
        ))
    };
    let no_value = || io::Result::Ok(Attribute::Extended(requester.read_text(b)?, None));

    let operation = match requester.call.number {
        libc::SYS_openat => open(a, b, c, d)?,
        libc::SYS_mkdirat => make(entry(a, b)?, NewNode::Folder(mode(c))),
        libc::SYS_mknodat => make(entry(a, b)?, special(c)),
        libc::SYS_symlinkat => make(entry(b, c)?, NewNode::Link(requester.read_path(a)?)),
        libc::SYS_unlinkat => remove(entry(a, b)?, at_flags(c)),
        libc::SYS_renameat => rename(entry(a, b)?, entry(c, d)?, 0),
        libc::SYS_renameat2 => rename(entry(a, b)?, entry(c, d)?, e),
        libc::SYS_linkat => {
            let last = if at_flags(e).contains(AtFlags::SYMLINK_FOLLOW) {
                follow
            } else {
                no_follow
            };
            Operation::Link {
                from: at(a, b, last | (at_flags(e) & AtFlags::EMPTY_PATH))?,
                to: entry(c, d)?,
            }
        }
        libc::SYS_truncate => set(at(CWD, a, follow)?, Attribute::Length(b)),
        libc::SYS_fchmod => set(itself(a)?, Attribute::Mode(mode(b))),
        libc::SYS_fchmodat => set(at(a, b, follow)?, Attribute::Mode(mode(c))),
        FCHMODAT2 => set(at(a, b, at_flags(d))?, Attribute::Mode(mode(c))),
        libc::SYS_fchown => set(itself(a)?, owner(b, c)),
        libc::SYS_fchownat => set(at(a, b, at_flags(e))?, owner(c, d)),
        libc::SYS_utimensat if b == 0 => set(itself(a)?, times(requester, c)?),
        libc::SYS_utimensat => set(at(a, b, at_flags(d))?, times(requester, c)?),
        libc::SYS_setxattr => set(at(CWD, a, follow)?, new_value()?),
        libc::SYS_lsetxattr => set(entry(CWD, a)?, new_value()?),
        libc::SYS_fsetxattr => set(itself(a)?, new_value()?),
        libc::SYS_removexattr => set(at(CWD, a, follow)?, no_value()?),
        libc::SYS_lremovexattr => set(entry(CWD, a)?, no_value()?),
        libc::SYS_fremovexattr => set(itself(a)?, no_value()?),
        libc::SYS_newfstatat => status(a, b, at_flags(d), StatusForm::Stat, c)?,
        libc::SYS_statx => status(a, b, at_flags(c), StatusForm::Statx(d as u32), e)?,
        libc::SYS_execve => Operation::Start {
            name: at(CWD, a, follow)?,
            argv_address: b,
        },
        libc::SYS_execveat => Operation::Start {
            name: at(a, b, at_flags(e))?,
            argv_address: c,
        },
        libc::SYS_umask => Operation::SetUmask,
        #[cfg(target_arch = "x86_64")]
        older => match older {
            libc::SYS_open => open(CWD, a, b, c)?,
            libc::SYS_stat => status(CWD, a, follow, StatusForm::Stat, b)?,
            libc::SYS_lstat => status(CWD, a, no_follow, StatusForm::Stat, b)?,
            libc::SYS_creat => open(
                CWD,
                a,
                (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64,
                b,
            )?,
            libc::SYS_mkdir => make(entry(CWD, a)?, NewNode::Folder(mode(b))),
            libc::SYS_mknod => make(entry(CWD, a)?, special(b)),
            libc::SYS_symlink => make(entry(CWD, b)?, NewNode::Link(requester.read_path(a)?)),
            libc::SYS_unlink => remove(entry(CWD, a)?, AtFlags::empty()),
            libc::SYS_rmdir => remove(entry(CWD, a)?, AtFlags::REMOVEDIR),
            libc::SYS_rename => rename(entry(CWD, a)?, entry(CWD, b)?, 0),
            libc::SYS_link => Operation::Link {
                from: entry(CWD, a)?,
                to: entry(CWD, b)?,
            },
            libc::SYS_chmod => set(at(CWD, a, follow)?, Attribute::Mode(mode(b))),
            libc::SYS_chown => set(at(CWD, a, follow)?, owner(b, c)),
            libc::SYS_lchown => set(entry(CWD, a)?, owner(b, c)),
            _ => return Err(Errno::NOSYS.into()),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => return Err(Errno::NOSYS.into()),
    };
    Ok(operation)
}

fn times(requester: &Requester, address: u64) -> io::Result<Attribute> {
    let numbers = match address {
        0 => [0, libc::UTIME_NOW, 0, libc::UTIME_NOW],
        _ => requester.read_numbers(address)?.map(|number| number as i64),
    };
    let time = |at: usize| Timespec {
        tv_sec: numbers[at],
        tv_nsec: numbers[at + 1],
    };
    Ok(Attribute::Times(Timestamps {
        last_access: time(0),
        last_modification: time(2),
    }))
}
