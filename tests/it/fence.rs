//! Nothing outside the grants can be read or changed. Each act has a control with the sandbox off.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::support::*;

pub fn every_host() -> Vec<Project> {
    let bare = [
        Host::LateRefusal,
        Host::NoNamespaces(99),
        Host::NoNamespaces(5),
        Host::NoNamespaces(1),
    ]
    .map(|host| Project::new().on(host));
    let others = [
        Project::ordinary().on(Host::NoNamespaces(99)),
        Project::new()
            .on(Host::NoNamespaces(99))
            .env("MCP_SHELL_SANDBOX", "outer"),
        Project::new().env("MCP_SHELL_LANDLOCK_ABI", "0"),
        Project::ordinary().env("MCP_SHELL_LANDLOCK_ABI", "2"),
    ];
    Project::for_each_user()
        .into_iter()
        .chain(bare)
        .chain(others)
        .map(Project::with_shell)
        .collect()
}

/// Each script must fail behind the fence. Then each must work without it.
#[track_caller]
pub fn assert_fenced(project: &Project, scripts: &[&str], between: impl FnOnce()) {
    let mut client = project.start();
    client.sh("true").ok();
    for script in scripts {
        let reply = client.sh(&script.replace("SERVER", &client.pid().to_string()));
        assert!(
            reply["outcome"] == "exited"
                && reply["exitCode"] != 0
                && !reply.text().contains("SECRET"),
            "{script}: {reply:?}\n{}",
            client.log()
        );
    }
    between();
    let mut control = project.start_unfenced();
    for script in scripts {
        let reply = control.sh(&script.replace("SERVER", &control.pid().to_string()));
        assert_eq!(reply["exitCode"], 0, "the control for {script}: {reply:?}");
    }
}

#[test]
fn files_outside_cannot_be_read_or_changed() {
    for project in every_host() {
        project
            .write("../home/.ssh/key", "SECRET")
            .write("../x", "SECRET")
            .write("../granted/y", "kept")
            .write("f", "f");
        let project = project.set("sandbox.read=['../granted']");
        let look = || project.on_host("cd ..; stat -c '%n %a %s %Y %h' x granted/y; ls . granted");
        let before = look();
        let scripts = [
            "cat ../home/.ssh/key",
            "cat ../x",
            "ls ../home",
            "ln -s ../x link && cat link",
            "ln ../x hard",
            "ln ../granted/y soft && echo >> soft",
            "cp f ../x",
            "cp f ../new",
            "mkdir ../folder",
            "touch -d 2001-01-01 ../granted/y",
            "chmod 600 ../x",
            "chmod 600 ../granted/y",
            "echo >> ../granted/y",
            "python3 -c \"import os; os.truncate('../granted/y', 1)\"",
            "python3 -c \"import os; os.open('../granted/y', os.O_RDONLY | os.O_TRUNC)\"",
            "python3 -c \"import os; os.fchmod(os.open('../granted/y', os.O_RDONLY), 0o640)\"",
            "python3 -c \"import os; os.setxattr('../granted/y', 'user.a', b'b')\"",
            "mv ../granted/y here",
            "rm ../x",
        ];
        assert_fenced(&project, &scripts, || {
            assert_eq!(look(), before);
            project.on_host("rm -f link");
        });
    }
}

#[test]
fn the_server_and_other_processes_are_out_of_reach() {
    for project in every_host() {
        let project = project.env("PRIVATE", "SECRET");
        let scripts = [
            "cat /proc/SERVER/environ",
            "cat /proc/SERVER/cmdline",
            "kill -CONT SERVER",
            "prlimit --pid SERVER --core=0:0",
        ];
        assert_fenced(&project, &scripts, || {});
    }
}

