//! Streamable HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::support::*;
use crate::{approval, tasks};

pub struct Server {
    pub process: Client,
    port: u16,
}

pub fn with_tokens(project: Project) -> Project {
    project.write(
        "tokens",
        "\u{feff}# callers\r\nann long-enough-token-a\r\n  bob   long-enough-token-b  \r\n",
    );
    project.env("MCP_SHELL_HTTP_TOKEN", "long-enough-token-d")
}

pub fn messages(answer: impl Read) -> impl Iterator<Item = Value> {
    BufReader::new(answer)
        .lines()
        .map_while(Result::ok)
        .filter_map(|line| serde_json::from_str(line.trim_start_matches("data:")).ok())
}

impl Server {
    pub fn start(project: &Project) -> Self {
        let process =
            Client::launch(project.command(&words("--http 127.0.0.1:0 --token-file tokens")));
        process.await_log("/mcp\n");
        let port = process
            .log()
            .split("127.0.0.1:")
            .nth(1)
            .unwrap()
            .split('/')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        Self { process, port }
    }

    fn headers(token: &str, more: &[String]) -> Vec<String> {
        let usual = [
            format!("Authorization: Bearer long-enough-token-{token}"),
            "Content-Type: application/json".into(),
            "Accept: application/json, text/event-stream".into(),
        ];
        [&usual, more].concat()
    }

    pub fn post(&self, token: &str, more: &[String], message: &Value) -> TcpStream {
        web::open(
            self.port,
            "POST /mcp",
            &Self::headers(token, more),
            &message.to_string(),
        )
        .unwrap()
    }

    /// In the stateless era.
    pub fn begin(&self, token: &str, method: &str, mut params: Value) -> TcpStream {
        let capabilities = json!({ "elicitation": approval::can_ask()["elicitation"], "extensions": tasks::with_tasks()["extensions"] });
        params["_meta"] = meta(&capabilities);
        params["_meta"]["progressToken"] = "p".into();
        let name = params
            .get("name")
            .or(params.get("taskId"))
            .map(|name| format!("Mcp-Name: {}", name.as_str().unwrap()));
        let more: Vec<_> = [
            "MCP-Protocol-Version: 2026-07-28".into(),
            format!("Mcp-Method: {method}"),
        ]
        .into_iter()
        .chain(name)
        .collect();
        self.post(
            token,
            &more,
            &json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }),
        )
    }

    pub fn request(&self, token: &str, method: &str, params: Value) -> Value {
        messages(self.begin(token, method, params))
            .find(|message| message["id"] == 1)
            .unwrap()
    }

    pub fn call(&self, token: &str, tool: &str, arguments: Value) -> Reply {
        Reply::new(self.request(
            token,
            "tools/call",
            json!({ "name": tool, "arguments": arguments }),
        ))
    }

    fn initialize(&self, token: &str, more: &[String]) -> String {
        self.initialize_on("2025-11-25", token, more)
    }

    fn initialize_on(&self, version: &str, token: &str, more: &[String]) -> String {
        let params = json!({ "protocolVersion": version, "capabilities": approval::can_ask(), "clientInfo": { "name": "old", "version": "1" } });
        let message =
            json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params });
        web::fetch(
            self.port,
            "POST /mcp",
            &Self::headers(token, more),
            &message.to_string(),
        )
    }

    /// Returns the header that names the session.
    pub fn open_session(&self, version: &str, token: &str) -> [String; 1] {
        let session = [self
            .initialize_on(version, token, &[])
            .lines()
            .find(|line| line.starts_with("mcp-session-id"))
            .unwrap()
            .to_owned()];
        messages(self.post(
            token,
            &session,
            &json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        ))
        .count();
        session
    }
}

#[track_caller]
fn assert_status(answer: String, status: u16) {
    assert!(
        answer.split(' ').nth(1) == Some(&status.to_string()),
        "{answer}"
    );
}

