//! Finds out which fence this host can give, and makes cells with it.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use tokio::sync::OnceCell;

use super::network::{Loopback, Loopbacks};
use super::view::View;
use super::wire::{Line, NetworkSetup, Order, Reply, Setup};
use super::{Level, Nursery, Profile, Resources, os};
use crate::config::{Mode, defaults};
use crate::sync::Lock;
use crate::text::cause;

pub const NAMESPACE_FIXES: &str = "`shellfence doctor` shows how to get user namespaces on this host";

#[derive(Debug)]
pub struct Cell {
    pub line: Line,
    pub view: Arc<View>,
    pub loopback: Option<Arc<Loopback>>,
    pub cgroup: Option<os::Cgroup>,
    /// The cgroup's counts when the last command ended.
    pub hits: [u64; 2],
    pub idle_since: Instant,
    pid: i32,
    family: Arc<Family>,
}

impl Cell {
    /// Returns once the cell and everything that it started are gone.
    pub async fn destroy(&self) {
        let _ = self.family.nursery.order(Order::Destroy(self.pid), &[]).await;
    }
}

/// A nursery, and what lives as long as it does.
#[derive(Debug)]
struct Family {
    nursery: Nursery,
    loopbacks: Loopbacks,
    cgroups: OnceCell<Option<os::Cgroups>>,
}

impl Family {
    fn new(nursery: Nursery) -> Arc<Self> {
        Arc::new(Self { nursery, loopbacks: Loopbacks::default(), cgroups: OnceCell::new() })
    }

    async fn cgroups(&self) -> Option<&os::Cgroups> {
        let find = async || {
            let cgroups = os::Cgroups::find(Some(self.nursery.pid()))?;
            for folder in cgroups.folders() {
                self.nursery.order(Order::RemoveAtExit(folder), &[]).await.ok()?;
            }
            Some(cgroups)
        };
        self.cgroups.get_or_init(find).await.as_ref()
    }
}

/// A cell that still sees the host's files.
pub struct Newborn {
    pid: i32,
    line: Line,
    family: Arc<Family>,
    loopback: Option<Arc<Loopback>>,
    cgroup: Option<os::Cgroup>,
}

pub enum Setback {
    /// Something has changed, and another try may work.
    Retry(String),
    Fatal(String),
}

impl Setback {
    pub fn stale() -> Self {
        Self::Retry("the files to hide or protect keep changing".into())
    }
}

impl From<std::io::Error> for Setback {
    fn from(error: std::io::Error) -> Self {
        match crate::paths::lacks_descriptors(&error) {
            true => Self::Fatal("the server has run out of file descriptors; raise `ulimit -n`".into()),
            false => Self::Retry(cause(&error)),
        }
    }
}

#[derive(Debug, Default)]
pub struct Cells {
    pub landlock_abi: u32,
    /// The one without namespaces, then the one with them.
    families: Mutex<[Option<Arc<Family>>; 2]>,
    namespaces_work: AtomicBool,
    namespace_fault: OnceLock<String>,
    scratch: OnceCell<PathBuf>,
}

impl Cells {
    pub fn new(with_namespaces: Option<Nursery>) -> Self {
        let family = with_namespaces.map(Family::new);
        Self { landlock_abi: os::landlock_abi(), families: [None, family].into(), ..Self::default() }
    }

    pub fn namespace_fault(&self) -> Option<&str> {
        self.namespace_fault.get().map(String::as_str)
    }

    /// Namespaces are taken to work until a whole set-up has failed, since hosts refuse them at different steps.
    pub fn level(&self, mode: Mode) -> Result<Level, String> {
        match (mode, self.namespace_fault()) {
            (Mode::Off, _) => Ok(Level::Off),
            (_, None) => Ok(Level::Namespaces),
            (_, Some(fault)) if self.landlock_abi == 0 => Err(format!(
                "this host has neither user namespaces ({fault}) nor Landlock. \
                 MCP_SHELL_SANDBOX=off runs commands without a sandbox"
            )),
            (Mode::Outer, _) => Ok(Level::Outer),
            (Mode::Enforce, _) => Ok(Level::Landlock),
        }
    }

    fn failed(&self, level: Level, why: String) -> Setback {
        if level != Level::Namespaces || self.namespaces_work.load(Ordering::Relaxed) {
            return Setback::Fatal(why);
        }
        if self.namespace_fault.set(why.clone()).is_ok() {
            tracing::warn!("no user namespaces here ({why}), so the sandbox uses Landlock alone; {NAMESPACE_FIXES}");
        }
        // Each time, since a call that raced the first failure has started another nursery.
        self.families.locked()[1] = None;
        Setback::Retry(why)
    }

    fn family(&self, level: Level) -> std::io::Result<Arc<Family>> {
        let with_namespaces = level == Level::Namespaces;
        let slot = &mut self.families.locked()[usize::from(with_namespaces)];
        if let Some(family) = slot.as_ref().filter(|family| !family.nursery.has_ended()) {
            return Ok(family.clone());
        }
        Ok(slot.insert(Family::new(Nursery::start(with_namespaces)?)).clone())
    }

