//! `limits.memory` and `limits.processes`: by cgroup where this user has one, else by rlimits.

use std::path::Path;

use rustix::fs::Access;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limits {
    Cgroup,
    Rlimits,
}

/// What a server gets that has this process's user and cgroup.
fn own_limits() -> Limits {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let is_writable = |folder: &Path| rustix::fs::access(folder, Access::WRITE_OK).is_ok();
    let mount = Path::new("/sys/fs/cgroup");
    let has_version_1 = ["memory", "pids"].iter().all(|controller| {
        let key = format!(":{controller}:/");
        let membership = memberships.lines().find_map(|line| line.split_once(&key));
        membership.is_some_and(|(_, path)| is_writable(&mount.join(controller).join(path)))
    });
    // Under version 2, only the machine's root cgroup, which has no type, can be split while the
    // tests are in it.
    let is_at_root = memberships == "0::/\n" && !mount.join("cgroup.type").exists();
    if has_version_1 || (is_at_root && is_writable(mount)) {
        Limits::Cgroup
    } else {
        Limits::Rlimits
    }
}

/// What the server of `Project::ordinary` gets. Root's cgroup is not that user's to split.
fn ordinary_limits() -> Limits {
    if rustix::process::geteuid().is_root() {
        Limits::Rlimits
    } else {
        own_limits()
    }
}

/// A cgroup kills the hog, and an rlimit fails its allocation. Either way the server goes on.
#[track_caller]
pub fn assert_a_hog_ends_alone(project: Project, limits: Limits) {
    let hog = "x = bytearray(b'x') * 200_000_000";
    let project = project.with_shell();
    project.start().python(hog).ok();

    let project = project.set("limits.memory='100MiB'");
    let mut client = project.start();
    let reply = client.python(hog);
    assert_has(reply.failed().notes(), &["limits.memory", "100"]);
    let was_refused = reply.field("stderr").contains("MemoryError");
    assert_eq!(was_refused, limits == Limits::Rlimits, "{reply:?}");
    // systemd stops a unit a moment after the kill, so the next call lasts a while.
    let modest = "import time; x = bytearray(b'x') * 50_000_000; time.sleep(1)";
    assert_eq!(client.python(modest).text(), "");
    assert!(client.finish().success());
}

const FORKS: &str = "
import os, time
for n in range(60):
  if os.fork() == 0: time.sleep(600); os._exit(0)
";

#[track_caller]
pub fn assert_a_fork_loop_is_stopped(project: Project) {
    let project = project.with_shell();
    project.start().python(FORKS).ok();

    let project = project.set("limits.processes=20");
    let mut client = project.start();
    let reply = client.python(FORKS);
    assert_has(reply.failed().notes(), &["limits.processes", "20"]);
    assert_has(reply.field("stderr"), &["BlockingIOError"]);
    client.sh("true").ok();
}

#[track_caller]
pub fn assert_tmp_is_not_charged_to_later_calls(project: Project) {
    let project = project.with_shell().set("limits.memory='100MiB'");
    let mut client = project.start();
    client.sh("head -c 80000000 /dev/zero > /tmp/big").ok();
    client.python("x = bytearray(b'x') * 50_000_000").ok();
    assert_eq!(client.sh("wc -c < /tmp/big").ok(), "80000000\n");
}

#[test]
fn the_memory_limit_ends_a_hog_and_the_reply_names_it() {
    assert_a_hog_ends_alone(Project::new(), own_limits());
    assert_a_hog_ends_alone(Project::ordinary(), ordinary_limits());
    let bare = Project::ordinary().on(Host::NoNamespaces(99));
    assert_a_hog_ends_alone(bare, ordinary_limits());
}

#[test]
fn what_one_call_leaves_in_tmp_does_not_count_against_the_next() {
    for project in Project::for_each_user() {
        assert_tmp_is_not_charged_to_later_calls(project);
    }
}

#[test]
fn a_runtime_that_reserves_far_more_than_it_uses_still_starts() {
    for project in Project::for_each_user() {
        let project = project.set("limits.memory='512MiB'").args(
            "--tool --name node --exec node -p 'new WebAssembly.Memory({{initial: 1}}) && 42'",
        );
        assert_eq!(
            project
                .env("PATH", std::env::var("PATH").unwrap())
                .start()
                .call("node", json!({}))
                .ok(),
            "42\n"
        );
    }
}

#[test]
fn the_process_limit_stops_a_fork_loop_and_the_reply_names_it() {
    assert_a_fork_loop_is_stopped(Project::ordinary());
}

#[test]
fn the_process_limit_binds_root_by_cgroup_or_else_its_calls_are_refused() {
    if rustix::process::geteuid().is_root() && own_limits() == Limits::Rlimits {
        let project = Project::new().with_shell().set("limits.processes=20");
        let reply = project.start().sh("true");
        reply.rejected(&["limits.processes", "root"]);
    } else {
        assert_a_fork_loop_is_stopped(Project::new());
    }
}

#[test]
fn an_ordinary_user_gets_the_default_process_limit_only_in_a_namespace() {
    let limit = |project: Project| {
        project
            .with_shell()
            .start()
            .sh("ulimit -p 2> /dev/null || ulimit -u")
            .ok()
            .to_owned()
    };
    assert_eq!(limit(Project::ordinary()), "2048\n");
    assert_ne!(
        limit(Project::ordinary().on(Host::NoNamespaces(99))),
        "2048\n"
    );
}
