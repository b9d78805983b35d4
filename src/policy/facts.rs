//! What the policy needs to know of the machine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::model::paths::Trace;
use crate::model::{Egress, Registries, Remote};

/// What the owner's own settings add to a download or a push, as they stand when it is judged.
#[derive(Debug, Default)]
pub struct Reach {
    pub network: Egress,
    pub remotes: Vec<Remote>,
    pub read: Vec<PathBuf>,
    pub variables: Vec<(String, String)>,
    /// The command can do its work only by cloning a submodule.
    pub lacks_submodule: bool,
}

/// What installed programs need in order to run.
#[derive(Debug, Default)]
pub struct Installation {
    /// For PATH.
    pub path: Vec<PathBuf>,
    /// The order in which the owner's terminal searches folders, if toolchains were looked for.
    pub order: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    pub env: Vec<(OsString, OsString)>,
}

/// `host::Host` answers from the real machine. No answer changes anything.
pub trait Facts: std::fmt::Debug + Send + Sync {
    fn trace(&self, path: &Path) -> Trace;

    fn is_executable(&self, path: &Path) -> bool;

    fn is_folder(&self, path: &Path) -> bool;

    fn is_root_or_home(&self, folder: &Path) -> bool;

    /// One of the server's own variables.
    fn variable(&self, name: &str) -> Option<OsString>;

    fn server_path(&self) -> Vec<PathBuf>;

    /// Finds a template tool's program, by its path or on the server's PATH.
    fn locate_tool(&self, program: &str) -> Option<(PathBuf, Installation)>;

    /// Adds the programs with these names. One in a `writable` folder may have been planted, and
    /// is passed over.
    fn add_toolchains(
        &self,
        installation: &mut Installation,
        names: &[String],
        writable: &[PathBuf],
    );

    /// Where the server keeps its own files.
    fn state_folders(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The variables that give programs the owner's language and time zone.
    fn locale(&self) -> Vec<(OsString, OsString)> {
        Vec::new()
    }

    /// Whether every command may read it.
    fn is_system_path(&self, _path: &Path) -> bool {
        false
    }

    /// Settings in a `writable` folder are not taken for the owner's.
    fn registries(&self, _kind: Registries, _workspace: &Path, _writable: &[PathBuf]) -> Reach {
        Reach::default()
    }

    /// For the `words` after `git`.
    fn remotes(
        &self,
        _words: &[String],
        _directory: &Path,
        _workspace: &Path,
        _writable: &[PathBuf],
    ) -> Reach {
        Reach::default()
    }

    /// `path` without links, if it exists.
    fn canonical(&self, path: &Path) -> Option<PathBuf> {
        let trace = self.trace(path);
        trace.exists.then_some(trace.real)
    }

    fn find_program(&self, name: &str, folders: &[PathBuf]) -> Option<PathBuf> {
        let mut candidates = folders.iter().map(|folder| folder.join(name));
        candidates.find(|path| self.is_executable(path))
    }
}
