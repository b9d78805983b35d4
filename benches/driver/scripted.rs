//! The Python and Node clients of `benches/clients`. Their times include parsing each reply.
//!
//! A client gets a server's argv as its own. Each line of its input is a list of messages. It starts
//! the server unless that is running, sends the messages, and prints the milliseconds that all this
//! took and the length of the last result's text. An empty list stops the server.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;

pub struct ScriptedClient {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl ScriptedClient {
    pub fn start(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let mut client = Self { process, output };
        // Its own start is not timed.
        client.exchange(&[]);
        client
    }

    pub fn exchange(&mut self, messages: &[Value]) -> (f64, usize) {
        let order = format!("{}\n", Value::from(messages));
        let input = self.process.stdin.as_mut().unwrap();
        input.write_all(order.as_bytes()).unwrap();
        let mut answer = String::new();
        self.output.read_line(&mut answer).unwrap();
        let (taken, length) = answer.trim().split_once(' ').expect("the client failed");
        (taken.parse().unwrap(), length.parse().unwrap())
    }
}

impl Drop for ScriptedClient {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
