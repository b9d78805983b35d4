//! Runs what the policy has permitted, and explains failures. Every tool goes through `run`.

mod admission;
mod backlog;
mod error;
mod notes;
mod pipeline;
mod pipes;
mod state;
mod symptoms;
mod targets;
mod wiring;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::admission::{Admission, AdmissionError, Quotas, Slot};
pub use self::backlog::{Backlog, Charge};
pub use self::error::RunError;
use self::pipes::Drain;
pub use self::pipes::SparePipes;
pub use self::state::{InputError, RunState};

use crate::model::plan::Stream;
use crate::model::text::cause;
use crate::model::{Masker, Outcome, Status};
use crate::policy::Permit;
use crate::sandbox::{FenceInfo, Oversight, Sandbox, Stop};
use crate::sys::fs;
use crate::sys::sync::{Lock, blocking};

/// How much of the output's end is searched for signs of the fence.
const SEARCHED_BYTES: usize = 8 << 10;

/// One call's commands, while they run.
struct Run<'a> {
    sandbox: &'a Arc<Sandbox>,
    permit: &'a Permit,
    state: &'a RunState,
    oversight: &'a Arc<Oversight>,
    stop: &'a Stop,
    /// Kept open to the end, so that a call ends with its processes and not with its pipes.
    writers: [Arc<OwnedFd>; 2],
    status: Status,
    /// Whether any command has started, or has failed in its place.
    has_run: bool,
    last_failed: Option<Place>,
    last_succeeded: Option<Place>,
}

/// Where a stage ran.
struct Place {
    fence: FenceInfo,
    directory: PathBuf,
}

/// Returns once every process of the call is gone. The output is in `state`.
///
/// `time_spent` has gone into preparing the call, and counts towards its timeout.
pub async fn run(
    sandbox: &Arc<Sandbox>,
    permit: &Permit,
    state: &RunState,
    oversight: &Arc<Oversight>,
    spares: &Arc<SparePipes>,
    time_spent: Duration,
) -> Status {
    let started = Instant::now();
    let time_left = permit
        .limits()
        .timeout
        .map(|timeout| timeout.saturating_sub(time_spent));
    let deadline = time_left.and_then(|left| started.checked_add(left));
    let mut status = try_run(sandbox, permit, state, oversight, spares, deadline)
        .await
        .unwrap_or_else(|error| Status::failed(&error));
    status.duration_ms = (time_spent + started.elapsed()).as_millis() as u64;
    oversight.finish().await;
    if oversight.recording.is_wanted() {
        let recording = oversight.recording.clone();
        match blocking(move || recording.finish()).await {
            Ok(changes) => status.changes = changes.map(Box::new),
            Err(error) => status.incidents.push(format!(
                "The call's changes could not be summed up: {}. `shellfence changes` tries again.",
                cause(&error)
            )),
        }
    }
    status
}

