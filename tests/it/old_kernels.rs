//! Older kernels, systemd, and what `doctor` says of each. `tests/outside/kernels/run` runs the
//! ignored tests.

use std::path::Path;

use crate::fence::{assert_denied, assert_fenced};
use crate::resources::{self, Limits};
use crate::support::*;

/// Ubuntu 22.04's Landlock, which refuses every rename and link between folders.
fn with_abi_1(project: Project) -> Project {
    project.env("MCP_SHELL_LANDLOCK_ABI", "1")
}

fn abi_1_hosts() -> Vec<Project> {
    let mut projects = vec![Project::ordinary().on(Host::NoNamespaces(1))];
    if Host::has_namespaces() {
        projects.splice(..0, Project::for_each_user().into_iter().map(with_abi_1));
    }
    projects.into_iter().map(Project::with_shell).collect()
}

#[test]
fn on_abi_1_files_and_folders_move_and_link_between_folders() {
    for project in abi_1_hosts() {
        project
            .write("a/file", "")
            .write("a/folder/inner", "")
            .write("a/linked", "");
        project.write("a/new", "new").write("b/old", "old");
        let before = project.on_host("stat -c %i a/file a/folder a/linked a/new");
        let mut client = project.start();
        for call in [
            "rename('a/file', 'b/file')",
            "rename('a/folder', 'b/folder')",
            "link('a/linked', 'b/linked')",
            "rename('new', 'old', src_dir_fd=open('a', O_RDONLY), dst_dir_fd=open('b', O_RDONLY))",
        ] {
            client.python(&format!("from os import *; {call}")).ok();
        }
        let after = project.on_host("stat -c %i b/file b/folder b/linked b/old");
        assert_eq!(after, before);
        assert_eq!(project.on_host("ls a"), "linked\n");
    }
}

#[test]
fn on_abi_1_git_moves_a_file_between_folders() {
    for project in abi_1_hosts() {
        let project = project.with_repository().policy("presets = ['git']");

        project.write("a/file", "text").mkdir("b");
        project.on_host("git add a && git commit -qm second");
        project.start().run("git mv a/file b/file").ok();
        assert_eq!(project.on_host("git ls-files a b"), "b/file\n");
    }
}

#[test]
fn on_abi_1_cargo_builds_a_library() {
    for project in [
        with_abi_1(Project::new()),
        Project::new().on(Host::NoNamespaces(1)),
    ] {
        let state = project.root.join("state");
        let mut project = project
            .policy("presets = ['rust']\nlimits.timeout = '2m'")
            .env("HOME", std::env::home_dir().unwrap())
            .env("XDG_STATE_HOME", state);
        for name in ["PATH", "RUSTUP_HOME"] {
            if let Some(value) = std::env::var_os(name) {
                project = project.env(name, value);
            }
        }
        project.write("Cargo.toml", "[package]\nname = 'demo'\nedition = '2021'");
        project.write("src/lib.rs", "");
        project.start().run("cargo build").ok();
        assert!(project.has("target/debug/libdemo.rlib"));
    }
}

fn python(statement: &str) -> String {
    format!("python3 -c \"from os import *; {statement}\"")
}

#[test]
fn on_abi_1_no_rename_or_link_crosses_into_or_out_of_what_is_not_writable() {
    for project in abi_1_hosts() {
        let project = project
            .set("sandbox.read=['../granted']")
            .set("sandbox.protect=['/kept']");
        let mut scripts = Vec::new();
        for (index, folder) in ["../granted", "../closed", "kept", "a/detour"]
            .iter()
            .enumerate()
        {
            let real_folder = folder.replace("a/detour", "../granted");
            project.write(format!("{real_folder}/theirs{index}"), "");
            project.write(format!("a/ours{index}"), "");
            for call in ["link", "rename"] {
                scripts.push(python(&format!(
                    "{call}('{folder}/theirs{index}', 'a/{call}{index}')"
                )));
                scripts.push(python(&format!(
                    "{call}('a/ours{index}', '{folder}/{call}{index}')"
                )));
            }
        }
        project.link("../../granted", "a/detour");
        project
            .write("../granted/target", "")
            .link("../../granted/target", "a/soft")
            .mkdir("b");
        // With a folder's descriptor, Python calls linkat and follows the link.
        scripts.push(python(
            "link('a/soft', 'b/hard', src_dir_fd=open('.', O_PATH))",
        ));

        let look = || project.on_host("find . ../granted ../closed | sort");
        let before = look();
        let scripts: Vec<_> = scripts.iter().map(String::as_str).collect();
        assert_fenced(&project, &scripts, || assert_eq!(look(), before));
    }
}

