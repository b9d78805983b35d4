//! What the service needs from whoever makes a call.

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Approval;
use crate::policy::Question;

#[derive(Clone, Debug)]
pub struct Identity {
    /// What the client calls itself.
    pub client: String,
    /// The name of its HTTP token. Jobs, approvals and unread replies belong to that name.
    pub name: Option<String>,
}

pub trait Caller: Sync {
    fn identity(&self) -> &Identity;

    fn cancellation(&self) -> &CancellationToken;

    /// Dropping the future withdraws the question.
    fn ask(&self, question: &Question) -> impl Future<Output = Approval> + Send;

    /// Whether this call comes with a form that was sent out for it earlier.
    fn brings_answer(&self) -> bool {
        false
    }

    fn takes_tasks(&self) -> bool {
        false
    }

    /// A terminal waits to the end and takes all of the output as bytes, so nothing becomes a job.
    fn is_terminal(&self) -> bool {
        false
    }

    /// Input that arrives while the command runs.
    fn input(&self) -> Option<mpsc::Receiver<Bytes>> {
        None
    }
}
