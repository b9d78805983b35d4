//! `limits.memory` and `limits.processes`: by cgroup where this user has one, else by rlimits.

use crate::support::*;

#[test]
fn the_memory_limit_ends_a_hog_and_the_reply_names_it() {
    for project in Project::for_each_user()
        .into_iter()
        .chain([Project::ordinary().on(Host::NoNamespaces(99))])
    {
        let hog = "x = bytearray(b'x') * 400_000_000";
        let project = project.with_shell();
        project.start().python(hog).ok();
        let project = project.set("limits.memory='200MiB'");
        let mut client = project.start();
        assert_has(
            client.python(hog).failed().notes(),
            &["limits.memory", "200"],
        );
        assert_eq!(client.python("x = bytearray(b'x') * 50_000_000").text(), "");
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
    let forks =
        "import os, time\nfor n in range(60):\n  if os.fork() == 0: time.sleep(60); os._exit(0)";
    for (index, project) in Project::for_each_user().into_iter().rev().enumerate() {
        let project = project.with_shell();
        project.start().python(forks).ok();
        let reply = project.set("limits.processes=20").start().python(forks);
        // Only a cgroup can bind root. Without one, the call must be refused.
        assert!(reply["outcome"] == "exited" || index == 1, "{reply:?}");
        assert!(
            reply["exitCode"] != 0 && reply.text().contains("limits.processes"),
            "{reply:?}"
        );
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
