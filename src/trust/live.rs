//! The policy in force, and how it is replaced.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use tokio::sync::watch;

use super::holds::Holds;
use super::select::{find_file, in_force};
use super::{Selected, TrustRecord, Withheld};
use crate::config::{ConfigError, Sources, shared};
use crate::policy::Snapshot;
use crate::sys::fs;
use crate::sys::sync::Lock;

#[derive(Debug)]
pub struct LivePolicy {
    pub(super) sources: Sources,
    pub(super) holds: Holds,
    selected: ArcSwap<Selected>,
    last_failure: Mutex<Option<ReloadError>>,
    changes: watch::Sender<()>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ReloadError {
    #[error("The policy was not reloaded, and the last good one stays. {0}")]
    Invalid(#[from] ConfigError),
    #[error("{} is still being written, so the last good policy stays.", .0.display())]
    BeingWritten(PathBuf),
}

impl LivePolicy {
    pub fn load(sources: Sources) -> Result<Arc<Self>, ConfigError> {
        let record = find_file(&sources)?
            .map(|file| TrustRecord::read(&file))
            .transpose()?;
        record.iter().for_each(Holds::tidy_up);
        let selected = in_force(&sources, record)?;
        if let Some(withheld) = &selected.withheld {
            tracing::warn!("{withheld}");
        }
        Ok(Arc::new(Self {
            holds: Holds::new(&sources),
            sources,
            selected: ArcSwap::from_pointee(selected),
            last_failure: Mutex::default(),
            changes: watch::Sender::new(()),
        }))
    }

    pub fn current(&self) -> Arc<Snapshot> {
        self.selected.load().snapshot.clone()
    }

    pub fn withheld(&self) -> Option<Withheld> {
        self.selected.load().withheld.clone()
    }

    /// Why the latest reload failed, until one succeeds.
    pub fn reload_error(&self) -> Option<ReloadError> {
        self.last_failure.locked().clone()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Compiles the policy from the disk as it is now, without putting it in force.
    pub(super) fn read(&self) -> Result<Selected, ConfigError> {
        loop {
            let holds_before = self.holds.count();
            let record = find_file(&self.sources)?
                .map(|file| self.holds.record_of(&file))
                .transpose()?;
            let selected = in_force(&self.sources, record);
            // Only a look after the read can show that no command had a hand in what was read.
            self.review_holds();
            if selected.is_err() {
                self.hold_if_incomplete();
            }
            if self.holds.count() != holds_before {
                continue;
            }
            let selected = selected?;
            return match &self.current().file {
                Some(file) if selected.snapshot.file.is_none() && !file.path.exists() => {
                    Err(ConfigError::new(file.path.display(), "the file is gone"))
                }
                _ => Ok(selected),
            };
        }
    }

    pub(super) fn apply(&self, new: Selected) {
        let had_failed = self.last_failure.locked().take().is_some();
        let old = self.selected.load();
        let is_same = new.snapshot.hash == old.snapshot.hash
            && new.snapshot.file == old.snapshot.file
            && new.withheld == old.withheld;
        if is_same && !had_failed {
            return;
        }
        let announcement = match &new.withheld {
            Some(withheld) => withheld.to_string(),
            None => format!("reloaded the policy ({})", new.snapshot.hash),
        };
        self.selected.store(new.into());
        self.changes.send_replace(());
        tracing::info!("{announcement}");
    }

    pub(super) fn report(&self, error: ReloadError) {
        let before = self.last_failure.locked().replace(error.clone());
        if before.as_ref() != Some(&error) {
            tracing::warn!("{error}");
        }
    }

    /// Every path whose change can change the policy.
    pub(super) fn inputs(&self) -> Vec<PathBuf> {
        let files = self.sources.candidates();
        let records = files.iter().flat_map(|file| TrustRecord::locations(file));
        let mut places = Vec::new();
        let of_others = files
            .iter()
            .flat_map(|file| shared::wanted_by(file))
            .chain(shared::owners_files());
        for path in files.iter().cloned().chain(records).chain(of_others) {
            places.extend(fs::trace(&path).places().cloned());
        }
        places
    }
}
