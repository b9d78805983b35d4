//! Why the program gives up, and how it says so.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::config::ConfigError;
use crate::model::text::{cause, quote, visible};
use crate::sandbox::SandboxError;
use crate::tools::ArgumentError;

#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Undo(#[from] crate::changes::UndoError),
    #[error(transparent)]
    Arguments(#[from] ArgumentError),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
    #[error("the argument {} is not UTF-8", quote(.0))]
    NotUtf8(OsString),
    #[error("{0} must be used alone; leave out the other arguments")]
    NotAlone(&'static str),
    #[error("--http is for serving, and takes no subcommand")]
    HttpWithSubcommand,
    #[error(
        "{0} is not a loopback address, so tokens would cross the network in clear; put a proxy \
         that provides TLS in front, and pass its name as --behind-tls-proxy HOST"
    )]
    NeedsTls(SocketAddr),
    #[error("there is no policy here; run `shellfence init`, or name one with --policy")]
    NothingToCheck,
    #[error("there is no policy.toml here; run `shellfence init`, or name the file with --policy")]
    NothingToTrust,
    #[error("the trust record cannot be written: {}", cause(.0))]
    TrustRecord(io::Error),
    #[error("{} exists, and was left as it is; `shellfence trust` accepts it", .0.display())]
    PolicyExists(PathBuf),
    #[error("run `shellfence init` in a project's folder, where it writes policy.toml")]
    NotAProject,
    #[error("{} cannot be written: {}", .0.display(), cause(.1))]
    CannotWrite(PathBuf, io::Error),
    #[error("{}: {}", .0.display(), cause(.1))]
    CannotRead(PathBuf, io::Error),
    #[error("{}: {}. Nothing was changed; mend that file, and run this again", .0.display(), .1)]
    ClientSettings(PathBuf, String),
    #[error("the record of this set-up, in the state folder, cannot be used: {}", cause(.0))]
    SetupRecord(io::Error),
    #[error(
        "a client finds the policy by its name, and would not get {}; rename it to policy.toml, or name it in `extends` there",
        .0.display()
    )]
    PolicyNotFoundByName(PathBuf),
    #[error("--verify needs the log's own file, since the end of the chain is kept beside it")]
    VerifyNeedsFile,
    #[error("nothing was changed; answer y, or pass --yes")]
    NotAgreed,
    #[error(
        "the policy sets neither `audit.file` nor `audit.size`; name the log to read, or - for standard input"
    )]
    NoAuditFile,
    #[error("this policy has only template tools, and `run` needs an allowed command")]
    OnlyTemplates,
}

impl CliError {
    pub fn report(&self) -> ExitCode {
        let mut message = format!("shellfence: {}\n", visible(&self.to_string()));
        match self {
            // The reader has had enough, as `head` does.
            Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return ExitCode::SUCCESS;
            }
            Self::Config(ConfigError {
                line: Some((number, line)),
                ..
            }) => {
                message += &format!("{number:>5} | {}\n", visible(&line.replace('\t', " ")));
            }
            _ => {}
        }
        // There is nowhere left to report a failure to.
        let _ = io::stderr().write_all(message.as_bytes());
        ExitCode::FAILURE
    }
}
