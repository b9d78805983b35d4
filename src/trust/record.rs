//! What the owner has accepted: one record for each policy file, kept where no command can see it.
//!
//! The owner's terminal and the client that starts a server need not agree on `XDG_STATE_HOME`.
//! So a record is kept in the default state folder, and in the named one as well.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::{ConfigError, PolicyFile, SharedFile, Sources};
use crate::model::text;
use crate::sys::{fs, user};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustRecord {
    version: u32,
    pub path: PathBuf,
    /// The file counts even when it is merely found.
    pub trusted: bool,
    /// Only the accepted text counts.
    pub pinned: bool,
    /// The text that the owner last accepted, or that was in force when a hold began.
    accepted: String,
    /// The shared files as they were then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shared: Vec<SharedFile>,
    pub(super) hold: Option<Hold>,
}

/// Where else a record has been written, so that a writer without `XDG_STATE_HOME` updates it too.
#[derive(Default, Serialize, Deserialize)]
struct Copies {
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    copies: BTreeSet<PathBuf>,
}

impl Copies {
    fn listed_in(record: &Path) -> Self {
        let content = std::fs::read(record).unwrap_or_default();
        let mut listed: Self = serde_json::from_slice(&content).unwrap_or_default();
        listed.copies.retain(|copy| copy.is_file());
        listed
    }
}

#[derive(Serialize)]
struct Stored<'a> {
    #[serde(flatten)]
    record: &'a TrustRecord,
    #[serde(flatten)]
    copies: &'a Copies,
}

