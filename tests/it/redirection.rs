//! `<`, `>` and their kin.

use crate::support::*;

const PROGRAMS: &str = "cat,echo,grep,sort,ls,true,missing-program";

#[test]
fn bytes_pass_through_pipes_and_files_exactly() {
    let project = Project::allowing(PROGRAMS);
    let bytes: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    project
        .write("in", &bytes)
        .write("old", "x".repeat(400_000))
        .write("crlf", "a\r\nb\r\n");
    let mut client = project.start();
    for target in ["new", "old"] {
        client.run(&format!("cat < in | cat > {target}")).ok();
        assert!(std::fs::read(project.path(target)).unwrap() == bytes);
    }
    assert_eq!(client.run("cat < crlf").ok(), "a\r\nb\r\n");
}

#[test]
fn each_operator_sends_its_stream_where_a_shell_would() {
    let project = Project::new().with_shell().env("ALLOW_COMMANDS", PROGRAMS);
    let mut client = project.start();
    let both = "sh -c 'echo out; echo err >&2'";
    assert_eq!(client.run(&format!("{both} 2> e")).ok(), "out\n");
    client
        .run(&format!("{both} 2>> e >> o && {both} >> o 2>&1"))
        .ok();
    assert_eq!(
        (project.read("e"), project.read("o")),
        ("err\nerr\n".into(), "out\nout\nerr\n".into())
    );
    assert_eq!(client.run(&format!("{both} 2>&1 > o")).ok(), "err\n");
    assert_eq!(
        client.run(&format!("{both} 2>&1 | sort")).ok(),
        "err\nout\n"
    );
    client.run(&format!("{both} > o 2> o")).ok();
    assert_eq!(project.read("o"), "out\nerr\n");
    assert_eq!(
        client
            .run(&format!("{both} < /dev/null > /dev/null 2> /dev/null"))
            .text(),
        ""
    );
}

#[test]
fn targets_stay_under_the_directory_with_or_without_the_sandbox() {
    for mode in ["enforce", "off"] {
        let project = Project::allowing(PROGRAMS)
            .policy("")
            .env("MCP_SHELL_SANDBOX", mode);
        project
            .write("../outside", "kept")
            .link("../outside", "out")
            .link("..", "up")
            .link("../fresh", "dangling")
            .mkdir("sub");
        project.on_host("mkfifo fifo");
        let (mut client, outside) = (project.start(), project.root.join("outside"));
        for target in [
            "../outside",
            outside.to_str().unwrap(),
            "out",
            "up/outside",
            "dangling",
            "fifo",
            "/dev/zero",
        ] {
            for operator in [">", ">>", "2>", "<"] {
                client
                    .run(&format!("echo x {operator} {target}"))
                    .rejected(&[]);
            }
        }
        client.run("echo x > policy.toml").rejected(&["protected"]);
        client
            .execute(json!({ "command": ["echo", ">", "../f"], "directory": "sub" }))
            .rejected(&["outside"]);
        assert!(
            project.read("../outside") == "kept" && !project.has("../fresh") && !project.has("f")
        );
        client
            .run(&format!("echo x > {}", project.path("sub/f").display()))
            .ok();
        assert_eq!(project.read("sub/f"), "x\n");
    }
}

#[test]
fn redirections_are_bound_by_the_masks() {
    let project = Project::allowing(PROGRAMS);
    project
        .write(".netrc", "SECRET")
        .write(".vscode/tasks.json", "{}");
    let mut client = project.start();
    let hidden = client.run("cat < .netrc");
    assert_has(
        hidden.failed().field("stderr"),
        &[".netrc", "Permission denied"],
    );
    assert_has(hidden.notes(), &["sandbox.hide"]);
    let protected = client.run("echo x > .vscode/tasks.json");
    assert_has(protected.failed().notes(), &["sandbox.protect"]);
    assert_eq!(project.read(".vscode/tasks.json"), "{}");
    assert_eq!(project.start_unfenced().run("cat < .netrc").ok(), "SECRET");
}

#[test]
fn a_target_is_emptied_only_by_output_or_by_exit_0_or_1() {
    let project = Project::allowing(PROGRAMS);
    project.write("Makefile", "all:\n").write("f", "text\n");
    let mut client = project.start();
    assert_has(client.run("missing-program > Makefile").text(), &["intact"]);
    assert_has(
        client.run("grep -n > Makefile").failed().text(),
        &["`Makefile` is intact"],
    );
    assert_eq!(project.read("Makefile"), "all:\n");
    for quiet in ["true", "grep absent f"] {
        project.write("Makefile", "all:\n");
        client.run(&format!("{quiet} > Makefile"));
        assert_eq!(project.read("Makefile"), "");
    }
}

#[test]
fn a_target_that_is_also_an_input_or_an_argument_is_refused() {
    let project = Project::allowing(PROGRAMS);
    project.write("f", "b\na\n").link("f", "alias");
    let mut client = project.start();
    for line in [
        "sort < f > f",
        "grep a f > f",
        "grep a ./f >> f",
        "cat f | sort > alias",
        "grep --file=f x > f",
    ] {
        client.run(line).rejected(&["also an input or an argument"]);
    }
    assert_eq!(project.read("f"), "b\na\n");
}