#[test]
fn on_abi_1_no_rename_or_link_exposes_a_hidden_file() {
    for project in abi_1_hosts() {
        let project = project.set("sandbox.hide=['/a/key', '/a/vault', '/c/inner/key']");
        for secret in ["a/key", "a/.netrc", "a/vault/key", "c/inner/key"] {
            project.write(secret, "KEY=SECRET");
        }
        project.mkdir("b");
        let moves = [
            "link('a/key', 'b/1')",
            "link('a/.netrc', 'b/2')",
            "link('a/vault/key', 'b/3')",
            "rename('a/key', 'b/4')",
            "rename('a/.netrc', 'b/5')",
            "rename('a/vault', 'b/6')",
            "rename('c/inner', 'b/7')",
        ];
        let mut scripts = Vec::new();
        for (index, statement) in moves.iter().enumerate() {
            scripts.push(format!(
                "{}; grep -r SEC b/{}",
                python(statement),
                index + 1
            ));
        }
        let scripts: Vec<_> = scripts.iter().map(String::as_str).collect();
        assert_fenced(&project, &scripts, || {
            assert_denied(&mut project.start(), "grep -r SEC .");
        });
    }
}

#[test]
fn without_namespaces_git_status_works_beside_the_owners_settings() {
    for (file, content) in [
        (".gitconfig", "[user]\nname = Owner\n"),
        (".config/git/config", "[user]\nname = Owner\n"),
        (".config/git/ignore", "*.swp\n"),
    ] {
        let project = Project::ordinary()
            .with_repository()
            .policy("presets = ['git']")
            .on(Host::NoNamespaces(99));
        project.on_host("rm ~/.gitconfig; git add policy.toml");
        project
            .write(format!("../home/{file}"), content)
            .write("notes.swp", "");
        let outside = project.on_host("git status --short");
        let reply = project.start().run("git status --short");
        assert_eq!(reply.ok(), outside, "{file}");
        assert_eq!(reply.field("stderr"), "", "{file}");
        assert_eq!(reply.notes(), "", "{file}");
    }
}

/// Unlike `Host::NoNamespaces`, this keeps the user's id. As root there, the server would refuse
/// for another reason.
fn ordinary_user_without_namespaces() -> Project {
    let project = Project::ordinary();
    if !Host::has_namespaces() {
        return project;
    }
    let switch_off = "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$@\"";
    project
        .through(&["unshare", "--map-current-user", "--keep-caps"])
        .through(&["sh", "-c", switch_off, "sh"])
        .through(&["setpriv", "--inh-caps=-all", "--ambient-caps=-all"])
}

#[test]
fn a_process_limit_that_the_users_other_processes_fill_is_refused_with_the_reason() {
    // They are not the server's children, but they end with it.
    let crowd =
        "for n in $(seq 60); do (tail --pid=$$ -f /dev/null > /dev/null 2>&1 &); done; exec \"$@\"";
    let start = |limit: u32| {
        ordinary_user_without_namespaces()
            .through(&["sh", "-c", crowd, "sh"])
            .with_shell()
            .set(&format!("limits.processes={limit}"))
    };
    start(2000).start().sh("true").ok();
    start(50)
        .start()
        .sh("true")
        .rejected(&["limits.processes", "other processes"]);
}

/// `bind` is Python that leaves `listener` bound to `../shared/inner/socket`.
#[track_caller]
fn assert_a_later_socket_is_closed(bind: &str) {
    let connect =
        "python3 -c \"from socket import *; socket(AF_UNIX).connect('../shared/inner/socket')\"";
    let mut cases = vec![("8", "read"), ("8", "write"), ("1", "read")];
    if Host::has_namespaces() {
        cases.push(("0", "write"));
    }
    for (abi, key) in cases {
        let project = Project::ordinary()
            .with_shell()
            .env("MCP_SHELL_LANDLOCK_ABI", abi)
            .set(&format!("sandbox.{key}=['../shared']"));
        project.write("../shared/inner/file", "");
        let mut client = project.start();
        client
            .python("import socket; open('../shared/inner/file')")
            .ok();

        let daemon = format!(
            "import os, socket, time
listener = socket.socket(socket.AF_UNIX)
{bind}
listener.listen()
print('listening', flush=True)
time.sleep(600)"
        );
        let mut host = project.start_unfenced();
        let job = host
            .execute(json!({ "command": ["python3", "-c", daemon], "background": true }))
            .job();
        host.await_output(&job, "listening");

        host.sh(connect).ok();
        assert_denied(&mut client, connect);
        client.sh("cat ../shared/inner/file").ok();
    }
}

