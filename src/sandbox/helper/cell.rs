//! A cell puts up the fence once, then serves one request at a time from inside it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};

use super::masks::MaskWatch;
use super::{ChildWatch, Event, file_tools, files};
use crate::model::paths::{is_under_any, normalize};
use crate::model::{Level, Resources};
use crate::sandbox::confined::Confined;
use crate::sandbox::wire::{
    CellAction, CellReply, During, ExitReport, Launch, Request, Seen, Setup,
};
use crate::sandbox::{ExitStatus, SetupError, fence};
use crate::sys::channel::Channel;
use crate::sys::spawn::{Program, Restrictions, spawn};
use crate::workspace::Layout;

/// Time for a stopped command to remove its lock files.
const GRACE: Duration = Duration::from_millis(200);
/// Time for a command's helpers to end by themselves, as git's maintenance does after a commit.
const LINGER: Duration = Duration::from_millis(30);

const QUICK_COMMAND: Duration = Duration::from_millis(2);

struct CellProcess {
    channel: Channel,
    watch: ChildWatch,
    restrictions: Restrictions,
    supervisor: Option<fence::Supervisor>,
    /// The folders that a call may work in.
    readable: Vec<PathBuf>,
    /// Those among them that are there only to lead to a grant.
    passages: Vec<PathBuf>,
    masks: MaskWatch,
    /// In a PID namespace, the cell's own end is the end of all that it started.
    is_init: bool,
    null: File,
}

pub fn serve(mut channel: Channel) -> io::Result<()> {
    let watch = ChildWatch::new()?;
    let setup: Setup = channel.receive()?;
    let isolated = fence::isolate(&setup, channel.take_descriptors().pop());
    let handles = report_failure(&channel, isolated)?;
    report_success(&channel, &handles)?;
    drop(handles);

    let mut layout: Layout = channel.receive()?;
    let Confined {
        restrictions,
        supervisor,
        null,
    } = report_failure(&channel, fence::confine(&setup, &mut layout, &channel))?;
    report_failure(
        &channel,
        set_rlimits(setup.rlimits).during("setting limits"),
    )?;

    report_success(&channel, &[])?;

    let mut cell = CellProcess {
        channel,
        watch,
        restrictions,
        supervisor,
        readable: readable_folders(&layout, setup.level),
        passages: passages(&layout),
        masks: MaskWatch::new(layout.recheck),
        is_init: setup.level == Level::Namespaces,
        null,
    };
    loop {
        let request = cell.channel.receive()?;
        cell.answer(request)?;
    }
}

fn report_success(channel: &Channel, handles: &[OwnedFd]) -> io::Result<()> {
    let handles: Vec<_> = handles.iter().map(AsFd::as_fd).collect();
    channel.send(&Ok::<(), SetupError>(()), &handles)
}

fn report_failure<T>(channel: &Channel, result: Result<T, SetupError>) -> io::Result<T> {
    result.or_else(|error| {
        channel.send(&Err::<(), _>(&error), &[])?;
        Err(io::Error::other(error))
    })
}

fn passages(layout: &Layout) -> Vec<PathBuf> {
    let above = layout
        .grants
        .iter()
        .flat_map(|grant| grant.path.ancestors());
    let is_usable = |folder: &Path| {
        layout.has_root
            || layout.is_granted(folder)
            || layout.is_in_home(folder)
            || layout.private_folders().any(|private| private == folder)
    };
    above
        .filter(|folder| !is_usable(folder))
        .map(PathBuf::from)
        .collect()
}

fn readable_folders(layout: &Layout, level: Level) -> Vec<PathBuf> {
    if layout.has_root || level == Level::Off {
        return vec!["/".into()];
    }
    let mut folders: Vec<_> = layout
        .grants
        .iter()
        .map(|grant| grant.path.clone())
        .collect();
    if level == Level::Namespaces {
        folders.extend(layout.private_folders().map(PathBuf::from));
    }
    folders
}

fn set_rlimits(limits: Resources) -> io::Result<()> {
    // The address space stays unlimited, because Node, Go and the JVM reserve far more than they
    // use.
    for (resource, wanted) in [
        (Resource::Data, limits.memory),
        (Resource::Nproc, limits.processes),
    ] {
        if let Some(wanted) = wanted {
            let most = rustix::process::getrlimit(resource)
                .maximum
                .unwrap_or(u64::MAX);
            let limit = Some(wanted.min(most));
            rustix::process::setrlimit(
                resource,
                Rlimit {
                    current: limit,
                    maximum: limit,
                },
            )?;
        }
    }
    Ok(())
}

