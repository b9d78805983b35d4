//! A stream is masked the same however it is split, and any words can be redacted.

#![no_main]

use shellfence::model::Masker;
use shellfence::model::redact::{redact_argv, redact_text};

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let (piece, text) = input;
    let masked = |size: usize| {
        let mut masker = Masker::new(vec![b"abab".into(), b"ababc".into(), b"bcd".into()]).unwrap();
        let pieces = text.as_bytes().chunks(size).chain([&[][..]]);
        pieces
            .flat_map(|piece| masker.mask(piece).into_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(masked(1 + usize::from(piece)), masked(usize::MAX));
    redact_text(text);
    redact_argv(&text.split(' ').map(String::from).collect::<Vec<_>>());
});
