//! `shell_execute`: arguments, pipelines, input, output and limits.

use crate::support::*;

fn client(programs: &str) -> (Project, Client) {
    let project = Project::allowing(programs).with_shell();
    let client = project.start();
    (project, client)
}

#[test]
fn arguments_arrive_unchanged_in_both_eras_with_and_without_the_sandbox() {
    for (era, mode) in [
        (Era::Handshake, "enforce"),
        (Era::Stateless, "enforce"),
        (Era::Handshake, "off"),
    ] {
        let project = Project::allowing("printf").env("MCP_SHELL_SANDBOX", mode);
        let reply = project
            .start_as(era, json!({}))
            .execute(json!({ "command": ["printf", "[%s]", "a", "", "x\ny", "a + b;", "x|y", ";", "$HOME", "*"] }));
        assert_eq!(reply.ok(), "[a][][x\ny][a + b;][x|y][;][$HOME][*]");
        assert_eq!(
            reply.0["content"],
            json!([{ "type": "text", "text": reply.ok() }])
        );
    }
}

#[test]
fn leading_and_trailing_white_space_survives() {
    let project = Project::allowing("git").with_repository();
    project.write("tracked.txt", "two");
    assert_eq!(
        project.start().run("git status --short").text(),
        " M tracked.txt\n"
    );
}

#[test]
fn the_directory_starts_from_the_working_directory_or_else_the_workspace() {
    let mut project = Project::allowing("pwd");
    project.mkdir("src/deep");
    let workspace = project.workspace.clone();
    project = project.env("MCP_SHELL_WORKSPACE", &workspace);
    for (start, base) in [
        (project.path("src"), project.path("src")),
        (project.home(), workspace),
    ] {
        project.working_dir = start;
        let mut client = project.start();
        assert_eq!(client.run("pwd").ok().trim(), base.to_str().unwrap());
        let relative = if base.ends_with("src") {
            "deep"
        } else {
            "src/deep"
        };
        assert!(
            client
                .execute(json!({ "command": ["pwd"], "directory": relative }))
                .ok()
                .ends_with("/src/deep\n")
        );
        client
            .execute(json!({ "command": ["pwd"], "directory": "absent" }))
            .rejected(&["absent", "No such file"]);
        client
            .execute(json!({ "command": ["pwd"], "directory": project.root }))
            .rejected(&["outside the sandbox", "sandbox.read"]);
    }
}

#[test]
fn stages_run_at_once_and_the_cap_applies_only_to_what_is_captured() {
    let (_project, mut client) = client("yes,head,seq,cat,wc");
    let reply = client.run("yes | head -1");
    assert_eq!(
        (reply.ok(), &reply["stageExitCodes"], reply.notes().as_str()),
        ("y\n", &json!([141, 0]), "")
    );
    assert_eq!(client.run("seq 1000000 | cat | wc -l").ok(), "1000000\n");
}

#[test]
fn the_last_stage_gives_the_exit_code_and_an_earlier_failure_gets_a_note() {
    let (project, mut client) = client("grep,wc,cat,tail");
    project.write("f", "text\n");
    assert_eq!(client.run("grep absent f | wc -l").ok(), "0\n");
    let reply = client.run("cat f missing | tail -1");
    assert_eq!(
        (reply.ok(), &reply["stageExitCodes"]),
        ("text\n", &json!([1, 0]))
    );
    assert_has(reply.text(), &["Stage 1", "cat", "No such file"]);
}

#[test]
fn nothing_starts_unless_every_stage_is_allowed() {
    let (project, mut client) = client("touch");
    for joint in ["|", "&&", "||"] {
        client
            .run(&format!("touch made {joint} rm x"))
            .rejected(&["Command not allowed: `rm`", "touch"]);
    }
    assert!(!project.has("made"));
}

