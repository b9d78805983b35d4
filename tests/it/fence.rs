//! Nothing outside the grants can be read or changed. Each act has a control with the sandbox off.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::support::*;

/// This machine as it is, and each weaker one that it can imitate.
pub fn every_host() -> Vec<Project> {
    let mut projects = Project::for_each_user();
    projects.extend([
        Project::new().on(Host::NoNamespaces(5)),
        Project::new().on(Host::NoNamespaces(1)),
        Project::new()
            .on(Host::NoNamespaces(99))
            .env("MCP_SHELL_SANDBOX", "outer")
            .without_supervisor(),
    ]);
    if Host::has_namespaces() {
        projects.extend([
            Project::new().on(Host::LateRefusal),
            Project::new().on(Host::NoNamespaces(99)),
            Project::ordinary().on(Host::NoNamespaces(99)),
            Project::new().env("MCP_SHELL_LANDLOCK_ABI", "0"),
            Project::new().env("MCP_SHELL_LANDLOCK_ABI", "1"),
            Project::ordinary().env("MCP_SHELL_LANDLOCK_ABI", "2"),
        ]);
    }
    projects.into_iter().map(Project::with_shell).collect()
}

/// The script must run and fail. A shell exits with 126 or 127 if its program never started, which
/// proves nothing.
#[track_caller]
pub fn assert_denied(client: &mut Client, script: &str) {
    let reply = client.sh(script);
    let has_failed = !matches!(reply["exitCode"].as_i64(), None | Some(0 | 126 | 127));
    assert!(
        reply["outcome"] == "exited" && has_failed && !reply.text().contains("SECRET"),
        "{script}: {reply:?}\n{}",
        client.log()
    );
}

