//! A cell puts up the fence once, then serves one request at a time from inside it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};

use super::{ChildWatch, Event, files};
use crate::sandbox::wire::{Channel, Exit, Layout, Reply, Request, Setup};
use crate::sandbox::{Level, Resources, os};
use crate::text::{cause, quote};

/// Time for a stopped command to remove its lock files.
const GRACE: Duration = Duration::from_millis(200);

struct Cell {
    channel: Channel,
    watch: ChildWatch,
    fence: os::Fence,
    /// The folders that a call may work in.
    readable: Vec<PathBuf>,
    recheck: Vec<PathBuf>,
    /// In a PID namespace, the cell's own end is the end of all that it started.
    is_init: bool,
    null: File,
}

/// A command, ready to start in a process group of its own.
pub struct Program<'a> {
    pub path: &'a OsStr,
    pub argv: &'a [String],
    pub env: &'a [(OsString, OsString)],
    pub streams: [BorrowedFd<'a>; 3],
}

pub fn serve(mut channel: Channel) -> io::Result<()> {
    let watch = ChildWatch::new()?;
    let setup: Setup = channel.receive()?;
    let isolated = os::isolate(&setup, channel.take_descriptors().pop());
    let handles = report_failure(&channel, isolated)?;
    channel.send(&Reply::Done, &handles.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    drop(handles);

    let layout: Layout = channel.receive()?;
    let fence = report_failure(&channel, os::confine(&setup, &layout))?;
    report_failure(&channel, set_rlimits(setup.rlimits))?;
    // Opened behind the fence, since the cell's own would let root change the mode of the host's.
    let null = report_failure(&channel, File::options().read(true).write(true).open("/dev/null"))?;
    channel.send(&Reply::Done, &[])?;

    let level = setup.level;
    let is_init = level == Level::Namespaces;
    let others = [("/tmp", is_init), ("/dev/shm", is_init), ("/", layout.has_root || level == Level::Off)];
    let others = others.into_iter().filter(|(_, is_readable)| *is_readable).map(|(folder, _)| folder.into());
    let readable = layout.grants.into_iter().map(|grant| grant.path).chain(others).collect();
    let mut cell = Cell { channel, watch, fence, readable, recheck: layout.recheck, is_init, null };
    loop {
        let request = cell.channel.receive()?;
        let descriptors = cell.channel.take_descriptors();
        cell.answer(request, descriptors)?;
    }
}

fn report_failure<T>(channel: &Channel, outcome: io::Result<T>) -> io::Result<T> {
    outcome.inspect_err(|error| {
        let is_stale = error.kind() == io::ErrorKind::StaleNetworkFileHandle;
        let _ = channel.send(&if is_stale { Reply::Stale } else { Reply::Failed(error.to_string()) }, &[]);
    })
}

fn set_rlimits(limits: Resources) -> io::Result<()> {
    // The address space stays unlimited, because Node, Go and the JVM reserve far more than they use.
    for (resource, wanted) in [(Resource::Data, limits.memory), (Resource::Nproc, limits.processes)] {
        if let Some(wanted) = wanted {
            let limit = Some(wanted.min(rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
            rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
        }
    }
    Ok(())
}

impl Cell {
    fn answer(&mut self, request: Request, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let directory = match &request {
            // It crossed with the command's own end.
            Request::Stop => return Ok(()),
            _ if !self.recheck.iter().all(|path| os::is_mounted(path)) => return self.channel.send(&Reply::Stale, &[]),
            Request::Run { directory, .. } | Request::Glob { directory, .. } | Request::Enter(directory) => {
                Some(directory)
            }
            Request::Open { base, .. } => Some(base),
            Request::Socket { .. } => None,
        };
        if let Some(Err(why)) = directory.map(|directory| self.enter(directory)) {
            return self.channel.send(&Reply::Refused(why), &[]);
        }
        let handed = match request {
            Request::Run { program, argv, env, streams, .. } => {
                let mut given = descriptors.iter().map(AsFd::as_fd);
                let streams =
                    streams.map(|is_given| is_given.then(|| given.next()).flatten().unwrap_or(self.null.as_fd()));
                let started = os::spawn(&Program { path: &program, argv: &argv, env: &env, streams }, &self.fence);
                drop(descriptors);
                return self.follow(started, argv.first().map_or("", String::as_str));
            }
            Request::Glob { pattern, .. } => {
                return self.channel.send(&files::glob(&pattern).map_or_else(Reply::Failed, Reply::Matches), &[]);
            }
            Request::Enter(_) | Request::Stop => return self.channel.send(&Reply::Done, &[]),
            Request::Open { path, purpose, .. } => files::open(&path, purpose),
            Request::Socket { ipv6 } => files::socket(ipv6),
        };
        match handed {
            Ok(descriptor) => self.channel.send(&Reply::Done, &[descriptor.as_fd()]),
            Err(error) => self.channel.send(&Reply::Refused(cause(&error)), &[]),
        }
    }

    fn enter(&self, directory: &Path) -> Result<(), String> {
        let is_readable = |folder: &Path| crate::paths::is_under_any(folder, &self.readable);
        let entered = std::env::set_current_dir(directory).and_then(|()| std::env::current_dir());
        match entered {
            Ok(real) if is_readable(&real) => Ok(()),
            Err(error) if is_readable(&crate::paths::normalize(directory)) => {
                Err(format!("The directory {} cannot be entered: {}.", quote(directory), cause(&error)))
            }
            _ => Err(format!(
                "The directory {} is outside the sandbox. `sandbox.read` grants a folder.",
                quote(directory)
            )),
        }
    }

    fn follow(&mut self, started: io::Result<Pid>, name: &str) -> io::Result<()> {
        let failure = |error| Reply::Failed(format!("{} failed to start: {}.", quote(name), cause(&error)));
        let child = match started {
            Ok(child) => child,
            Err(error) => return self.channel.send(&failure(error), &[]),
        };
        let ended = self.channel.send(&Reply::Done, &[]).and_then(|()| self.supervise(child));
        if !self.is_init {
            let _ = rustix::process::kill_process_group(child, Signal::KILL);
        }
        self.channel.send(&ended?, &[])
    }

    /// Waits for `child`, and reaps the orphans that end meanwhile.
    fn supervise(&mut self, child: Pid) -> io::Result<Reply> {
        let mut kill_at: Option<Instant> = None;
        loop {
            let left = kill_at.and_then(|time| time.saturating_duration_since(Instant::now()).try_into().ok());
            match self.watch.wait(&self.channel, left.as_ref())? {
                Event::Message => {
                    let _stop: Request = self.channel.receive()?;
                    let _ = rustix::process::kill_process_group(child, Signal::TERM);
                    kill_at = Some(Instant::now() + GRACE);
                }
                Event::Nothing => {
                    let _ = rustix::process::kill_process(child, Signal::KILL);
                    kill_at = None;
                }
                Event::ChildEnded => {
                    if let Some(reply) = reap(child) {
                        return Ok(reply);
                    }
                }
            }
        }
    }
}

/// Every process that a command starts ends up as this one's child, so "no children" means that none is left.
fn reap(child: Pid) -> Option<Reply> {
    let mut exit = None;
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid == child => {
                exit = status.terminating_signal().map(Exit::Signal).or(status.exit_status().map(Exit::Code));
            }
            Ok(Some(_orphan)) => {}
            outcome => return exit.map(|exit| Reply::Exited { exit, leftovers: outcome.is_ok() }),
        }
    }
}
