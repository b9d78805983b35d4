//! Keeps a secret that the owner saves from the commands that are already running.
//!
//! A mask comes off when its file is replaced, and a new file has none. So the file is covered
//! again at once. If anybody opened it in the gap, it counts as exposed: the call is stopped, and
//! none of its later output is passed on.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use tokio::io::Interest;

use super::CellError;
use super::factory::CellLink;
use super::inquiries::Inquiries;
use super::pool::{Lease, SharedScan, catch_up};
use super::wire::Request;
use crate::sys::readiness;
use crate::sys::sync::{Lock, blocking};
use crate::workspace::secrets::Secrets;
use crate::workspace::{Coverage, Polling, Uncovered};

/// A call that ends sooner is checked only then.
const FIRST_CHECK: Duration = Duration::from_millis(2);
/// For secrets that no event tells of.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// Checks take at most one part in this many of a busy command's time.
const CHECK_SHARE: u32 = 20;
/// Time for the owner's editor to close what it has saved.
const SAVE_TIME: Duration = Duration::from_millis(200);
const SAVE_POLL: Duration = Duration::from_millis(2);

/// Watches over the cells of one call.
#[derive(Debug)]
pub struct SecretWatch {
    inquiries: Arc<Inquiries>,
    cells: Mutex<Vec<Weak<WatchedCell>>>,
    exposed: Arc<OnceLock<PathBuf>>,
}

#[derive(Debug)]
pub struct WatchedCell {
    scan: SharedScan,
    /// A task holds it for a whole check, which must not be cut short.
    coverage: Arc<tokio::sync::Mutex<Coverage>>,
    /// `None` where the supervisor checks each open, and no mask is needed.
    link: Option<CellLink>,
    inquiries: Arc<Inquiries>,
    exposed: Arc<OnceLock<PathBuf>>,
}

impl SecretWatch {
    pub(super) fn new(inquiries: Arc<Inquiries>) -> Self {
        Self {
            inquiries,
            cells: Mutex::default(),
            exposed: Arc::default(),
        }
    }

    /// Without a supervisor, a command's own new file cannot be told from the owner's.
    pub(super) fn add(&self, lease: &Lease) -> Option<Arc<WatchedCell>> {
        let scan = lease
            .pool
            .scan
            .clone()
            .filter(|_| lease.view.is_supervised)?;
        let coverage = Coverage::new(lease.view.clone(), lease.as_of);
        let cell = Arc::new(WatchedCell {
            scan,
            coverage: Arc::new(coverage.into()),
            link: (!lease.view.layout.checks_reads()).then(|| lease.cell.link()),
            inquiries: self.inquiries.clone(),
            exposed: self.exposed.clone(),
        });
        let mut cells = self.cells.locked();
        cells.retain(|cell| cell.strong_count() > 0);
        cells.push(Arc::downgrade(&cell));
        Some(cell)
    }

    /// A secret that the call may have read.
    pub fn exposed(&self) -> Option<&Path> {
        self.exposed.get().map(PathBuf::as_path)
    }

    fn running(&self) -> Vec<Arc<WatchedCell>> {
        let cells = self.cells.locked();
        let running = cells.iter().filter_map(Weak::upgrade);
        running.filter(|cell| cell.is_at_risk()).collect()
    }

    /// Once it returns, `exposed` is true of all that the commands have done so far.
    pub async fn check(&self) {
        for cell in self.running() {
            cell.check(CellState::Running).await;
        }
    }

