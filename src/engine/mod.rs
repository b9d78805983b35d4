//! Runs what the policy has permitted. Every tool goes through `run`.

mod admission;
mod capture;
mod live;
mod pipeline;
mod pipes;
mod secrets;
mod targets;
mod wiring;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::admission::{Admission, Gates, Slot};
pub use self::capture::Capture;
pub use self::live::{Ending, Live, Outcome};
use self::pipes::Drain;
use self::secrets::Masker;
use crate::policy::Permit;
use crate::sandbox::{Sandbox, Witness};
use crate::sync::Lock;

/// How much of the output's end is searched for signs of the fence.
const COMPLAINT_BYTES: usize = 8 << 10;

struct Run<'a> {
    sandbox: &'a Arc<Sandbox>,
    permit: &'a Permit,
    live: &'a Live,
    halt: CancellationToken,
    /// Kept open to the end, so that a call ends with its processes and not with its pipes.
    writers: [Arc<OwnedFd>; 2],
    ending: Ending,
    /// The fence and the folder of the last stage that failed.
    failed: Option<(Witness, PathBuf)>,
    succeeded: Option<(Witness, PathBuf)>,
}

impl From<std::io::Error> for Ending {
    fn from(error: std::io::Error) -> Self {
        Self::failure(Outcome::ProcessError, format!("The command failed to start: {}.", crate::text::cause(&error)))
    }
}

/// Returns once every process of the call is gone. The output is in `live`.
pub async fn run(sandbox: &Arc<Sandbox>, permit: &Permit, live: &Live) -> Ending {
    let ending = try_run(sandbox, permit, live).await.unwrap_or_else(Ending::from);
    Ending { duration_ms: live.started.elapsed().as_millis() as u64, ..ending }
}

async fn try_run(sandbox: &Arc<Sandbox>, permit: &Permit, live: &Live) -> std::io::Result<Ending> {
    let masker =
        Masker::new(permit.launches().iter().flatten().flat_map(|launch| launch.context.secrets.clone()).collect())?;
    let ((mut stdout, to_stdout), (mut stderr, to_stderr)) = (Drain::new(0, masker.clone())?, Drain::new(1, masker)?);
    let halt = CancellationToken::new();
    let writers = [to_stdout.into(), to_stderr.into()];
    let mut run = Run {
        sandbox,
        permit,
        live,
        halt: halt.clone(),
        writers,
        ending: Ending::new(Outcome::Exited),
        failed: None,
        succeeded: None,
    };

    let mut cut_short = None;
    let deadline = permit.allowance().timeout;
    let supervising = async {
        cut_short = Some(tokio::select! {
            biased;
            () = live.stop.cancelled() => Outcome::Cancelled,
            () = tokio::time::sleep(deadline.unwrap_or_default()), if deadline.is_some() => Outcome::Timeout,
            () = stdout.until_overflow(live) => Outcome::OutputCap,
            () = stderr.until_overflow(live) => Outcome::OutputCap,
        });
        halt.cancel();
        std::future::pending().await
    };
    let result = tokio::select! {
        biased;
        result = run.steps() => result,
        never = supervising => never,
    };
    stdout.finish(live);
    stderr.finish(live);
    let cut_short = cut_short.or((stdout.overflowed || stderr.overflowed).then_some(Outcome::OutputCap));
    // Closing the pipes can wait until the reply has gone out.
    let spent = (stdout, stderr, run.writers.clone());
    tokio::spawn(async move {
        tokio::task::yield_now().await;
        drop(spent);
    });
    Ok(run.conclude(result, cut_short))
}

impl Run<'_> {
    fn conclude(self, result: Result<(), Ending>, cut_short: Option<Outcome>) -> Ending {
        let Self { mut ending, permit, live, failed, succeeded, .. } = self;
        if let Some((witness, directory)) = failed {
            let [stdout, stderr] = live.output.locked().each_ref().map(|stream| stream.latest(COMPLAINT_BYTES));
            ending.notes.extend(witness.explain(&format!("{stdout}\n{stderr}"), &directory));
        } else if let Some((witness, directory)) = succeeded {
            let stderr = live.output.locked()[1].latest(COMPLAINT_BYTES);
            ending.notes.extend(witness.explain_success(&stderr, &directory));
        }
        let allowance = permit.allowance();
        let (outcome, error) = match (cut_short, result) {
            (Some(Outcome::Timeout), _) => {
                let limit = humantime::format_duration(allowance.timeout.unwrap_or_default());
                (Outcome::Timeout, format!("The command timed out after {limit}."))
            }
            (Some(Outcome::OutputCap), _) => {
                let fix = "Narrow it with head, tail or grep, or redirect it to a file";
                (
                    Outcome::OutputCap,
                    format!("Output passed the limit of {} bytes (`limits.output`). {fix}.", allowance.output),
                )
            }
            (Some(outcome), _) => (outcome, "The command was stopped on request.".into()),
            (None, Err(failure)) => {
                ending.notes.extend(failure.notes);
                (failure.outcome, failure.error.unwrap_or_default())
            }
            (None, Ok(())) => return ending,
        };
        Ending { outcome, error: Some(error), exit_code: None, ..ending }
    }
}
