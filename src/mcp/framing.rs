//! Cuts standard input into JSON-RPC messages, in bounded memory, and names what is wrong with a
//! bad one.

use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ErrorData, RequestId, ServerJsonRpcMessage,
};
use serde::Deserialize;

use super::MAX_MESSAGE_BYTES;

/// Below this, no message can build enough values to matter.
const SMALL_MESSAGE_BYTES: usize = 256 << 10;
/// The id of a message that is too long is looked for this far into it.
const HEAD_BYTES: usize = 256;

#[derive(Default)]
pub struct Lines {
    pub buffer: Vec<u8>,
    start: usize,
    searched: usize,
    /// The rest of a line that was too long is being dropped.
    is_skipping: bool,
}

/// What one line, or one member of a batch, turned out to be.
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every one is a message, and is moved once"
)]
pub enum Frame {
    Message(ClientJsonRpcMessage),
    /// The text of a JSON array.
    Batch(String),
    /// The error to answer it with.
    Invalid(Box<ServerJsonRpcMessage>),
    /// It calls for no answer.
    Ignored,
}

impl Frame {
    pub fn invalid(why: impl std::fmt::Display, id: Option<RequestId>) -> Self {
        Self::error(
            ErrorData::invalid_request(format!("Invalid request: {why}"), None),
            id,
        )
    }

    fn unreadable(why: impl std::fmt::Display) -> Self {
        Self::error(
            ErrorData::parse_error(format!("Parse error: {why}"), None),
            None,
        )
    }

    fn error(data: ErrorData, id: Option<RequestId>) -> Self {
        Self::Invalid(ServerJsonRpcMessage::error(data, id).into())
    }
}

#[derive(Default, Deserialize)]
struct Envelope {
    jsonrpc: Option<String>,
    id: Option<RequestId>,
    method: Option<String>,
}

impl Lines {
    /// `None` when more input is needed.
    pub fn next_frame(&mut self) -> Option<Frame> {
        let Some(length) = memchr::memchr(b'\n', &self.buffer[self.searched..]) else {
            return self.keep_partial_line();
        };
        let end = self.searched + length;
        let line = &self.buffer[self.start..end];
        self.start = end + 1;
        self.searched = end + 1;
        Some(if std::mem::take(&mut self.is_skipping) {
            Frame::Ignored
        } else if line.len() > MAX_MESSAGE_BYTES {
            too_long(line)
        } else {
            parse_line(line)
        })
    }

    /// Returns an error as soon as the line has grown too long.
    fn keep_partial_line(&mut self) -> Option<Frame> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let has_overflowed = !self.is_skipping && self.buffer.len() > MAX_MESSAGE_BYTES;
        let error = has_overflowed.then(|| too_long(&self.buffer));
        self.is_skipping |= has_overflowed;
        if self.is_skipping {
            self.buffer.clear();
        }
        self.searched = self.buffer.len();
        error
    }
}

/// If the id comes before the parameters, the error can carry it.
fn too_long(line: &[u8]) -> Frame {
    let params = memchr::memmem::find(&line[..HEAD_BYTES], b"\"params\"");
    let envelope = params.map(|at| [&line[..at], b"\"params\":0}"].concat());
    let id = envelope.and_then(|text| serde_json::from_slice::<Envelope>(&text).ok()?.id);
    Frame::error(
        ErrorData::invalid_request("The message is over 10 MiB. Send less in one call.", None),
        id,
    )
}

pub fn check_weight(json: &[u8]) -> serde_json::Result<()> {
    if json.len() < SMALL_MESSAGE_BYTES {
        return Ok(());
    }
    crate::config::bound_size(&mut serde_json::Deserializer::from_slice(json))
}

fn parse_line(line: &[u8]) -> Frame {
    let text = match str::from_utf8(line) {
        Ok(text) => text.trim_start_matches('\u{feff}').trim(),
        Err(error) => return Frame::unreadable(error),
    };
    if text.is_empty() {
        Frame::Ignored
    } else if !text.starts_with('[') {
        parse_message(text)
    } else if let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(text) {
        Frame::unreadable(error)
    } else {
        Frame::Batch(text.into())
    }
}

pub fn parse_message(text: &str) -> Frame {
    let envelope = match serde_json::from_str::<Envelope>(text) {
        Err(error) if !error.is_data() => return Frame::unreadable(error),
        envelope => envelope.unwrap_or_default(),
    };
    if let Err(error) = check_weight(text.as_bytes()) {
        return Frame::invalid(error, envelope.id);
    }
    // rmcp's message type tries each kind of request in turn, which costs more than all the rest
    // of a small call.
    if envelope.jsonrpc.as_deref() == Some("2.0")
        && envelope.method.as_deref() == Some("tools/call")
        && let Some(id) = &envelope.id
        && let Ok(call) = serde_json::from_str(text)
    {
        return Frame::Message(ClientJsonRpcMessage::request(
            ClientRequest::CallToolRequest(call),
            id.clone(),
        ));
    }
    match serde_json::from_str(text) {
        Ok(message) => Frame::Message(message),
        Err(_) if envelope.id.is_none() && envelope.method.is_some() => Frame::Ignored,
        Err(_) => Frame::invalid("this is not one JSON-RPC 2.0 message", envelope.id),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(pieces: &[&[u8]]) -> Vec<&'static str> {
        let mut lines = Lines::default();
        let mut kinds = Vec::new();
        for piece in pieces {
            lines.buffer.extend(*piece);
            kinds.extend(std::iter::from_fn(|| lines.next_frame()).filter_map(
                |frame| match frame {
                    Frame::Message(_) => Some("message"),
                    Frame::Batch(_) => Some("batch"),
                    Frame::Invalid(_) => Some("invalid"),
                    Frame::Ignored => None,
                },
            ));
        }
        kinds
    }

    const PING: &[u8] = b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\"}\r\n";

    #[test]
    fn the_frames_are_the_same_wherever_the_input_is_split() {
        let input = [PING, b"\n{\n[1]\n", PING].concat();
        for size in 1..input.len() {
            let pieces: Vec<_> = input.chunks(size).collect();
            assert_eq!(kinds(&pieces), ["message", "invalid", "batch", "message"]);
        }
    }

    #[test]
    fn a_line_that_is_too_long_gets_one_error_and_the_next_is_read() {
        let long = vec![b'x'; MAX_MESSAGE_BYTES + 1];
        assert_eq!(kinds(&[&long, &long, b"x\n", PING]), ["invalid", "message"]);
    }
}