impl CellProcess {
    fn reply(&self, reply: CellReply) -> io::Result<()> {
        self.channel.send(&reply, &[])
    }

    fn hand_over(&self, descriptor: Result<OwnedFd, CellReply>) -> io::Result<()> {
        match descriptor {
            Ok(descriptor) => self.channel.send(&CellReply::Done, &[descriptor.as_fd()]),
            Err(failure) => self.reply(failure),
        }
    }

    fn answer(&mut self, request: Request) -> io::Result<()> {
        let mut descriptors = self.channel.take_descriptors();
        let (directory, action) = match request {
            Request::Mounts => {
                send_mounts(descriptors.pop());
                return Ok(());
            }
            Request::Act { directory, action } => (directory, action),
            Request::Socket { ipv6 } => {
                return self.hand_over(
                    files::socket(ipv6).map_err(|error| CellReply::Failed(error.into())),
                );
            }
            // The command had already ended when the server sent this.
            Request::Stop => return Ok(()),
        };
        if !self.masks.all_are_in_place() {
            return self.reply(CellReply::Stale);
        }
        if let Err(refusal) = self.enter(&directory) {
            return self.reply(refusal);
        }
        match action {
            CellAction::Nothing => self.reply(CellReply::Done),
            CellAction::Run(run) => self.run(&run, descriptors),
            CellAction::Open(opening) => {
                let opened = files::open(&opening);
                let errors = self.end_session().errors;
                self.hand_over(opened.map_err(|cause| CellReply::CannotOpen(cause, errors)))
            }
            CellAction::Glob(pattern) => self.reply(CellReply::Matches(files::glob(&pattern))),
        }
    }

    fn end_session(&self) -> Seen {
        let supervisor = self.supervisor.as_ref();
        supervisor
            .map(fence::Supervisor::end_session)
            .unwrap_or_default()
    }

    /// Whether a folder outside the sandbox exists is not given away.
    fn enter(&self, directory: &Path) -> Result<(), CellReply> {
        match std::env::set_current_dir(directory).and_then(|()| std::env::current_dir()) {
            Ok(real) if is_under_any(&real, &self.readable) && !self.passages.contains(&real) => {
                Ok(())
            }
            Err(error) if is_under_any(&normalize(directory), &self.readable) => {
                Err(CellReply::CannotEnter(error.into()))
            }
            _ => Err(CellReply::DirectoryOutside),
        }
    }

    fn run(&mut self, run: &Launch, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let deadline = run
            .time_left
            .and_then(|left| Instant::now().checked_add(left));
        let mut given = descriptors.iter().map(AsFd::as_fd);
        let streams = run.streams.map(|is_given| {
            is_given
                .then(|| given.next())
                .flatten()
                .unwrap_or(self.null.as_fd())
        });
        if let (Some(task), [_, path]) = (run.file_task, &run.argv[..]) {
            self.reply(CellReply::Done)?;
            let status = file_tools::run(task, path, streams)?;
            drop(descriptors);
            return self.reply(CellReply::Exited(ExitReport {
                status,
                was_stopped: false,
                has_leftovers: false,
                seen: self.end_session(),
            }));
        }
        let program = Program {
            takes_terminal: run.takes_terminal,
            path: &run.program,
            argv: &run.argv,
            env: &run.env,
            streams,
        };
        if let Some(supervisor) = &self.supervisor {
            let terminal = run
                .takes_terminal
                .then(|| streams[0].try_clone_to_owned())
                .transpose()?;
            supervisor.begin_session(run, terminal.map(File::from));
        }
        let started = spawn(&program, &self.restrictions);
        drop(descriptors);
        let child = match started {
            Ok(child) => child,
            Err(error) => return self.reply(CellReply::Failed(error.into())),
        };
        if run.is_last {
            self.watch.await_child(QUICK_COMMAND);
        }
        let report = self
            .reply(CellReply::Done)
            .and_then(|()| self.wait_for(child, deadline, run));
        if !self.is_init {
            // Usually nobody is left in it.
            let _ = rustix::process::kill_process_group(child, Signal::KILL);
        }
        let report = report?;
        let has_leftovers = report.has_leftovers;
        self.reply(CellReply::Exited(report))?;
        if has_leftovers {
            // The cell's end is theirs too, and need not wait for the server.
            return Err(io::Error::other("a command left processes behind"));
        }
        Ok(())
    }

