//! Does for git what needs one of the owner's keys, outside the fence.
//!
//! Git runs `client` in place of ssh or a signer. That opens a path which only the supervisor knows,
//! and so gets a socket to the server, which knows whose call it is. The server trusts nothing that
//! comes on it: a request only chooses among what the person approved and the owner configured.

mod client;
mod signing;
mod transport;

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub use self::client::run_broker_client;
use crate::git::Repository;
use crate::git::effective::Effective;
use crate::host::outside::OutsideError;
use crate::model::Profile;
use crate::model::text::{cause, quote};
use crate::proxy::{CredentialUse, Event, Observer};
use crate::sys::channel::AsyncChannel;
use crate::sys::fs;
use crate::sys::sync::blocking;

pub const BROKER_PATH: &str = "/dev/shellfence/broker";
const MAX_AT_ONCE: usize = 8;

#[derive(Serialize, Deserialize)]
enum BrokerRequest {
    /// What git gave to ssh. The client's three streams come with it.
    Transport {
        arguments: Vec<String>,
        wants_version_2: bool,
    },
    Sign {
        format: String,
        key: String,
        payload: Vec<u8>,
        /// Where git runs.
        directory: PathBuf,
    },
}

#[derive(Default, Serialize, Deserialize)]
struct BrokerReply {
    exit_code: u8,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
enum BrokerError {
    #[error(
        "this is not a remote that the user has approved for this call. Call git by itself, with the \
         remote's name written out"
    )]
    NotApproved,
    #[error("the approved push has had its connection. Call each `git push` by itself")]
    AlreadyPushed,
    #[error(
        "the repository's own core.sshCommand is not run outside the sandbox, unless it only names a key \
         with -i. The user can move it to their global config, under an includeIf"
    )]
    RepositorysSsh,
    #[error(
        "only git's commits, tags and push certificates are signed, and only with `env.git_identity`"
    )]
    NotForSigning,
    #[error("only the key in the user's own git settings signs, and {} is another. The user can name it in user.signingKey", quote(.0))]
    OtherKey(String),
    #[error(transparent)]
    Outside(#[from] OutsideError),
    #[error("{}", cause(.0))]
    Io(#[from] io::Error),
}

/// For one stage of one call.
#[derive(Debug)]
pub struct Broker {
    profile: Arc<Profile>,

    observer: Observer,
    /// One git command pushes once to each remote, and has connected before its hook runs. A script
    /// has no such bound.
    has_pushed: Option<Vec<AtomicBool>>,
    turns: Semaphore,
}

impl Broker {
    pub fn new(profile: Arc<Profile>, is_one_command: bool, observer: Observer) -> Self {
        Self {
            has_pushed: is_one_command.then(|| {
                profile
                    .remotes
                    .iter()
                    .map(|_| AtomicBool::new(false))
                    .collect()
            }),
            profile,
            observer,
            turns: Semaphore::new(MAX_AT_ONCE),
        }
    }

    /// Answers one request. What it has started ends when the client does.
    pub async fn serve(self: Arc<Self>, socket: OwnedFd) -> io::Result<()> {
        let _turn = self.turns.acquire().await;
        let mut channel = AsyncChannel::new(socket.into())?;
        let request = channel.receive().await?;
        let streams = channel.take_descriptors();
        let work = async {
            match request {
                BrokerRequest::Transport {
                    arguments,
                    wants_version_2,
                } => self.connect(&arguments, wants_version_2, streams).await,
                BrokerRequest::Sign {
                    format,
                    key,
                    payload,
                    directory,
                } => {
                    self.sign(&self.settings_in(directory).await, &format, &key, &payload)
                        .await
                }
            }
        };
        let answer = tokio::select! {
            answer = work => answer,
            hung_up = channel.receive::<()>() => return hung_up,
        };
        let answer = answer.unwrap_or_else(|error| BrokerReply {
            exit_code: 255,
            stderr: format!("shellfence: {error}.\n").into(),
            ..BrokerReply::default()
        });
        channel.send(&answer, &[]).await
    }

    /// Outside the workspace a command can write any config, so none counts there.
    async fn settings_in(&self, directory: PathBuf) -> Effective {
        let workspace = self.profile.workspace.clone();
        blocking(move || {
            let inside = fs::real_path(&directory).join(".git");
            let around = Repository::around(&fs::real_path(&workspace), &inside);
            Effective::in_repository(around.as_ref().map(|(_, repository)| repository))
        })
        .await
    }

    fn note_use(&self, credential: &str, action: &str, target: &str) {
        (self.observer.0)(Event::Used(&CredentialUse {
            credential: credential.into(),
            action: action.into(),
            target: target.into(),
        }));
    }
}

fn exit_code(status: std::process::ExitStatus) -> u8 {
    status
        .code()
        .and_then(|code| code.try_into().ok())
        .unwrap_or(255)
}
