//! Finds out which fence this host can give, and makes cells with it.

use std::io;

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::OnceCell;

use super::loopback::{Loopback, Loopbacks};
use super::wire::{CellId, Setup};
use super::{CellError, NAMESPACE_ADVICE, NoSupervisor, Nursery, ProcessLimit, SetupError, fence};
use crate::model::{DEFAULT_PROCESSES, Level, Mode, Profile, Resources};
use crate::proxy::Observer;
use crate::sys::cgroup::{Cgroup, LimitEvents};
use crate::sys::channel::{AsyncChannel, Sender};
use crate::sys::sync::{Lock, blocking};
use crate::sys::{self, user};
use crate::workspace::{Access, Grant, Layout, Scratch, View};

/// Shortages that pass, and say nothing about what the host allows.
const PASSING_ERRORS: [i32; 5] = [
    libc::EAGAIN,
    libc::ENOMEM,
    libc::EMFILE,
    libc::ENFILE,
    libc::EINTR,
];

/// The server's handle on a cell. An idle cell ends by itself when this is dropped.
#[derive(Debug)]
pub struct Cell {
    pub channel: AsyncChannel,
    pub loopback: Option<Arc<Loopback>>,
    pub cgroup: Option<Cgroup>,
    /// The cgroup's counts when the last command ended.
    pub events: LimitEvents,
    pub process_limit: ProcessLimit,
    /// It is at work on a request, and may not notice that its socket has closed.
    pub is_busy: bool,
    id: CellId,
    parent: Arc<CellParent>,
}

/// Reaches a cell while another task waits for its reply.
#[derive(Debug)]
pub struct CellLink {
    pub sender: Sender,
    parent: Arc<CellParent>,
}

impl CellLink {
    pub fn nursery(&self) -> &Nursery {
        &self.parent.nursery
    }
}

impl Cell {
    pub fn link(&self) -> CellLink {
        CellLink {
            sender: self.channel.sender(),
            parent: self.parent.clone(),
        }
    }

    /// Returns once the cell and everything that it started are gone.
    pub async fn destroy(&mut self) {
        self.is_busy = false;
        self.parent.nursery.destroy(self.id).await;
    }

    /// The nursery removes `folder` once all of this server's commands are gone.
    pub fn remove_at_exit(&self, folder: PathBuf) {
        // It fails only if the nursery is gone, and this cell with it.
        let _ = self.parent.nursery.remove_at_exit(folder);
    }

    async fn await_setup(&mut self) -> Result<(), CellError> {
        Ok(self.channel.receive::<Result<(), SetupError>>().await??)
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        if self.is_busy {
            drop(self.parent.nursery.destroy(self.id));
        }
    }
}

/// A cell that still sees the host's files.
pub struct UnfencedCell(Cell);

/// A nursery, and what lives as long as it does.
#[derive(Debug)]
struct CellParent {
    nursery: Nursery,
    loopbacks: Loopbacks,
    own_cgroup: OwnCgroup,
    cgroup: OnceLock<Option<Mutex<Cgroup>>>,
}

/// The server's, which is claimed once for all nurseries.
type OwnCgroup = Arc<OnceLock<Option<Cgroup>>>;

impl CellParent {
    fn new(nursery: Nursery, own_cgroup: &OwnCgroup) -> Arc<Self> {
        Arc::new(Self {
            nursery,
            own_cgroup: own_cgroup.clone(),
            loopbacks: Loopbacks::default(),
            cgroup: OnceLock::new(),
        })
    }

    /// The first call may be slow.
    fn cgroup(&self) -> Option<&Mutex<Cgroup>> {
        let create = |own: &Cgroup| -> io::Result<_> {
            let cgroup = own.create_branch()?;
            cgroup
                .folders()
                .try_for_each(|folder| self.nursery.remove_at_exit(folder.clone()))?;
            Ok(Mutex::new(cgroup))
        };
        let report = |error: &io::Error| {
            tracing::debug!("limits go by rlimits, as there is no cgroup: {error}")
        };
        let own = self
            .own_cgroup
            .get_or_init(|| Cgroup::claim_own().inspect_err(report).ok());
        self.cgroup
            .get_or_init(|| create(own.as_ref()?).inspect_err(report).ok())
            .as_ref()
    }

    /// The limits for a cell, and how its processes are counted.
    async fn limits(
        self: &Arc<Self>,
        level: Level,
        wanted: Resources,
    ) -> Result<(Resources, ProcessLimit), CellError> {
        let with_default = Resources {
            processes: wanted.processes.or(Some(DEFAULT_PROCESSES)),
            ..wanted
        };
        let parent = self.clone();
        if wanted != Resources::default() && blocking(move || parent.cgroup().is_some()).await {
            return Ok((with_default, ProcessLimit::Cgroup));
        }
        if wanted.processes.is_some() && user::is_root() {
            return Err(CellError::RootCannotBeLimited);
        }
        Ok(
            if level == Level::Namespaces && fence::counts_processes_by_namespace() {
                (with_default, ProcessLimit::OfSandbox)
            } else if wanted.processes.is_some() {
                (wanted, ProcessLimit::OfUser)
            } else {
                (wanted, ProcessLimit::None)
            },
        )
    }
}

