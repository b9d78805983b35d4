//! A command that runs in a cell, and what became of it.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use tokio_util::sync::CancellationToken;

use super::ExitStatus;
use super::pool::{CellPool, Lease};
use super::wire::{CellReply, ExitReport, Request, SupervisorError};
use crate::model::{Level, Profile};
use crate::proxy::RefusedConnection;
use crate::sys::sync::{Lock, blocking, sleep_until};
use crate::workspace::{Layout, Polling, View};

/// A cell answers a stop within its own grace. One that does not is destroyed.
const STOP_LIMIT: Duration = Duration::from_secs(1);
/// A larger home is measured and trimmed after the reply.
const TRIM_WAIT: Duration = Duration::from_millis(250);
const GIT_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A cell is used again only while its commands have left under one part in this many of
/// `limits.memory` behind.
const RESIDUE_SHARE: u64 = 16;

/// When a call's commands must end: on request, or at a deadline.
#[derive(Debug)]
pub struct Stop {
    requested: CancellationToken,
    deadline: Mutex<Option<Instant>>,
}

impl Stop {
    /// Its owner must call `request` at the deadline, to end whatever is being set up.
    pub fn at(deadline: Option<Instant>) -> Self {
        Self {
            requested: CancellationToken::new(),
            deadline: deadline.into(),
        }
    }

    pub fn request(&self) {
        self.requested.cancel();
    }

    /// It reads the clock, since a timer may not have had its turn yet.
    pub fn is_due(&self) -> bool {
        self.requested.is_cancelled() || self.is_past_deadline()
    }

    pub fn is_past_deadline(&self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }

    pub async fn unless_due<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if self.is_due() {
            None
        } else {
            self.requested.run_until_cancelled(work).await
        }
    }

    /// The deadline may move meanwhile.
    pub async fn until_deadline(&self) {
        while !self.is_past_deadline() {
            let deadline = *self.deadline.locked();
            sleep_until(deadline).await;
        }
    }

    pub(super) fn time_left(&self) -> Option<Duration> {
        self.deadline
            .locked()
            .map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }
}

/// What a cell's limit on processes counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessLimit {
    /// The cell's own. Memory is limited by the cgroup too.
    Cgroup,
    /// Those of all this server's commands.
    OfSandbox,
    /// All of the user's, inside the sandbox or not.
    OfUser,
    None,
}

/// The fence that a command ran behind.
#[derive(Clone, Debug)]
pub struct FenceInfo {
    pub profile: Arc<Profile>,
    pub process_limit: ProcessLimit,
    pub(super) view: Arc<View>,
}

impl FenceInfo {
    pub fn level(&self) -> Level {
        self.view.level
    }

    pub fn is_supervised(&self) -> bool {
        self.view.is_supervised
    }

    pub fn layout(&self) -> &Layout {
        &self.view.layout
    }
}

/// Something that happened at the fence while a command ran.
#[derive(Debug)]
pub enum Incident {
    MemoryLimit,
    ProcessLimit,
    ConnectionsRefused(Vec<RefusedConnection>),
    /// The command left processes running, and they were ended.
    Leftovers,
    /// It was stopped, since git's config or hooks changed where it could write them.
    GitExposed,
    /// Without a supervisor: protected names that are new, each with whether git would run what it
    /// says.
    Appeared(Vec<(PathBuf, bool)>),
    SupervisorError(SupervisorError),
    /// It made these at the top of its home folder, where the owner does not see them.
    StrayedHome(Vec<OsString>),
    /// The home folder was over its limit, and these were removed.
    TrimmedHome(Vec<PathBuf>),
}

#[derive(Debug)]
pub struct StageResult {
    /// `None` if the cell itself was lost.
    pub status: Option<ExitStatus>,
    /// It did not end by itself.
    pub was_stopped: bool,
    pub incidents: Vec<Incident>,
    /// What got a full verdict as it started.
    pub started: Vec<Vec<String>>,
    /// The hosts that its proxy connected to meanwhile.
    pub reached: Vec<String>,
    pub fence: FenceInfo,
}

/// Dropping it ends the command.
#[derive(Debug)]
pub struct Process {
    lease: Lease,
    started: Instant,
    time_to_linger: Option<Duration>,
}

impl Process {
    /// `started` is from before the request was sent, since the command may act before the server
    /// hears that it runs.
    pub(super) fn new(lease: Lease, started: Instant, time_to_linger: Option<Duration>) -> Self {
        Self {
            lease,
            started,
            time_to_linger,
        }
    }

