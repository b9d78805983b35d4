//! What this machine has: programs and toolchains, system folders, and the owner's settings.

mod programs;
mod pythons;
pub mod sockets;
pub mod system;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::model::paths::Trace;
use crate::policy::{Facts, Installation};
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
