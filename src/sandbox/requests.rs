//! What can be asked of a cell. Each request is safe to cancel: that ends its own cell alone.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pool::Lease;
use super::wire::{CellAction, CellReply, Launch, Request};
use super::{
    CellError, Opening, Oversight, Process, ProcessLimit, Sandbox, SandboxError, SetupError, Stop,
    environment,
};

use crate::model::Profile;
use crate::policy::Executable;
use crate::workspace::ViewError;

const MAX_ATTEMPTS: usize = 12;

pub struct Command<'a> {
    pub executable: &'a Executable,
    pub argv: &'a [String],
    pub env: Vec<(OsString, OsString)>,
    pub directory: &'a Path,
    /// Standard input, output and error. Where one is `None`, the command gets `/dev/null`.
    pub streams: [Option<BorrowedFd<'a>>; 3],
    pub oversight: &'a Arc<Oversight>,
    /// How long the processes that it leaves may run on.
    pub linger: Option<Duration>,
    /// They get no more time than the command had.
    pub keeps_deadline: bool,
    /// No other stage is to start after it, and no input is to be fed to it.
    pub is_last: bool,
    pub takes_terminal: bool,
    pub file_task: Option<crate::model::FileTask>,
}

fn act(directory: &Path, action: CellAction) -> Request {
    Request::Act {
        directory: directory.into(),
        action,
    }
}

/// Tries again for as long as the cause is that something has changed.
async fn with_retries<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, SandboxError>
where
    F: Future<Output = Result<T, SandboxError>>,
{
    for _ in 1..MAX_ATTEMPTS {
        match attempt().await {
            Err(SandboxError::Unavailable(error)) if error.is_worth_retrying() => {
                tracing::debug!("trying another cell: {error}");
            }
            result => return result,
        }
    }
    attempt().await
}

impl Sandbox {
    /// Gets a cell ready, so that the first call need not.
    pub async fn warm(&self, profile: &Arc<Profile>) -> Result<(), SandboxError> {
        with_retries(|| self.lease(profile))
            .await
            .map(Lease::release)
    }

    /// Once `stop` is due, the command does not start. To cancel, use `stop`: the command may have
    /// started by the time that this is dropped.
    pub async fn spawn(
        &self,
        profile: &Arc<Profile>,
        command: &Command<'_>,
        stop: &Stop,
    ) -> Result<Process, SandboxError> {
        let descriptors: Vec<_> = command.streams.into_iter().flatten().collect();
        let time_to_linger = command.linger.filter(|_| !command.keeps_deadline);
        let attempt = || async {
            let mut lease = stop
                .unless_due(self.lease(profile))
                .await
                .ok_or(SandboxError::Stopped)??;
            if stop.is_due() {
                lease.release();
                return Err(SandboxError::Stopped);
            }
            lease.put_under(command.oversight, Some(command.executable));
            let scratch = self
                .factory
                .scratch(lease.view.level)
                .map_err(CellError::from)?;
            let run = Launch {
                may_linger: command.linger.is_some(),
                time_to_linger,
                starts: command.executable.starts.clone(),
                names_to_judge: command.oversight.names_to_judge().clone(),
                program: command.executable.path.clone().into(),
                argv: command.argv.into(),
                env: environment::for_cell(&command.env, &lease, scratch.as_ref()),
                streams: command.streams.map(|stream| stream.is_some()),
                time_left: stop.time_left(),
                is_last: command.is_last,
                takes_terminal: command.takes_terminal,
                file_task: command.file_task,
            };
            exchange(
                lease,
                &act(command.directory, CellAction::Run(run.into())),
                &descriptors,
            )
            .await
        };
        let started = Instant::now();
        match with_retries(attempt).await? {
            (lease, CellReply::Done) => Ok(Process::new(lease, started, time_to_linger)),
            (lease, CellReply::Failed(cause)) => {
                let fence = lease.fence_info();
                lease.release();
                if cause.errno() == Some(libc::EAGAIN)
                    && fence.process_limit == ProcessLimit::OfUser
                {
                    let limit = profile.resources.processes.unwrap_or_default();
                    return Err(CellError::ProcessLimitUsedUp(limit).into());
                }
                Err(SandboxError::CannotStart {
                    name: command.argv[0].clone(),
                    cause,
                    fence,
                })
            }
            (lease, other) => Err(directory_error(lease, other, command.directory)),
        }
    }

    /// Whether a command with this profile could work in `directory`.
    pub async fn enter(
        &self,
        profile: &Arc<Profile>,
        directory: &Path,
    ) -> Result<(), SandboxError> {
        match self
            .request(profile, act(directory, CellAction::Nothing))
            .await?
        {
            (lease, CellReply::Done) => {
                lease.release();
                Ok(())
            }
            (lease, other) => Err(directory_error(lease, other, directory)),
        }
    }

