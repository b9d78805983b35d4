//! No process outlives its call or the server.

use std::time::Instant;

use rustix::process::Signal;

use crate::support::*;

pub fn every_fence() -> Vec<Project> {
    let others = [
        Project::new().on(Host::NoNamespaces(99)),
        Project::new().on(Host::NoNamespaces(1)),
        Project::new().env("MCP_SHELL_SANDBOX", "off"),
    ];
    Project::for_each_user()
        .into_iter()
        .chain(others)
        .map(Project::with_shell)
        .collect()
}

/// Makes a call with two children, one of them in a session of its own.
fn begin_runaway(client: &mut Client, timeout: u64) -> (u64, String) {
    let marker = marker();
    let script = format!("trap '' TERM; (setsid sleep {marker} &); sleep {marker}");
    let id = client.begin_call(
        "shell_execute",
        json!({ "command": ["sh", "-c", script], "timeout": timeout }),
    );
    (id, marker)
}

fn start_runaway(client: &mut Client) -> (u64, String) {
    let (id, marker) = begin_runaway(client, 300);
    eventually("both children run", || sleepers(&marker) == 2);
    (id, marker)
}

#[test]
fn a_grandchild_that_holds_the_output_open_is_gone_by_the_reply() {
    for project in every_fence() {
        let (mut client, marker) = (project.start(), marker());
        let reply = client.sh(&format!(
            "setsid sleep {marker} & sleep {marker} & sleep 0.1; echo done"
        ));
        assert_eq!((reply.ok(), sleepers(&marker)), ("done\n", 0));
        assert_eq!(client.sh("echo next").ok(), "next\n");
    }
}

#[test]
fn a_timeout_leaves_no_process() {
    for project in every_fence() {
        let mut client = project.start();
        with_time_enough(|limit| {
            let deadline = Instant::now() + limit;
            let (id, marker) = begin_runaway(&mut client, limit.as_secs());
            let both_ran = before(deadline, || sleepers(&marker) == 2);
            assert_eq!(client.reply(id)["outcome"], "timeout");
            assert_eq!(sleepers(&marker), 0);
            both_ran
        });
    }
}

#[test]
fn a_cancelled_call_leaves_no_process_and_gets_no_reply() {
    for project in every_fence() {
        let mut client = project.start();
        let (id, marker) = start_runaway(&mut client);
        client.cancel(id);
        eventually("the children are gone", || sleepers(&marker) == 0);
        assert_eq!(client.records()[0]["result_type"], "cancelled");
        assert!(client.unclaimed.is_empty(), "{:?}", client.unclaimed);
    }
}

#[test]
fn sigterm_and_the_end_of_input_are_clean_exits_that_leave_no_process() {
    for (index, project) in every_fence().iter().enumerate() {
        for by_signal in [true, false]
            .into_iter()
            .take(if index % 2 == 0 { 2 } else { 1 })
        {
            let mut client = project.start();
            let (_, marker) = start_runaway(&mut client);
            if by_signal {
                signal(client.pid(), Signal::TERM);
                eventually("the server has exited", || {
                    client.process.try_wait().unwrap().is_some()
                });
            }
            assert!(client.finish().success());
            assert_eq!(sleepers(&marker), 0);
        }
    }
}

#[test]
fn sigkill_of_the_server_leaves_no_process() {
    for project in every_fence() {
        let mut client = project.start();
        let (_, marker) = start_runaway(&mut client);
        let helpers = children_of(client.pid());
        client.kill();
        eventually("the children are gone", || sleepers(&marker) == 0);
        eventually("the helpers are gone", || {
            helpers
                .iter()
                .all(|pid| status_field(*pid, "VmRSS").is_none())
        });
    }
}

#[test]
fn a_killed_cell_or_nursery_fails_its_call_and_no_other() {
    for project in every_fence() {
        let mut client = project.start();
        let (id, marker) = start_runaway(&mut client);
        let nursery = children_of(client.pid())[0];
        children_of(nursery)
            .into_iter()
            .for_each(|cell| signal(cell, Signal::KILL));
        assert_eq!(
            (client.reply(id).field("outcome"), sleepers(&marker)),
            ("process_error", 0)
        );
        client.sh("true").ok();
        // Cells with a PID namespace end with their nursery, and the others go on serving.
        let is_init = |cell: &u32| {
            let status =
                std::fs::read_to_string(format!("/proc/{cell}/status")).unwrap_or_default();
            status
                .lines()
                .any(|line| line.starts_with("NSpid") && line.ends_with("\t1"))
        };
        let doomed: Vec<_> = children_of(nursery)
            .into_iter()
            .filter(is_init)
            .chain([nursery])
            .collect();
        signal(nursery, Signal::KILL);
        eventually("they are gone", || {
            doomed
                .iter()
                .all(|pid| status_field(*pid, "VmRSS").is_none())
        });
        for _ in 0..3 {
            assert_eq!(client.run("sh -c 'echo again' | sh -c cat").ok(), "again\n");
        }
    }
}
