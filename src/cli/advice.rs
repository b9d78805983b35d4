//! What `doctor` tells the owner to do. Each piece is given only where its cause is found.

use std::io::{self, Write};
use std::path::Path;

use crate::model::Level;
use crate::sys::user;

/// Settings that switch user namespaces off at 0, each with a value that switches them on.
const SYSCTLS: [(&str, u32); 4] = [
    ("user.max_user_namespaces", 15000),
    ("user.max_mnt_namespaces", 15000),
    ("user.max_pid_namespaces", 15000),
    ("user.max_net_namespaces", 15000),
];
/// Debian's own switch, which does not bind root.
const DEBIAN_SYSCTL: (&str, u32) = ("kernel.unprivileged_userns_clone", 1);
const CONTAINER_MARKS: [&str; 2] = ["/.dockerenv", "/run/.containerenv"];

fn sysctl(key: &str) -> Option<u64> {
    let file = Path::new("/proc/sys").join(key.replace('.', "/"));
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The kernel mounts no new `/proc` while part of the old one is covered, as containers cover it.
fn is_proc_covered() -> bool {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let mut points = mounts.lines().filter_map(|line| line.split(' ').nth(4));
    points
        .any(|point| point.starts_with("/proc/") && !point.starts_with("/proc/sys/fs/binfmt_misc"))
}

fn is_in_container_with_seccomp() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let has_filter = status
        .lines()
        .any(|line| line.split_whitespace().eq(["Seccomp:", "2"]));
    has_filter && CONTAINER_MARKS.iter().any(|mark| Path::new(mark).exists())
}

/// For a host without user namespaces. `level` is the fence that it has instead.
pub fn on_namespaces(
    level: Option<Level>,
    is_supervised: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    if !cfg!(target_os = "linux") {
        return writeln!(
            out,
            "\nThis system has no sandbox yet. MCP_SHELL_SANDBOX=off runs commands without one."
        );
    }
    let fixes = namespace_fixes(&std::env::current_exe()?);
    if fixes.is_empty() {
        writeln!(
            out,
            "\nThe full sandbox needs user namespaces and Linux 5.12 or later. No known setting \
             switches them off here, so look for a security policy, or a chroot, around the server."
        )?;
    } else {
        writeln!(out, "\nTo get the full sandbox:\n\n{}", fixes.join("\n\n"))?;
    }
    match level {
        Some(Level::Landlock) if !is_supervised => writeln!(
            out,
            "\nOr set MCP_SHELL_SANDBOX=outer. Builds and commits then work here, but nothing \
             inside the workspace is\nhidden or protected."
        ),
        None => writeln!(
            out,
            "\nOr set MCP_SHELL_SANDBOX=off. Commands then run without a sandbox."
        ),
        Some(_) => Ok(()),
    }
}

fn namespace_fixes(binary: &Path) -> Vec<String> {
    let mut fixes = Vec::new();
    for (key, value) in SYSCTLS
        .into_iter()
        .chain([DEBIAN_SYSCTL])
        .filter(|(key, _)| sysctl(key) == Some(0))
    {
        fixes.push(format!(
            "Run this as root, and put the setting in /etc/sysctl.d to keep it:\n  \
             sysctl -w {key}={value}"
        ));
    }
    if sysctl("kernel.apparmor_restrict_unprivileged_userns") == Some(1) {
        fixes.push(format!(
            "Save this as /etc/apparmor.d/shellfence, then run \
             `sudo apparmor_parser -r /etc/apparmor.d/shellfence`:\n  \
             abi <abi/4.0>,\n  \
             profile shellfence \"{}\" flags=(unconfined) {{\n    userns,\n  }}",
            binary.display()
        ));
    }
    if is_proc_covered() || is_in_container_with_seccomp() {
        fixes.push(
            "In Docker, start the container with:\n  --security-opt seccomp=unconfined \
             --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
                .into(),
        );
    }
    fixes
}

/// For a server whose limits go by rlimits.
pub fn on_cgroups(out: &mut impl Write) -> io::Result<()> {
    if !crate::sys::cgroup::is_run_by_systemd()
        || !Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
    {
        return Ok(());
    }
    let user = rustix::process::geteuid().as_raw();
    let manager = match user::is_root() {
        true => "",
        false if Path::new(&format!("/run/user/{user}/systemd")).is_dir() => " --user",
        false => return Ok(()),
    };
    writeln!(
        out,
        "\nFor limits by cgroup, start the server as the only process of a delegated one:"
    )?;
    writeln!(
        out,
        "  systemd-run{manager} --scope -p Delegate=yes shellfence"
    )
}
