//! One use of a cell.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::cells::Cell;
use super::hints::Witness;
use super::pool::Site;
use super::view::View;
use super::wire::{Exit, Reply, Request};

/// A cell answers a stop within its own grace. One that does not is destroyed.
const STOP_LIMIT: Duration = Duration::from_secs(1);
const GIT_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Dropping a lease ends its cell, and whatever runs there.
#[derive(Debug)]
pub struct Lease {
    site: Arc<Site>,
    cell: Cell,
    since: Instant,
}

#[derive(Debug)]
pub struct Ended {
    /// `None` if the cell itself was lost.
    pub exit: Option<Exit>,
    pub notes: Vec<String>,
    pub witness: Witness,
}

impl Lease {
    pub(super) fn new(site: Arc<Site>, cell: Cell) -> Self {
        Self { site, cell, since: Instant::now() }
    }

    pub fn witness(&self) -> Witness {
        Witness {
            profile: self.site.profile.clone(),
            view: self.cell.view.clone(),
            has_cgroup: self.cell.cgroup.is_some(),
        }
    }

    /// Gives the cell back after a request that is complete. Returns the descriptor that came with the reply.
    pub fn release(mut self) -> Option<OwnedFd> {
        let descriptor = self.cell.line.take_descriptors().pop();
        self.site.put_back(self.cell);
        descriptor
    }

    /// Waits until the command, and every process that it started, is gone.
    pub async fn wait(mut self, stop: &CancellationToken) -> Ended {
        let (view, mut notes) = (self.cell.view.clone(), Vec::new());
        let can_plant = view.level.masks_workspace() && self.site.profile.workspace_writable;
        let line = &mut self.cell.line;
        let early_reply = tokio::select! {
            biased;
            reply = line.receive() => Some(reply),
            () = stop.cancelled() => None,
            () = until_git_is_exposed(&self.site, &view), if can_plant => {
                notes.push("The command was stopped, since git's config or hooks changed where it could write them.".into());
                None
            }
        };
        let reply = match early_reply {
            Some(reply) => reply.ok(),
            None => {
                let _ = line.send(&Request::Stop, &[]).await;
                tokio::time::timeout(STOP_LIMIT, line.receive()).await.ok().and_then(Result::ok)
            }
        };
        let (exit, is_clean) = match reply {
            Some(Reply::Exited { exit, leftovers }) => (Some(exit), !leftovers),
            _ => (None, false),
        };
        notes.extend(self.limit_notes());
        if !is_clean {
            self.cell.destroy().await;
        }
        notes.extend(self.cell.loopback.iter().filter_map(|loopback| loopback.refusals_since(self.since)));
        if can_plant && let Some(survey) = self.site.current_survey().await {
            notes.extend(self.cell.view.settle(&survey));
        }
        let witness = self.witness();
        if is_clean {
            self.site.put_back(self.cell);
        }
        Ended { exit, notes, witness }
    }

    fn limit_notes(&mut self) -> Vec<String> {
        let Some(hits) = self.cell.cgroup.as_ref().map(|cgroup| cgroup.hits()) else { return Vec::new() };
        let before = std::mem::replace(&mut self.cell.hits, hits);
        let witness = self.witness();
        let memory = (hits[0] > before[0]).then(|| format!("A process was killed at {}.", witness.memory_limit()));
        let processes =
            (hits[1] > before[1]).then(|| format!("A new process was refused at {}.", witness.process_limit()));
        memory.into_iter().chain(processes).collect()
    }
}

/// A job may run for hours, and the owner does not wait for its end to run git.
async fn until_git_is_exposed(site: &Site, view: &View) {
    loop {
        tokio::time::sleep(GIT_CHECK_INTERVAL).await;
        if site.current_survey().await.is_some_and(|survey| view.is_git_exposed(&survey)) {
            return;
        }
    }
}
