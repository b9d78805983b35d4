//! Runs an admitted call: in the foreground, as a job, or first the one and then the other.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::{Answer, Call, Caller, Service};
use crate::audit::Entry;
use crate::config::Tasks;
use crate::engine::{self, Ending, Live, Outcome, Slot};
use crate::jobs::{DEFAULT_TTL, Job, Running};
use crate::policy::Permit;
use crate::reply::Report;
use crate::sync::Lock;
use crate::{paths, text};

/// Owns all that a run needs, so that it can move from a request to a job half-way.
struct Execution {
    ending: Pin<Box<dyn Future<Output = Ending> + Send>>,
    live: Arc<Live>,
    reply_limit: Option<usize>,
}

fn default_store() -> Result<PathBuf, String> {
    paths::state_dir().ok_or("There is no folder for the job store. Set HOME or XDG_STATE_HOME.".into())
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis() as i64
}

impl Execution {
    fn as_job(&self, entry: &Entry) -> Job {
        let command = text::visible(&entry.record.argv.join(" ")).into_owned();
        Job {
            ttl: Some(millis(DEFAULT_TTL)),
            reply_limit: self.reply_limit,
            ..Job::new(command, self.live.started.elapsed())
        }
    }
}

impl Service {
    pub(super) async fn deliver(self: &Arc<Self>, call: Call<'_, impl Caller>, permit: Permit, slot: Slot) -> Answer {
        let tasks = call.snapshot.templates.get(call.tool).and_then(|template| template.definition.tasks.clone());
        let tasks = tasks.filter(|_| call.caller.takes_tasks());
        let hand_off = permit.allowance().hand_off.filter(|_| call.caller.takes_jobs());
        let starts_as_job = tasks.is_some() || permit.plan().background;
        let execution = self.prepare(call.caller, permit, slot);
        if !starts_as_job {
            return Answer::Ran(self.in_foreground(call, execution, hand_off).await);
        }
        let mut job = execution.as_job(&call.entry);
        if let Some(Tasks { ttl, poll_interval, .. }) = &tasks {
            (job.ttl, job.poll_interval) = (ttl.map(|span| millis(span.0)), poll_interval.map(|span| millis(span.0)));
        }
        let store = tasks.as_ref().and_then(|tasks| tasks.store.clone());
        match self.register(&call, job.clone(), store, execution.live.clone()).await {
            Ok(running) if tasks.is_some() => {
                self.follow(call, running, execution);
                Answer::Task(job)
            }
            Ok(running) => Answer::Ran(self.detach(call, running, execution)),
            Err(why) => self.turn_away(call, Ending::failure(Outcome::ProcessError, why).into()),
        }
    }

    /// Nothing starts until `ending` is awaited.
    fn prepare(self: &Arc<Self>, caller: &impl Caller, permit: Permit, slot: Slot) -> Execution {
        let live = Arc::new(Live::new(&permit, self.stopping.child_token()));
        if let Some(input) = caller.input() {
            *live.input_queue.locked() = Some(input);
        }
        let reply_limit = permit.allowance().reply.filter(|_| caller.takes_jobs());
        let (service, shared) = (self.clone(), live.clone());
        let ending = Box::pin(async move {
            let _held = (slot, service.policy.expose(&permit, &service.sandbox));
            engine::run(&service.sandbox, &permit, &shared).await
        });
        Execution { ending, live, reply_limit }
    }

    async fn in_foreground(
        self: &Arc<Self>,
        mut call: Call<'_, impl Caller>,
        mut execution: Execution,
        mut hand_off: Option<Duration>,
    ) -> Report {
        let (live, mut store_fault) = (execution.live.clone(), None);
        let mut ending = loop {
            tokio::select! {
                biased;
                ending = &mut execution.ending => break ending,
                () = call.caller.cancellation().cancelled(), if !live.stop.is_cancelled() => live.stop.cancel(),
                () = tokio::time::sleep(hand_off.unwrap_or_default()), if hand_off.is_some() && !live.stop.is_cancelled() => {
                    let job = execution.as_job(&call.entry);
                    match self.register(&call, job, None, live.clone()).await {
                        Ok(running) => return self.detach(call, running, execution),
                        Err(why) => (hand_off, store_fault) = (None, Some(why)),
                    }
                }
            }
        };
        ending.notes.extend(store_fault);
        let mut report = Report {
            ending,
            output: std::mem::take(&mut live.output.locked()),
            job_id: None,
            limit: execution.reply_limit,
        };
        if report.is_cut() {
            let (job, owner) = (execution.as_job(&call.entry), self.owner(call.caller.identity()));
            let id = job.id.clone();
            match async {
                self.jobs.archive(&default_store()?, job, owner, &report.output, report.ending.clone()).await
            }
            .await
            {
                Ok(()) => report.job_id = Some(id),
                Err(why) => report.ending.notes.push(format!("The rest of the output was not kept. {why}")),
            }
        }
        call.entry.record.job_id = report.job_id.clone();
        call.entry.finish(&report.ending, &report.output, self.sandbox.level(call.snapshot.mode()));
        report
    }

    async fn register(
        &self,
        call: &Call<'_, impl Caller>,
        job: Job,
        store: Option<PathBuf>,
        live: Arc<Live>,
    ) -> Result<Arc<Running>, String> {
        self.jobs.register(&store.map_or_else(default_store, Ok)?, job, self.owner(call.caller.identity()), live).await
    }

    /// Returns the output so far.
    fn detach(self: &Arc<Self>, call: Call<impl Caller>, running: Arc<Running>, execution: Execution) -> Report {
        running.live.become_job();
        let (job, output) = (&running.job, running.live.output.locked().clone());
        let report = Report { ending: job.state(), output, job_id: Some(job.id.clone()), limit: job.reply_limit };
        self.follow(call, running, execution);
        report
    }

    /// The call's one audit record is written when the job ends.
    fn follow(self: &Arc<Self>, call: Call<impl Caller>, running: Arc<Running>, execution: Execution) {
        let (service, mode, mut entry) = (self.clone(), call.snapshot.mode(), call.entry);
        entry.record.job_id = Some(running.job.id.clone());
        self.detached.spawn(async move {
            let run = async {
                let ending = execution.ending.await;
                entry.finish(&ending, &running.live.output.locked(), service.sandbox.level(mode));
                match ending.outcome == Outcome::Cancelled && service.stopping.is_cancelled() {
                    true => Ending { duration_ms: ending.duration_ms, ..Ending::lost() },
                    false => ending,
                }
            };
            service.jobs.follow(&running, run).await;
        });
    }
}
