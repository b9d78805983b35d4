//! What a view gives commands besides their grants: files that stand in for the owner's, and
//! variables that lead to them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{View, ViewInputs};
use crate::model::paths::is_under_any;
use crate::model::text::sha256;
use crate::model::{Level, Profile};
use crate::sys::fs;

/// Among a cell's own mounts.
pub const FOLDER_FOR_COPIES: &str = "/dev/shellfence/copies";

#[derive(Debug, Default)]
pub struct Variables {
    /// For those that the policy leaves unset or empty.
    pub defaults: Vec<(OsString, OsString)>,
    /// Options that go before those in the variable, so that the latter win.
    pub options: Vec<(&'static str, String)>,
    /// The files that the bundle of certificates was made from. A variable that names one of them
    /// counts as unset.
    pub bundled: Vec<PathBuf>,
}

/// They are planned before the grants, which they add to, and placed after.
#[derive(Default)]
pub(super) struct Additions {
    pub readable: Vec<PathBuf>,
    /// A readable folder is granted around these, so that commands have their own.
    pub kept_free: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// Each with the text that a tool is to find there.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Those of them whose place is taken by a file of the host's.
    pub covers: Vec<(PathBuf, Vec<u8>)>,
}

impl ViewInputs<'_> {
    pub(super) fn folder_for_copies(&self) -> &Path {
        self.scratch
            .map_or(FOLDER_FOR_COPIES.as_ref(), |scratch| &scratch.read_only)
    }
}

impl Variables {
    pub(super) fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.defaults.push((name.into(), value.into()));
    }
}

impl View {
    /// Returns the path of the new file.
    pub(super) fn add_copy(&mut self, inputs: &ViewInputs, content: Vec<u8>) -> PathBuf {
        let path = inputs.folder_for_copies().join(&sha256(&content)[..16]);
        self.layout.files.insert(path.clone(), content);
        path
    }

    pub(super) fn place_files(
        &mut self,
        additions: &mut Additions,
        profile: &Profile,
        inputs: &ViewInputs,
    ) {
        let written = profile
            .read
            .iter()
            .chain(&profile.write)
            .chain([&profile.workspace]);
        let written: Vec<_> = written.map(|grant| fs::real_path(grant)).collect();
        for (path, content) in std::mem::take(&mut additions.files) {
            let real = fs::real_path(&path);
            let path = self.in_real_home(&path);
            let is_linked = self
                .layout
                .links
                .iter()
                .any(|(link, _)| path.starts_with(link));
            if self.layout.is_granted(&path) || is_linked {
                // The owner has granted such a file as it is.
                let differs = std::fs::read(&real).is_ok_and(|own| own != content);
                if differs && !is_under_any(&real, &written) {
                    additions.covers.push((real, content));
                }
            } else if self
                .home
                .as_ref()
                .is_some_and(|home| path.starts_with(&home.real))
                || (inputs.level == Level::Namespaces && !self.is_shared_place(&path))
            {
                self.layout.files.insert(path, content);
            }
        }
    }

    /// Whether other cells would see a file there.
    pub(super) fn is_shared_place(&self, path: &Path) -> bool {
        let mut temporary = crate::workspace::TEMPORARY_FOLDERS.iter();
        temporary.any(|(_, folder)| path.parent() == Some(folder.as_ref()))
    }
}