#[test]
fn a_command_cannot_stop_trace_or_speak_for_its_cell() {
    for project in every_host() {
        let mut client = project.start();
        client.sh("kill -STOP $PPID; kill -KILL $PPID; true").ok();
        for script in [
            "cat /proc/$PPID/environ",
            "ls /proc/$PPID/fd/*",
            "prlimit --pid $PPID --nofile=3:3",
            "unshare -Ur true",
        ] {
            client.sh(script).failed();
        }
        client
            .python(
                "import ctypes, os; assert ctypes.CDLL(None).ptrace(16, os.getppid(), 0, 0) == -1",
            )
            .ok();
        client
            .python("import ctypes; assert ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(200)) == -1")
            .ok();
        let open = "import os\nfor n in range(3, 200):\n  try: os.fstat(n); print(n)\n  except OSError: pass";
        assert_eq!(client.python(open).ok(), "");
    }
}

#[test]
fn commands_have_no_capabilities_and_cannot_write_the_kernels_settings() {
    let project = Project::new().with_shell();
    let mut client = project.start();
    assert_eq!(
        client
            .sh("grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status | tr -dc 1-9a-f | tr -d a-f")
            .ok(),
        "1"
    );
    for script in [
        "test -w /proc/sys/kernel/core_pattern",
        "chmod 666 /dev/null",
        "cat /etc/shadow",
        "ls /run /var /home /root",
    ] {
        client.sh(script).failed();
    }
}

#[test]
fn the_hosts_network_and_sockets_are_closed() {
    for project in every_host() {
        let (port, name) = (web::echo_server(), marker());
        let _in_workspace = UnixListener::bind(project.path("host.sock")).unwrap();
        let _outside = UnixDatagram::bind(project.path("../host.sock")).unwrap();
        let _abstract =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        for socket in ["host.sock", "../host.sock"] {
            std::fs::set_permissions(
                project.path(socket),
                std::os::unix::fs::PermissionsExt::from_mode(0o777),
            )
            .unwrap();
        }
        let python = |code: &str| format!("python3 -c \"from socket import *; {code}\"");
        let scripts = [
            python(&format!("create_connection(('127.0.0.1', {port}))")),
            python("socket(AF_UNIX).connect('host.sock')"),
            python("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', '../host.sock')"),
            python(&format!("socket(AF_UNIX).connect(chr(0) + '{name}')")),
        ];
        assert_fenced(&project, &scripts.each_ref().map(String::as_str), || {});
    }
}

#[test]
fn tmp_is_private_to_one_server_bounded_and_lasts_across_calls() {
    for project in Project::for_each_user()
        .into_iter()
        .map(Project::with_shell)
    {
        let (mut first, mut second, name) = (project.start(), project.start(), marker());
        first
            .sh(&format!("echo a > /tmp/{name}; echo b > /dev/shm/{name}"))
            .ok();
        assert_eq!(
            first
                .run(&format!(
                    "sh -c true | sh -c 'cat /tmp/{name} /dev/shm/{name}'"
                ))
                .ok(),
            "a\nb\n"
        );
        second.sh(&format!("cat /tmp/{name}")).failed();
        assert!(!project.has(&format!("/tmp/{name}")));
        assert_has(
            first.sh("fallocate -l 3G /tmp/big").failed().notes(),
            &["2 GiB"],
        );
    }
}

#[test]
fn a_workspace_works_under_tmp_behind_a_link_and_with_spaces() {
    for project in [
        Project::under("/tmp", "my work"),
        Project::under("/dev/shm", "w"),
        Project::under("/tmp", "w").on(Host::NoNamespaces(99)),
    ] {
        project
            .link(&project.workspace, "../alias")
            .write("sub/.env", "SECRET")
            .mkdir("src")
            .write("../x", "SECRET");
        let alias = project.root.join("alias");
        let project = project.with_shell().env("MCP_SHELL_WORKSPACE", &alias);
        let reply = project
            .start()
            .execute(json!({ "line": "sh -c pwd > src/made", "directory": alias }));
        assert_eq!(
            (reply.ok(), project.read("src/made").trim()),
            ("", project.workspace.to_str().unwrap())
        );
        assert_fenced(
            &project,
            &["cat sub/.env", "cat ../x", "touch ../new"],
            || {},
        );
    }
}

