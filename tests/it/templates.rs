//! Template tools, by flag and by table.

use crate::support::*;

fn tool(exec: &str, properties: &str, more: &str) -> Project {
    let schema = format!(
        "input_schema = {{ type = 'object', additionalProperties = false, properties = {properties} }}"
    );
    Project::new().policy(&format!(
        "[tools.t]\nexec = ['printf', '[%s]', {exec}]\n{schema}\n{more}"
    ))
}

#[test]
fn a_flag_block_and_a_table_are_the_same_tool() {
    let by_table = Project::new().policy(
        "[tools.zed]\nexec = ['true']\n[tools.read]\ndescription = 'Read.'\nexec = ['cat', '--', '{path}']\npaths = { fields = ['path'] }",
    );
    let by_flag = Project::new().args("--tool --name zed --exec true --tool --name read --description Read. --fs-path-field path --exec cat -- {path}");
    assert_eq!(by_table.start().tools(), by_flag.start().tools());
    for (project, era) in [by_table, by_flag].iter().zip(Era::BOTH) {
        project.write("a b", "text");
        let mut client = project.start_as(era, json!({}));
        assert_eq!(client.tool_names(), ["zed", "read"]);
        let schema = json!({ "type": "object", "properties": { "path": { "type": "string" } }, "required": ["path"], "additionalProperties": false });
        assert_eq!(client.tools()[1]["inputSchema"], schema);
        assert_eq!(client.call("read", json!({ "path": "a b" })).ok(), "text");
        assert_eq!(client.records()[0]["argv"], json!(["cat", "--", "a b"]));
    }
}

#[test]
fn a_flags_tool_replaces_the_files_and_tools_come_and_go_on_reload() {
    let project = Project::new()
        .policy("[tools.a]\nexec = ['echo', 'file']\n[tools.b]\nexec = ['true']")
        .args("--allow ls --tool --name a --exec echo flag");
    let mut client = project.start();
    assert_eq!(
        client.tool_names(),
        ["shell_execute", "shell_job", "a", "b"]
    );
    assert_eq!(client.call("a", json!({})).ok(), "flag\n");
    project.write("policy.toml", "[tools.c]\nexec = ['true']");
    client.next_where(|message| message["method"] == "notifications/tools/list_changed");
    client.call("c", json!({})).ok();
    let error = &client.request("tools/call", json!({ "name": "b" }))["error"];
    assert_eq!(error["code"], -32602);
    assert_has(
        error["message"].as_str().unwrap(),
        &["Unknown tool: b", "policy may have changed"],
    );
}

