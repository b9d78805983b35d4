//! The messages between the server and its helpers.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use crate::changes::KeepBy;
use crate::git::Version;
use crate::model::paths::Raw;
use crate::model::text::{cause, quote};
use crate::model::{Level, NamesToJudge, Resources, Starts};
use crate::workspace::protection::Denial;
use crate::workspace::secrets::{SecretKind, StandIn};

/// Unlike a process id, it is never given to another cell.
pub type CellId = u64;

/// To the nursery.
#[serde_as]
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Comes with the new cell's end of its socket.
    Fork(CellId),
    /// Answered once the cell and everything below it is gone.
    Destroy(CellId),
    RemoveAtExit(#[serde_as(as = "Raw")] PathBuf),
    /// Masks these files in a running cell. Comes with the socket of a `Request::Mounts`.
    Cover(#[serde_as(as = "Vec<(Raw, _)>")] Vec<(PathBuf, Option<StandIn>)>),
}

/// From the nursery.
#[derive(Debug, Serialize, Deserialize)]
pub enum Receipt {
    Done,
    Forked {
        pid: i32,
    },
    /// With the position of a file that the cell had opened before.
    Covered {
        held: Option<usize>,
    },
    Failed(SetupError),
}

/// A cell's first message. The layout follows on its own, so that it can be worked out meanwhile.
/// Each is answered with a `Result<(), SetupError>`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub level: Level,
    pub network: NetworkSetup,
    pub rlimits: Resources,
    pub landlock_abi: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NetworkSetup {
    Host,
    /// The namespace comes with the message.
    Join,
    /// Answered with the new namespace, then a listener inside it for each of these addresses
    /// that could be bound.
    Create(Vec<SocketAddr>),
    Closed,
}

/// To a cell that is set up.
#[serde_as]
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Act {
        #[serde_as(as = "Raw")]
        directory: PathBuf,
        action: CellAction,
    },
    /// An unconnected TCP socket on the cell's loopback.
    Socket { ipv6: bool },
    /// Comes with a socket, on which the cell sends its mount namespace. It may come at any time.
    Mounts,
    /// Ends the command that is running.
    Stop,
}

/// What a cell does once it has entered the request's directory.
#[derive(Debug, Serialize, Deserialize)]
pub enum CellAction {
    Nothing,
    Run(Box<Launch>),
    Open(Opening),
    Glob(String),
}

#[serde_as]
#[derive(Debug, Serialize, Deserialize)]
pub struct Opening {
    #[serde_as(as = "Raw")]
    pub path: PathBuf,
    pub purpose: OpenFor,
    /// It must stay below the request's directory.
    pub is_contained: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub program: OsString,
    pub argv: Vec<String>,
    pub env: Vec<(OsString, OsString)>,
    /// Which of stdin, stdout and stderr come with the message. The others are `/dev/null`.
    pub streams: [bool; 3],
    /// The cell keeps the time too, so that a server that stands still cannot prolong it.
    pub time_left: Option<Duration>,
    /// Nothing waits for its start, so a quick command's two replies can wake the server once.
    pub is_last: bool,
    /// What it leaves running is not ended with it.
    pub may_linger: bool,
    /// Then takes the place of `time_left`.
    pub time_to_linger: Option<Duration>,
    /// Its standard input is a terminal, which is to control it.
    pub takes_terminal: bool,
    pub file_task: Option<crate::model::FileTask>,
    pub starts: Starts,
    pub names_to_judge: NamesToJudge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OpenFor {
    Reading,
    /// Never empties the file.
    Writing,
    Appending,
}

/// From a cell that is set up.
#[derive(Debug, Serialize, Deserialize)]
pub enum CellReply {
    Done,
    /// The disk no longer matches the layout, and nothing was done.
    Stale,
    DirectoryOutside,
    CannotEnter(OsError),
    Failed(OsError),
    CannotOpen(OpenError, Vec<SupervisorError>),
    Matches(Result<Vec<String>, GlobError>),
    /// Follows the `Done` of a `Run`.
    Exited(ExitReport),
    /// May come before that: the command has ended, and what it left runs on.
    Lingers(ExitReport),
    /// From the supervisor, before a request's first change. It comes with a socket, on which the
    /// server sends the journal and then answers each `KeepRequest`.
    WantsJournal,
    /// The same, before its first `Inquiry`.
    HasInquiries,
    /// A command has opened the broker's path, and holds the other end of the socket.
    WantsBroker,
}

/// What a supervisor cannot know or do by itself.
#[serde_as]
#[derive(Debug, Serialize, Deserialize)]
pub struct Inquiry {
    #[serde_as(as = "Raw")]
    pub path: PathBuf,
    pub topic: Topic,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Topic {
    /// Answered with a `Visibility`.
    Visibility(SecretKind),
    /// Git wants to put this there, or with `Version::Any` to take away what is there. Answered
    /// with whether it may.
    Crossing(Version),
    /// A process that may start these is starting this argv in that folder. Answered with what
    /// the new program may start, or with why it is refused.
    Start(Starts, Vec<String>),
    /// A command wants to remove this protected file. Answered with whether one made it.
    Discard,
    /// A command is about to change this git folder's refs. Answered with `()`, like those below.
    Refs,
    /// A command is about to write there.
    Announce,
    /// It now has the file with this inode, or it failed.
    Claim(Option<u64>),
}

#[serde_as]
#[derive(Debug, Serialize, Deserialize)]
pub enum KeepRequest {
    Keep {
        #[serde_as(as = "Raw")]
        path: PathBuf,
        inode: u64,
        by: KeepBy,
    },
    Discard(u64),
}

/// Why the supervisor did not make a change, or let a program start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SupervisorError {
    Denied(Denial),
    NotRecorded(OsError),
    NotStarted { argv: Vec<String>, why: String },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ExitReport {
    pub status: ExitStatus,
    /// The cell ended the command, on request or at its time limit.
    pub was_stopped: bool,
    pub has_leftovers: bool,
    pub seen: Seen,
}

/// What a supervisor has to tell.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    pub errors: Vec<SupervisorError>,
    /// What got a full verdict, and started.
    pub started: Vec<Vec<String>>,
}

/// How one process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
}

