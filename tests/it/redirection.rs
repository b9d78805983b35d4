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
            "sub",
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
        .write(".env", "SECRET")
        .write(".vscode/tasks.json", "{}");
    let mut client = project.start();
    client
        .run("cat < .env")
        .rejected(&["Permission denied", "sandbox.hide"]);
    client
        .run("echo x > .vscode/tasks.json")
        .rejected(&["sandbox.protect"]);
    assert_eq!(project.start_unfenced().run("cat < .env").ok(), "SECRET");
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
