//! Runs the steps of a plan, and the stages of each step at once.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use futures::future::join_all;

use super::pipes::Feed;
use super::wiring::{Streams, Wiring};
use super::{Ending, Outcome, Run};
use crate::plan::{Stage, Step, When};
use crate::policy::Launch;
use crate::sandbox::wire::{Exit, Reply, Request};
use crate::sandbox::{Ended, Lease, Profile};
use crate::sync::Lock;
use crate::text::quote;

impl Run<'_> {
    pub(super) async fn steps(&mut self) -> Result<(), Ending> {
        let permit = self.permit;
        let mut has_run = false;
        for (step, launches) in permit.plan().steps.iter().zip(permit.launches()) {
            let succeeded = self.ending.exit_code == Some(0);
            let is_skipped = match step.when {
                When::Always => false,
                When::AfterSuccess => !succeeded,
                When::AfterFailure => succeeded,
            };
            if is_skipped || self.halt.is_cancelled() {
                continue;
            }
            if step.stages.is_empty() {
                self.enter(step).await?;
                continue;
            }
            if has_run {
                self.check_globs(step, launches).await?;
            }
            let more = self.live.input_queue.locked().take();
            let first = permit.plan().stdin.clone().filter(|_| !has_run);
            let input =
                (first.is_some() || more.is_some()).then(|| Feed::new(first.unwrap_or_default(), more)).transpose()?;
            let wiring = self.wire(step, launches, input).await?;
            self.pipeline(step, launches, wiring).await?;
            has_run = true;
        }
        Ok(())
    }

    pub(super) async fn ask(
        &self,
        profile: &Arc<Profile>,
        request: Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Lease, Reply), Ending> {
        self.sandbox.ask(profile, request, descriptors).await.map_err(Ending::rejected)
    }

    /// A `cd`. The command that follows it is the one whose grants must reach the folder.
    async fn enter(&mut self, step: &Step) -> Result<(), Ending> {
        let mut later = self.permit.plan().steps.iter().zip(self.permit.launches());
        let next = later.find_map(|(other, launches)| launches.first().filter(|_| other.directory == step.directory));
        let profile = &next.map_or(self.permit.base(), |launch| &launch.context).profile;
        let (lease, reply) = self.ask(profile, Request::Enter(step.directory.clone()), &[]).await?;
        lease.release();
        (self.ending.exit_code, self.ending.signal) = (Some(0), None);
        if let Reply::Refused(why) = reply { Err(Ending::rejected(why)) } else { Ok(()) }
    }

    /// Globs were expanded so that the call could be judged. An earlier step may have changed what they match.
    async fn check_globs(&self, step: &Step, launches: &[Launch]) -> Result<(), Ending> {
        for (stage, launch) in step.stages.iter().zip(launches) {
            for (pattern, judged) in &stage.globs {
                let matches = self.sandbox.glob(&launch.context.profile, &step.directory, pattern).await;
                if matches.map_err(Ending::rejected)? != *judged {
                    let (pattern, program) = (quote(pattern), quote(&stage.argv[0]));
                    return Err(Ending::rejected(format!(
                        "The earlier commands ran, and changed what {pattern} matches. Run {program} and the rest in a new call."
                    )));
                }
            }
        }
        Ok(())
    }

    async fn pipeline(&mut self, step: &Step, launches: &[Launch], wiring: Wiring) -> Result<(), Ending> {
        let (mut leases, mut failure) = (Vec::new(), None);
        for ((stage, launch), streams) in step.stages.iter().zip(launches).zip(wiring.streams) {
            if failure.is_none() {
                self.ending.notes.extend(self.sandbox.open_inlets(&launch.context.profile));
                failure = self.start(step, stage, launch, streams).await.map(|lease| leases.push(lease)).err();
            }
        }
        if failure.is_some() {
            self.halt.cancel();
        }
        let feeding = async {
            join_all(wiring.feeds.into_iter().map(Feed::run)).await;
            std::future::pending().await
        };
        let ended: Vec<Ended> = tokio::select! {
            biased;
            ended = join_all(leases.into_iter().map(|lease| lease.wait(&self.halt))) => ended,
            never = feeding => never,
        };
        for target in wiring.targets {
            let exit = ended.get(target.stage).and_then(|ended| ended.exit).filter(|_| !self.halt.is_cancelled());
            match target.finish(exit).await {
                Ok(note) => self.ending.notes.extend(note),
                Err(why) => failure = failure.or(Some(Ending::failure(Outcome::ProcessError, why))),
            }
        }
        if ended.iter().any(|each| each.exit.is_none()) && !self.halt.is_cancelled() {
            failure =
                Some(Ending::failure(Outcome::ProcessError, "The command's cell was killed, and the command with it."));
        }
        self.record(step, ended);
        failure.map_or(Ok(()), Err)
    }

    async fn start(&self, step: &Step, stage: &Stage, launch: &Launch, streams: Streams) -> Result<Lease, Ending> {
        let inherited = launch.context.env.iter().map(|(name, value)| (name.clone(), value.clone()));
        let env = inherited.chain(stage.env.iter().map(|(name, value)| (name.into(), value.into()))).collect();
        let [stdout, stderr] = streams.outputs.each_ref().map(|output| output.as_ref().map(|output| output.as_fd()));
        let given = [streams.stdin.as_ref().map(AsFd::as_fd), stdout, stderr];
        let request = Request::Run {
            program: launch.program.clone().into(),
            argv: stage.argv.clone(),
            env,
            directory: step.directory.clone(),
            streams: given.map(|stream| stream.is_some()),
        };
        let descriptors: Vec<_> = given.into_iter().flatten().collect();
        let (lease, reply) = self.ask(&launch.context.profile, request, &descriptors).await?;
        let failure = match reply {
            Reply::Refused(why) => Ending::rejected(why),
            Reply::Failed(why) => {
                let (real, cause) =
                    (crate::paths::Trace::of(&launch.program).real, why.rsplit(':').next().unwrap_or_default());
                let notes = lease.witness().explain(&format!("'{}': {cause}", real.display()), &step.directory);
                Ending { notes, ..Ending::failure(Outcome::ProcessError, why) }
            }
            _ => return Ok(lease),
        };
        lease.release();
        Err(failure)
    }

    fn record(&mut self, step: &Step, ended: Vec<Ended>) {
        let exits: Vec<_> = ended.iter().map(|each| each.exit.unwrap_or(Exit::Signal(libc::SIGKILL))).collect();
        let code = |exit: &Exit| match exit {
            Exit::Code(code) => *code,
            Exit::Signal(signal) => 128 + signal,
        };
        let ending = &mut self.ending;
        (ending.exit_code, ending.signal) = match exits.last().filter(|_| exits.len() == step.stages.len()) {
            Some(Exit::Code(code)) => (Some(*code), None),
            Some(Exit::Signal(signal)) => (None, Some(*signal)),
            None => (None, None),
        };
        ending.stage_exit_codes = exits.iter().map(code).filter(|_| step.stages.len() > 1).collect();
        for (index, (each, exit)) in ended.into_iter().zip(&exits).enumerate() {
            ending.incidents.extend(each.notes);
            // A writer that its reader no longer needs is ended by SIGPIPE, and that is no failure.
            if [0, 128 + libc::SIGPIPE].contains(&code(exit)) || self.halt.is_cancelled() {
                self.succeeded = Some((each.witness, step.directory.clone()));
                continue;
            }
            if index + 1 < exits.len() {
                let program = quote(&step.stages[index].argv[0]);
                ending.notes.push(format!(
                    "Stage {} of the pipeline, {program}, exited with {}.",
                    index + 1,
                    code(exit)
                ));
            }
            self.failed = Some((each.witness, step.directory.clone()));
        }
    }
}
