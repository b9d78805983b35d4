//! Takes the server's own cgroup (version 2) for subdividing, if it is the server's to take.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use super::enable_controllers_below;

/// A helper may fork between the listing of the members and their move.
const ATTEMPTS: usize = 5;

#[derive(Debug, thiserror::Error)]
enum ClaimError {
    #[error("systemd has not delegated {0}")]
    NotDelegated(PathBuf),
    #[error("{0} holds other processes")]
    Shared(PathBuf),
}

/// Afterwards, `own` hands out controllers. Such a cgroup can hold no process, so the server and
/// its helpers move down.
pub fn claim(own: &Path) -> io::Result<()> {
    if is_run_by_systemd() && !is_delegated(own) {
        return Err(io::Error::other(ClaimError::NotDelegated(own.into())));
    }
    for _ in 0..ATTEMPTS {
        match enable_controllers_below(own) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => move_down(own)?,
            result => return result,
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

pub fn is_run_by_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// Being able to write is not enough: when the kernel kills a process for its memory, systemd
/// stops the whole unit, unless the unit is delegated.
fn is_delegated(own: &Path) -> bool {
    let is_unit = |folder: &&Path| {
        folder
            .extension()
            .is_some_and(|kind| kind == "scope" || kind == "service")
    };
    let Some(unit) = own.ancestors().find(is_unit) else {
        return false;
    };
    let mut value = [0; 1];
    let is_marked =
        rustix::fs::getxattr(unit, "user.delegate", &mut value).is_ok() && value == *b"1";
    is_marked || ask_systemd(unit).is_ok_and(|answer| answer.trim_ascii() == b"yes")
}

/// A user's manager, and any before version 251, marks nothing.
fn ask_systemd(unit: &Path) -> io::Result<Vec<u8>> {
    let user = rustix::process::geteuid().as_raw();
    let manager = format!("user@{user}.service");
    let is_users = unit
        .ancestors()
        .skip(1)
        .any(|above| above.ends_with(&manager));
    #[expect(clippy::disallowed_methods, reason = "no client's text reaches it")]
    let mut systemctl = std::process::Command::new("systemctl");
    systemctl
        .env_clear()
        .env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin")
        .env("XDG_RUNTIME_DIR", format!("/run/user/{user}"))
        .args(is_users.then_some("--user"))
        .args(["show", "--property=Delegate", "--value", "--"])
        .args(unit.file_name());
    Ok(systemctl.output()?.stdout)
}

fn move_down(own: &Path) -> io::Result<()> {
    let members = fs::read_to_string(own.join("cgroup.procs"))?;
    if members.lines().any(is_stranger) {
        return Err(io::Error::other(ClaimError::Shared(own.into())));
    }
    let leaf = own.join("server");
    fs::create_dir_all(&leaf)?;
    for member in members.lines() {
        // One that has ended need not move, and one that cannot makes the next attempt fail.
        let _ = fs::write(leaf.join("cgroup.procs"), member);
    }
    Ok(())
}

/// Whether the process lives, and is neither the server nor one of its descendants.
fn is_stranger(member: &str) -> bool {
    let server = rustix::process::getpid();
    let first = member.parse().ok().and_then(Pid::from_raw);
    let has_ended = || !Path::new("/proc").join(member).exists();
    let is_ours = std::iter::successors(first, |pid| parent_of(*pid)).any(|pid| pid == server);
    // The id 0 stands for a process of another PID namespace.
    first.is_none() || !(is_ours || has_ended())
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let status = fs::read(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    let status = String::from_utf8_lossy(&status);
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    Pid::from_raw(parent.trim().parse().ok()?)
}
