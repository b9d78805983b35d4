//! The program's entry, and its subcommands.

mod arguments;
mod audit;
mod doctor;
mod explain;
mod init;
mod run;
mod schema;
pub mod tool_flags;
mod trust;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};

use self::arguments::{Cli, Command};
use crate::config::{ConfigError, Mode, Sources, Untrusted};
use crate::mcp::{self, Tokens};
use crate::policy::Snapshot;
use crate::reload::LivePolicy;
use crate::sandbox::{self, Nursery};
use crate::service::Service;
use crate::{paths, text};

type Result<T = ExitCode> = std::result::Result<T, Box<dyn std::error::Error>>;

pub fn main() -> ExitCode {
    let words: std::result::Result<Vec<String>, _> = std::env::args_os().map(|word| word.into_string()).collect();
    let outcome = match words.as_deref() {
        Ok([_, first, kind]) if first == sandbox::HELPER_ARGUMENT => return sandbox::run_helper(kind == "namespaces"),
        Ok(words) => dispatch(words),
        Err(word) => Err(format!("the argument {} is not UTF-8", text::quote(word)).into()),
    };
    crate::audit::flush();
    outcome.unwrap_or_else(|error| report(&*error))
}

fn report(error: &(dyn std::error::Error + 'static)) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let mut message = format!("shellfence: {}\n", text::visible(&error.to_string()));
    if let Some((number, line)) = error.downcast_ref::<ConfigError>().and_then(|error| error.line.as_ref()) {
        message += &format!("{number:>5} | {}\n", text::visible(&line.replace('\t', " ")));
    }
    let _ = io::stderr().write_all(message.as_bytes());
    ExitCode::FAILURE
}

fn dispatch(words: &[String]) -> Result {
    let first_tool = words.iter().take_while(|word| *word != "--").position(|word| word == tool_flags::TOOL_FLAG);
    let (own_words, tool_words) = words.split_at(first_tool.unwrap_or(words.len()));
    let mut cli = if own_words.len() > 1 { Cli::parse_from(own_words) } else { Cli::default() };
    crate::audit::init(cli.command.is_none());
    let sources = || cli.options.sources(tool_words);
    let out = &mut io::stdout();
    match cli.command.take() {
        None => return serve(&cli, tool_words),
        Some(_) if cli.http.is_some() => return Err("--http is for serving, and takes no subcommand".into()),
        Some(Command::Init { preset }) => init::init(&sources()?, preset, out)?,
        Some(Command::Check) => return check(&sources()?, out),
        Some(Command::Explain { json, argv }) => explain::explain(&read_policy(&sources()?)?, argv, json, out)?,
        Some(Command::Run { argv }) => return with_service(sources, async |service| run::run(&service, argv).await),
        Some(Command::Trust { revoke: true, .. }) => trust::revoke(&sources()?, out)?,
        Some(Command::Trust { pin, .. }) => trust::trust(&sources()?, pin, out)?,
        Some(Command::Doctor) => return doctor::doctor(&sources()?, out),
        Some(Command::Audit(filter)) => audit::audit(&sources()?, &filter)?,
        Some(Command::Schema { of }) => writeln!(out, "{:#}", schema::schema(of))?,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "shellfence", &mut script);
            out.write_all(&script)?;
        }
        Some(Command::Man) => schema::manual(Cli::command(), out)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// For subcommands that run nothing, and so may read a file that is not trusted.
fn read_policy(sources: &Sources) -> Result<Snapshot> {
    Ok(Snapshot::compile(sources.load(Untrusted::Read)?, sources)?)
}

fn check(sources: &Sources, out: &mut impl Write) -> Result {
    let snapshot = read_policy(sources)?;
    if snapshot.file.is_none()
        && snapshot.rules().is_empty()
        && !snapshot.allows_commands()
        && snapshot.templates.is_empty()
    {
        return Err("there is no policy here; run `shellfence init`, or name one with --policy".into());
    }
    for warning in snapshot.warnings().iter().chain(&snapshot.withheld) {
        writeln!(out, "warning: {}", text::visible(warning))?;
    }
    let (rules, tools, examples) = (snapshot.rules().len(), snapshot.templates.len(), snapshot.example_count());
    writeln!(out, "The policy is valid. Rules: {rules}. Tools: {tools}. Examples that hold: {examples}.")?;
    Ok(ExitCode::SUCCESS)
}

/// Runs `work` with a service, and leaves no process behind.
fn with_service<T>(
    sources: impl FnOnce() -> std::result::Result<Sources, ConfigError>,
    work: impl AsyncFnOnce(Arc<Service>) -> Result<T>,
) -> Result<T> {
    // It sets itself up on another core while the policy is read.
    let nursery = Nursery::start(true).ok();
    sandbox::prepare_server_process();
    let policy = LivePolicy::load(sources()?)?;
    let nursery = nursery.filter(|_| policy.current().mode() != Mode::Off);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(2048).build()?;
    let result = runtime.block_on(async {
        let service = Service::new(policy, nursery);
        let result = work(service.clone()).await;
        service.shut_down().await;
        result
    });
    runtime.shutdown_background();
    result
}

fn serve(cli: &Cli, tool_words: &[String]) -> Result {
    let http = cli.http.map(|address| http_settings(cli, address)).transpose()?;
    let sources = || {
        let mut sources = cli.options.sources(tool_words)?;
        sources.secret_files.extend(cli.token_file.as_ref().map(|file| paths::absolute(&sources.working_dir, file)));
        Ok(sources)
    };
    with_service(sources, async |service| {
        crate::audit::start_writer();
        tokio::spawn(service.clone().keep_warm());
        service.policy.watch()?;
        match http {
            Some(settings) => mcp::http::serve(service, settings).await?,
            None => {
                if io::stdin().is_terminal() {
                    tracing::info!(
                        "waiting for an MCP client on standard input; `shellfence run -- ls` tries a command"
                    );
                }
                mcp::stdio::serve(service).await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn http_settings(cli: &Cli, address: std::net::SocketAddr) -> Result<mcp::http::Settings> {
    let tokens = Tokens::load(cli.token_file.as_deref())?;
    if !address.ip().is_loopback() && cli.behind_tls_proxy.is_empty() {
        let fix = "put a proxy that provides TLS in front, and pass its name as --behind-tls-proxy HOST";
        return Err(
            format!("{address} is not a loopback address, so tokens would cross the network in clear; {fix}").into()
        );
    }
    Ok(mcp::http::Settings { address, tokens, hosts: cli.behind_tls_proxy.clone() })
}