#[test]
fn and_and_or_follow_the_exit_code() {
    let (_project, mut client) = client("true,false,echo");
    assert_eq!(client.run("true && echo a || echo b").ok(), "a\n");
    assert_eq!(
        client.run("false && echo a || echo b && echo c").ok(),
        "b\nc\n"
    );
    assert_eq!(
        client.run("false && echo a").failed().text(),
        "Exit code 1."
    );
    for broken in ["| echo", "echo |", "echo && && echo", "echo >"] {
        client.run(broken).rejected(&[]);
    }
}

#[test]
fn stdin_feeds_the_first_stage_while_output_drains() {
    let (_project, mut client) = client("cat,head,tr");
    let mut feed =
        |line: &str, stdin: &str| client.execute(json!({ "command": words(line), "stdin": stdin }));
    assert_eq!(feed("cat | tr a-z A-Z", "abc").ok(), "ABC");
    let large = "0123456789".repeat(90_000);
    assert!(feed("cat", &large).ok() == large);
    assert_eq!(feed("head -c 3", &"x".repeat(5_000_000)).ok(), "xxx");
}

#[test]
fn without_stdin_the_child_has_the_null_device() {
    let (project, mut client) = client("rg");
    project.write("f", "foo\n");
    assert_eq!(client.run("rg foo").ok(), "f:foo\n");
}

#[test]
fn output_from_before_a_timeout_comes_back_and_a_long_timeout_is_clamped() {
    with_time_enough(|limit| {
        let seconds = limit.as_secs().to_string();
        let project = Project::new()
            .with_shell()
            .env("MCP_SHELL_MAX_TIMEOUT_SECONDS", &seconds);
        let script = "trap '' TERM; echo early; touch printed; sleep 600";
        let reply = project
            .start()
            .execute(json!({ "command": ["sh", "-c", script], "timeout": 500 }));
        assert_eq!(reply["outcome"], "timeout");
        assert_eq!(reply["timedOut"], true);
        assert_eq!(reply["exitCode"], Value::Null);
        let status = format!("The command timed out after {seconds}s.");
        assert!(reply.text().starts_with(&status), "{reply:?}");
        project
            .has("printed")
            .then(|| assert_has(reply.text(), &["early"]))
    });
}

#[test]
fn a_signal_is_reported_apart_from_an_exit_code() {
    let (_project, mut client) = client("");
    let reply = client.sh("kill -9 $$");
    assert_eq!(
        (&reply["exitCode"], &reply["signal"], reply.text().as_str()),
        (&Value::Null, &json!(9), "Ended by signal 9.")
    );
}

#[test]
fn the_cap_kills_or_truncates_and_cuts_between_characters() {
    let project = Project::allowing("yes,printf")
        .with_shell()
        .env("MCP_SHELL_OUTPUT_LIMIT_BYTES", "5");
    let mut client = project.start();
    assert_eq!(client.run(r"printf 'a\377b'").ok(), "a\u{fffd}b");
    let reply = client.run("yes éé€");
    assert_eq!(
        (
            reply.field("outcome"),
            reply.field("stdout"),
            &reply["stdoutTruncated"]
        ),
        ("output_cap", "éé", &json!(true))
    );
    assert_eq!(client.run("printf 12345").ok(), "12345");
    let reply = project
        .set("limits.on_output_limit=truncate")
        .start()
        .sh("seq 100000; echo end >&2");
    assert_eq!(
        (reply.ok(), reply.field("stderr"), &reply["stdoutTruncated"]),
        ("1\n2\n3", "end\n", &json!(true))
    );
    assert!(
        reply
            .text()
            .starts_with("Exit code 0. stdout is truncated.")
    );
}

#[test]
fn the_environment_holds_only_path_and_what_is_passed() {
    let project = Project::allowing("printenv")
        .env("KEPT", "yes")
        .env("DROPPED", "no");
    assert_eq!(
        project.start().run("printenv").ok(),
        "PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin\n"
    );
    let project = project
        .env("MCP_SHELL_CHILD_ENV_ALLOWLIST", "KEPT, UNSET")
        .env("MCP_SHELL_SAFE_PATH", "/usr/bin")
        .set("env.set.CI='1'");
    assert_eq!(
        project.start().run("printenv").ok(),
        "CI=1\nKEPT=yes\nPATH=/usr/bin\n"
    );
}