#[test]
fn a_bad_block_stops_the_start_and_names_its_cause() {
    let object = r#""type":"object","additionalProperties":false"#;
    let cases = [
        ("--exec true".into(), "`--name` is required"),
        ("--name a".into(), "--exec"),
        ("--name 'a b' --exec true".into(), "1 to 128"),
        ("--name shell_execute --exec true".into(), "built-in"),
        (
            "--name a --exec true --tool --name a --exec true".into(),
            "used twice",
        ),
        ("--name a --name b --exec true".into(), "given twice"),
        (
            "--name a --fs-rot . --exec true".into(),
            "did you mean `--fs-root`",
        ),
        (
            "--name a --exec {program}".into(),
            "cannot hold a placeholder",
        ),
        ("--name a --exec echo '{x'".into(), "brace"),
        ("--name a --exec echo 'x}'".into(), "brace"),
        (
            "--name a --process-timeout-ms 0 --exec true".into(),
            "positive integer",
        ),
        (
            "--name a --process-timeout-ms 9007199254740992 --exec true".into(),
            "9007199254740991",
        ),
        (
            "--name a --process-rate-limit-count 1 --exec true".into(),
            "together",
        ),
        (
            "--name a --task-ttl-ms 1 --exec true".into(),
            "--task-store-dir",
        ),
        (
            "--name a --task-store-dir . --exec true".into(),
            "folder of its own",
        ),
        ("--name a --fs-root . --exec true".into(), "path field"),
        (
            "--name a --fs-path-field y --exec echo {x}".into(),
            "not a string placeholder",
        ),
        (
            "--name a --fs-path-field x --fs-root absent --exec echo {x}".into(),
            "not a folder",
        ),
        (
            "--name a --input-schema @absent.json --exec true".into(),
            "absent.json",
        ),
        (
            r#"--name a --input-schema '{"type":"object"}' --exec true"#.into(),
            "additionalProperties",
        ),
        (
            format!("--name a --input-schema '{{{object}}}' --exec echo {{x}}"),
            "`x` is not among",
        ),
        (
            format!(
                r#"--name a --input-schema '{{{object},"properties":{{"x":{{"type":"string"}}}}}}' --exec true"#
            ),
            "never uses",
        ),
        (
            format!(
                r#"--name a --input-schema '{{{object},"properties":{{"x":{{"type":"object"}}}}}}' --exec echo {{x}}"#
            ),
            "needs one `type`",
        ),
        (
            format!(
                r#"--name a --input-schema '{{{object},"properties":{{"x":{{"type":"string","pattern":"("}}}}}}' --exec echo {{x}}"#
            ),
            "not valid",
        ),
        (
            format!(
                r#"--name a --input-schema '{{{object},"properties":{{"x":{{"type":"string","default":1}}}}}}' --exec echo {{x}}"#
            ),
            "default",
        ),
    ];
    for (block, cause) in cases {
        let ran = Project::new().cli(&format!("--tool {block}"));
        assert!(
            ran.code == 1 && ran.stderr.contains(cause),
            "{block}: {ran:?}"
        );
    }
}

#[test]
fn a_field_stays_inside_one_argument_and_numbers_are_plain_digits() {
    let project = tool(
        "'a={s}{{}}', '{i}', '{n}', '{b}'",
        "{ s = { type = 'string' }, i = { type = 'integer' }, n = { type = 'number' }, b = { type = 'boolean' } }",
        "",
    );
    let mut client = project.start();
    assert_eq!(
        client
            .call(
                "t",
                json!({ "s": "x y|{i}; $(id)", "i": 2.0, "n": -1.5, "b": true })
            )
            .ok(),
        "[a=x y|{i}; $(id){}][2][-1.5][true]"
    );
    assert_eq!(
        client.call("t", json!({ "i": 1e21, "n": -0.0 })).ok(),
        "[1000000000000000000000][0]"
    );
}

#[test]
fn a_schema_from_a_file_is_enforced_and_protected() {
    let project = Project::new()
        .with_shell()
        .args("--tool --name t --input-schema @s.json --exec echo {n}");
    project.write("s.json", "\u{feff}{\"type\":\"object\",\r\n\"properties\":{\"n\":{\"type\":\"integer\"}},\"required\":[\"n\"],\"additionalProperties\":false}");
    let mut client = project.start();
    assert_eq!(client.call("t", json!({ "n": 3 })).ok(), "3\n");
    for bad in [
        json!({}),
        json!({ "n": "3" }),
        json!({ "n": 1.5 }),
        json!({ "n": 1, "extra": 1 }),
    ] {
        let reply = client.call("t", bad);
        assert_has(
            reply.rejected(&["Invalid"]).field("stderr"),
            &["n (integer)"],
        );
    }
    client.sh("echo > s.json").failed();
}

