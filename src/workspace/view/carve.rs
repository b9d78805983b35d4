//! Cuts masks out of grants, for hosts that have Landlock and no other way to mask a file.
//!
//! A Landlock right on a folder reaches everything below it. So a folder with a mask inside gets
//! only what is true of all of it, and its other entries are granted one by one.

use std::path::{Path, PathBuf};

use super::View;
use crate::host::system;
use crate::sys::fs::Stamp;
use crate::workspace::{Access, Grant};

/// Whether the sorted `masks` hold `path`, and whether they hold something below it.
fn locate(masks: &[PathBuf], path: &Path) -> (bool, bool) {
    match masks.binary_search_by(|mask| mask.as_path().cmp(path)) {
        Ok(_) => (true, false),
        Err(next) => (
            false,
            masks.get(next).is_some_and(|mask| mask.starts_with(path)),
        ),
    }
}

impl View {
    pub(super) fn add_bare_grants(&mut self) {
        let readable = system::BARE_READABLE.map(|path| (path, Access::Read));
        let writable = system::BARE_WRITABLE.map(|path| (path, Access::Write));
        let basics = readable
            .into_iter()
            .chain(writable)
            .map(|(path, access)| Grant {
                path: path.into(),
                access,
                is_optional: true,
            });
        self.layout.bare_grants = basics.filter(|grant| grant.path.exists()).collect();
        for grant in self.layout.grants.clone() {
            if self.is_supervised {
                self.layout.bare_grants.push(grant);
            } else {
                self.carve_below(grant.path, grant.access);
            }
        }
    }

    fn carve_below(&mut self, path: PathBuf, access: Access) {
        let (is_hidden, holds_hidden) = locate(&self.layout.hidden, &path);
        let (is_protected, holds_protected) = locate(&self.layout.protected, &path);
        let access = if is_protected { Access::Read } else { access };
        if is_hidden {
            return;
        }
        let true_of_all = match (holds_hidden, holds_protected) {
            (true, _) => Access::List,
            (false, true) => Access::Read,
            (false, false) => access,
        };
        if true_of_all < access {
            self.depend_on(&path, Stamp::content);
            let entries = path.read_dir().into_iter().flatten().flatten();
            for entry in
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
            {
                self.carve_below(entry.path(), access);
            }
        }
        self.layout.bare_grants.push(Grant {
            path,
            access: true_of_all,
            is_optional: true,
        });
    }
}
