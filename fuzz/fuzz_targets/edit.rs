//! Without CRs, an edit is `str::replace`. With them, it differs only in CRs.

#![no_main]

use shellfence::sandbox::replacing::replace;

libfuzzer_sys::fuzz_target!(|input: (&str, &str, &str, bool)| {
    let (old, new, content, all) = input;
    let [plain_old, plain_new, plain] = [old, new, content].map(|text| text.replace("\r\n", "\n"));
    if old.is_empty() {
        return;
    }
    if let Ok(edited) = replace(
        content.as_bytes(),
        old.as_bytes(),
        new.as_bytes(),
        all,
        1 << 20,
    ) {
        let (edited, expected) = (
            String::from_utf8(edited.content).unwrap(),
            plain.replace(&plain_old, &plain_new),
        );
        assert_eq!(edited.replace('\r', ""), expected.replace('\r', ""));
        assert!(edited == expected || [old, new, content].concat().contains('\r'));
    }
});
