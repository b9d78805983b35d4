//! JSON-RPC batches, which protocol 2025-03-26 demands and no other version has.

use crate::http::{Server, messages, with_tokens};
use crate::support::*;

const WITH_BATCHES: &str = "2025-03-26";
const WITHOUT_BATCHES: [&str; 3] = ["2024-11-05", "2025-06-18", "2025-11-25"];
const INVALID_REQUEST: i64 = -32600;

fn project() -> Project {
    Project::allowing("echo,sleep,touch").with_shell()
}

fn start(project: &Project, version: &str) -> Client {
    let mut client = Client::launch(project.command(&[]));
    let info = json!({ "name": "test", "version": "1" });
    client.request(
        "initialize",
        json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": info }),
    );
    client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
    client
}

fn ping(id: u64) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": "ping" })
}

fn pings(count: u64) -> Value {
    (100..100 + count).map(ping).collect()
}

fn call(id: u64, line: &str) -> Value {
    let params = json!({ "name": "shell_execute", "arguments": { "line": line } });
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params })
}

fn notification() -> Value {
    json!({ "jsonrpc": "2.0", "method": "notifications/roots/list_changed" })
}

/// The first call ends only once the second has run.
fn mixed_batch() -> Value {
    json!([
        call(101, &format!("sh -c '{AWAIT_GO}; echo first'")),
        notification(),
        call(102, "touch go"),
        ping(103),
        { "jsonrpc": "2.0", "id": 104, "method": "no/such" },
    ])
}

#[track_caller]
fn assert_answers_mixed_batch(mut responses: Vec<Value>) {
    responses.sort_by_key(|response| response["id"].as_u64());
    assert_eq!(ids(&responses), [101, 102, 103, 104]);
    assert_eq!(Reply::new(responses[0].clone()).ok(), "first\n");
    assert_eq!(responses[2]["result"], json!({}));
    assert_eq!(responses[3]["error"]["code"], -32601);
}

fn ids(responses: &[Value]) -> Vec<u64> {
    responses
        .iter()
        .filter_map(|response| response["id"].as_u64())
        .collect()
}

#[track_caller]
fn next_batch(client: &mut Client) -> Vec<Value> {
    let answer = client.next_where(|_| true);
    let responses = answer
        .as_array()
        .unwrap_or_else(|| panic!("not a batch: {answer}"));
    responses.clone()
}

#[track_caller]
fn assert_refused(client: &mut Client, batch: &Value) {
    client.send(batch);
    let answer = client.next_where(|_| true);
    assert_eq!(answer["error"]["code"], INVALID_REQUEST, "{answer}");
}

#[test]
fn a_batch_on_stdio_gets_one_array_with_a_response_to_each_request() {
    let project = project();
    let mut client = start(&project, WITH_BATCHES);
    client.send(&mixed_batch());
    assert_answers_mixed_batch(next_batch(&mut client));
    client.send(&pings(1));
    assert_eq!(ids(&next_batch(&mut client)), [100]);
}

#[test]
fn a_batch_of_notifications_gets_nothing() {
    let project = project();
    let mut client = start(&project, WITH_BATCHES);
    client.send(&json!([notification(), notification()]));
    client.ping();
    client.finish();
    assert!(client.unclaimed.is_empty(), "{:?}", client.unclaimed);
}

#[test]
fn a_member_that_is_no_message_gets_an_error_beside_the_other_responses() {
    let project = project();
    let mut client = start(&project, WITH_BATCHES);
    client.send(&json!([1, ping(100)]));
    let responses = next_batch(&mut client);
    assert_eq!(responses.len(), 2);
    assert_eq!(ids(&responses), [100]);
    assert!(
        responses
            .iter()
            .any(|response| response["error"]["code"] == INVALID_REQUEST)
    );
}

#[test]
fn a_batch_holds_1_to_64_messages() {
    let project = project();
    let mut client = start(&project, WITH_BATCHES);
    assert_refused(&mut client, &json!([]));
    let too_many = (100..165).map(|id| call(id, "touch made")).collect();
    assert_refused(&mut client, &too_many);
    client.send(&pings(64));
    assert_eq!(next_batch(&mut client).len(), 64);
    client.finish();
    assert!(!project.has("made"));
}

#[test]
fn other_requests_are_answered_while_a_batch_waits_and_a_cancelled_member_is_left_out() {
    let project = project();
    let mut client = start(&project, WITH_BATCHES);
    let marker = marker();
    client.send(&json!([
        call(101, &format!("sleep {marker}")),
        call(102, "echo kept")
    ]));
    eventually("the batch runs", || sleepers(&marker) == 1);
    assert_eq!(client.run("echo beside").ok(), "beside\n");
    client.cancel(101);
    assert_eq!(ids(&next_batch(&mut client)), [102]);
    eventually("the command is gone", || sleepers(&marker) == 0);
}

#[test]
fn a_batch_on_stdio_is_refused_on_every_other_version() {
    let project = project();
    let handshakes = WITHOUT_BATCHES.map(|version| start(&project, version));
    let stateless = project.start_as(Era::Stateless, json!({}));
    for mut client in handshakes.into_iter().chain([stateless]) {
        assert_refused(&mut client, &json!([call(101, "touch made")]));
        client.run("echo next").ok();
    }
    assert!(!project.has("made"));
}

/// The responses in an answer, whether they come as events or as JSON.
fn responses_in(answer: &str) -> Vec<Value> {
    let mut responses = Vec::new();
    for message in messages(answer.as_bytes()) {
        match message {
            Value::Array(several) => responses.extend(several),
            one => responses.push(one),
        }
    }
    responses
}

fn post(server: &Server, token: &str, session: &[String], batch: &Value) -> String {
    std::io::read_to_string(server.post(token, session, batch)).unwrap()
}

#[track_caller]
fn assert_client_error(answer: &str) {
    assert!(answer.starts_with("HTTP/1.0 4"), "{answer}");
}

#[test]
fn a_batch_over_http_gets_every_response_in_its_body() {
    let project = with_tokens(project());
    let server = Server::start(&project);
    let session = server.open_session(WITH_BATCHES, "a");
    let answer = post(&server, "a", &session, &mixed_batch());
    assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");
    assert_answers_mixed_batch(responses_in(&answer));
    let answer = post(&server, "a", &session, &pings(64));
    assert_eq!(responses_in(&answer).len(), 64);
    let answer = post(&server, "a", &session, &json!([notification()]));
    assert!(answer.starts_with("HTTP/1.0 202"), "{answer}");
    for batch in [json!([]), pings(65)] {
        assert_client_error(&post(&server, "a", &session, &batch));
    }
}

#[test]
fn a_batch_over_http_is_refused_on_other_versions_and_outside_the_callers_session() {
    let project = with_tokens(project());
    let server = Server::start(&project);
    let batch = json!([call(101, "touch made")]);
    for version in WITHOUT_BATCHES {
        let session = server.open_session(version, "a");
        assert_client_error(&post(&server, "a", &session, &batch));
    }
    let session = server.open_session(WITH_BATCHES, "a");
    assert_client_error(&post(&server, "b", &session, &batch));
    assert_client_error(&post(&server, "a", &[], &batch));
    assert!(!project.has("made"));
}
