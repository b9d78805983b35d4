//! A plain MCP client on stdio. It checks every result against the published schema.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver};

use super::{PATIENCE, Value, assert_has, eventually, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    Handshake,
    Stateless,
}

impl Era {
    pub const BOTH: [Self; 2] = [Self::Handshake, Self::Stateless];
}

pub fn meta(capabilities: &Value) -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": capabilities,
        "io.modelcontextprotocol/clientInfo": { "name": "test", "version": "1" },
    })
}

pub fn is_response(message: &Value, id: u64) -> bool {
    message["id"] == id && message.get("method").is_none()
}

pub struct Client {
    pub process: Child,
    pub input: Option<ChildStdin>,
    messages: Receiver<Value>,
    /// Messages that came while something else was awaited.
    pub unclaimed: VecDeque<Value>,
    log: tempfile::NamedTempFile,
    meta: Option<Value>,
    next_id: u64,
}

/// A tool's result. Indexing it reads `structuredContent`.
#[derive(Clone)]
pub struct Reply(pub Value);

impl std::fmt::Debug for Reply {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:.3000}", self.0["structuredContent"].to_string())
    }
}

impl std::ops::Index<&str> for Reply {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.0["structuredContent"][field]
    }
}

impl Reply {
    #[track_caller]
    pub fn new(response: Value) -> Self {
        let reply = Self::fitting_the_schema(response);
        let is_error = reply["exitCode"] != 0 && reply["outcome"] != "running";
        assert_eq!(reply.0["isError"], is_error, "{reply:?}");
        reply
    }

    /// A `stop` is an error only if it is refused, however the job ended.
    #[track_caller]
    fn to_stop(response: Value) -> Self {
        let reply = Self::fitting_the_schema(response);
        let is_error = reply["outcome"] == "rejected";
        assert_eq!(reply.0["isError"], is_error, "{reply:?}");
        reply
    }

    #[track_caller]
    fn fitting_the_schema(response: Value) -> Self {
        static SCHEMA: LazyLock<jsonschema::Validator> =
            LazyLock::new(|| super::schema_validator("result"));
        let reply = Self(response["result"].clone());
        assert!(
            SCHEMA.is_valid(&reply.0["structuredContent"]),
            "not a result: {response}"
        );
        reply
    }

    pub fn field(&self, name: &str) -> &str {
        self[name].as_str().unwrap_or_default()
    }

