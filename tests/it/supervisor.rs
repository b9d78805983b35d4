//! The supervisor makes each change as the kernel would, and refuses by name.

use crate::fence::{assert_denied, assert_fenced};
use crate::support::*;

const RANDOM_OPERATIONS: &str = include_str!("random_operations.py");

/// With namespaces where there are any, and without.
pub fn supervised_hosts() -> Vec<Project> {
    let hosts = [
        Project::ordinary(),
        Project::ordinary().on(Host::NoNamespaces(99)),
    ];
    hosts.into_iter().map(Project::with_shell).collect()
}

pub fn random_operations(seed: u64, count: u32) -> Value {
    json!({ "command": ["python3", "-c", RANDOM_OPERATIONS, seed.to_string(), count.to_string()] })
}

/// Each name with its kind, its mode, and its content or its link's text.
pub fn tree(project: &Project) -> Vec<String> {
    use std::os::unix::fs::MetadataExt;
    let mut lines = Vec::new();
    let mut pending = vec![project.path("")];
    while let Some(path) = pending.pop() {
        let name = path.strip_prefix(&project.workspace).unwrap();
        // Only root sees into a folder that cannot be searched.
        let Ok(metadata) = path.symlink_metadata() else {
            lines.push(format!("{name:?}"));
            continue;
        };
        let content = metadata.is_file().then(|| std::fs::read(&path).ok());
        lines.push(format!(
            "{name:?} {:o} {content:?} {:?}",
            metadata.mode(),
            path.read_link().ok()
        ));
        if metadata.is_dir() {
            pending.extend(
                path.read_dir()
                    .into_iter()
                    .flatten()
                    .map(|entry| entry.unwrap().path()),
            );
        }
    }
    lines.sort();
    lines
}

#[test]
fn random_operations_give_the_results_and_the_tree_that_the_bare_kernel_gives() {
    for seed in 0..6 {
        let bare = Project::ordinary().with_shell();
        let expected = bare.start_unfenced().execute(random_operations(seed, 500));
        let mut hosts = supervised_hosts();
        hosts.push(
            Project::ordinary()
                .with_shell()
                .env("MCP_SHELL_LANDLOCK_ABI", "1"),
        );
        for (host, project) in hosts.iter().enumerate() {
            let got = project.start().execute(random_operations(seed, 500));
            for (index, lines) in got.ok().lines().zip(expected.ok().lines()).enumerate() {
                assert_eq!(
                    lines.0, lines.1,
                    "seed {seed}, host {host}, operation {index}"
                );
            }
            assert_eq!(tree(project), tree(&bare), "seed {seed}, host {host}");
        }
    }
}

#[test]
fn a_commands_own_streams_and_named_pipes_work() {
    for project in supervised_hosts() {
        project.link("/dev/stdout", "log");
        let mut client = project.start();
        let script = "echo a > /dev/stdout; echo b > log; mkfifo pipe; echo c > pipe & cat pipe; \
                      echo d | cat /dev/stdin; (echo e > /dev/fd/1) > out; cat out";
        assert_eq!(client.sh(script).ok(), "a\nb\nc\nd\ne\n");
        let stuck = json!({ "command": ["sh", "-c", "echo > pipe"], "timeout": 0.2 });
        assert_eq!(client.execute(stuck)["outcome"], "timeout");
        let alarmed = "import signal; signal.signal(14, lambda *_: exit(7)); signal.setitimer(0, 0.05); open('pipe', 'w')";
        assert_eq!(client.python(alarmed)["exitCode"], 7);
        assert_eq!(
            client.sh("(sleep 0.1; echo f > pipe) & cat pipe").ok(),
            "f\n"
        );
    }
}

#[test]
fn a_program_can_be_run_as_soon_as_it_is_written() {
    let program = "
import os
code = open('/bin/true', 'rb').read()
for _ in range(300):
    descriptor = os.open('program', os.O_WRONLY | os.O_CREAT, 0o755)
    os.write(descriptor, code)
    os.close(descriptor)
    os.waitpid(os.posix_spawn('program', ['true'], {}), 0)
";
    Project::new().with_shell().start().python(program).ok();
}

