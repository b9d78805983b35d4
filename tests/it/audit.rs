//! The audit log.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn every_call_gets_one_end_record_that_fits_the_schema_and_holds_no_output_or_input() {
    let project = Project::allowing("cat,sleep,yes,false,missing-program");
    let mut client = project.start();
    client
        .execute(json!({ "command": ["cat", "2>", "errors"], "stdin": "private words" }))
        .ok();
    client.run("false");
    client.run("rm x");
    client.execute(json!({ "command": ["sleep", "9"], "timeout": 0.1 }));
    client.run("yes");
    client.run("missing-program");
    client.line("cat $x <<E\nprivate words\nE");
    client.request("tools/call", json!({ "name": "absent" }));
    let (records, schema) = (client.records(), schema_validator("audit"));
    let types: Vec<_> = records
        .iter()
        .map(|record| record["result_type"].as_str().unwrap())
        .collect();
    assert_eq!(
        types,
        [
            "success",
            "success",
            "rejected",
            "timeout",
            "output_cap",
            "process_error",
            "rejected",
            "rejected"
        ]
    );
    records.iter().for_each(|record| {
        assert!(
            schema.is_valid(record) && record["event"] == "shell_execution_audit",
            "{record}"
        )
    });
    let expected = json!({
        "tool": "shell_execute", "argv": ["cat", "2>", "errors"], "directory": project.workspace, "redirections": ["2> errors"],
        "return_code": 0, "stdin_bytes": 13, "stdout_bytes": 13, "timeout": 30.0, "output_limit": 1_048_576,
        "rule": "allow cat (ALLOW_COMMANDS)", "sandbox": "namespaces", "client": "test 1",
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(&records[0][key], value, "{key}"));
    assert!(!client.log().contains("private words"));
}

