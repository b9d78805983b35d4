//! Opens a pipeline's redirections and joins its stages, before any of them starts.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use super::pipes::Feed;
use super::targets::Target;
use super::{Run, RunError, notes};
use crate::model::plan::{NULL_DEVICE, Redirect, Step, Stream};
use crate::model::{Profile, text};
use crate::policy::Executable;
use crate::sandbox::{OpenError, OpenFor, Opening, SandboxError};
use crate::sys::fs::{self, Stamp};
use crate::sys::pipe;
use crate::sys::sync::blocking;

/// Modest, since the kernel gives each user 64 MiB for all their pipes.
const STAGE_PIPE_BYTES: usize = 256 << 10;

/// One stage's streams. Where one is `None`, the cell supplies its own `/dev/null`.
pub struct Streams {
    stdin: Option<OwnedFd>,
    /// Standard output, then standard error.
    outputs: [Option<Arc<OwnedFd>>; 2],
    /// As in a shell, the command then fails without starting, and the rest goes on.
    pub failed_redirect: Option<FailedRedirect>,
}

pub struct FailedRedirect {
    /// Its position among the stage's redirections. Later ones are not applied.
    position: usize,
    message: String,
    pub note: Option<String>,
}

#[derive(Default)]
pub struct Wiring {
    pub streams: Vec<Streams>,
    pub feeds: Vec<Feed>,
    pub targets: Vec<Target>,
    inputs: Vec<Stamp>,
    /// Each file that is written, so that two redirections to it share one offset.
    writers: Vec<(Stamp, Arc<OwnedFd>)>,
}

impl Streams {
    pub fn descriptors(&self) -> [Option<BorrowedFd<'_>>; 3] {
        let [stdout, stderr] = self
            .outputs
            .each_ref()
            .map(|output| output.as_deref().map(AsFd::as_fd));
        [self.stdin.as_ref().map(AsFd::as_fd), stdout, stderr]
    }

    /// Writes the message of the failed redirection to wherever the stage's stderr goes by then.
    pub async fn report_failure(self) -> std::io::Result<()> {
        let [_, Some(stderr)] = self.outputs else {
            return Ok(());
        };
        let message = self
            .failed_redirect
            .map(|failed| failed.message)
            .unwrap_or_default();
        let mut stderr = File::from(stderr.try_clone()?);
        // Its reader may have gone, or may be waiting for this thread.
        let _ = blocking(move || stderr.write_all(message.as_bytes())).await;
        Ok(())
    }
}

impl Wiring {
    fn writer_for(
        &mut self,
        step: &Step,
        stage: usize,
        name: &str,
        file: File,
        purpose: OpenFor,
    ) -> Result<Arc<OwnedFd>, RunError> {
        let metadata = file.metadata()?;
        let identity = Stamp::identity_of(&metadata);
        if let Some((_, writer)) = self.writers.iter().find(|(known, _)| *known == identity) {
            return Ok(writer.clone());
        }
        let holds_data = metadata.len() > 0;
        if self.inputs.contains(&identity) || (holds_data && is_an_argument(step, identity)) {
            return Err(RunError::TargetIsInput(name.into()));
        }
        let writer = if holds_data && purpose == OpenFor::Writing {
            let (target, writer) = Target::new(name, stage, file)?;
            self.targets.push(target);
            Arc::new(writer)
        } else {
            Arc::new(file.into())
        };
        self.writers.push((identity, writer.clone()));
        Ok(writer)
    }
}

/// Whether a word of the pipeline, or what follows its `=`, names this file.
fn is_an_argument(step: &Step, file: Stamp) -> bool {
    let names_file = |word: &str| Stamp::identity(&step.directory.join(word)) == Some(file);
    let mut words = step.stages.iter().flat_map(|stage| &stage.argv[1..]);
    words.any(|word| {
        names_file(word)
            || word
                .split_once('=')
                .is_some_and(|(_, value)| names_file(value))
    })
}

