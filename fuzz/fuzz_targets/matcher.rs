//! Any argv gets a verdict, and no spelling of the words after a denied option takes the denial away.

#![no_main]

use std::sync::LazyLock;

use shellfence::config::{Decision, PolicyFile, Sources};
use shellfence::policy::Snapshot;

const POLICY: &str = "presets = ['explore', 'edit', 'git', 'rust', 'go']\nenv.path = []\n\
                      [[rules]]\ncommand = ['git', 'push']\nflags = ['--force']\ndecision = 'deny'";

static SNAPSHOT: LazyLock<Snapshot> = LazyLock::new(|| {
    let sources = Sources::new("/var/tmp".into(), None, Vec::new());
    let file = PolicyFile {
        path: "/var/tmp/policy.toml".into(),
        text: POLICY.into(),
        shared: Vec::new(),
    };
    shellfence::trust::compile(&sources, Some(file)).unwrap()
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let judge = |start: &str| {
        let argv: Vec<_> = start
            .split(' ')
            .chain(text.split(' '))
            .map(String::from)
            .collect();
        let verdict = SNAPSHOT.judge_command(&argv, "/".as_ref());
        assert!(!SNAPSHOT.explain(&verdict).is_empty());
        verdict.decision
    };
    ["git", "tar", "awk", "go", "git send-email"]
        .iter()
        .for_each(|program| _ = judge(program));
    for denied in ["git push --force", "find -exec", "sort -o"] {
        assert_eq!(judge(denied), Decision::Deny);
    }
});