#[derive(Debug)]
pub struct CellFactory {
    pub landlock_abi: u32,
    pub observer: Observer,
    plain: Mutex<Option<Arc<CellParent>>>,
    with_namespaces: Mutex<Option<Arc<CellParent>>>,
    /// Whether this host has user namespaces. They are taken to work until it is known.
    namespaces: OnceCell<Result<(), SetupError>>,
    supervisor_fault: OnceLock<NoSupervisor>,
    has_supervised: AtomicBool,
    scratch: Mutex<Option<Scratch>>,
    own_cgroup: OwnCgroup,
}

impl CellFactory {
    pub fn new(with_namespaces: Option<Nursery>, observer: Observer) -> Self {
        let own_cgroup = OwnCgroup::default();
        let with_namespaces = with_namespaces.map(|nursery| CellParent::new(nursery, &own_cgroup));
        let landlock_abi = fence::landlock_abi();
        Self {
            landlock_abi,
            supervisor_fault: fence::obstacle_to_supervisor(landlock_abi)
                .map(OnceLock::from)
                .unwrap_or_default(),
            has_supervised: AtomicBool::new(false),
            observer,
            plain: Mutex::default(),
            with_namespaces: with_namespaces.into(),
            own_cgroup,
            namespaces: OnceCell::new(),
            scratch: Mutex::default(),
        }
    }

    pub fn namespace_fault(&self) -> Option<&SetupError> {
        self.namespaces.get()?.as_ref().err()
    }

    /// A supervisor is taken to work until it is known not to.
    pub fn supervisor_fault(&self, profile: &Profile) -> Option<NoSupervisor> {
        let is_off = !profile.is_supervised();
        is_off
            .then_some(NoSupervisor::SwitchedOff)
            .or_else(|| self.supervisor_fault.get().cloned())
    }

    pub fn has_tried_supervisor(&self) -> bool {
        self.has_supervised.load(Ordering::Relaxed) || self.supervisor_fault.get().is_some()
    }

    pub fn level(&self, profile: &Profile) -> Result<Level, CellError> {
        match (profile.mode, self.namespace_fault()) {
            (Mode::Off, _) => Ok(Level::Off),
            (_, None) => Ok(Level::Namespaces),
            (_, Some(fault)) if self.landlock_abi == 0 => Err(CellError::NoFence(fault.clone())),
            (Mode::Outer, _) if self.supervisor_fault(profile).is_some() => Ok(Level::Outer),
            (Mode::Outer | Mode::Enforce, _) => Ok(Level::Landlock),
        }
    }

    /// Tells whose fault a failed set-up is. Only the host's lowers the fence, never a layout's.
    pub async fn diagnose(&self, level: Level, error: CellError) -> CellError {
        if let CellError::Setup(fault @ SetupError::NoSupervisor(cause)) = &error {
            self.supervisor_fault.get_or_init(|| match fault.errno() {
                Some(libc::EBUSY) => NoSupervisor::ListenerTaken,
                _ => NoSupervisor::CannotRead(cause.clone()),
            });
        }
        if level != Level::Namespaces
            || !matches!(error, CellError::Setup(SetupError::Failed { .. }))
        {
            return error;
        }
        let namespaces = self
            .namespaces
            .get_or_try_init(|| self.probe_namespaces())
            .await;
        if !matches!(namespaces, Ok(Ok(()))) {
            // A nursery that has failed once answers every order with that failure.
            self.with_namespaces.locked().take();
        }
        match namespaces {
            Ok(Err(fault)) => CellError::NoNamespaces(fault.clone()),
            Ok(Ok(())) | Err(_) => error,
        }
    }

    /// Sets up a whole cell with a fixed layout, since hosts refuse namespaces at different steps.
    /// The outer error means that nothing was learnt.
    async fn probe_namespaces(&self) -> Result<Result<(), SetupError>, CellError> {
        let grants = vec![Grant {
            path: "/etc".into(),
            access: Access::Read,
            is_optional: true,
        }];
        let view = View::fixed(
            Level::Namespaces,
            Layout {
                grants,
                ..Layout::default()
            },
        );
        let set_up = async {
            self.fence(
                self.fork(Level::Namespaces, &Profile::default()).await?,
                &view,
            )
            .await
        };
        match set_up.await {
            Ok(_cell) => Ok(Ok(())),
            Err(CellError::Setup(fault @ SetupError::Failed { .. }))
                if !fault
                    .errno()
                    .is_some_and(|errno| PASSING_ERRORS.contains(&errno)) =>
            {
                if self.landlock_abi > 0 {
                    tracing::warn!(
                        "no user namespaces here ({fault}), so the sandbox uses Landlock alone; \
                         {NAMESPACE_ADVICE}"
                    );
                }
                Ok(Err(fault))
            }
            Err(error) => Err(error),
        }
    }

