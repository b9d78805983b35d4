//! What models read, and how their clients mangle calls.

use crate::support::*;

#[test]
fn built_in_schemas_are_flat_and_descriptions_fit_with_usage_first() {
    let project = Project::new()
        .policy("presets = ['explore', 'edit', 'git', 'rust', 'node', 'python', 'go', 'make']");
    let mut client = project.start();
    let tools = client.tools();
    assert_eq!(tools, project.start().tools());
    let reply = client.run("refused");
    for tool in &tools {
        let schemas = format!("{}{}", tool["inputSchema"], tool["outputSchema"]);
        assert!(
            !schemas.contains('$') && !schemas.contains("Of\""),
            "{schemas}"
        );
        for field in tool["inputSchema"]["properties"]
            .as_object()
            .unwrap()
            .values()
        {
            assert!(
                field["type"].is_string()
                    && (field["type"] != "array" || field["items"]["type"] == "string")
            );
        }
        assert!(tool["description"].as_str().unwrap().len() <= 2000);
        assert!(jsonschema::is_valid(
            &tool["outputSchema"],
            &reply.0["structuredContent"]
        ));
    }
    let description = tools[0]["description"].as_str().unwrap();
    assert!(
        description.starts_with("Run allowed programs. Give `line`")
            && description.contains("pkg-config"),
        "{description}"
    );
}

#[test]
fn built_in_tools_decode_by_the_declared_type() {
    let project = Project::allowing("echo");
    let mut client = project.start();
    let calls = [
        json!({ "command": "[\"echo\", \"1\"]", "timeout": "5", "background": "False" }),
        json!({ "command": ["echo", 1], "line": "", "stdin": null, "directory": "", "timeout": null, "unused": null }),
        json!({ "command": "echo '1'" }),
        json!({ "command": [], "line": "echo 1" }),
    ];
    for call in calls {
        assert_eq!(client.execute(call).ok(), "1\n");
    }
    client
        .call(
            "shell_job",
            json!({ "action": "List", "id": null, "offset": "0" }),
        )
        .ok();
}

#[test]
fn an_error_shows_the_corrected_call() {
    let project = Project::allowing("pwd,ls");
    let mut client = project.start();
    client
        .execute(json!({ "command": ["pwd"], "cwd": "src" }))
        .rejected(&[r#"{"command":["pwd"],"directory":"src"}"#]);
    client
        .execute(json!({ "command": ["ls -la"] }))
        .rejected(&[r#"{"line":"ls -la"}"#]);
    client
        .execute(json!({}))
        .rejected(&[r#"{"line":"ls -la"}"#]);
    client
        .execute(json!({ "line": "ls", "timeout": "soon" }))
        .rejected(&["`timeout` must be a number"]);
    client
        .execute(json!({ "line": "ls", "command": ["pwd"] }))
        .rejected(&["not both"]);
    client
        .call("shell_job", json!({ "action": "wait", "jobId": "x" }))
        .rejected(&[r#"{"action":"wait","id":"x"}"#]);
}

#[test]
fn read_only_is_hinted_only_when_the_policy_makes_it_true() {
    let hint = |policy: &str| {
        Project::new().policy(policy).start().tools()[0]["annotations"]["readOnlyHint"].clone()
    };
    for read_only in [
        "presets = ['explore']",
        "commands.allow = ['rm']\nsandbox.read_only = true",
    ] {
        assert_eq!(hint(read_only), true, "{read_only}");
    }
    for more in [
        "commands.allow = ['rm']",
        "sandbox.mode = 'off'",
        "sandbox.write = ['out']",
        "sandbox.network = ['*']",
    ] {
        assert_eq!(
            hint(&format!("presets = ['explore']\n{more}")),
            false,
            "{more}"
        );
    }
}

#[test]
fn there_is_no_terminal_and_no_editor_or_pager_waits() {
    let project = Project::new()
        .with_shell()
        .with_repository()
        .policy("presets = ['git']");
    let mut client = project.start();
    client.sh("test -t 0 || test -t 1 || : < /dev/tty").failed();
    client.run("git commit --amend").ok();
    client.run("git --paginate log").ok();
}
