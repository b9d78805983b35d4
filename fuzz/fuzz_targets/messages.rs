//! However a client's bytes are split into reads, each line is one frame.

#![no_main]

use shellfence::mcp::framing::Lines;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut lines = Lines::default();
    let mut frames = 0;
    for piece in bytes.chunks(1 + bytes.len() % 97).chain([&b"\n"[..]]) {
        lines.buffer.extend(piece);
        frames += std::iter::from_fn(|| lines.next_frame()).count();
    }
    assert_eq!(frames, bytes.split(|byte| *byte == b'\n').count());
});