#[test]
fn enums_patterns_bounds_defaults_groups_and_lists_work() {
    let properties = "{ mode = { type = 'string', enum = ['-a', '-b'], default = '-a' }, g = { type = 'string', pattern = '^[a-z*.]+$' }, \
                      n = { type = 'integer', minimum = 1, maximum = 9 }, files = { type = 'array', items = { type = 'string' }, maxItems = 2 } }";
    let project = tool(
        "'{mode}', ['--glob', '{g}'], '-n{n}', ['-e', '{files}'], '--', '{files}'",
        properties,
        "",
    );
    let mut client = project.start();
    assert_eq!(client.call("t", json!({})).ok(), "[-a][--]");
    assert_eq!(
        client
            .call(
                "t",
                json!({ "mode": "-b", "g": "*.rs", "n": 9, "files": ["a b", ""] })
            )
            .ok(),
        "[-b][--glob][*.rs][-n9][-e][a b][-e][][--][a b][]"
    );
    for bad in [
        json!({ "mode": "-c" }),
        json!({ "g": "A" }),
        json!({ "n": 10 }),
        json!({ "files": ["a", "b", "c"] }),
    ] {
        client
            .call("t", bad.clone())
            .rejected(&[bad.as_object().unwrap().keys().next().unwrap()]);
    }
}

#[test]
fn a_value_is_never_an_option_unless_the_owner_vouches_for_it() {
    let text = "{ type = 'string' }";
    let project = tool(
        "'{a}{b}', 'x{c}', '{d}', '--', '{e}'",
        &format!("{{ a = {text}, b = {text}, c = {text}, d = {text}, e = {text} }}"),
        "dash_fields = ['d']",
    );
    let mut client = project.start();
    for (a, b) in [
        ("-x", ""),
        ("--x=1", ""),
        ("--", ""),
        ("", "-x"),
        ("-", "x"),
        ("-1", ""),
    ] {
        client
            .call("t", json!({ "a": a, "b": b }))
            .rejected(&["read as an option", "dash_fields"]);
    }
    for plain in ["--- a/file", "- item", "-", "a-b"] {
        client.call("t", json!({ "a": plain, "b": "" })).ok();
    }
    assert_eq!(
        client
            .call("t", json!({ "c": "-x", "d": "-x", "e": "-x" }))
            .ok(),
        "[x-x][-x][--][-x]"
    );
}

#[test]
fn path_fields_stay_inside_their_roots_and_out_of_denied_paths() {
    let fields = "--fs-path-field p --fs-root . --fs-root ../extra --fs-deny-path private --fs-deny-path moving";
    let project = Project::new().args(&format!(
        "--tool --name t {fields} --exec touch {{p}} --tool --name o {fields} --exec echo --file={{p}}.txt"
    ));
    project
        .write("private/key", "")
        .mkdir("../extra")
        .mkdir("later")
        .link("..", "up")
        .link("private", "alias")
        .link("absent", "dangling");
    let mut client = project.start();
    for allowed in [
        "new",
        "later/../new",
        "../extra/new",
        "later/x",
        "privateer",
    ] {
        client.call("t", json!({ "p": allowed })).ok();
    }
    project.link("later", "moving");
    let refused = [
        ("../x", "outside"),
        ("/etc/passwd", "outside"),
        ("up/new", "outside"),
        ("absent/../../x", "outside"),
        ("private/key", "denied"),
        ("PRIVATE/new", "denied"),
        ("alias/new", "denied"),
        ("later/x", "denied"),
        ("dangling", "leads nowhere"),
        ("- x", "starts with `-`"),
        ("", "1 to"),
    ];
    for (path, why) in refused {
        client.call("t", json!({ "p": path })).rejected(&[why]);
    }
    client
        .call("o", json!({ "p": "/etc/x" }))
        .rejected(&["outside"]);
    assert_eq!(client.call("o", json!({ "p": "a" })).ok(), "--file=a.txt\n");
}

#[test]
fn a_denied_folder_is_closed_to_the_program_as_well() {
    for project in Project::for_each_user() {
        let project = project.args(
            "--tool --name grep --fs-path-field p --fs-deny-path private --exec grep -r SEC {p}",
        );
        project
            .write("private/key", "SECRET")
            .write("open", "SECTION");
        assert_eq!(
            project
                .start()
                .call("grep", json!({ "p": "." }))
                .field("stdout"),
            "./open:SECTION\n"
        );
        assert_has(
            project
                .start_unfenced()
                .call("grep", json!({ "p": "." }))
                .ok(),
            &["SECRET"],
        );
    }
}