    /// Stands in for the private `/tmp` where there are no mounts.
    pub async fn scratch(&self, level: Level) -> Result<Option<&PathBuf>, Setback> {
        if !level.is_landlock_only() {
            return Ok(None);
        }
        let create = async || -> std::io::Result<_> {
            let folder = std::env::temp_dir().canonicalize()?.join(format!("shellfence-{}", crate::text::random_id()));
            self.family(level)?.nursery.order(Order::RemoveAtExit(folder.clone()), &[]).await?;
            crate::paths::create_private_dir(&folder).map(|()| folder)
        };
        Ok(Some(self.scratch.get_or_try_init(create).await?))
    }

    /// Starts a cell, and gives it the part of the fence that needs no view.
    pub async fn fork(&self, level: Level, profile: &Profile) -> Result<Newborn, Setback> {
        let family = self.family(level)?;
        let (cgroups, limits) = Self::limits(&family, level, profile.resources).await?;
        let rlimits = if cgroups.is_some() { Resources::default() } else { limits };
        let has_own_network = level == Level::Namespaces && !profile.has_host_network();
        let slot = has_own_network.then(|| family.loopbacks.slot(&profile.network));
        // Held until the namespace exists, so that two cells do not each make one.
        let mut making = match &slot {
            Some(slot) => Some(slot.lock().await),
            None => None,
        };
        let mut loopback = making.as_deref().cloned().flatten();
        making.take_if(|_| loopback.is_some());
        let network = match (&loopback, &making) {
            (Some(_), _) => NetworkSetup::Join,
            (_, Some(_)) => NetworkSetup::Create(Loopback::addresses(&profile.network)),
            _ if level == Level::Off || profile.has_host_network() => NetworkSetup::Host,
            _ if profile.network.is_empty() && profile.listen.is_empty() => NetworkSetup::Closed,
            _ => {
                let fixes = format!("{NAMESPACE_FIXES}; or grant \"host\", which lifts the network fence");
                return Err(Setback::Fatal(format!("`sandbox.network` and `listen` need user namespaces. {fixes}")));
            }
        };
        let setup = Setup { level, network, rlimits, landlock_abi: self.landlock_abi };
        let (ours, theirs) = UnixStream::pair()?;
        let mut line = Line::new(ours)?;
        // Sent ahead, so that the cell need not wait for the server to hear of it.
        line.send(&setup, loopback.as_ref().map(|loopback| loopback.namespace.as_fd()).as_slice()).await?;
        let pid = family.nursery.fork(theirs).await?.map_err(|why| self.failed(level, why))?;
        let cgroup = cgroups.map(|cgroups| cgroups.enclose(pid, limits)).transpose();
        let cgroup = cgroup.map_err(|error| Setback::Fatal(format!("setting up a cgroup: {error}")))?;
        self.confirm(level, &mut line).await?;
        if let Some(slot) = &mut making {
            loopback = Some(slot.insert(Loopback::start(&profile.network, line.take_descriptors())?).clone());
        }
        Ok(Newborn { pid, line, family, loopback, cgroup })
    }

    pub async fn fence(&self, newborn: Newborn, view: Arc<View>) -> Result<Cell, Setback> {
        let Newborn { pid, mut line, family, loopback, cgroup } = newborn;
        line.send(&view.layout, &[]).await?;
        self.confirm(view.level, &mut line).await?;
        self.namespaces_work.fetch_or(view.level == Level::Namespaces, Ordering::Relaxed);
        Ok(Cell { line, view, loopback, cgroup, hits: [0; 2], idle_since: Instant::now(), pid, family })
    }

    async fn confirm(&self, level: Level, line: &mut Line) -> Result<(), Setback> {
        match line.receive().await? {
            Reply::Done => Ok(()),
            Reply::Failed(why) => Err(self.failed(level, why)),
            _ => Err(Setback::stale()),
        }
    }

    /// The limits for a cell, and the cgroups to enforce them if the policy sets one and they are to be had.
    async fn limits(
        family: &Family,
        level: Level,
        wanted: Resources,
    ) -> Result<(Option<&os::Cgroups>, Resources), Setback> {
        let counts_alone = level == Level::Namespaces && os::counts_processes_by_namespace();
        let processes = wanted.processes.or(counts_alone.then_some(defaults::PROCESSES));
        if wanted != Resources::default() {
            if let Some(cgroups) = family.cgroups().await {
                return Ok((Some(cgroups), Resources { processes: processes.or(Some(defaults::PROCESSES)), ..wanted }));
            }
            if wanted.processes.is_some() && rustix::process::getuid().is_root() {
                let fixes = "run the server as an ordinary user or in a delegated cgroup, or remove the limit";
                return Err(Setback::Fatal(format!("`limits.processes` cannot bind root without a cgroup; {fixes}")));
            }
        }
        Ok((None, Resources { processes, ..wanted }))
    }

    pub fn uses_cgroups(&self) -> bool {
        self.families.locked().iter().flatten().any(|family| family.cgroups.get().is_some_and(Option::is_some))
    }

    pub fn drop_unused_loopbacks(&self) {
        self.families.locked().iter().flatten().for_each(|family| family.loopbacks.drop_unused());
    }

    pub fn close(&self) {
        self.families.locked().iter().flatten().for_each(|family| family.nursery.close());
    }
}
