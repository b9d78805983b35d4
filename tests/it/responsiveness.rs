//! Slow work for one request does not keep the server from answering others.

use std::time::Duration;

use crate::support::*;

/// In hundredths of a second. Less than this has no middle that could be told from its ends.
const LITTLE_WORK: u64 = 10;

/// Pings until the call's reply, and tells whether one was answered in the middle of the work.
/// Progress is measured in the server's processor time, and not by a clock.
fn answers_a_ping_half_way(client: &mut Client, id: u64, at_start: u64) -> bool {
    let mut answered_at = Vec::new();
    while !client.has_response(id) {
        std::thread::sleep(Duration::from_millis(5));
        client.ping();
        answered_at.push(work_done(client.pid()) - at_start);
    }
    let total = answered_at.pop().unwrap();
    let middle = total * 2 / 5..=total * 4 / 5;
    total < LITTLE_WORK || answered_at.iter().any(|done| middle.contains(done))
}

#[track_caller]
fn assert_pings_are_answered_during(client: &mut Client, tool: &str, arguments: Value) -> Reply {
    // On a busy machine the test itself may sleep through the middle. A blocked server misses it
    // every time.
    for _ in 0..5 {
        let at_start = work_done(client.pid());
        let id = client.begin_call(tool, arguments.clone());
        let has_answered = answers_a_ping_half_way(client, id, at_start);
        let reply = client.reply(id);
        if has_answered {
            return reply;
        }
    }
    panic!("no ping was answered while the server worked on the call");
}

const SLOW_PATTERN: &str = "(?:[ab]*a[ab]{90}){20}[^ab]";

/// One line without a period, so that a search can reuse nothing that it has learnt.
fn write_hard_text(project: &Project, numbers: u32) {
    let bits: String = (1..numbers)
        .map(|number| format!("{:b}", number * number))
        .collect();
    project.write("text", bits.replace('0', "a").replace('1', "b"));
}

#[test]
fn ping_is_answered_during_a_slow_search() {
    let project = Project::allowing("cat").with_shell();
    write_hard_text(&project, 700);
    let mut client = project.start();
    let finished = client.background("cat text");
    client.job("wait", &finished).ok();
    let running = client.background("sh -c 'cat text; sleep 600'");
    client.await_output(&running, &project.read("text"));
    for job in [finished, running] {
        let search = json!({ "action": "read", "id": job, "pattern": SLOW_PATTERN });
        let reply = assert_pings_are_answered_during(&mut client, "shell_job", search);
        assert_eq!(reply["stdout"], "");
    }
}

#[test]
fn ping_is_answered_while_a_large_line_is_read() {
    let project = Project::allowing("true");
    let mut client = project.start();
    let line = format!("true{}", format!(" {}", "a'b'".repeat(60)).repeat(4000));
    assert_pings_are_answered_during(&mut client, "shell_execute", json!({ "line": line })).ok();
}

#[test]
fn ping_is_answered_while_long_output_is_cleaned_for_the_reply() {
    let project = Project::allowing("cat")
        .set("limits.reply='4MiB'")
        .set("limits.output='4MiB'");
    project.write("colours", "\u{1b}[1mx\u{1b}[0m\n".repeat(300_000));
    let mut client = project.start();
    let call = json!({ "line": "cat colours" });
    let reply = assert_pings_are_answered_during(&mut client, "shell_execute", call);
    assert!(reply.ok().starts_with("x\nx\n"));
}

#[test]
fn other_calls_are_answered_while_one_waits_for_the_job_store() {
    let project = Project::allowing("true");
    let mut client = project.start();
    let first = client.background("true");
    client.job("wait", &first).ok();
    let database = rusqlite::Connection::open(project.state().join("jobs.sqlite")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    let waiting = client.begin_call(
        "shell_execute",
        json!({ "line": "true", "background": true }),
    );
    client.ping();
    client.run("true").ok();
    assert!(!client.has_response(waiting));
    drop(database);
    client.reply(waiting).job();
}

#[test]
fn a_long_line_that_nests_to_the_limit_is_refused_like_a_short_one() {
    let project = Project::allowing("echo");
    let mut client = project.start();
    for (open, close) in [("$(", ")"), ("\"${a:-", "}\"")] {
        let nested = format!("{}a{}", open.repeat(200), close.repeat(200));
        let line = format!("echo {nested} {}", "a".repeat(20_000));
        client.line(&line).rejected(&["needs a shell"]);
    }
}

#[test]
fn slow_searches_do_not_hold_up_stopping_a_job() {
    let project = Project::new().with_shell();
    write_hard_text(&project, 20_000);
    let mut client = project.start();
    let job = client.background("sh -c 'cat text; echo end >&2; sleep 600'");
    eventually("all is printed", || {
        let peek = json!({ "action": "wait", "id": job, "timeout": 0 });
        client
            .call("shell_job", peek)
            .field("stderr")
            .contains("end")
    });
    let search = json!({ "action": "read", "id": job, "pattern": SLOW_PATTERN });
    let searches = [(); 4].map(|()| client.begin_call("shell_job", search.clone()));
    assert_eq!(client.job("stop", &job)["outcome"], "cancelled");
    assert!(!searches.iter().any(|id| client.has_response(*id)));
    client.kill();
}