/// Each script must fail behind the fence. Then each must work without it.
#[track_caller]
pub fn assert_fenced(project: &Project, scripts: &[&str], between: impl FnOnce()) {
    let mut client = project.start();
    client.sh("true").ok();
    // A Python that cannot find its library exits with 1, as one that is denied does.
    if scripts.iter().any(|script| script.contains("python3")) {
        client.sh("python3 -c 'import os, socket'").ok();
    }
    let server = client.pid().to_string();
    for script in scripts {
        assert_denied(&mut client, &script.replace("SERVER", &server));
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
fn a_command_cannot_stop_or_kill_its_cell() {
    for project in every_host() {
        let script = "kill -STOP $PPID; kill -KILL $PPID; echo survived";
        assert_eq!(project.start().sh(script).ok(), "survived\n");
        let control = project.start_unfenced().sh("kill -KILL $PPID; sleep 600");
        assert_eq!(control["outcome"], "process_error", "{control:?}");
    }
}

#[test]
fn a_command_cannot_trace_or_speak_for_its_cell() {
    let acts = [
        "cat /proc/$target/environ",
        "readlink /proc/$target/fd/0",
        "prlimit --pid $target --nofile=30:30",
        "python3 -c \"import ctypes; exit(ctypes.CDLL(None).ptrace(16, $target, 0, 0) != 0)\"",
    ];
    for project in every_host() {
        let mut client = project.start();
        let mut control = project.start_unfenced();
        client.python("import ctypes").ok();
        for act in acts {
            assert_denied(&mut client, &format!("target=$PPID; exec {act}"));
            // A cell guards itself even with the sandbox off, so the control aims at a plain
            // process, once that has its descriptors.
            let wait = "until grep -q sleep /proc/$target/comm; do :; done";
            control
                .sh(&format!("sleep 600 & target=$!; {wait}; exec {act}"))
                .ok();
        }
    }
}

#[test]
fn a_command_inherits_no_descriptor_but_its_streams() {
    let list =
        "import os\nfor n in range(3, 200):\n  try: os.fstat(n); print(n)\n  except OSError: pass";
    for project in every_host() {
        let project = project.through(&["sh", "-c", "exec \"$@\" 7< /dev/null", "sh"]);
        let mut client = project.start();
        assert_eq!(client.python(list).ok(), "");
        let control = format!("python3 -c '{list}' 7< /dev/null");
        assert_eq!(client.sh(&control).ok(), "7\n");
    }
}

#[test]
fn a_command_cannot_use_io_uring() {
    let setup = "ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(200))";
    let program = format!("import ctypes; print({setup} >= 0)");
    for project in every_host() {
        assert_eq!(project.start().python(&program).ok(), "False\n");
        assert_eq!(project.start_unfenced().python(&program).ok(), "True\n");
    }
}

#[test]
fn a_command_cannot_make_a_user_namespace() {
    let mut projects = Project::for_each_user();
    projects.push(Project::new().on(Host::LateRefusal));
    projects.push(Project::new().env("MCP_SHELL_LANDLOCK_ABI", "0"));
    for project in projects {
        assert_fenced(&project.with_shell(), &["unshare -U true"], || {});
    }
}

/// Prints `no_new_privs` and the permitted capabilities, which bound the effective and ambient
/// ones. It asks the kernel, since /proc is closed on some hosts.
const PRINT_PRIVILEGES: &str = "
import ctypes
libc = ctypes.CDLL(None)
header = (ctypes.c_uint32 * 2)(0x20080522, 0)
sets = (ctypes.c_uint32 * 6)()
assert libc.capget(header, sets) == 0
print(libc.prctl(39, 0, 0, 0, 0), '%08x%08x' % (sets[4], sets[1]))
";

#[test]
fn commands_have_no_capabilities_and_cannot_gain_any() {
    for project in every_host() {
        let mut client = project.start();
        assert_eq!(client.python(PRINT_PRIVILEGES).ok(), "1 0000000000000000\n");

        let mut control = project.start_unfenced();
        let status = std::fs::read_to_string(format!("/proc/{}/status", control.pid())).unwrap();
        let servers = status
            .lines()
            .find_map(|line| line.strip_prefix("CapPrm:\t"));
        let unfenced = format!("0 {}\n", servers.unwrap());
        assert_eq!(control.python(PRINT_PRIVILEGES).ok(), unfenced);
    }
}

#[test]
fn what_only_root_may_do_is_closed_even_to_root() {
    // Each only opens its file or sets the mode that it has, so the control changes nothing.
    let scripts = [
        "true >> /proc/sys/kernel/core_pattern",
        "true < /etc/shadow",
        "chmod --reference=/dev/null /dev/null",
        "ls /root",
    ];
    let project = Project::new().with_shell();
    let mut client = project.start();
    let mut control = project.start_unfenced();
    let is_root = rustix::process::geteuid().is_root();
    for script in scripts {
        assert_denied(&mut client, script);
        assert_eq!(control.sh(script)["exitCode"] == 0, is_root, "{script}");
    }
}

#[test]
fn the_hosts_homes_logs_and_runtime_files_cannot_be_listed() {
    for project in every_host() {
        let scripts = ["ls /home", "ls /var/log", "ls /run/lock"];
        assert_fenced(&project, &scripts, || {});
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
        assert_denied(&mut second, &format!("cat /tmp/{name}"));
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
            .write("sub/.netrc", "SECRET")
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
            &["cat sub/.netrc", "cat ../x", "touch ../new"],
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
        .set("sandbox.read=['data']")
        .set("env.extra_path=['bin']");
    project.write("../private/key", "SECRET");
    let mut client = project.start();
    client.sh("ln -s ../private bin").ok();
    assert_denied(&mut client, "cat ../private/key");
    client.sh("ln -s ../private data").ok();
    client
        .sh("cat ../private/key")
        .rejected(&["passes through the link"]);

    project.on_host("rm data");
    project.start_unfenced().sh("cat ../private/key").ok();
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
            .write("../home/app/.netrc", "SECRET");
        project.working_dir = project.home();
        assert_eq!(project.start().sh("cat notes").ok(), "text");
        assert_has(
            project.start().sh("touch x").notes(),
            &["MCP_SHELL_WORKSPACE"],
        );
        assert_fenced(
            &project,
            &["cat .ssh/key", "cat app/.netrc", "touch x"],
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
        .write(".netrc", "")
        .write("lock", "")
        .write("../x", "");
    let mut client = project.start();
    let closed = format!("curl -sS http://127.0.0.1:{}", web::echo_server());
    let cases = [
        ("cat .netrc", "sandbox.hide"),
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