#[test]
fn a_program_that_is_not_on_the_path_gets_that_path_and_its_key() {
    let (_project, mut client) = client("missing-program");
    let reply = client.run("missing-program");
    assert_eq!(reply["outcome"], "process_error");
    assert_has(
        reply.text(),
        &[
            "failed to start",
            "/usr/local/bin:/usr/bin",
            "env.path",
            "MCP_SHELL_SAFE_PATH",
        ],
    );
}

#[test]
fn calls_past_the_concurrency_limit_wait_in_order() {
    let project = Project::new().with_shell().set("limits.concurrency=1");
    let mut client = project.start();
    let script = |n| json!({ "command": ["sh", "-c", format!("mkdir lock && echo {n} >> order && sleep 0.02 && rmdir lock")] });
    let ids: Vec<_> = (0..6)
        .map(|n| client.begin_call("shell_execute", script(n)))
        .collect();
    ids.into_iter()
        .for_each(|id| assert_eq!(client.reply(id).ok(), ""));
    assert_eq!(project.read("order"), "0\n1\n2\n3\n4\n5\n");
}

#[test]
fn oversized_calls_get_a_refusal_that_names_the_limit() {
    let (_project, mut client) = client("echo,true");
    client
        .execute(json!({ "command": ["echo", "x".repeat(200_000)] }))
        .rejected(&["under 128 KiB", "stdin"]);
    client
        .execute(json!({ "command": ["echo", "a\0b"] }))
        .rejected(&["NUL"]);
    client
        .run(&["true"; 100].join(" && "))
        .rejected(&["at most 64"]);
    let many: Vec<_> = ["echo"]
        .into_iter()
        .chain(std::iter::repeat_n("0123456789", 50_000))
        .collect();
    assert_eq!(
        client.execute(json!({ "command": many })).ok().len(),
        550_000
    );
}

#[test]
fn one_argument_holds_as_much_as_the_kernel_takes() {
    let project = Project::allowing("echo").args("--tool --name t --exec echo {text}");
    let mut client = project.start();
    let mut echo = |bytes: usize| {
        let text = "x".repeat(bytes);
        [
            client.execute(json!({ "command": ["echo", text] })),
            client.line(&format!("echo {text}")),
            client.call("t", json!({ "text": text })),
        ]
    };
    for reply in echo(131_071) {
        assert_eq!(reply.ok().trim_end().len(), 131_071);
    }
    for reply in echo(131_072) {
        reply.rejected(&["under 128 KiB"]);
    }
}

/// The signals in a mask of /proc/PID/status, less the two that the C library keeps for itself.
fn signals_in(status: &str, field: &str) -> Vec<u32> {
    let mask = status.lines().find_map(|line| line.strip_prefix(field));
    let mask = u64::from_str_radix(mask.unwrap().trim(), 16).unwrap();
    let is_set = |signal: &u32| mask & (1 << (signal - 1)) != 0;
    (1..=31).chain(34..=64).filter(is_set).collect()
}

#[test]
fn commands_start_with_no_signal_blocked_or_ignored_whatever_the_server_inherited() {
    let launchers = [
        "env",
        "env --block-signal=CHLD",
        "env --block-signal",
        "env --ignore-signal=CHLD",
        "env --ignore-signal=HUP,INT,TERM",
        "env --ignore-signal",
    ];
    for launcher in launchers {
        for mode in ["enforce", "off"] {
            let project = Project::allowing("cat,false")
                .env("MCP_SHELL_SANDBOX", mode)
                .after("--", "true", launcher);
            let mut client = project.start();
            let reply = client.run("cat /proc/self/status");
            for field in ["SigBlk:", "SigIgn:"] {
                let signals = signals_in(reply.ok(), field);
                assert!(
                    signals.is_empty(),
                    "{launcher}, {mode}: {field} {signals:?}"
                );
            }
            assert_eq!(client.run("false")["exitCode"], 1, "{launcher}, {mode}");
            assert!(client.finish().success(), "{launcher}, {mode}");
        }
    }
}
