//! A job of this server's, and keeping its store up to date.

use std::sync::{Arc, Mutex, OnceLock};

use tokio_util::sync::CancellationToken;

use super::handle::StoreHandle;
use super::store::{Store, StoreError, Unsaved};
use super::{Job, JobError, Owner, TICK, now_ms};
use crate::engine::RunState;
use crate::model::Status;
use crate::sys::sync::Lock;

#[derive(Debug)]
pub struct RunningJob {
    pub owner: Owner,
    pub state: Arc<RunState>,
    job: Job,
    store: Arc<StoreHandle>,
    /// `None` until the job is first stored.
    saved: Mutex<Option<Saved>>,
    /// When and how it ended. It is set once the store has it, or has failed to take it.
    end: OnceLock<(i64, Status)>,
    finished: CancellationToken,
}

#[derive(Clone, Debug)]
struct Saved {
    /// Differs each time that the store is opened.
    runner: String,
    /// How far each stream has been stored.
    offsets: [u64; 2],
}

impl RunningJob {
    pub fn new(job: Job, owner: Owner, state: Arc<RunState>, store: Arc<StoreHandle>) -> Arc<Self> {
        Arc::new(Self {
            owner,
            state,
            job,
            store,
            saved: Mutex::default(),
            end: OnceLock::new(),
            finished: CancellationToken::new(),
        })
    }

    pub fn id(&self) -> &str {
        &self.job.id
    }

    pub fn job(&self) -> Job {
        let (ended, final_status) = self.end.get().cloned().unzip();
        Job {
            ended,
            final_status,
            ..self.job.clone()
        }
    }

    pub async fn finished(&self) {
        self.finished.cancelled().await;
    }

    /// Stores the output as it comes, and then the end. Returns whether the store took that.
    pub async fn follow(self: &Arc<Self>) -> bool {
        let mut status = loop {
            if let Ok(status) = tokio::time::timeout(TICK, self.state.ended()).await {
                break status;
            }
            if let Err(error) = self.save(None).await {
                tracing::debug!("will try again: {error}");
            }
        };
        let saved = self.save(Some(status.clone())).await;
        if let Err(error) = &saved {
            tracing::warn!("{error}");
            status.notes.push(format!(
                "This result lasts only as long as the server. {error}"
            ));
        }
        self.end.get_or_init(|| (now_ms(), status));
        self.finished.cancel();
        saved.is_ok()
    }

    pub async fn save(self: &Arc<Self>, final_status: Option<Status>) -> Result<(), JobError> {
        let job = self.clone();
        self.store
            .with(move |store| job.write(store, final_status.as_ref()))
            .await
    }

    fn write(&self, store: &mut Store, final_status: Option<&Status>) -> Result<(), StoreError> {
        // A store that was deleted and made again gets the whole job again.
        let saved = self
            .saved
            .locked()
            .clone()
            .filter(|saved| saved.runner == store.runner());
        let before = saved.map(|saved| saved.offsets);
        let output = Unsaved::of_both(&self.state.output.locked(), before.unwrap_or_default());
        let offsets = output.each_ref().map(|unsaved| unsaved.total);
        match before {
            None => store.create(&self.job, &self.owner, &output, final_status)?,
            Some(before) if before != offsets || final_status.is_some() => {
                store.save(self.id(), &output, final_status)?
            }
            Some(_) => {}
        }
        *self.saved.locked() = Some(Saved {
            runner: store.runner().into(),
            offsets,
        });
        if before.is_some() && final_status.is_none() && store.is_stop_requested(self.id())? {
            self.state.stop.cancel();
        }
        Ok(())
    }
}
