//! Another git repository, which an approved command may talk to.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Remote {
    /// As git will use it, without a password.
    pub url: String,
    pub transport: Transport,
    pub is_for_push: bool,
    /// Of the repository whose remote it is. The conditions in the owner's settings are about that.
    pub dot_git: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    /// Git makes the connection itself, through the proxy if there is one.
    Own,
    Ssh(SshAddress),
    /// A repository on this machine that no command can write.
    Local {
        git_dir: PathBuf,
        /// Its address in the command, or in the remote's settings.
        written: String,
        /// `None` if the command gives the address itself.
        name: Option<String>,
    },
}

/// The parts that git hands to ssh.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SshAddress {
    /// It may start with `USER@`.
    pub host: String,
    pub port: Option<u16>,
    pub path: String,
}

impl Remote {
    /// Git in a cell is told that a local repository is on this host, so that it calls for ssh.
    pub const LOCAL_HOST: &str = "this-machine";

    /// Whether the server carries git's protocol for it.
    pub fn is_brokered(&self) -> bool {
        self.transport != Transport::Own
    }
}