    /// Opens a regular file from `base`, with the rights of a command.
    pub async fn open(
        &self,
        profile: &Arc<Profile>,
        base: &Path,
        opening: Opening,
        oversight: &Arc<Oversight>,
    ) -> Result<File, SandboxError> {
        let request = act(base, CellAction::Open(opening));
        let attempt = || async {
            let mut lease = self.lease(profile).await?;
            lease.put_under(oversight, None);
            exchange(lease, &request, &[]).await
        };
        match with_retries(attempt).await? {
            (mut lease, CellReply::Done) => {
                lease.check_opened_file().await;
                take_descriptor(lease).map(File::from)
            }
            (lease, CellReply::CannotOpen(cause, errors)) => {
                let fence = lease.fence_info();
                lease.release();
                Err(SandboxError::CannotOpen {
                    cause,
                    errors,
                    fence,
                })
            }
            (lease, other) => Err(directory_error(lease, other, base)),
        }
    }

    /// What `pattern` matches for a command with this profile. Nothing, if `directory` is not
    /// there.
    pub async fn glob(
        &self,
        profile: &Arc<Profile>,
        directory: &Path,
        pattern: &str,
    ) -> Result<Vec<String>, SandboxError> {
        let _turn = self.glob_turns.acquire().await;
        let (lease, reply) = self
            .request(profile, act(directory, CellAction::Glob(pattern.into())))
            .await?;
        lease.release();
        match reply {
            CellReply::Matches(matches) => matches.map_err(|cause| SandboxError::CannotGlob {
                pattern: pattern.into(),
                cause,
            }),
            _ => Ok(Vec::new()),
        }
    }

    /// An unconnected TCP socket on the profile's loopback. `None` if a command could make none.
    pub async fn socket(
        &self,
        profile: &Arc<Profile>,
        ipv6: bool,
    ) -> Result<Option<OwnedFd>, SandboxError> {
        match self.request(profile, Request::Socket { ipv6 }).await? {
            (lease, CellReply::Done) => take_descriptor(lease).map(Some),
            (lease, _) => {
                lease.release();
                Ok(None)
            }
        }
    }

    async fn lease(&self, profile: &Arc<Profile>) -> Result<Lease, SandboxError> {
        let pool = self.pool(profile).map_err(CellError::from)?;
        Ok(pool.lease(&self.factory).await?)
    }

    async fn request(
        &self,
        profile: &Arc<Profile>,
        request: Request,
    ) -> Result<(Lease, CellReply), SandboxError> {
        with_retries(|| async { exchange(self.lease(profile).await?, &request, &[]).await }).await
    }
}

/// Returns the cell with its first reply.
async fn exchange(
    mut lease: Lease,
    request: &Request,
    descriptors: &[BorrowedFd<'_>],
) -> Result<(Lease, CellReply), SandboxError> {
    lease.cell.is_busy = true;
    if let Err(error) = lease.cell.channel.send(request, descriptors).await {
        // Whatever ended this cell has probably ended the others.
        lease.pool.clear();
        return Err(CellError::from(error).into());
    }
    match lease.receive().await {
        Ok(CellReply::Stale) => {
            lease.cell.is_busy = false;
            lease.pool.forget_view(&lease.view).await;
            Err(CellError::from(SetupError::Stale).into())
        }
        Ok(reply) => Ok((lease, reply)),
        // It ended with the request unread, so nothing has run.
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {
            Err(CellError::HelperLost(error).into())
        }
        Err(error) => {
            lease.cell.destroy().await;
            match crate::sys::lacks_descriptors(&error) {
                true => Err(CellError::NoDescriptors.into()),
                false => Err(SandboxError::CellKilled),
            }
        }
    }
}

fn take_descriptor(mut lease: Lease) -> Result<OwnedFd, SandboxError> {
    let descriptor = lease
        .cell
        .channel
        .take_descriptors()
        .pop()
        .ok_or(SandboxError::CellKilled)?;
    lease.release();
    Ok(descriptor)
}

/// A cell that gives any other reply is out of step, and is not used again.
fn directory_error(lease: Lease, reply: CellReply, directory: &Path) -> SandboxError {
    let workspace = &lease.pool.profile.workspace;
    let error = match reply {
        CellReply::DirectoryOutside | CellReply::CannotEnter(_) if !workspace.exists() => {
            CellError::from(ViewError::WorkspaceGone(workspace.clone())).into()
        }
        CellReply::DirectoryOutside => SandboxError::DirectoryOutside(directory.into()),
        CellReply::CannotEnter(cause) => SandboxError::CannotEnter(directory.into(), cause),
        _ => return SandboxError::CellKilled,
    };
    lease.release();
    error
}
