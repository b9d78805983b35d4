//! Drives any MCP server with as little work of its own as it can, and times things side by side.

#![allow(dead_code, reason = "each benchmark uses a part of this")]
#![expect(clippy::disallowed_methods, reason = "benchmarks start servers")]

pub mod http;
pub mod scripted;

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Pipes,
    Sockets,
}

/// `SHELLFENCE` names another build to measure.
pub fn our_binary() -> PathBuf {
    std::env::var_os("SHELLFENCE").map_or(env!("CARGO_BIN_EXE_shellfence").into(), PathBuf::from)
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// A workspace, with a home folder beside it.
pub struct Place(tempfile::TempDir);

impl Place {
    pub fn new() -> Self {
        let place = Self(tempfile::tempdir_in("/var/tmp").unwrap());
        for folder in ["", "../home"] {
            std::fs::create_dir(place.path(folder)).unwrap();
        }
        place
    }

    /// A clone of this repository, with a `.env` and the policy that `init` writes.
    pub fn repository() -> Self {
        let place = Self::new();
        place.run("git", &["clone", "-q", env!("CARGO_MANIFEST_DIR"), "."]);
        place.write(".env", "API_KEY=made-up-for-the-benchmark\n");
        place.run(our_binary(), &["init", "--policy", "init.toml"]);
        place
    }

    /// Returns the milliseconds that it took.
    pub fn run(&self, program: impl AsRef<Path>, arguments: &[&str]) -> f64 {
        let mut command = self.command(program);
        command
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        milliseconds(|| assert!(command.status().unwrap().success(), "{command:?}"))
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join("work").join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        std::fs::write(self.path(relative), content).unwrap();
    }

    /// Its standard error, and so the audit log, goes to a file.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.path("../log"))
            .unwrap();
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", SYSTEM_PATH)
            .env("HOME", self.0.path().join("home"))
            .stderr(log);
        command
    }
}

/// Source code, with its quotes, backslashes and line ends.
pub fn sample_text(bytes: usize) -> String {
    include_str!("../../src/config/values.rs")
        .chars()
        .filter(char::is_ascii)
        .cycle()
        .take(bytes)
        .collect()
}

pub struct Session {
    pub process: Child,
    input: Option<File>,
    output: BufReader<File>,
    pub line: Vec<u8>,
    stateless: bool,
    next_id: u64,
}

pub fn handshake() -> [Value; 2] {
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "bench", "version": "1" } });
    [
        json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
    ]
}

pub fn with_meta(mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": { "extensions": { "io.modelcontextprotocol/tasks": {} } },
        "io.modelcontextprotocol/clientInfo": { "name": "bench", "version": "1" },
    });
    params
}

/// A request without its id, so that building it is not timed.
pub fn prepare(method: &str, params: Value, stateless: bool) -> String {
    let params = if stateless { with_meta(params) } else { params };
    format!(r#""method":"{method}","params":{params}}}"#)
}

impl Session {
    /// Returns after the handshake, in the era that has one.
    pub fn start(mut command: Command, wire: Wire, stateless: bool) -> Self {
        let pair = || -> (OwnedFd, OwnedFd) {
            match wire {
                Wire::Pipes => {
                    std::io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
                }
                Wire::Sockets => UnixStream::pair().map(|(one, other)| (one.into(), other.into())),
            }
            .unwrap()
        };
        let ((their_input, input), (output, their_output)) = (pair(), pair());
        let process = command
            .stdin(their_input)
            .stdout(their_output)
            .spawn()
            .unwrap();
        drop(command);
        let output = BufReader::with_capacity(256 << 10, output.into());
        let mut session = Self {
            process,
            input: Some(input.into()),
            output,
            line: Vec::new(),
            stateless,
            next_id: 0,
        };
        if !stateless {
            let [hello, initialized] = handshake();
            session.write(&format!("{hello}\n"));
            session.receive();
            session.write(&format!("{initialized}\n"));
        }
        session
    }

    fn write(&mut self, message: &str) {
        self.input
            .as_mut()
            .unwrap()
            .write_all(message.as_bytes())
            .unwrap();
    }

    pub fn prepare(&self, method: &str, params: Value) -> String {
        prepare(method, params, self.stateless)
    }

    pub fn send(&mut self, prepared: &str) {
        self.next_id += 1;
        self.write(&format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":{},{prepared}\n",
            self.next_id
        ));
    }

    pub fn receive(&mut self) {
        self.line.clear();
        assert!(
            self.output.read_until(b'\n', &mut self.line).unwrap() > 0,
            "the server has gone"
        );
    }

    /// The last message, which must be a result and no failure.
    pub fn result(&self) -> Value {
        let mut message: Value = serde_json::from_slice(&self.line).unwrap();
        assert!(
            message["result"].is_object() && message["result"]["isError"] != true,
            "{message:.500}"
        );
        message["result"].take()
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.time(&self.prepare(method, params));
        self.result()
    }

    pub fn execute(&self, arguments: Value) -> String {
        self.prepare(
            "tools/call",
            json!({ "name": "shell_execute", "arguments": arguments }),
        )
    }

    /// From the write to the reply's last byte.
    pub fn time(&mut self, prepared: &str) -> f64 {
        let taken = milliseconds(|| {
            self.send(prepared);
            self.receive();
        });
        assert_success(&self.line);
        taken
    }
}

fn assert_success(message: &[u8]) {
    let has = |text: &str| memchr::memmem::find(message, text.as_bytes()).is_some();
    assert!(
        has(r#""result":"#) && !has(r#""isError":true"#),
        "{:.500}",
        String::from_utf8_lossy(message)
    );
}

impl Drop for Session {
    fn drop(&mut self) {
        self.input.take();
        let deadline = Instant::now() + Duration::from_millis(500);
        while self.process.try_wait().unwrap().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1e3
}

/// The median for each of `contenders`. They take turns, `burst` samples at a time, so that all
/// meet the same noise.
pub fn side_by_side(
    contenders: usize,
    rounds: usize,
    burst: usize,
    mut sample: impl FnMut(usize) -> f64,
) -> Vec<f64> {
    let mut samples = vec![Vec::new(); contenders];
    for round in 0..=rounds {
        for contender in (0..contenders).map(|turn| (turn + round) % contenders) {
            let taken: Vec<_> = (0..burst).map(|_| sample(contender)).collect();
            // The first round warms up.
            samples[contender].extend(taken.into_iter().filter(|_| round > 0));
        }
    }
    samples.into_iter().map(median).collect()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn figure(value: &f64) -> String {
    format!("{value:.*}", if *value < 100.0 { 2 } else { 0 })
}

pub fn print_row(title: &str, values: &[f64]) {
    let cells: Vec<_> = values.iter().map(figure).collect();
    println!("| {title} | {} |", cells.join(" | "));
}

/// Whether the command line asks for this section. Without a word, all run.
pub fn is_wanted(section: &str) -> bool {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    wanted.is_empty() || wanted.iter().any(|word| section.contains(word.as_str()))
}
