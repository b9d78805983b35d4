//! `file_changes`: lists, shows and undoes the caller's own changes.
//!
//! The server does this outside the fence. So it takes only a change that was made with the grants
//! that every call has now, and then shows and touches nothing that a command could not.

use std::io::{self, Write};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::ArgumentError;
use super::fields::{self, Field, Kind, field};
use crate::changes::{ChangeSet, Store, Subject, UndoError, report};
use crate::model::Masker;
use crate::policy::Snapshot;
use crate::reply::Reply;

const LISTED_CHANGES: usize = 20;
const MAX_REPLY_BYTES: usize = 48 << 10;

pub const FIELDS: [Field; 2] = [
    field("action", Kind::Choice(&["list", "diff", "undo"]), "", &[]),
    field("id", Kind::Text, "Default: the latest", &["change"]),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arguments {
    pub action: String,
    pub id: Option<String>,
}

impl Arguments {
    pub fn decode(arguments: Map<String, Value>) -> Result<Self, ArgumentError> {
        let given: Self = fields::decode(&FIELDS, arguments)?;
        match given.action.is_empty() {
            true => Err(ArgumentError::Missing("action")),
            false => Ok(given),
        }
    }

    pub fn run(&self, snapshot: &Snapshot, caller: Option<String>) -> Result<Reply, ArgumentError> {
        let mut text = vec![0; MAX_REPLY_BYTES];
        let mut room = &mut text[..];
        let is_cut = match self.write(snapshot, caller, &mut room) {
            Err(ArgumentError::Undo(UndoError::Store(error)))
                if error.kind() == io::ErrorKind::WriteZero =>
            {
                true
            }
            done => done.map(|()| false)?,
        };
        let length = MAX_REPLY_BYTES - room.len();
        let mut masker =
            Masker::new(snapshot.base_context().secrets.clone()).map_err(UndoError::from)?;
        let mut masked = masker.mask(&text[..length]).into_owned();
        if !is_cut {
            masked.extend_from_slice(&masker.mask(&[]));
        }
        let mut reply = Reply::of_text(String::from_utf8_lossy(&masked).into());
        reply
            .notes
            .extend(is_cut.then(|| "The rest is left out. Read the files themselves.".into()));
        Ok(reply)
    }

    fn write(
        &self,
        snapshot: &Snapshot,
        caller: Option<String>,
        out: &mut impl Write,
    ) -> Result<(), ArgumentError> {
        let store = Store::find(&snapshot.workspace);
        let all = store
            .as_ref()
            .map_or(Ok(Vec::new()), Store::sets)
            .map_err(UndoError::from)?;
        let own = || all.iter().filter(|set| set.info.caller == caller);
        if self.action == "list" {
            let latest = own().skip(own().count().saturating_sub(LISTED_CHANGES));
            return Ok(report::list(latest, &snapshot.workspace, out).map_err(UndoError::from)?);
        }
        let set = ChangeSet::pick(own(), self.id.as_deref())?;
        let profile = snapshot.base_context().profile.clone();
        if set.info.reach != Some(profile.reach()) {
            return Err(ArgumentError::ChangeOutOfReach(set.id));
        }
        if self.action == "diff" {
            return Ok(report::diff(set, &all, out).map_err(UndoError::from)?);
        }
        let subject = Subject {
            command: "file_changes undo".into(),
            caller: caller.clone(),
            profiles: vec![profile],
            retention: snapshot.retention(),
        };
        Ok(report::undo(
            &store?,
            Some(&set.id.to_string()),
            subject,
            out,
        )?)
    }
}
