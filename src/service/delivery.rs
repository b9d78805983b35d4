//! Runs an admitted call: in the foreground, as a job, or first the one and then the other.

use std::path::Path;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::{Call, CallError, Caller, Response, Service};
use crate::audit::Entry;
use crate::changes::{Recording, Subject};
use crate::config::Tasks;
use crate::engine::{self, Admission, RunState, Slot};
use crate::jobs::{Job, JobError};
use crate::model::{Capture, Level, Mode, Outcome, Status, text};
use crate::policy::Permit;
use crate::reply::{self, Reply};
use crate::sandbox::Oversight;
use crate::sys::fs;
use crate::sys::sync::{Lock, blocking_if_large, sleep_until};
use crate::tools;
use crate::trust::Guarded;

type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Owns all that a run needs, so that it can move from a request to a job half-way.
struct Execution {
    /// Nothing starts until it is awaited.
    run: Boxed<Finished>,
    state: Arc<RunState>,
    reply_limit: Option<usize>,
}

struct Finished {
    status: Status,
    /// Held until the output has been dealt with, so that slots bound memory too.
    _slot: Option<Slot>,
}

/// Whichever came first.
enum Race<T> {
    Finished(Box<Finished>),
    Other(T),
}

/// A job that may not be on disk yet.
struct Adoption {
    job: Job,
    stored: Boxed<Result<(), JobError>>,
}

impl Execution {
    fn as_job(&self, entry: &Entry) -> Job {
        let command = text::visible(&entry.record.argv.join(" ")).into_owned();
        Job::new(command, self.state.started.elapsed(), self.reply_limit)
    }

    /// The run goes on while `other` waits, so its timeout fires whatever that waits for. A call
    /// that is being stopped only finishes.
    async fn race<T>(&mut self, caller: &impl Caller, other: impl Future<Output = T>) -> Race<T> {
        let mut other = pin!(other);
        let stop = &self.state.stop;
        if caller.cancellation().is_cancelled() {
            stop.cancel();
        }
        loop {
            tokio::select! {
                biased;
                finished = &mut self.run => return Race::Finished(finished.into()),
                () = caller.cancellation().cancelled(), if !stop.is_cancelled() => stop.cancel(),
                value = &mut other, if !stop.is_cancelled() => return Race::Other(value),
            }
        }
    }

    async fn finish(&mut self, caller: &impl Caller) -> Finished {
        match self.race(caller, std::future::pending()).await {
            Race::Finished(finished) => *finished,
            Race::Other(never) => never,
        }
    }
}

impl Service {
    pub(super) async fn deliver(
        self: &Arc<Self>,
        mut call: Call<'_, impl Caller>,
        permit: Permit,
        admission: Admission,
    ) -> Response {
        let template = call
            .snapshot
            .templates
            .get(call.tool)
            .filter(|_| call.caller.takes_tasks());
        let tasks = template.and_then(|template| template.definition.tasks.clone());
        let is_background = permit.plan().background;
        // The client has been waiting since the request, through any approval.
        let hand_off = permit
            .limits()
            .hand_off
            .filter(|_| !call.caller.is_terminal());
        let hand_off_at = hand_off.and_then(|after| call.entry.received.checked_add(after));
        let may_linger = permit.limits().linger.is_some() && !call.caller.is_terminal();
        let mut execution = self.prepare(&mut call, permit, admission);
        if tasks.is_some() || is_background {
            self.start_as_job(call, execution, tasks).await
        } else if hand_off_at.is_some() || may_linger {
            self.run_until_hand_off(call, execution, hand_off_at).await
        } else {
            let finished = execution.finish(call.caller).await;
            self.reply(call, execution, finished, None).await
        }
    }

