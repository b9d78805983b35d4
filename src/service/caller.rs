//! What the service needs from whoever makes a call.

use std::time::Duration;

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use crate::policy::Pending;

#[derive(Clone, Debug)]
pub struct Identity {
    /// What the client calls itself.
    pub client: String,
    /// The name of its HTTP token.
    pub name: Option<String>,
}

#[derive(Debug)]
pub enum Approval {
    Granted,
    Declined,
    Expired,
    Nobody,
    /// The answer will come with another call that carries this token.
    Later(String),
}

impl Approval {
    /// How long a question stays open.
    pub const LIFETIME: Duration = Duration::from_mins(5);
}

pub trait Caller: Sync {
    fn identity(&self) -> &Identity;

    fn cancellation(&self) -> &CancellationToken;

    fn approve(&self, pending: &Pending) -> impl Future<Output = Approval> + Send;

    /// Waits while the caller has a backlog of replies that it has not read.
    fn can_take_more(&self) -> impl Future<Output = ()> + Send {
        std::future::ready(())
    }

    fn takes_tasks(&self) -> bool {
        false
    }

    /// A terminal waits to the end and takes all of the output, so nothing becomes a job.
    fn takes_jobs(&self) -> bool {
        true
    }

    /// Input that arrives while the command runs.
    fn input(&self) -> Option<tokio::sync::mpsc::Receiver<Bytes>> {
        None
    }
}
