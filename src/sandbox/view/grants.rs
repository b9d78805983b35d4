//! Turns a profile's grants into real paths.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Ground, View, host};
use crate::paths::Trace;
use crate::sandbox::Profile;
use crate::sandbox::wire::{Access, Grant};
use crate::text::quote;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    System,
    Implied,
    Written,
}

impl View {
    pub(super) fn add_grants(&mut self, profile: &Profile, ground: &Ground) -> Result<(), String> {
        let in_workspace = if profile.workspace_writable { Access::Write } else { Access::Read };
        let mut wanted: Vec<(&Path, Access, Reason)> = vec![(&profile.workspace, in_workspace, Reason::Written)];
        wanted.extend(host::SYSTEM_FOLDERS.map(|folder| (folder.as_ref(), Access::Read, Reason::System)));
        wanted.extend(profile.implied_read.iter().map(|path| (&**path, Access::Read, Reason::Implied)));
        wanted.extend(profile.read.iter().map(|path| (&**path, Access::Read, Reason::Written)));
        wanted.extend(profile.write.iter().map(|path| (&**path, Access::Write, Reason::Written)));
        wanted
            .extend(ground.brief.subject.outside_git_dir.as_deref().map(|path| (path, in_workspace, Reason::Implied)));
        wanted.extend(ground.scratch.map(|path| (path, Access::Write, Reason::System)));
        // Often a link into /run.
        wanted.extend(profile.has_host_network().then_some((
            "/etc/resolv.conf".as_ref(),
            Access::Read,
            Reason::Implied,
        )));

        let mut grants = Vec::new();
        for (path, access, reason) in wanted {
            let Some(trace) = self.resolve(path, reason, &profile.writable_by_any)? else { continue };
            let is_root = trace.real.parent().is_none();
            self.layout.has_root |= is_root;
            let traces = if is_root {
                host::top_level_folders().iter().map(|top| Trace::of(top)).collect()
            } else {
                vec![trace]
            };
            for trace in traces.into_iter().filter(|trace| trace.exists) {
                self.layout.links.extend(trace.links);
                // A grant of everything still leaves the system's own programs as they are.
                let access = if is_root && host::is_system_path(&trace.real) { Access::Read } else { access };
                grants.push(Grant { path: trace.real, access });
            }
        }
        grants.sort_by(|a, b| a.path.cmp(&b.path).then(b.access.cmp(&a.access)));
        self.named_grants = grants.iter().map(|grant| grant.path.clone()).collect();
        for grant in grants {
            if self.grant_of(&grant.path).is_none_or(|outer| outer.access < grant.access) {
                self.layout.grants.push(grant);
            }
        }
        let mut links = std::mem::take(&mut self.layout.links);
        links.retain(|(place, _)| self.grant_of(place).is_none());
        links.sort();
        links.dedup();
        self.layout.links = links;
        Ok(())
    }

    /// `None` for a path that does not exist, or that was implied and cannot be trusted.
    fn resolve(&mut self, path: &Path, reason: Reason, writable: &[PathBuf]) -> Result<Option<Trace>, String> {
        let is_to_be_made = path.as_os_str().as_bytes().ends_with(b"/") && !path.exists();
        if is_to_be_made && Trace::of(path).link_leaving(writable).is_none() {
            std::fs::create_dir_all(path).map_err(|error| format!("{} cannot be created: {error}", quote(path)))?;
        }
        if reason != Reason::System && (reason == Reason::Written || !host::is_system_path(path)) {
            self.watch(path, false);
        }
        let trace = Trace::of(path);
        if let Some(kernel) = ["/proc", "/dev/pts"].iter().find(|kernel| trace.real.starts_with(kernel)) {
            return Err(format!("{kernel} cannot be granted, since it shows the host's processes; remove that grant"));
        }
        match trace.link_leaving(writable) {
            _ if trace.real == Path::new("/dev") => Err("/dev cannot be granted whole; name the device".into()),
            Some(link) if reason == Reason::Written => Err(format!(
                "the grant {} passes through the link {}, which a command could have made; grant its target instead",
                quote(path),
                quote(link),
            )),
            Some(_) => Ok(None),
            None => Ok(trace.exists.then_some(trace)),
        }
    }
}