#[test]
fn before_abi_9_a_socket_bound_later_by_its_absolute_path_is_closed() {
    assert_a_later_socket_is_closed("listener.bind(os.path.abspath('../shared/inner/socket'))");
}

#[test]
fn before_abi_9_a_socket_bound_later_by_a_relative_path_is_closed() {
    assert_a_later_socket_is_closed("os.chdir('../shared/inner'); listener.bind('socket')");
}

#[test]
fn before_abi_9_a_socket_bound_later_and_then_renamed_is_closed() {
    assert_a_later_socket_is_closed(
        "os.chdir('../shared/inner'); listener.bind(os.path.abspath('draft')); os.rename('draft', 'socket')",
    );
}

mod doctor {
    use super::*;

    pub const MAX_NAMESPACES: &str = "user.max_user_namespaces";
    pub const UNPRIVILEGED_CLONE: &str = "kernel.unprivileged_userns_clone";
    pub const APPARMOR: &str = "apparmor.d";
    pub const DOCKER: &str = "--security-opt";
    pub const OUTER: &str = "MCP_SHELL_SANDBOX=outer";
    pub const OFF: &str = "MCP_SHELL_SANDBOX=off";

    /// Asserts that the self-test passes, and returns the report.
    #[track_caller]
    pub fn healthy(project: &Project) -> String {
        let ran = project.cli("doctor");
        assert!(ran.code == 0 && !ran.stdout.contains("FAILED"), "{ran:?}");
        ran.stdout
    }

    #[track_caller]
    pub fn line_with<'a>(report: &'a str, part: &str) -> &'a str {
        let line = report.lines().find(|line| line.contains(part));
        line.unwrap_or_else(|| panic!("{part:?} is not in:\n{report}"))
    }

    #[track_caller]
    pub fn assert_lacks(report: &str, parts: &[&str]) {
        for part in parts {
            assert!(!report.contains(part), "{part:?} is in:\n{report}");
        }
    }

    #[test]
    fn proves_the_fence_and_a_rename_between_folders() {
        let mut projects = abi_1_hosts();
        projects.push(Project::ordinary());
        for project in projects {
            let report = healthy(&project);
            for promise in ["cannot be read", "cannot be written", "loopback", "rename"] {
                assert_has(line_with(&report, promise), &["ok"]);
            }
        }
    }

    #[test]
    fn gives_no_advice_on_namespaces_where_they_work() {
        let report = healthy(&Project::ordinary());
        assert_lacks(&report, &["sysctl", APPARMOR, DOCKER, OUTER, OFF]);
    }

    #[test]
    fn names_the_sysctl_that_allows_no_namespaces() {
        let report = healthy(&Project::new().on(Host::NoNamespaces(3)));
        assert_has(&report, &["sysctl", MAX_NAMESPACES]);
        assert_lacks(&report, &[UNPRIVILEGED_CLONE, APPARMOR, OUTER, OFF]);
    }

    #[test]
    fn gives_dockers_flags_where_part_of_proc_is_covered() {
        let report = healthy(&Project::new().on(Host::LateRefusal));
        assert_has(&report, &[DOCKER]);
        assert_lacks(
            &report,
            &[MAX_NAMESPACES, UNPRIVILEGED_CLONE, APPARMOR, OFF],
        );
    }

    #[test]
    fn gives_a_profile_where_apparmor_restricts_namespaces() {
        // Only Ubuntu's kernels have this setting. The mount that fakes it also makes the namespace
        // fail.
        let restrict = "mount -t tmpfs none /proc/sys/kernel \
            && echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns";
        let project = Project::new().after("-Urm", restrict, "");
        let report = healthy(&project);
        assert_has(&report, &[APPARMOR, "userns", &project.binary()]);
        assert_lacks(&report, &[MAX_NAMESPACES, UNPRIVILEGED_CLONE]);
    }

    #[test]
    fn offers_off_and_not_outer_where_there_is_no_landlock_either() {
        let project = Project::allowing("true").on(Host::NoNamespaces(0));
        let ran = project.cli("doctor");
        assert_eq!(ran.code, 1, "{ran:?}");
        assert_has(&ran.stdout, &[OFF]);
        assert_lacks(&ran.stdout, &[OUTER]);
        project.start_unfenced().run("true").ok();
    }

    #[test]
    fn offers_systemd_run_only_under_systemd_with_cgroup_v2() {
        let has_systemd = Path::new("/run/systemd/system").exists();
        let has_version_2 = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
        let report = healthy(&Project::ordinary());
        assert_eq!(
            report.contains("systemd-run"),
            has_systemd && has_version_2,
            "{report}"
        );
    }
}

