//! Keeps cells ready, by profile, and never hands out one whose view is out of date.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;

use super::cells::{Cell, Cells, Setback};
use super::network::{Inlets, proxy_variables};
use super::view::{Backlog, Brief, Ground, Subject, Survey, View};
use super::wire::{Reply, Request};
use super::{Lease, Level, Nursery, Profile};
use crate::config::Mode;
use crate::sync::{Lock, blocking};

const IDLE_LIMIT: Duration = Duration::from_secs(10);
const MAX_IDLE_CELLS: usize = 64;
/// Globs are expanded before a call is admitted, so `limits.concurrency` does not bound them.
const MAX_GLOBS_AT_ONCE: usize = 4;
const MAX_ATTEMPTS: usize = 12;

type SharedSurvey = Arc<tokio::sync::Mutex<Survey>>;

/// Everything kept for one profile.
#[derive(Debug)]
pub struct Site {
    pub profile: Arc<Profile>,
    brief: Brief,
    survey: Option<SharedSurvey>,
    view: tokio::sync::Mutex<Option<Arc<View>>>,
    idle: Mutex<Vec<Cell>>,
}

#[derive(Debug)]
pub struct Sandbox {
    pub(super) cells: Cells,
    pub(super) inlets: Inlets,
    sites: Mutex<HashMap<Arc<Profile>, Arc<Site>>>,
    /// They outlive a reload, so that it does not cost a walk of the workspace.
    surveys: Mutex<HashMap<Subject, SharedSurvey>>,
    glob_turns: tokio::sync::Semaphore,
}

impl Site {
    pub async fn current_survey(&self) -> Option<OwnedMutexGuard<Survey>> {
        let mut survey = self.survey.clone()?.lock_owned().await;
        match survey.poll() {
            Backlog::None => {}
            Backlog::Small => survey.catch_up(),
            Backlog::Large => {
                return blocking(move || {
                    survey.catch_up();
                    Some(survey)
                })
                .await;
            }
        }
        Some(survey)
    }

    pub fn put_back(&self, mut cell: Cell) {
        let mut idle = self.idle.locked();
        if idle.len() < MAX_IDLE_CELLS {
            cell.idle_since = std::time::Instant::now();
            idle.push(cell);
        }
    }
}

impl Sandbox {
    /// `nursery` is one with namespaces that was started early.
    pub fn new(nursery: Option<Nursery>) -> Arc<Self> {
        let cells = Cells::new(nursery);
        let sandbox = Arc::new(Self {
            cells,
            inlets: Inlets::default(),
            sites: Mutex::default(),
            surveys: Mutex::default(),
            glob_turns: tokio::sync::Semaphore::new(MAX_GLOBS_AT_ONCE),
        });
        tokio::spawn(retire_idle(Arc::downgrade(&sandbox)));
        sandbox
    }

    /// `None` if calls in this mode are refused.
    pub fn level(&self, mode: Mode) -> Option<Level> {
        self.cells.level(mode).ok()
    }

    pub fn namespace_fault(&self) -> Option<&str> {
        self.cells.namespace_fault()
    }

    pub fn uses_cgroups(&self) -> bool {
        self.cells.uses_cgroups()
    }

    /// Retires every cell, each busy one when its command ends.
    pub fn reset(&self, listen_ports: &[u16]) {
        self.sites.locked().drain().for_each(|(_, site)| site.idle.locked().clear());
        self.inlets.keep_only(listen_ports);
        self.cells.drop_unused_loopbacks();
    }

    /// Returns once every command is gone.
    pub fn close(&self) {
        self.cells.close();
    }

    /// Gets a cell ready, so that the first call need not.
    pub async fn warm(&self, profile: &Arc<Profile>) -> Result<(), String> {
        let site = self.site(profile)?;
        let mut taken = self.take_cell(&site).await;
        if matches!(taken, Err(Setback::Retry(_))) {
            taken = self.take_cell(&site).await;
        }
        taken.map(|cell| site.put_back(cell)).map_err(|(Setback::Retry(why) | Setback::Fatal(why))| unavailable(&why))
    }

    /// Puts `request` to a cell with this profile, and returns the cell with its first reply.
    pub async fn ask(
        &self,
        profile: &Arc<Profile>,
        mut request: Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Lease, Reply), String> {
        let site = self.site(profile)?;
        let mut last_setback = String::new();
        for _ in 0..MAX_ATTEMPTS {
            match self.ask_once(&site, &mut request, descriptors).await {
                Ok((cell, reply)) => return Ok((Lease::new(site, cell), reply)),
                Err(Setback::Retry(why)) => last_setback = why,
                Err(Setback::Fatal(why)) => return Err(unavailable(&why)),
            }
        }
        Err(unavailable(&last_setback))
    }

    /// What `pattern` matches for a command with this profile. Nothing, if `directory` is not there.
    pub async fn glob(
        &self,
        profile: &Arc<Profile>,
        directory: &std::path::Path,
        pattern: &str,
    ) -> Result<Vec<String>, String> {
        let _turn = self.glob_turns.acquire().await;
        let (lease, reply) =
            self.ask(profile, Request::Glob { directory: directory.into(), pattern: pattern.into() }, &[]).await?;
        lease.release();
        match reply {
            Reply::Matches(matches) => Ok(matches),
            Reply::Failed(why) => Err(why),
            _ => Ok(Vec::new()),
        }
    }