    fn parent(&self, level: Level) -> io::Result<Arc<CellParent>> {
        let has_namespaces = level == Level::Namespaces;
        let mut slot = if has_namespaces {
            &self.with_namespaces
        } else {
            &self.plain
        }
        .locked();
        if let Some(parent) = slot.as_ref().filter(|parent| !parent.nursery.has_ended()) {
            return Ok(parent.clone());
        }
        let nursery = if has_namespaces {
            Nursery::with_namespaces()
        } else {
            Nursery::plain()
        }?;
        Ok(slot
            .insert(CellParent::new(nursery, &self.own_cgroup))
            .clone())
    }

    fn parents(&self) -> impl Iterator<Item = Arc<CellParent>> {
        [&self.plain, &self.with_namespaces]
            .into_iter()
            .filter_map(|slot| slot.locked().clone())
    }

    pub fn scratch(&self, level: Level) -> io::Result<Option<Scratch>> {
        if !level.is_landlock_only() {
            return Ok(None);
        }
        let mut slot = self.scratch.locked();
        if slot.is_none() {
            let folder = std::env::temp_dir()
                .canonicalize()?
                .join(format!("shellfence-{}", sys::random_id()));
            self.parent(level)?.nursery.remove_at_exit(folder.clone())?;
            let [writable, read_only] = ["tmp", "files"].map(|name| folder.join(name));
            sys::fs::create_private_dir(&writable)?;
            sys::fs::create_private_dir(&read_only)?;
            *slot = Some(Scratch {
                writable,
                read_only,
            });
        }
        Ok(slot.clone())
    }

    /// Starts a cell, and gives it the part of the fence that needs no view.
    pub async fn fork(&self, level: Level, profile: &Profile) -> Result<UnfencedCell, CellError> {
        let parent = self.parent(level)?;
        let (limits, process_limit) = parent.limits(level, profile.resources).await?;
        let has_cgroup = process_limit == ProcessLimit::Cgroup;
        let network = parent.loopbacks.network(level, profile).await?;
        let (network_setup, namespace) = network.setup(profile);
        let setup = Setup {
            level,
            network: network_setup,
            rlimits: if has_cgroup {
                Resources::default()
            } else {
                limits
            },
            landlock_abi: self.landlock_abi,
        };
        let (ours, theirs) = UnixStream::pair()?;
        let mut channel = AsyncChannel::new(ours)?;
        // Sent ahead, so that the cell need not wait for the server to hear of it.
        channel.send(&setup, namespace.as_slice()).await?;
        let (id, pid) = parent.nursery.fork(theirs).await?;
        let mut cell = Cell {
            channel,
            loopback: None,
            cgroup: None,
            events: LimitEvents::default(),
            process_limit,
            is_busy: false,
            id,
            parent: parent.clone(),
        };
        // Until it has answered, it may have failed and gone, and its process id with it.
        cell.await_setup().await?;
        if has_cgroup {
            let enclose = move || {
                parent
                    .cgroup()
                    .map(|root| root.locked().enclose(pid, limits))
                    .transpose()
            };
            cell.cgroup = blocking(enclose).await.map_err(CellError::Cgroup)?;
        }
        cell.loopback = network.finish(profile, cell.channel.take_descriptors(), &self.observer)?;
        Ok(UnfencedCell(cell))
    }

    pub async fn fence(
        &self,
        UnfencedCell(mut cell): UnfencedCell,
        view: &View,
    ) -> Result<Cell, CellError> {
        cell.channel.send(&view.layout, &[]).await?;
        cell.await_setup().await?;
        self.has_supervised
            .fetch_or(view.layout.supervision.is_some(), Ordering::Relaxed);
        if view.level == Level::Namespaces {
            // It is already set, or a probe is about to set it.
            let _ = self.namespaces.set(Ok(()));
        }
        tracing::debug!(
            "cell {} is ready: {:?}, {} grants, {} masks",
            cell.id,
            view.level,
            view.layout.grants.len(),
            view.layout.masks().count()
        );
        Ok(cell)
    }

    pub fn uses_cgroups(&self) -> bool {
        self.parents()
            .any(|parent| parent.cgroup.get().is_some_and(Option::is_some))
    }

    pub fn drop_unused_loopbacks(&self) {
        self.parents()
            .for_each(|parent| parent.loopbacks.drop_unused());
    }

    pub fn close(&self) {
        self.parents().for_each(|parent| parent.nursery.close());
    }
}
