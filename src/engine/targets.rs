//! Files that output is redirected to. One that holds data is emptied only once there is reason to.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::task::JoinHandle;

use super::pipes::pipe;
use crate::sandbox::wire::Exit;
use crate::text::{cause, quote};

pub struct Target {
    name: String,
    pub stage: usize,
    file: Arc<File>,
    /// Tells whether any output came. `None` where the command writes the file itself.
    pump: Option<JoinHandle<io::Result<bool>>>,
}

impl Target {
    /// Also returns the end for the command to write to.
    pub fn new(name: &str, stage: usize, file: File, must_be_emptied: bool) -> io::Result<(Self, OwnedFd)> {
        let mut target = Self { name: name.into(), stage, file: file.into(), pump: None };
        if !must_be_emptied {
            let writer = target.file.try_clone()?.into();
            return Ok((target, writer));
        }
        let ((reader, writer), file) = (pipe()?, target.file.clone());
        target.pump = Some(tokio::task::spawn_blocking(move || {
            let mut reader = BufReader::new(io::PipeReader::from(reader));
            if reader.fill_buf()?.is_empty() {
                return Ok(false);
            }
            file.set_len(0)?;
            io::copy(&mut reader, &mut &*file).map(|_| true)
        }));
        Ok((target, writer))
    }

    /// Call it once the writers are gone. Returns a note if the file was left as it was.
    pub async fn finish(self, exit: Option<Exit>) -> Result<Option<String>, String> {
        let Some(pump) = self.pump else { return Ok(None) };
        let name = quote(&self.name);
        let failed = |error: io::Error| format!("Writing {name} failed: {}.", cause(&error));
        match (pump.await.map_err(io::Error::other).flatten().map_err(failed)?, exit) {
            (true, _) => Ok(None),
            // 1 is how grep and diff say "nothing", and an empty file is then the right result.
            (false, Some(Exit::Code(0 | 1))) => self.file.set_len(0).map(|()| None).map_err(failed),
            (false, _) => Ok(Some(format!("{name} is intact: the command failed before it wrote anything."))),
        }
    }
}
