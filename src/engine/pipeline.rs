//! Runs the steps of a plan, and the stages of each step at once.

use std::io::IsTerminal;
use std::sync::Arc;

use futures::future::join_all;

use super::pipes::Feed;
use super::targets::Target;
use super::wiring::{Streams, Wiring};
use super::{Place, Run, RunError, notes};
use crate::model::plan::{Stage, Step, When};
use crate::model::text::quote;
use crate::model::{Outcome, Profile, Status};
use crate::policy::Executable;
use crate::sandbox::{
    Command, ExitStatus, Incident, Process, SandboxError, StageResult, SupervisorError,
};
use crate::sys::fs;

/// What a shell gives a command whose redirection failed.
const REDIRECT_FAILED: ExitStatus = ExitStatus::Code(1);

fn note_exit(status: &mut Status, exit: Option<ExitStatus>) {
    (status.exit_code, status.signal) = match exit {
        Some(ExitStatus::Code(code)) => (Some(code), None),
        Some(ExitStatus::Signal(signal)) => (None, Some(signal)),
        None => (None, None),
    };
}

impl Run<'_> {
    pub(super) async fn steps(&mut self) -> Result<(), RunError> {
        let permit = self.permit;
        for (step, executables) in permit.plan().steps.iter().zip(permit.executables()) {
            let succeeded = self.status.exit_code == Some(0);
            let is_skipped = match step.when {
                When::Always => false,
                When::AfterSuccess => !succeeded,
                When::AfterFailure => succeeded,
            };
            match (is_skipped, step.stages.is_empty()) {
                (true, _) => {}
                (false, true) => self.change_directory(step).await?,
                (false, false) => self.pipeline(step, executables).await?,
            }
        }
        Ok(())
    }

    pub(super) async fn unless_stopped<T>(
        &self,
        request: impl Future<Output = Result<T, SandboxError>>,
    ) -> Result<T, SandboxError> {
        self.stop
            .unless_due(request)
            .await
            .ok_or(SandboxError::Stopped)?
    }

    /// The command that follows a `cd` is the one whose grants must reach the folder.
    async fn change_directory(&mut self, step: &Step) -> Result<(), RunError> {
        let steps = self
            .permit
            .plan()
            .steps
            .iter()
            .zip(self.permit.executables());
        let mut in_folder = steps.filter(|(other, _)| other.directory == step.directory);
        let next = in_folder.find_map(|(_, executables)| executables.first());
        let context = next.map_or(self.permit.base(), |executable| &executable.context);
        self.unless_stopped(self.sandbox.enter(&context.profile, &step.directory))
            .await?;
        self.status.exit_code = Some(0);
        self.status.signal = None;
        Ok(())
    }

    /// Globs were expanded so that the call could be judged. An earlier step may have changed
    /// what they match.
    async fn check_globs(&self, step: &Step) -> Result<(), RunError> {
        for stage in &step.stages {
            for glob in &stage.globs {
                let expanding = self
                    .sandbox
                    .glob(&glob.profile, &step.directory, &glob.pattern);
                if self.unless_stopped(expanding).await? != glob.matches {
                    return Err(RunError::GlobChanged {
                        pattern: glob.pattern.clone(),
                        program: stage.argv[0].clone(),
                    });
                }
            }
        }
        Ok(())
    }

    async fn pipeline(&mut self, step: &Step, executables: &[Executable]) -> Result<(), RunError> {
        if self.has_run {
            self.check_globs(step).await?;
        }
        let plan = self.permit.plan();
        let first_input = plan
            .stdin
            .clone()
            .filter(|_| !self.has_run && !plan.has_terminal);
        let input = match (first_input, self.state.take_input()) {
            (None, None) => None,
            (first, more) => Some(Feed::new(first.unwrap_or_default(), more)?),
        };
        let Wiring {
            streams,
            feeds,
            targets,
            ..
        } = self.wire(step, executables, input).await?;

        // `None` stands for a stage whose redirection failed.
        let mut processes = Vec::new();
        let started = self
            .start_all(step, executables, streams, &mut processes)
            .await;
        if started.is_err() {
            self.stop.request();
        }
        let results = self.wait_for_all(processes, feeds).await;
        let written = self.finish_targets(targets, &results).await;
        let ended = self.record(step, results);
        started.and(ended).and(written)
    }

    /// Adds to `processes` until one cannot start.
    async fn start_all(
        &mut self,
        step: &Step,
        executables: &[Executable],
        streams: Vec<Streams>,
        processes: &mut Vec<Option<Process>>,
    ) -> Result<(), RunError> {
        for ((stage, executable), streams) in step.stages.iter().zip(executables).zip(streams) {
            if let Some(failed) = &streams.failed_redirect {
                self.status.notes.extend(failed.note.clone());
                streams.report_failure().await?;
                processes.push(None);
            } else {
                processes.push(Some(self.start(step, stage, executable, streams).await?));
            }
            self.has_run = true;
        }
        Ok(())
    }

    async fn start(
        &mut self,
        step: &Step,
        stage: &Stage,
        executable: &Executable,
        streams: Streams,
    ) -> Result<Process, RunError> {
        if self.oversight.secret_watch.exposed().is_some() {
            return Err(RunError::Stopped);
        }
        let context = &executable.context;
        let unpublished = self.sandbox.publish_ports(&context.profile);
        self.status
            .notes
            .extend(unpublished.iter().map(ToString::to_string));
        let inherited = context
            .env
            .iter()
            .map(|(name, value)| (name.clone(), value.clone()));
        let assigned = stage
            .env
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        let has_terminal = self.permit.plan().has_terminal;
        let kind_of_terminal = has_terminal.then(|| ("TERM".into(), "xterm".into()));
        let inherited = inherited
            .filter(|(name, _)| !has_terminal || name != "TERM")
            .chain(kind_of_terminal)
            .filter(|(name, _)| {
                stage
                    .env
                    .iter()
                    .all(|(assigned, _)| name != assigned.as_str())
            });
        let command = Command {
            takes_terminal: has_terminal
                && streams.descriptors()[0].is_some_and(|stdin| stdin.is_terminal()),
            file_task: stage.file_task,
            executable,
            argv: &stage.whole_argv(),
            linger: self
                .permit
                .limits()
                .linger
                .filter(|_| self.state.takes_jobs),
            keeps_deadline: self.permit.plan().background,
            env: inherited.chain(assigned).collect(),
            directory: &step.directory,
            streams: streams.descriptors(),
            oversight: self.oversight,
            is_last: step.stages.len() == 1 && streams.descriptors()[0].is_none(),
        };
        // A job runs long enough for the owner to save a secret beside it, and must outlast that.
        let profile = match self.permit.plan().background || executable.is_likely_to_linger {
            true => &Arc::new(Profile {
                checks_reads: true,
                ..Profile::clone(&context.profile)
            }),
            false => &context.profile,
        };
        let started = self.sandbox.spawn(profile, &command, self.stop).await;
        match &started {
            Ok(_) => tracing::debug!("started {} in a cell", executable.path.display()),
            Err(SandboxError::CannotStart { cause, fence, .. }) => {
                let program = fs::real_path(&executable.path);
                self.status.notes.extend(notes::on_path_error(
                    fence,
                    &program,
                    cause,
                    &step.directory,
                ));
            }
            Err(_) => {}
        }
        Ok(started?)
    }

    async fn wait_for_all(
        &self,
        processes: Vec<Option<Process>>,
        feeds: Vec<Feed>,
    ) -> Vec<Option<StageResult>> {
        let on_lingering = |result: StageResult| {
            let mut status = Status::new(Outcome::Exited);
            note_exit(&mut status, result.status);
            status.duration_ms = self.state.started.elapsed().as_millis() as u64;
            status.incidents.extend(
                result
                    .incidents
                    .iter()
                    .map(|incident| notes::on_incident(&result.fence, incident)),
            );
            self.state.linger(status);
        };
        let wait =
            |process: Option<Process>| async { Some(process?.wait(self.stop, on_lingering).await) };
        let feeding = async {
            join_all(feeds.into_iter().map(Feed::run)).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            results = join_all(processes.into_iter().map(wait)) => results,
            never = feeding => never,
        }
    }

    async fn finish_targets(
        &mut self,
        targets: Vec<Target>,
        results: &[Option<StageResult>],
    ) -> Result<(), RunError> {
        let mut outcome = Ok(());
        for target in targets {
            let result = results.get(target.stage).and_then(Option::as_ref);
            let status = result
                .filter(|result| !result.was_stopped)
                .and_then(|result| result.status);
            match target.finish(status).await {
                Ok(note) => self.status.notes.extend(note),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    /// Fails if a stage did not end by itself.
    fn record(&mut self, step: &Step, results: Vec<Option<StageResult>>) -> Result<(), RunError> {
        let status_of = |result: &Option<StageResult>| match result {
            Some(result) => result.status.unwrap_or(ExitStatus::Signal(libc::SIGKILL)),
            None => REDIRECT_FAILED,
        };
        let statuses: Vec<_> = results.iter().map(status_of).collect();
        let last = statuses.get(step.stages.len() - 1).copied();
        note_exit(&mut self.status, last);
        self.status.stage_exit_codes.clear();
        if step.stages.len() > 1 {
            self.status
                .stage_exit_codes
                .extend(statuses.iter().map(|status| status.as_code()));
        }

        let mut ended = Ok(());
        for (index, (result, status)) in results.into_iter().zip(statuses).enumerate() {
            let was_stopped = result.as_ref().is_some_and(|result| result.was_stopped);
            // A writer that its reader no longer needs is ended by SIGPIPE, and that is no failure.
            let has_failed = !was_stopped
                && ![0, ExitStatus::Signal(libc::SIGPIPE).as_code()].contains(&status.as_code());
            if has_failed && index + 1 < step.stages.len() {
                let program = quote(&step.stages[index].argv[0]);
                let code = status.as_code();
                self.status.notes.push(format!(
                    "Stage {} of the pipeline, {program}, exited with {code}.",
                    index + 1
                ));
            }
            let Some(result) = result else { continue };
            if was_stopped && self.stop.is_due() {
                ended = ended.and(Err(RunError::Stopped));
            } else if result.status.is_none() {
                ended = ended.and(Err(RunError::CellKilled));
            }
            self.record_stage(step, result, has_failed.then_some(status));
        }
        ended
    }

    fn record_stage(&mut self, step: &Step, result: StageResult, failure: Option<ExitStatus>) {
        let describe = |incident: &Incident| notes::on_incident(&result.fence, incident);
        self.status
            .incidents
            .extend(result.incidents.iter().map(describe));
        for incident in result.incidents {
            if let Incident::SupervisorError(SupervisorError::NotStarted { argv, .. }) = incident
                && self.status.refused.is_empty()
            {
                self.status.refused = argv;
            }
        }
        self.status.started.extend(result.started);
        self.status.reached.extend(result.reached);
        let place = Place {
            fence: result.fence,
            directory: step.directory.clone(),
        };
        match failure {
            Some(status) => {
                self.status
                    .notes
                    .extend(notes::on_exit(&place.fence, status));
                self.last_failed = Some(place);
            }
            None => self.last_succeeded = Some(place),
        }
    }
}
