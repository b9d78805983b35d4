//! Landlock rulesets. Each asks for exactly what its ABI has, and fails rather than enforce less.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};

use super::{is_access_denied, open_exactly};
use crate::host::system;
use crate::model::paths::is_under_any;
use crate::sandbox::SetupError;
use crate::sandbox::wire::During;
use crate::workspace::{Access, Layout};

const NEWEST_KNOWN_ABI: u32 = 10;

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

struct Builder<'a> {
    /// Where a supervisor does the writing.
    supervised: &'a [PathBuf],
    abi: ABI,
    handled: BitFlags<AccessFs>,
    ruleset: RulesetCreated,
}

impl<'a> Builder<'a> {
    fn new(
        abi: u32,
        scopes: BitFlags<Scope>,
        supervised: &'a [PathBuf],
        unhandled: BitFlags<AccessFs>,
    ) -> Result<Self, SetupError> {
        let abi = ABI::from(abi as i32);
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let handled = AccessFs::from_all(abi) & !unhandled;
        let mut ruleset = built(strict.handle_access(handled))?;
        let scopes = scopes & Scope::from_all(abi);
        if !scopes.is_empty() {
            ruleset = built(ruleset.scope(scopes))?;
        }
        Ok(Self {
            supervised,
            abi,
            handled,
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
            // Binding a socket is not handed over, and loses nothing.
            Access::Write if is_under_any(path, self.supervised) => {
                AccessFs::from_read(self.abi) | AccessFs::MakeSock
            }
            Access::Write => AccessFs::from_all(self.abi),
        };
        rights.set(AccessFs::ResolveUnix, with_sockets || kind.is_socket());
        rights &= if kind.is_dir() {
            self.handled
        } else {
            self.handled & AccessFs::from_file(self.abi)
        };
        if rights.is_empty() {
            return Ok(());
        }
        built((&mut self.ruleset).add_rule(PathBeneath::new(target, rights))).map(drop)
    }

    /// What the cell cannot reach, no command can.
    fn allow_if_in_reach(&mut self, path: &Path, access: Access) -> Result<(), SetupError> {
        match self.allow(path, access, false) {
            Err(error) if is_access_denied(&error) => Ok(()),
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
    let supervised = supervised_roots(layout);
    // All that is mounted may be read, and a read-only mount or the supervisor stops truncation.
    // Handling either would have each open walk up to the root.
    let unhandled = AccessFs::from_read(ABI::V1) | AccessFs::Truncate;
    let mut builder = Builder::new(abi, scopes, supervised, unhandled)?;
    if supervised.iter().any(|root| root.starts_with("/dev")) {
        // A right on all of it would reach that root.
        for device in system::DEVICES.into_iter().chain(["/dev/pts"]) {
            builder.allow(device.as_ref(), Access::Write, false)?;
        }
    } else {
        builder.allow("/dev".as_ref(), Access::Write, false)?;
    }
    for private in layout.private_folders() {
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

fn supervised_roots(layout: &Layout) -> &[PathBuf] {
    layout
        .supervision
        .as_ref()
        .map_or(&[], |supervision| &supervision.roots)
}

pub fn for_bare_host(layout: &Layout, abi: u32) -> Result<OwnedFd, SetupError> {
    let scopes = Scope::AbstractUnixSocket | Scope::Signal;
    with_bare_grants(
        Builder::new(abi, scopes, supervised_roots(layout), BitFlags::empty())?,
        layout,
    )?
    .finish()
}

/// Without mounts, this is what holds the supervisor to the command's grants.
pub fn for_supervisor(layout: &Layout, abi: u32) -> Result<OwnedFd, SetupError> {
    let mut builder = with_bare_grants(
        Builder::new(abi, BitFlags::empty(), &[], BitFlags::empty())?,
        layout,
    )?;
    let writes_memory = crate::sys::linux::remote_memory::goes_through_proc();
    builder.allow(
        "/proc".as_ref(),
        if writes_memory {
            Access::Write
        } else {
            Access::Read
        },
        false,
    )?;
    builder.finish()
}

fn with_bare_grants<'a>(
    mut builder: Builder<'a>,
    layout: &Layout,
) -> Result<Builder<'a>, SetupError> {
    for grant in &layout.bare_grants {
        builder.allow_if_in_reach(&grant.path, grant.access)?;
    }
    Ok(builder)
}
