//! `shellfence setup`: makes the server a client's only shell, and takes that back.

mod change;
mod clients;
mod document;
mod edits;
mod needs;

use clap::ValueEnum;
use std::io::{self, Write};

use self::change::{Change, settings_in};
pub use self::clients::Client;
use self::clients::{NAME, Purpose};
use self::needs::Needs;
use super::arguments::SetupOptions;
use super::{CliError, Result, confirm, init};
use crate::config::{POLICY_NAMES, PolicyFile, Sources};
use crate::host::Host;
use crate::model::text::{list, visible};
use crate::policy::Facts;
use crate::sys::fs;
use crate::trust::{self, Withheld};

/// In a subfolder of a repository, the policy that the client would get there.
fn of_project(sources: &Sources) -> Sources {
    let mut sources = sources.clone();
    let here = &sources.working_dir;
    let top = here.ancestors().find(|folder| folder.join(".git").exists());
    let project =
        trust::find_project(here).filter(|found| top.is_some_and(|top| found.starts_with(top)));
    if let Some(project) =
        project.filter(|_| !sources.candidates().iter().any(|file| file.exists()))
    {
        sources.search_folder = project.into();
    }
    sources
}

/// By the policy that is there or, if there is none, by the one that `init` would write.
fn needs(sources: &Sources) -> Result<(Needs, Option<Withheld>)> {
    let sources = &of_project(sources);
    if let Some(file) = trust::find_file(sources)? {
        let selected = trust::inspect(sources)?;
        return Ok((Needs::of(&selected.snapshot, file)?, selected.withheld));
    }
    let (path, text) = init::first_policy(sources, Vec::new(), false, &mut io::sink())?;
    let snapshot = trust::compile(sources, Some(PolicyFile::with_text(&path, text)?))?;
    Ok((Needs::of(&snapshot, path)?, None))
}

pub fn setup(sources: &Sources, options: &SetupOptions, out: &mut impl Write) -> Result<()> {
    let Some(client) = options.client else {
        return list_clients(sources, out);
    };
    let (needs, withheld) = needs(sources)?;
    let is_found = POLICY_NAMES.iter().any(|name| needs.policy.ends_with(name));
    if !is_found && client != Client::ClaudeDesktop {
        return Err(CliError::PolicyNotFoundByName(needs.policy));
    }
    // Its one entry may be another project's.
    if options.remove && client == Client::ClaudeDesktop && state_of(client, &needs).is_none() {
        return Ok(writeln!(out, "Nothing to change.")?);
    }
    let plan = if options.remove {
        Change::removing
    } else {
        Change::adding
    };
    // Nothing is written until every file is known to be readable.
    let changes = client
        .wanted(&needs)
        .into_iter()
        .map(plan)
        .collect::<Result<Vec<_>>>()?;
    let needs_policy = !options.remove && !needs.policy.exists();
    if options.print {
        if needs_policy {
            writeln!(out, "It would run `shellfence init` first.")?;
        }
        return changes.iter().try_for_each(|change| change.print(out));
    }
    for change in changes
        .iter()
        .filter(|change| !options.yes && !change.is_empty())
    {
        let real = fs::real_path(&change.file);
        if !real.starts_with(&needs.project) {
            change.print(out)?;
            let question = format!("{} is outside this project. Change it?", real.display());
            if !confirm(&question, &mut *out, io::stdin().lock())? {
                return Err(CliError::NotAgreed);
            }
        }
    }
    if needs_policy {
        init::write_policy(sources, Vec::new(), false, out)?;
    }
    if changes.iter().all(Change::is_empty) {
        writeln!(out, "Nothing to change.")?;
    }
    for change in &changes {
        change.carry_out(&needs.project, out)?;
    }
    if options.remove {
        return Ok(());
    }
    let mut steps = Vec::from_iter(withheld.map(|_| {
        "Read the policy, then run `shellfence trust`. Until then it does not count in full."
            .to_owned()
    }));
    if client != Client::ClaudeDesktop && Host.find_program(NAME, &Host.server_path()).is_none() {
        steps.push(format!(
            "Put {} on your PATH, since the client starts it by name.",
            needs.binary.display()
        ));
    }
    steps.extend(client.left_by_hand(&needs));
    writeln!(out, "\nLeft to do by hand:")?;
    Ok(steps
        .iter()
        .try_for_each(|step| writeln!(out, "- {step}"))?)
}

/// `None` if the server is not registered with it for this project.
fn state_of(client: Client, needs: &Needs) -> Option<&'static str> {
    let files = client
        .wanted(needs)
        .into_iter()
        .map(|wanted| (settings_in(&wanted.file), wanted.edits));
    let files: Vec<_> = files.collect();
    let edits = |wanted| {
        let all = files.iter().flat_map(|(settings, edits)| {
            edits
                .iter()
                .map(move |(purpose, edit)| (settings, purpose, edit))
        });
        all.filter(move |(_, purpose, _)| **purpose == wanted)
    };
    let (settings, _, registration) = edits(Purpose::Registration).next()?;
    let entry = settings.get(&registration.keys[0])?.get(NAME)?;
    Some(match client {
        Client::ClaudeDesktop if entry["args"][1].as_str() != needs.policy.to_str() => return None,
        Client::ClaudeDesktop => "it has no shell of its own",
        Client::Vscode => "its own shell is ON, unless you have cleared it in the tool picker",
        _ if !edits(Purpose::ShellOff).all(|(settings, _, edit)| edit.holds_in(settings)) => {
            "its own shell is still ON; `shellfence setup` turns it off"
        }
        _ if client.distrusts(&needs.project) => {
            "its own shell is still ON, until you trust this folder in the client"
        }
        _ => "its own shell is off",
    })
}

/// For `doctor`.
pub fn report(sources: &Sources, out: &mut impl Write) -> Result<()> {
    let Ok((needs, _)) = needs(sources) else {
        return Ok(());
    };
    let states = Client::value_variants()
        .iter()
        .filter_map(|client| Some((client.name(), state_of(*client, &needs)?)));
    let lines: String = states
        .map(|(name, state)| format!("  {name}: {state}\n"))
        .collect();
    Ok(match lines.is_empty() {
        true => writeln!(out, "\nNo client is set up here. See `shellfence setup`."),
        false => write!(out, "\nClients that are set up here:\n{lines}"),
    }?)
}

fn list_clients(sources: &Sources, out: &mut impl Write) -> Result<()> {
    let needs = match needs(sources) {
        Err(CliError::Config(error)) => {
            let why = error.to_string();
            writeln!(
                out,
                "This project's set-ups are not shown: {}",
                visible(&why)
            )?;
            None
        }
        needs => needs.ok(),
    };
    let mut absent = Vec::new();
    for client in Client::value_variants() {
        let (program, folder) = client.signs();
        let state = needs
            .as_ref()
            .and_then(|(needs, _)| state_of(*client, needs));
        let has_files = needs
            .iter()
            .flat_map(|(needs, _)| client.wanted(needs))
            .any(|wanted| wanted.file.exists());
        match state {
            Some(state) => writeln!(out, "{:<15} set up here; {state}", client.name())?,
            None if has_files
                || folder.exists()
                || Host.find_program(program, &Host.server_path()).is_some() =>
            {
                writeln!(
                    out,
                    "{0:<15} found; run `shellfence setup {0}`",
                    client.name()
                )?
            }
            None => absent.push(client.name()),
        }
    }
    if !absent.is_empty() {
        writeln!(out, "Not found: {}.", list(absent))?;
    }
    Ok(())
}
