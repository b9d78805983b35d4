//! Calls that outlive their request: background jobs, hand-offs and MCP tasks.

mod store;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::store::{DATABASE, Store, StoreError, Unsaved};
use crate::engine::{Capture, Ending, Live, Outcome};
use crate::sync::{Lock, blocking};

/// How often a running job's output is stored, and another server's job is looked at again.
const TICK: Duration = Duration::from_millis(200);
pub const DEFAULT_TTL: Duration = Duration::from_hours(24);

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
    pub poll_interval: Option<i64>,
    pub reply_limit: Option<usize>,
    pub ended: Option<i64>,
    pub ending: Option<Ending>,
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

impl Job {
    pub fn new(command: String, age: Duration) -> Self {
        Self { id: crate::text::random_id(), command, created: now_ms() - age.as_millis() as i64, ..Self::default() }
    }

    /// Its ending, or that it is running.
    pub fn state(&self) -> Ending {
        let running =
            || Ending { duration_ms: (now_ms() - self.created).max(0) as u64, ..Ending::new(Outcome::Running) };
        self.ending.clone().unwrap_or_else(running)
    }
}

/// A store, opened on first use.
#[derive(Debug)]
struct Shelf {
    folder: PathBuf,
    store: Mutex<Option<Store>>,
    /// Work waits here for its turn, and not on a thread each.
    turn: tokio::sync::Mutex<()>,
}

impl Shelf {
    async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, String> {
        let (shelf, _turn) = (self.clone(), self.turn.lock().await);
        let result = blocking(move || {
            let mut slot = shelf.store.locked();
            work(match &mut *slot {
                Some(store) => store,
                None => slot.insert(Store::open(&shelf.folder)?),
            })
        });
        let fix = "Nothing in it was deleted. Make room if the disk is full, or move a damaged store aside";
        result
            .await
            .map_err(|error| format!("The job store in {} cannot be used: {error}. {fix}.", self.folder.display()))
    }
}

/// A job of this server's.
#[derive(Debug)]
pub struct Running {
    pub job: Job,
    pub live: Arc<Live>,
    owner: Owner,
    shelf: Arc<Shelf>,
    /// How far each stream has been stored.
    saved: Mutex<[u64; 2]>,
    /// When and how it ended. It is set once the store has it, or has failed to take it.
    end: OnceLock<(i64, Ending)>,
    done: CancellationToken,
}

/// A job as it is at one moment.
pub struct Found {
    pub job: Job,
    pub output: [Capture; 2],
    pub running: Option<Arc<Running>>,
    shelf: Arc<Shelf>,
}

#[derive(Debug, Default)]
pub struct Jobs {
    shelves: Mutex<HashMap<PathBuf, Arc<Shelf>>>,
    running: Mutex<HashMap<String, Arc<Running>>>,
}

fn unsaved(output: &[Capture; 2], saved: [u64; 2]) -> [Unsaved; 2] {
    std::array::from_fn(|stream| {
        let capture = &output[stream];
        let runs =
            capture.runs_from(saved[stream]).into_iter().map(|(start, bytes)| (start, bytes.into_owned())).collect();
        Unsaved { runs, total: capture.total(), gap: (capture.head().len() as u64, capture.tail_start()) }
    })
}

impl Jobs {
    fn shelf(&self, folder: &Path) -> Arc<Shelf> {
        let new = || Arc::new(Shelf { folder: folder.into(), store: None.into(), turn: ().into() });
        self.shelves.locked().entry(folder.into()).or_insert_with(new).clone()
    }

    /// `folders`, and any that an earlier policy used. Looking creates no store.
    fn existing(&self, folders: &[PathBuf]) -> Vec<Arc<Shelf>> {
        folders.iter().for_each(|folder| drop(self.shelf(folder)));
        self.shelves.locked().values().filter(|shelf| shelf.folder.join(DATABASE).exists()).cloned().collect()
    }

    /// Stores a call that has ended, so that its whole output can be read later.
    pub async fn archive(
        &self,
        folder: &Path,
        job: Job,
        owner: Owner,
        output: &[Capture; 2],
        ending: Ending,
    ) -> Result<(), String> {
        let output = unsaved(output, [0; 2]);
        self.shelf(folder).with(move |store| store.create(&job, &owner, &output, Some(&ending))).await
    }

