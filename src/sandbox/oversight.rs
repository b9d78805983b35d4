//! What the server does for one call while its commands run.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::broker::Broker;

use super::inquiries::{Asker, Inquiries};
use super::pool::Lease;
use super::secret_watch::{CellState, SecretWatch, WatchedCell};
use super::wire::CellReply;
use super::{Sandbox, keeping};
use crate::changes::{Recording, Scope};
use crate::model::NamesToJudge;
use crate::policy::{Executable, Snapshot};
use crate::proxy::Observer;
use crate::sys::sync::Lock;
use crate::workspace::secrets::Secrets;

#[derive(Debug)]
pub struct Oversight {
    pub recording: Arc<Recording>,
    pub secret_watch: SecretWatch,
    inquiries: Arc<Inquiries>,
    observer: Observer,
    _calls: Arc<CallsUnderWay>,
}

/// All calls share one, which ends with the last of them.
#[derive(Debug)]
pub(super) struct CallsUnderWay(Arc<Secrets>);

impl Drop for CallsUnderWay {
    fn drop(&mut self) {
        self.0.close_removed_files();
    }
}

/// A lease's part in its call's oversight.
#[derive(Debug)]
pub(super) struct Overseen {
    call: Arc<Oversight>,
    watched: Option<Arc<WatchedCell>>,
    command: Asker,
    is_one_command: bool,
    broker: OnceLock<Arc<Broker>>,
}

impl Oversight {
    /// `snapshot` is the one that judged the call.
    pub fn new(sandbox: &Sandbox, snapshot: Arc<Snapshot>, recording: Arc<Recording>) -> Arc<Self> {
        let inquiries = Inquiries::new(sandbox.secrets.clone(), snapshot);
        let mut shared = sandbox.calls.locked();
        let calls = shared
            .upgrade()
            .unwrap_or_else(|| CallsUnderWay(sandbox.secrets.clone()).into());
        *shared = Arc::downgrade(&calls);
        Arc::new(Self {
            _calls: calls,
            observer: sandbox.factory.observer.clone(),
            recording,
            secret_watch: SecretWatch::new(inquiries.clone()),
            inquiries,
        })
    }

    pub(super) fn names_to_judge(&self) -> &NamesToJudge {
        self.inquiries.snapshot.names_to_judge()
    }

    /// Whether git has put another of the owner's versions at this protected path.
    pub fn has_crossed(&self, path: &Path) -> bool {
        self.inquiries.has_crossed(path)
    }

    /// Call it once the call's last process is gone.
    pub async fn finish(&self) {
        self.inquiries.finish().await;
    }
}

impl Lease {
    /// Call it before the request is sent.
    pub fn put_under(&mut self, call: &Arc<Oversight>, executable: Option<&Executable>) {
        self.overseen = Some(Overseen {
            call: call.clone(),
            watched: call.secret_watch.add(self),
            is_one_command: executable.is_none_or(|own| own.is_one_command),
            broker: OnceLock::new(),
            command: Asker {
                is_approved_fetch: executable.is_some_and(|own| own.is_approved_fetch),
                settled: executable
                    .map(|own| own.settled.clone())
                    .unwrap_or_default(),
            },
        });
    }

    /// Call it once the request's last process is gone.
    pub async fn check_for_secrets(&mut self) {
        self.last_check(CellState::Done).await;
    }

    /// Call it once the cell has opened a file, which stays open.
    pub async fn check_opened_file(&mut self) {
        self.last_check(CellState::HasOpened).await;
    }

    async fn last_check(&mut self, state: CellState) {
        if let Some(watched) = self.overseen.as_ref().and_then(|own| own.watched.as_ref()) {
            watched.check(state).await;
        }
        self.overseen = None;
    }

    /// The cell's next reply. Safe to cancel.
    pub async fn receive(&mut self) -> io::Result<CellReply> {
        loop {
            let reply = self.cell.channel.receive().await?;
            if !matches!(
                reply,
                CellReply::WantsJournal | CellReply::HasInquiries | CellReply::WantsBroker
            ) {
                return Ok(reply);
            }
            // If nobody takes the socket, it closes, and the supervisor refuses the act.
            let socket = self.cell.channel.take_descriptors().pop();
            let Some((socket, overseen)) = socket.zip(self.overseen.as_ref()) else {
                continue;
            };
            let Overseen { call, command, .. } = overseen;
            if matches!(reply, CellReply::WantsBroker) {
                let new = || {
                    Broker::new(
                        self.pool.profile.clone(),
                        overseen.is_one_command,
                        call.observer.clone(),
                    )
                    .into()
                };
                tokio::spawn(overseen.broker.get_or_init(new).clone().serve(socket));
                continue;
            }
            let spec = self.pool.scan_spec();
            if matches!(reply, CellReply::HasInquiries) {
                call.inquiries
                    .start_answering(socket, spec.clone(), command.clone());
                continue;
            }
            let scope = Scope::of(spec);
            if let Some(marker) = call.recording.announce(&scope) {
                self.cell.remove_at_exit(marker);
            }
            let recording = call.recording.clone();
            tokio::task::spawn_blocking(move || keeping::serve(socket, &recording, &scope));
        }
    }
}
