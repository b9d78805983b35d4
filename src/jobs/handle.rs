//! A job store for async code: opened on first use, and worked on off the server's thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::store::{DATABASE, Store, StoreError};
use super::{Job, JobError, Owner};
use crate::sys::sync::blocking;

#[derive(Debug)]
pub struct StoreHandle {
    folder: PathBuf,
    /// Work waits here for its turn, and not on a thread each.
    store: Arc<tokio::sync::Mutex<Option<Store>>>,
}

impl StoreHandle {
    pub fn new(folder: &Path) -> Arc<Self> {
        Arc::new(Self {
            folder: folder.into(),
            store: Arc::default(),
        })
    }

    pub fn exists(&self) -> bool {
        self.folder.join(DATABASE).exists()
    }

    /// Once `work` has begun, it is finished even if this is cancelled.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, JobError> {
        let mut slot = self.store.clone().lock_owned().await;
        let folder = self.folder.clone();
        let result = blocking(move || {
            // What went into a store that has been deleted could never be found again.
            slot.take_if(|store| !store.is_in_place());
            work(match &mut *slot {
                Some(store) => store,
                None => slot.insert(Store::open(&folder)?),
            })
        });
        result
            .await
            .map_err(|error| JobError::Store(self.folder.clone(), error))
    }

    pub async fn find(&self, id: &str, owner: &Owner) -> Result<Job, JobError> {
        let wanted = id.to_owned();
        let owner = owner.clone();
        let found = self.with(move |store| store.find(&wanted, &owner)).await?;
        found.ok_or_else(|| JobError::Unknown(id.into()))
    }

    /// A store that is still at work is left to close with the process.
    pub fn close(&self) {
        if let Ok(mut slot) = self.store.try_lock() {
            slot.take();
        }
    }
}