    async fn ask_once(
        &self,
        site: &Arc<Site>,
        request: &mut Request,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Cell, Reply), Setback> {
        let mut cell = self.take_cell(site).await?;
        if let Request::Run { env, .. } = request {
            let scratch = self.cells.scratch(cell.view.level).await?;
            // A cache that a policy puts in the private /tmp goes to the folder that stands in for it.
            for (_, value) in env.iter_mut().filter(|(name, value)| {
                scratch.is_some() && name != "PATH" && cell.view.grant_of(value.as_ref()).is_none()
            }) {
                if let (Some(scratch), Ok(rest)) = (scratch, std::path::Path::new(value).strip_prefix("/tmp")) {
                    *value = scratch.join(rest).into();
                }
            }
            let scratch = scratch.map(|folder| ("TMPDIR".into(), folder.into()));
            let proxy = cell.loopback.iter().flat_map(|_| proxy_variables(&site.profile.network));
            for (name, value) in scratch.into_iter().chain(proxy) {
                env.retain(|(other, _)| *other != name);
                env.push((name, value));
            }
        }
        if let Err(error) = cell.line.send(&*request, descriptors).await {
            // Whatever ended this cell has probably ended the others.
            site.idle.locked().clear();
            return Err(error.into());
        }
        match cell.line.receive().await {
            Ok(Reply::Stale) => {
                site.view.lock().await.take_if(|view| Arc::ptr_eq(view, &cell.view));
                Err(Setback::stale())
            }
            Ok(reply) => Ok((cell, reply)),
            // It ended with the request unread, so nothing has run.
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => Err(error.into()),
            Err(error) if error.raw_os_error().is_none() => {
                cell.destroy().await;
                Ok((cell, Reply::Failed("The command's cell was killed as the command began.".into())))
            }
            Err(error) => {
                cell.destroy().await;
                let (Setback::Retry(why) | Setback::Fatal(why)) = error.into();
                Err(Setback::Fatal(why))
            }
        }
    }

    fn site(&self, profile: &Arc<Profile>) -> Result<Arc<Site>, String> {
        let mut sites = self.sites.locked();
        if let Some(site) = sites.get(profile) {
            return Ok(site.clone());
        }
        let brief = Brief::of(profile).map_err(|why| unavailable(&why))?;
        let survey = match self.surveys.locked().entry(brief.subject.clone()) {
            _ if profile.mode == Mode::Off => None,
            std::collections::hash_map::Entry::Occupied(known) => Some(known.get().clone()),
            std::collections::hash_map::Entry::Vacant(slot) => {
                Some(slot.insert(Arc::new(Survey::new(brief.subject.clone())?.into())).clone())
            }
        };
        let site =
            Arc::new(Site { profile: profile.clone(), brief, survey, view: None.into(), idle: Mutex::default() });
        sites.insert(profile.clone(), site.clone());
        Ok(site)
    }

    async fn take_cell(&self, site: &Arc<Site>) -> Result<Cell, Setback> {
        let level = self.cells.level(site.profile.mode).map_err(Setback::Fatal)?;
        let mut slot = site.view.lock().await;
        if slot.is_none() {
            // The first walk of the workspace overlaps with the rest. The lock stays held, so that a call that
            // arrives during the warm-up takes this cell.
            let (newborn, view) =
                tokio::join!(self.cells.fork(level, &site.profile), self.current_view(site, level, &mut slot));
            return self.cells.fence(newborn?, view?).await.inspect_err(|_| *slot = None);
        }
        let view = self.current_view(site, level, &mut slot).await?;
        drop(slot);
        {
            let mut idle = site.idle.locked();
            idle.retain(|cell| Arc::ptr_eq(&cell.view, &view));
            if let Some(cell) = idle.pop() {
                return Ok(cell);
            }
        }
        let fenced = self.cells.fence(self.cells.fork(level, &site.profile).await?, view.clone()).await;
        if fenced.is_err() {
            site.view.lock().await.take_if(|current| Arc::ptr_eq(current, &view));
        }
        fenced
    }

    async fn current_view(
        &self,
        site: &Arc<Site>,
        level: Level,
        slot: &mut Option<Arc<View>>,
    ) -> Result<Arc<View>, Setback> {
        let survey = if level.masks_workspace() { site.current_survey().await } else { None };
        if let Some(view) = slot.as_ref().filter(|view| view.is_current(level, survey.as_deref())) {
            return Ok(view.clone());
        }
        let (site, scratch, landlock_abi) =
            (site.clone(), self.cells.scratch(level).await?.cloned(), self.cells.landlock_abi);
        let view = blocking(move || {
            let ground = Ground {
                level,
                brief: &site.brief,
                survey: survey.as_deref(),
                scratch: scratch.as_deref(),
                landlock_abi,
            };
            View::build(&site.profile, &ground)
        });
        Ok(slot.insert(view.await.map_err(Setback::Fatal)?.into()).clone())
    }
}

fn unavailable(why: &str) -> String {
    format!("The sandbox cannot be set up, so nothing ran: {why}.")
}

async fn retire_idle(sandbox: Weak<Sandbox>) {
    loop {
        tokio::time::sleep(IDLE_LIMIT / 2).await;
        let Some(sandbox) = sandbox.upgrade() else { return };
        let sites = sandbox.sites.locked();
        // The last one used stays, so that a call after a pause is as quick as any.
        let latest = sites.values().filter_map(|site| Some(site.idle.locked().last()?.idle_since)).max();
        for site in sites.values() {
            site.idle.locked().retain(|cell| cell.idle_since.elapsed() < IDLE_LIMIT || Some(cell.idle_since) == latest);
        }
        sandbox.surveys.locked().retain(|_, survey| Arc::strong_count(survey) > 1);
    }
}