impl Run<'_> {
    /// `first_input` is the call's own `stdin`, if this step is the one to get it.
    pub(super) async fn wire(
        &self,
        step: &Step,
        executables: &[Executable],
        first_input: Option<(Feed, OwnedFd)>,
    ) -> Result<Wiring, RunError> {
        // Opening can make a file, so refusals that need no open come first.
        for (stage, executable) in step.stages.iter().zip(executables) {
            for redirect in &stage.redirects {
                self.check_target(step, &executable.context.profile, redirect)?;
            }
        }
        let mut wiring = Wiring::default();
        let (feed, mut upstream) = first_input.unzip();
        wiring.feeds.extend(feed);
        if self.permit.plan().has_terminal {
            upstream = Some(self.writers[0].try_clone()?);
        }
        for index in 0..step.stages.len() {
            let mut streams = Streams {
                stdin: upstream.take(),
                outputs: self.writers.clone().map(Some),
                failed_redirect: None,
            };
            if index + 1 < step.stages.len() {
                let (reader, writer) = pipe::new()?;
                pipe::resize(&writer, STAGE_PIPE_BYTES);
                upstream = Some(reader);
                streams.outputs[Stream::Stdout as usize] = Some(writer.into());
            }
            wiring.streams.push(streams);
        }
        // Inputs come first, so that no file is written that another stage reads.
        for (index, executable) in executables.iter().enumerate() {
            self.wire_inputs(&mut wiring, step, index, &executable.context.profile)
                .await?;
        }
        for (index, executable) in executables.iter().enumerate() {
            self.wire_outputs(&mut wiring, step, index, &executable.context.profile)
                .await?;
        }
        wiring.writers.clear();
        Ok(wiring)
    }

    async fn wire_inputs(
        &self,
        wiring: &mut Wiring,
        step: &Step,
        index: usize,
        profile: &Arc<Profile>,
    ) -> Result<(), RunError> {
        let streams = &mut wiring.streams[index];
        for (position, redirect) in step.stages[index].redirects.iter().enumerate() {
            match redirect {
                Redirect::Input(path) if path == NULL_DEVICE => streams.stdin = None,
                Redirect::Input(path) => match self
                    .open(step, profile, position, path, OpenFor::Reading)
                    .await?
                {
                    Ok(file) => {
                        wiring.inputs.push(Stamp::identity_of(&file.metadata()?));
                        streams.stdin = Some(file.into());
                    }
                    Err(failed) => {
                        streams.failed_redirect = Some(failed);
                        break;
                    }
                },
                Redirect::Text(text) => {
                    let (feed, reader) = Feed::new(text.clone().into(), None)?;
                    wiring.feeds.push(feed);
                    streams.stdin = Some(reader);
                }
                Redirect::Output { .. } | Redirect::Join(_) => {}
            }
        }
        Ok(())
    }

    async fn wire_outputs(
        &self,
        wiring: &mut Wiring,
        step: &Step,
        index: usize,
        profile: &Arc<Profile>,
    ) -> Result<(), RunError> {
        let failed_at = wiring.streams[index]
            .failed_redirect
            .as_ref()
            .map_or(usize::MAX, |failed| failed.position);
        for (position, redirect) in step.stages[index]
            .redirects
            .iter()
            .enumerate()
            .take(failed_at)
        {
            let (stream, writer) = match redirect {
                Redirect::Join(stream) => (
                    stream,
                    wiring.streams[index].outputs[stream.other() as usize].clone(),
                ),
                Redirect::Output { stream, path, .. } if path == NULL_DEVICE => (stream, None),
                Redirect::Output {
                    stream,
                    path,
                    append,
                } => {
                    let purpose = if *append {
                        OpenFor::Appending
                    } else {
                        OpenFor::Writing
                    };
                    match self.open(step, profile, position, path, purpose).await? {
                        Ok(file) => (
                            stream,
                            Some(wiring.writer_for(step, index, path, file, purpose)?),
                        ),
                        Err(failed) => {
                            wiring.streams[index].failed_redirect = Some(failed);
                            break;
                        }
                    }
                }
                Redirect::Input(_) | Redirect::Text(_) => continue,
            };
            wiring.streams[index].outputs[*stream as usize] = writer;
        }
        Ok(())
    }

    /// The folder that a target is opened from, and its path from there.
    fn contain(&self, step: &Step, name: &str) -> Result<(PathBuf, PathBuf), RunError> {
        if !self.permit.plan().is_contained {
            return Ok((step.directory.clone(), name.into()));
        }
        step.contain(&self.permit.plan().directory, name)
            .ok_or_else(|| RunError::BadTarget(name.into(), OpenError::LeadsOutside))
    }

    fn check_target(
        &self,
        step: &Step,
        profile: &Profile,
        redirect: &Redirect,
    ) -> Result<(), RunError> {
        let Some(name) = redirect.path().filter(|name| *name != NULL_DEVICE) else {
            return Ok(());
        };
        self.contain(step, name)?;
        // The fence sees to this too, but only where there is one.
        if matches!(redirect, Redirect::Output { .. })
            && let Some(target) = Stamp::identity(&step.directory.join(name))
            && profile
                .protected_paths
                .iter()
                .any(|path| Stamp::identity(path) == Some(target))
        {
            return Err(RunError::TargetIsPolicy(name.into()));
        }
        Ok(())
    }

    /// The stage's own cell opens the file, so its grants and masks apply. What the system refuses
    /// fails the stage alone. What the server refuses ends the call.
    async fn open(
        &self,
        step: &Step,
        profile: &Arc<Profile>,
        position: usize,
        name: &str,
        purpose: OpenFor,
    ) -> Result<Result<File, FailedRedirect>, RunError> {
        let (base, path) = self.contain(step, name)?;
        let full = step.directory.join(name);
        let opening = Opening {
            path,
            purpose,
            is_contained: self.permit.plan().is_contained,
        };
        match self
            .unless_stopped(self.sandbox.open(profile, &base, opening, self.oversight))
            .await
        {
            Ok(file) => Ok(Ok(file)),
            Err(SandboxError::CannotOpen {
                cause: OpenError::Os(cause),
                errors,
                fence,
            }) => Ok(Err(FailedRedirect {
                position,
                message: format!(
                    "shellfence: {}: {cause}\n",
                    text::visible(&text::clip(name, 400))
                ),
                note: match errors.first() {
                    Some(error) => Some(notes::on_supervisor_error(&fence, error)),
                    None => {
                        notes::on_path_error(&fence, &full, &cause, &fs::real_path(&step.directory))
                    }
                },
            })),
            Err(SandboxError::CannotOpen { cause, .. }) => {
                Err(RunError::BadTarget(name.into(), cause))
            }
            Err(error) => Err(error.into()),
        }
    }
}
