//! Calls that outlive their request: background jobs, hand-offs and MCP tasks.

mod handle;
mod running;
mod store;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use self::handle::StoreHandle;
use self::running::RunningJob;
use self::store::{StoreError, Unsaved};
use crate::engine::{InputError, RunState};
use crate::model::text::quote;
use crate::model::{Capture, Failure, Outcome, Status};
use crate::policy::Snapshot;
use crate::sys::sync::Lock;
use crate::sys::user;

/// How often a running job's output is stored, and another server's job is looked at again.
const TICK: Duration = Duration::from_millis(200);
const STOP_PATIENCE: Duration = Duration::from_secs(5);
const DEFAULT_TTL: Duration = Duration::from_hours(24);

#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("There is no folder for the job store. Set HOME or XDG_STATE_HOME.")]
    NoFolder,
    #[error(
        "The job store in {} cannot be used: {}. Nothing in it was deleted. \
         Make room if the disk is full, or move a damaged store aside.",
        .0.display(),
        .1
    )]
    Store(PathBuf, StoreError),
    #[error(r#"There is no job {}; it may have expired. {{"action":"list"}} shows the ids."#, quote(.0))]
    Unknown(String),
    #[error("The server is stopping.")]
    Stopping,
    #[error(transparent)]
    Input(#[from] InputError),
}

impl Failure for JobError {
    fn outcome(&self) -> Outcome {
        match self {
            Self::NoFolder | Self::Store(..) | Self::Stopping => Outcome::ProcessError,
            Self::Unknown(_) | Self::Input(_) => Outcome::Rejected,
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::Unknown(_) => "There is no such job.".into(),
            other => other.to_string(),
        }
    }
}

/// Whose jobs these are. Nobody else can see them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub workspace: PathBuf,
    pub caller: String,
}

/// Times are in milliseconds.
#[derive(Clone, Debug, Default)]
pub struct Job {
    pub id: String,
    /// Redacted.
    pub command: String,
    pub created: i64,
    pub ttl: Option<i64>,
    /// Once it has ended, it may go before its `ttl` to make room.
    pub is_evictable: bool,
    pub poll_interval: Option<i64>,
    pub reply_limit: Option<usize>,
    pub ended: Option<i64>,
    pub final_status: Option<Status>,
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as i64
}

impl Job {
    pub fn new(command: String, age: Duration, reply_limit: Option<usize>) -> Self {
        Self {
            id: crate::sys::random_id(),
            command,
            created: now_ms() - age.as_millis() as i64,
            ttl: Some(DEFAULT_TTL.as_millis() as i64),
            is_evictable: true,
            reply_limit,
            ..Self::default()
        }
    }

    pub fn into_task(self, ttl: Option<Duration>, poll_interval: Option<Duration>) -> Self {
        let millis = |duration: Duration| duration.as_millis() as i64;
        Self {
            ttl: ttl.map(millis),
            is_evictable: false,
            poll_interval: poll_interval.map(millis),
            ..self
        }
    }

    pub fn status(&self) -> Status {
        let running = || Status {
            duration_ms: (now_ms() - self.created).max(0) as u64,
            ..Status::new(Outcome::Running)
        };
        self.final_status.clone().unwrap_or_else(running)
    }
}

/// A job that has been found, as it was when it was last looked at.
pub struct JobHandle {
    pub job: Job,
    location: Location,
}

enum Location {
    ThisServer(Arc<RunningJob>),
    Stored(Arc<StoreHandle>, Owner),
}

type RunningJobs = Arc<Mutex<HashMap<String, Arc<RunningJob>>>>;

#[derive(Debug, Default)]
pub struct Jobs {
    stores: Mutex<HashMap<PathBuf, Arc<StoreHandle>>>,
    running: RunningJobs,
    followers: TaskTracker,
}

impl Jobs {
    /// `None` stands for the default store.
    fn store(&self, folder: Option<&Path>) -> Result<Arc<StoreHandle>, JobError> {
        let folder = folder
            .map(Path::to_owned)
            .or_else(user::state_dir)
            .ok_or(JobError::NoFolder)?;
        Ok(self.store_in(folder))
    }

    fn store_in(&self, folder: PathBuf) -> Arc<StoreHandle> {
        let mut stores = self.stores.locked();
        let store = stores
            .entry(folder)
            .or_insert_with_key(|folder| StoreHandle::new(folder));
        store.clone()
    }

    /// This policy's stores, and any that an earlier one used. Looking creates no store.
    fn existing_stores(&self, snapshot: &Snapshot) -> Vec<Arc<StoreHandle>> {
        let named = snapshot.task_stores().cloned();
        for folder in user::state_dir().into_iter().chain(named) {
            self.store_in(folder);
        }
        self.stores
            .locked()
            .values()
            .filter(|store| store.exists())
            .cloned()
            .collect()
    }

