//! Whatever a cell sends, the server reads a reply or an error, in bounded memory.

#![no_main]

use shellfence::sandbox::decodes_reply;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut inbox = bytes.to_vec();
    let mut length = inbox.len();
    while decodes_reply(&mut inbox) {
        assert!(inbox.len() < std::mem::replace(&mut length, inbox.len()));
    }
});
