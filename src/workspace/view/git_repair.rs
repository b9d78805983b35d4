//! Deals with what no mask could cover: a protected name that appeared while a command ran, and a
//! git config that was saved by rename, which takes its mask off.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, RenameFlags};

use super::View;
use crate::git::{self, settings};
use crate::model::text::{self, quote};
use crate::sys::fs::{self, Stamp};
use crate::workspace::scan::{Finding, Scan};

const MAX_NAMED: usize = 10;

impl View {
    /// Whether the owner's next git command would use something that is new since this view was
    /// made.
    pub fn is_git_exposed(&self, scan: &Scan) -> bool {
        let is_in_use = |path: &Path| {
            let folder = path.parent().unwrap_or(path);
            let is_new_repository = scan.found.contains_key(path)
                && !scan.gitlinks.git_dirs.contains(folder)
                && !self.scanned.contains(&folder.join("config"));
            !is_new_repository
        };
        self.changes(scan)
            .iter()
            .any(|(path, for_git)| *for_git && is_in_use(path) && self.is_live(path))
    }

    /// Whether `repair` has anything to look at.
    pub fn has_new_protected_names(&self, scan: &Scan) -> bool {
        !self.changes(scan).is_empty()
    }

    /// Sets aside what git would act on, and returns notes on all that appeared.
    pub fn repair(&self, scan: &Scan) -> Vec<String> {
        let changes = self.changes(scan);
        let shown = |path: &Path| quote(path.strip_prefix(&scan.spec.workspace).unwrap_or(path));
        let (live, mut inert): (Vec<_>, Vec<_>) = changes
            .iter()
            .partition(|(path, for_git)| *for_git && self.is_live(path));
        inert.retain(|(path, _)| !self.configs.contains_key(path));

        let mut notes: Vec<_> = live
            .iter()
            .map(|(path, _)| format!("{} {}", shown(path), self.disarm(path)))
            .collect();
        notes.truncate(MAX_NAMED);
        // The owner may be the one who wrote it, and does not read the reply.
        notes.iter().for_each(|note| tracing::warn!("{note}"));
        if !inert.is_empty() {
            let names = text::list(inert.iter().take(MAX_NAMED).map(|(path, _)| shown(path)));
            let more = if inert.len() > MAX_NAMED {
                ", and more"
            } else {
                ""
            };
            notes.push(format!(
                "Protected names appeared during this call, and are read-only from now on: \
                 {names}{more}."
            ));
        }
        notes
    }

    /// Each with whether git would use it. None is reached through a link.
    fn changes(&self, scan: &Scan) -> Vec<(PathBuf, bool)> {
        let filled = self
            .vacant
            .iter()
            .filter(|(place, _)| place.symlink_metadata().is_ok());
        let first_link = |place: &Path| {
            place
                .ancestors()
                .filter(|above| above.is_symlink())
                .last()
                .map(Path::to_owned)
        };
        let mut changes: Vec<_> = filled
            .map(|(place, for_git)| (first_link(place).unwrap_or_else(|| place.clone()), *for_git))
            .collect();
        let has_moved_on = scan.generation != self.generation;
        if has_moved_on {
            let protected = scan
                .findings()
                .filter(|(_, kind)| matches!(kind, Finding::Protected | Finding::GitControl));
            let new = protected.filter(|(path, _)| !self.scanned.contains(*path));
            changes.extend(new.map(|(path, kind)| (path.clone(), kind == Finding::GitControl)));
        }
        let unsure = self
            .configs
            .iter()
            .filter(|(path, _)| has_moved_on || !scan.found.contains_key(*path));
        let replaced =
            unsure.filter(|(path, (stamp, _))| Stamp::identity(path) != *stamp && path.exists());
        changes.extend(replaced.map(|(path, _)| (path.clone(), true)));
        changes.retain(|(path, _)| {
            self.layout.is_writable(path) && scan.found.get(path) != Some(&Finding::Hidden)
        });
        changes.sort();
        changes.dedup();
        changes
    }

    fn is_live(&self, path: &Path) -> bool {
        match self.configs.contains_key(path) {
            true => !settings::all(path, |setting| self.may_stay(path, setting)),
            false => !git::is_inert(path),
        }
    }

    fn may_stay(&self, config: &Path, setting: &settings::Setting) -> bool {
        setting.is_inert()
            || self
                .configs
                .get(config)
                .is_some_and(|(_, before)| before.contains(setting))
    }

    /// Says what became of the path.
    fn disarm(&self, path: &Path) -> String {
        let is_config = self.configs.contains_key(path) || git::is_config(path);

        // A new `HEAD` can make a git folder of an old one. Moving that folder's contents would
        // unmask them.
        let is_old =
            !is_config && path.is_dir() && self.layout.masks().any(|mask| mask.starts_with(path));
        let moved = if is_old {
            path.with_file_name("HEAD")
        } else {
            path.to_owned()
        };
        let mut name: OsString = moved.file_name().unwrap_or_default().into();
        name.push(format!(".set-aside-{}", &crate::sys::random_id()[..8]));

        let mut kept = settings::read(path)
            .ok()
            .flatten()
            .filter(|_| is_config && !path.is_symlink());
        kept.iter_mut()
            .for_each(|all| all.retain(|setting| self.may_stay(path, setting)));
        let outcome = rename_in_place(&moved, &name).and_then(|()| {
            kept.as_ref()
                .map_or(Ok(()), |kept| create_in_place(path, &settings::write(kept)))
        });
        match (outcome, kept) {
            (Ok(()), Some(_)) => format!(
                "gained settings during this call that could run a program outside the sandbox. \
                 They were taken out, and the whole file is kept as {}.",
                quote(&name)
            ),
            (Ok(()), None) => format!(
                "appeared during this call. Git would act on it outside the sandbox, so {} is now \
                 {}.",
                if is_old { "the `HEAD` beside it" } else { "it" },
                quote(&name)
            ),
            (Err(error), _) => {
                format!(
                    "changed during this call and could not be set aside ({error}). Check it \
                     before running git."
                )
            }
        }
    }
}

fn folder_and_name(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (folder, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    Ok((fs::open_without_links(folder)?, name))
}

/// Renames within one folder, without following a link or replacing anything: commands may be
/// racing it.
fn rename_in_place(path: &Path, new_name: &OsStr) -> io::Result<()> {
    let (folder, name) = folder_and_name(path)?;
    let rename =
        || rustix::fs::renameat_with(&folder, name, &folder, new_name, RenameFlags::NOREPLACE);
    match rename() {
        // The command took the folder's write permission away, to keep its file in place.
        Err(rustix::io::Errno::ACCESS) => {
            let mode = Mode::from(rustix::fs::fstat(&folder)?.st_mode) | Mode::RWXU;
            rustix::fs::chmod(fs::path_of_descriptor(&folder), mode)?;
            Ok(rename()?)
        }
        renamed => Ok(renamed?),
    }
}

/// Creates a file that must not exist yet, with no link followed on the way.
fn create_in_place(path: &Path, content: &[u8]) -> io::Result<()> {
    let (folder, name) = folder_and_name(path)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = rustix::fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?;
    std::fs::File::from(file).write_all(content)
}
