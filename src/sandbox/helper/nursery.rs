//! The nursery forks cells and clears up after them.
//!
//! It is the server's binary, run again with an empty environment, so that no secret of the
//! server's is in a cell's memory. It has one thread, which is what makes forking safe.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use indexmap::IndexSet;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::{ChildWatch, Event, WITH_NAMESPACES, cell};
use crate::sandbox::wire::{CellId, During, Order, Receipt};
use crate::sandbox::{SetupError, fence};
use crate::sys::channel::Channel;
use crate::sys::process;
use crate::workspace::secrets::StandIn;

/// A cell that has not answered by then is stopped, and must not hold up the others.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

struct NurseryProcess {
    /// Whether this process is fit to fork cells.
    prepared: Result<(), SetupError>,
    has_namespaces: bool,
    /// Those that have not been reaped, so that their process ids are still theirs.
    cells: HashMap<Pid, CellId>,
    remove_at_exit: IndexSet<PathBuf>,
}

/// The socket to the server is standard input.
pub fn run_helper(kind: &str) -> ExitCode {
    start(kind == WITH_NAMESPACES).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn start(has_namespaces: bool) -> io::Result<()> {
    process::close_inherited_descriptors();
    // Cells and commands inherit this clean state.
    process::stop_ignoring_signals();
    let mut channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(io::stdout())?;
    // A signal to the server's process group must not end the one process that can clear up.
    rustix::process::setsid()?;
    std::env::set_current_dir("/")?;
    let mut nursery = NurseryProcess {
        prepared: fence::prepare_nursery(has_namespaces),
        has_namespaces,
        cells: HashMap::new(),
        remove_at_exit: IndexSet::new(),
    };
    let mut watch = ChildWatch::new()?;
    match nursery.serve(&mut channel, &mut watch) {
        Ok(cell_socket) => {
            drop((channel, watch));
            cell::serve(Channel::new(cell_socket))
        }
        Err(_server_is_gone) => {
            nursery.clear_up();
            Ok(())
        }
    }
}

impl NurseryProcess {
    /// Returns `Ok` only in a newly forked cell.
    fn serve(&mut self, channel: &mut Channel, watch: &mut ChildWatch) -> io::Result<OwnedFd> {
        loop {
            if !matches!(watch.wait(channel, None)?, Event::Message) {
                self.reap();
                continue;
            }
            let receipt = match channel.receive()? {
                Order::Fork(id) => {
                    let socket = channel
                        .take_descriptors()
                        .pop()
                        .ok_or(io::ErrorKind::InvalidInput)?;
                    match self.fork() {
                        Ok(None) => return Ok(socket),
                        Ok(Some(pid)) => {
                            self.cells.insert(pid, id);
                            Receipt::Forked {
                                pid: pid.as_raw_pid(),
                            }
                        }
                        Err(error) => Receipt::Failed(error),
                    }
                }
                Order::Destroy(id) => {
                    self.destroy(|cell| cell == id);
                    Receipt::Done
                }
                Order::Cover(masks) => {
                    let socket = channel.take_descriptors().pop();
                    let covered = cover(socket.ok_or(io::ErrorKind::InvalidInput)?, &masks);
                    covered.map_or_else(Receipt::Failed, |held| Receipt::Covered { held })
                }
                Order::RemoveAtExit(folder) => {
                    self.remove_at_exit.insert(folder);
                    Receipt::Done
                }
            };
            channel.send(&receipt, &[])?;
        }
    }

    /// Returns `None` in the child.
    fn fork(&self) -> Result<Option<Pid>, SetupError> {
        self.prepared.clone()?;
        fence::fork_cell(self.has_namespaces).during("starting a cell")
    }

    fn reap(&mut self) {
        let mut a_cell_ended = false;
        while let Ok(Some((child, _))) = rustix::process::wait(WaitOptions::NOHANG) {
            a_cell_ended |= self.cells.remove(&child).is_some();
        }
        if a_cell_ended {
            self.sweep();
        }
    }

    /// The end of a namespace's first process takes the others with it, and is reported only
    /// after them.
    fn destroy(&mut self, is_doomed: impl Fn(CellId) -> bool) {
        let doomed = self.cells.extract_if(|_, id| is_doomed(*id));
        kill_and_reap(&doomed.map(|(pid, _)| pid).collect::<Vec<_>>());
        self.sweep();
    }

    /// Without a PID namespace, whatever a cell leaves behind becomes this process's child, a
    /// generation at a time.
    fn sweep(&self) {
        if self.has_namespaces {
            return;
        }
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let is_orphan = |pid: &Pid| {
            !self.cells.contains_key(pid)
                && rustix::process::waitid(WaitId::Pid(*pid), peek).is_ok()
        };
        loop {
            let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
            let all = entries
                .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
            let orphans: Vec<_> = all.filter(is_orphan).collect();
            if orphans.is_empty() {
                break;
            }
            // A signal to a whole group cannot be outrun by forking.
            let groups = orphans
                .iter()
                .filter_map(|orphan| rustix::process::getpgid(Some(*orphan)).ok());
            for group in
                groups.filter(|group| *group != rustix::process::getpid() && !group.is_init())
            {
                let _ = rustix::process::kill_process_group(group, Signal::KILL);
            }
            kill_and_reap(&orphans);
        }
    }

    fn clear_up(&mut self) {
        self.destroy(|_| true);
        self.remove_at_exit
            .iter()
            .for_each(|folder| remove_tree(folder));
    }
}

/// There is no way back from a cell's mounts, so a child goes there.
fn cover(
    socket: OwnedFd,
    masks: &[(PathBuf, Option<StandIn>)],
) -> Result<Option<usize>, SetupError> {
    let in_child = || {
        let socket = UnixStream::from(socket);
        socket.set_read_timeout(Some(ANSWER_LIMIT))?;
        let mut channel = Channel::new(socket);
        channel.receive::<()>()?;
        let namespace = channel.take_descriptors().pop();
        let namespace = namespace.ok_or(io::ErrorKind::InvalidData)?;
        let (ours, theirs) = UnixStream::pair()?;
        let Some(child) = process::fork()? else {
            let paths: Vec<_> = masks.iter().map(|(path, _)| &**path).collect();
            let held = fence::cover_in(&namespace, masks).map(|()| fence::first_held(&paths));
            std::process::exit(i32::from(Channel::new(theirs).send(&held, &[]).is_err()));
        };
        drop(theirs);
        let answer = Channel::new(ours).receive();
        kill_and_reap(&[child]);
        answer
    };
    in_child().during("covering a secret")?
}

/// Only for unreaped children of this process, whose ids cannot have passed to anyone else.
fn kill_and_reap(children: &[Pid]) {
    for child in children {
        let _ = rustix::process::kill_process(*child, Signal::KILL);
    }
    for child in children {
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitpid(Some(*child), WaitOptions::empty())
        });
    }
}

/// A cgroup's files cannot be removed, but its folders can.
fn remove_tree(folder: &Path) {
    if std::fs::remove_dir_all(folder).is_err() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let _ = std::fs::remove_dir(entry.path());
        }
        let _ = std::fs::remove_dir(folder);
    }
}
