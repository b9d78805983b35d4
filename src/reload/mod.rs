//! The policy in force, and how it is replaced.

mod custody;
mod watcher;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use tokio::sync::watch;

use self::custody::Custody;
use crate::config::trust::Record;
use crate::config::{ConfigError, Sources, Untrusted};
use crate::paths::Trace;
use crate::policy::Snapshot;
use crate::sync::Lock;

#[derive(Debug)]
pub struct LivePolicy {
    sources: Sources,
    current: ArcSwap<Snapshot>,
    /// Why the file on disk is not the policy in force.
    fault: Mutex<Option<String>>,
    custody: Custody,
    changes: watch::Sender<()>,
}

impl LivePolicy {
    pub fn load(sources: Sources) -> Result<Arc<Self>, ConfigError> {
        let snapshot = Snapshot::compile(sources.load(Untrusted::Withhold)?, &sources)?;
        snapshot.withheld.iter().for_each(|why| tracing::warn!("{why}"));
        let custody = Custody::new(&sources);
        Ok(Arc::new(Self {
            sources,
            current: Arc::new(snapshot).into(),
            fault: None.into(),
            custody,
            changes: watch::Sender::new(()),
        }))
    }

    pub fn current(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn fault(&self) -> Option<String> {
        self.fault.locked().clone()
    }

    /// Builds a snapshot from the disk as it is now, without putting it in force.
    fn read(&self) -> Result<Snapshot, ConfigError> {
        loop {
            let holds_before = self.custody.holds();
            let loaded = match self.sources.file()? {
                Some(file) => self.sources.load_recorded(&self.custody.record_of(&file)?, Untrusted::Withhold),
                None => self.sources.load_text(None),
            };
            // Only a look after the read can show that no command had a hand in what was read.
            self.review_custody();
            if self.custody.holds() != holds_before {
                continue;
            }
            let loaded = loaded?;
            return match &self.current().file {
                Some((file, _)) if loaded.file.is_none() && !file.exists() => {
                    Err(ConfigError::new(file.display(), "the file is gone"))
                }
                _ => Snapshot::compile(loaded, &self.sources),
            };
        }
    }

    fn apply(&self, read: Result<Snapshot, ConfigError>) {
        let snapshot = match read {
            Ok(snapshot) => snapshot,
            Err(error) => {
                return self.report(format!("The policy was not reloaded, and the last good one stays. {error}"));
            }
        };
        let (current, was_faulty) = (self.current(), self.fault.locked().take().is_some());
        let is_same =
            (&snapshot.hash, &snapshot.file, &snapshot.withheld) == (&current.hash, &current.file, &current.withheld);
        if is_same && !was_faulty {
            return;
        }
        let announcement =
            snapshot.withheld.clone().unwrap_or_else(|| format!("reloaded the policy ({})", snapshot.hash));
        self.current.store(snapshot.into());
        self.changes.send_replace(());
        tracing::info!("{announcement}");
    }

    fn report(&self, fault: String) {
        if self.fault.locked().replace(fault.clone()).as_ref() != Some(&fault) {
            tracing::warn!("{fault}");
        }
    }

    /// Every path whose change can change the policy.
    fn inputs(&self) -> Vec<PathBuf> {
        let files = self.sources.candidates();
        let records = files.iter().filter_map(|file| Record::location(file));
        let places = |path: PathBuf| Trace::of(&path).places().cloned().collect::<Vec<_>>();
        files.iter().cloned().chain(records).flat_map(places).collect()
    }
}
