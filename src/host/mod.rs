//! What this machine has: programs and toolchains, system folders, and the owner's settings.

pub mod certificates;
pub mod homes;
mod locale;
pub mod netrc;
pub mod outside;
mod programs;
pub mod registries;
pub mod remotes;
pub mod sockets;
pub mod system;
pub mod toolchains;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::model::Registries;
use crate::model::paths::Trace;
use crate::policy::{Facts, Installation, Reach};
use crate::sys::{fs, user};

/// The real machine, as the policy sees it.
#[derive(Debug)]
pub struct Host;

impl Facts for Host {
    fn trace(&self, path: &Path) -> Trace {
        fs::trace(path)
    }

    fn is_executable(&self, path: &Path) -> bool {
        fs::is_executable(path)
    }

    fn is_folder(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn is_root_or_home(&self, folder: &Path) -> bool {
        user::is_root_or_home(folder)
    }

    fn variable(&self, name: &str) -> Option<OsString> {
        std::env::var_os(name)
    }

    fn state_folders(&self) -> Vec<PathBuf> {
        user::state_dirs()
    }

    fn locale(&self) -> Vec<(OsString, OsString)> {
        locale::variables()
    }

    fn is_system_path(&self, path: &Path) -> bool {
        system::is_system_path(path)
    }

    fn registries(&self, kind: Registries, workspace: &Path, writable: &[PathBuf]) -> Reach {
        registries::reach(kind, workspace, writable)
    }

    fn remotes(
        &self,
        words: &[String],
        directory: &Path,
        workspace: &Path,
        writable: &[PathBuf],
    ) -> Reach {
        remotes::reach(words, directory, workspace, writable)
    }

    fn server_path(&self) -> Vec<PathBuf> {
        programs::server_path()
    }

    fn locate_tool(&self, program: &str) -> Option<(PathBuf, Installation)> {
        programs::locate_tool(program)
    }

    fn add_toolchains(
        &self,
        installation: &mut Installation,
        names: &[String],
        writable: &[PathBuf],
    ) {
        programs::add_toolchains(installation, names, writable);
    }
}
