//! Answers a supervisor's questions about what lies outside its cell.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use indexmap::IndexSet;
use tokio::task::JoinHandle;

use super::wire::{Inquiry, Topic};
use crate::changes::Scope;
use crate::policy::{Settled, Snapshot};
use crate::sys::channel::Channel;
use crate::sys::fs::Stamp;
use crate::sys::sync::{Lock, blocking};
use crate::workspace::secrets::{Secrets, Visibility};
use crate::workspace::{Repositories, ScanSpec};

/// What the supervisors of one call have asked.
#[derive(Debug)]
pub struct Inquiries {
    pub snapshot: Arc<Snapshot>,
    secrets: Arc<Secrets>,
    answerers: Mutex<Vec<JoinHandle<io::Result<()>>>>,
    claimed: Mutex<IndexSet<PathBuf>>,
    /// Files that were no secret when a command asked, and that it may hold open.
    lent: Mutex<IndexSet<Stamp>>,
    /// How each of those stood at the last look.
    lent_states: Mutex<HashMap<PathBuf, Option<Stamp>>>,
    crossed: Mutex<IndexSet<PathBuf>>,
}

/// What the policy has said of the command whose supervisor asks.
#[derive(Clone, Debug)]
pub struct Asker {
    pub is_approved_fetch: bool,
    pub settled: Arc<Settled>,
}

impl Inquiries {
    pub fn new(secrets: Arc<Secrets>, snapshot: Arc<Snapshot>) -> Arc<Self> {
        Arc::new(Self {
            snapshot,
            secrets,
            answerers: Mutex::default(),
            claimed: Mutex::default(),
            lent: Mutex::default(),
            lent_states: Mutex::default(),
            crossed: Mutex::default(),
        })
    }

    /// Answers until the supervisor ends its session.
    pub fn start_answering(self: &Arc<Self>, socket: OwnedFd, spec: ScanSpec, asker: Asker) {
        let this = self.clone();
        let answer = move || this.answer(Channel::new(socket), &spec, &asker);
        self.answerers
            .locked()
            .push(tokio::task::spawn_blocking(answer));
    }

    fn answer(&self, mut channel: Channel, spec: &ScanSpec, asker: &Asker) -> io::Result<()> {
        let mut repositories = Repositories::new(spec, asker.is_approved_fetch);
        let scope = Scope::of(spec);
        loop {
            let Inquiry { path, topic } = channel.receive_soon()?;
            match topic {
                Topic::Visibility(_) if !scope.holds(&path) => {
                    channel.send(&Visibility::Denied, &[])
                }
                Topic::Visibility(kind) => {
                    let visibility = self.secrets.visibility(spec, &path, kind);
                    if visibility == Visibility::Open {
                        self.lend(&path);
                    }
                    channel.send(&visibility, &[])
                }
                Topic::Crossing(version) => {
                    let is_allowed = repositories.allows(&path, &version);
                    self.crossed.locked().extend(is_allowed.then_some(path));
                    channel.send(&is_allowed, &[])
                }
                Topic::Start(_, argv) if argv.is_empty() => Err(io::ErrorKind::InvalidData.into()),
                Topic::Start(parent, argv) => channel.send(
                    &self
                        .snapshot
                        .judge_start(&asker.settled, &parent, &argv, &path),
                    &[],
                ),
                Topic::Discard => {
                    channel.send(&repositories.may_discard(&path, &self.secrets), &[])
                }
                Topic::Refs => {
                    repositories.begin(&path);
                    channel.send(&(), &[])
                }
                Topic::Announce => {
                    self.secrets.announce(&path);
                    self.claimed.locked().insert(path);
                    channel.send(&(), &[])
                }
                Topic::Claim(inode) => {
                    self.lend(&path);
                    match inode {
                        Some(inode) => self.secrets.claim(&path, inode),
                        None => self.secrets.settle(&path),
                    }
                    channel.send(&(), &[])
                }
            }?;
        }
    }

    pub fn has_crossed(&self, path: &Path) -> bool {
        self.crossed.locked().contains(path)
    }

    pub fn has_lent_any(&self) -> bool {
        !self.lent.locked().is_empty()
    }

    fn lend(&self, path: &Path) {
        self.lent.locked().extend(Stamp::identity(path));
        self.lent_states
            .locked()
            .entry(path.into())
            .or_insert_with(|| Stamp::content(path));
    }

    /// The kernel lets a write be read before it tells of it, so events would come too late.
    pub fn take_lent_writes(&self) -> Vec<PathBuf> {
        let mut states = self.lent_states.locked();
        let written = states.iter_mut().filter_map(|(path, known)| {
            let now = Stamp::content(path);
            (std::mem::replace(known, now) != now).then(|| path.clone())
        });
        written.collect()
    }

    pub fn has_lent(&self, path: &Path) -> bool {
        Stamp::identity(path).is_some_and(|file| self.lent.locked().contains(&file))
    }

    /// Call it once the call's last process is gone.
    pub async fn finish(self: &Arc<Self>) {
        let answerers = std::mem::take(&mut *self.answerers.locked());
        if answerers.is_empty() {
            return;
        }
        // Each ends with the error of its closed socket.
        futures::future::join_all(answerers).await;
        let this = self.clone();
        blocking(move || {
            let claimed = std::mem::take(&mut *this.claimed.locked());
            claimed.iter().for_each(|path| this.secrets.settle(path));
        })
        .await;
    }
}
