//! The repositories that one command changes, and which versions git may put at a protected path.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::ScanSpec;
use super::secrets::{MAX_SECRET_BYTES, Secrets};
use crate::git::{Provenance, Repository, Staged, Version};
use crate::sys::fs;

/// Drop it once the command is gone.
pub struct Repositories<'a> {
    spec: &'a ScanSpec,
    is_approved_fetch: bool,
    begun: Vec<Provenance>,
    staged: Staged,
}

impl ScanSpec {
    /// The outermost git folder that is or holds `path`.
    pub fn git_dir_of<'a>(&'a self, path: &'a Path) -> Option<&'a Path> {
        let is_dot_git = |above: &&Path| {
            above.starts_with(&self.workspace)
                && above
                    .file_name()
                    .is_some_and(|name| name.eq_ignore_ascii_case(".git"))
        };
        let outside = self.outside_git_dir.as_deref();
        outside
            .filter(|top| path.starts_with(top))
            .or_else(|| path.ancestors().filter(is_dot_git).last())
    }
}

impl<'a> Repositories<'a> {
    pub fn new(spec: &'a ScanSpec, is_approved_fetch: bool) -> Self {
        Self {
            spec,
            is_approved_fetch,
            begun: Vec::new(),
            staged: Staged::default(),
        }
    }

    /// Without a record, no version is known to be the owner's.
    pub fn begin(&mut self, git_dir: &Path) -> Option<&Provenance> {
        let git_dir = self.spec.git_dir_of(git_dir)?;
        if !self.begun.iter().any(|begun| begun.git_dir() == git_dir) {
            let begun = Provenance::begin(git_dir, self.is_approved_fetch);
            let report =
                |error: &_| tracing::debug!("whose commits are whose cannot be recorded: {error}");
            self.begun.push(begun.inspect_err(report).ok()?);
        }
        self.begun.iter().find(|begun| begun.git_dir() == git_dir)
    }

    pub fn allows(&mut self, path: &Path, version: &Version) -> bool {
        self.judge(path, version) == Some(true)
    }

    /// Whether a command made this protected file, or git has taken it away before. If so, git may later bring it back.
    pub fn may_discard(&mut self, path: &Path, secrets: &Secrets) -> bool {
        let is_own = secrets.is_own(path);
        let repository = Repository::around(&self.spec.workspace, path);
        let provenance = repository.and_then(|(_, repository)| self.begin(&repository.common_dir));
        match provenance.zip(version_at(path)) {
            Some((provenance, version)) if is_own => {
                provenance.note_standing(path, &version).is_ok()
            }
            Some((provenance, version)) => provenance.has_stood(path, &version),
            None => is_own,
        }
    }

    fn judge(&mut self, path: &Path, version: &Version) -> Option<bool> {
        let workspace = &self.spec.workspace;
        let (work_tree, repository) = Repository::around(workspace, path)?;
        let is_removal = matches!(version, Version::Any);
        if is_removal {
            // Git takes an untracked one for ignored, and so for something to overwrite.
            self.staged.version_of(workspace, path)?;
        }
        let provenance = self.begin(&repository.common_dir)?;
        if is_removal
            && version_at(path).is_some_and(|version| provenance.has_stood(path, &version))
        {
            return Some(true);
        }
        let is_owners = provenance.is_owners(&repository, work_tree, path, version)?;
        if is_owners && is_removal && !path.is_symlink() {
            provenance.note_standing(path, &version_at(path)?).ok()?;
        }
        Some(is_owners)
    }
}

fn version_at(path: &Path) -> Option<Version> {
    let handle = File::from(fs::open_without_links(path).ok()?);
    let metadata = handle
        .metadata()
        .ok()
        .filter(|metadata| metadata.is_file())?;
    let file = File::open(fs::path_of_descriptor(&handle)).ok()?;
    Some(Version::File {
        content: fs::read_whole(&file, MAX_SECRET_BYTES).ok()?,
        is_executable: metadata.mode() & 0o100 != 0,
    })
}

impl Drop for Repositories<'_> {
    fn drop(&mut self) {
        for provenance in self.begun.drain(..) {
            // The record then goes on taking what it sees for a command's.
            let _ = provenance.end();
        }
    }
}