#[test]
fn ignoring_a_folder_in_the_same_call_uncovers_nothing_in_it() {
    for project in supervised_hosts() {
        project
            .write("target/x/.netrc", "SECRET")
            .write("target/x/.envrc", "");
        let scripts = ["echo target > .gitignore; cat target/x/.netrc || echo > target/x/.envrc"];
        assert_fenced(&project, &scripts, || {});
    }
}

#[test]
fn openat2_is_missing() {
    let program = "
import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
for path in [b'new', b'../escape', b'.envrc']:
    how = (ctypes.c_uint64 * 3)(os.O_CREAT | os.O_WRONLY, 0o644, 8)
    print(0 if libc.syscall(437, -100, path, how, 24) >= 0 else ctypes.get_errno())
";
    let project = Project::new().with_shell();
    assert_eq!(project.start().python(program).ok(), "38\n38\n38\n");
}

#[test]
fn a_protected_name_cannot_be_made_in_any_way() {
    for project in supervised_hosts() {
        let project = project.with_repository().set("sandbox.protect=['*.lock']");
        project
            .write("app/file", "")
            .write("ready/hooks/a.json", "")
            .mkdir("web/.github");
        let scripts = [
            "mkdir .vscode",
            "mkdir app/.claude",
            "mkdir web/.github/hooks",
            "echo > opencode.json",
            "ln -s app .opencode",
            "ln app/file .envrc",
            "mkfifo app/.mcp.json",
            "echo > new && mv new .mcp.json",
            "ln -s ready app/.github",
            "mv ready .github",
            "echo > policy.yaml",
            "ln -s app/.envrc way && echo > way",
            "mkdir made && echo > made/Cargo.lock",
            "echo ../app > .git/commondir",
        ];
        assert_fenced(&project, &scripts, || {
            drop(project.on_host("rm way; rmdir made"))
        });
    }
}

#[test]
fn such_names_are_harmless_in_a_folder_that_the_call_made_until_they_leave_it() {
    for project in supervised_hosts() {
        let project = project.env("ALLOW_COMMANDS", "mkdir,touch");
        let mut client = project.start();
        client
            .line("mkdir -p a/.vscode && touch a/.vscode/tasks.json a/.envrc")
            .ok();
        client
            .sh("mkdir -p b/.github/hooks && touch b/.github/hooks/x && mv b c")
            .ok();
        assert_denied(&mut client, "mkdir -p d/.vscode && mv d/.vscode .");
        let later = client.sh("touch a/.envrc");
        assert_has(later.failed().notes(), &["a/.envrc", "sandbox.protect"]);
    }
}

#[test]
fn swapping_paths_and_links_in_a_race_never_reaches_a_protected_file() {
    let program = "
import ctypes, os, threading
libc = ctypes.CDLL(None)
path = ctypes.create_string_buffer(64)
def swap():
    while True:
        for text in [b'/dev/null', b'.mcp.json', b'way', b'.envrc', b'.netrc']:
            libc.strcpy(path, text)
def relink():
    while True:
        for text in ['/dev/null', '.mcp.json', '.envrc']:
            os.symlink(text, 'next'); os.rename('next', 'way')
for work in [swap, relink]:
    threading.Thread(target=work, daemon=True).start()
opened = 0
for _ in range(1000):
    for flags in [os.O_WRONLY | os.O_CREAT, os.O_RDONLY | os.O_TRUNC, os.O_RDONLY]:
        descriptor = libc.open(path, flags, 0o644)
        if descriptor >= 0:
            opened += 1
            libc.write(descriptor, b'x', 1)
            text = ctypes.create_string_buffer(9)
            libc.read(descriptor, text, 8)
            print(text.value.decode(), end='')
            libc.close(descriptor)
    libc.chmod(path, 0o777)
print(opened > 0, flush=True)
os._exit(0)
";
    let mut hosts = supervised_hosts();
    hosts.push(Project::ordinary().with_shell().on(Host::NoNamespaces(2)));
    for project in hosts {
        project.write(".mcp.json", "{}").write(".netrc", "SECRET");
        let before = project.on_host("stat -c %a .mcp.json");
        let reply = project.start().python(program);
        assert!(
            reply.ok().ends_with("True\n") && !reply.ok().contains("SEC"),
            "{reply:?}"
        );
        assert_eq!(project.read(".mcp.json"), "{}");
        assert_eq!(project.on_host("stat -c %a .mcp.json"), before);
        assert!(!project.has(".envrc"));
    }
}