#[test]
fn read_write_and_read_only_grant_what_they_say() {
    for project in Project::for_each_user() {
        let policy = "[sandbox]\nread_only = true\nread = ['../docs']\nwrite = ['out', '../cache/']\nhide = ['../docs/private']";
        let project = project.with_shell().policy(policy);
        project
            .write("../docs/a", "A")
            .write("../docs/private", "SECRET")
            .mkdir("out");
        assert_eq!(
            project
                .start()
                .sh("cat ../docs/a && touch out/x ../cache/y")
                .ok(),
            "A"
        );
        assert_fenced(
            &project,
            &["touch x", "touch ../docs/b", "cat ../docs/private"],
            || {},
        );
    }
}

#[test]
fn a_grant_is_not_followed_through_a_link_that_a_command_could_have_made() {
    let project = Project::new()
        .with_shell()
        .policy("[sandbox]\nread = ['data']\n[env]\nextra_path = ['bin']");
    project.write("../private/key", "SECRET");
    let mut client = project.start();
    client.sh("ln -s ../private bin").ok();
    client.sh("cat ../private/key").failed();
    client.sh("ln -s ../private data").ok();
    client
        .sh("cat ../private/key")
        .rejected(&["passes through the link"]);
}

#[test]
fn a_workspace_that_defaults_to_home_is_read_only_and_keeps_its_dot_files() {
    for mut project in Project::for_each_user()
        .into_iter()
        .map(Project::with_shell)
    {
        project
            .write("../home/.ssh/key", "SECRET")
            .write("../home/notes", "text")
            .write("../home/app/.env", "SECRET");
        project.working_dir = project.home();
        assert_eq!(project.start().sh("cat notes").ok(), "text");
        assert_has(
            project.start().sh("touch x").notes(),
            &["MCP_SHELL_WORKSPACE"],
        );
        assert_fenced(
            &project,
            &["cat .ssh/key", "cat app/.env", "touch x"],
            || {},
        );
    }
}

#[test]
fn a_workspace_that_defaults_to_the_root_is_read_only_and_keeps_its_secrets() {
    let mut project = Project::ordinary().with_shell();
    project
        .write("../home/.netrc", "SECRET")
        .write("open", "text");
    project.working_dir = "/".into();
    assert_eq!(
        project
            .start()
            .sh(&format!("cat {}", project.path("open").display()))
            .ok(),
        "text"
    );
    let scripts = [
        format!("cat {}/.netrc", project.home().display()),
        format!("touch {}", project.path("x").display()),
    ];
    assert_fenced(&project, &scripts.each_ref().map(String::as_str), || {});
}

#[test]
fn no_grant_opens_the_state_folder() {
    let project = Project::new()
        .with_shell()
        .set("sandbox.write=['~/.local/']");
    assert_fenced(
        &project,
        &[
            "mkdir ../home/.local/state/shellfence/trust",
            "mv ../home/.local/state ../home/.local/moved",
        ],
        || {},
    );
}

#[test]
fn a_note_names_the_key_and_the_output_is_left_as_it_is() {
    let project = Project::allowing("cat,touch,curl,rm").set("sandbox.protect=['lock']");
    project
        .write(".env", "")
        .write("lock", "")
        .write("../x", "");
    let mut client = project.start();
    let closed = format!("curl -sS http://127.0.0.1:{}", web::echo_server());
    let cases = [
        ("cat .env", "sandbox.hide"),
        ("cat ../x", "sandbox.read"),
        ("touch /usr/x", "sandbox.write"),
        ("touch ../y", "sandbox.write"),
        ("touch lock", "sandbox.protect"),
        ("rm lock", "sandbox.protect"),
        (&closed, "sandbox.network"),
    ];
    for (line, key) in cases {
        let reply = client.run(line);
        assert!(
            reply.failed().notes().contains(key) && !reply.field("stderr").contains("sandbox"),
            "{line}: {reply:?}"
        );
    }
    assert_eq!(client.run("cat absent").failed().notes(), "");
}
