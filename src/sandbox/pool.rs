//! Keeps cells ready for one profile, and never hands out one whose view is out of date.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::OwnedMutexGuard;

use super::factory::{Cell, CellFactory};
use super::{CellError, FenceInfo};
use crate::changes::{Recording, Scope};
use crate::model::{Level, Profile};
use crate::sys::sync::{Lock, blocking};
use crate::workspace::{self, MaskSpec, Scan, Staleness, View, ViewInputs};

const MAX_IDLE_CELLS: usize = 64;

pub type SharedScan = Arc<tokio::sync::Mutex<Scan>>;

#[derive(Debug)]
pub struct CellPool {
    pub profile: Arc<Profile>,
    masks: MaskSpec,
    scan: Option<SharedScan>,
    view: tokio::sync::Mutex<Option<Arc<View>>>,
    idle: Mutex<Vec<IdleCell>>,
}

#[derive(Debug)]
struct IdleCell {
    cell: Cell,
    view: Arc<View>,
    since: Instant,
}

/// A cell that is out of its pool. Dropping the lease ends the cell, and whatever runs there.
#[derive(Debug)]
pub struct Lease {
    pub cell: Cell,
    pub view: Arc<View>,
    pub pool: Arc<CellPool>,
    /// Where the request's changes go, if it may make any.
    pub recording: Option<Arc<Recording>>,
}

impl Lease {
    pub fn fence_info(&self) -> FenceInfo {
        FenceInfo {
            profile: self.pool.profile.clone(),
            view: self.view.clone(),
            process_limit: self.cell.process_limit,
        }
    }

    /// Gives the cell back, after a request that is complete.
    pub fn release(self) {
        let Self {
            mut cell,
            view,
            pool,
            ..
        } = self;
        cell.is_busy = false;
        let mut idle = pool.idle.locked();
        if idle.len() < MAX_IDLE_CELLS {
            idle.push(IdleCell {
                cell,
                view,
                since: Instant::now(),
            });
        }
    }
}

impl CellPool {
    pub fn new(profile: Arc<Profile>, masks: MaskSpec, scan: Option<SharedScan>) -> Self {
        Self {
            profile,
            masks,
            scan,
            view: None.into(),
            idle: Mutex::default(),
        }
    }

    pub fn scope(&self) -> Scope {
        let scan = &self.masks.scan;
        Scope {
            workspace: scan.workspace.clone(),
            outside_git_dir: scan.outside_git_dir.clone(),
        }
    }

    pub fn clear(&self) {
        self.idle.locked().clear();
    }

    pub fn last_used(&self) -> Option<Instant> {
        Some(self.idle.locked().last()?.since)
    }

    /// `keep` is given the time since when a cell has been idle.
    pub fn retain_idle(&self, keep: impl Fn(Instant) -> bool) {
        self.idle.locked().retain(|idle| keep(idle.since));
    }

    pub async fn forget_view(&self, stale: &Arc<View>) {
        self.view
            .lock()
            .await
            .take_if(|view| Arc::ptr_eq(view, stale));
    }

    pub async fn current_scan(&self) -> Option<OwnedMutexGuard<Scan>> {
        let mut scan = self.scan.clone()?.lock_owned().await;
        match scan.poll() {
            Staleness::None => {}
            Staleness::Small => scan.catch_up(),
            Staleness::Large => {
                let catch_up = move || {
                    scan.catch_up();
                    scan
                };
                scan = blocking(catch_up).await;
            }
        }
        Some(scan)
    }

    /// Safe to cancel.
    pub async fn lease(self: &Arc<Self>, factory: &CellFactory) -> Result<Lease, CellError> {
        let level = factory.level(&self.profile)?;
        match self.lease_at(level, factory).await {
            Ok((cell, view)) => Ok(Lease {
                cell,
                view,
                pool: self.clone(),
                recording: None,
            }),
            Err(error) => Err(factory.diagnose(level, error).await),
        }
    }

    async fn lease_at(
        self: &Arc<Self>,
        level: Level,
        factory: &CellFactory,
    ) -> Result<(Cell, Arc<View>), CellError> {
        let mut slot = self.view.lock().await;
        if slot.is_none() {
            // The first walk of the workspace overlaps with the rest. The lock stays held, so that
            // a call that arrives during the warm-up takes this cell.
            let (unfenced, view) = tokio::join!(
                factory.fork(level, &self.profile),
                self.current_view(level, factory, &mut slot)
            );
            let unfenced = unfenced?;
            let view = view?;
            let cell = factory
                .fence(unfenced, &view)
                .await
                .inspect_err(|_| *slot = None)?;
            return Ok((cell, view));
        }
        let view = self.current_view(level, factory, &mut slot).await?;
        drop(slot);
        if let Some(cell) = self.take_idle(&view) {
            return Ok((cell, view));
        }
        let unfenced = factory.fork(level, &self.profile).await?;
        match factory.fence(unfenced, &view).await {
            Ok(cell) => Ok((cell, view)),
            Err(error) => {
                self.forget_view(&view).await;
                Err(error)
            }
        }
    }

    fn take_idle(&self, view: &Arc<View>) -> Option<Cell> {
        let mut idle = self.idle.locked();
        idle.retain(|idle| Arc::ptr_eq(&idle.view, view));
        Some(idle.pop()?.cell)
    }

    async fn current_view(
        self: &Arc<Self>,
        level: Level,
        factory: &CellFactory,
        slot: &mut Option<Arc<View>>,
    ) -> Result<Arc<View>, CellError> {
        let scan = if level.masks_workspace() {
            self.current_scan().await
        } else {
            None
        };
        let is_supervised = factory.supervisor_fault(&self.profile).is_none();
        if let Some(view) = slot.as_ref().filter(|view| {
            view.is_supervised == is_supervised && view.is_current(level, scan.as_deref())
        }) {
            return Ok(view.clone());
        }
        let pool = self.clone();
        let scratch = factory.scratch(level)?;
        let landlock_abi = factory.landlock_abi;
        let make_view = move || {
            workspace::create_missing_folders(&pool.profile)?;
            let inputs = ViewInputs {
                level,
                is_supervised,
                masks: &pool.masks,
                scan: scan.as_deref(),
                scratch: scratch.as_deref(),
                landlock_abi,
            };
            View::new(&pool.profile, &inputs)
        };
        Ok(slot.insert(blocking(make_view).await?.into()).clone())
    }
}