#[test]
fn secrets_in_arguments_reach_neither_the_log_nor_the_job_store() {
    let project = Project::allowing("true");
    let mut client = project.start();
    let long = "hunter2-".repeat(40);
    let spellings = [
        "--password hunter2",
        "--api-key=hunter2",
        "TOKEN=hunter2",
        "https://u:hunter2@host/",
        "-H 'Authorization: Bearer hunter2'",
        "-u me:hunter2",
        "'https://host/?access_token=hunter2&a=b'",
        r#"'{"password": "hunter2"}'"#,
        "'run --token hunter2'",
        "ghp_hunter2hunter2hunter2",
        &long,
    ];
    for spelling in spellings {
        let job = client.background(&format!("true {spelling}"));
        client.job("wait", &job).ok();
        client.run(&format!("refused {spelling}"));
        client.run(&format!("{spelling} true"));
        client.execute(json!({ "line": format!("true {spelling}"), "cwd": "." }));
    }
    client.line("TOKEN=hunter2 true");
    client.execute(json!({ "command": r#"["true","--password","hunter2"]"#, "cwd": "." }));
    assert!(
        !client
            .call("shell_job", json!({ "action": "list" }))
            .ok()
            .contains("hunter2")
    );
    client.finish();
    let leaks: Vec<_> = client
        .log()
        .lines()
        .filter(|line| line.contains("hunter2"))
        .map(String::from)
        .collect();
    assert_eq!(leaks, [""; 0]);
    assert_has(
        client.log(),
        &[
            "--password\",\"[REDACTED]",
            "https://[REDACTED]@host/",
            "[sha256:",
        ],
    );
    assert_eq!(project.on_host("grep -rla hunter2 ../home || true"), "");
}

#[test]
fn a_clients_text_cannot_forge_a_line_or_drive_a_terminal() {
    let project = Project::allowing("true");
    let mut client = project.start();
    let hostile = "a\n{\"forged\":1}\u{1b}[2J\u{9b}\u{202e}";
    client.execute(json!({ "command": ["true", hostile] })).ok();
    let records = client.records();
    assert_eq!(
        (records.len(), &records[0]["argv"][1]),
        (1, &json!(hostile))
    );
    let log = client.log();
    assert_eq!(log.lines().count(), 2, "one start and one end: {log}");
    assert!(
        log.lines()
            .flat_map(str::bytes)
            .all(|byte| (0x20..0x7f).contains(&byte))
    );
}

#[test]
fn the_audit_file_is_private_hidden_from_commands_and_reopened_after_rotation() {
    let project = Project::allowing("cat,rm").set("audit.file='logs/audit.jsonl'");
    let mut client = project.start();
    client.run("cat logs/audit.jsonl").failed();
    client.run("rm -r logs").failed();
    project.on_host("mv logs/audit.jsonl ../rotated");
    client.run("cat logs/audit.jsonl").failed();
    // Each call has a start record and an end record.
    assert_eq!(project.read("../rotated").lines().count(), 4);
    assert_eq!(project.read("logs/audit.jsonl").lines().count(), 2);
    assert_eq!(
        project
            .path("logs/audit.jsonl")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert!(client.records().is_empty());
}

#[test]
fn calls_are_refused_while_the_named_file_cannot_be_written() {
    for file in ["/dev/full", "/proc/absent/audit"] {
        let project = Project::allowing("touch").set(&format!("audit.file='{file}'"));
        project
            .start()
            .run("touch made")
            .rejected(&[file, "audit.file"]);
        assert!(!project.has("made"));
    }
}

#[test]
fn a_call_that_runs_has_one_start_record_with_the_id_of_its_end_record() {
    let project = Project::allowing("true,false").args("--tool --name t --exec true");
    let mut client = project.start();
    client.line("true a | true; false || true").ok();
    client.call("t", json!({})).ok();
    client.finish();

    let records = records_in(&client.log());
    assert_eq!(records.len(), 4, "{records:?}");
    for pair in records.chunks(2) {
        let start = &pair[0];
        let end = &pair[1];
        assert!(is_start_record(start), "{start}");
        assert!(schema_validator("audit").is_valid(start), "{start}");
        assert!(start["timestamp"].is_string(), "{start}");
        assert_eq!(end["event"], "shell_execution_audit");
        for field in ["version", "id", "tool", "argv", "directory"] {
            assert!(!start[field].is_null(), "{field}: {start}");
            assert_eq!(start[field], end[field], "{field}");
        }
    }
    assert_ne!(records[0]["id"], records[2]["id"]);
}

#[test]
fn a_refused_call_has_no_start_record() {
    let project = Project::allowing("true").policy(crate::approval::POLICY);
    let mut client = project.start();
    let refused = [
        "rm x",
        "true && rm x",
        "true $x",
        "touch x",
        "cd absent && $x",
    ];
    for line in refused {
        client.line(line).rejected(&[]);
    }
    client.call("shell_job", json!({ "action": "list" })).ok();
    client.finish();
    let records = records_in(&client.log());
    assert_eq!(records.len(), refused.len() + 1);
    assert!(!records.iter().any(is_start_record), "{records:?}");
}

#[test]
fn the_start_record_is_in_the_file_before_the_command_starts() {
    let project = Project::allowing("cat").set("audit.file='audit.jsonl'");
    // Only without the sandbox can a command read the file.
    let reply = project.start_unfenced().run("cat audit.jsonl");
    let seen = records_in(reply.ok());
    assert!(seen.len() == 1 && is_start_record(&seen[0]), "{seen:?}");
    assert_eq!(seen[0]["argv"], json!(["cat", "audit.jsonl"]));
}

#[test]
fn whatever_was_running_when_the_server_was_killed_is_listed_as_unfinished() {
    for has_file in [true, false] {
        let mut project = Project::allowing("true").with_shell();
        if has_file {
            project = project.set("audit.file='../log'");
        }
        let project = project.args("--tool --name t --exec sh -c {script}");
        let mut client = project.start();
        client.run("true finished").ok();
        client.background("sh -c 'touch by-job; sleep 600'");
        client.begin_call(
            "shell_execute",
            json!({ "line": "sh -c 'touch by-call; sleep 600'" }),
        );
        client.begin_call("t", json!({ "script": "touch by-tool; sleep 600" }));
        let made = ["by-job", "by-call", "by-tool"];
        eventually("all have written", || {
            made.iter().all(|name| project.has(name))
        });
        client.kill();
        if !has_file {
            project.write("../log", client.log());
        }

        let ran = project.cli("audit ../log");
        assert_eq!(ran.stderr, "");
        let rows_with = |text: &str| -> Vec<_> {
            ran.stdout
                .lines()
                .filter(|row| row.contains(text))
                .collect()
        };
        for name in made {
            let rows = rows_with(name);
            assert!(
                rows.len() == 1 && rows[0].contains("unfinished"),
                "{name}: {ran:?}"
            );
        }
        let rows = rows_with("true finished");
        assert!(rows.len() == 1 && rows[0].contains("success"), "{ran:?}");
    }
}
