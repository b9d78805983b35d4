//! What the owner has accepted: one record for each policy file, kept where no command can see it.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::ConfigError;
use crate::{paths, text};

const RECORD_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub path: PathBuf,
    /// The file counts even when it is merely found.
    pub trusted: bool,
    /// Only the accepted text counts.
    pub pinned: bool,
    /// The text that the owner last accepted, or that was in force when a hold began.
    pub accepted: String,
    pub hold: Option<Hold>,
}

/// Marks versions of the file that a command may have written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    /// Such a command may still be running, so every version is suspect.
    Open,
    /// Those commands have ended, and left the version with this SHA-256.
    On(String),
}

impl Record {
    pub fn new(policy: &Path) -> Self {
        let accepted = String::new();
        Self { version: RECORD_VERSION, path: policy.into(), trusted: false, pinned: false, accepted, hold: None }
    }

    pub fn location(policy: &Path) -> Option<PathBuf> {
        // The folder is resolved but the name is not, so that a link in the file's place can be swapped.
        let place = paths::Trace::of(policy.parent()?).real.join(policy.file_name()?);
        let name = format!("{}.json", text::sha256(place.as_os_str().as_bytes()));
        Some(paths::state_dir()?.join("trust").join(name))
    }

    pub fn read(policy: &Path) -> Result<Option<Self>, ConfigError> {
        let Some(location) = Self::location(policy) else { return Ok(None) };
        let fail = |why: &str| ConfigError::new(location.display(), why);
        let Ok(content) = std::fs::read(&location) else {
            return if location.exists() { Err(fail("this trust record cannot be read")) } else { Ok(None) };
        };
        match serde_json::from_slice::<Self>(&content) {
            Ok(record) if record.version == RECORD_VERSION => Ok(Some(Self { path: policy.into(), ..record })),
            Ok(_) => Err(fail("this trust record is from a newer release; upgrade shellfence")),
            Err(_) => Err(fail("this trust record is damaged; check the policy, then run `shellfence trust`")),
        }
    }

    /// Every policy file that counts when it is merely found.
    pub fn trusted_files() -> Vec<PathBuf> {
        let entries = paths::state_dir().and_then(|state| state.join("trust").read_dir().ok()).into_iter().flatten();
        let records =
            entries.filter_map(|entry| serde_json::from_slice::<Self>(&std::fs::read(entry.ok()?.path()).ok()?).ok());
        records.filter(|record| record.trusted).map(|record| record.path).collect()
    }

    pub fn write(&self) -> io::Result<()> {
        let location = Self::location(&self.path).ok_or_else(|| io::Error::other("set HOME or XDG_STATE_HOME"))?;
        let folder = location.parent().unwrap_or(&location);
        paths::create_private_dir(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec_pretty(self)?)?;
        draft.as_file().sync_all()?;
        draft.persist(&location)?;
        Ok(())
    }

    /// Why `content` must wait for `shellfence trust`, if it must.
    pub fn doubt(&self, content: &str) -> Option<&'static str> {
        let is_held = match &self.hold {
            Some(Hold::On(hash)) => *hash == text::sha256(content),
            hold => hold.is_some(),
        };
        match (content == self.accepted, self.pinned, is_held) {
            (false, true, _) => Some("has changed since it was pinned"),
            (false, _, true) => Some("changed while a command could write it"),
            _ => None,
        }
    }
}
