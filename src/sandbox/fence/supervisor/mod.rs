//! The thread of a cell that makes every change to a granted file, in the command's place.
//!
//! Landlock denies commands those writes, and seccomp hands each such call to this thread. It
//! resolves the path itself, decides by the real name, records the change, and acts on its own
//! descriptors. For any other path it lets the call go on. The path can be swapped meanwhile, but
//! Landlock still stands behind it.

mod acting;
mod attributes;
mod calls;
mod crossings;
mod drafts;
mod entries;
mod named_pipes;
mod opens;
mod paths;
mod requester;
mod session;
mod stand_ins;
mod starts;
mod turns;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use self::calls::Operation;
pub use self::calls::{ATTRIBUTES, CHANGING, NOT_SUPERVISED, OPENS, STATUS};
use self::requester::Requester;
use self::session::Session;
pub use self::turns::prepare as prepare_turns;
use crate::changes::Scope;
use crate::model::Level;
use crate::sandbox::wire::{During, Launch, Seen, Setup, SetupError};
use crate::sys::channel::Channel;
use crate::sys::linux;
use crate::sys::linux::seccomp::{Listener, Notification};
use crate::sys::sync::Lock;
use crate::workspace::protection::Protection;
use crate::workspace::{Access, Layout, Supervision};

const STACK_BYTES: usize = 1 << 20;

/// What a call comes to, if it works.
enum Done {
    Zero,
    Descriptor {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    /// Open for writing. It could not be run while the supervisor still held it.
    Program {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    /// Another thread will answer.
    Later,
}

/// Why the supervisor does not carry out a call.
enum Halt {
    /// It is no business of the supervisor's, so the kernel takes it.
    LetThrough,
    Failed(io::Error),
}

type Answer = Result<Done, Halt>;

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Errno> for Halt {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno.into())
    }
}

/// What stays the same for a cell's life.
struct Rules {
    protection: Protection,
    scope: Scope,
    roots: Vec<PathBuf>,
    /// The roots, and the temporary folders.
    writable: Vec<PathBuf>,
    checks_reads: bool,
    checks_sizes: bool,
    /// Those that are no version of their file, each with its content.
    made_up_stand_ins: Vec<(PathBuf, Vec<u8>)>,
    /// Without mounts, all that may be read. Landlock cannot then hide a file, so no open for
    /// reading is let through.
    readable: Option<Vec<PathBuf>>,
    umask: Mode,
    proc: OwnedFd,
    own_descriptors: OwnedFd,
    server: Channel,
}

#[derive(Default)]
struct Shared {
    session: Mutex<Session>,
    has_drafts: AtomicBool,
}

/// The cell's handle on the thread.
pub struct Supervisor {
    shared: Arc<Shared>,
    start: mpsc::Sender<Listener>,
}

/// One handed-over call, with all that is needed to answer it.
struct Supervised<'a> {
    rules: &'a Rules,
    shared: &'a Arc<Shared>,
    session: &'a mut Session,
    requester: Requester<'a>,
}

impl Supervisor {
    /// The thread keeps the rights that the calling one has now. `server` is the cell's socket.
    pub fn start(
        setup: &Setup,
        layout: &Layout,
        supervision: &Supervision,
        server: &Channel,
    ) -> Result<Self, SetupError> {
        if linux::remote_memory::goes_through_proc() {
            let has_proc = std::fs::metadata("/proc/self/mem");
            has_proc.map_err(|error| SetupError::NoSupervisor(error.into()))?;
        }
        let start = || {
            let rules = Rules::new(setup.level, layout, supervision, server.try_clone()?)?;
            let shared = Arc::new(Shared::default());
            let (start, started) = mpsc::channel();
            let theirs = shared.clone();
            std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn(move || {
                    linux::block_signals();
                    if let Ok(listener) = started.recv() {
                        // Commands would wait for ever without this thread, so the cell ends with
                        // it.
                        let serve = std::panic::AssertUnwindSafe(|| {
                            answer_calls(&rules, &theirs, &Arc::new(listener))
                        });
                        drop(std::panic::catch_unwind(serve));
                        std::process::exit(1);
                    }
                })?;
            io::Result::Ok(Self { shared, start })
        };
        start().during("starting the supervisor")
    }

    pub fn serve(&self, listener: Listener) -> Result<(), SetupError> {
        self.start
            .send(listener)
            .map_err(|_| io::ErrorKind::BrokenPipe)
            .during("starting the supervisor")
    }

    /// Call it before a command starts.
    pub fn begin_session(&self, launch: &Launch, terminal: Option<File>) {
        let mut session = self.shared.session.locked();
        session.starting.first = launch.starts.clone();
        session.starting.names = launch.names_to_judge.clone();
        session.terminal = terminal;
    }

    pub fn seen_so_far(&self) -> Seen {
        self.shared.session.locked().seen_so_far()
    }