    fn prepare(
        self: &Arc<Self>,
        call: &mut Call<impl Caller>,
        permit: Permit,
        admission: Admission,
    ) -> Execution {
        let backlog = self.backlog(&call.caller.identity().name);
        let state = Arc::new(RunState::new(
            &permit,
            self.stopping.child_token(),
            backlog,
            call.caller.input(),
            !call.caller.is_terminal(),
        ));
        let reply_limit = permit.limits().reply;
        let start_record = call.entry.start_record();
        let planning_time = call.planning_time;
        let subject = Subject {
            command: call.entry.record.argv.join(" "),
            caller: call.caller.identity().name.clone(),
            profiles: permit
                .contexts()
                .map(|context| context.profile.clone())
                .collect(),
            retention: call.snapshot.retention(),
        };
        let oversight = Oversight::new(
            &self.sandbox,
            call.snapshot.clone(),
            Recording::new(&self.recorder, subject),
        );
        let service = self.clone();
        let shared = state.clone();
        let run = Box::pin(async move {
            let slot = shared
                .stop
                .run_until_cancelled(admission.slot())
                .await
                .flatten();
            let _turn = match permit.plan().is_file_task() {
                true => Some(service.file_turn.lock().await),
                false => None,
            };
            shared.wait_for_reader().await;
            let status = if slot.is_none() || shared.stop.is_cancelled() {
                Status::failed(&CallError::Cancelled)
            } else if let Err(error) = service.audit.start(start_record) {
                Status::failed(&error)
            } else {
                let exposure = service
                    .policy
                    .expose(&permit, service.guard_of(&permit, &oversight));
                let mut status = engine::run(
                    &service.sandbox,
                    &permit,
                    &shared,
                    &oversight,
                    &service.spare_pipes,
                    planning_time,
                )
                .await;
                exposure.end().await;
                status.notes.extend(service.missing_supervisor(&permit));
                status
            };
            Finished {
                status,
                _slot: slot,
            }
        });
        Execution {
            run,
            state,
            reply_limit,
        }
    }

    /// Tells how the sandbox protects the workspace's files from this permit's commands.
    fn guard_of(
        &self,
        permit: &Permit,
        oversight: &Arc<Oversight>,
    ) -> impl Fn(&Path) -> Guarded + use<> {
        let oversight = oversight.clone();
        let sandbox = self.sandbox.clone();
        let profile = permit.base().profile.clone();
        move |file| match sandbox.level(&profile).is_some_and(Level::masks_workspace) {
            // An older version of the owner's may grant more.
            true if oversight.has_crossed(&fs::real_path(file)) => Guarded::Not,
            true if sandbox.supervisor_fault(&profile).is_none() => Guarded::ByName,
            true => Guarded::ByMask,
            false => Guarded::Not,
        }
    }

    /// Said once, in the first reply that it bears on.
    fn missing_supervisor(&self, permit: &Permit) -> Option<String> {
        let profile = &permit.base().profile;
        let fault = self
            .sandbox
            .supervisor_fault(profile)
            .filter(|_| profile.mode != Mode::Off)?;
        let may_write = permit
            .contexts()
            .any(|context| context.profile.workspace_writable);
        (may_write && !self.has_told_of_supervisor.swap(true, Ordering::Relaxed)).then(|| {
            format!(
                "The sandbox has no supervisor, since {fault}. So no change can be undone, and \
                 only files that exist when a call starts are protected."
            )
        })
    }

    fn adopt(
        &self,
        call: &Call<impl Caller>,
        execution: &Execution,
        tasks: Option<&Tasks>,
    ) -> Adoption {
        let mut job = execution.as_job(&call.entry);
        if let Some(Tasks {
            ttl, poll_interval, ..
        }) = tasks
        {
            job = job.into_task(ttl.map(|span| span.0), poll_interval.map(|span| span.0));
        }
        let folder = tasks.and_then(|tasks| tasks.store.as_deref());
        let stored = self.jobs.adopt(
            folder,
            job.clone(),
            self.owner(call.caller.identity()),
            execution.state.clone(),
        );
        Adoption {
            job,
            stored: Box::pin(stored),
        }
    }

    /// The job is on disk before anything starts.
    async fn start_as_job(
        self: &Arc<Self>,
        call: Call<'_, impl Caller>,
        execution: Execution,
        tasks: Option<Tasks>,
    ) -> Response {
        let Adoption { job, stored } = self.adopt(&call, &execution, tasks.as_ref());
        if let Err(error) = stored.await {
            let status = Status::failed(&error);
            self.record_end(call.entry, &call.snapshot, &status, [0; 2]);
            return Response::Reply(status.into());
        }
        // Nobody would learn its id.
        if call.caller.cancellation().is_cancelled() {
            execution.state.stop.cancel();
        }
        if tasks.is_none() {
            return self.hand_off(call, execution, job).await;
        }
        self.detach(call, execution, &job);
        Response::Task(job)
    }

