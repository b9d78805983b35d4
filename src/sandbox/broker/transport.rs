//! Joins git's streams to the owner's ssh, or to a repository on this machine.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use super::{Broker, BrokerError, BrokerReply, exit_code};
use crate::git::effective::Effective;
use crate::host::outside::{self, OutsideError};
use crate::model::{Remote, SshAddress, Transport};
use crate::sys::user;

const UPLOAD: &str = "git-upload-pack";
const RECEIVE: &str = "git-receive-pack";
/// Nobody can answer a prompt, and the remote gets nothing of this machine.
const SSH_OPTIONS: [&str; 5] = [
    "-oBatchMode=yes",
    "-oClearAllForwardings=yes",
    "-oSendEnv=GIT_PROTOCOL",
    "-a",
    "-x",
];

/// The service and the address, from the arguments that git gives to ssh.
fn parse(arguments: &[String]) -> Option<(String, SshAddress)> {
    let (options, [host, line]) = arguments.split_last_chunk()?;
    let [service, path] = shlex::split(line)?.try_into().ok()?;
    let port = options.windows(2).find(|pair| pair[0] == "-p");
    let port = port.map(|pair| pair[1].parse()).transpose().ok()?;
    Some((
        service,
        SshAddress {
            host: host.clone(),
            port,
            path,
        },
    ))
}

fn is_at(remote: &Remote, wanted: &SshAddress) -> bool {
    match &remote.transport {
        Transport::Ssh(address) => address == wanted,
        Transport::Local { git_dir, .. } => {
            wanted.host == Remote::LOCAL_HOST && *git_dir == *wanted.path
        }
        Transport::Own => false,
    }
}

/// The options of a command that does no more than choose a key. Git would run it in `tree`.
fn key_options(command: &str, tree: &Path) -> Option<Vec<String>> {
    let words = shlex::split(command)?;
    let (_, options) = words
        .split_first()
        .filter(|(program, _)| *program == "ssh")?;
    let is_plain = |pair: &[String]| match pair {
        [option, value] => {
            option == "-i"
                || matches!(
                    (&**option, &**value),
                    ("-o", "IdentitiesOnly=yes") | ("-F", "/dev/null" | "none")
                )
        }
        _ => false,
    };
    let anchored = |pair: &[String]| match &*pair[0] {
        "-i" => vec![
            "-i".into(),
            user::absolute(tree, pair[1].as_ref())
                .to_string_lossy()
                .into(),
        ],
        _ => pair.to_vec(),
    };
    options
        .chunks(2)
        .all(is_plain)
        .then(|| options.chunks(2).flat_map(anchored).collect())
}

/// As git chooses it, but for what the repository says.
fn ssh_command(dot_git: &Path, writable: &[PathBuf]) -> Result<Vec<String>, BrokerError> {
    let through_shell = |line: String| {
        outside::check_line(&line, writable)?;
        Ok(vec![
            "sh".into(),
            "-c".into(),
            format!("{line} \"$@\""),
            "ssh".into(),
        ])
    };
    if let Ok(line) = std::env::var("GIT_SSH_COMMAND") {
        return through_shell(line);
    }
    match Effective::of(dot_git).last("core.sshcommand") {
        Some(entry) if entry.is_global => through_shell(entry.text()),
        Some(entry) => {
            let options = key_options(&entry.text(), dot_git.parent().unwrap_or(dot_git));
            Ok([
                vec!["ssh".into()],
                options.ok_or(BrokerError::RepositorysSsh)?,
            ]
            .concat())
        }
        None => Ok(vec![std::env::var("GIT_SSH").unwrap_or("ssh".into())]),
    }
}

impl Broker {
    pub(super) async fn connect(
        &self,
        arguments: &[String],
        wants_version_2: bool,
        streams: Vec<OwnedFd>,
    ) -> Result<BrokerReply, BrokerError> {
        let (service, wanted) = parse(arguments).ok_or(BrokerError::NotApproved)?;
        let [stdin, stdout, stderr]: [OwnedFd; 3] =
            streams.try_into().map_err(|_| BrokerError::NotApproved)?;
        let fits = |remote: &Remote| {
            is_at(remote, &wanted)
                && (service == UPLOAD || (service == RECEIVE && remote.is_for_push))
        };
        let index = self
            .profile
            .remotes
            .iter()
            .position(fits)
            .ok_or(BrokerError::NotApproved)?;
        let remote = &self.profile.remotes[index];
        if service == RECEIVE
            && self
                .has_pushed
                .as_ref()
                .is_some_and(|all| all[index].swap(true, Ordering::Relaxed))
        {
            return Err(BrokerError::AlreadyPushed);
        }
        let (credential, argv) = match &remote.transport {
            Transport::Ssh(SshAddress { host, port, path }) => {
                let mut argv = ssh_command(&remote.dot_git, &self.profile.writable_by_any)?;
                argv.extend(SSH_OPTIONS.map(String::from));
                argv.extend(port.map(|port| format!("-p{port}")));
                // A server may accept only git's own way of quoting.
                let path = path.replace('\'', r"'\''").replace('!', r"'\!'");
                argv.extend([host.clone(), format!("{service} '{path}'")]);
                ("ssh", argv)
            }
            Transport::Local { .. } | Transport::Own => (
                "local",
                vec!["git".into(), service["git-".len()..].into(), wanted.path],
            ),
        };
        let mut command = outside::command(&argv, &self.profile.writable_by_any)?;
        command
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .env_remove("GIT_PROTOCOL");
        command.envs(wants_version_2.then_some(("GIT_PROTOCOL", "version=2")));
        self.note_use(credential, &service, &remote.url);
        let mut child = command
            .spawn()
            .map_err(|error| OutsideError::CannotRun(argv[0].clone(), error))?;
        // It holds copies of the streams.
        drop(command);
        Ok(BrokerReply {
            exit_code: exit_code(child.wait().await?),
            ..BrokerReply::default()
        })
    }
}
