//! Tells a supervisor where to act, and what to protect there.

use std::path::PathBuf;

use super::masks::Masks;
use super::{View, ViewInputs};
use crate::git;
use crate::host::system;
use crate::model::{Level, Profile};
use crate::sys::fs::Stamp;
use crate::workspace::protection::ProtectionSpec;
use crate::workspace::{Access, Supervision, ViewError, bulk};

/// Before this ABI, Landlock forbids every rename and link between folders.
pub const ABI_WITH_MOVES: u32 = 2;

impl View {
    pub(super) fn supervision(
        &mut self,
        profile: &Profile,
        inputs: &ViewInputs,
        masks: &Masks,
    ) -> Result<Supervision, ViewError> {
        let scan = &inputs.masks.scan;
        let roots = self.supervised_roots(inputs);
        // A mask covers one spelling of a name, and only a file that is known to be there.
        let checks_reads = profile.checks_reads
            || scan.ignores_case
            || inputs.level != Level::Namespaces
            || inputs.scan.is_some_and(|scan| !scan.watches_all());

        // The supervisor knows the scan's findings by their names, unless a command has since
        // made a bulk folder of one above them.
        let is_listed = |path: &&PathBuf| {
            masks.named.contains(*path)
                || path.parent().is_some_and(|folder| {
                    bulk::outermost(&scan.workspace, folder, |_| true).is_some()
                        && !folder.ancestors().any(bulk::is_copy_of_project)
                })
                || !inputs.scan.is_some_and(|scan| scan.is_found_by_name(path))
        };
        let hidden = masks
            .hidden
            .iter()
            .filter(is_listed)
            .chain(&masks.vacant_hidden);
        let vacant = self.vacant.iter().map(|(path, _)| path);
        let protected = masks.protected.iter().filter(is_listed).chain(vacant);
        let homes = system::homes()
            .map_err(ViewError::searching("/home"))?
            .iter();
        let dot_git = scan.workspace.join(".git");
        // What it lists becomes readable.
        let alternates = scan
            .outside_git_dir
            .as_ref()
            .unwrap_or(&dot_git)
            .join(git::ALTERNATES);
        let protection = ProtectionSpec {
            scan: scan.clone(),
            hidden: hidden.cloned().collect(),
            protected: protected.cloned().chain([alternates]).collect(),
            repository: (Stamp::identity(&dot_git).map(|_| dot_git).into_iter())
                .chain(scan.outside_git_dir.clone())
                .collect(),
            homes: homes
                .filter(|home| self.layout.is_granted(home))
                .cloned()
                .collect(),
            named_grants: self.named_grants.clone(),
        };
        let mut stand_ins = self.layout.stand_ins.values();
        Ok(Supervision {
            roots,
            checks_reads,
            checks_sizes: inputs.level != Level::Namespaces
                && stand_ins.any(|stand_in| stand_in.is_committed),
            protection,
        })
    }

    /// Every grant for writing. The temporary folders need no supervisor, unless a right on them
    /// would reach a grant below, or Landlock would stop renames there.
    fn supervised_roots(&self, inputs: &ViewInputs) -> Vec<PathBuf> {
        let scratch = inputs.scratch.map(|scratch| &*scratch.writable);
        let writable = self
            .layout
            .grants
            .iter()
            .filter(|grant| grant.access == Access::Write && !grant.is_device());
        let mut roots: Vec<_> = writable
            .map(|grant| grant.path.clone())
            .filter(|path| Some(&**path) != scratch)
            .collect();
        // The innermost first, since one may lie in another.
        let private = self
            .layout
            .private_folders()
            .rev()
            .filter(|_| inputs.level == Level::Namespaces);
        for folder in private.chain(scratch) {
            if inputs.landlock_abi < ABI_WITH_MOVES
                || roots.iter().any(|root| root.starts_with(folder))
            {
                roots.push(folder.into());
            }
        }
        roots
    }
}
