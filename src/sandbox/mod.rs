//! Confines commands.
//!
//! A cell is a helper process that puts up one fence once, and then serves one request after
//! another from inside it. Calls run through `Sandbox`, and what travels to a cell is private.

mod broker;
mod confined;
mod environment;
mod error;
mod factory;
#[cfg_attr(not(target_os = "linux"), path = "no_fence.rs")]
mod fence;
mod helper;
mod inquiries;
mod keeping;
mod loopback;
mod nursery;
mod oversight;
mod pool;
mod ports;
mod process;
mod requests;
mod secret_watch;
mod wire;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;

pub use self::broker::run_broker_client;
pub use self::error::{CellError, NoSupervisor, SandboxError};
use self::factory::CellFactory;
pub use self::fence::landlock_abi;
pub use self::helper::{HELPER_ARGUMENT, replacing, run_helper};
pub use self::nursery::Nursery;
pub use self::oversight::Oversight;
use self::pool::{CellPool, SharedScan};
use self::ports::PublishedPorts;
pub use self::process::{FenceInfo, Incident, Process, ProcessLimit, StageResult, Stop};
pub use self::requests::Command;
pub use self::secret_watch::SecretWatch;
pub use self::wire::{
    ExitStatus, GlobError, OpenError, OpenFor, Opening, OsError, SetupError, SupervisorError,
    decodes_reply,
};
use crate::model::{Level, Mode, Profile};
use crate::proxy::Observer;
use crate::sys::sync::Lock;
use crate::workspace::secrets::Secrets;
use crate::workspace::{MaskSpec, Scan, ScanSpec, ViewError};

/// A cell that has been idle for this long is retired.
const IDLE_LIMIT: Duration = Duration::from_secs(10);
/// Globs are expanded before a call is admitted, so `limits.concurrency` does not bound them.
const MAX_GLOBS_AT_ONCE: usize = 4;

pub const NAMESPACE_ADVICE: &str =
    "`shellfence doctor` shows how to get user namespaces on this host";

#[derive(Debug)]
pub struct Sandbox {
    factory: CellFactory,
    pools: Mutex<HashMap<Arc<Profile>, Arc<CellPool>>>,
    /// They outlive a reload, so that it does not cost a walk of the workspace.
    scans: Mutex<HashMap<ScanSpec, SharedScan>>,
    secrets: Arc<Secrets>,
    calls: Mutex<Weak<oversight::CallsUnderWay>>,
    ports: PublishedPorts,
    glob_turns: Semaphore,
}

impl Sandbox {
    /// `nursery` is one with namespaces that was started early.
    pub fn new(nursery: Option<Nursery>, observer: Observer) -> Arc<Self> {
        let sandbox = Arc::new(Self {
            factory: CellFactory::new(nursery, observer),
            pools: Mutex::default(),
            scans: Mutex::default(),
            secrets: Arc::default(),
            calls: Mutex::default(),
            ports: PublishedPorts::default(),
            glob_turns: Semaphore::new(MAX_GLOBS_AT_ONCE),
        });
        tokio::spawn(retire_idle_cells(Arc::downgrade(&sandbox)));
        sandbox
    }

    /// `None` if calls are refused.
    pub fn level(&self, profile: &Profile) -> Option<Level> {
        self.factory.level(profile).ok()
    }

    pub fn supervisor_fault(&self, profile: &Profile) -> Option<NoSupervisor> {
        self.factory.supervisor_fault(profile)
    }

    /// Until a cell has tried to start one, `supervisor_fault` assumes that it will work.
    pub fn has_tried_supervisor(&self) -> bool {
        self.factory.has_tried_supervisor()
    }

    /// Why this host has no user namespaces, once that is known.
    pub fn namespace_fault(&self) -> Option<&SetupError> {
        self.factory.namespace_fault()
    }

    pub fn uses_cgroups(&self) -> bool {
        self.factory.uses_cgroups()
    }

    /// Retires every cell, each busy one when its command ends.
    pub fn reset(&self, listen_ports: &[u16]) {
        self.pools
            .locked()
            .drain()
            .for_each(|(_, pool)| pool.clear());
        self.ports.keep_only(listen_ports);
        self.factory.drop_unused_loopbacks();
    }

    /// Returns once every command is gone.
    pub fn close(&self) {
        self.factory.close();
    }

    fn pool(&self, profile: &Arc<Profile>) -> Result<Arc<CellPool>, ViewError> {
        let mut pools = self.pools.locked();
        if let Some(pool) = pools.get(profile) {
            return Ok(pool.clone());
        }
        let masks = MaskSpec::of(profile)?;
        let scan = (profile.mode != Mode::Off)
            .then(|| self.scan(&masks.scan))
            .transpose()?;
        let pool = Arc::new(CellPool::new(profile.clone(), masks, scan));
        pools.insert(profile.clone(), pool.clone());
        Ok(pool)
    }

    fn scan(&self, spec: &ScanSpec) -> Result<SharedScan, ViewError> {
        let mut scans = self.scans.locked();
        if let Some(scan) = scans.get(spec) {
            return Ok(scan.clone());
        }
        let scan = SharedScan::new(Scan::new(spec.clone(), self.secrets.clone())?.into());
        scans.insert(spec.clone(), scan.clone());
        Ok(scan)
    }
}

async fn retire_idle_cells(sandbox: Weak<Sandbox>) {
    loop {
        tokio::time::sleep(IDLE_LIMIT / 2).await;
        let Some(sandbox) = sandbox.upgrade() else {
            return;
        };
        let pools = sandbox.pools.locked();
        // The last one used stays, so that a call after a pause is as quick as any.
        let latest = pools.values().filter_map(|pool| pool.last_used()).max();
        for pool in pools.values() {
            pool.retain_idle(|since| since.elapsed() < IDLE_LIMIT || Some(since) == latest);
        }
        sandbox
            .scans
            .locked()
            .retain(|_, scan| Arc::strong_count(scan) > 1);
    }
}
