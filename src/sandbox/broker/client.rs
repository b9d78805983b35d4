//! Stands in for ssh, ssh-keygen and gpg inside a cell.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use super::{BROKER_PATH, BrokerReply, BrokerRequest};
use crate::model::text::cause;
use crate::sys::channel::Channel;

/// `purpose` is "transport", "local", or the format of a signature.
pub fn run_broker_client(purpose: &str, arguments: &[String]) -> ExitCode {
    let answered = match purpose {
        "transport" => connect(arguments),
        // Git adds the repository's path, as it knows it.
        "local" => connect(arguments.split_last().map_or(&[], |(_, own)| own)),
        "ssh" => sign_with_ssh(arguments),
        format => sign_with_gpg(format, arguments),
    };
    let shown = answered.and_then(|answer| {
        io::stdout().write_all(&answer.stdout)?;
        io::stderr().write_all(&answer.stderr)?;
        Ok(answer.exit_code.into())
    });
    shown.unwrap_or_else(|error| {
        eprintln!(
            "shellfence: git's request could not be passed on: {}",
            cause(&error)
        );
        ExitCode::from(255)
    })
}

fn ask(request: &BrokerRequest, descriptors: &[BorrowedFd]) -> io::Result<BrokerReply> {
    let socket = OwnedFd::from(File::options().read(true).write(true).open(BROKER_PATH)?);
    let mut channel = Channel::new(socket);
    channel.send(request, descriptors)?;
    channel.receive()
}

/// Checking a signature needs no secret, so the real program does that here.
fn hand_to(program: &str, arguments: &[String]) -> io::Result<BrokerReply> {
    #[expect(clippy::disallowed_methods, reason = "this runs inside the fence")]
    Err(std::process::Command::new(program).args(arguments).exec())
}

fn connect(arguments: &[String]) -> io::Result<BrokerReply> {
    // Git asks in this way whether it may use OpenSSH's options.
    if arguments.first().is_some_and(|first| first == "-G") {
        return Ok(BrokerReply::default());
    }
    let request = BrokerRequest::Transport {
        arguments: arguments.into(),
        wants_version_2: std::env::var("GIT_PROTOCOL").is_ok_and(|wanted| wanted == "version=2"),
    };
    use rustix::stdio::{stderr, stdin, stdout};
    ask(&request, &[stdin(), stdout(), stderr()])
}

fn sign_with_gpg(format: &str, arguments: &[String]) -> io::Result<BrokerReply> {
    let Some([_, key]) = arguments
        .last_chunk()
        .filter(|[option, _]| option == "-bsau")
    else {
        return hand_to(if format == "x509" { "gpgsm" } else { "gpg" }, arguments);
    };
    let mut payload = Vec::new();
    io::stdin().read_to_end(&mut payload)?;
    let (format, key) = (format.into(), key.clone());
    ask(
        &BrokerRequest::Sign {
            format,
            key,
            payload,
            directory: std::env::current_dir()?,
        },
        &[],
    )
}

fn sign_with_ssh(arguments: &[String]) -> io::Result<BrokerReply> {
    let value_of = |option: &str| {
        arguments
            .windows(2)
            .find(|pair| pair[0] == option)
            .map(|pair| &pair[1])
    };
    let (Some("sign"), Some(key), Some(file)) = (
        value_of("-Y").map(String::as_str),
        value_of("-f"),
        arguments.last(),
    ) else {
        return hand_to("ssh-keygen", arguments);
    };
    // Git puts a key that its settings spell out into a file of this name.
    let is_spelled_out = key.contains(".git_signing_key_tmp");
    let request = BrokerRequest::Sign {
        format: "ssh".into(),
        key: if is_spelled_out {
            std::fs::read_to_string(key)?
        } else {
            key.clone()
        },
        payload: std::fs::read(file)?,
        directory: std::env::current_dir()?,
    };
    let mut answer = ask(&request, &[])?;
    if answer.exit_code == 0 {
        std::fs::write(format!("{file}.sig"), std::mem::take(&mut answer.stdout))?;
    }
    Ok(answer)
}