    async fn run_until_hand_off(
        self: &Arc<Self>,
        call: Call<'_, impl Caller>,
        mut execution: Execution,
        time: Option<Instant>,
    ) -> Response {
        let state = execution.state.clone();
        let is_due = async {
            tokio::select! {
                () = sleep_until(time) => {}
                () = state.until_lingering() => {}
            }
        };
        if let Race::Finished(finished) = execution.race(call.caller, is_due).await {
            return self.reply(call, execution, *finished, None).await;
        }
        let mut adoption = self.adopt(&call, &execution, None);
        match execution.race(call.caller, &mut adoption.stored).await {
            Race::Other(Ok(())) => self.hand_off(call, execution, adoption.job).await,
            Race::Other(Err(error)) => {
                // Without a job, nobody could stop what the command has left running.
                if state.lingering().is_some() {
                    state.stop.cancel();
                }
                let mut finished = execution.finish(call.caller).await;
                finished.status.notes.push(error.to_string());
                self.reply(call, execution, finished, None).await
            }
            Race::Finished(finished) => {
                execution.state.end(finished.status.clone());
                self.reply(call, execution, *finished, Some(adoption)).await
            }
        }
    }

    /// Answers with the output so far.
    async fn hand_off(
        self: &Arc<Self>,
        call: Call<'_, impl Caller>,
        execution: Execution,
        mut job: Job,
    ) -> Response {
        let output = execution.state.output.locked().clone();
        job.final_status = execution.state.lingering().cloned().map(|mut status| {
            status.notes.push(format!(
                "The command left processes running, which go on as the job {}. Other calls cannot see \
                 or signal them: end them with shell_job's `stop`, which lists their changes.",
                job.id
            ));
            status
        });
        self.detach(call, execution, &job);
        Response::Reply(tools::job::reply_for(job, output).await)
    }

    fn detach(self: &Arc<Self>, call: Call<impl Caller>, execution: Execution, job: &Job) {
        let Call {
            mut entry,
            snapshot,
            ..
        } = call;
        let Execution { run, state, .. } = execution;
        entry.record.job_id = Some(job.id.clone());
        state.become_job();
        let service = self.clone();
        self.detached.spawn(async move {
            let status = run.await.status;
            let output_bytes = state.totals();
            service.record_end(entry, &snapshot, &status, output_bytes);
            let is_lost = status.outcome == Outcome::Cancelled && service.stopping.is_cancelled();
            state.end(if is_lost {
                Status {
                    duration_ms: status.duration_ms,
                    ..Status::lost()
                }
            } else {
                status
            });
        });
    }

    /// Answers a call that has ended. `adoption` is a hand-off that came too late.
    async fn reply(
        &self,
        mut call: Call<'_, impl Caller>,
        execution: Execution,
        finished: Finished,
        adoption: Option<Adoption>,
    ) -> Response {
        let mut status = finished.status;
        let output_bytes = execution.state.totals();
        let output = match adoption {
            Some(_) => execution.state.output.locked().clone(),
            None => std::mem::take(&mut *execution.state.output.locked()),
        };
        if call.caller.is_terminal() {
            self.record_end(call.entry, &call.snapshot, &status, output_bytes);
            return Response::Raw(status.into(), output);
        }
        let excerpts = match execution.reply_limit {
            None => reply::verbatim(output),
            Some(limit) => {
                let size = output.iter().map(Capture::kept).sum();
                let (excerpts, output) =
                    blocking_if_large(size, move || (reply::shorten(&output, limit), output)).await;
                if excerpts.iter().any(|excerpt| excerpt.is_cut) {
                    match self
                        .keep_output(
                            &call,
                            execution.as_job(&call.entry),
                            &output,
                            &status,
                            adoption,
                        )
                        .await
                    {
                        Ok(id) => call.entry.record.job_id = Some(id),
                        Err(error) => status
                            .notes
                            .push(format!("The rest of the output was not kept. {error}")),
                    }
                }
                excerpts
            }
        };
        let job_id = call.entry.record.job_id.clone();
        self.record_end(call.entry, &call.snapshot, &status, output_bytes);
        Response::Reply(Reply::new(status, excerpts, job_id))
    }

    /// Returns the id of the job that has the whole output.
    async fn keep_output(
        &self,
        call: &Call<'_, impl Caller>,
        job: Job,
        output: &[Capture; 2],
        status: &Status,
        adoption: Option<Adoption>,
    ) -> Result<String, JobError> {
        if let Some(Adoption { job, stored }) = adoption {
            return stored.await.map(|()| job.id);
        }
        let id = job.id.clone();
        self.jobs
            .archive(
                job,
                self.owner(call.caller.identity()),
                output,
                status.clone(),
            )
            .await?;
        Ok(id)
    }
}
