//! Starting the service, what it does between calls, and stopping it.

use std::sync::Arc;
use std::time::Duration;

use super::Service;
use crate::audit::AuditLog;
use crate::policy::Snapshot;
use crate::proxy::Observer;
use crate::sandbox::{Nursery, Sandbox};
use crate::trust::LivePolicy;

const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);
const RELEASE_INTERVAL: Duration = Duration::from_secs(2);

impl Service {
    pub fn new(policy: Arc<LivePolicy>, nursery: Option<Nursery>, audit: AuditLog) -> Arc<Self> {
        let audit = Arc::new(audit);
        let log = audit.clone();
        let observer = Observer(Arc::new(move |event| log.note(event)));
        Arc::new(Self {
            policy,
            sandbox: Sandbox::new(nursery, observer),
            audit,
            jobs: Default::default(),
            quotas: Default::default(),
            spare_pipes: Arc::default(),
            recorder: Default::default(),
            file_turn: Default::default(),
            has_told_of_supervisor: Default::default(),
            session_approvals: Default::default(),
            backlogs: Default::default(),
            stopping: Default::default(),
            requests: Default::default(),
            detached: Default::default(),
        })
    }

    /// For a service that will serve many calls.
    pub fn start_upkeep(self: &Arc<Self>) {
        tokio::spawn(self.clone().keep_warm());
        tokio::spawn(async {
            loop {
                tokio::time::sleep(RELEASE_INTERVAL).await;
                crate::sys::memory::release_unused();
            }
        });
    }

    /// Gets a cell ready now, and again after each reload.
    async fn keep_warm(self: Arc<Self>) {
        let mut changes = self.policy.changes();
        loop {
            self.stopping
                .run_until_cancelled(self.warm_up(&self.policy.current()))
                .await;
            if changes.changed().await.is_err() {
                return;
            }
            self.sandbox.reset(&self.policy.current().listen_ports());
        }
    }

    /// Tells the owner now of what would fail the first call.
    async fn warm_up(&self, snapshot: &Snapshot) {
        if let Err(error) = self.audit.ensure_writable(snapshot) {
            tracing::warn!("{error}");
        }
        if !snapshot.allows_commands() && snapshot.templates.is_empty() {
            tracing::warn!(
                "no commands are allowed yet; set ALLOW_COMMANDS=ls,cat or run `shellfence init`"
            );
        } else if let Err(error) = self.sandbox.warm(&snapshot.likely_context().profile).await {
            tracing::warn!("{error}");
        }
    }

    /// Waits for the calls that a client is waiting for.
    pub async fn finish_requests(&self) {
        self.requests.close();
        self.requests.wait().await;
    }

    /// Stops every call and job. No process is left when it returns.
    pub async fn shut_down(&self) {
        self.stopping.cancel();
        self.detached.close();
        let finished = async {
            self.finish_requests().await;
            self.detached.wait().await;
            self.jobs.finish().await;
        };
        if tokio::time::timeout(SHUTDOWN_LIMIT, finished)
            .await
            .is_err()
        {
            tracing::warn!("stopping before every call's end has been stored");
        }
        self.sandbox.close();
        self.jobs.close();
    }
}