impl ExitStatus {
    /// As a shell gives it.
    pub fn as_code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

/// An I/O error that can cross to another process.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum OsError {
    #[error("{}", cause(&io::Error::from_raw_os_error(*.0)))]
    Errno(i32),
    #[error("{0}")]
    Other(String),
}

impl OsError {
    pub fn errno(&self) -> Option<i32> {
        match self {
            Self::Errno(errno) => Some(*errno),
            Self::Other(_) => None,
        }
    }
}

impl From<io::Error> for OsError {
    fn from(error: io::Error) -> Self {
        error
            .raw_os_error()
            .map_or_else(|| Self::Other(error.to_string()), Self::Errno)
    }
}

impl From<OsError> for io::Error {
    fn from(error: OsError) -> Self {
        match error {
            OsError::Errno(errno) => Self::from_raw_os_error(errno),
            OsError::Other(text) => Self::other(text),
        }
    }
}

/// Why a cell could not put up its fence.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum SetupError {
    #[error("the files to hide or protect keep changing")]
    Stale,
    #[error("{step}: {cause}")]
    Failed { step: String, cause: OsError },
    #[error("a supervisor cannot start: {0}")]
    NoSupervisor(OsError),
}

impl SetupError {
    pub fn errno(&self) -> Option<i32> {
        match self {
            Self::Failed { cause, .. } | Self::NoSupervisor(cause) => cause.errno(),
            Self::Stale => None,
        }
    }
}

/// Names the step of a set-up that failed.
pub trait During<T> {
    fn during(self, step: impl std::fmt::Display) -> Result<T, SetupError>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: impl std::fmt::Display) -> Result<T, SetupError> {
        self.map_err(|error| SetupError::Failed {
            step: step.to_string(),
            cause: error.into().into(),
        })
    }
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum OpenError {
    #[error("it is not a regular file")]
    NotRegular,
    #[error("it leads outside the call's directory")]
    LeadsOutside,
    #[error(transparent)]
    Os(OsError),
}

/// It reads as the rest of a sentence that starts with the pattern.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum GlobError {
    #[error("matches or searches too many paths. Narrow it, or use find.")]
    TooMany,
    #[error("is not a valid glob: {0}.")]
    Syntax(String),
    #[error("matches {}, which is not UTF-8. Use find for it.", quote(.0))]
    NotUtf8(OsString),
    #[error("cannot be expanded: {0}.")]
    Os(OsError),
}

/// For the fuzz target: takes one reply out of `inbox` as the server would, if there is one.
#[doc(hidden)]
pub fn decodes_reply(inbox: &mut Vec<u8>) -> bool {
    matches!(crate::sys::channel::decode::<CellReply>(inbox), Ok(Some(_)))
}