/// Marks versions of the file that a command may have written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Hold {
    /// Such a command may still be running, so every version is suspect.
    Open,
    /// Those commands have ended, and left the version with this SHA-256.
    On(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Distrust {
    NotTrusted,
    ChangedSincePin,
    ChangedWhileExposed,
}

/// Which servers will find a record that has been written.
#[derive(Debug, PartialEq)]
pub enum FoundBy {
    EveryServer,
    /// The default state folder cannot be written.
    OnlyWithVariable,
}

fn folders() -> impl Iterator<Item = PathBuf> {
    user::state_dirs()
        .into_iter()
        .map(|state| state.join("trust"))
}

fn unreadable(path: &Path, error: &io::Error) -> ConfigError {
    ConfigError::new(
        path.display(),
        format!("this trust record cannot be read: {}", text::cause(error)),
    )
}

impl TrustRecord {
    /// For a file that the owner has said nothing about.
    pub fn blank(policy: &Path) -> Self {
        Self {
            version: VERSION,
            path: policy.into(),
            trusted: false,
            pinned: false,
            accepted: String::new(),
            shared: Vec::new(),
            hold: None,
        }
    }

    /// Where copies of the record for `policy` may be. The default place is first.
    pub(super) fn locations(policy: &Path) -> Vec<PathBuf> {
        let Some((folder, name)) = policy.parent().zip(policy.file_name()) else {
            return Vec::new();
        };
        // The folder is resolved but the name is not, so that a link in the file's place can be
        // swapped.
        let hash = text::sha256(fs::real_path(folder).join(name).as_os_str().as_bytes());
        folders()
            .map(|folder| folder.join(format!("{hash}.json")))
            .collect()
    }

    pub fn read(policy: &Path) -> Result<Self, ConfigError> {
        let mut copies = Vec::new();
        for location in Self::locations(policy) {
            copies.extend(Self::read_copy(&location)?);
        }
        let record = copies
            .into_iter()
            .reduce(Self::reconcile)
            .unwrap_or_else(|| Self::blank(policy));
        Ok(Self {
            path: policy.into(),
            ..record
        })
    }

    fn read_copy(location: &Path) -> Result<Option<Self>, ConfigError> {
        let content = match std::fs::read(location) {
            Ok(content) => content,
            Err(error) if fs::is_out_of_reach(&error, location) => return Ok(None),
            Err(error) => return Err(unreadable(location, &error)),
        };
        let fault = match serde_json::from_slice::<Self>(&content) {
            Ok(record) if record.version == VERSION => return Ok(Some(record)),
            Ok(_) => "this trust record is from a newer release; upgrade shellfence",
            Err(_) => "this trust record is damaged; check the policy, then run `shellfence trust`",
        };
        Err(ConfigError::new(location.display(), fault))
    }

    /// Every writer updates the default copy, so it is the later one. But a writer that could not
    /// see the named copy cannot have meant to lift its pin.
    fn reconcile(default: Self, named: Self) -> Self {
        if named.pinned && !default.pinned {
            Self {
                trusted: default.trusted,
                ..named
            }
        } else {
            default
        }
    }

    /// Every policy file that counts when it is merely found.
    pub(super) fn trusted_files() -> Result<Vec<PathBuf>, ConfigError> {
        let mut files = Vec::new();
        for folder in folders() {
            let entries = match fs::list(&folder) {
                Err(error) if fs::is_out_of_reach(&error, &folder) => continue,
                listing => listing.map_err(|error| unreadable(&folder, &error))?,
            };
            // No server starts on a record that it cannot read, so such a file needs no protection.
            let records = entries
                .iter()
                .filter_map(|entry| Self::read_copy(&entry.path()).ok()?);
            files.extend(
                records
                    .filter(|record| record.trusted)
                    .map(|record| record.path),
            );
        }
        Ok(files)
    }

    pub fn accepted(&self) -> PolicyFile {
        PolicyFile {
            path: self.path.clone(),
            text: self.accepted.clone(),
            shared: self.shared.clone(),
        }
    }

    pub(super) fn is_of(&self, file: &PolicyFile) -> bool {
        self.accepted == file.text && self.shared == file.shared
    }

    pub(super) fn set_accepted(&mut self, file: PolicyFile) {
        (self.accepted, self.shared) = (file.text, file.shared);
    }

    /// The record once the owner has accepted `file`. One that is pinned stays pinned.
    pub fn accepting(mut self, file: PolicyFile, pin: bool) -> Self {
        self.set_accepted(file);
        Self {
            trusted: true,
            pinned: pin || self.pinned,
            hold: None,
            ..self
        }
    }

    pub fn revoked(self) -> Self {
        Self {
            trusted: false,
            pinned: false,
            ..self
        }
    }

    pub fn write(&self) -> io::Result<FoundBy> {
        let mut locations = Self::locations(&self.path).into_iter();
        let default = locations
            .next()
            .ok_or_else(|| io::Error::other("set HOME or XDG_STATE_HOME"))?;
        let named: BTreeSet<_> = locations.collect();
        let mut copies = Copies::listed_in(&default);
        copies.copies.extend(named.iter().cloned());
        let content = serde_json::to_vec_pretty(&Stored {
            record: self,
            copies: &copies,
        })?;
        for copy in &copies.copies {
            fs::replace(copy, &content)?;
        }
        match fs::replace(&default, &content) {
            Ok(()) => Ok(FoundBy::EveryServer),
            // An older copy that stayed there would overrule this one.
            Err(error) if named.is_empty() || default.exists() => Err(error),
            Err(_) => Ok(FoundBy::OnlyWithVariable),
        }
    }

    /// Whether any version of the file counts.
    pub(super) fn counts(&self, sources: &Sources) -> bool {
        self.trusted || sources.names_file()
    }

    /// Why `content` must wait for `shellfence trust`, if it must.
    pub(super) fn distrust(&self, sources: &Sources, content: &PolicyFile) -> Option<Distrust> {
        let is_held = || match &self.hold {
            Some(Hold::On(hash)) => *hash == content.digest(),
            hold => hold.is_some(),
        };
        if !self.counts(sources) {
            Some(Distrust::NotTrusted)
        } else if self.is_of(content) {
            None
        } else if self.pinned {
            Some(Distrust::ChangedSincePin)
        } else {
            is_held().then_some(Distrust::ChangedWhileExposed)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> PolicyFile {
        PolicyFile {
            path: "/work/policy.toml".into(),
            text: text.into(),
            shared: Vec::new(),
        }
    }

    fn trusted(text: &str) -> TrustRecord {
        TrustRecord::blank("/work/policy.toml".as_ref()).accepting(version(text), false)
    }

    #[test]
    fn a_version_waits_only_under_a_pin_or_a_hold_on_it() {
        let found = Sources::new("/work".into(), None, Vec::new());
        let held = |hold| TrustRecord {
            hold: Some(hold),
            ..trusted("a")
        };
        let cases = [
            (trusted("a"), "b", None),
            (trusted("a").revoked(), "a", Some(Distrust::NotTrusted)),
            (trusted("a").accepting(version("a"), true), "a", None),
            (
                trusted("a").accepting(version("a"), true),
                "b",
                Some(Distrust::ChangedSincePin),
            ),
            (held(Hold::Open), "b", Some(Distrust::ChangedWhileExposed)),
            (
                held(Hold::On(text::sha256("b"))),
                "b",
                Some(Distrust::ChangedWhileExposed),
            ),
            (held(Hold::On(text::sha256("b"))), "c", None),
        ];
        for (record, content, wanted) in cases {
            assert_eq!(
                record.distrust(&found, &version(content)),
                wanted,
                "{record:?} {content}"
            );
        }
    }

    #[test]
    fn a_pin_in_either_copy_holds_and_a_revocation_does_too() {
        let pinned = || trusted("a").accepting(version("a"), true);
        assert_eq!(TrustRecord::reconcile(trusted("b"), pinned()), pinned());
        assert_eq!(TrustRecord::reconcile(pinned(), trusted("b")), pinned());
        assert!(!TrustRecord::reconcile(pinned().revoked(), pinned()).trusted);
    }
}
