//! What is hidden or protected, and where it is on the disk.
//!
//! A `Scan` knows where such files are in the workspace. A `View` lays one profile over the disk
//! as it is now, and gives the `Layout` that a cell applies. There, `Protection` judges each
//! change.

pub mod bulk;
mod gitlinks;
mod layout;
mod patterns;
pub mod protection;
mod repositories;
mod scan;
pub mod secrets;
mod view;

use std::io;
use std::path::PathBuf;

pub use layout::{Access, Grant, Layout, Supervision, TEMPORARY_FOLDERS};
pub use repositories::Repositories;
pub use scan::{Moment, Polling, Scan, ScanSpec, Staleness};
pub use view::{
    ABI_WITH_MOVES, BROKER_ARGUMENT, Coverage, GitVariables, HomeFolder, MaskSpec, Scratch,
    Uncovered, Variables, View, ViewInputs, create_missing_folders, preview,
};

use crate::model::PathPatternError;
use crate::model::text::{cause, quote};

/// Why a profile cannot be laid over the disk.
#[derive(Debug, thiserror::Error)]
pub enum ViewError {
    #[error("the workspace {} no longer exists; make it again, or name another", quote(.0))]
    WorkspaceGone(PathBuf),
    #[error(transparent)]
    Pattern(#[from] PathPatternError),
    #[error(transparent)]
    Git(#[from] crate::git::ReadError),
    #[error("{} cannot be created: {}", quote(.0), cause(.1))]
    CannotCreate(PathBuf, io::Error),
    #[error("{} cannot be searched for files to hide: {}", quote(.0), cause(.1))]
    CannotSearch(PathBuf, io::Error),
    #[error("{0} cannot be granted, since it shows the host's processes; remove that grant")]
    KernelFolder(&'static str),
    #[error("/dev cannot be granted whole; name the device")]
    AllDevices,
    #[error(
        "the grant {} passes through the link {}, which a command could have made; \
         grant its target instead",
        quote(.grant),
        quote(.link)
    )]
    PlantedLink { grant: PathBuf, link: PathBuf },
    #[error("over {0} files match `hide` and `protect`; name their folders instead")]
    TooManyMasks(usize),
}

impl ViewError {
    fn searching(folder: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |error| Self::CannotSearch(folder.into(), error)
    }
}
