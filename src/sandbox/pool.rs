//! Keeps cells ready for one profile, and never hands out one whose view is out of date.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::OwnedMutexGuard;

use super::factory::{Cell, CellFactory};
use super::oversight::Overseen;
use super::{CellError, FenceInfo};
use crate::model::{Level, Profile};
use crate::sys::sync::{Lock, blocking};
use crate::workspace::{
    self, HomeFolder, MaskSpec, Moment, Polling, Scan, ScanSpec, Staleness, View, ViewInputs,
};

const MAX_IDLE_CELLS: usize = 64;

pub type SharedScan = Arc<tokio::sync::Mutex<Scan>>;

#[derive(Debug)]
pub struct CellPool {
    pub profile: Arc<Profile>,
    masks: MaskSpec,
    pub scan: Option<SharedScan>,
    view: tokio::sync::Mutex<Option<Arc<View>>>,
    idle: Mutex<Vec<IdleCell>>,
}

#[derive(Debug)]
struct IdleCell {
    cell: Cell,
    view: Arc<View>,
    since: Instant,
}

struct CurrentView {
    view: Arc<View>,
    as_of: Moment,
}

/// A cell that is out of its pool. Dropping the lease ends the cell, and whatever runs there.
#[derive(Debug)]
pub struct Lease {
    pub cell: Cell,
    pub view: Arc<View>,
    pub pool: Arc<CellPool>,
    /// When the view was last known to be current.
    pub as_of: Moment,
    /// `None` for a request that can neither change nor show a file.
    pub(super) overseen: Option<Overseen>,
}

pub async fn catch_up(mut scan: OwnedMutexGuard<Scan>, polling: Polling) -> OwnedMutexGuard<Scan> {
    match scan.poll(polling) {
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
    scan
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

    pub fn scan_spec(&self) -> &ScanSpec {
        &self.masks.scan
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

    pub async fn current_scan(&self, polling: Polling) -> Option<OwnedMutexGuard<Scan>> {
        Some(catch_up(self.scan.clone()?.lock_owned().await, polling).await)
    }

    /// Safe to cancel.
    pub async fn lease(self: &Arc<Self>, factory: &CellFactory) -> Result<Lease, CellError> {
        let level = factory.level(&self.profile)?;
        match self.lease_at(level, factory).await {
            Ok((cell, CurrentView { view, as_of })) => Ok(Lease {
                as_of,
                cell,
                view,
                pool: self.clone(),
                overseen: None,
            }),
            Err(error) => Err(factory.diagnose(level, error).await),
        }
    }

    async fn lease_at(
        self: &Arc<Self>,
        level: Level,
        factory: &CellFactory,
    ) -> Result<(Cell, CurrentView), CellError> {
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
                .fence(unfenced, &view.view)
                .await
                .inspect_err(|_| *slot = None)?;
            return Ok((cell, view));
        }
        let view = self.current_view(level, factory, &mut slot).await?;
        drop(slot);
        if let Some(cell) = self.take_idle(&view.view) {
            return Ok((cell, view));
        }
        let unfenced = factory.fork(level, &self.profile).await?;
        match factory.fence(unfenced, &view.view).await {
            Ok(cell) => Ok((cell, view)),
            Err(error) => {
                self.forget_view(&view.view).await;
                Err(error)
            }
        }
    }

    fn take_idle(&self, view: &Arc<View>) -> Option<Cell> {
        let mut idle = self.idle.locked();
        idle.retain(|idle| Arc::ptr_eq(&idle.view, view));
        Some(idle.pop()?.cell)
    }

    /// Sets up the commands' home. It does so in full for a download, which needs the owner's
    /// registries, and without mounts, where the links differ from one server to the next.
    fn furnish_home(&self, view: &View) -> Result<(), CellError> {
        let is_thorough = !self.profile.registries.is_empty() || view.level != Level::Namespaces;
        let furnish = |home: &HomeFolder| {
            home.furnish(is_thorough)
                .map_err(|error| CellError::Home(home.source.clone(), error))
        };
        view.home.iter().try_for_each(furnish)
    }

    async fn current_view(
        self: &Arc<Self>,
        level: Level,
        factory: &CellFactory,
        slot: &mut Option<Arc<View>>,
    ) -> Result<CurrentView, CellError> {
        let is_supervised = factory.supervisor_fault(&self.profile).is_none();
        let polling = if is_supervised {
            Polling::InTurns
        } else {
            Polling::All
        };
        let mut scan = if level.masks_workspace() {
            self.current_scan(polling).await
        } else {
            None
        };
        let as_of = scan.as_ref().map_or(0, |scan| scan.saves.now);
        if let Some(view) = slot.as_ref().filter(|view| {
            view.is_supervised == is_supervised && view.is_current(level, scan.as_deref())
        }) {
            let view = view.clone();
            self.furnish_home(&view)?;
            return Ok(CurrentView { view, as_of });
        }
        let pool = self.clone();
        let scratch = factory.scratch(level)?;
        let landlock_abi = factory.landlock_abi;
        let make_view = move || {
            workspace::create_missing_folders(&pool.profile)?;
            let egress = &pool.profile.network;
            let is_intercepted = !egress.credentials.is_empty()
                && level == Level::Namespaces
                && !pool.profile.has_host_network();
            let authority = is_intercepted
                .then(crate::proxy::authority_certificate)
                .transpose()?;
            let inputs = ViewInputs {
                authority: authority.as_deref(),
                level,
                is_supervised,
                masks: &pool.masks,
                scan: scan.as_deref(),
                scratch: scratch.as_ref(),
                landlock_abi,
            };
            let view = View::new(&pool.profile, &inputs)?;
            // With mounts, each cell makes its own. A file's name stands for its content.
            let files = view.layout.files.iter().filter(|_| scratch.is_some());
            for (path, content) in files.filter(|(path, _)| !path.exists()) {
                crate::sys::fs::replace(path, content)?;
                std::fs::set_permissions(path, crate::sys::fs::mode_for(content))?;
            }
            pool.furnish_home(&view)?;
            if let Some(scan) = &mut scan {
                view.folders_of_named_secrets()
                    .for_each(|folder| scan.saves.observe(&folder));
            }
            Ok::<_, CellError>(view)
        };
        let view = slot.insert(blocking(make_view).await?.into()).clone();
        Ok(CurrentView { view, as_of })
    }
}
