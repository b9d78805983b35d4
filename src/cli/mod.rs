//! The program's entry, and its subcommands.

mod advice;
mod arguments;
mod audit;
mod changes;
mod doctor;
mod error;
mod explain;
mod init;
mod logging;
mod run;
mod schema;
mod serve;
mod setup;
mod suggestions;
pub mod tool_flags;
mod trust;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};

use self::arguments::{Cli, Command};
use self::error::CliError;
use crate::config::Sources;
use crate::model::{Mode, text};
use crate::policy::Snapshot;
use crate::sandbox;
use crate::sys::process;
use crate::sys::stderr::Stderr;
use crate::trust::{Selected, inspect};
use crate::workspace;

type Result<T = ExitCode> = std::result::Result<T, CliError>;

pub fn main() -> ExitCode {
    process::unblock_signals();
    let words = std::env::args_os().map(|word| word.into_string().map_err(CliError::NotUtf8));
    let words: Result<Vec<String>> = words.collect();
    if let Ok([_, first, kind]) = words.as_deref()
        && first == sandbox::HELPER_ARGUMENT
    {
        return sandbox::run_helper(kind);
    }
    if let Ok([_, first, purpose, arguments @ ..]) = words.as_deref()
        && first == workspace::BROKER_ARGUMENT
    {
        return sandbox::run_broker_client(purpose, arguments);
    }
    let stderr = Stderr::new();
    let result = words.and_then(|words| dispatch(&words, &stderr));
    stderr.flush();
    result.unwrap_or_else(|error| error.report())
}

fn dispatch(words: &[String], stderr: &Arc<Stderr>) -> Result {
    let first_tool = words
        .iter()
        .take_while(|word| *word != "--")
        .position(|word| word == tool_flags::TOOL_FLAG);
    let (own_words, tool_words) = words.split_at(first_tool.unwrap_or(words.len()));
    let mut cli = parse(own_words, !tool_words.is_empty())?;
    logging::start(stderr.clone(), cli.command.is_none())?;
    let Some(command) = cli.command.take() else {
        return serve::serve(&cli, tool_words, stderr);
    };
    if cli.http.is_some() {
        return Err(CliError::HttpWithSubcommand);
    }
    let sources = || cli.options.sources(tool_words);
    let out = &mut io::stdout();
    match command {
        Command::Init { preset, strict } => init::init(&sources()?, preset, strict, out)?,
        Command::Setup(options) => setup::setup(&sources()?, &options, out)?,
        Command::Check => check(&sources()?, out)?,
        Command::Explain { json, call } => {
            explain::explain(&inspect(&sources()?)?, call.into_arguments(), json, out)?
        }
        Command::Run(call) => {
            return serve::with_service(sources, None, async |service| {
                run::run(&service, call.into_arguments()).await
            });
        }
        Command::Trust { revoke: true, .. } => trust::revoke(&sources()?, out)?,
        Command::Trust { pin, .. } => trust::trust(&sources()?, pin, out)?,
        Command::Changes => changes::list(&inspect(&sources()?)?.snapshot, out)?,
        Command::Diff { id } => changes::diff(&inspect(&sources()?)?.snapshot, id.as_deref(), out)?,
        Command::Undo { id } => changes::undo(&inspect(&sources()?)?.snapshot, id.as_deref(), out)?,
        Command::Doctor => return doctor::doctor(&sources()?, out),
        Command::Audit(filter) if filter.verify => return audit::verify(&sources()?, &filter, out),
        Command::Audit(filter) => audit::audit(&sources()?, &filter)?,
        Command::Schema { of } => writeln!(out, "{:#}", schema::schema(of))?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "shellfence", &mut script);
            out.write_all(&script)?;
        }
        Command::Man => schema::manual(Cli::command(), out)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Exits after `--help`, `--version` or an error of usage.
fn parse(own_words: &[String], has_tools: bool) -> Result<Cli> {
    use clap::error::ErrorKind::{DisplayHelp, DisplayVersion};
    // Building the parser takes time that most servers can save.
    if let [] | [_] | [_, _] = own_words
        && own_words.get(1).is_none_or(|word| word == "--project")
    {
        let mut cli = Cli::default();
        cli.options.project = own_words.len() == 2;
        return Ok(cli);
    }
    Cli::try_parse_from(own_words).map_err(|error| match error.kind() {
        DisplayHelp if has_tools => CliError::NotAlone("--help"),
        DisplayVersion if has_tools || own_words.len() > 2 => CliError::NotAlone("--version"),
        _ => error.exit(),
    })
}

fn confirm(
    question: &str,
    mut screen: impl Write,
    mut keyboard: impl io::BufRead,
) -> io::Result<bool> {
    write!(screen, "{question} [y/N] ")?;
    screen.flush()?;
    let mut answer = String::new();
    keyboard.read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

fn print_difference(names: [&str; 2], [old, new]: [&str; 2], out: &mut impl Write) -> Result<()> {
    if old != new {
        let [old_name, new_name] = names.map(text::visible);
        writeln!(out, "--- {old_name}\n+++ {new_name}")?;
    }
    Ok(crate::changes::report::write_hunks(old, new, out)?)
}

fn list_hidden(snapshot: &Snapshot, out: &mut impl Write) -> Result<()> {
    let profile = &snapshot.base_context().profile;
    if profile.mode == Mode::Off {
        return Ok(());
    }
    let layout = match workspace::preview(profile, crate::sandbox::landlock_abi()) {
        Ok(layout) => layout,
        Err(error) => return Ok(writeln!(out, "warning: {error}")?),
    };
    for path in &layout.hidden {
        let Ok(name) = path.strip_prefix(&snapshot.workspace) else {
            continue;
        };
        let shown = match layout.stand_ins.get(path) {
            Some(stand_in) if stand_in.is_committed => " (shows its committed version)",
            Some(_) => " (shows a stand-in)",
            None => "",
        };
        writeln!(
            out,
            "hidden: {}{shown}",
            text::visible(&name.to_string_lossy())
        )?;
    }
    Ok(())
}

fn check(sources: &Sources, out: &mut impl Write) -> Result<()> {
    let Selected { snapshot, withheld } = inspect(sources)?;
    let rules = snapshot.rules().len();
    let tools = snapshot.templates.len();
    if snapshot.file.is_none() && rules == 0 && tools == 0 && !snapshot.allows_commands() {
        return Err(CliError::NothingToCheck);
    }
    for warning in snapshot
        .warnings()
        .into_iter()
        .chain(withheld.map(|withheld| withheld.to_string()))
    {
        writeln!(out, "warning: {}", text::visible(&warning))?;
    }
    list_hidden(&snapshot, out)?;
    let examples = snapshot.example_count();
    Ok(writeln!(
        out,
        "The policy is valid. Rules: {rules}. Tools: {tools}. Examples that hold: {examples}."
    )?)
}
