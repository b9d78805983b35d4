//! What can be learnt of the process that waits in a system call.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::Rules;
use crate::model::plan::MAX_ARGUMENT_BYTES;
use crate::sys::linux::remote_memory;
use crate::sys::linux::seccomp::{Listener, Notification};

/// Most paths are shorter, and one short read is quicker.
const USUAL_PATH_BYTES: usize = 256;
const MAX_ANCESTORS: usize = 64;

#[derive(Clone, Copy)]
pub struct Requester<'a> {
    pub rules: &'a Rules,
    pub listener: &'a Arc<Listener>,
    pub call: &'a Notification,
}

impl Requester<'_> {
    /// Call it after the last look at the process, and before acting.
    pub fn confirm(&self) -> io::Result<()> {
        self.listener.confirm(self.call)
    }

    pub fn read_bytes(&self, address: u64, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        if count > 0 && remote_memory::read(self.call.pid, address, &mut bytes)? < count {
            return Err(Errno::FAULT.into());
        }
        Ok(bytes)
    }

    pub fn read_numbers<const N: usize>(&self, address: u64) -> io::Result<[u64; N]> {
        let bytes = self.read_bytes(address, N * 8)?;
        Ok(std::array::from_fn(|index| {
            u64::from_ne_bytes(bytes.as_chunks().0[index])
        }))
    }

    /// `None` if the string does not end within `most` bytes.
    fn read_up_to(&self, address: u64, most: usize) -> io::Result<Option<Vec<u8>>> {
        for size in [USUAL_PATH_BYTES, most] {
            let mut bytes = vec![0; size];
            let count = remote_memory::read(self.call.pid, address, &mut bytes)?;
            if let Some(end) = memchr::memchr(0, &bytes[..count]) {
                bytes.truncate(end);
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    pub fn read_text(&self, address: u64) -> io::Result<CString> {
        let bytes = self.read_up_to(address, libc::PATH_MAX as usize)?;
        Ok(CString::new(bytes.ok_or(Errno::NAMETOOLONG)?)?)
    }

    /// The first of a null-terminated list of strings.
    pub fn read_words(&self, mut address: u64, most: usize) -> io::Result<Vec<String>> {
        let mut words = Vec::new();
        while address != 0 {
            let mut pointers = [0; USUAL_PATH_BYTES];
            let count = remote_memory::read(self.call.pid, address, &mut pointers)?;
            for pointer in pointers[..count]
                .as_chunks()
                .0
                .iter()
                .map(|bytes| u64::from_ne_bytes(*bytes))
            {
                if pointer == 0 || words.len() >= most {
                    return Ok(words);
                }
                let word = self
                    .read_up_to(pointer, MAX_ARGUMENT_BYTES + 1)?
                    .unwrap_or_default();
                words.push(String::from_utf8_lossy(&word).into());
            }
            address += count as u64;
        }
        Ok(words)
    }

    pub fn read_path(&self, address: u64) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(self.read_text(address)?.into_bytes()).into())
    }

    /// Follows one of the process's own links in `/proc`, such as `cwd` or `fd/3`.
    pub fn follow(&self, link: &str) -> io::Result<OwnedFd> {
        let path = format!("{}/{link}", self.call.pid);
        Ok(rustix::fs::openat(
            &self.rules.proc,
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }

    pub fn descriptor(&self, descriptor: i32) -> io::Result<OwnedFd> {
        match descriptor {
            libc::AT_FDCWD => self.follow("cwd"),
            _ => self
                .follow(&format!("fd/{descriptor}"))
                .map_err(|error| match error.kind() {
                    io::ErrorKind::NotFound => Errno::BADF.into(),
                    _ => error,
                }),
        }
    }

    pub fn umask(&self) -> io::Result<Mode> {
        Ok(Mode::from_bits_truncate(self.status_field(
            self.call.pid,
            b"\nUmask:\t",
            8,
        )?))
    }

    /// The id of the process, where the call has that of one of its threads.
    pub fn process(&self) -> io::Result<u32> {
        self.status_field(self.call.pid, b"\nTgid:\t", 10)
    }

    fn status_field(&self, pid: u32, label: &[u8], radix: u32) -> io::Result<u32> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let mut status = File::from(rustix::fs::openat(
            &self.rules.proc,
            format!("{pid}/status"),
            flags,
            Mode::empty(),
        )?);
        let mut start = [0; 256];
        let count = status.read(&mut start)?;
        let value = memchr::memmem::find(&start[..count], label).and_then(|at| {
            let line = start[at + label.len()..count]
                .split(|byte| *byte == b'\n')
                .next()?;
            u32::from_str_radix(str::from_utf8(line).ok()?, radix).ok()
        });
        value.ok_or(Errno::SRCH.into())
    }

    /// Its own id, then those of the processes above it, as far as the cell.
    pub fn ancestry(&self) -> impl Iterator<Item = u32> {
        let mut next = Some(self.call.pid);
        let mut is_first = true;
        let step = move || {
            if !std::mem::take(&mut is_first) {
                next = self.status_field(next?, b"\nPPid:\t", 10).ok();
            }
            next.filter(|pid| *pid != std::process::id())
        };
        std::iter::from_fn(step).take(MAX_ANCESTORS)
    }

    pub fn exists(&self, pid: u32) -> bool {
        rustix::fs::statat(&self.rules.proc, pid.to_string(), AtFlags::empty()).is_ok()
    }

    /// Whether it or a process above it runs a git that no command can have made.
    pub fn is_git(&self) -> bool {
        self.ancestry().any(|pid| self.runs_git(pid))
    }

    pub fn runs_git(&self, pid: u32) -> bool {
        let link = format!("{pid}/exe");
        let open = || {
            rustix::fs::openat(
                &self.rules.proc,
                &link,
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
            )
        };
        let program =
            rustix::fs::readlinkat(&self.rules.proc, &link, Vec::new()).unwrap_or_default();
        let program = Path::new(std::ffi::OsStr::from_bytes(program.as_bytes()));
        let name = program.file_name().unwrap_or_default().as_bytes();
        (name == b"git" || name.starts_with(b"git-"))
            && !name.ends_with(b" (deleted)")
            && !self.rules.may_be_planted(program, || open().ok())
    }
}
