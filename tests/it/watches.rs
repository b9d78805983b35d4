//! The user's inotify watches, which their editor needs too.

use crate::support::*;

const ALLOWANCE: usize = 2048;
const FOLDERS: usize = 2100;
const SMALLEST_SHARE: usize = 128;
/// Each server also watches the folders that lead to its policy and its trust records.
const FOR_THE_POLICY: usize = 16;

/// Takes watches as an editor would, and prints how many it got.
const EDITOR: &str = "
import ctypes, os
libc = ctypes.CDLL(None)
inotify = libc.inotify_init()
IN_CREATE = 0x100
print(sum(libc.inotify_add_watch(inotify, name, IN_CREATE) > 0 for name in os.listdir(b'.')))
";

/// Namespaces with an allowance of their own, so that the machine's stays as it is.
struct Desktop {
    project: Project,
    enter: String,
    /// A server that only keeps the namespaces alive. Without a sandbox it watches no workspace.
    _keeper: Client,
}

impl Desktop {
    fn new() -> Self {
        let lower = format!("echo {ALLOWANCE} > /proc/sys/user/max_inotify_watches");
        let project = Project::allowing("cat,true").after("-Urn", &lower, "");
        let keeper = project.start_unfenced();
        let enter = format!("nsenter --preserve-credentials -U -n -t {}", keeper.pid());
        project.write("../editor.py", EDITOR);
        project.on_host(&format!("seq {FOLDERS} | xargs mkdir"));
        let project = project.after("--", "true", &enter);
        Self {
            project,
            enter,
            _keeper: keeper,
        }
    }

    /// Returns once it has walked the workspace.
    fn start_server(&self) -> Client {
        let mut client = self.project.start();
        client.run("true").ok();
        client
    }

    fn watches_taken(&self) -> usize {
        let left = self
            .project
            .on_host(&format!("{} python3 ../editor.py", self.enter));
        ALLOWANCE - left.trim().parse::<usize>().unwrap()
    }
}

#[test]
fn all_servers_together_leave_half_of_the_watches_and_still_hide_new_secrets() {
    let desktop = Desktop::new();
    let mut servers = Vec::new();
    for _ in 0..3 {
        servers.push(desktop.start_server());
        let most = ALLOWANCE / 2 + (servers.len() + 1) * FOR_THE_POLICY;
        let taken = desktop.watches_taken();
        assert!(
            taken <= most,
            "{} servers took {taken} watches",
            servers.len()
        );
    }
    // Some of these folders have a watch, and some have none.
    for folder in (1..=FOLDERS).step_by(300) {
        let secret = format!("{folder}/.netrc");
        desktop.project.write(&secret, "SECRET");
        for server in &mut servers {
            server.run(&format!("cat {secret}")).failed();
        }
    }
}

#[test]
fn the_share_of_a_killed_server_goes_to_the_next() {
    let desktop = Desktop::new();
    for _ in 0..2 {
        let mut server = desktop.start_server();
        assert!(desktop.watches_taken() >= SMALLEST_SHARE);
        server.kill();
        eventually("its watches are free", || {
            desktop.watches_taken() <= FOR_THE_POLICY
        });
    }
}

#[test]
fn a_folder_that_is_renamed_again_and_again_takes_no_more_shares() {
    let desktop = Desktop::new();
    desktop.project.on_host("mkdir b; mv ?? b; rmdir ??? ????");
    let mut server = desktop.start_server();
    for rename in ["mv b a", "mv a b"].repeat(5) {
        desktop.project.on_host(rename);
        server.run("true").ok();
    }
    let sockets = std::fs::read_to_string(format!("/proc/{}/net/unix", server.pid())).unwrap();
    // One for the folders, and one for reads beside secrets.
    assert_eq!(sockets.matches("@shellfence-watches").count(), 2);
}