#[test]
fn each_tool_has_its_own_timeout_and_truncates_its_output() {
    let project = Project::new().args(
        "--tool --name slow --process-timeout-ms 200 --exec sleep 600 --tool --name loud --process-output-limit-bytes 4 --exec seq 100000 \
         --tool --name absent --exec no-such-program --tool --name input --exec cat",
    );
    let project = project.env("MCP_SHELL_OUTPUT_LIMIT_BYTES", "1");
    let mut client = project.start();
    assert_eq!(client.call("slow", json!({}))["timedOut"], true);
    let reply = client.call("loud", json!({}));
    assert_eq!(
        (reply.ok(), &reply["stdoutTruncated"]),
        ("1\n2\n", &json!(true))
    );
    assert_has(
        client.call("absent", json!({})).field("stderr"),
        &["failed to start"],
    );
    assert_eq!(client.call("input", json!({})).ok(), "");
}

#[test]
fn concurrency_is_checked_first_and_a_refused_call_spends_no_rate_even_across_a_reload() {
    let block = "--tool --name t --process-rate-limit-count 2 --process-rate-limit-window-ms 600000 --exec sh -c 'until [ -e {f} ]; do sleep 0.02; done'";
    let project = Project::new().policy("").args(block);
    let mut client = project.start();
    let first = client.begin_call("t", json!({ "f": "go" }));
    for _ in 0..3 {
        client
            .call("t", json!({ "f": "." }))
            .rejected(&["concurrency limit reached"]);
        client.call("t", json!({})).rejected(&["Invalid"]);
    }
    project.write("go", "");
    client.reply(first).ok();
    client.call("t", json!({ "f": "." })).ok();
    project.write("policy.toml", "# changed");
    client.await_log("reloaded");
    client
        .call("t", json!({ "f": "." }))
        .rejected(&["tool invocation rate limit reached"]);
}

#[test]
fn the_default_rate_is_sixty_and_a_new_window_starts_afresh() {
    let project = Project::new().args("--tool --name a --exec true --tool --name b --process-rate-limit-count 1 --process-rate-limit-window-ms 50 --exec true");
    let mut client = project.start();
    assert_eq!(
        (0..61)
            .filter(|_| client.call("a", json!({}))["exitCode"] == 0)
            .count(),
        60
    );
    client.call("b", json!({})).ok();
    eventually("the window has passed", || {
        client.call("b", json!({}))["exitCode"] == 0
    });
}

#[test]
fn the_named_program_works_wherever_it_is_installed() {
    let project = Project::new()
        .env("PATH", std::env::var("PATH").unwrap())
        .env("HOME", std::env::home_dir().unwrap());
    let project = project.args(
        "--tool --name rustc --exec rustc --version --tool --name python --exec python3 -c 'import json; print(1)'",
    );
    let state = project.root.join("state");
    let project = project.env("XDG_STATE_HOME", state);
    let mut client = project.start();
    assert!(client.call("rustc", json!({})).ok().starts_with("rustc 1."));
    assert_eq!(client.call("python", json!({})).ok(), "1\n");
}

#[test]
fn an_installation_becomes_readable_and_the_credentials_beside_it_do_not() {
    let project = Project::ordinary();
    project.script(
        "../home/.kit/lib/main",
        "cat \"$(dirname \"$0\")/../lib/data\" \"$(dirname \"$0\")/../credentials\"",
    );
    project
        .write("../home/.kit/lib/data", "data")
        .write("../home/.kit/credentials", "SECRET")
        .mkdir("../home/.kit/bin")
        .link("../lib/main", "../home/.kit/bin/kit");
    let path = format!("{}/.kit/bin:/usr/bin", project.home().display());
    let project = project
        .env("PATH", path)
        .args("--tool --name kit --exec kit");
    assert_eq!(
        project
            .start()
            .call("kit", json!({}))
            .failed()
            .field("stdout"),
        "data"
    );
}
