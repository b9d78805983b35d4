//! Lists folders, and files each entry by its name and its place.

use std::ffi::{OsStr, OsString};
use std::fs::{DirEntry, FileType};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{Finding, Scan, Zone};
use crate::git;
use crate::host::system;
use crate::sys::fs::{self, Stamp};
use crate::sys::inotify::WatchFor;
use crate::workspace::bulk;
use crate::workspace::patterns::is_protected_name;
use crate::workspace::secrets::SecretKind;

const GIT_DATA_NAMES: [&str; 5] = ["objects", "refs", "logs", "lfs", "rr-cache"];
/// A mask cannot name a longer path, since a cell puts its own prefix in front.
const MAX_MASK_PATH_BYTES: usize = 3800;

impl Scan {
    pub(super) fn walk(&mut self, mut pending: Vec<(PathBuf, Zone)>) {
        while let Some((folder, zone)) = pending.pop() {
            // The watch comes first, so that nothing can slip in between the two.
            let watch = self.watch.add(&folder, WatchFor::Entries);
            match watch {
                Some(watch) => drop(self.by_watch.insert(watch, folder.clone())),
                None => drop(self.polled.insert(folder.clone(), settled_stamp(&folder))),
            }
            self.folders.insert(folder.clone(), (zone, watch));
            for (name, kind) in self.list(&folder) {
                pending.extend(self.visit(&folder, &name, kind, zone));
            }
        }
    }

    /// A folder that cannot be listed to its end is filed as such, and has no entries.
    pub(super) fn list(&mut self, folder: &Path) -> Vec<(OsString, FileType)> {
        let with_kind = |entry: DirEntry| match entry.file_type() {
            Err(error) if fs::is_absent(&error) => None,
            kind => Some(kind.map(|kind| (entry.file_name(), kind))),
        };
        let listing = fs::list(folder)
            .and_then(|entries| entries.into_iter().filter_map(with_kind).collect());
        listing.unwrap_or_else(|error| {
            // Only a change of mode comes with an event. After any other fault, the next call looks
            // again.
            if crate::sys::lacks_descriptors(&error) {
                self.must_start_over = true;
            } else if error.kind() != std::io::ErrorKind::PermissionDenied {
                self.changed_later.push(folder.into());
            }
            self.record(folder.into(), Finding::Unlistable);
            Vec::new()
        })
    }

    pub(super) fn record(&mut self, path: PathBuf, finding: Finding) {
        self.found.insert(path, finding);
        self.generation += 1;
    }

    /// Files one entry. Returns it if it is a folder that must be walked.
    pub(super) fn visit(
        &mut self,
        folder: &Path,
        name: &OsStr,
        kind: FileType,
        zone: Zone,
    ) -> Option<(PathBuf, Zone)> {
        let is_control = zone != Zone::Bulk && is_git_control(folder, name, kind, zone);
        let has_built_ins = matches!(zone, Zone::Tree | Zone::BulkTop);
        let secret = match is_control && git::is_config(name.as_ref()) {
            true => Some(SecretKind::GitConfig),
            false => SecretKind::of(folder, name).filter(|_| has_built_ins),
        };
        let is_ordinary = kind.is_file()
            && !is_control
            && secret.is_none()
            && !name.as_encoded_bytes().starts_with(b".")
            && !is_protected_name(folder, name);
        if is_ordinary && self.patterns.is_empty() {
            return None;
        }
        let path = folder.join(name);

        let is_protected = is_control || (has_built_ins && is_protected_name(folder, name));
        let is_folder =
            kind.is_dir() || (kind.is_symlink() && !self.patterns.is_empty() && path.is_dir());
        let finding = if self.patterns.hides(&path, is_folder, false) {
            Some(Finding::Hidden)
        } else if self.patterns.protects(&path, is_folder, is_protected) {
            Some(if is_control {
                Finding::GitControl
            } else {
                Finding::Protected
            })
        } else {
            kind.is_socket().then_some(Finding::Socket)
        };
        let secret = secret.filter(|_| !path.is_dir() && self.patterns.leaves_to_built_ins(&path));
        let matters = finding.is_some() || secret.is_some() || kind.is_dir();
        if path.as_os_str().len() > MAX_MASK_PATH_BYTES && matters {
            self.record(folder.into(), Finding::Unlistable);
            return None;
        }
        if let Some(finding) = finding {
            self.record(path.clone(), finding);
        }
        if let Some(secret) = secret {
            self.secret_files
                .add(path.clone(), secret, self.saves.now, &mut self.watch);
        }
        if finding == Some(Finding::Hidden)
            || secret.is_some_and(|kind| kind != SecretKind::GitConfig)
        {
            self.saves.observe(folder);
        }
        if !kind.is_dir() || finding == Some(Finding::Hidden) {
            return None;
        }
        let zone = self.zone_of(&path, name, zone)?;
        Some((path, zone))
    }

    /// `None` for a folder that need not be searched.
    fn zone_of(&self, path: &Path, name: &OsStr, outer: Zone) -> Option<Zone> {
        let is_named = |names: &[&str]| names.iter().any(|listed| name == *listed);
        match outer {
            _ if system::needs_no_search(path) => None,
            Zone::Git if is_named(&GIT_DATA_NAMES) && !path.join("config").is_file() => None,
            Zone::Tree | Zone::BulkTop if name == ".git" => Some(Zone::Git),
            Zone::Tree
                if bulk::has_bulk_name(name) && bulk::is_ignored(&self.spec.workspace, path) =>
            {
                Some(Zone::BulkTop)
            }
            Zone::BulkTop if bulk::is_copy_of_project(path) => Some(Zone::Tree),
            Zone::BulkTop => self.patterns.adds_names().then_some(Zone::Bulk),
            zone => Some(zone),
        }
    }
}

fn is_git_control(folder: &Path, name: &OsStr, kind: FileType, zone: Zone) -> bool {
    if name == ".git" {
        return !kind.is_dir();
    }
    if !git::CONTROL_NAMES.iter().any(|control| name == *control) {
        return false;
    }
    match zone {
        // Below `modules`, a folder may be a submodule that happens to have such a name.
        Zone::Git => {
            !kind.is_dir() || !folder.ends_with("modules") || folder.join("config").is_file()
        }
        _ if kind.is_dir() && name != "hooks" => false,
        _ => {
            folder.join("HEAD").exists()
                && (folder.join("refs").is_dir() || folder.join("commondir").exists())
        }
    }
}

/// `None` while the last change is so recent that another could share its timestamp.
pub(super) fn settled_stamp(path: &Path) -> Option<Stamp> {
    let age = SystemTime::now().duration_since(path.metadata().ok()?.modified().ok()?);
    Stamp::content(path).filter(|_| age.map_or(true, |age| age > Duration::from_millis(20)))
}
