//! The log that `init` keeps: what it shows, its bound, and its chain.

use crate::support::*;

const LOG: &str = "../audit.jsonl";

fn logging(more: &str) -> Project {
    Project::allowing("echo").policy(&format!("[audit]\nfile = '{LOG}'\n{more}"))
}

fn make_calls(client: &mut Client, count: usize) {
    for number in 0..count {
        client.run(&format!("echo {number}")).ok();
    }
}

#[test]
fn after_init_the_table_says_what_each_call_did() {
    let port = web::echo_server();
    let project = Project::new().set(&format!("sandbox.network=['localhost:{port}']"));
    project.cli("init");
    assert_eq!(project.cli("audit").stdout.lines().count(), 1);
    project.write(
        "policy.toml",
        project.read("policy.toml")
            + "[[rules]]\ncommand = ['deploy']\ndecision = 'deny'\nreason = 'CI does it.'",
    );
    let mut client = project.start();
    client
        .line(&format!(
            "for name in a b; do curl -s localhost:{port} > $name; done; exit 3"
        ))
        .failed();
    client.line("deploy now").rejected(&[]);
    let table = project.cli("audit").stdout;
    let reached = format!("reached: 127.0.0.1:{port}");
    assert_has(
        table,
        &[
            "success           3",
            "for name in a b; do curl",
            "changes: created a, b",
            &reached,
            "deny deploy",
            "CI does it.",
        ],
    );
    assert_has(
        project.cli("audit --verify").stdout,
        &["The chain is whole. Records: 3."],
    );
    assert!(
        schema_validator("audit")
            .is_valid(&records_in(&project.on_host("cat ~/.local/state/shellfence/audit/*l"))[0])
    );
}

#[test]
fn verify_finds_any_record_that_was_altered_removed_or_moved() {
    let project = logging("");
    make_calls(&mut project.start(), 3);
    let whole = project.read(LOG);
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    for index in 0..lines.len() {
        let with =
            |new: &str| [&lines[..index].concat(), new, &lines[index + 1..].concat()].concat();
        let altered = format!("audit.jsonl:{}: this record was altered", index + 1);
        for (text, finding) in [
            (with(&lines[index].replace("echo", "true")), &*altered),
            (with(""), "removed"),
            (with(&lines[index].repeat(2)), "moved"),
        ] {
            project.write(LOG, text);
            let ran = project.cli("audit --verify");
            assert!(
                ran.code == 1 && ran.stdout.contains(finding),
                "{index} {finding}: {ran:?}"
            );
        }
    }
    // Later records do not make a shortened log whole again.
    project.write(LOG, lines[..4].concat());
    make_calls(&mut project.start(), 1);
    assert_has(
        project.cli("audit --verify").stdout,
        &["audit.jsonl:5: a record before this one was removed"],
    );
}

#[test]
fn two_servers_keep_one_chain_within_the_size() {
    let project = logging("size = '32KiB'");
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| make_calls(&mut project.start(), 100));
        }
    });
    let sizes = [LOG, "../audit.jsonl.1"].map(|file| project.read(file).len());
    assert!(
        sizes.iter().sum::<usize>() <= 32 << 10 && sizes[1] > 15 << 10,
        "{sizes:?}"
    );
    assert_eq!(project.cli("audit --verify").code, 0);
    assert_has(project.cli("audit").stdout, &["echo 99"]);
    project.on_host("rm ../audit.jsonl.1");
    assert_has(
        project.cli("audit --verify").stdout,
        &["oldest records were removed"],
    );
}

#[test]
fn a_log_that_was_wiped_fails_and_an_interrupted_write_does_not() {
    let project = logging("");
    make_calls(&mut project.start(), 1);
    project.write(LOG, project.read(LOG) + "{\"event\":\"shell_st");
    make_calls(&mut project.start(), 1);
    assert_has(
        project.cli("audit --verify").stdout,
        &["interrupted: 1", "whole. Records: 4"],
    );
    project.write(LOG, "");
    make_calls(&mut project.start(), 1);
    assert_has(
        project.cli("audit --verify").stdout,
        &["oldest records were removed"],
    );
    assert_has(project.cli("audit --verify -").stderr, &["own file"]);
}

#[test]
fn a_secret_in_a_path_or_after_a_settings_name_stays_out_of_the_log() {
    let project = logging("");
    let mut client = project.start();
    client.line("echo > ghp_hunter2abcdefghijklmnopqrstuvwxyz0123");
    client.line("echo smtp.password hunter2 _authToken hunter2 a/ghp_hunter2abcdefghijklmnopq");
    client.execute(json!({ "line": "echo", "directory": "/token=hunter2" }));
    let log = project.read(LOG);
    assert!(
        log.contains("smtp.password") && !log.contains("hunter2"),
        "{log}"
    );
}

#[test]
fn the_chain_goes_on_from_an_old_log_across_logrotate_and_after_a_kill() {
    let project = logging("");
    project.write(LOG, include_str!("../formats/v1/audit.jsonl"));
    assert_has(
        project.cli("audit --verify").stdout,
        &["no chained records"],
    );
    let mut client = project.start();
    make_calls(&mut client, 1);
    project.on_host("mv ../audit.jsonl ../audit.jsonl.1");
    make_calls(&mut client, 1);
    // As if the server had been killed between a record and the head.
    let lines = records_in(&project.read(LOG));
    project.write(
        "../audit.jsonl.chain",
        format!(
            "1 {} 0 {1} {1}",
            lines[0]["hash"].as_str().unwrap(),
            "0".repeat(64)
        ),
    );
    assert_eq!(project.cli("audit --verify").code, 0);
    make_calls(&mut project.start(), 1);
    assert_has(
        project.cli("audit --verify").stdout,
        &["from before the chain", "whole. Records: 6."],
    );
}

#[test]
fn each_suggested_rule_works_and_none_is_given_for_what_still_would_not_run() {
    let project = logging("");
    let mut client = project.start();
    let lines = ["wc -c policy.toml", "sh -c true", "no-such-program"];
    for line in lines {
        client.run(line).rejected(&[]);
    }
    let suggested = project.cli("audit --suggest").stdout;
    assert!(!suggested.contains("no-such-program"), "{suggested}");
    let uncommented = ["[[rules]]", "command", "decision", "runs_code"]
        .iter()
        .fold(suggested, |text, start| {
            text.replace(&format!("# {start}"), start)
        });
    project.write("policy.toml", project.read("policy.toml") + &uncommented);
    let mut client = project.start();
    lines[..2].iter().for_each(|line| _ = client.run(line).ok());
}
