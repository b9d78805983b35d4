//! Our server over HTTP, on one connection that is kept alive.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{assert_success, handshake, milliseconds, with_meta};

pub struct HttpSession {
    process: Child,
    stream: BufReader<TcpStream>,
    headers: String,
    stateless: bool,
    address: SocketAddr,
    last_used: Instant,
}

fn connect(address: SocketAddr) -> BufReader<TcpStream> {
    let attempt = || {
        TcpStream::connect(address)
            .inspect_err(|_| std::thread::sleep(Duration::from_millis(10)))
            .ok()
    };
    let stream = std::iter::repeat_with(attempt)
        .take(500)
        .flatten()
        .next()
        .unwrap();
    stream.set_nodelay(true).unwrap();
    BufReader::with_capacity(256 << 10, stream)
}

impl HttpSession {
    pub fn start(mut command: Command, stateless: bool) -> Self {
        let address = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let process = command
            .args(["--http", &address.to_string()])
            .env("MCP_SHELL_HTTP_TOKEN", "a-token-for-the-benchmark")
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        let headers = format!(
            "Host: {address}\r\nAuthorization: Bearer a-token-for-the-benchmark\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        );
        let mut session = Self {
            process,
            stream: connect(address),
            address,
            last_used: Instant::now(),
            headers,
            stateless,
        };
        if stateless {
            session.headers += "MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\n";
        } else {
            let [hello, initialized] = handshake();
            let (head, _) = session.post("", &hello.to_string());
            session.headers += head
                .iter()
                .find(|line| line.starts_with("mcp-session-id"))
                .unwrap();
            session.post("", &initialized.to_string());
        }
        session
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.stream.read_line(&mut line).unwrap() > 0);
        line
    }

    fn post(&mut self, header: &str, body: &str) -> (Vec<String>, Vec<u8>) {
        let request = format!(
            "POST /mcp HTTP/1.1\r\n{}{header}Content-Length: {}\r\n\r\n{body}",
            self.headers,
            body.len()
        );
        self.stream.get_mut().write_all(request.as_bytes()).unwrap();
        let head: Vec<_> = std::iter::repeat_with(|| self.read_line())
            .take_while(|line| line != "\r\n")
            .collect();
        let declared = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        let mut answer = Vec::new();
        loop {
            let length = declared
                .unwrap_or_else(|| u64::from_str_radix(self.read_line().trim(), 16).unwrap());
            (&mut self.stream)
                .take(length)
                .read_to_end(&mut answer)
                .unwrap();
            if declared.is_some() || (self.read_line(), length).1 == 0 {
                return (head, answer);
            }
        }
    }

    /// Returns the milliseconds and the result.
    pub fn call(&mut self, tool: &str, arguments: &Value) -> (f64, Value) {
        // The server closes an idle connection.
        if std::mem::replace(&mut self.last_used, Instant::now())
            .elapsed()
            .as_secs()
            > 5
        {
            self.stream = connect(self.address);
        }
        let params = json!({ "name": tool, "arguments": arguments });
        let params = if self.stateless {
            with_meta(params)
        } else {
            params
        };
        let (body, mut answer) = (
            json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params })
                .to_string(),
            Vec::new(),
        );
        let taken = milliseconds(|| answer = self.post(&format!("Mcp-Name: {tool}\r\n"), &body).1);
        assert_success(&answer);
        // It may be an event of a stream.
        let json = &answer[memchr::memchr(b'{', &answer).unwrap()..];
        let message = serde_json::Deserializer::from_slice(json)
            .into_iter::<Value>()
            .next();
        (taken, message.unwrap().unwrap()["result"].take())
    }
}

impl Drop for HttpSession {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