    /// Waits until the command, and every process that it started, is gone.
    /// `on_lingering` hears of the command's own end, if processes run on after it.
    pub async fn wait(mut self, stop: &Stop, on_lingering: impl Fn(StageResult)) -> StageResult {
        let mut incidents = Vec::new();
        let view = self.lease.view.clone();
        let pool = self.lease.pool.clone();
        let can_plant =
            !view.is_supervised && view.level.masks_workspace() && pool.profile.workspace_writable;
        let unprompted = tokio::select! {
            biased;
            reply = self.last_reply(stop, on_lingering) => Some(reply),
            () = stop.requested.cancelled() => None,
            () = until_git_is_exposed(&pool, &view), if can_plant => {
                incidents.push(Incident::GitExposed);
                None
            }
        };
        let was_asked_to_stop = unprompted.is_none();
        let reply = match unprompted {
            Some(reply) => reply.ok(),
            None => self.stop().await,
        };
        let mut report = match reply {
            Some(CellReply::Exited(report)) => Some(report),
            _ => None,
        };

        incidents.extend(self.limits_reached());
        let seen = report
            .as_mut()
            .map(|report| std::mem::take(&mut report.seen))
            .unwrap_or_default();
        incidents.extend(seen.errors.into_iter().map(Incident::SupervisorError));
        if let Some(ExitReport {
            has_leftovers: true,
            was_stopped: false,
            ..
        }) = report
        {
            incidents.push(Incident::Leftovers);
        }
        let is_reusable =
            report.as_ref().is_some_and(|report| !report.has_leftovers) && !self.holds_memory();
        if !is_reusable {
            self.lease.cell.destroy().await;
        }
        self.lease.check_for_secrets().await;
        incidents.extend(self.refused_connections());
        let loopback = self.lease.cell.loopback.as_ref();
        let reached = loopback.map(|loopback| loopback.proxy.history.reached_since(self.started));
        if can_plant {
            incidents.extend(self.appearances().await);
        }
        incidents.extend(look_after_home(&view, self.started).await);
        let fence = self.lease.fence_info();
        if is_reusable {
            self.lease.release();
        }
        StageResult {
            status: report.as_ref().map(|report| report.status),
            was_stopped: report.map_or(was_asked_to_stop, |report| report.was_stopped),
            incidents,
            started: seen.started,
            reached: reached.unwrap_or_default(),
            fence,
        }
    }

    async fn last_reply(
        &mut self,
        stop: &Stop,
        on_lingering: impl Fn(StageResult),
    ) -> io::Result<CellReply> {
        let report = match self.lease.receive().await? {
            CellReply::Lingers(report) => report,
            reply => return Ok(reply),
        };
        if let Some(time) = self.time_to_linger {
            *stop.deadline.locked() = Instant::now().checked_add(time);
        }
        on_lingering(StageResult {
            status: Some(report.status),
            was_stopped: false,
            incidents: report
                .seen
                .errors
                .into_iter()
                .map(Incident::SupervisorError)
                .collect(),
            started: Vec::new(),
            reached: Vec::new(),
            fence: self.lease.fence_info(),
        });
        self.lease.receive().await
    }

    async fn stop(&mut self) -> Option<CellReply> {
        // A cell that is gone may have sent its report first.
        let _ = self.lease.cell.channel.send(&Request::Stop, &[]).await;
        let last_reply = async {
            match self.lease.receive().await? {
                CellReply::Lingers(_) => self.lease.receive().await,
                reply => Ok(reply),
            }
        };
        tokio::time::timeout(STOP_LIMIT, last_reply)
            .await
            .ok()?
            .ok()
    }

    fn limits_reached(&mut self) -> Vec<Incident> {
        let cell = &mut self.lease.cell;
        let Some(now) = cell.cgroup.as_ref().map(|cgroup| cgroup.events()) else {
            return Vec::new();
        };
        let before = std::mem::replace(&mut cell.events, now);
        let memory = (now.memory_kills > before.memory_kills).then_some(Incident::MemoryLimit);
        let processes =
            (now.refused_forks > before.refused_forks).then_some(Incident::ProcessLimit);
        memory.into_iter().chain(processes).collect()
    }

    /// What a command wrote to `/tmp` counts against its cgroup for as long as the file lasts.
    fn holds_memory(&self) -> bool {
        let limited = self
            .lease
            .cell
            .cgroup
            .as_ref()
            .zip(self.lease.pool.profile.resources.memory);
        limited.is_some_and(|(cgroup, limit)| {
            !cgroup
                .pinned_bytes()
                .is_ok_and(|bytes| bytes < limit / RESIDUE_SHARE)
        })
    }

    fn refused_connections(&self) -> Option<Incident> {
        let refusals = self
            .lease
            .cell
            .loopback
            .as_ref()?
            .proxy
            .history
            .refusals_since(self.started);
        (!refusals.is_empty()).then_some(Incident::ConnectionsRefused(refusals))
    }

    async fn appearances(&self) -> Option<Incident> {
        let view = self.lease.view.clone();
        let scan = self
            .lease
            .pool
            .current_scan(Polling::All)
            .await
            .filter(|scan| view.has_new_protected_names(scan))?;
        let found = blocking(move || view.appearances(&scan)).await;
        (!found.is_empty()).then_some(Incident::Appeared(found))
    }
}

async fn look_after_home(view: &Arc<View>, started: Instant) -> Vec<Incident> {
    let Some(home) = &view.home else {
        return Vec::new();
    };
    let strays = home.strays_since(SystemTime::now() - started.elapsed());
    let mut incidents =
        Vec::from_iter((!strays.is_empty()).then_some(Incident::StrayedHome(strays)));
    if home.begin_trim_if_due() {
        let view = view.clone();
        let trimming = blocking(move || view.home.as_ref().map(|home| home.trim()));
        let removed = tokio::time::timeout(TRIM_WAIT, trimming)
            .await
            .ok()
            .flatten();
        incidents.extend(
            removed
                .filter(|removed| !removed.is_empty())
                .map(Incident::TrimmedHome),
        );
    }
    incidents
}

/// A job may run for hours, and the owner does not wait for its end to run git.
async fn until_git_is_exposed(pool: &CellPool, view: &Arc<View>) {
    loop {
        tokio::time::sleep(GIT_CHECK_INTERVAL).await;
        let view = view.clone();
        if let Some(scan) = pool.current_scan(Polling::All).await
            && view.has_new_protected_names(&scan)
            && blocking(move || view.is_git_exposed(&scan)).await
        {
            return;
        }
    }
}