#[test]
fn it_does_not_start_without_a_token_or_beyond_loopback_without_tls() {
    let project = Project::new();
    assert_has(
        project.cli("--http 127.0.0.1:0").stderr,
        &["MCP_SHELL_HTTP_TOKEN", "--token-file"],
    );
    project.write("tokens", "ann long-enough-token-a\nbob hunter2\n");
    let ran = project.cli("--http 127.0.0.1:0 --token-file tokens");
    assert!(
        ran.code == 1
            && ran.stderr.contains("tokens:2: a token of under 16")
            && !ran.stderr.contains("hunter2")
    );
    let project = with_tokens(project);
    assert_has(
        project.cli("--http 0.0.0.0:0").stderr,
        &["--behind-tls-proxy"],
    );
    assert_has(
        project
            .set("env.pass=['MCP_SHELL_HTTP_TOKEN']")
            .cli("--http 127.0.0.1:0")
            .stderr,
        &["never reaches a command"],
    );
}

#[test]
fn token_host_and_origin_are_checked_and_health_needs_none() {
    let project = with_tokens(Project::new()).args("--behind-tls-proxy mcp.example.com");
    let server = Server::start(&project);
    assert_status(web::fetch(server.port, "GET /healthz", &[], ""), 200);
    assert_status(web::fetch(server.port, "POST /mcp", &[], "{}"), 401);
    let cases = [
        ("wrong", "X: y", 401),
        ("", "X: y", 401),
        ("d", "X: y", 200),
        ("b", "Origin: http://localhost:3000", 200),
        ("a", "Host: evil.example", 403),
        ("a", "Origin: https://evil.example", 403),
        ("a", "Origin: null", 403),
        ("a", "Host: mcp.example.com", 200),
        ("a", "Origin: https://mcp.example.com", 200),
    ];
    for (token, header, status) in cases {
        assert_status(server.initialize(token, &[header.into()]), status);
    }
}

#[test]
fn tokens_reach_no_child_and_no_log_and_the_record_names_the_caller() {
    let project = with_tokens(Project::new().with_shell());
    let server = Server::start(&project);
    let reply = server.call(
        "b",
        "shell_execute",
        json!({ "command": ["sh", "-c", "env; cat tokens /proc/*/environ"] }),
    );
    assert!(!reply.text().contains("token-"), "{reply:?}");
    server.process.await_log(r#""caller":"bob""#);
    assert!(!server.process.log().contains("token-"));
}

#[test]
fn jobs_tasks_approvals_and_sessions_belong_to_the_caller_who_made_them() {
    let project = with_tokens(
        Project::allowing("true")
            .policy(approval::POLICY)
            .args("--tool --name t --task-store-dir ../tasks --exec echo done"),
    );
    let server = Server::start(&project);
    let wait = json!({ "action": "wait", "id": server.call("a", "shell_execute", json!({ "line": "true", "background": true })).job() });
    server
        .call("b", "shell_job", wait.clone())
        .rejected(&["no job"]);
    server.call("a", "shell_job", wait).ok();

    let task = json!({ "taskId": server.request("a", "tools/call", json!({ "name": "t" }))["result"]["taskId"] });
    assert_eq!(
        server.request("b", "tasks/get", task.clone())["error"]["code"],
        -32602
    );
    eventually("the task is done", || {
        server.request("a", "tasks/get", task.clone())["result"]["status"] == "completed"
    });

    let call = json!({ "name": "mark", "arguments": { "name": "x" } });
    let answer = approval::answered(
        call.clone(),
        &server.request("a", "tools/call", call)["result"],
        approval::choosing("once"),
    );
    assert_eq!(
        server.request("b", "tools/call", answer.clone())["error"]["code"],
        -32602
    );
    Reply::new(server.request("a", "tools/call", answer)).ok();

    let session = server.open_session("2025-11-25", "a");
    assert_status(
        web::fetch(
            server.port,
            "DELETE /mcp",
            &Server::headers("b", &session),
            "",
        ),
        404,
    );
    assert_status(
        web::fetch(
            server.port,
            "DELETE /mcp",
            &Server::headers("a", &session),
            "",
        ),
        204,
    );
}

#[test]
fn an_approval_for_the_session_serves_its_caller_on_every_connection_and_no_other_caller() {
    let project = with_tokens(Project::new().policy(approval::POLICY));
    let server = Server::start(&project);
    let mark = |name| json!({ "name": "mark", "arguments": { "name": name } });
    let asked = server.request("a", "tools/call", mark("first"));
    let answer = approval::answered(
        mark("first"),
        &asked["result"],
        approval::choosing("session"),
    );
    Reply::new(server.request("a", "tools/call", answer)).ok();

    Reply::new(server.request("a", "tools/call", mark("second"))).ok();
    for stranger in ["b", "d"] {
        let response = server.request(stranger, "tools/call", mark("third"));
        assert_eq!(response["result"]["resultType"], "input_required");
    }
    assert!(!project.has("third"));
}

#[test]
fn a_session_gets_approval_and_both_eras_get_list_changes_and_progress() {
    let project = with_tokens(Project::allowing("sleep").policy(approval::POLICY));
    let server = Server::start(&project);
    let session = server.open_session("2025-11-25", "a");
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "mark", "arguments": { "name": "x" } } });
    let mut stream = messages(server.post("a", &session, &call));
    let question = stream.next().unwrap();
    messages(server.post(
        "a",
        &session,
        &json!({ "jsonrpc": "2.0", "id": question["id"], "result": approval::choosing("once") }),
    ))
    .count();
    Reply::new(stream.next().unwrap()).ok();

    let older =
        messages(web::open(server.port, "GET /mcp", &Server::headers("a", &session), "").unwrap());
    let newer = messages(server.begin(
        "a",
        "subscriptions/listen",
        json!({ "notifications": { "toolsListChanged": true } }),
    ));
    let slow = server.begin(
        "a",
        "tools/call",
        json!({ "name": "shell_execute", "arguments": { "line": "sleep 20" } }),
    );
    assert_eq!(
        messages(slow).next().unwrap()["method"],
        "notifications/progress"
    );
    project.write("policy.toml", "");
    for mut stream in [older, newer] {
        assert!(stream.any(|message| message["method"] == "notifications/tools/list_changed"));
    }
}

