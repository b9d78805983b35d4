//! Landlock rulesets. Each asks for exactly what its ABI has, and fails rather than enforce less.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};
use rustix::fs::FileType;

use super::{checked, open_exactly};
use crate::sandbox::wire::{Access, Layout};

const NEWEST_KNOWN_ABI: u32 = 10;
const CREATE_RULESET_VERSION: u32 = 1;

/// The kernel's Landlock ABI, or 0 without Landlock. `MCP_SHELL_LANDLOCK_ABI` lowers it, to try an older kernel's fence.
pub fn abi() -> u32 {
    // SAFETY: with no attributes and this flag, the call only returns a number.
    let kernel = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, CREATE_RULESET_VERSION) };
    let cap = std::env::var("MCP_SHELL_LANDLOCK_ABI").ok().and_then(|cap| cap.trim().parse().ok());
    u32::try_from(kernel).unwrap_or(0).min(cap.unwrap_or(u32::MAX)).min(NEWEST_KNOWN_ABI)
}

/// Safe between fork and exec.
pub fn restrict(ruleset: &OwnedFd) -> io::Result<()> {
    // SAFETY: the call takes a descriptor and flags, and touches no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).map(drop)
}

struct Builder {
    abi: ABI,
    ruleset: RulesetCreated,
}

impl Builder {
    fn new(abi: u32, scopes: BitFlags<Scope>) -> io::Result<Self> {
        let abi = ABI::from(abi as i32);
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let mut ruleset = strict.handle_access(AccessFs::from_all(abi)).map_err(io::Error::other)?;
        let scopes = scopes & Scope::from_all(abi);
        if !scopes.is_empty() {
            ruleset = ruleset.scope(scopes).map_err(io::Error::other)?;
        }
        Ok(Self { abi, ruleset: ruleset.create().map_err(io::Error::other)? })
    }

    /// The host's sockets stay closed, unless a grant names the socket itself.
    fn allow(&mut self, path: &Path, access: Access, with_sockets: bool) -> io::Result<()> {
        let target = open_exactly(path)?;
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&target)?.st_mode);
        let mut rights = match access {
            Access::List => AccessFs::ReadDir.into(),
            Access::Read => AccessFs::from_read(self.abi),
            Access::Write => AccessFs::from_all(self.abi),
        };
        rights.set(AccessFs::ResolveUnix, with_sockets || kind.is_socket());
        rights &= if kind.is_dir() { AccessFs::from_all(self.abi) } else { AccessFs::from_file(self.abi) };
        (&mut self.ruleset).add_rule(PathBeneath::new(target, rights)).map(drop).map_err(io::Error::other)
    }

    fn finish(self) -> io::Result<OwnedFd> {
        Option::from(self.ruleset).ok_or_else(|| io::Error::other("Landlock is not enforced"))
    }
}

/// A second fence behind the mounts. It also stops commands from changing those mounts.
pub fn for_mount_view(layout: &Layout, abi: u32, has_host_network: bool) -> io::Result<OwnedFd> {
    let scopes = if has_host_network { Scope::AbstractUnixSocket.into() } else { BitFlags::empty() };
    let mut builder = Builder::new(abi, scopes)?;
    let grants = &layout.grants;
    builder.allow("/".as_ref(), Access::Read, false)?;
    builder.allow("/dev".as_ref(), Access::Write, false)?;
    for private in ["/tmp", "/dev/shm"].map(Path::new) {
        // A right on a folder reaches the mounts below it, and those may hold the host's sockets.
        builder.allow(private, Access::Write, !grants.iter().any(|grant| grant.path.starts_with(private)))?;
    }
    for grant in grants.iter().filter(|grant| grant.access == Access::Write || !grant.path.is_dir()) {
        builder.allow(&grant.path, grant.access, false)?;
    }
    builder.finish()
}

pub fn for_bare_host(layout: &Layout, abi: u32) -> io::Result<OwnedFd> {
    let mut builder = Builder::new(abi, Scope::AbstractUnixSocket | Scope::Signal)?;
    for grant in &layout.carved {
        match builder.allow(&grant.path, grant.access, false) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            added => added?,
        }
    }
    builder.finish()
}
