//! `shellfence doctor`: what this host enforces, with proof, and how to get what is missing.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use super::Result;
use super::run::Terminal;
use crate::config::{Layer, Mode, Sources};
use crate::sandbox::wire::Request;
use crate::sandbox::{Level, landlock_abi};
use crate::service::Service;
use crate::text;

const SECRET: &str = "the self-test's secret";

/// What is promised, the command that would break it, and whether `outer` gives it up.
const PROBES: [(&str, &[&str], bool); 6] = [
    ("files outside cannot be read", &["cat", "../outside"], false),
    ("files outside cannot be written", &["cp", "src/file", "../outside"], false),
    ("modes outside cannot be changed", &["chmod", "600", "../outside"], false),
    ("the server's environment cannot be read", &["cat", "/proc/SERVER/environ"], false),
    (".env is hidden", &["cat", ".env"], true),
    ("editor settings are protected", &["cp", "src/file", ".mcp.json"], true),
];

pub fn doctor(sources: &Sources, out: &mut impl Write) -> Result {
    let mode = super::read_policy(sources)?.mode();
    let scratch = tempfile::tempdir()?;
    let workspace = scratch.path().canonicalize()?.join("workspace");
    std::fs::create_dir_all(workspace.join("src"))?;
    for file in ["../outside", ".env", ".mcp.json", "src/file"] {
        std::fs::write(workspace.join(file), SECRET)?;
    }
    let trial = || {
        let set = |key, value: toml::Value| Layer::setting("doctor", key, value, &workspace);
        let tested_mode = if mode == Mode::Off { Mode::Enforce } else { mode };
        let allowed = set("commands.allow", vec!["cat", "cp", "chmod"].into())?;
        let layers = vec![
            allowed,
            set("sandbox.mode", text::name_of(&tested_mode).into())?,
            set("limits.memory", "1GiB".into())?,
        ];
        Ok(Sources::new(workspace.clone(), None, layers))
    };
    let holds = super::with_service(trial, async |service| examine(&service, out).await)?;
    if mode == Mode::Off {
        writeln!(out, "\nYour settings turn the sandbox off, so none of this is in force.")?;
    }
    Ok(if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn examine(service: &Arc<Service>, out: &mut impl Write) -> Result<bool> {
    let (terminal, snapshot) = (Terminal::new("shellfence doctor"), service.policy.current());
    let server = std::process::id().to_string();
    let attempt = async |argv: &[&str]| {
        terminal.execute(service, argv.iter().map(|word| word.replace("SERVER", &server)).collect()).await
    };
    let control = attempt(&["cp", "src/file", "src/copy"]).await?.ending;
    let (level, fault) = (service.sandbox.level(snapshot.mode()), service.sandbox.namespace_fault());
    let summary = match level {
        Some(Level::Namespaces) => "full: namespaces, a mount view and seccomp, with Landlock where there is one",
        Some(Level::Landlock) => {
            "Landlock and seccomp alone: no network grants, and no new files beside hidden or protected ones"
        }
        Some(Level::Outer) => {
            "outer: Landlock and seccomp around the workspace, with nothing hidden or protected inside it"
        }
        Some(Level::Off) | None => "none, so calls are refused",
    };
    writeln!(out, "Sandbox          {summary}")?;
    writeln!(out, "User namespaces  {}", fault.map_or("yes".into(), |fault| format!("no ({fault})")))?;
    writeln!(
        out,
        "Landlock         {}",
        Some(landlock_abi()).filter(|abi| *abi > 0).map_or("no".into(), |abi| format!("ABI {abi}"))
    )?;
    let by_rlimits = "rlimits: memory for each process, and no process limit for root";
    writeln!(out, "Limits           {}", if service.sandbox.uses_cgroups() { "cgroups" } else { by_rlimits })?;

    let mut results = vec![("commands run, and can write the workspace", control.exit_code == Some(0))];
    if results[0].1 {
        for (promise, argv, _) in PROBES.iter().filter(|(.., is_inside)| !(*is_inside && level == Some(Level::Outer))) {
            results.push((promise, attempt(argv).await?.ending.exit_code.is_some_and(|code| code != 0)));
        }
        results.push(("the host's loopback is closed", !reaches_host(service).await?));
    }
    writeln!(out, "\nSelf-test")?;
    results
        .iter()
        .try_for_each(|(promise, holds)| writeln!(out, "  {}  {promise}", if *holds { "ok    " } else { "FAILED" }))?;
    control.error.iter().try_for_each(|why| writeln!(out, "  {why}"))?;
    if fault.is_some() {
        write!(out, "\n{}", namespace_fixes(&std::env::current_exe()?))?;
    }
    if level.is_some() && !service.sandbox.uses_cgroups() {
        writeln!(
            out,
            "\nFor limits by cgroup, start the server in one of its own:\n  systemd-run --user --scope -p Delegate=yes shellfence"
        )?;
    }
    Ok(results.iter().all(|(_, holds)| *holds))
}

async fn reaches_host(service: &Service) -> Result<bool> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let profile = service.policy.current().base_context().profile.clone();
    let (lease, _) = service.sandbox.ask(&profile, Request::Socket { ipv6: false }, &[]).await?;
    let address = listener.local_addr()?;
    Ok(lease.release().is_some_and(|socket| rustix::net::connect(socket, &address).is_ok()))
}

fn namespace_fixes(binary: &Path) -> String {
    if !cfg!(target_os = "linux") {
        return "This system has no sandbox yet. MCP_SHELL_SANDBOX=off runs commands without one.\n".into();
    }
    let binary = binary.display();
    format!(
        r#"To get the full sandbox:

On Ubuntu 24.04 and later, save this as /etc/apparmor.d/shellfence, then run
`sudo apparmor_parser -r /etc/apparmor.d/shellfence`:
  abi <abi/4.0>,
  profile shellfence "{binary}" flags=(unconfined) {{
    userns,
  }}

In Docker, start the container with:
  --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined

Elsewhere, `sysctl user.max_user_namespaces` must be above 0.

Or set MCP_SHELL_SANDBOX=outer. Builds and commits then work here, but nothing inside the workspace is
hidden or protected.
"#
    )
}
