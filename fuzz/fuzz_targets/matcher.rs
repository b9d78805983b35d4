//! Any argv gets a verdict, and no spelling of the words after a denied option takes the denial away.

#![no_main]

use std::sync::LazyLock;

use shellfence::config::{Decision, Sources};
use shellfence::policy::Snapshot;

const POLICY: &str = "presets = ['explore', 'edit', 'git', 'rust', 'go']\nenv.path = []\n\
                      [[rules]]\ncommand = ['git', 'push']\nflags = ['--force']\ndecision = 'deny'";

static SNAPSHOT: LazyLock<Snapshot> = LazyLock::new(|| {
    let sources = Sources::new("/var/tmp".into(), None, Vec::new());
    Snapshot::compile(
        sources
            .load_text(Some((&"/var/tmp/policy.toml".into(), POLICY.into())))
            .unwrap(),
        &sources,
    )
    .unwrap()
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let judge = |start: &str| {
        let argv: Vec<_> = start
            .split(' ')
            .chain(text.split(' '))
            .map(String::from)
            .collect();
        let ruling = SNAPSHOT.rule_on(&argv, "/".as_ref());
        assert!(!SNAPSHOT.why(&ruling).is_empty());
        ruling.decision
    };
    ["git", "tar", "awk", "go", "git send-email"]
        .iter()
        .for_each(|program| _ = judge(program));
    for denied in ["git push --force", "find -exec", "sort -o"] {
        assert_eq!(judge(denied), Decision::Deny);
    }
});
