//! Keeps commands from changing the policy through the one gap in its mask.
//!
//! A mask covers one file. When an editor puts another file under that name, commands that are already
//! running can write the new one. Until they have ended, each version of the file is suspect.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::LivePolicy;
use crate::config::trust::{Hold, Record};
use crate::config::{ConfigError, Mode, Sources, read_text};
use crate::paths::{Stamp, Trace};
use crate::policy::Permit;
use crate::sandbox::{Level, Profile, Sandbox};
use crate::sync::Lock;
use crate::text;

#[derive(Debug)]
pub struct Custody {
    files: Vec<PathBuf>,
    is_named: bool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    calls: HashMap<u64, Call>,
    next_call: u64,
    /// Files on which this server has an open hold.
    holding: Vec<PathBuf>,
    /// Holds that could not be written down.
    unrecorded: HashMap<PathBuf, Record>,
    holds_made: u64,
}

#[derive(Debug)]
struct Call {
    /// Each of the files, as it was when the call began.
    stamps: Vec<Option<Stamp>>,
    profiles: Vec<Arc<Profile>>,
    mode: Mode,
    sandbox: Arc<Sandbox>,
}

/// Stands for a call whose processes may be running.
#[derive(Debug)]
pub struct Exposure {
    policy: Arc<LivePolicy>,
    call: u64,
}

impl Call {
    fn could_write(&self, index: usize, file: &Path, now: Option<Stamp>) -> bool {
        let has_changed = self.stamps[index] != now && {
            let is_masked = self.sandbox.level(self.mode).is_some_and(Level::masks_workspace);
            !is_masked || self.stamps[index].map(Stamp::without_content) != now.map(Stamp::without_content)
        };
        has_changed
            && Trace::of(file).places().any(|place| self.profiles.iter().any(|profile| profile.can_write(place)))
    }
}

impl Custody {
    pub fn new(sources: &Sources) -> Self {
        let files = sources.candidates();
        // A server that was killed leaves its hold open. With the file as it was accepted, nothing is in doubt.
        for record in files.iter().filter(|file| file.exists()).filter_map(|file| Record::read(file).ok()?) {
            if record.hold == Some(Hold::Open)
                && read_text(&record.path).is_ok_and(|content| content == record.accepted)
            {
                let _ = Record { hold: None, ..record }.write();
            }
        }
        Self { files, is_named: sources.is_named(), state: Mutex::default() }
    }

    pub fn holds(&self) -> u64 {
        self.state.locked().holds_made
    }

    pub fn record_of(&self, file: &Path) -> Result<Record, ConfigError> {
        self.state.locked().record_of(file)
    }
}

impl State {
    fn record_of(&self, file: &Path) -> Result<Record, ConfigError> {
        let recorded = Record::read(file)?.unwrap_or_else(|| Record::new(file));
        let is_accepted = || recorded.trusted && read_text(file).is_ok_and(|content| content == recorded.accepted);
        Ok(self.unrecorded.get(file).filter(|_| !is_accepted()).cloned().unwrap_or(recorded))
    }
}

impl LivePolicy {
    /// Call it before the permit's first process starts, and drop the result after its last is gone.
    pub fn expose(self: &Arc<Self>, permit: &Permit, sandbox: &Arc<Sandbox>) -> Exposure {
        let call = Call {
            stamps: self.custody.files.iter().map(|file| Stamp::content(file)).collect(),
            profiles: permit.launches().iter().flatten().map(|launch| launch.context.profile.clone()).collect(),
            mode: permit.base().profile.mode,
            sandbox: sandbox.clone(),
        };
        let mut state = self.custody.state.locked();
        state.next_call += 1;
        let id = state.next_call;
        state.calls.insert(id, call);
        Exposure { policy: self.clone(), call: id }
    }

    pub(super) fn review_custody(&self) {
        self.review(None);
    }

    fn review(&self, ended: Option<u64>) {
        let mut state = self.custody.state.locked();
        let ended = ended.and_then(|call| state.calls.remove(&call));
        for (index, file) in self.custody.files.iter().enumerate() {
            let now = Stamp::content(file);
            let is_holding = state.holding.contains(file);
            if ended.as_ref().is_some_and(|call| !is_holding && !call.could_write(index, file, now)) {
                continue;
            }
            let is_open = state.calls.values().any(|call| call.could_write(index, file, now));
            if is_open || is_holding || ended.is_some() {
                self.hold(&mut state, file, is_open);
            }
        }
    }

    fn hold(&self, state: &mut State, file: &Path, is_open: bool) {
        let Ok(before) = state.record_of(file) else { return };
        if !self.custody.is_named && !before.trusted {
            return;
        }
        let (mut record, content) = (before.clone(), read_text(file));
        // Otherwise `accepted` is already right: a pin, an earlier hold or a `trust` has set it.
        let is_settled = state.holding.iter().any(|held| held == file)
            || record.pinned
            || record.hold == Some(Hold::Open)
            || (record.trusted && content.as_ref() == Ok(&record.accepted));
        if let Some((_, in_force)) = self.current().file.as_ref().filter(|(path, _)| path == file && !is_settled) {
            record.accepted = in_force.clone();
        }
        record.hold = match content {
            _ if is_open => Some(Hold::Open),
            Ok(content) => (content != record.accepted).then(|| Hold::On(text::sha256(content))),
            // What cannot be read now may be readable later, so it stays in doubt.
            Err(_) => file.symlink_metadata().is_ok().then_some(Hold::Open),
        };
        state.holding.retain(|held| held != file);
        state.holding.extend(is_open.then(|| file.into()));
        if record == before {
            return;
        }
        state.holds_made += 1;
        match record.write() {
            Ok(()) => drop(state.unrecorded.remove(file)),
            Err(error) => {
                tracing::warn!(
                    "cannot record that {} is in doubt ({error}); check it before the next start",
                    file.display()
                );
                state.unrecorded.insert(file.into(), record);
            }
        }
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        self.policy.review(Some(self.call));
    }
}