    pub fn text(&self) -> String {
        self.0["content"]
            .as_array()
            .unwrap()
            .iter()
            .map(|block| block["text"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub fn notes(&self) -> String {
        self["notes"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|note| note.as_str().unwrap())
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// Asserts success, and returns stdout.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(
            (self.field("outcome"), &self["exitCode"]),
            ("exited", &json!(0)),
            "{self:?}"
        );
        self.field("stdout")
    }

    /// Asserts that the command ran and failed.
    #[track_caller]
    pub fn failed(&self) -> &Self {
        assert!(
            self["outcome"] == "exited" && self["exitCode"] != 0,
            "{self:?}"
        );
        self
    }

    #[track_caller]
    pub fn rejected(&self, parts: &[&str]) -> &Self {
        assert_eq!(self["outcome"], "rejected", "{self:?}");
        assert_has(self.text(), parts);
        self
    }

    #[track_caller]
    pub fn job(&self) -> String {
        self["jobId"]
            .as_str()
            .unwrap_or_else(|| panic!("no job in {self:?}"))
            .into()
    }
}

impl Client {
    /// Without a handshake.
    pub fn launch(mut command: Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.reopen().unwrap())
            .spawn()
            .unwrap();
        let (output, (sender, messages)) = (
            BufReader::new(process.stdout.take().unwrap()),
            mpsc::channel(),
        );
        std::thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                let oversized = || json!({ "oversized": line.len() });
                let _ = sender.send(if line.len() > 10 << 20 {
                    oversized()
                } else {
                    serde_json::from_str(&line).unwrap_or(line.into())
                });
            }
        });
        Self {
            input: process.stdin.take(),
            process,
            messages,
            unclaimed: VecDeque::new(),
            log,
            meta: None,
            next_id: 0,
        }
    }

    pub fn start(command: Command, era: Era, capabilities: Value) -> Self {
        let mut client = Self::launch(command);
        if era == Era::Stateless {
            client.meta = Some(meta(&capabilities));
            client.request("server/discover", json!({}));
        } else {
            let info = json!({ "name": "test", "version": "1" });
            client.request(
                "initialize",
                json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": info }),
            );
            client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        }
        client
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.input.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub fn send(&mut self, message: &Value) {
        self.send_bytes(format!("{message}\n").as_bytes());
    }

    /// Sends a request, and returns its id.
    pub fn begin(&mut self, method: &str, mut params: Value) -> u64 {
        self.next_id += 1;
        for (key, value) in self.meta.iter().filter_map(Value::as_object).flatten() {
            params["_meta"][key] = value.clone();
        }
        self.send(
            &json!({ "jsonrpc": "2.0", "id": self.next_id, "method": method, "params": params }),
        );
        self.next_id
    }

    pub fn begin_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.begin(
            "tools/call",
            json!({ "name": tool, "arguments": arguments }),
        )
    }

    pub fn cancel(&mut self, id: u64) {
        self.send(&json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } }));
    }

    #[track_caller]
    pub fn next_where(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(position) = self.unclaimed.iter().position(&wanted) {
            return self.unclaimed.remove(position).unwrap();
        }
        loop {
            let Ok(message) = self.messages.recv_timeout(PATIENCE) else {
                panic!("no message came. The log:\n{}", self.log())
            };
            let is_awaited_batch = message.is_array() && wanted(&message);
            assert!(
                message["jsonrpc"] == "2.0" || is_awaited_batch,
                "not a message that clients take: {message}"
            );
            if wanted(&message) {
                return message;
            }
            self.unclaimed.push_back(message);
        }
    }

    #[track_caller]
    pub fn response(&mut self, id: u64) -> Value {
        self.next_where(|message| is_response(message, id))
    }

    #[track_caller]
    pub fn reply(&mut self, id: u64) -> Reply {
        Reply::new(self.response(id))
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        self.response(id)
    }

    /// Once it returns, the server has read all that was sent before.
    #[track_caller]
    pub fn ping(&mut self) {
        self.request("ping", json!({}));
    }

    /// Whether the response came while something else was awaited.
    pub fn has_response(&self, id: u64) -> bool {
        self.unclaimed
            .iter()
            .any(|message| is_response(message, id))
    }

    pub fn tools(&mut self) -> Vec<Value> {
        self.request("tools/list", json!({}))["result"]["tools"]
            .as_array()
            .unwrap()
            .clone()
    }

    pub fn tool_names(&mut self) -> Vec<String> {
        self.tools()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().into())
            .collect()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let is_stop = tool == "shell_job" && arguments["action"] == "stop";
        let id = self.begin_call(tool, arguments);
        if is_stop {
            return Reply::to_stop(self.response(id));
        }
        self.reply(id)
    }

    #[track_caller]
    pub fn execute(&mut self, arguments: Value) -> Reply {
        self.call("shell_execute", arguments)
    }

    /// The words of `line`, as `command`.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Reply {
        self.execute(json!({ "command": super::words(line) }))
    }

    #[track_caller]
    pub fn line(&mut self, line: &str) -> Reply {
        self.execute(json!({ "line": line }))
    }

    #[track_caller]
    pub fn sh(&mut self, script: &str) -> Reply {
        self.execute(json!({ "command": ["sh", "-c", script] }))
    }

    #[track_caller]
    pub fn python(&mut self, program: &str) -> Reply {
        self.execute(json!({ "command": ["python3", "-c", program] }))
    }

    #[track_caller]
    pub fn background(&mut self, line: &str) -> String {
        self.execute(json!({ "command": super::words(line), "background": true }))
            .job()
    }

    #[track_caller]
    pub fn job(&mut self, action: &str, id: &str) -> Reply {
        self.call("shell_job", json!({ "action": action, "id": id }))
    }

    #[track_caller]
    pub fn await_output(&mut self, id: &str, text: &str) {
        eventually(&format!("the job printed {text:?}"), || {
            self.job("read", id).field("stdout").contains(text)
        });
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || {
            self.log().contains(text)
        });
    }

    /// Ends input, waits for the exit, and takes in the last messages.
    pub fn finish(&mut self) -> ExitStatus {
        self.input.take();
        eventually("the server has exited", || {
            self.process.try_wait().unwrap().is_some()
        });
        self.unclaimed.extend(self.messages.iter());
        self.process.wait().unwrap()
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Finishes, and returns the audit records on standard error, less those of starts.
    pub fn records(&mut self) -> Vec<Value> {
        self.finish();
        let mut records = super::records_in(&self.log());
        records.retain(|record| !super::is_start_record(record));
        records
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.kill();
    }
}
