//! `shellfence changes`, `diff` and `undo`.

use std::io::Write;

use super::Result;
use crate::changes::{ChangeSet, Store, Subject, UndoError, report};
use crate::policy::Snapshot;

pub fn list(snapshot: &Snapshot, out: &mut impl Write) -> Result<()> {
    let sets = match Store::find(&snapshot.workspace) {
        Ok(store) => store.sets().map_err(UndoError::from)?,
        Err(_) => Vec::new(),
    };
    Ok(report::list(sets.iter(), &snapshot.workspace, out)?)
}

pub fn undo(snapshot: &Snapshot, id: Option<&str>, out: &mut impl Write) -> Result<()> {
    let subject = Subject {
        command: "shellfence undo".into(),
        caller: None,
        profiles: Vec::new(),
        retention: snapshot.retention(),
    };
    Ok(report::undo(
        &Store::find(&snapshot.workspace)?,
        id,
        subject,
        out,
    )?)
}

pub fn diff(snapshot: &Snapshot, id: Option<&str>, out: &mut impl Write) -> Result<()> {
    let sets = Store::find(&snapshot.workspace)?
        .sets()
        .map_err(UndoError::from)?;
    Ok(report::diff(ChangeSet::pick(sets.iter(), id)?, &sets, out)?)
}
