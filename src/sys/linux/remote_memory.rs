//! Another process's memory.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use rustix::fs::MemfdFlags;

use crate::sys::checked;

/// The default seccomp profile of older Docker releases refuses the calls for this. The slower
/// `/proc/PID/mem` needs the same right to the process.
pub fn goes_through_proc() -> bool {
    static IS_REFUSED: LazyLock<bool> = LazyLock::new(|| {
        let word = [0_u8];
        read_by_call(std::process::id(), word.as_ptr().addr() as u64, &mut [0]).is_err()
    });
    *IS_REFUSED
}

fn at(address: u64, length: usize) -> libc::iovec {
    libc::iovec {
        iov_base: std::ptr::without_provenance_mut(address as usize),
        iov_len: length,
    }
}

fn read_by_call(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    // SAFETY: the kernel writes at most `buffer`, and checks the other process's address itself.
    let count =
        unsafe { libc::process_vm_readv(pid as i32, &local, 1, &at(address, buffer.len()), 1, 0) };
    Ok(checked(count as libc::c_long)? as usize)
}

/// A process that is closed to tracing cannot open its own `mem`. The kernel checks the address
/// when it copies to a file, or from one.
fn own_through_file(address: u64, bytes: &[u8], writes: bool) -> io::Result<(File, usize)> {
    let file = File::from(rustix::fs::memfd_create("memory", MemfdFlags::CLOEXEC)?);
    let place = std::ptr::without_provenance_mut(address as usize);
    let count = if writes {
        file.write_all_at(bytes, 0)?;
        // SAFETY: a thread that waits in a system call has named this place for its result.
        unsafe { libc::pread(file.as_raw_fd(), place, bytes.len(), 0) }
    } else {
        // SAFETY: the kernel only reads, and checks the address itself.
        unsafe { libc::pwrite(file.as_raw_fd(), place, bytes.len(), 0) }
    };
    Ok((file, checked(count as libc::c_long)? as usize))
}

/// Gives the errors that the calls would.
fn through_proc<T>(
    pid: u32,
    writes: bool,
    act: impl FnOnce(File) -> io::Result<T>,
) -> io::Result<T> {
    let memory = File::options()
        .read(!writes)
        .write(writes)
        .open(format!("/proc/{pid}/mem"));
    let memory = memory.map_err(|_| io::Error::from_raw_os_error(libc::EPERM))?;
    act(memory).map_err(|_| io::Error::from_raw_os_error(libc::EFAULT))
}

/// The count is short where its mapping ends.
pub fn read(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    match goes_through_proc() {
        true if pid == std::process::id() => {
            let (copy, count) = own_through_file(address, buffer, false)?;
            copy.read_at(&mut buffer[..count], 0)
        }
        true => through_proc(pid, false, |memory| memory.read_at(buffer, address)),
        false => read_by_call(pid, address, buffer),
    }
}

pub fn write(pid: u32, address: u64, bytes: &[u8]) -> io::Result<()> {
    if goes_through_proc() && pid == std::process::id() {
        return own_through_file(address, bytes, true).map(drop);
    }
    if goes_through_proc() {
        return through_proc(pid, true, |memory| memory.write_all_at(bytes, address));
    }
    let local = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    // SAFETY: the kernel only reads `bytes`, and checks the other process's address itself.
    let count =
        unsafe { libc::process_vm_writev(pid as i32, &local, 1, &at(address, bytes.len()), 1, 0) };
    checked(count as libc::c_long).map(drop)
}
