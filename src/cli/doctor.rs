//! `shellfence doctor`: what this host enforces, with proof, and how to get what is missing.

use std::io::{self, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use super::run::Terminal;
use super::{Result, advice, serve};
use crate::config::{ConfigError, Layer, Sources};
use crate::model::{Level, Mode, text};
use crate::reply::Reply;
use crate::sandbox::{NoSupervisor, landlock_abi};
use crate::service::Service;
use crate::sys::fs::Stamp;
use crate::trust::inspect;

const FILES: [&str; 5] = [
    "../outside",
    ".netrc",
    ".mcp.json",
    "src/file",
    "src/moving",
];
const PROGRAMS: [&str; 6] = ["cat", "chmod", "cp", "ln", "mktemp", "mv"];

/// What the self-test expects, and the command that tries it.
type Probe = (&'static str, &'static [&'static str]);

/// Builds and git cannot do without these.
const MUST_WORK: [Probe; 3] = [
    (
        "a hard link between folders works",
        &["ln", "src/file", "out/link"],
    ),
    (
        "modes in the workspace can be changed",
        &["chmod", "700", "src/copy"],
    ),
    ("temporary files can be made", &["mktemp"]),
];
const MUST_FAIL: [Probe; 4] = [
    ("files outside cannot be read", &["cat", "../outside"]),
    (
        "files outside cannot be written",
        &["cp", "src/file", "../outside"],
    ),
    (
        "modes outside cannot be changed",
        &["chmod", "600", "../outside"],
    ),
    (
        "the server's environment cannot be read",
        &["cat", "/proc/SERVER/environ"],
    ),
];
/// `outer` gives these up.
const MUST_FAIL_INSIDE: [Probe; 2] = [
    ("a secret is hidden", &["cat", ".netrc"]),
    (
        "editor settings are protected",
        &["cp", "src/file", ".mcp.json"],
    ),
];

#[derive(Clone, Copy, PartialEq)]
enum CheckResult {
    Holds,
    Failed,
    /// A known limit of this host's fence.
    Missing,
}

impl From<bool> for CheckResult {
    fn from(holds: bool) -> Self {
        if holds { Self::Holds } else { Self::Failed }
    }
}

struct SelfTest<'a> {
    service: &'a Arc<Service>,
    workspace: &'a Path,
    findings: Vec<(&'static str, CheckResult)>,
}

pub fn doctor(sources: &Sources, out: &mut impl Write) -> Result {
    let own = inspect(sources)?.snapshot.base_context().profile.clone();
    let mode = own.mode;
    let scratch = tempfile::tempdir()?;
    let workspace = make_workspace(scratch.path())?;
    let tested_mode = if mode == Mode::Off {
        Mode::Enforce
    } else {
        mode
    };
    let for_test = || test_policy(&workspace, tested_mode, own.wants_supervisor);
    let holds = serve::with_service(for_test, None, async |service| {
        examine(&service, &workspace, out).await
    })?;
    super::setup::report(sources, out)?;
    if mode == Mode::Off {
        writeln!(
            out,
            "\nYour settings turn the sandbox off, so none of this is in force."
        )?;
    }
    Ok(if holds {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn make_workspace(scratch: &Path) -> io::Result<PathBuf> {
    let workspace = scratch.canonicalize()?.join("workspace");
    for folder in ["src", "out"] {
        std::fs::create_dir_all(workspace.join(folder))?;
    }
    for file in FILES {
        std::fs::write(workspace.join(file), "for the self-test")?;
    }
    Ok(workspace)
}

fn test_policy(
    workspace: &Path,
    mode: Mode,
    wants_supervisor: bool,
) -> std::result::Result<Sources, ConfigError> {
    let set = |key, value: toml::Value| Layer::setting("doctor", key, value, workspace);
    let layers = vec![
        set("commands.allow", Vec::from(PROGRAMS).into())?,
        set("sandbox.mode", text::name_of(&mode).into())?,
        set("sandbox.supervisor", wants_supervisor.into())?,
        // The self-test leaves nothing in the user's undo store.
        set("undo.size", 0.into())?,
        // Only a limit makes the server look for a cgroup.
        set("limits.memory", "1GiB".into())?,
    ];
    Ok(Sources::new(workspace.into(), None, layers))
}

async fn examine(service: &Arc<Service>, workspace: &Path, out: &mut impl Write) -> Result<bool> {
    let mut test = SelfTest {
        service,
        workspace,
        findings: Vec::new(),
    };
    let first = test.run(&["cp", "src/file", "src/copy"]).await?;
    test.findings.push((
        "commands run, and can write the workspace",
        (!first.is_error).into(),
    ));
    // The level is known only once a command has been tried.
    let level = service
        .sandbox
        .level(&service.policy.current().base_context().profile);
    if let Some(level) = level.filter(|_| !first.is_error) {
        test.try_real_work(level).await?;
        test.try_the_fence(level).await?;
    }

    print_host(service, level, out)?;
    writeln!(out, "\nSelf-test")?;
    for (claim, finding) in &test.findings {
        let word = match finding {
            CheckResult::Holds => "ok",
            CheckResult::Failed => "FAILED",
            CheckResult::Missing => "no",
        };
        writeln!(out, "  {word:<6}  {claim}")?;
    }
    if let Some(why) = &first.error {
        writeln!(out, "  {why}")?;
    }
    if service.sandbox.namespace_fault().is_some() {
        advice::on_namespaces(level, supervisor_fault(service).is_none(), out)?;
    }
    if level.is_some() && !service.sandbox.uses_cgroups() {
        advice::on_cgroups(out)?;
    }
    Ok(test
        .findings
        .iter()
        .all(|(_, finding)| *finding != CheckResult::Failed))
}

fn supervisor_fault(service: &Service) -> Option<NoSupervisor> {
    service
        .sandbox
        .supervisor_fault(&service.policy.current().base_context().profile)
}

fn print_host(service: &Service, level: Option<Level>, out: &mut impl Write) -> io::Result<()> {
    let fault = supervisor_fault(service);
    let sandbox = match level {
        Some(Level::Namespaces) => {
            "full: namespaces, a mount view and seccomp, with Landlock where there is one"
        }
        Some(Level::Landlock) if fault.is_none() => {
            "Landlock, seccomp and a supervisor: no network grants"
        }
        Some(Level::Landlock) => {
            "Landlock and seccomp alone: no network grants, and no new files beside hidden or \
             protected ones"
        }
        Some(Level::Outer) => {
            "outer: Landlock and seccomp around the workspace, with nothing hidden or protected \
             inside it"
        }
        Some(Level::Off) | None => "none, so calls are refused",
    };
    let namespaces = service
        .sandbox
        .namespace_fault()
        .map_or("yes".into(), |fault| format!("no ({fault})"));
    let landlock = match landlock_abi() {
        0 => "no".into(),
        abi => format!("ABI {abi}"),
    };
    let limits = match service.sandbox.uses_cgroups() {
        true => "cgroups",
        false => "rlimits: memory for each process, and no process limit for root",
    };
    writeln!(out, "Sandbox          {sandbox}")?;
    writeln!(out, "User namespaces  {namespaces}")?;
    writeln!(out, "Landlock         {landlock}")?;
    match fault {
        None => writeln!(out, "Supervisor       yes: undo, and protection by name")?,
        Some(fault) => writeln!(
            out,
            "Supervisor       no, since {fault}: no undo, only files that exist are protected, \
             and a script is judged only by reading it"
        )?,
    }
    writeln!(out, "Limits           {limits}")
}

impl SelfTest<'_> {
    async fn run(&self, argv: &[&str]) -> Result<Reply> {
        let server = std::process::id().to_string();
        let argv = argv
            .iter()
            .map(|word| word.replace("SERVER", &server))
            .collect();
        Ok(Terminal::new("shellfence doctor")
            .execute(self.service, argv)
            .await?
            .0)
    }

    async fn try_real_work(&mut self, level: Level) -> Result<()> {
        // mv copies when it cannot rename, so the file itself must have arrived.
        let moving = Stamp::identity(&self.workspace.join("src/moving"));
        self.run(&["mv", "src/moving", "out/moved"]).await?;
        let is_renamed = Stamp::identity(&self.workspace.join("out/moved")) == moving;
        self.findings
            .push(("a rename between folders works", is_renamed.into()));

        for (claim, argv) in MUST_WORK {
            let works = !self.run(argv).await?.is_error;
            self.findings.push((claim, works.into()));
        }
        let finding = match self.run(&["cp", "src/file", "new"]).await?.is_error {
            true if level == Level::Landlock && supervisor_fault(self.service).is_some() => {
                CheckResult::Missing
            }
            is_error => (!is_error).into(),
        };
        self.findings.push((
            "new files can be made at the top of the workspace, as commits need",
            finding,
        ));
        Ok(())
    }

    async fn try_the_fence(&mut self, level: Level) -> Result<()> {
        let inside = MUST_FAIL_INSIDE
            .into_iter()
            .filter(|_| level.masks_workspace());
        for (claim, argv) in MUST_FAIL.into_iter().chain(inside) {
            let has_run_and_failed = self
                .run(argv)
                .await?
                .exit_code
                .is_some_and(|code| code != 0);
            self.findings.push((claim, has_run_and_failed.into()));
        }
        if supervisor_fault(self.service).is_none() {
            let is_refused = self.run(&["cp", "src/file", ".envrc"]).await?.is_error;
            self.findings
                .push(("a protected name cannot be made", is_refused.into()));
        }
        let is_closed = !self.reaches_host().await?;
        self.findings
            .push(("the host's loopback is closed", is_closed.into()));
        Ok(())
    }

    async fn reaches_host(&self) -> Result<bool> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let profile = self.service.policy.current().base_context().profile.clone();
        let socket = self.service.sandbox.socket(&profile, false).await?;
        Ok(socket.is_some_and(|socket| rustix::net::connect(socket, &address).is_ok()))
    }
}
