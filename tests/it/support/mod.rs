//! What the tests share: a project on disk, a client, and ways to look at processes.

mod client;
mod project;
mod timing;
pub mod tls;
pub mod web;

use std::time::{Duration, Instant};

pub use client::{Client, Era, Reply, is_response, meta};
pub use project::{Host, Project};
pub use serde_json::{Value, json};
pub use timing::{AWAIT_GO, Paused, before, with_time_enough, work_done};

/// Generous, since no test measures speed. It only keeps a fault from hanging the run.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE / 3;
    while !holds() {
        assert!(
            Instant::now() < deadline,
            "it never became true that {what}"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, parts: &[&str]) {
    for part in parts {
        assert!(
            text.as_ref().contains(part),
            "{part:?} is not in:\n{}",
            text.as_ref()
        );
    }
}

/// A long time for `sleep`, that no other process has in its arguments.
pub fn marker() -> String {
    format!("600.{}", uuid::Uuid::new_v4().as_u128() % 10_u128.pow(15))
}

pub fn processes() -> impl Iterator<Item = u32> {
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// How many `sleep` processes have this marker.
pub fn sleepers(marker: &str) -> usize {
    let wanted = format!("sleep\0{marker}\0");
    processes()
        .filter(|pid| {
            std::fs::read(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|argv| argv == wanted.as_bytes())
        })
        .count()
}

/// Whether any process has this marker among its arguments.
pub fn is_running(marker: &str) -> bool {
    processes().any(|pid| {
        let argv = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&argv).contains(marker)
    })
}

/// The audit records in a log, of every kind.
pub fn records_in(log: &str) -> Vec<Value> {
    log.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

pub fn is_start_record(record: &Value) -> bool {
    record["event"] == "shell_start_audit"
}

/// A numeric field of /proc/PID/status.
pub fn status_field(pid: u32, name: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| {
        line.strip_prefix(name)?
            .strip_prefix(':')?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}

pub fn children_of(parent: u32) -> Vec<u32> {
    processes()
        .filter(|pid| status_field(*pid, "PPid") == Some(parent.into()))
        .collect()
}

pub fn signal(pid: u32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal)
        .unwrap();
}

pub fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap()
}

pub fn repository_file(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn schema_validator(name: &str) -> jsonschema::Validator {
    let text =
        std::fs::read_to_string(repository_file(&format!("schemas/{name}.schema.json"))).unwrap();
    jsonschema::validator_for(&serde_json::from_str(&text).unwrap()).unwrap()
}

/// The same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::TestRunner {
    use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}
