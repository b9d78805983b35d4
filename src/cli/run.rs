//! `shellfence run`: one call from a terminal.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::FileType;
use serde_json::{Map, Value};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{CliError, Result, confirm};
use crate::model::{Capture, Outcome, text};
use crate::policy::Question;
use crate::reply::Reply;
use crate::service::{Approval, Caller, Identity, Response, Service};
use crate::sys::process;
use crate::sys::sync::blocking;

pub struct Terminal {
    identity: Identity,
    interrupted: CancellationToken,
    forwards_input: bool,
}

impl Terminal {
    pub fn new(client: &str) -> Self {
        Self {
            identity: Identity {
                client: client.into(),
                name: None,
            },
            interrupted: CancellationToken::new(),
            forwards_input: false,
        }
    }

    pub async fn execute(
        &self,
        service: &Arc<Service>,
        argv: Vec<String>,
    ) -> Result<(Reply, [Capture; 2])> {
        self.call(
            service,
            [("command".into(), argv.into())].into_iter().collect(),
        )
        .await
    }

    async fn call(
        &self,
        service: &Arc<Service>,
        arguments: Map<String, Value>,
    ) -> Result<(Reply, [Capture; 2])> {
        match service.call(crate::model::EXECUTE, arguments, self).await {
            Response::Raw(reply, output) => Ok((reply, output)),
            Response::Reply(refusal) => Ok((refusal, Default::default())),
            _ => Err(CliError::OnlyTemplates),
        }
    }
}

/// The answer comes from the terminal itself, never from input that was piped in for the command.
fn ask_on_terminal(question: &str) -> io::Result<bool> {
    let question = format!("{question}\n\nAllow it?");
    match File::options().read(true).write(true).open("/dev/tty") {
        Ok(terminal) => confirm(&question, &terminal, BufReader::new(&terminal)),
        Err(_) if io::stdin().is_terminal() => confirm(&question, io::stderr(), io::stdin().lock()),
        Err(error) => Err(error),
    }
}

impl Caller for Terminal {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn cancellation(&self) -> &CancellationToken {
        &self.interrupted
    }

    async fn ask(&self, question: &Question) -> Approval {
        let text = question.text.clone();
        match tokio::time::timeout(Approval::LIFETIME, blocking(move || ask_on_terminal(&text)))
            .await
        {
            Ok(Ok(true)) => Approval::Once,
            Ok(Ok(false)) => Approval::Declined,
            Ok(Err(_)) => Approval::NobodyToAsk,
            Err(_) => Approval::Expired,
        }
    }

    fn is_terminal(&self) -> bool {
        true
    }

    fn input(&self) -> Option<mpsc::Receiver<Bytes>> {
        let (sender, receiver) = self.forwards_input.then(|| mpsc::channel(4))?;
        std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = io::stdin().read(&mut buffer)
                && sender
                    .blocking_send(Bytes::copy_from_slice(&buffer[..count]))
                    .is_ok()
            {}
        });
        Some(receiver)
    }
}

pub async fn run(service: &Arc<Service>, arguments: Map<String, Value>) -> Result {
    let input = rustix::fs::fstat(io::stdin()).map_err(io::Error::from)?;
    let kind = FileType::from_raw_mode(input.st_mode);
    let terminal = Terminal {
        forwards_input: kind.is_fifo() || kind.is_file(),
        ..Terminal::new("shellfence run")
    };
    let termination = process::termination()?;
    let interrupted = terminal.interrupted.clone();
    tokio::spawn(async move {
        termination.await;
        interrupted.cancel();
    });
    let (reply, output) = terminal.call(service, arguments).await?;

    let mut messages: Vec<_> = reply.error.iter().chain(&reply.notes).cloned().collect();
    // Loading the policy has said this already.
    let withheld = service
        .policy
        .withheld()
        .map(|withheld| withheld.to_string());
    messages.retain(|message| Some(message) != withheld.as_ref());
    let screens: [&mut dyn Write; 2] = [&mut io::stdout(), &mut io::stderr()];
    for (capture, screen) in output.iter().zip(screens) {
        for (_, bytes) in capture.runs_from(0) {
            screen.write_all(&bytes)?;
        }
        screen.flush()?;
        let gap = capture.gap();
        if !gap.is_empty() && reply.outcome != Outcome::OutputCap {
            messages.push(format!(
                "{} bytes were left out (`limits.output`).",
                gap.end - gap.start
            ));
        }
    }
    for message in messages {
        writeln!(io::stderr(), "shellfence: {}", text::visible(&message))?;
    }
    Ok(exit_code(&reply).into())
}

/// The codes that shells and timeout(1) use.
fn exit_code(reply: &Reply) -> u8 {
    match reply.outcome {
        Outcome::Exited | Outcome::Running => {
            reply.exit_code.unwrap_or(128 + reply.signal.unwrap_or(0)) as u8
        }
        Outcome::Timeout => 124,
        Outcome::OutputCap => 125,
        Outcome::Rejected => 126,
        Outcome::ProcessError => 127,
        Outcome::Cancelled => 130,
    }
}
