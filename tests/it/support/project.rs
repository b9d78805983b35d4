//! A workspace with a home folder beside it, and the ways to start the binary there.

#![expect(
    clippy::disallowed_methods,
    reason = "tests start the binary and the host's tools"
)]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use super::{Client, Era, Value};

const BINARY: &str = env!("CARGO_BIN_EXE_shellfence");
const NOBODY: u32 = 65534;
const DROP_CAPABILITIES: &str = "setpriv --bounding-set=-all --inh-caps=-all";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    /// As in Docker: no user namespace can be made. The number caps the Landlock ABI.
    NoNamespaces(u32),
    /// As on Ubuntu: the user namespace is made, and a later step fails.
    LateRefusal,
}

impl Host {
    /// Whether the user who runs the tests can really make a user namespace.
    pub fn has_namespaces() -> bool {
        static HAS_NAMESPACES: LazyLock<bool> = LazyLock::new(|| {
            let attempt = Command::new("unshare").args(["-Ur", "true"]).output();
            attempt.unwrap().status.success()
        });
        *HAS_NAMESPACES
    }
}

pub struct Project {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    pub workspace: PathBuf,
    pub working_dir: PathBuf,
    user: Option<u32>,
    wrapper: Vec<String>,
    env: Vec<(String, String)>,
    arguments: Vec<String>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Project {
    pub fn new() -> Self {
        Self::under("/var/tmp", "work")
    }

    pub fn under(parent: &str, name: &str) -> Self {
        let folder = tempfile::Builder::new()
            .prefix("shellfence-test-")
            .tempdir_in(parent)
            .unwrap();
        let root = folder.path().canonicalize().unwrap();
        let workspace = root.join(name);
        [&workspace, &root.join("home")]
            .iter()
            .for_each(|folder| fs::create_dir(folder).unwrap());
        let (wrapper, env, arguments) = Default::default();
        Self {
            _folder: folder,
            root,
            working_dir: workspace.clone(),
            workspace,
            user: None,
            wrapper,
            env,
            arguments,
        }
    }

    /// Run by an ordinary user, even when the tests are run by root.
    pub fn ordinary() -> Self {
        let mut project = Self::new();
        if rustix::process::geteuid().is_root() {
            project.user = Some(NOBODY);
            // The build folder may be closed to other users. No descriptor for writing may be open
            // when it runs.
            let copy = project.root.join("shellfence");
            fs::hard_link(BINARY, &copy).unwrap_or_else(|_| {
                assert!(
                    Command::new("cp")
                        .arg(BINARY)
                        .arg(&copy)
                        .status()
                        .unwrap()
                        .success()
                )
            });
            [&project.root, &project.workspace, &project.home()]
                .iter()
                .for_each(|folder| project.own(folder));
        }
        project
    }

    /// One as the user who runs the tests and, if that is root, one as an ordinary user.
    pub fn for_each_user() -> Vec<Self> {
        [
            Some(Self::new()),
            rustix::process::geteuid().is_root().then(Self::ordinary),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    pub fn allowing(programs: &str) -> Self {
        Self::new().env("ALLOW_COMMANDS", programs)
    }

    /// With a shell, so that only the sandbox stands in the way.
    pub fn with_shell(self) -> Self {
        self.env("MCP_SHELL_ALLOW_CODE", "sh,python3")
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env
            .push((name.into(), value.as_ref().to_str().unwrap().into()));
        self
    }

    pub fn args(mut self, line: &str) -> Self {
        self.arguments.extend(super::words(line));
        self
    }

    pub fn set(mut self, assignment: &str) -> Self {
        self.arguments
            .splice(..0, ["--set".into(), assignment.into()]);
        self
    }

    /// As on a host that cannot have one.
    pub fn without_supervisor(self) -> Self {
        self.set("sandbox.supervisor=false")
    }

    pub fn policy(self, text: &str) -> Self {
        self.write("policy.toml", text);
        let file = self.path("policy.toml");
        self.env("MCP_SHELL_POLICY", file)
    }

    /// Starts the binary in new namespaces, after `script` has prepared them.
    pub fn after(mut self, unshare_flags: &str, script: &str, launcher: &str) -> Self {
        let script = format!("{script} && exec {launcher} \"$@\"");
        self.wrapper = ["unshare", unshare_flags, "sh", "-c", &script, "sh"]
            .map(String::from)
            .into();
        self
    }

    /// Starts the binary through one more program, which gets the rest as its last arguments.
    pub fn through(mut self, launcher: &[&str]) -> Self {
        self.wrapper
            .extend(launcher.iter().map(|word| word.to_string()));
        self
    }

    pub fn on(self, host: Host) -> Self {
        match host {
            Host::NoNamespaces(abi) if !Host::has_namespaces() => {
                self.env("MCP_SHELL_LANDLOCK_ABI", abi.to_string())
            }
            Host::NoNamespaces(abi) => self
                .after(
                    "-Ur",
                    "echo 0 > /proc/sys/user/max_user_namespaces",
                    DROP_CAPABILITIES,
                )
                .env("MCP_SHELL_LANDLOCK_ABI", abi.to_string()),
            // With part of /proc covered, the kernel refuses to mount a new one.
            Host::LateRefusal => self.after("-Urm", "mount --bind /dev/null /proc/timer_list", ""),
        }
    }

    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    pub fn state(&self) -> PathBuf {
        self.home().join(".local/state/shellfence")
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.workspace.join(relative)
    }

    fn own(&self, path: &Path) {
        std::os::unix::fs::lchown(path, self.user, self.user).unwrap();
    }

    pub fn mkdir(&self, relative: impl AsRef<Path>) -> &Self {
        let path = self.path(relative);
        for folder in path
            .ancestors()
            .take_while(|folder| !folder.exists())
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            fs::create_dir(folder)
                .or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })
                .unwrap();
            self.own(folder);
        }
        self
    }

    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(relative);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.own(&path);
        self
    }

    /// As editors do it.
    pub fn save_by_rename(&self, relative: &str, content: &str) -> &Self {
        self.write("../draft", content);
        fs::rename(self.path("../draft"), self.path(relative)).unwrap();
        self
    }

    pub fn script(&self, relative: &str, body: &str) -> &Self {
        self.write(relative, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(relative), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn link(&self, target: impl AsRef<Path>, relative: &str) -> &Self {
        std::os::unix::fs::symlink(target, self.path(relative)).unwrap();
        self.own(&self.path(relative));
        self
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    pub fn has(&self, relative: &str) -> bool {
        self.path(relative).symlink_metadata().is_ok()
    }

    fn process(&self, argv: Vec<String>) -> Command {
        let mut command = Command::new(&argv[0]);
        command
            .args(&argv[1..])
            .current_dir(&self.working_dir)
            .env_clear()
            .stdin(Stdio::null());
        command
            .env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin")
            .env("HOME", self.home())
            .envs(self.env.clone());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub fn binary(&self) -> String {
        self.user.map_or(BINARY.into(), |_| {
            self.root.join("shellfence").display().to_string()
        })
    }

    /// `leading` comes before the project's own arguments.
    pub fn command(&self, leading: &[String]) -> Command {
        let (subcommand, argv) = leading.split_at(
            leading
                .iter()
                .position(|word| word == "--")
                .unwrap_or(leading.len()),
        );
        self.process(
            [
                &self.wrapper,
                &[self.binary()][..],
                subcommand,
                &self.arguments,
                argv,
            ]
            .concat(),
        )
    }

    pub fn cli(&self, line: &str) -> Ran {
        self.command(&super::words(line)).output().unwrap().into()
    }

    /// Runs a script outside the sandbox, as the owner would.
    #[track_caller]
    pub fn on_host(&self, script: &str) -> String {
        let ran = Ran::from(
            self.process(vec!["sh".into(), "-ec".into(), script.into()])
                .output()
                .unwrap(),
        );
        assert_eq!(ran.code, 0, "{script}: {ran:?}");
        ran.stdout
    }

    pub fn with_repository(self) -> Self {
        self.write(
            "../home/.gitconfig",
            "[user]\nname = Owner\nemail = owner@example.com\n[init]\ndefaultBranch = main\n",
        );
        self.on_host(
            "git init -q; echo one > tracked.txt; git add tracked.txt; git commit -qm first",
        );
        self
    }

    /// The verdict of `explain`.
    #[track_caller]
    pub fn verdict(&self, line: &str) -> String {
        let ran = self.cli(&format!("explain --json -- {line}"));
        let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
        report["decision"].as_str().unwrap().into()
    }

    pub fn start(&self) -> Client {
        Client::start(self.command(&[]), Era::Handshake, super::json!({}))
    }

    pub fn start_as(&self, era: Era, capabilities: Value) -> Client {
        Client::start(self.command(&[]), era, capabilities)
    }

    /// The control for a test of the sandbox.
    pub fn start_unfenced(&self) -> Client {
        let mut command = self.command(&[]);
        command.env("MCP_SHELL_SANDBOX", "off");
        Client::start(command, Era::Handshake, super::json!({}))
    }
}
