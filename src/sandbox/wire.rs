//! The messages between the server and its helpers.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_with::{FromInto, serde_as};

pub use super::channel::{Channel, Line, decode};
use super::{Level, Resources};

/// serde refuses a path that is not UTF-8, and file names need not be.
type Raw = FromInto<OsString>;

#[serde_as]
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Comes with the new cell's end of its socket.
    Fork,
    /// Answered once the cell and everything below it is gone.
    Destroy(i32),
    RemoveAtExit(#[serde_as(as = "Raw")] PathBuf),
}

#[serde_as]
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    #[serde_as(as = "Raw")]
    pub path: PathBuf,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// The names in a folder, and no more.
    List,
    Read,
    Write,
}

/// A fence, ready to apply. All paths are free of links, and all lists are sorted.
#[serde_as]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    pub grants: Vec<Grant>,
    /// `/` was granted, and stands in `grants` as the folders below it.
    pub has_root: bool,
    /// Symbolic links that lead to the grants.
    #[serde_as(as = "Vec<(Raw, Raw)>")]
    pub links: Vec<(PathBuf, PathBuf)>,
    #[serde_as(as = "Vec<Raw>")]
    pub hidden: Vec<PathBuf>,
    #[serde_as(as = "Vec<Raw>")]
    pub protected: Vec<PathBuf>,
    /// Mounts that a cell confirms before each request.
    #[serde_as(as = "Vec<Raw>")]
    pub recheck: Vec<PathBuf>,
    /// Without mounts: the grants, with the hidden and protected paths cut out of them.
    pub carved: Vec<Grant>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NetworkSetup {
    Host,
    /// The namespace comes with the message.
    Join,
    /// Answered with the new namespace, then a listener inside it for each of these addresses that could be bound.
    Create(Vec<std::net::SocketAddr>),
    Closed,
}

/// A cell's first message. The layout follows on its own, so that it can be worked out meanwhile.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub level: Level,
    pub network: NetworkSetup,
    pub rlimits: Resources,
    pub landlock_abi: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OpenFor {
    Reading,
    /// Never empties the file.
    Writing,
    Appending,
}

#[serde_as]
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Run {
        program: OsString,
        argv: Vec<String>,
        env: Vec<(OsString, OsString)>,
        #[serde_as(as = "Raw")]
        directory: PathBuf,
        /// Which of stdin, stdout and stderr come with the message. The others are `/dev/null`.
        streams: [bool; 3],
    },
    Stop,
    Enter(#[serde_as(as = "Raw")] PathBuf),
    Open {
        #[serde_as(as = "Raw")]
        base: PathBuf,
        #[serde_as(as = "Raw")]
        path: PathBuf,
        purpose: OpenFor,
    },
    Glob {
        #[serde_as(as = "Raw")]
        directory: PathBuf,
        pattern: String,
    },
    /// An unconnected TCP socket on the cell's loopback.
    Socket {
        ipv6: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Forked(i32),
    /// The disk no longer matches the layout, and nothing was done.
    Stale,
    /// The request asked for something that the fence or the file system does not allow.
    Refused(String),
    Failed(String),
    Exited {
        exit: Exit,
        leftovers: bool,
    },
    Matches(Vec<String>),
}
