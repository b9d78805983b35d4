//! Reads git's files. One that is there and cannot be read is an error, never an empty file.

use std::io;
use std::path::{Path, PathBuf};

use crate::model::text::{cause, quote};
use crate::sys::{self, fs};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("git's files cannot be read, as there are too many open files; raise `ulimit -n`")]
    NoDescriptors,
    #[error("git's file {} cannot be read ({cause}), so {UNKNOWN}; make it readable", quote(.file))]
    Unreadable { file: PathBuf, cause: String },
    #[error(
        "git's file {} is over {} MiB, so {UNKNOWN}; make it smaller",
        quote(.file), .max_bytes >> 20
    )]
    TooLarge { file: PathBuf, max_bytes: u64 },
    #[error("{} is not a valid git config, so {UNKNOWN}; mend it", quote(.0))]
    Invalid(PathBuf),
}

const UNKNOWN: &str = "the hooks and settings to protect are not known";

impl ReadError {
    pub fn new(file: &Path, error: &io::Error) -> Self {
        if sys::lacks_descriptors(error) {
            return Self::NoDescriptors;
        }
        Self::Unreadable {
            file: file.into(),
            cause: cause(error),
        }
    }
}

/// `None` if git would find no plain file there either.
pub fn read(file: &Path, max_bytes: u64) -> Result<Option<Vec<u8>>, ReadError> {
    let content = match file.metadata() {
        Ok(metadata) if !metadata.is_file() => return Ok(None),
        Ok(metadata) if metadata.len() > max_bytes => {
            return Err(ReadError::TooLarge {
                file: file.into(),
                max_bytes,
            });
        }
        Ok(_) => std::fs::read(file),
        Err(error) => Err(error),
    };
    match content {
        Ok(content) => Ok(Some(content)),
        Err(error) if fs::is_out_of_reach(&error, file) => Ok(None),
        Err(error) => Err(ReadError::new(file, &error)),
    }
}

/// The paths in one of git's folders.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>, ReadError> {
    match fs::list(folder) {
        Ok(entries) => Ok(entries.iter().map(|entry| entry.path()).collect()),
        Err(error) if fs::is_out_of_reach(&error, folder) => Ok(Vec::new()),
        Err(error) => Err(ReadError::new(folder, &error)),
    }
}
