//! `shellfence setup`: makes the server a client's only shell, and takes that back.

mod clients;
mod document;
mod edits;
mod needs;

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde_json::Value;

pub use self::clients::Client;
use self::clients::{NAME, Purpose, Wanted};
use self::document::Document;
use self::edits::{Applied, Misfit, Record};
use self::needs::Needs;
use super::arguments::SetupOptions;
use super::{CliError, Result, init, print_difference};
use crate::config::{PolicyFile, Sources};
use crate::host::Host;
use crate::model::text::{list, visible};
use crate::policy::Facts;
use crate::sys::fs;
use crate::trust::{self, Withheld};

/// One file, before and after. `None` stands for no file.
struct Change {
    file: PathBuf,
    before: Option<String>,
    after: Option<String>,
    record: Record,
    /// The owner's values that it replaces.
    replaced: Vec<String>,
}

fn read(file: &Path) -> Result<(Option<String>, Document)> {
    let text = match std::fs::read_to_string(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        text => Some(text.map_err(|error| CliError::CannotRead(file.into(), error))?),
    };
    let document = Document::parse(file, text.as_deref().unwrap_or_default());
    Ok((
        text,
        document.map_err(|error| CliError::ClientSettings(file.into(), error.to_string()))?,
    ))
}

fn read_settings(file: &Path) -> Result<Value> {
    Ok(read(file)?.1.value())
}

impl Change {
    fn adding(wanted: Wanted) -> Result<Self> {
        let Wanted { file, edits } = wanted;
        let (before, mut document) = read(&file)?;
        let known = Record::read(&file)
            .map_err(CliError::SetupRecord)?
            .filter(|_| before.is_some());
        let mut record = known.unwrap_or(Record::new(before.is_none(), Vec::new()));
        let (count, mut replaced) = (record.applied.len(), Vec::new());
        for (_, edit) in edits {
            let misfit = |Misfit(keys)| {
                CliError::ClientSettings(
                    file.clone(),
                    format!("`{keys}` is not of the kind that the client expects"),
                )
            };
            if let Some(applied) = edit.apply(&mut document).map_err(misfit)? {
                replaced.extend(
                    applied
                        .previous
                        .iter()
                        .map(|previous| format!("{} = {previous}", edit.keys.join("."))),
                );
                record.applied.push(applied);
            }
        }
        let after = if record.applied.len() == count {
            before.clone()
        } else {
            Some(document.text())
        };
        Ok(Self {
            file,
            before,
            after,
            record,
            replaced,
        })
    }

    /// Without a record, as in a fresh clone, whatever `setup` would write counts as its own.
    fn removing(wanted: Wanted) -> Result<Self> {
        let Wanted { file, edits } = wanted;
        let (before, mut document) = read(&file)?;
        let settings = document.value();
        let as_own = |(_, edit)| Applied {
            edit,
            previous: None,
            existing: 0,
        };
        let record = Record::read(&file).map_err(CliError::SetupRecord)?;
        let record =
            record.unwrap_or_else(|| Record::new(true, edits.into_iter().map(as_own).collect()));
        record
            .applied
            .iter()
            .rev()
            .for_each(|applied| applied.take_back(&mut document));
        let text = document.text();
        let is_blank = text
            .chars()
            .all(|each| each.is_whitespace() || "{}".contains(each));
        let after = match document.value() == settings {
            true => before.clone(),
            false => Some(text).filter(|_| !(is_blank && record.made_the_file)),
        };
        let record = Record::new(after.is_none(), Vec::new());
        Ok(Self {
            file,
            before,
            after,
            record,
            replaced: Vec::new(),
        })
    }

    fn print(&self, out: &mut impl Write) -> Result<()> {
        let name = self.file.to_string_lossy();
        let [before, after] =
            [&self.before, &self.after].map(|text| text.as_deref().unwrap_or_default());
        print_difference([&name, &name], [before, after], out)
    }

