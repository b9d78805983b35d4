//! Cuts standard input into JSON-RPC messages, in bounded memory, and names what is wrong with a bad one.

use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorData, RequestId, ServerJsonRpcMessage,
};
use serde::Deserialize;

use super::MAX_MESSAGE_BYTES;

/// Below this, no message can build enough values to matter.
const SMALL_MESSAGE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Lines {
    pub buffer: Vec<u8>,
    start: usize,
    searched: usize,
    /// The rest of a line that was too long is being dropped.
    is_skipping: bool,
}

/// A message, the error to answer it with, or neither for one that calls for no answer.
pub type Parsed = Result<ClientJsonRpcMessage, Option<Box<ServerJsonRpcMessage>>>;

#[derive(Default, Deserialize)]
struct Envelope {
    jsonrpc: Option<String>,
    id: Option<RequestId>,
    method: Option<String>,
}

fn error(data: ErrorData, id: Option<RequestId>) -> Parsed {
    Err(Some(ServerJsonRpcMessage::error(data, id).into()))
}

impl Lines {
    /// `None` when more input is needed.
    pub fn next(&mut self) -> Option<Parsed> {
        let end = memchr::memchr(b'\n', &self.buffer[self.searched..]).map(|at| self.searched + at);
        let line = &self.buffer[self.start..end.unwrap_or(self.buffer.len())];
        let parsed = match end {
            _ if self.is_skipping => end.map(|_| Err(None)),
            _ if line.len() > MAX_MESSAGE_BYTES => Some(too_long(line)),
            _ => end.map(|_| parse(line)),
        };
        self.is_skipping = end.is_none() && (self.is_skipping || parsed.is_some());
        match end {
            Some(end) => self.start = end + 1,
            None => {
                self.buffer.drain(
                    ..if self.is_skipping {
                        self.buffer.len()
                    } else {
                        self.start
                    },
                );
                self.start = 0;
            }
        }
        self.searched = end.map_or(self.buffer.len(), |end| end + 1);
        parsed
    }
}

/// If the id comes before the parameters, the error can carry it.
fn too_long(line: &[u8]) -> Parsed {
    let before_params = memchr::memmem::find(&line[..256], b"\"params\"")
        .map(|at| [&line[..at], b"\"params\":0}"].concat());
    let id = before_params.and_then(|start| serde_json::from_slice::<Envelope>(&start).ok()?.id);
    error(
        ErrorData::invalid_request("The message is over 10 MiB. Send less in one call.", None),
        id,
    )
}

pub fn check_weight(json: &[u8]) -> serde_json::Result<()> {
    if json.len() < SMALL_MESSAGE_BYTES {
        Ok(())
    } else {
        crate::config::bound_size(&mut serde_json::Deserializer::from_slice(json))
    }
}

fn parse(line: &[u8]) -> Parsed {
    let text = match str::from_utf8(line) {
        Ok(text) => text.trim_start_matches('\u{feff}').trim(),
        Err(why) => {
            return error(
                ErrorData::parse_error(format!("Parse error: {why}"), None),
                None,
            );
        }
    };
    let invalid = |why: &dyn std::fmt::Display, id| {
        error(
            ErrorData::invalid_request(format!("Invalid request: {why}"), None),
            id,
        )
    };
    let envelope = match serde_json::from_str::<Envelope>(text) {
        Err(_) if text.is_empty() => return Err(None),
        Err(why) if !why.is_data() => {
            return error(
                ErrorData::parse_error(format!("Parse error: {why}"), None),
                None,
            );
        }
        envelope => envelope.unwrap_or_default(),
    };
    if let Err(why) = check_weight(text.as_bytes()) {
        return invalid(&why, envelope.id);
    }
    // rmcp's message type tries each kind of request in turn, which costs more than all the rest of a small call.
    if let (Some("2.0"), Some(id), Some("tools/call")) = (
        envelope.jsonrpc.as_deref(),
        &envelope.id,
        envelope.method.as_deref(),
    ) && let Ok(call) = serde_json::from_str(text)
    {
        return Ok(ClientJsonRpcMessage::request(
            ClientRequest::CallToolRequest(call),
            id.clone(),
        ));
    }
    match serde_json::from_str(text) {
        Ok(message) => Ok(message),
        Err(_) if envelope.id.is_none() && envelope.method.is_some() => Err(None),
        Err(_) => invalid(&"this is not one JSON-RPC 2.0 message", envelope.id),
    }
}
