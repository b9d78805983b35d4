//! `shellfence run`: one call from a terminal.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::process::ExitCode;
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::FileType;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Result;
use crate::engine::Outcome;
use crate::policy::Pending;
use crate::reply::Report;
use crate::service::{Answer, Approval, Caller, Identity, Service};
use crate::text;

pub struct Terminal {
    identity: Identity,
    interrupted: CancellationToken,
    forwards_input: bool,
}

impl Terminal {
    pub fn new(client: &str) -> Self {
        Self {
            identity: Identity { client: client.into(), name: None },
            interrupted: CancellationToken::new(),
            forwards_input: false,
        }
    }

    pub async fn execute(&self, service: &Arc<Service>, argv: Vec<String>) -> Result<Report> {
        match service.call(crate::tools::EXECUTE, [("command".into(), argv.into())].into_iter().collect(), self).await {
            Answer::Ran(report) => Ok(report),
            _ => Err("this policy has only template tools, and `run` needs an allowed command".into()),
        }
    }
}

/// The answer comes from the terminal itself, never from input that was piped in for the command.
fn ask(question: &str) -> io::Result<bool> {
    let terminal = std::fs::File::options().read(true).write(true).open("/dev/tty");
    let (mut screen, mut answer): (Box<dyn Write>, _) = (Box::new(io::stderr()), String::new());
    let mut keyboard: Box<dyn BufRead> = match terminal {
        Ok(terminal) => {
            screen = Box::new(terminal.try_clone()?);
            Box::new(io::BufReader::new(terminal))
        }
        Err(_) if io::stdin().is_terminal() => Box::new(io::stdin().lock()),
        Err(error) => return Err(error),
    };
    write!(screen, "{question}\n\nAllow it? [y/N] ")?;
    keyboard.read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

impl Caller for Terminal {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn cancellation(&self) -> &CancellationToken {
        &self.interrupted
    }

    async fn approve(&self, pending: &Pending) -> Approval {
        let question = pending.question.clone();
        match tokio::time::timeout(Approval::LIFETIME, crate::sync::blocking(move || ask(&question))).await {
            Ok(Ok(true)) => Approval::Granted,
            Ok(Ok(false)) => Approval::Declined,
            Ok(Err(_)) => Approval::Nobody,
            Err(_) => Approval::Expired,
        }
    }

    fn takes_jobs(&self) -> bool {
        false
    }

    fn input(&self) -> Option<mpsc::Receiver<Bytes>> {
        let (sender, receiver) = self.forwards_input.then(|| mpsc::channel(4))?;
        std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = io::stdin().read(&mut buffer)
                && sender.blocking_send(Bytes::copy_from_slice(&buffer[..count])).is_ok()
            {}
        });
        Some(receiver)
    }
}

pub async fn run(service: &Arc<Service>, argv: Vec<String>) -> Result {
    let kind = FileType::from_raw_mode(rustix::fs::fstat(io::stdin())?.st_mode);
    let terminal = Terminal { forwards_input: kind.is_fifo() || kind.is_file(), ..Terminal::new("shellfence run") };
    let (termination, interrupted) = (crate::mcp::termination()?, terminal.interrupted.clone());
    tokio::spawn(async move { (termination.await, interrupted.cancel()) });
    let Report { ending, output, .. } = terminal.execute(service, argv).await?;

    let mut messages: Vec<_> = ending.error.iter().chain(&ending.incidents).chain(&ending.notes).cloned().collect();
    let screens: [&mut dyn Write; 2] = [&mut io::stdout(), &mut io::stderr()];
    for (capture, screen) in output.iter().zip(screens) {
        capture.runs_from(0).iter().try_for_each(|(_, bytes)| screen.write_all(bytes).and_then(|()| screen.flush()))?;
        let left_out = capture.tail_start() - capture.head().len() as u64;
        messages.extend(
            (left_out > 0 && ending.outcome != Outcome::OutputCap)
                .then(|| format!("{left_out} bytes were left out (`limits.output`).")),
        );
    }
    messages.iter().try_for_each(|message| writeln!(io::stderr(), "shellfence: {}", text::visible(message)))?;
    // These are the codes that shells and timeout(1) use.
    Ok(ExitCode::from(match ending.outcome {
        Outcome::Exited | Outcome::Running => ending.exit_code.unwrap_or(128 + ending.signal.unwrap_or(0)) as u8,
        Outcome::Timeout => 124,
        Outcome::OutputCap => 125,
        Outcome::Rejected => 126,
        Outcome::ProcessError => 127,
        Outcome::Cancelled => 130,
    }))
}
