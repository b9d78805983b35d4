//! `MCP_SHELL_LOG`.

use crate::support::*;

/// Finishes, and returns standard error without the audit records.
fn messages(client: &mut Client) -> String {
    client.finish();
    let log = client.log();
    let lines = log.lines().filter(|line| !line.starts_with("{\"event\":"));
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn debug_tells_each_step_of_a_call_and_by_default_nothing_does() {
    let log_of = |project: &Project| {
        let mut client = project.start();
        client.run("true").ok();
        client.run("rm x").rejected(&[]);
        messages(&mut client)
    };
    let project = Project::allowing("true");
    assert_eq!(log_of(&project), "");
    let debug = log_of(&project.env("MCP_SHELL_LOG", "debug"));
    assert_has(debug.to_lowercase(), &["allow", "deny", "cell", "exited"]);
}

#[test]
fn debug_lines_hold_no_secret_and_no_control_character() {
    let project = Project::allowing("true,printenv")
        .env("MCP_SHELL_LOG", "debug")
        .env("API_TOKEN", "hunter2-value")
        .env("MCP_SHELL_CHILD_ENV_ALLOWLIST", "API_TOKEN");
    let hostile = "a\nforged\u{1b}[2J\u{9b}\u{202e}";
    project.mkdir(hostile);
    let mut client = project.start();
    for program in ["true", "refused", hostile] {
        let argv = [
            program,
            "--password",
            "hunter2",
            "https://me:hunter2@host/",
            hostile,
        ];
        client.execute(json!({ "command": argv, "stdin": "hunter2", "directory": hostile }));
    }
    client.line("API_TOKEN=hunter2 true");
    client.run("printenv").ok();
    client.request("tools/call", json!({ "name": hostile }));

    let log = messages(&mut client);
    assert!(!log.is_empty());
    assert!(!log.contains("hunter2"), "{log}");
    assert!(!log.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{log:?}");
    assert!(!log.contains("\nforged"), "{log}");
}

#[test]
fn an_unknown_level_is_an_error_at_start_up() {
    let ran = Project::allowing("true")
        .env("MCP_SHELL_LOG", "loud")
        .cli("");
    assert_eq!(ran.code, 1, "{ran:?}");
    assert_has(ran.stderr, &["MCP_SHELL_LOG"]);
}