    /// Safe to cancel.
    pub async fn until_exposed(&self) {
        tokio::time::sleep(FIRST_CHECK).await;
        let mut events = None;
        while self.exposed().is_none() {
            if events.is_none()
                && let Some(cell) = self.running().pop()
                && let Some(descriptor) = cell.scan.lock().await.descriptor()
            {
                events = readiness::watch(descriptor, Interest::READABLE).ok();
            }
            let started = Instant::now();
            self.check().await;
            if self.exposed().is_some() {
                break;
            }
            tokio::time::sleep((started.elapsed() * CHECK_SHARE).min(CHECK_INTERVAL)).await;
            match &events {
                Some(events) => {
                    if let Ok(Ok(mut ready)) =
                        tokio::time::timeout(CHECK_INTERVAL, events.readable()).await
                    {
                        ready.clear_ready();
                    }
                }
                None => tokio::time::sleep(CHECK_INTERVAL).await,
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CellState {
    Running,
    /// It has opened a file for the server.
    HasOpened,
    Done,
}

impl WatchedCell {
    /// With its opens checked, only a file that it holds already can show it a secret.
    fn is_at_risk(&self) -> bool {
        self.link.is_some() || self.inquiries.has_lent_any()
    }

    pub(super) async fn check(self: &Arc<Self>, state: CellState) {
        if !self.is_at_risk() {
            return;
        }
        let mut coverage = self.coverage.clone().lock_owned().await;
        let written = self.inquiries.take_lent_writes();
        if written.is_empty()
            && self
                .scan
                .try_lock()
                .is_ok_and(|scan| coverage.is_surely_whole(&scan))
        {
            return;
        }
        let this = self.clone();
        let check = tokio::spawn(async move {
            if let Some(path) = this.find_exposed(&mut coverage, state, written).await {
                this.exposed.get_or_init(|| path);
            }
        });
        if let Err(error) = check.await
            && error.is_panic()
        {
            std::panic::resume_unwind(error.into_panic());
        }
    }

    async fn find_exposed(
        &self,
        coverage: &mut Coverage,
        state: CellState,
        written: Vec<PathBuf>,
    ) -> Option<PathBuf> {
        let since = coverage.as_of;
        let mut scan = self.scan.clone().lock_owned().await;
        scan.saves.advance();
        let now = scan.saves.now;
        written
            .into_iter()
            .for_each(|path| scan.secret_files.note_write_at(path, now));
        let scan = catch_up(scan, Polling::InTurns).await;
        let uncovered = coverage.update(&scan);
        let secrets = scan.secret_files.secrets.clone();
        drop(scan);
        let mut paths: Vec<_> = uncovered.iter().map(|secret| secret.path.clone()).collect();
        if self.link.is_none() {
            paths.retain(|path| self.inquiries.has_lent(path));
        }
        let held = match (&self.link, state) {
            _ if paths.is_empty() => return None,
            (_, CellState::Done) => None,
            (Some(link), CellState::Running) => match cover(link, uncovered).await {
                Ok(position) => {
                    tracing::debug!("covered {paths:?} in a running cell");
                    position.and_then(|position| paths.get(position).cloned())
                }
                Err(error) => {
                    tracing::debug!("a secret could not be covered: {error}");
                    paths.pop()
                }
            },
            _ => {
                let suspects = paths.clone();
                blocking(move || held_by_anybody(&secrets, suspects)).await
            }
        };
        if held.is_some() || self.link.is_none() {
            return held;
        }
        let saves = &mut self.scan.lock().await.saves;
        paths
            .into_iter()
            .find(|path| saves.may_have_been_read(path, since))
    }
}

/// The cell has given up the right to mount, so its nursery does that.
async fn cover(link: &CellLink, secrets: Vec<Uncovered>) -> Result<Option<usize>, CellError> {
    let (for_cell, for_nursery) = UnixStream::pair()?;
    link.sender
        .send(&Request::Mounts, &[for_cell.as_fd()])
        .await?;
    drop(for_cell);
    let masks = secrets
        .into_iter()
        .map(|secret| (secret.path, secret.stand_in));
    link.nursery().cover(masks.collect(), for_nursery).await
}

fn held_by_anybody(secrets: &Secrets, mut paths: Vec<PathBuf>) -> Option<PathBuf> {
    let started = Instant::now();
    loop {
        paths.retain(|path| secrets.may_be_open(path));
        if paths.is_empty() || started.elapsed() > SAVE_TIME {
            return paths.pop();
        }
        std::thread::sleep(SAVE_POLL);
    }
}
