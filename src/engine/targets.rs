//! Files that output is redirected to. One that holds data is emptied only once there is reason to.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::task::JoinHandle;

use super::RunError;
use crate::model::text::quote;
use crate::sandbox::ExitStatus;
use crate::sys::pipe;
use crate::sys::sync::blocking;

/// A file whose old content stays until the first byte of output.
pub struct Target {
    name: String,
    pub stage: usize,
    file: Arc<File>,
    /// Tells whether any output came.
    pump: JoinHandle<io::Result<bool>>,
}

impl Target {
    /// Also returns the end for the command to write to.
    pub fn new(name: &str, stage: usize, file: File) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = pipe::new()?;
        let file = Arc::new(file);
        let shared = file.clone();
        let pump = tokio::task::spawn_blocking(move || {
            let mut reader = BufReader::new(io::PipeReader::from(reader));
            if reader.fill_buf()?.is_empty() {
                return Ok(false);
            }
            shared.set_len(0)?;
            io::copy(&mut reader, &mut &*shared).map(|_| true)
        });
        Ok((
            Self {
                name: name.into(),
                stage,
                file,
                pump,
            },
            writer,
        ))
    }

    /// Call it once the writers are gone. `status` is the stage's, if it ran and ended by itself.
    /// Returns a note if the file was left as it was.
    pub async fn finish(self, status: Option<ExitStatus>) -> Result<Option<String>, RunError> {
        let Self {
            name, file, pump, ..
        } = self;
        let failed = |error| RunError::WritingTarget(name.clone(), error);
        if pump
            .await
            .map_err(io::Error::other)
            .flatten()
            .map_err(failed)?
        {
            return Ok(None);
        }
        // 1 is how grep and diff say "nothing", and an empty file is then the right result.
        if let Some(ExitStatus::Code(0 | 1)) = status {
            blocking(move || file.set_len(0)).await.map_err(failed)?;
            return Ok(None);
        }
        Ok(Some(format!(
            "{} is intact: the command failed before it wrote anything.",
            quote(&name)
        )))
    }
}
