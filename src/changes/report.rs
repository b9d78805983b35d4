//! Change sets as text, for the terminal and for `file_changes`.

use std::io::{self, Write};
use std::path::Path;

use similar::TextDiff;

use super::diff::FileDiff;
use super::undo::Undone;
use super::{ChangeSet, End, Store, Subject, UndoError};
use crate::model::text::{self, clip, visible};

pub fn list<'a>(
    sets: impl Iterator<Item = &'a ChangeSet>,
    workspace: &Path,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut sets = sets.peekable();
    if sets.peek().is_none() {
        writeln!(out, "No change to {} is stored.", show(workspace))?;
    }
    for set in sets {
        let time = humantime::format_rfc3339_seconds(set.started());
        let caller = set
            .info
            .caller
            .as_ref()
            .map(|name| format!("({name}) "))
            .unwrap_or_default();
        let command = clip(&set.info.command, 100);
        writeln!(
            out,
            "{:<5} {time}  {}",
            set.id,
            visible(&format!("{caller}{command}"))
        )?;
        match &set.end {
            Some(end) => writeln!(out, "      {}", end.changes)?,
            None => writeln!(out, "      still running")?,
        }
    }
    Ok(())
}

/// `subject.command` is the way to ask for an undo, without the id.
pub fn undo(
    store: &Store,
    id: Option<&str>,
    subject: Subject,
    out: &mut impl Write,
) -> Result<(), UndoError> {
    let command = subject.command.clone();
    let Undone {
        id,
        end,
        not_restored,
    } = super::undo::undo(store, id, subject)?;
    writeln!(out, "Change {id} is undone.")?;
    if !not_restored.is_empty() {
        let names = text::list(
            not_restored
                .iter()
                .map(|folder| format!("{}/", folder.display())),
        );
        writeln!(
            out,
            "Not restored, since tools fill them: {}. Install or build again.",
            visible(&clip(&names, 300))
        )?;
    }
    if let Some(End {
        changes,
        can_be_undone,
        ..
    }) = end
    {
        write!(out, "{}", changes.line())?;
        if let Some(id) = changes.id.filter(|_| can_be_undone) {
            write!(out, " `{command} {id}` takes that back.")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// `sets` is the whole store.
pub fn diff(set: &ChangeSet, sets: &[ChangeSet], out: &mut impl Write) -> io::Result<()> {
    super::diff::diff(set, sets, |file| print(file, out))
}

fn show(path: &Path) -> String {
    visible(&path.to_string_lossy()).into()
}

fn print(file: FileDiff, out: &mut impl Write) -> io::Result<()> {
    match file {
        FileDiff::Moved { from, to } => writeln!(out, "moved {} to {}", show(&from), show(&to)),
        FileDiff::Mode { path, old, new } => {
            writeln!(out, "mode of {}: {old:o} to {new:o}", show(&path))
        }
        FileDiff::Unshown { path, verb } => writeln!(out, "{verb} {}", show(&path)),
        FileDiff::Content { old, new, .. } if old == new => Ok(()),
        FileDiff::Content { path, old, new } => {
            let name = |side: &Option<_>, prefix| {
                side.as_ref()
                    .map_or("/dev/null".into(), |_| format!("{prefix}/{}", show(&path)))
            };
            writeln!(out, "--- {}\n+++ {}", name(&old, "a"), name(&new, "b"))?;
            print_hunks(&old.unwrap_or_default(), &new.unwrap_or_default(), out)
        }
    }
}

fn print_hunks(old: &[u8], new: &[u8], out: &mut impl Write) -> io::Result<()> {
    let as_text = |bytes| {
        str::from_utf8(bytes)
            .ok()
            .filter(|text| !text.contains('\0'))
    };
    let Some((old, new)) = as_text(old).zip(as_text(new)) else {
        return writeln!(out, "Binary files differ");
    };
    write_hunks(old, new, out)
}

pub fn write_hunks(old: &str, new: &str, out: &mut impl Write) -> io::Result<()> {
    let diff = TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_lines(old, new);
    // A command may have written this text, so it must not drive the terminal.
    for line in diff.unified_diff().to_string().split_terminator('\n') {
        let parts: Vec<_> = line.split('\t').map(visible).collect();
        writeln!(out, "{}", parts.join("\t"))?;
    }
    Ok(())
}
