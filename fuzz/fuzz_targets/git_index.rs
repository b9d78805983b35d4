//! Any bytes read as an index, in memory that is bounded by their size.

#![no_main]

use shellfence::git::index::{has_object, staged};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for hash_bytes in [20, 32] {
        if let Some(staged) = staged(bytes, hash_bytes) {
            // An entry takes at least 60 bytes, and its name is cut at 4,096.
            assert!(staged.len() <= bytes.len() * 70);
        }
        if let Some(object) = bytes.get(52..52 + hash_bytes) {
            has_object(bytes, object, b"a");
        }
    }
});
