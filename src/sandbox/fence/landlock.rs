//! Landlock rulesets. Each asks for exactly what its ABI has, and fails rather than enforce less.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};

use super::{is_out_of_reach, open_exactly};
use crate::sandbox::SetupError;
use crate::sandbox::wire::During;
use crate::workspace::{Access, Layout};

const NEWEST_KNOWN_ABI: u32 = 10;
/// Before this ABI, any ruleset forbids every rename and link between folders.
pub const ABI_WITH_MOVES: u32 = 2;

/// The kernel's Landlock ABI, or 0 without Landlock. `MCP_SHELL_LANDLOCK_ABI` lowers it, to try an
/// older kernel's fence.
pub fn abi() -> u32 {
    let cap = std::env::var("MCP_SHELL_LANDLOCK_ABI")
        .ok()
        .and_then(|cap| cap.trim().parse().ok());
    crate::sys::linux::landlock_abi()
        .min(cap.unwrap_or(u32::MAX))
        .min(NEWEST_KNOWN_ABI)
}

fn built<T>(result: Result<T, landlock::RulesetError>) -> Result<T, SetupError> {
    result
        .map_err(io::Error::other)
        .during("making a Landlock ruleset")
}

struct Builder {
    abi: ABI,
    ruleset: RulesetCreated,
}

impl Builder {
    fn new(abi: u32, scopes: BitFlags<Scope>) -> Result<Self, SetupError> {
        let abi = ABI::from(abi as i32);
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let mut ruleset = built(strict.handle_access(AccessFs::from_all(abi)))?;
        let scopes = scopes & Scope::from_all(abi);
        if !scopes.is_empty() {
            ruleset = built(ruleset.scope(scopes))?;
        }
        Ok(Self {
            abi,
            ruleset: built(ruleset.create())?,
        })
    }

    /// The host's sockets stay closed, unless a grant names the socket itself.
    fn allow(&mut self, path: &Path, access: Access, with_sockets: bool) -> Result<(), SetupError> {
        let target = open_exactly(path)?;
        let kind = super::file_type(&target)?;
        let mut rights = match access {
            Access::List => AccessFs::ReadDir.into(),
            Access::Read => AccessFs::from_read(self.abi),
            Access::Write => AccessFs::from_all(self.abi),
        };
        rights.set(AccessFs::ResolveUnix, with_sockets || kind.is_socket());
        rights &= if kind.is_dir() {
            AccessFs::from_all(self.abi)
        } else {
            AccessFs::from_file(self.abi)
        };
        built((&mut self.ruleset).add_rule(PathBeneath::new(target, rights))).map(drop)
    }

    /// What the cell cannot reach, no command can.
    fn allow_if_in_reach(&mut self, path: &Path, access: Access) -> Result<(), SetupError> {
        match self.allow(path, access, false) {
            Err(error) if is_out_of_reach(&error) => Ok(()),
            result => result,
        }
    }

    fn finish(self) -> Result<OwnedFd, SetupError> {
        let descriptor: Option<OwnedFd> = self.ruleset.into();
        descriptor
            .ok_or(io::ErrorKind::Unsupported)
            .during("making a Landlock ruleset")
    }
}

/// A second fence behind the mounts. It also stops commands from changing those mounts.
pub fn for_mount_view(
    layout: &Layout,
    abi: u32,
    has_host_network: bool,
) -> Result<OwnedFd, SetupError> {
    let scopes = if has_host_network {
        Scope::AbstractUnixSocket.into()
    } else {
        BitFlags::empty()
    };
    let mut builder = Builder::new(abi, scopes)?;

    builder.allow("/".as_ref(), Access::Read, false)?;
    builder.allow("/dev".as_ref(), Access::Write, false)?;
    for private in ["/tmp", "/dev/shm"].map(Path::new) {
        // A right on a folder reaches the mounts below it, and those may hold the host's sockets.
        builder.allow(private, Access::Write, !layout.holds_grant(private))?;
    }
    for grant in layout
        .grants
        .iter()
        .filter(|grant| grant.access == Access::Write || !grant.path.is_dir())
    {
        builder.allow_if_in_reach(&grant.path, grant.access)?;
    }
    builder.finish()
}

pub fn for_bare_host(layout: &Layout, abi: u32) -> Result<OwnedFd, SetupError> {
    let mut builder = Builder::new(abi, Scope::AbstractUnixSocket | Scope::Signal)?;
    for grant in &layout.carved {
        builder.allow_if_in_reach(&grant.path, grant.access)?;
    }
    builder.finish()
}