    /// Waits for `child`, and reaps the orphans that end meanwhile. A signal fails only if its
    /// target has just ended.
    fn wait_for(
        &mut self,
        child: Pid,
        deadline: Option<Instant>,
        run: &Launch,
    ) -> io::Result<ExitReport> {
        let mut children = Children {
            first: child,
            status: None,
            any_left: true,
        };
        let mut was_stopped = self.wait_until(&mut children, deadline, |children| {
            children.status.is_some()
        })?;
        let linger_until = Instant::now() + LINGER;
        while children.any_left && !was_stopped && Instant::now() < linger_until {
            match self.next_event(Some(linger_until))? {
                Event::ChildEnded => children.reap(),
                Event::Message if run.may_linger => was_stopped = true,
                Event::Message | Event::Deadline => break,
            }
        }
        let status = children.status.ok_or(io::ErrorKind::Other)?;
        if children.any_left && !was_stopped && run.may_linger {
            let seen = self
                .supervisor
                .as_ref()
                .map(fence::Supervisor::seen_so_far)
                .unwrap_or_default();
            self.reply(CellReply::Lingers(ExitReport {
                status,
                was_stopped,
                has_leftovers: false,
                seen,
            }))?;
            let prolonged = run
                .time_to_linger
                .and_then(|time| Instant::now().checked_add(time));
            was_stopped = self.wait_until(&mut children, prolonged.or(deadline), |children| {
                !children.any_left
            })?;
        }
        Ok(ExitReport {
            status,
            was_stopped,
            has_leftovers: children.any_left,
            seen: self.end_session(),
        })
    }

    /// Returns whether it had to stop them.
    fn wait_until(
        &mut self,
        children: &mut Children,
        mut deadline: Option<Instant>,
        is_over: fn(&Children) -> bool,
    ) -> io::Result<bool> {
        let mut was_stopped = false;
        loop {
            let event = self.next_event(deadline)?;
            // A command that has ended by itself keeps its result, whatever else has happened.
            children.reap();
            match event {
                _ if is_over(children) => return Ok(was_stopped),
                Event::ChildEnded => {}
                Event::Message | Event::Deadline if !was_stopped => {
                    let _ = rustix::process::kill_process_group(children.first, Signal::TERM);
                    was_stopped = true;
                    deadline = Some(Instant::now() + GRACE);
                }
                Event::Message => {}
                // The cell's own end takes the rest.
                Event::Deadline if children.status.is_some() => return Ok(true),
                Event::Deadline => {
                    let _ = rustix::process::kill_process(children.first, Signal::KILL);
                    deadline = None;
                }
            }
        }
    }

    /// The only message that it returns is `Request::Stop`.
    fn next_event(&mut self, deadline: Option<Instant>) -> io::Result<Event> {
        loop {
            let event = self.watch.wait(&self.channel, deadline)?;
            if !matches!(event, Event::Message)
                || !matches!(self.channel.receive()?, Request::Mounts)
            {
                return Ok(event);
            }
            send_mounts(self.channel.take_descriptors().pop());
        }
    }
}

/// If this fails, the socket closes unanswered.
fn send_mounts(socket: Option<OwnedFd>) {
    if let (Some(socket), Ok(namespace)) = (socket, File::open("/proc/self/ns/mnt")) {
        let _ = Channel::new(socket).send(&(), &[namespace.as_fd()]);
    }
}

/// Every process that a command starts ends up as the cell's child, so "no children" means that
/// none is left.
struct Children {
    first: Pid,
    /// The first one's, once it has ended.
    status: Option<ExitStatus>,
    any_left: bool,
}

impl Children {
    fn reap(&mut self) {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.first && self.status.is_none() => {
                    let signal = status.terminating_signal().map(ExitStatus::Signal);
                    self.status = signal.or(status.exit_status().map(ExitStatus::Code));
                }
                Ok(Some(_orphan)) => {}
                result => return self.any_left = result.is_ok(),
            }
        }
    }
}
