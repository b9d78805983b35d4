//! Decides how far the policy file counts, and compiles the result.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::record::{Distrust, TrustRecord};
use crate::config::{ConfigError, POLICY_NAMES, PolicyFile, Sources};
use crate::host::Host;
use crate::policy::{Inputs, Snapshot};

#[derive(Debug)]
pub struct Selected {
    pub snapshot: Arc<Snapshot>,
    pub withheld: Option<Withheld>,
}

/// Why the file on disk is not the policy in force.
#[derive(Clone, Debug, PartialEq)]
pub struct Withheld {
    file: PathBuf,
    reason: Distrust,
}

impl Withheld {
    /// Whether the file is ignored whole, and so may not be meant for this server at all.
    pub fn is_ignored(&self) -> bool {
        self.reason == Distrust::NotTrusted
    }
}

impl std::fmt::Display for Withheld {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let file = self.file.display();
        let fix = format!("the owner runs `shellfence trust --policy {file}`");
        let change = match self.reason {
            Distrust::NotTrusted => {
                return write!(
                    out,
                    "{file} is not trusted, so the server ignores it until {fix}."
                );
            }
            Distrust::ChangedSincePin => "has changed since it was pinned",
            Distrust::ChangedWhileExposed => "changed while a command could write it",
        };
        write!(
            out,
            "{file}, or a shared policy below it, {change}. Its denials apply, and its new grants wait until {fix}."
        )
    }
}

/// The named file, or the one that is found. A trusted file wins over one that appeared beside it.
pub fn find_file(sources: &Sources) -> Result<Option<PathBuf>, ConfigError> {
    let mut found = sources.candidates();
    found.retain(|file| sources.names_file() || file.exists());
    if found.len() < 2 {
        return Ok(found.pop());
    }
    let mut trusted = Vec::new();
    for file in &found {
        if TrustRecord::read(file)?.trusted {
            trusted.push(file);
        }
    }
    match trusted[..] {
        [] => Ok(Some(found[0].clone())),
        [only] => Ok(Some(only.clone())),
        [first, second, ..] => Err(ConfigError::new(
            first.display(),
            format!("{} is a policy too; keep one", second.display()),
        )),
    }
}

/// The nearest folder at or above `start` that has a trusted policy.
pub fn find_project(start: &Path) -> Option<&Path> {
    let is_trusted = |file: PathBuf| {
        file.exists() && TrustRecord::read(&file).is_ok_and(|record| record.trusted)
    };
    start.ancestors().find(|folder| {
        POLICY_NAMES
            .iter()
            .any(|name| is_trusted(folder.join(name)))
    })
}

/// Takes `file` as it is, trusted or not.
pub fn compile(sources: &Sources, file: Option<PolicyFile>) -> Result<Snapshot, ConfigError> {
    compile_versions(sources, file, None)
}

fn compile_versions(
    sources: &Sources,
    accepted: Option<PolicyFile>,
    unaccepted: Option<PolicyFile>,
) -> Result<Snapshot, ConfigError> {
    let inputs = Inputs {
        sources,
        unaccepted: unaccepted
            .map(|file| sources.load(Some(file)))
            .transpose()?,
        accepted: sources.load(accepted)?,
        other_policies: TrustRecord::trusted_files()?,
    };
    Snapshot::compile(inputs, Arc::new(Host))
}

/// The file as it is now, for subcommands that report on it and run nothing.
pub fn inspect(sources: &Sources) -> Result<Selected, ConfigError> {
    let Some(path) = find_file(sources)? else {
        return in_force(sources, None);
    };
    let record = TrustRecord::read(&path)?;
    let file = PolicyFile::read(&path)?;
    let reason = record.distrust(sources, &file);
    Ok(Selected {
        snapshot: compile(sources, Some(file))?.into(),
        withheld: reason.map(|reason| Withheld { file: path, reason }),
    })
}

/// The policy as far as `record`, which is that of the file that was found, lets it count.
pub(super) fn in_force(
    sources: &Sources,
    record: Option<TrustRecord>,
) -> Result<Selected, ConfigError> {
    let Some(record) = record else {
        return Ok(Selected {
            snapshot: compile(sources, None)?.into(),
            withheld: None,
        });
    };
    // A file that does not count is not even read, so that no fault in it can stop the server.
    let latest = record
        .counts(sources)
        .then(|| PolicyFile::read(&record.path))
        .transpose()?;
    let reason = latest.as_ref().map_or(Some(Distrust::NotTrusted), |file| {
        record.distrust(sources, file)
    });
    let snapshot = match reason {
        None | Some(Distrust::NotTrusted) => compile(sources, latest)?,
        Some(Distrust::ChangedSincePin | Distrust::ChangedWhileExposed) => {
            compile_versions(sources, Some(record.accepted()), latest)?
        }
    };
    Ok(Selected {
        snapshot: snapshot.into(),
        withheld: reason.map(|reason| Withheld {
            file: record.path,
            reason,
        }),
    })
}
