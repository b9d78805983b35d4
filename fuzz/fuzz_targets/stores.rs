//! A journal never leads out of the workspace, and any line of an audit log can be read.

#![no_main]

use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use shellfence::audit::chain::Link;
use shellfence::changes::{Scope, step};

static JOURNAL: LazyLock<std::fs::File> =
    LazyLock::new(|| tempfile::tempfile_in("/dev/shm").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    JOURNAL.set_len(0).unwrap();
    JOURNAL.write_all_at(bytes, 0).unwrap();
    let scope = Scope {
        workspace: "/work".into(),
        outside_git_dir: None,
    };
    for step in step::read(&scope, &JOURNAL, 0).unwrap().0 {
        assert!(step.path().starts_with("/work") && step.path().iter().all(|part| part != ".."));
    }
    Link::of(bytes);
});