    /// Call it at the end of each request.
    pub fn end_session(&self) -> Seen {
        if self.shared.has_drafts.swap(false, Ordering::SeqCst) {
            // Any call that is handed over makes the supervisor look at its drafts.
            let _ = rustix::fs::rmdir("");
        }
        std::mem::take(&mut *self.shared.session.locked()).end()
    }
}

impl Rules {
    fn new(
        level: Level,
        layout: &Layout,
        supervision: &Supervision,
        server: Channel,
    ) -> io::Result<Self> {
        let has_mounts = level == Level::Namespaces;
        let scan = &supervision.protection.scan;
        let granted = layout
            .grants
            .iter()
            .filter(|grant| grant.access == Access::Write && !grant.is_device());
        let private = (layout.private_folders().map(PathBuf::from))
            .chain(["/dev/pts".into()])
            .filter(|_| has_mounts);
        let umask = rustix::process::umask(Mode::empty());
        rustix::process::umask(umask);
        let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        Ok(Self {
            protection: Protection::new(supervision.protection.clone())
                .map_err(io::Error::other)?,
            scope: Scope::of(scan),
            roots: supervision.roots.clone(),
            writable: granted
                .map(|grant| grant.path.clone())
                .chain(private)
                .collect(),
            checks_reads: supervision.checks_reads,
            checks_sizes: supervision.checks_sizes,
            made_up_stand_ins: (layout.stand_ins.iter())
                .filter(|(_, stand_in)| !stand_in.is_committed)
                .map(|(path, stand_in)| (path.clone(), stand_in.content.clone()))
                .collect(),
            readable: (!has_mounts).then(|| {
                layout
                    .bare_grants
                    .iter()
                    .map(|grant| grant.path.clone())
                    .collect()
            }),
            umask,
            proc: open("/proc")?,
            own_descriptors: open("/proc/self/fd")?,
            server,
        })
    }
}

fn answer_calls(rules: &Rules, shared: &Arc<Shared>, listener: &Arc<Listener>) -> io::Result<()> {
    // Before Linux 5.19, a signal can make a call start again after it has been carried out.
    let mut unheard: Option<(Notification, Done)> = None;
    loop {
        let call = listener.receive()?;
        let answer = unheard
            .take_if(|(earlier, _)| call.repeats(earlier))
            .map(|(_, done)| Ok(done));
        let answer = answer.unwrap_or_else(|| {
            let requester = Requester {
                rules,
                listener,
                call: &call,
            };
            Supervised {
                rules,
                shared,
                session: &mut shared.session.locked(),
                requester,
            }
            .carry_out()
        });
        if let Some(done) =
            send(listener, &call, answer).filter(|_| linux::kernel_version() < (5, 19))
        {
            unheard = Some((call, done));
        }
    }
}

/// Gives back what was done, if the caller no longer waits for it.
fn send(listener: &Listener, call: &Notification, answer: Answer) -> Option<Done> {
    let (sent, done) = match answer {
        Ok(Done::Zero) => (listener.answer(call, 0), Some(Done::Zero)),
        Ok(Done::Descriptor {
            file,
            closes_on_exec,
        }) => (
            listener.answer_with(call, file.as_fd(), closes_on_exec),
            Some(Done::Descriptor {
                file,
                closes_on_exec,
            }),
        ),
        Ok(Done::Program {
            file,
            closes_on_exec,
        }) => (listener.give(call, file, closes_on_exec), None),
        Ok(Done::Later) => (Ok(()), None),
        Err(Halt::LetThrough) => (listener.let_through(call), None),
        Err(Halt::Failed(error)) => (listener.answer_error(call, &error), None),
    };
    done.filter(|_| sent.is_err())
}

impl Supervised<'_> {
    fn carry_out(&mut self) -> Answer {
        self.publish_drafts();
        let answer = self.operate();
        self.session.claim_announced(self.rules);
        answer
    }

    fn operate(&mut self) -> Answer {
        let operation =
            calls::decode(&self.requester).map_err(|error| self.unless_free_to_start(error))?;
        if let Some(answer) = self.continue_crossings(&operation) {
            return answer;
        }
        match operation {
            Operation::Status {
                name,
                form,
                address,
            } => self.status(&name, form, address),
            Operation::Start { name, argv_address } => self.start(&name, argv_address),
            Operation::Open { name, flags, mode } => self.open(&name, flags, mode),
            Operation::Make { name, kind } => self.make(&name, kind),
            Operation::Remove { name, flags } => self.remove(&name, flags),
            Operation::Rename { from, to, flags } => self.rename(&from, &to, flags),
            Operation::Link { from, to } => self.link(&from, &to),
            Operation::Set { name, attribute } => self.set(&name, attribute),
            Operation::SetUmask => {
                self.session.umask_setter = Some((self.requester.call.pid, None));
                Err(Halt::LetThrough)
            }
        }
    }
}
