//! The audit log.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn every_call_gets_one_record_that_fits_the_schema_and_holds_no_output_or_input() {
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
    assert!(
        client
            .log()
            .trim_end()
            .bytes()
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
    assert_eq!(
        (
            project.read("../rotated").lines().count(),
            project.read("logs/audit.jsonl").lines().count()
        ),
        (2, 1)
    );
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