#[test]
fn a_workspace_inside_another_writable_folder_is_supervised_all_the_same() {
    for project in [
        Project::under("/tmp", "w"),
        Project::new().set("sandbox.write=['..']"),
    ] {
        let project = project.with_shell();
        project.write("file", "old");
        let mut client = project.start();
        assert_denied(&mut client, "touch .envrc");
        assert_denied(&mut client, "ln file ../other");
        client.sh("echo new > file; touch $(mktemp -d)/x").ok();
        assert_eq!(project.cli("undo").code, 0);
        assert_eq!(project.read("file"), "old");
    }
}

#[test]
fn a_home_folder_gains_no_dot_files() {
    for project in supervised_hosts() {
        let home = project.home();
        let project = project.env("MCP_SHELL_WORKSPACE", home);
        project.start().sh("echo > notes").ok();
        assert_fenced(&project, &["echo >> .bash_profile", "mkdir .ssh"], || {});
    }
}

#[test]
fn a_job_cannot_write_what_the_owner_saves_by_rename_and_the_policy_just_reloads() {
    for project in supervised_hosts() {
        let project = project.policy("");
        project.write(".mcp.json", "{}");
        let mut client = project.start();
        let script = "echo up; until [ -e end ]; do echo x >> policy.toml; echo x >> .mcp.json; sleep 0.01; done";
        let job = client.background(&format!("sh -c '{script}'"));
        client.await_output(&job, "up");
        project
            .save_by_rename(".mcp.json", "[]")
            .save_by_rename("policy.toml", "commands.allow = ['id']");
        eventually("the save counts", || client.run("id")["exitCode"] == 0);
        project.write("end", "");
        client.job("wait", &job).ok();
        assert_eq!(
            project.read(".mcp.json") + &project.read("policy.toml"),
            "[]commands.allow = ['id']"
        );
    }
}

#[test]
fn a_secret_that_is_saved_beside_a_job_never_reaches_it() {
    let program = "
import os
print('up', flush=True)
seen = set()
while not os.path.exists('end'):
    for name in ['.netrc', 'app/id_rsa', 'alias']:
        try: seen.add(open(name).read())
        except OSError: pass
print(seen)
";
    for project in supervised_hosts() {
        project
            .write(".netrc", "SECRET")
            .link(".netrc", "alias")
            .mkdir("app");
        let mut client = project.start();
        let job = client
            .execute(json!({ "command": ["python3", "-c", program], "background": true }))
            .job();
        client.await_output(&job, "up");
        project.on_host("for n in 1 2 3 4 5; do sed -i s/T/T/ .netrc; cp .netrc app/id_rsa; sleep 0.02; rm app/id_rsa; done; touch end");
        assert_eq!(client.job("wait", &job).ok(), "up\nset()\n");
    }
}

#[test]
fn a_job_that_races_to_swap_a_link_while_it_opens_it_gets_no_secret() {
    let program = "
import os, threading
def swap():
    while True:
        for target in ['/etc/passwd', '/proc/self/stat', os.path.abspath('.netrc')]:
            os.symlink(target, link + '.new')
            os.rename(link + '.new', link)
link = os.environ.get('TMPDIR', '/tmp') + '/link'
print('up', flush=True)
input()
threading.Thread(target=swap, daemon=True).start()
seen = set()
tries = 0
while (tries := tries + 1) < 2000 or 'root' not in seen:
    try: seen.add(open(link).read(4))
    except OSError: pass
print('SECR' in seen)
";
    for project in supervised_hosts() {
        let mut client = project.start();
        let call = json!({ "command": ["python3", "-c", program], "background": true, "keep_stdin": true });
        let job = client.execute(call).job();
        client.await_output(&job, "up");
        project.write(".netrc", "SECRET");
        client.call(
            "shell_job",
            json!({ "action": "input", "id": job, "text": "\n" }),
        );
        assert_eq!(client.job("wait", &job).ok(), "up\nFalse\n");
    }
}

