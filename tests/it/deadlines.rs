//! `timeout` and `hand_off` count from the request, and fire whatever else waits.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::approval::{self, choosing, is_question, send_answer};
use crate::lifetime::every_fence;
use crate::support::*;

fn begin_script(client: &mut Client, script: &str, timeout: Duration) -> u64 {
    let arguments = json!({ "command": ["sh", "-c", script], "timeout": timeout.as_secs_f64() });
    client.begin_call("shell_execute", arguments)
}

#[test]
fn the_time_that_an_approval_takes_counts_towards_hand_off() {
    let policy = "limits.hand_off = '2s'\ncommands.allow = ['sleep']\n\
        [tools.asks]\nexec = ['sleep', '600']\ndecision = 'ask'\n";
    let project = Project::new().policy(policy);
    let mut client = project.start_as(Era::Handshake, approval::can_ask());
    let earlier = client.begin_call("asks", json!({}));
    let question = client.next_where(is_question);
    sleep(Duration::from_secs(2));

    // This call starts its command first, but was requested last.
    let later = client.begin_call("shell_execute", json!({ "line": "sleep 600" }));
    sleep(Duration::from_millis(200));
    send_answer(&mut client, &question, choosing("once"));
    assert_eq!(client.reply(earlier)["outcome"], "running");
    assert!(
        !client.has_response(later),
        "the later call was handed off first"
    );
}

#[test]
fn a_call_that_still_waits_for_a_slot_at_hand_off_becomes_a_job_and_keeps_its_turn() {
    let project = Project::new()
        .with_shell()
        .set("limits.hand_off='100ms'")
        .set("limits.concurrency=1");
    let mut client = project.start();
    client.sh(&format!("{AWAIT_GO}; echo first >> order")).job();
    let queued = ["second", "stopped", "third"].map(|word| {
        let reply = client.sh(&format!("echo {word} >> order"));
        assert_eq!(reply["outcome"], "running");
        reply.job()
    });
    assert_eq!(client.job("stop", &queued[1])["outcome"], "cancelled");
    assert!(!project.has("order"));

    project.write("go", "");
    client.job("wait", &queued[2]).ok();
    assert_eq!(project.read("order"), "first\nsecond\nthird\n");
}

/// Makes a call that can get no cell until its timeout has passed.
fn assert_never_starts(line: &str) {
    // With that setting, both programs get the same kind of cell.
    let project = Project::allowing("touch")
        .with_shell()
        .set("env.git_identity=true");
    project.write("input", "");
    let mut client = project.start();
    // It takes the cell that was kept ready. A job would get one of another kind.
    client.begin_call(
        "shell_execute",
        json!({ "command": ["sh", "-c", "touch up; sleep 600"] }),
    );
    eventually("it runs", || project.has("up"));

    let nursery = Paused::new(children_of(client.pid()));
    let id = client.begin_call("shell_execute", json!({ "line": line, "timeout": 0.5 }));
    client.ping();
    sleep(Duration::from_secs(1));
    drop(nursery);

    let reply = client.reply(id);
    assert_eq!(reply["outcome"], "timeout", "{line}: {reply:?}");
    assert_eq!(reply["timedOut"], true);
    client.run("touch next").ok();
    assert!(!project.has("made"), "{line}");
}

#[test]
fn a_command_whose_timeout_passed_during_set_up_never_starts() {
    // A first stage that did start would have time to finish while the others get their cells.
    assert_never_starts("touch made | touch made | touch made | touch made");
    assert_never_starts("touch made < input | touch made | touch made");
}

#[test]
fn a_command_whose_timeout_passed_while_its_globs_were_expanded_never_starts() {
    assert_never_starts("touch made in*");
}

#[test]
fn a_timeout_ends_the_command_while_the_job_store_is_locked() {
    let project = Project::allowing("true")
        .with_shell()
        .set("limits.hand_off='100ms'");
    let mut client = project.start();
    let first = client.background("true");
    client.job("wait", &first).ok();
    let database = rusqlite::Connection::open(project.state().join("jobs.sqlite")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();

    let marker = marker();
    let timeout = Duration::from_secs(1);
    let id = begin_script(
        &mut client,
        &format!("sleep 8; touch late {marker}"),
        timeout,
    );
    client.ping();
    sleep(timeout);
    eventually("the command is gone", || !is_running(&marker));
    drop(database);

    let mut reply = client.reply(id);
    if reply["outcome"] == "running" {
        reply = client.job("wait", &reply.job());
    }
    assert_eq!(reply["outcome"], "timeout", "{reply:?}");
    assert!(!project.has("late"));
}

#[test]
fn a_timeout_ends_the_command_while_the_server_is_stopped() {
    for project in every_fence() {
        let mut client = project.start();
        let id = with_time_enough(|limit| {
            let marker = marker();
            let deadline = Instant::now() + limit;
            let id = begin_script(&mut client, &format!("trap '' TERM; sleep {marker}"), limit);
            before(deadline, || sleepers(&marker) == 1)?;
            let _server = Paused::new(vec![client.pid()]);
            before(deadline, || true)?;
            eventually("the command is gone", || sleepers(&marker) == 0);
            Some(id)
        });
        assert_eq!(client.reply(id)["outcome"], "timeout");
    }
}

#[test]
fn a_command_that_ended_in_time_while_the_server_was_stopped_gives_its_real_result() {
    for mode in ["enforce", "off"] {
        let reply = with_time_enough(|limit| {
            let project = Project::new().with_shell().env("MCP_SHELL_SANDBOX", mode);
            let mut client = project.start();
            let marker = marker();
            let script = format!("touch up {marker}; {AWAIT_GO}; echo done; exit 3");
            // Half of the limit is left for the cell to see the end.
            let deadline = Instant::now() + limit / 2;
            let id = begin_script(&mut client, &script, limit);
            before(deadline, || project.has("up"))?;

            let server = Paused::new(vec![client.pid()]);
            project.write("go", "");
            before(deadline, || !is_running(&marker))?;
            sleep(limit);
            drop(server);
            Some(client.reply(id))
        });
        assert_eq!(reply["exitCode"], 3, "{reply:?}");
        assert_eq!(reply["stdout"], "done\n");
        assert_eq!(reply["timedOut"], false);
    }
}