    /// The file is replaced in one step, behind any link, and keeps its mode.
    fn write(&self) -> io::Result<()> {
        let real = fs::real_path(&self.file);
        let folder = real.parent().unwrap_or(&real);
        let Some(text) = &self.after else {
            std::fs::remove_file(&real)?;
            // It goes only if it is empty.
            let _ = crate::host::system::is_dot_file(folder).then(|| std::fs::remove_dir(folder));
            return Ok(());
        };
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(folder)?;
        if let Ok(old) = real.metadata() {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(&real).map(drop)?)
    }
}

/// By the policy that is there or, if there is none, by the one that `init` would write.
fn needs(sources: &Sources) -> Result<(Needs, Option<Withheld>)> {
    if let Some(file) = trust::find_file(sources)?.filter(|file| file.exists()) {
        let selected = trust::inspect(sources)?;
        return Ok((Needs::of(&selected.snapshot, file)?, selected.withheld));
    }
    let (path, text) = init::draft(sources, Vec::new(), false, &mut io::sink())?;
    let snapshot = trust::compile(sources, Some(PolicyFile::with_text(&path, text)?))?;
    Ok((Needs::of(&snapshot, path)?, None))
}

fn agrees(question: &str, out: &mut impl Write) -> Result<bool> {
    write!(out, "{question} [y/N] ")?;
    out.flush()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

pub fn setup(sources: &Sources, options: &SetupOptions, out: &mut impl Write) -> Result<()> {
    let Some(client) = options.client else {
        return list_clients(sources, out);
    };
    let (needs, withheld) = needs(sources)?;
    let plan = if options.remove {
        Change::removing
    } else {
        Change::adding
    };
    // Nothing is written until every file is known to be readable.
    let mut changes = client
        .wanted(&needs)
        .into_iter()
        .map(plan)
        .collect::<Result<Vec<_>>>()?;
    changes.retain(|change| change.before != change.after);
    let needs_policy = !options.remove && !needs.policy.exists();
    if options.print {
        if needs_policy {
            writeln!(out, "It would run `shellfence init` first.")?;
        }
        return changes.iter().try_for_each(|change| change.print(out));
    }
    for change in changes
        .iter()
        .filter(|change| !options.yes && !fs::real_path(&change.file).starts_with(&needs.project))
    {
        change.print(out)?;
        if !agrees(
            &format!(
                "{} is outside this project. Change it?",
                fs::real_path(&change.file).display()
            ),
            out,
        )? {
            return Err(CliError::NotAgreed);
        }
    }
    if needs_policy {
        init::write_policy(sources, Vec::new(), false, out)?;
    }
    for change in &changes {
        // If the rest fails, the record holds more than was done, which is harmless. It is emptied last.
        if !options.remove {
            change
                .record
                .write(&change.file)
                .map_err(CliError::SetupRecord)?;
        }
        change
            .write()
            .map_err(|error| CliError::CannotWrite(change.file.clone(), error))?;
        if options.remove {
            change
                .record
                .write(&change.file)
                .map_err(CliError::SetupRecord)?;
        }
        let verb = if change.after.is_none() {
            "Removed"
        } else if change.before.is_none() {
            "Wrote"
        } else {
            "Changed"
        };
        writeln!(
            out,
            "{verb} {}.",
            change
                .file
                .strip_prefix(&needs.project)
                .unwrap_or(&change.file)
                .display()
        )?;
        for old in &change.replaced {
            writeln!(
                out,
                "  It had {}, which `--remove` puts back.",
                visible(old)
            )?;
        }
    }
    if changes.is_empty() {
        writeln!(out, "Nothing to change.")?;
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
    let files = client.wanted(needs).into_iter().map(|wanted| {
        (
            read_settings(&wanted.file).unwrap_or_default(),
            wanted.edits,
        )
    });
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
    let needs = needs(sources).ok();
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