#[test]
fn a_job_reads_its_own_files_in_proc_and_not_its_cells() {
    let project = Project::ordinary().with_shell();
    let mut client = project.start();
    let script = "cat /proc/self/comm /proc/thread-self/comm; grep -c /proc /proc/mounts; \
                  cat /proc/1/comm /proc/1/maps /proc/2/environ /proc/1/task/2/mem; true";
    let job = client.background(&format!("sh -c '{script}'"));
    let reply = client.job("wait", &job);
    let lines: Vec<_> = reply.ok().lines().collect();
    assert!(matches!(lines[..], ["cat", "cat", count, "shellfence-cell"] if count != "0"));
    assert_eq!(
        reply.field("stderr").matches("Permission denied").count(),
        3
    );
}

/// Starts the rest of its arguments with a seccomp listener in place, as WSL2 may.
const TAKE_LISTENER: &str = "
import ctypes, os, struct, sys
libc = ctypes.CDLL(None)
allow = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
libc.prctl(38, 1, 0, 0, 0)
number = {'x86_64': 317, 'aarch64': 277}[os.uname().machine]
listener = libc.syscall(number, 1, 8, struct.pack('HP', 1, ctypes.addressof(allow)))
assert listener >= 0
os.set_inheritable(listener, True)
os.execvp(sys.argv[1], sys.argv[1:])
";

#[test]
fn where_the_listener_is_taken_what_exists_is_protected_and_the_first_reply_says_so() {
    for project in supervised_hosts() {
        let project = project.through(&["python3", "-c", TAKE_LISTENER]);
        project
            .write(".mcp.json", "{}")
            .write(".netrc", "SECRET")
            .write("src/file", "");
        let mut client = project.start();
        let first = client.sh("echo > src/file");
        assert_has(first.notes(), &["no supervisor", "listener", "undone"]);
        assert!(
            first["exitCode"] == 0 && first["changes"].is_null(),
            "{first:?}"
        );
        assert_eq!(client.sh("true").notes(), "");
        assert_denied(&mut client, "echo > .mcp.json");
        assert_denied(&mut client, "cat .netrc");
        assert_has(
            project.cli("doctor").stdout,
            &["Supervisor       no", "listener"],
        );
    }
}

/// Starts the rest of its arguments without `process_vm_readv` and `process_vm_writev`, as Docker 20 does.
const REFUSE_MEMORY_CALLS: &str = "
import ctypes, os, struct, sys
libc = ctypes.CDLL(None)
read = {'x86_64': 310, 'aarch64': 270}[os.uname().machine]
steps = [(0x20, 0, 0, 0), (0x15, 2, 0, read), (0x15, 1, 0, read + 1), (6, 0, 0, 0x7fff0000), (6, 0, 0, 0x50001)]
program = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
libc.prctl(38, 1, 0, 0, 0)
assert libc.prctl(22, 2, struct.pack('HP', len(steps), ctypes.addressof(program))) == 0
os.execvp(sys.argv[1], sys.argv[1:])
";

#[test]
fn where_the_calls_for_memory_are_refused_it_still_protects_and_records() {
    for project in supervised_hosts() {
        let project = project
            .through(&["python3", "-c", REFUSE_MEMORY_CALLS])
            .set("commands.allow=['cat']")
            .with_repository();
        project.on_host("echo A=committed > .env; git add .env; git commit -qm env; echo A=uncommitted-secret > .env");
        let mut client = project.start();
        assert_eq!(
            client.sh("rm tracked.txt")["changes"]["deleted"],
            json!(["tracked.txt"])
        );
        assert_eq!(
            client.sh("stat -c %s .env; cat .env").ok(),
            "12\nA=committed\n"
        );
        // Here the cell itself opens the files.
        let redirected = client.line("cat < .env > copy");
        assert_eq!(redirected["changes"]["created"], json!(["copy"]));
        assert_eq!(project.read("copy"), "A=committed\n");
        for refused in ["touch .mcp.json", "echo 0 > /proc/self/oom_score_adj"] {
            client.sh(refused).failed();
        }
    }
}