async fn try_run(
    sandbox: &Arc<Sandbox>,
    permit: &Permit,
    state: &RunState,
    oversight: &Arc<Oversight>,
    spares: &Arc<SparePipes>,
    deadline: Option<Instant>,
) -> Result<Status, RunError> {
    let mut masker = Masker::new(
        permit
            .contexts()
            .flat_map(|context| context.secrets.clone())
            .collect(),
    )?;
    let (mut stderr, to_stderr) = Drain::new(Stream::Stderr, masker.clone(), spares.take()?);
    let (mut stdout, writers, keyboard) = if permit.plan().has_terminal {
        let typed = permit.plan().stdin.clone().unwrap_or_default();
        let (drain, terminal, keyboard) =
            Drain::of_terminal(masker.clone(), typed, state.take_input())?;
        (drain, [terminal.try_clone()?, terminal], Some(keyboard))
    } else {
        let (drain, to_stdout) = Drain::new(Stream::Stdout, masker.clone(), spares.take()?);
        (drain, [to_stdout, to_stderr], None)
    };
    let typing = async {
        if let Some(keyboard) = keyboard {
            keyboard.run().await;
        }
        std::future::pending().await
    };
    let stop = Stop::at(deadline);
    let mut run = Run {
        sandbox,
        permit,
        state,
        oversight,
        stop: &stop,
        writers: writers.map(Arc::new),
        status: Status::new(Outcome::Exited),
        has_run: false,
        last_failed: None,
        last_succeeded: None,
    };

    let mut was_cancelled = state.stop.is_cancelled();
    if was_cancelled {
        stop.request();
    }
    let watch = &oversight.secret_watch;
    let supervising = async {
        tokio::select! {
            biased;
            () = state.stop.cancelled() => was_cancelled = true,
            () = stop.until_deadline() => {}
            () = stdout.until_overflow(state, watch) => {}
            () = stderr.until_overflow(state, watch) => {}
            () = watch.until_exposed() => {}
        }
        stop.request();
        std::future::pending().await
    };
    let result = tokio::select! {
        biased;
        result = run.steps() => result,
        never = supervising => never,
        never = typing => never,
    };
    state.wait_for_reader().await;
    if watch.exposed().is_none() {
        stdout.finish(state);
        stderr.finish(state);
    }

    let limits = permit.limits();
    let error = match result {
        _ if let Some(path) = watch.exposed() => Some(run.exposure_of(path)),
        Err(RunError::Stopped) if was_cancelled => Some(RunError::Stopped),
        _ if stdout.overflowed || stderr.overflowed => Some(RunError::OutputCap(limits.output)),
        Err(RunError::Stopped) => {
            let limit = if state.lingering().is_some() {
                limits.linger
            } else {
                limits.timeout
            };
            Some(RunError::Timeout(limit.unwrap_or_default()))
        }
        result => result.err(),
    };
    // Closing the pipes can wait until the reply has gone out.
    let spent = (stdout, stderr, run.writers.clone());
    let spares = spares.clone();
    tokio::spawn(async move {
        tokio::task::yield_now().await;
        drop(spent);
        spares.refill();
    });
    let mut status = run.conclude(error);
    // A script may have put a secret variable in a program's arguments.
    let words = status
        .started
        .iter_mut()
        .flatten()
        .chain(&mut status.refused);
    words
        .chain(&mut status.incidents)
        .for_each(|text| masker.mask_text(text));
    Ok(status)
}

impl Run<'_> {
    fn exposure_of(&self, secret: &Path) -> RunError {
        let workspace = fs::real_path(&self.permit.base().profile.workspace);
        RunError::SecretExposed(secret.strip_prefix(workspace).unwrap_or(secret).into())
    }

    fn conclude(mut self, error: Option<RunError>) -> Status {
        let latest =
            |stream: Stream| self.state.output.locked()[stream as usize].latest(SEARCHED_BYTES);
        if let Some(Place { fence, directory }) = &self.last_failed {
            let output = format!("{}\n{}", latest(Stream::Stdout), latest(Stream::Stderr));
            let mut guesses = notes::on_failure(fence, &output, directory, self.permit.plan());
            // What the supervisor saw of a path is surer than what the output suggests.
            guesses.retain(|guess| {
                !self
                    .status
                    .incidents
                    .iter()
                    .any(|seen| notes::have_same_path(seen, guess))
            });
            self.status.notes.extend(guesses);
        } else if let Some(Place { fence, directory }) = &self.last_succeeded {
            self.status.notes.extend(notes::on_success(
                fence,
                &latest(Stream::Stderr),
                directory,
                self.permit.plan(),
            ));
        }
        if error.is_none()
            && self
                .permit
                .plan()
                .steps
                .last()
                .is_some_and(|step| step.stages.is_empty())
        {
            self.status.notes.push(
                "`cd` lasts only for its own call. Write `cd FOLDER && COMMAND`, or give `directory`.".into(),
            );
        }
        if let Some(error) = error {
            self.status.fail(&error);
        }
        if self.has_run && self.status.outcome == Outcome::Rejected {
            self.status.outcome = Outcome::ProcessError;
            self.status
                .notes
                .push("The commands before this one did run.".into());
        }
        let distinct: indexmap::IndexSet<_> = self.status.notes.drain(..).collect();
        let incidents = &self.status.incidents;
        self.status.notes.extend(
            distinct
                .into_iter()
                .filter(|note| !incidents.contains(note)),
        );
        self.status
    }
}
