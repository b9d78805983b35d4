//! The grants that a call asks the person for.

use std::path::{Path, PathBuf};

use super::{Refusal, Snapshot};
use crate::config::SandboxTable;
use crate::model::NetworkGrant;
use crate::model::paths::is_among_dot_files;
use crate::model::plan::GrantRequest;

impl Snapshot {
    /// `None` if there are no requests.
    pub(super) fn requested(
        &self,
        requests: &[GrantRequest],
    ) -> Result<Option<SandboxTable>, Refusal> {
        if requests.is_empty() {
            return Ok(None);
        }
        if !self.takes_requests() {
            return Err(Refusal::NoRequests);
        }
        let mut table = SandboxTable::default();
        for request in requests {
            match request {
                GrantRequest::Net(NetworkGrant::Host) => {
                    return Err(Refusal::RequestForHostNetwork);
                }
                GrantRequest::Net(grant) => table.network.push(grant.clone()),
                GrantRequest::Read(path) => table.read.push(self.requestable(path)?),
                // Only what exists can be granted, and a new file needs its folder.
                GrantRequest::Write(path) => {
                    let real = self.requestable(path)?;
                    let mut places = real.ancestors();
                    table.write.extend(
                        places
                            .find(|place| self.facts.trace(place).exists)
                            .map(Path::to_owned),
                    );
                }
            }
        }
        Ok(Some(table))
    }

    /// Free of links, so that the person sees what would be opened.
    fn requestable(&self, path: &Path) -> Result<PathBuf, Refusal> {
        let real = self.facts.trace(path).real;
        let own = self.facts.state_folders();
        let mut closed = own
            .iter()
            .chain(&self.hidden_paths)
            .chain(&self.protected_paths);
        if closed.any(|closed| real.starts_with(self.facts.trace(closed).real)) {
            return Err(Refusal::RequestForOwnFile(path.into()));
        }
        if real.starts_with(&self.workspace) {
            return Err(Refusal::RequestInWorkspace(path.into()));
        }
        // A grant that names one lifts its mask, and that is where keys and logins are.
        let is_closed =
            |path| is_among_dot_files(path, |folder| self.facts.is_root_or_home(folder));
        match is_closed(path) || is_closed(&real) {
            true => Err(Refusal::RequestForDotFile(path.into())),
            false => Ok(real),
        }
    }
}
