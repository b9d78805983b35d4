//! Opens a named pipe for a command. That waits for the other end, which may need the supervisor
//! too, so a thread of its own does the waiting. It polls, so that it can give up when the command
//! does.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pipe::SpliceFlags;

use super::opens::descriptor;
use super::requester::Requester;
use super::{Answer, Done, send};
use crate::sys::fs::path_of_descriptor;
use crate::sys::linux::seccomp::{Listener, Notification};

const STACK_BYTES: usize = 128 << 10;
const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// The kernel turns this into a new start of the call, or into EINTR, as the handler asks.
const ERESTARTSYS: i32 = 512;

pub fn open(requester: Requester, pipe: File, flags: OFlags) -> Answer {
    let listener = requester.listener.clone();
    let call = *requester.call;
    let wait = move || {
        send(
            &listener,
            &call,
            wait_for_other_end(&listener, &call, &pipe, flags),
        )
    };
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(wait)?;
    Ok(Done::Later)
}

fn wait_for_other_end(
    listener: &Listener,
    call: &Notification,
    pipe: &File,
    flags: OFlags,
) -> Answer {
    let own_flags = (flags - OFlags::NOFOLLOW) | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut opened = None;
    let mut pause = FIRST_PAUSE;
    loop {
        listener.confirm(call)?;
        let end = match opened.take() {
            Some(end) => Ok(end),
            None => rustix::fs::open(path_of_descriptor(pipe), own_flags, Mode::empty()),
        };
        match end {
            // A writer, with no reader yet.
            Err(Errno::NXIO) => {}
            Err(error) => return Err(error.into()),
            Ok(end) if flags & OFlags::ACCMODE == OFlags::RDONLY && !has_had_writer(&end)? => {
                opened = Some(end)
            }
            Ok(end) => {
                rustix::fs::fcntl_setfl(&end, flags)?;
                return descriptor(end, flags);
            }
        }
        if let Some(errno) = interruption(call.pid).filter(|_| pause == LONGEST_PAUSE) {
            return Err(io::Error::from_raw_os_error(errno).into());
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// It takes nothing out of the pipe.
fn has_had_writer(reader: &OwnedFd) -> io::Result<bool> {
    let (_unread, sink) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
    let is_at_end = rustix::pipe::tee(reader, sink, 1, SpliceFlags::NONBLOCK) == Ok(0);
    let mut hang_up = [PollFd::new(reader, PollFlags::IN)];
    Ok(!is_at_end || rustix::event::poll(&mut hang_up, Some(&Timespec::default()))? > 0)
}

/// The error for a thread that has a signal to handle. Once a call has been received, the kernel
/// no longer interrupts it.
fn interruption(thread: u32) -> Option<i32> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |label: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(label))?;
        u64::from_str_radix(value.trim(), 16).ok()
    };
    let unblocked = !field("SigBlk:")?;
    let is_for_process = field("ShdPnd:")? & unblocked != 0;
    if field("SigPnd:")? & unblocked != 0 || (is_for_process && field("Threads:")? == 1) {
        Some(ERESTARTSYS)
    } else {
        // Another thread may yet take it, and the call would then return that number as it is.
        is_for_process.then_some(libc::EINTR)
    }
}