/// These use `sudo`, so they refuse to run on a machine that someone cares about.
fn in_guest() -> Project {
    let system = rustix::system::uname();
    assert_eq!(
        system.nodename(),
        c"shellfence-guest",
        "this is not the guest"
    );
    Project::new()
}

mod systemd {
    use super::*;

    const USER_SCOPE: &str = "systemd-run --user --scope";
    const UNITS: [&str; 5] = [
        USER_SCOPE,
        "systemd-run --user --pipe --same-dir",
        "sudo systemd-run --pipe --same-dir --uid=$(id -u)",
        "sudo systemd-run --pipe --same-dir",
        "sudo systemd-run --scope",
    ];

    /// The server gets the project's environment alone. As under most clients, that does not lead
    /// to systemd's bus.
    fn started_by(launcher: &str) -> Project {
        let script = format!(
            r#"mapfile -d '' variables < /proc/$$/environ
            export XDG_RUNTIME_DIR=/run/user/$UID
            exec {launcher} env -i "${{variables[@]}}" "$@""#
        );
        in_guest().through(&["bash", "-c", &script, "bash"])
    }

    fn delegated(unit: &str) -> Project {
        started_by(&format!("{unit} -p Delegate=yes"))
    }

    #[test]
    #[ignore = "needs systemd"]
    fn without_delegation_a_hog_ends_alone_by_rlimit() {
        for unit in UNITS {
            println!("{unit}");
            resources::assert_a_hog_ends_alone(started_by(unit), Limits::Rlimits);
        }
    }

    #[test]
    #[ignore = "needs systemd"]
    fn with_delegation_a_hog_ends_alone_by_cgroup() {
        for unit in UNITS {
            println!("{unit}");
            resources::assert_a_hog_ends_alone(delegated(unit), Limits::Cgroup);
        }
    }

    /// No rlimit binds root, so its units show that the cgroup does it.
    #[test]
    #[ignore = "needs systemd"]
    fn with_delegation_a_fork_loop_is_stopped() {
        for unit in UNITS {
            println!("{unit}");
            resources::assert_a_fork_loop_is_stopped(delegated(unit));
        }
    }

    #[test]
    #[ignore = "needs systemd"]
    fn with_delegation_tmp_does_not_count_against_the_next_call() {
        resources::assert_tmp_is_not_charged_to_later_calls(delegated(USER_SCOPE));
    }

    #[test]
    #[ignore = "needs systemd"]
    fn following_doctors_advice_gives_limits_by_cgroup() {
        let before = doctor::healthy(&started_by(USER_SCOPE));
        assert_has(doctor::line_with(&before, "Limits"), &["rlimits"]);

        let advice = doctor::line_with(&before, "systemd-run --").trim();
        let (launcher, _binary) = advice.rsplit_once(' ').unwrap();
        let after = doctor::healthy(&started_by(launcher));
        assert_has(doctor::line_with(&after, "Limits"), &["cgroup"]);
        doctor::assert_lacks(&after, &["rlimits", "systemd-run"]);
        resources::assert_a_hog_ends_alone(started_by(launcher), Limits::Cgroup);
    }
}

/// It changes the whole guest, so no other test may run beside it.
#[test]
#[ignore = "needs a machine of its own"]
fn following_doctors_advice_switches_namespaces_back_on() {
    use doctor::*;

    for (cause, other) in [
        (MAX_NAMESPACES, UNPRIVILEGED_CLONE),
        (UNPRIVILEGED_CLONE, MAX_NAMESPACES),
    ] {
        let project = in_guest().env("ALLOW_COMMANDS", "true");
        project.on_host(&format!("sudo sysctl {cause}=0"));
        let before = healthy(&project);
        assert_has(&before, &["sysctl"]);
        assert_lacks(&before, &[other, APPARMOR, DOCKER, OUTER, OFF]);

        let setting = regex::Regex::new(&format!(r"{cause}=\d+")).unwrap();
        let advice = setting.find(&before).expect(&before).as_str();
        project.on_host(&format!("sudo sysctl {advice}"));
        assert_lacks(&healthy(&project), &["sysctl", OUTER]);
        let mut client = project.start();
        client.run("true").ok();
        assert_eq!(client.records().last().unwrap()["sandbox"], "namespaces");
    }
}
