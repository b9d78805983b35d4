//! Writes a result whose output stands twice in it, and escapes that output once.

use std::io::{self, Write};
use std::sync::LazyLock;

use rmcp::model::{ContentBlock, ServerJsonRpcMessage, ServerResult};
use serde_json::Value;

const LEAST_BYTES: usize = 4096;
/// The client reads one piece while the next is escaped.
const PIECE_BYTES: usize = 64 << 10;
/// Stands in for the output. It is never sent, so nothing else in a message can hold it.
static MARK: LazyLock<String> = LazyLock::new(crate::sys::random_id);

/// Puts the mark in both its places.
fn take_output(message: &mut ServerJsonRpcMessage) -> Option<String> {
    let ServerJsonRpcMessage::Response(response) = message else {
        return None;
    };
    let ServerResult::CallToolResult(result) = &mut response.result else {
        return None;
    };
    let stdout = result.structured_content.as_mut()?.get_mut("stdout")?;
    match (result.content.first_mut()?, stdout) {
        (ContentBlock::Text(block), Value::String(stdout))
            if stdout.len() >= LEAST_BYTES && block.text == *stdout =>
        {
            block.text = MARK.clone();
            Some(std::mem::replace(stdout, MARK.clone()))
        }
        _ => None,
    }
}

pub fn write(mut message: ServerJsonRpcMessage, out: &mut impl Write) -> io::Result<()> {
    let output = take_output(&mut message);
    let Some(mut rest) = output.as_deref() else {
        return Ok(serde_json::to_writer(out, &message)?);
    };
    let text = serde_json::to_string(&message)?;
    let mut parts = text.split(&*MARK).map(str::as_bytes);
    out.write_all(parts.next().unwrap_or_default())?;
    let (mut escaped, mut quoted) = (Vec::with_capacity(rest.len() * 9 / 8), Vec::new());
    while !rest.is_empty() {
        let (piece, next) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
        quoted.clear();
        json_escape_simd::escape_into(piece, &mut quoted);
        let piece = &quoted[1..quoted.len() - 1];
        out.write_all(piece)?;
        escaped.extend_from_slice(piece);
        rest = next;
    }
    out.write_all(parts.next().unwrap_or_default())?;
    out.write_all(&escaped)?;
    out.write_all(parts.next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use rmcp::model::RequestId;

    use super::*;
    use crate::reply::Reply;

    proptest! {
        #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn it_writes_what_serde_would(text in "[\\x00-\\x7fé€😀]{1,70}", times in 1..3000_usize) {
            let result = crate::mcp::results::result(Reply::of_text(text.repeat(times)), false);
            let message = ServerJsonRpcMessage::response(ServerResult::CallToolResult(result), RequestId::Number(1));
            let mut written = Vec::new();
            write(message.clone(), &mut written).unwrap();
            prop_assert!(written == serde_json::to_vec(&message).unwrap());
        }
    }
}