/// Runs the line by itself and in bash, each time on the same files and behind the same fence.
#[track_caller]
fn assert_same_as_in_bash(line: &str) {
    let observe = |arguments: Value| {
        let project = Project::ordinary()
            .env("ALLOW_COMMANDS", "cat,echo,rm,touch,wc")
            .env("MCP_SHELL_ALLOW_CODE", "bash");
        for file in ["victim", "closed", ".netrc", ".vscode/tasks.json"] {
            project.write(file, "text\n");
        }
        project.on_host("chmod 0 closed");
        let mut client = project.start();
        let reply = client.execute(arguments);
        json!({
            "outcome": reply["outcome"],
            "exitCode": reply["exitCode"],
            "stdout": reply["stdout"],
            "complains": !reply.field("stderr").is_empty(),
            "files": project.on_host("wc -c $(ls -I closed) < /dev/null"),
            "audited": client.records()[0]["result_type"],
        })
    };
    let ours = observe(json!({ "line": line }));
    let theirs = observe(json!({ "command": ["bash", "-c", line] }));
    assert_eq!(ours, theirs, "{line}");
}

#[test]
fn a_target_that_the_system_refuses_fails_its_command_as_in_bash() {
    for line in [
        "rm victim && cat < missing",
        "touch made < missing",
        "cat < missing && touch made",
        "cat < missing || echo instead",
        "cat < missing; echo next",
        "cat < missing | wc -l",
        "touch made | cat < missing",
        "echo a > absent/out | wc -l",
        "echo a | cat >> absent/out || echo instead",
        "touch made 2> absent/out",
        "cat < victim/inside || echo instead",
        "cat < closed || echo instead",
        "cat < . || echo instead",
        "echo a > . || echo instead",
        "echo a > closed; echo next",
        "cat < .netrc || echo instead",
        "echo a > .vscode/tasks.json || echo instead",
    ] {
        assert_same_as_in_bash(line);
    }
}

#[test]
fn redirections_before_a_failed_one_count_and_those_after_it_do_not_as_in_bash() {
    for line in [
        "cat < missing > out",
        "cat < missing > victim",
        "cat > out < missing",
        "cat 2> /dev/null < missing",
        "cat < missing 2> /dev/null",
        "cat 2>&1 < missing | wc -l",
    ] {
        assert_same_as_in_bash(line);
    }
}

#[test]
fn a_failed_redirection_names_its_file_and_counts_as_exit_1_of_its_stage() {
    for mode in ["enforce", "off"] {
        let project = Project::allowing(PROGRAMS).env("MCP_SHELL_SANDBOX", mode);
        let reply = project.start().run("echo a | cat < missing | cat");
        assert_eq!(reply.ok(), "");
        assert_eq!(reply["stageExitCodes"][1], 1);
        assert_has(reply.field("stderr"), &["missing", "No such file"]);
    }
}

#[test]
fn in_a_line_a_target_is_bound_by_the_grants_alone() {
    for project in Project::for_each_user() {
        let project = project.env("ALLOW_COMMANDS", "cat,echo");
        project
            .write("../outside", "kept")
            .link("../outside", "link")
            .mkdir("sub");
        let mut client = project.start();
        let line = "cat > /tmp/x <<'EOF'\none\nEOF\ncat < /tmp/x > ../x; echo two > /dev/stderr";
        let reply = client.execute(json!({ "line": line, "directory": "sub" }));
        assert_eq!((reply.ok(), reply.field("stderr")), ("", "two\n"));
        assert_eq!(project.read("x"), "one\n");
        for line in ["echo x > ../outside", "echo x > link", "cat < link"] {
            assert_eq!(client.line(line).failed()["stdout"], "", "{line}");
        }
        assert_eq!(project.read("../outside"), "kept");
        // Without a sandbox, the folder is the only bound.
        project
            .start_unfenced()
            .line("echo x > link")
            .rejected(&["outside"]);
    }
}

#[test]
fn rejected_means_that_nothing_ran() {
    let faults = [
        "echo x > fifo",
        "echo x > policy.toml",
        "echo x > made 2> policy.toml",
        "sort < f > f",
        "cd absent",
    ];
    for fault in faults {
        let project = Project::allowing("cat,echo,sort,touch").policy("");
        project.write("../outside", "kept").write("f", "kept");
        project.link("../outside", "link").on_host("mkfifo fifo");
        let mut client = project.start();
        client.line(&format!("{fault}; touch made")).rejected(&[]);
        assert!(!project.has("made"), "{fault}");

        // Some of these can be found before anything starts, and others only in their turn.
        let reply = client.line(&format!("touch made; {fault}; touch later"));
        let outcome = if project.has("made") {
            "process_error"
        } else {
            "rejected"
        };
        assert_eq!(reply["outcome"], outcome, "{fault}: {reply:?}");
        assert_eq!(client.records()[1]["result_type"], outcome, "{fault}");
        assert!(!project.has("later"), "{fault}");
    }
}

#[test]
fn a_refusal_that_an_earlier_command_brought_about_is_a_process_error() {
    let cases = [
        ("mkfifo fifo && echo x > fifo", "regular file"),
        ("rmdir sub; cd sub", "sub"),
        ("touch new.x && echo *.x", "*.x"),
    ];
    for (line, cause) in cases {
        let project = Project::allowing("cat,echo,ln,mkfifo,rmdir,touch");
        project.write("../outside", "kept").mkdir("sub");
        let mut client = project.start();
        let reply = client.line(&format!("{line}; touch later"));
        assert_eq!(reply["outcome"], "process_error", "{line}: {reply:?}");
        assert_has(reply.field("error"), &[cause]);
        assert_eq!(client.records()[0]["result_type"], "process_error");
        assert_eq!(project.read("../outside"), "kept");
        assert!(!project.has("later"), "{line}");
    }
}
