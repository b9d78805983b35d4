//! Replies that the client does not read take bounded memory, which is given back.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::http::{Server, with_tokens};
use crate::protocol::request_line;
use crate::support::*;

const PEAK_KIB: u64 = 100_000;
const AT_REST_KIB: u64 = 30_000;
const OUTPUT_BYTES: usize = 1_000_000;
const PAGE_BYTES: usize = 700_000;

/// Many copies of one call. Each flood is just large enough to pass the bound if nothing held it
/// back.
struct Flood {
    tool: &'static str,
    arguments: Value,
    count: usize,
}

impl Flood {
    fn of_text() -> Self {
        let arguments = json!({ "line": "cat text" });
        Self {
            tool: "shell_execute",
            arguments,
            count: 120,
        }
    }

    /// JSON spells each of these bytes with six.
    fn of_zeros() -> Self {
        let arguments = json!({ "line": "cat zeros" });
        Self {
            tool: "shell_execute",
            arguments,
            count: 24,
        }
    }

    fn of_job(action: &str, job: &str) -> Self {
        let mut arguments = json!({ "action": action, "id": job });
        if action == "read" {
            arguments["limit"] = PAGE_BYTES.into();
        }
        Self {
            tool: "shell_job",
            arguments,
            count: 24,
        }
    }
}

fn project() -> Project {
    let project = Project::allowing("cat");
    project.write("text", "x".repeat(OUTPUT_BYTES));
    project.write("zeros", vec![0; OUTPUT_BYTES]);
    project
}

#[track_caller]
fn assert_bounded(pid: u32) {
    let used = status_field(pid, "RssAnon").unwrap();
    assert!(used < PEAK_KIB, "the server holds {used} KiB");
}

/// Returns once the server has done all that it will do unread.
#[track_caller]
fn assert_bounded_until_idle(pid: u32) {
    loop {
        let at_first = work_done(pid);
        for _ in 0..50 {
            assert_bounded(pid);
            std::thread::sleep(Duration::from_millis(10));
        }
        if work_done(pid) <= at_first + 1 {
            return;
        }
    }
}

#[track_caller]
fn assert_given_back(pid: u32) {
    eventually("the memory is given back", || {
        status_field(pid, "RssAnon").unwrap() < AT_REST_KIB
    });
}

/// Passes over shorter lines, such as headers and progress. Parsing the replies would take most of
/// the test's time.
fn count_large_lines(answer: impl Read, most: usize, pid: u32) -> usize {
    let lines = BufReader::new(answer).split(b'\n').map_while(Result::ok);
    let large = lines.filter(|line| {
        let short = String::from_utf8_lossy(if line.len() > PAGE_BYTES { &[] } else { line });
        assert!(!short.contains(r#""isError":true"#), "{short:.600}");
        line.len() > PAGE_BYTES
    });
    large.take(most).inspect(|_| assert_bounded(pid)).count()
}

/// A server on stdio, whose output is read only on demand.
struct Unread {
    process: Child,
}

impl Unread {
    fn start(project: &Project) -> Self {
        let mut command = project.command(&[]);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        Self {
            process: command.spawn().unwrap(),
        }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn flood_stdio(project: &Project, flood: &Flood) {
    let mut server = Unread::start(project);
    let pid = server.process.id();
    let requests: String = (0..flood.count)
        .map(|id| request_line(id, flood.tool, &flood.arguments))
        .collect();
    let input = server.process.stdin.as_mut().unwrap();
    input.write_all(requests.as_bytes()).unwrap();
    assert_bounded_until_idle(pid);

    // A pipe has no read timeout, so the reading is left to a thread.
    let output = server.process.stdout.take().unwrap();
    let count = flood.count;
    let reader = std::thread::spawn(move || count_large_lines(output, count, pid));
    let deadline = Instant::now() + 2 * PATIENCE;
    before(deadline, || reader.is_finished()).expect("some replies never came");
    assert_eq!(reader.join().unwrap(), count);
    assert_given_back(pid);
}

fn begin_flood(server: &Server, flood: &Flood) -> Vec<TcpStream> {
    let call = json!({ "name": flood.tool, "arguments": flood.arguments });
    let begin = |_| server.begin("a", "tools/call", call.clone());
    let connections = (0..flood.count).map(begin).collect();
    assert_bounded_until_idle(server.process.pid());
    connections
}

fn flood_http(server: &Server, flood: &Flood) {
    let pid = server.process.pid();
    let connections = begin_flood(server, flood);
    // All at once, since the server chooses which reply goes first.
    std::thread::scope(|scope| {
        for connection in connections {
            scope.spawn(move || assert_eq!(count_large_lines(connection, 1, pid), 1));
        }
    });
    assert_given_back(pid);
}

#[test]
fn unread_text_replies_on_stdio_take_bounded_memory() {
    flood_stdio(&project(), &Flood::of_text());
}

#[test]
fn unread_replies_of_nul_bytes_on_stdio_take_bounded_memory() {
    flood_stdio(&project(), &Flood::of_zeros());
}

#[test]
fn unread_reads_and_waits_of_a_job_on_stdio_take_bounded_memory() {
    let project = project();
    let mut client = project.start();
    let job = client.background("cat zeros");
    client.job("wait", &job).ok();
    for action in ["read", "wait"] {
        flood_stdio(&project, &Flood::of_job(action, &job));
    }
}

#[test]
fn unread_text_replies_over_http_take_bounded_memory() {
    let project = with_tokens(project());
    flood_http(&Server::start(&project), &Flood::of_text());
}

#[test]
fn unread_replies_of_nul_bytes_over_http_take_bounded_memory() {
    let project = with_tokens(project());
    flood_http(&Server::start(&project), &Flood::of_zeros());
}

#[test]
fn unread_reads_and_waits_of_a_job_over_http_take_bounded_memory() {
    let project = with_tokens(project());
    let server = Server::start(&project);
    let started = server.call(
        "a",
        "shell_execute",
        json!({ "line": "cat zeros", "background": true }),
    );
    for action in ["wait", "read"] {
        flood_http(&server, &Flood::of_job(action, &started.job()));
    }
}

#[test]
fn a_client_that_hangs_up_on_its_replies_frees_their_memory_for_other_calls() {
    let project = with_tokens(project());
    let server = Server::start(&project);
    drop(begin_flood(&server, &Flood::of_zeros()));
    let reply = server.call("b", "shell_execute", json!({ "line": "cat text" }));
    assert_eq!(reply.ok().len(), OUTPUT_BYTES);
    assert_given_back(server.process.pid());
}