#[test]
fn a_stateless_client_that_hangs_up_cancels_its_call() {
    let (project, marker) = (with_tokens(Project::allowing("sleep")), marker());
    let server = Server::start(&project);
    let call = server.begin(
        "a",
        "tools/call",
        json!({ "name": "shell_execute", "arguments": { "command": ["sleep", marker], "timeout": 200 } }),
    );
    eventually("it runs", || sleepers(&marker) == 1);
    drop(call);
    server.process.await_log(r#""result_type":"cancelled""#);
    assert_eq!(sleepers(&marker), 0);
}

#[test]
fn bodies_sessions_connections_and_slow_senders_are_bounded() {
    let project = with_tokens(Project::new());
    let server = Server::start(&project);
    let raw = |text: &str| {
        let mut stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        stream
            .set_read_timeout(Some(PATIENCE))
            .and_then(|()| stream.write_all(text.as_bytes()))
            .unwrap();
        stream
    };
    let answer = |stream: TcpStream| std::io::read_to_string(stream).unwrap();
    let announcing = |length: usize| {
        format!(
            "POST /mcp HTTP/1.0\r\nAuthorization: Bearer long-enough-token-a\r\nContent-Length: {length}\r\n\r\n"
        )
    };
    let (slow_head, slow_body) = (raw("POST /mcp HTTP/1.1\r\n"), raw(&announcing(10)));
    assert_status(answer(raw(&announcing(11 << 20))), 413);
    (0..128).for_each(|_| assert_status(server.initialize("a", &[]), 200));
    assert_status(server.initialize("a", &[]), 429);
    assert_status(server.initialize("b", &[]), 200);
    let idle: Vec<_> = (0..512).map(|_| raw("")).collect();
    assert_status(answer(raw("")), 503);
    drop(idle);
    assert_status(answer(slow_body), 408);
    assert!(!answer(slow_head).contains("200"));
}

#[test]
fn sigterm_lets_a_call_finish_and_then_stops_cleanly() {
    let (project, marker) = (
        with_tokens(Project::allowing("sleep").with_shell()),
        marker(),
    );
    let mut server = Server::start(&project);
    server.call(
        "a",
        "shell_execute",
        json!({ "command": ["sleep", marker], "background": true }),
    );
    let call = server.begin(
        "a",
        "tools/call",
        json!({ "name": "shell_execute", "arguments": { "line": "sh -c 'touch up; sleep 0.5; echo done'" } }),
    );
    eventually("it runs", || project.has("up"));
    signal(server.process.pid(), rustix::process::Signal::TERM);
    assert_eq!(Reply::new(messages(call).last().unwrap()).ok(), "done\n");
    assert!(server.process.finish().success() && sleepers(&marker) == 0);
}