    /// Stores a call that has ended, so that its whole output can be read later.
    pub async fn archive(
        &self,
        job: Job,
        owner: Owner,
        output: &[Capture; 2],
        status: Status,
    ) -> Result<(), JobError> {
        let output = Unsaved::of_both(output, [0; 2]);
        self.store(None)?
            .with(move |store| store.create(&job, &owner, &output, Some(&status)))
            .await
    }

    /// Stores the call as a job, and then its output, until `state` has ended. That goes on
    /// whether or not the result is awaited. The result comes once the job is on disk.
    pub fn adopt(
        &self,
        folder: Option<&Path>,
        job: Job,
        owner: Owner,
        state: Arc<RunState>,
    ) -> impl Future<Output = Result<(), JobError>> + Send + use<> {
        let running = self
            .store(folder)
            .map(|store| RunningJob::new(job, owner, state, store));
        let all = self.running.clone();
        let (registered, result) = oneshot::channel();
        self.followers.spawn(async move {
            let register = async {
                let running = running?;
                running.save(None).await.map(|()| running)
            };
            let running = match register.await {
                Ok(running) => running,
                Err(error) => return drop(registered.send(Err(error))),
            };
            all.locked().insert(running.id().into(), running.clone());
            let _ = registered.send(Ok(()));
            // One that the store failed to take can still be read from memory.
            if running.follow().await {
                all.locked().remove(running.id());
            }
        });
        async { result.await.unwrap_or(Err(JobError::Stopping)) }
    }

    pub async fn find(
        &self,
        id: &str,
        owner: &Owner,
        snapshot: &Snapshot,
    ) -> Result<JobHandle, JobError> {
        if let Some(running) = self
            .running
            .locked()
            .get(id)
            .filter(|running| running.owner == *owner)
        {
            return Ok(JobHandle {
                job: running.job(),
                location: Location::ThisServer(running.clone()),
            });
        }
        let mut failure = JobError::Unknown(id.into());
        for store in self.existing_stores(snapshot) {
            match store.find(id, owner).await {
                Ok(job) => {
                    return Ok(JobHandle {
                        job,
                        location: Location::Stored(store, owner.clone()),
                    });
                }
                Err(JobError::Unknown(_)) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Running jobs first, then the latest.
    pub async fn list(
        &self,
        owner: &Owner,
        snapshot: &Snapshot,
        most: u32,
    ) -> Result<Vec<Job>, JobError> {
        let mut jobs = Vec::new();
        for store in self.existing_stores(snapshot) {
            let owner = owner.clone();
            jobs.extend(store.with(move |store| store.list(&owner, most)).await?);
        }
        jobs.sort_by_key(|job| (job.final_status.is_some(), -job.created));
        Ok(jobs)
    }

    /// Waits until the end of every job has been stored.
    pub async fn finish(&self) {
        self.followers.close();
        self.followers.wait().await;
    }

    pub fn close(&self) {
        self.stores
            .locked()
            .values()
            .for_each(|store| store.close());
    }
}

impl JobHandle {
    /// Waits until the job has ended, or for `patience`.
    pub async fn wait(&mut self, patience: Duration) -> Result<(), JobError> {
        let deadline = Instant::now() + patience;
        match &self.location {
            Location::ThisServer(running) => {
                let _still_running = tokio::time::timeout_at(deadline, running.finished()).await;
                self.job = running.job();
            }
            Location::Stored(store, owner) => {
                while self.job.final_status.is_none() && Instant::now() < deadline {
                    tokio::time::sleep_until(deadline.min(Instant::now() + TICK)).await;
                    self.job = store.find(&self.job.id, owner).await?;
                }
            }
        }
        Ok(())
    }

    pub async fn stop(&mut self) -> Result<(), JobError> {
        let id = self.job.id.clone();
        match &self.location {
            Location::ThisServer(running) => running.state.stop.cancel(),
            Location::Stored(store, _) if self.job.final_status.is_none() => {
                store.with(move |store| store.request_stop(&id)).await?
            }
            Location::Stored(..) => {}
        }
        self.wait(STOP_PATIENCE).await
    }

    /// A running job's state, which only its own server can reach.
    pub fn state(&self) -> Result<Arc<RunState>, InputError> {
        match &self.location {
            _ if self.job.final_status.is_some() => Err(InputError::Ended),
            Location::ThisServer(running) => Ok(running.state.clone()),
            Location::Stored(..) => Err(InputError::Closed),
        }
    }

    /// The job and its output, as they are now.
    pub async fn load(self) -> Result<(Job, [Capture; 2]), JobError> {
        match self.location {
            Location::ThisServer(running) => {
                Ok((running.job(), running.state.output.locked().clone()))
            }
            Location::Stored(store, owner) => {
                let id = self.job.id.clone();
                let loaded = store.with(move |store| store.load(&id, &owner)).await?;
                loaded.ok_or(JobError::Unknown(self.job.id))
            }
        }
    }
}
