//! What a call changed, and undoing it.
//!
//! A supervisor writes each `JournalStep` to the call's `Journal` before taking it, and has the old
//! version of a file kept first. When the call ends, its `Recording` notes how each path then
//! stands. Undo checks that they still do, and takes the steps back in reverse.

mod conflicts;
mod diff;
mod files;
mod journal;
mod net;
mod recording;
pub mod report;
mod signature;
pub mod step;
mod store;
mod summary;
mod undo;

use std::io;
use std::path::PathBuf;

pub use self::conflicts::Conflict;

pub use self::journal::{ChangeError, Journal, KeepBy, Keeper};
pub use self::recording::{Recorder, Recording, Subject, VersionKeeper};
pub use self::step::Scope;
pub use self::store::{ChangeSet, End, Store};

use crate::model::text::{cause, list, quote};

const MAX_NAMED_CONFLICTS: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum UndoError {
    #[error("no change to this workspace is stored")]
    Empty,
    #[error("there is no change {}; `shellfence changes` lists them", quote(.0))]
    Unknown(String),
    #[error("change {0} belongs to a call that is still running; wait for it, or stop it")]
    Running(u64),
    #[error("change {0} is from a newer release; upgrade shellfence")]
    Version(u64),
    #[error("change {0} is only in folders that tools fill, and nothing of those is kept")]
    NothingKept(u64),
    #[error(
        "change {id} was not undone, and nothing was touched: {}{}. Undo later changes first, or \
         put these back as they were",
        list(.conflicts.iter().take(MAX_NAMED_CONFLICTS).map(ToString::to_string)),
        if .conflicts.len() > MAX_NAMED_CONFLICTS { ", and more" } else { "" }
    )]
    Conflicts { id: u64, conflicts: Vec<Conflict> },
    #[error(
        "undoing stopped at {}: {}. What it did so far is the latest change, which can be undone",
        quote(.0),
        cause(.1)
    )]
    Stopped(PathBuf, io::Error),
    #[error("the undo store cannot be used: {}", cause(.0))]
    Store(#[from] io::Error),
}
