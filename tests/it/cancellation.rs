//! A call that is cancelled, at whatever step, harms no other.

use std::time::Duration;

use crate::approval::{self, choosing, is_question, send_answer};
use crate::support::*;

fn project() -> Project {
    Project::allowing("cat,echo,touch").with_shell()
}

/// Returns once it holds a cell.
fn start_waiting_job(client: &mut Client) -> String {
    let job = client.background(&format!("sh -c 'echo up; {AWAIT_GO}'"));
    client.await_output(&job, "up");
    job
}

/// A call that leaves a process behind has its cell destroyed, which must be the right cell.
fn destroy_a_cell(client: &mut Client) {
    assert_eq!(client.sh("sleep 600 & echo hi").ok(), "hi\n");
}

#[test]
fn a_call_cancelled_while_it_waits_for_a_cell_harms_no_other() {
    for line in ["echo *", "echo a", "echo a > out", "cd . && echo a | cat"] {
        let project = project();
        let mut client = project.start();
        let earlier = start_waiting_job(&mut client);

        let nursery = Paused::new(children_of(client.pid()));
        let id = client.begin_call("shell_execute", json!({ "line": line }));
        // Time to get as far as it can. Less would only make the test milder.
        std::thread::sleep(Duration::from_millis(100));
        client.cancel(id);
        client.ping();
        drop(nursery);

        let later = start_waiting_job(&mut client);
        destroy_a_cell(&mut client);
        project.write("go", "");
        for job in [earlier, later] {
            assert_eq!(client.job("wait", &job).ok(), "up\n", "{line}");
        }
    }
}

#[test]
fn calls_cancelled_at_any_moment_harm_no_other() {
    let project = project();
    project.write("input", "text\n");
    let mut client = project.start();
    let mut jobs = Vec::new();
    for line in [
        "echo *",
        "cat < input | cat > out",
        "cd . && echo a; echo *",
    ] {
        for microseconds in (0..4000).step_by(200) {
            let id = client.begin_call("shell_execute", json!({ "line": line }));
            std::thread::sleep(Duration::from_micros(microseconds));
            client.cancel(id);
            destroy_a_cell(&mut client);
        }
        jobs.push(start_waiting_job(&mut client));
        destroy_a_cell(&mut client);
        assert_eq!(
            client.line("cat < input | cat; echo i*").ok(),
            "text\ninput\n"
        );
    }
    project.write("go", "");
    for job in jobs {
        client.job("wait", &job).ok();
    }
}

#[test]
fn a_call_cancelled_in_the_queue_never_runs_and_keeps_no_slot() {
    let project = project().set("limits.concurrency=1");
    let mut client = project.start();
    let script = format!("touch up; {AWAIT_GO}");
    let first = client.begin_call("shell_execute", json!({ "command": ["sh", "-c", script] }));
    eventually("the first call runs", || project.has("up"));
    let queued = client.begin_call("shell_execute", json!({ "line": "touch made" }));
    client.ping();
    client.cancel(queued);
    client.await_log(r#""result_type":"cancelled""#);
    project.write("go", "");
    client.reply(first).ok();
    client.run("echo next").ok();
    assert!(!project.has("made"));
}

#[test]
fn a_cancelled_call_withdraws_its_own_question_and_a_late_answer_approves_nothing() {
    let project = Project::new().policy(approval::POLICY);
    let mut client = project.start_as(Era::Handshake, approval::can_ask());
    let kept = client.begin_call("shell_execute", json!({ "line": "touch kept" }));
    let kept_question = client.next_where(is_question);
    let cancelled = client.begin_call("mark", json!({ "name": "cancelled" }));
    let question = client.next_where(is_question);

    client.cancel(cancelled);
    let withdrawal = client.next_where(|message| message["method"] == "notifications/cancelled");
    assert_eq!(withdrawal["params"]["requestId"], question["id"]);

    send_answer(&mut client, &question, choosing("session"));
    send_answer(&mut client, &kept_question, choosing("once"));
    client.reply(kept).ok();
    client.begin_call("mark", json!({ "name": "cancelled" }));
    client.next_where(is_question);
    assert!(!project.has("cancelled") && !client.has_response(cancelled));
}