    /// The job is on disk when this returns.
    pub async fn register(
        &self,
        folder: &Path,
        job: Job,
        owner: Owner,
        live: Arc<Live>,
    ) -> Result<Arc<Running>, String> {
        let (saved, end, done) = Default::default();
        let running = Arc::new(Running { job, live, owner, shelf: self.shelf(folder), saved, end, done });
        let new = running.clone();
        running.shelf.with(move |store| store.create(&new.job, &new.owner, &Default::default(), None)).await?;
        self.running.locked().insert(running.job.id.clone(), running.clone());
        Ok(running)
    }

    /// Stores the job's output while `run` goes on, and then its ending.
    pub async fn follow(&self, running: &Running, run: impl Future<Output = Ending>) {
        let ended = CancellationToken::new();
        let storing = async {
            while ended.run_until_cancelled(tokio::time::sleep(TICK)).await.is_some() {
                // A failed write is tried again with the next, and in the end reported.
                let _ = running.save(None).await;
            }
        };
        let (mut ending, ()) = tokio::join!(async { (run.await, ended.cancel()).0 }, storing);
        match running.save(Some(ending.clone())).await {
            Ok(()) => drop(self.running.locked().remove(&running.job.id)),
            Err(why) => {
                tracing::warn!("{why}");
                ending.notes.push(format!("This result lasts only as long as the server. {why}"));
            }
        }
        let _ = running.end.set((now_ms(), ending));
        running.done.cancel();
    }

    pub async fn find(&self, id: &str, owner: &Owner, folders: &[PathBuf]) -> Result<Option<Found>, String> {
        if let Some(running) = self.running.locked().get(id).filter(|running| running.owner == *owner) {
            return Ok(Some(running.found()));
        }
        let mut fault = None;
        for shelf in self.existing(folders) {
            let (id, owner) = (id.to_owned(), owner.clone());
            match shelf.with(move |store| store.find(&id, &owner)).await {
                Ok(Some((job, output))) => return Ok(Some(Found { job, output, running: None, shelf })),
                Ok(None) => {}
                Err(why) => fault = Some(why),
            }
        }
        fault.map_or(Ok(None), Err)
    }

    pub async fn list(&self, owner: &Owner, folders: &[PathBuf], most: u32) -> Result<Vec<Job>, String> {
        let mut jobs = Vec::new();
        for shelf in self.existing(folders) {
            let owner = owner.clone();
            jobs.extend(shelf.with(move |store| store.list(&owner, most)).await?);
        }
        jobs.sort_by_key(|job| (job.ending.is_some(), -job.created));
        Ok(jobs)
    }

    /// Returns the job once it has ended, or as it is after `patience`.
    pub async fn wait(&self, mut found: Found, owner: &Owner, patience: Duration) -> Result<Found, String> {
        let deadline = Instant::now() + patience;
        if let Some(running) = found.running.take() {
            drop(found);
            let _ = tokio::time::timeout_at(deadline, running.done.cancelled()).await;
            return Ok(running.found());
        }
        while found.job.ending.is_none() && Instant::now() < deadline {
            tokio::time::sleep_until(deadline.min(Instant::now() + TICK)).await;
            found =
                self.find(&found.job.id, owner, &[]).await?.ok_or("The job has ended, and its record has expired.")?;
        }
        Ok(found)
    }

    pub async fn stop(&self, found: Found, owner: &Owner) -> Result<Found, String> {
        let id = found.job.id.clone();
        match &found.running {
            Some(running) => running.live.stop.cancel(),
            None if found.job.ending.is_none() => found.shelf.with(move |store| store.request_stop(&id)).await?,
            None => {}
        }
        self.wait(found, owner, Duration::from_secs(5)).await
    }

    pub fn close(&self) {
        self.shelves.locked().values().for_each(|shelf| drop(shelf.store.locked().take()));
    }
}

impl Running {
    fn found(self: &Arc<Self>) -> Found {
        let (ended, ending) = self.end.get().cloned().unzip();
        let job = Job { ended, ending, ..self.job.clone() };
        Found { job, output: self.live.output.locked().clone(), running: Some(self.clone()), shelf: self.shelf.clone() }
    }

    async fn save(&self, ending: Option<Ending>) -> Result<(), String> {
        let (id, saved) = (self.job.id.clone(), *self.saved.locked());
        let output = unsaved(&self.live.output.locked(), saved);
        let totals = [output[0].total, output[1].total];
        let save = move |store: &mut Store| {
            if totals != saved || ending.is_some() {
                store.save(&id, &output, ending.as_ref())?;
            }
            Ok(ending.is_none() && store.is_stop_requested(&id).unwrap_or(false))
        };
        if self.shelf.with(save).await? {
            self.live.stop.cancel();
        }
        *self.saved.locked() = totals;
        Ok(())
    }
}
