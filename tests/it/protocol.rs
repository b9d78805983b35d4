//! JSON-RPC on stdio, with clients that misbehave.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use crate::support::*;

fn call_line(id: usize, arguments: Value) -> String {
    request_line(id, "shell_execute", &arguments)
}

pub fn request_line(id: usize, tool: &str, arguments: &Value) -> String {
    let params = json!({ "name": tool, "arguments": arguments, "_meta": meta(&json!({})) });
    format!(
        "{}\n",
        json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params })
    )
}

#[test]
fn every_handshake_version_is_answered_in_kind() {
    let project = Project::allowing("true");
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut client = Client::launch(project.command(&[]));
        let params = json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": { "name": "old", "version": "0" } });
        let result = &client.request("initialize", params)["result"];
        assert_eq!(
            (
                &result["protocolVersion"],
                &result["capabilities"]["tools"]["listChanged"]
            ),
            (&json!(version), &json!(true))
        );
        client.run("true").ok();
    }
}

#[test]
fn a_bad_line_gets_an_error_in_bounded_memory_and_the_server_goes_on() {
    let project = Project::allowing("true");
    let mut client = project.start();
    let many_values = format!(
        r#"{{"jsonrpc":"2.0","id":77,"method":"ping","params":{{"a":[{}0]}}}}"#,
        "0,".repeat(4_000_000)
    );
    let bad: [(&[u8], i64); 6] = [
        (b"not json", -32700),
        (b"\"\xff\"", -32700),
        (b"[1]", -32600),
        (b"{\"id\":5}", -32600),
        (many_values.as_bytes(), -32600),
        (&vec![b'x'; 100 << 20], -32600),
    ];
    for (line, code) in bad {
        client.send_bytes(line);
        client.send_bytes(b"\r\n\n");
        assert_eq!(
            client.next_where(|message| message.get("error").is_some())["error"]["code"],
            code
        );
        client.run("true").ok();
    }
    assert!(client.unclaimed.is_empty(), "{:?}", client.unclaimed);
    assert!(status_field(client.pid(), "VmHWM").unwrap() < 90_000);
    assert_eq!(
        client.request("no/such", json!({}))["error"]["code"],
        -32601
    );
}

#[test]
fn the_end_of_input_is_a_clean_exit_before_any_handshake_too() {
    let project = Project::allowing("true");
    assert_eq!(project.cli("").code, 0);
    assert!(Client::launch(project.command(&[])).finish().success());
}

#[test]
fn requests_in_a_file_are_answered_before_the_exit() {
    let project = Project::allowing("echo");
    project.write(
        "../requests",
        call_line(1, json!({ "line": "echo hi" })).trim_end(),
    );
    let output = project
        .command(&[])
        .stdin(std::fs::File::open(project.path("../requests")).unwrap())
        .output()
        .unwrap();
    assert_eq!(
        Reply::new(serde_json::from_slice(&output.stdout).unwrap()).ok(),
        "hi\n"
    );
}

#[test]
fn socket_pairs_serve_as_well_as_pipes() {
    let project = Project::allowing("seq");
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut command = project.command(&[]);
    let mut server = command
        .stdin(OwnedFd::from(theirs.try_clone().unwrap()))
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    ours.write_all(call_line(1, json!({ "line": "seq 150000" })).as_bytes())
        .unwrap();
    let line = BufReader::new(&ours).lines().next().unwrap().unwrap();
    assert!(
        Reply::new(serde_json::from_str(&line).unwrap())
            .ok()
            .ends_with("\n150000\n")
    );
    drop(ours);
    assert!(server.wait().unwrap().success());
}

#[test]
fn a_client_that_never_reads_stderr_is_still_served() {
    let project = Project::allowing("true");
    let mut server = project
        .command(&[])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut output) = (
        server.stdin.take().unwrap(),
        BufReader::new(server.stdout.take().unwrap()).lines(),
    );
    let padding = vec!["a long argument that fills the audit record"; 250];
    for id in 0..500 {
        input
            .write_all(
                call_line(
                    id,
                    json!({ "command": ([&["true"][..], &padding].concat()) }),
                )
                .as_bytes(),
            )
            .unwrap();
        Reply::new(serde_json::from_str(&output.next().unwrap().unwrap()).unwrap()).ok();
    }
    drop(input);
    assert!(server.wait().unwrap().success());
}

#[test]
fn timeouts_fire_and_memory_stays_bounded_while_stdout_is_unread() {
    let project = Project::allowing("cat,sleep").set("limits.concurrency=4");
    project.write("big", "x".repeat(1_000_000));
    let mut server = project
        .command(&[])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (mut input, marker) = (server.stdin.take().unwrap(), marker());
    input
        .write_all(call_line(0, json!({ "command": ["sleep", marker], "timeout": 3 })).as_bytes())
        .unwrap();
    eventually("sleep runs", || sleepers(&marker) == 1);
    input
        .write_all(
            (1..=100)
                .map(|id| call_line(id, json!({ "line": "cat big" })))
                .collect::<String>()
                .as_bytes(),
        )
        .unwrap();
    eventually("the timeout has fired", || sleepers(&marker) == 0);
    assert!(status_field(server.id(), "VmHWM").unwrap() < 120_000);
    assert_eq!(
        BufReader::new(server.stdout.take().unwrap())
            .split(b'\n')
            .take(101)
            .count(),
        101
    );
    drop(input);
    assert!(server.wait().unwrap().success());
}

#[test]
fn a_long_call_with_a_token_reports_progress() {
    let project = Project::allowing("sleep");
    for era in Era::BOTH {
        let mut client = project.start_as(era, json!({}));
        client.begin(
            "tools/call",
            json!({ "name": "shell_execute", "arguments": { "line": "sleep 20" }, "_meta": { "progressToken": "p" } }),
        );
        let progress = [(); 2].map(|()| {
            client.next_where(|message| message["method"] == "notifications/progress")["params"]
                .clone()
        });
        assert!(
            progress[0]["progressToken"] == "p"
                && progress[0]["progress"].as_f64() < progress[1]["progress"].as_f64()
        );
    }
}
