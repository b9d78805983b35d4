//! The Tasks extension.

use crate::support::*;

pub fn with_tasks() -> Value {
    json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } })
}

fn project(options: &str) -> Project {
    Project::new().args(&format!(
        "--tool --name t --task-store-dir .tasks {options} --exec sh -c {{script}}"
    ))
}

pub fn start(client: &mut Client, script: &str) -> Value {
    let created = client.request(
        "tools/call",
        json!({ "name": "t", "arguments": { "script": script } }),
    )["result"]
        .clone();
    assert_eq!(
        (&created["resultType"], &created["status"]),
        (&json!("task"), &json!("working")),
        "{created}"
    );
    json!({ "taskId": created["taskId"] })
}

pub fn ended(client: &mut Client, task: &Value) -> Value {
    eventually("the task has ended", || {
        client.request("tasks/get", task.clone())["result"]["status"] != "working"
    });
    client.request("tasks/get", task.clone())["result"].clone()
}

#[test]
fn a_task_completes_with_the_plain_result_even_when_its_command_fails() {
    let project = project("--task-poll-interval-ms 25");
    let mut client = project.start_as(Era::Stateless, with_tasks());
    let task = start(&mut client, "echo out; ls .tasks; exit 3");
    let state = ended(&mut client, &task);
    assert_eq!(
        (&state["status"], &state["pollIntervalMs"], &state["ttlMs"]),
        (&json!("completed"), &json!(25), &Value::Null)
    );
    let reply = Reply::new(state);
    assert_eq!(
        (reply.field("stdout"), &reply["exitCode"]),
        ("out\n", &json!(3))
    );
    assert_has(reply.field("stderr"), &["Permission denied"]);
    assert!(
        client
            .request(
                "tasks/update",
                json!({ "taskId": task["taskId"], "inputResponses": {} })
            )
            .get("result")
            .is_some()
    );
    assert_eq!(
        client.request("tasks/get", json!({ "taskId": "absent" }))["error"]["code"],
        -32602
    );
}

#[test]
fn a_client_without_the_extension_or_in_the_older_era_gets_the_plain_result() {
    let project = project("");
    for (era, capabilities) in [(Era::Stateless, json!({})), (Era::Handshake, with_tasks())] {
        assert_eq!(
            project
                .start_as(era, capabilities)
                .call("t", json!({ "script": "echo plain" }))
                .ok(),
            "plain\n"
        );
    }
    assert!(!project.has(".tasks"));
}

#[test]
fn a_task_holds_its_slot_until_it_is_cancelled() {
    let (project, marker) = (project(""), marker());
    let mut client = project.start_as(Era::Stateless, with_tasks());
    let task = start(&mut client, &format!("sleep {marker}"));
    eventually("it runs", || sleepers(&marker) == 1);
    client
        .call("t", json!({ "script": "true" }))
        .rejected(&["concurrency limit reached"]);
    client.request("tasks/cancel", task.clone());
    assert_eq!(
        (&ended(&mut client, &task)["status"], sleepers(&marker)),
        (&json!("cancelled"), 0)
    );
    start(&mut client, "true");
}

#[test]
fn the_ttl_counts_from_the_end() {
    let project = project("--task-ttl-ms 600000");
    let mut client = project.start_as(Era::Stateless, with_tasks());
    let task = start(&mut client, "sleep 0.3");
    assert!(ended(&mut client, &task)["ttlMs"].as_u64().unwrap() >= 600_300);
}

#[test]
fn a_task_expires_after_its_end_and_never_before() {
    let project = project("--task-ttl-ms 10");
    let mut client = project.start_as(Era::Stateless, with_tasks());
    let task = start(
        &mut client,
        &format!("sleep 0.1; touch outlived; {AWAIT_GO}"),
    );
    eventually("it has outlived the ttl", || project.has("outlived"));
    let mut get = || client.request("tasks/get", task.clone());
    assert_eq!(get()["result"]["status"], "working");
    project.write("go", "");
    eventually("it has expired", || get().get("error").is_some());
}

#[test]
fn tasks_outlive_their_server_and_one_that_was_cut_short_has_failed() {
    for is_killed in [true, false] {
        let project = project("");
        let mut client = project.start_as(Era::Stateless, with_tasks());
        let finished = start(&mut client, "echo kept");
        ended(&mut client, &finished);
        let cut_short = start(&mut client, "sleep 600");
        if is_killed {
            client.kill()
        } else {
            _ = client.finish()
        }
        let mut client = project.start_as(Era::Stateless, with_tasks());
        assert_eq!(Reply::new(ended(&mut client, &finished)).ok(), "kept\n");
        let lost = ended(&mut client, &cut_short);
        assert_eq!(
            (&lost["status"], &lost["error"]["code"]),
            (&json!("failed"), &json!(-32603))
        );
    }
}
