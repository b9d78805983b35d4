//! Layers, files as people save them, errors, and trust.

use crate::support::*;

#[test]
fn with_no_policy_the_server_starts_and_says_how_to_allow_something() {
    let project = Project::new();
    let mut client = project.start();
    assert_has(
        client.tools()[0]["description"].as_str().unwrap(),
        &["ALLOW_COMMANDS"],
    );
    client.run("ls").rejected(&[
        "No commands are allowed",
        "ALLOW_COMMANDS",
        "shellfence init",
    ]);
}

#[test]
fn lists_add_up_across_layers_and_a_later_single_value_wins() {
    let policy = "[commands]\nallow = ['ls']\n[limits]\ntimeout = '9s'\nmax_timeout = '20s'\noutput = '7B'\n[sandbox]\nhide = ['a']\n[env]\npath = ['/nowhere']";
    let project = Project::allowing(" cat , true,")
        .policy(policy)
        .env("ALLOWED_COMMANDS", "pwd")
        .args("--allow echo");
    let project = project
        .env("MCP_SHELL_DEFAULT_TIMEOUT_SECONDS", "8")
        .env("MCP_SHELL_MAX_TIMEOUT_SECONDS", " 15 ")
        .env("MCP_SHELL_SAFE_PATH", "/usr/bin:/bin");
    let project = project.set("limits.timeout='7s'").set("sandbox.hide=['b']");
    project.write("a", "").write("b", "");
    let mut client = project.start();
    assert_has(
        client.tools()[0]["description"].as_str().unwrap(),
        &["ls, cat, true, pwd, echo", "Timeout 7s, at most 15s"],
    );
    assert_eq!(client.run("echo 0123456789").field("stdout"), "0123456");
    for hidden in ["a", "b"] {
        client.run(&format!("cat {hidden} 2> /dev/null")).failed();
    }
}

#[test]
fn a_byte_order_mark_and_crlf_read_like_a_clean_file_in_toml_and_yaml() {
    let project = Project::new();
    project
        .write("p.toml", "\u{feff}[commands]  \r\nallow = [' ls ']\r\n")
        .write("p.yaml", "\u{feff}commands:\r\n  allow: [ls]  \r\n")
        .write("P.YML", "commands:\n  allow: [ls]\n");
    for file in ["p.toml", "p.yaml", "P.YML"] {
        assert_eq!(
            project
                .cli(&format!("run --policy {file} -- ls {file}"))
                .stdout,
            format!("{file}\n")
        );
    }
}

#[test]
fn paths_in_a_file_start_from_its_folder() {
    let project = Project::new();
    project.write(
        "conf/p.toml",
        "workspace = '../app'\n[commands]\nallow = ['cat']\n[sandbox]\nread = ['data', '~/notes']",
    );
    project
        .write("conf/data/a", "A")
        .write("app/b", "B")
        .write("../home/notes", "C")
        .write("other", "D");
    let ran = project.cli(&format!(
        "run --policy conf/p.toml -- cat ../conf/data/a b {}/notes ../other",
        project.home().display()
    ));
    assert_eq!((ran.stdout.as_str(), ran.code), ("ABC", 1));
}

#[test]
fn a_bad_policy_at_start_exits_with_file_line_and_cause() {
    let cases: [(&str, &[u8], &[&str]); 15] = [
        (
            "p.toml",
            b"[commands]\nalow = []",
            &["p.toml:2", "did you mean `allow`", "2 | alow = []"],
        ),
        (
            "p.toml",
            b"\n\n[limits]\ntimeout = 'soon'",
            &["p.toml:4", "`soon` is not a duration"],
        ),
        (
            "p.toml",
            b"[limits]\noutput = 0",
            &["p.toml:2", "above zero"],
        ),
        ("p.toml", b"[commands\n", &["p.toml:1"]),
        (
            "p.toml",
            b"\n[commands]\npatterns = ['ls|cat']",
            &["p.toml:3", "metacharacter"],
        ),
        (
            "p.toml",
            b"\n[commands]\nallow = ['git status']",
            &["p.toml:3", "write a rule"],
        ),
        (
            "p.toml",
            b"\n[[rules]]\ncommand = ['ls']",
            &["p.toml:2", "decision"],
        ),
        (
            "p.toml",
            b"[[rules]]\ncommand = ['ls']\ndecision = 'allow'\nsandbox = { mode = 'off' }",
            &["p.toml:4", "top-level"],
        ),
        (
            "p.toml",
            b"\nversion = 2\nfuture = true",
            &["p.toml:2", "upgrade"],
        ),
        (
            "p.toml",
            b"[sandbox]\nnetwork = ['https://example.com/']",
            &["p.toml:2", "no scheme"],
        ),
        ("p.toml", b"\xff\xfe[\0", &["p.toml", "not UTF-8"]),
        (
            "p.yaml",
            b"commands:\n  allow: [ls]\nsandbx: {}",
            &["p.yaml:3", "did you mean `sandbox`"],
        ),
        (
            "p.yaml",
            b"sandbox:\n  hide: [a]\n  hide: [b]",
            &["p.yaml:", "duplicate"],
        ),
        (
            "p.yaml",
            b"env:\n  set: {A: '1', A: '2'}",
            &["p.yaml:2", "given twice"],
        ),
        (
            "p.yaml",
            b"version: 1\ncommands:\n  patterns: ['a b']",
            &["p.yaml:3", "white space"],
        ),
    ];
    let project = Project::new();
    for (file, content, parts) in cases {
        project.write(file, content);
        let ran = project.cli(&format!("--policy {file}"));
        assert_eq!(ran.code, 1, "{ran:?}");
        assert_has(ran.stderr, parts);
    }
    project.write(
        "p.yaml",
        format!(
            "workspace: &a {}\ncommands:\n  allow: [{}]",
            "x".repeat(500_000),
            "*a,".repeat(9000)
        ),
    );
    assert_has(
        project.cli("--policy p.yaml").stderr,
        &["expands to over 32 MiB"],
    );
    assert_has(
        project.cli("--policy absent.toml").stderr,
        &["absent.toml", "No such file"],
    );
}

#[test]
fn a_bad_variable_or_flag_is_named() {
    for (name, value) in [
        ("ALLOW_PATTERNS", "ls|cat"),
        ("ALLOW_PATTERNS", "("),
        ("MCP_SHELL_SANDBOX", "of"),
        ("MCP_SHELL_OUTPUT_LIMIT_BYTES", "-1"),
        ("MCP_SHELL_WORKSPACE", "/absent"),
    ] {
        let ran = Project::new().env(name, value).cli("");
        assert!(ran.code == 1 && ran.stderr.contains(name), "{ran:?}");
    }
    assert_has(
        Project::new().cli("--set limits.timout=1").stderr,
        &["--set limits.timout", "did you mean `timeout`"],
    );
}

#[test]
fn a_pattern_must_match_the_whole_name() {
    let project = Project::new().env("ALLOW_PATTERNS", "ls, g(un)?zip,.*sh");
    let verdicts =
        ["ls", "lsof", "als", "gunzip", "bash", "./my.sh"].map(|name| project.verdict(name));
    assert_eq!(verdicts, ["allow", "deny", "deny", "allow", "deny", "deny"]);
}

#[test]
fn a_file_that_is_merely_found_counts_only_while_it_is_trusted() {
    let project = Project::new();
    project.write("policy.toml", "[commands]\nallow = ['true']");
    let mut client = project.start();
    client
        .run("true")
        .rejected(&["policy.toml is not trusted", "shellfence trust"]);
    client.await_log("is not trusted");
    assert_eq!(project.cli("trust").code, 0);
    eventually("the file counts", || client.run("true")["exitCode"] == 0);
    project.write("policy.toml", "[commands]\nallow = ['pwd']");
    eventually("the edit counts", || client.run("pwd")["exitCode"] == 0);
    assert_eq!(project.cli("trust --revoke").code, 0);
    eventually("the file no longer counts", || {
        client.run("pwd")["outcome"] == "rejected"
    });
}

#[test]
fn a_command_cannot_grant_itself_rights_by_writing_a_policy() {
    let project = Project::allowing("cp");
    project.write("draft", "[commands]\nallow = ['id']");
    assert_has(
        project.start().run("cp draft policy.toml").failed().notes(),
        &["policy.toml"],
    );
    project.start_unfenced().run("cp draft policy.toml").ok();
    project.start().run("id").rejected(&["not trusted"]);
}

#[test]
fn a_pinned_file_keeps_its_grants_until_the_next_trust_shows_the_difference() {
    let project = Project::new();
    project.write("policy.toml", "[commands]\nallow = ['true', 'pwd']\n");
    project.cli("trust --pin");
    let mut client = project.start();
    project.write("policy.toml", "[commands]\nallow = ['true', 'id']\n");
    eventually("the removal counts", || {
        client.run("pwd")["outcome"] == "rejected"
    });
    client.run("id").rejected(&["since it was pinned"]);
    project.start().run("id").rejected(&["since it was pinned"]);
    client.run("true").ok();
    assert_has(
        project.cli("trust").stdout,
        &[
            "-allow = ['true', 'pwd']",
            "+allow = ['true', 'id']",
            "pinned",
        ],
    );
    eventually("the grant counts", || client.run("id")["exitCode"] == 0);
}

#[test]
fn a_word_in_the_wrong_case_gets_its_own_spelling_as_the_suggestion() {
    let rule = "[[rules]]\ncommand = ['ls']\ndecision";
    let cases = [
        (format!("{rule} = 'ASK'"), "ask"),
        (format!("{rule} = 'ALLOW'"), "allow"),
        (format!("{rule} = 'Deny'"), "deny"),
        ("sandbox.mode = 'OUTER'".into(), "outer"),
        ("presets = ['GIT']".into(), "git"),
        ("sandbox.HIDE = []".into(), "hide"),
    ];
    for (policy, word) in cases {
        let ran = Project::new().policy(&policy).cli("check");
        assert_eq!(ran.code, 1, "{ran:?}");
        assert_has(ran.stderr, &[&format!("did you mean `{word}`")]);
    }
}

#[test]
fn an_error_names_white_space_that_only_looks_plain() {
    for (file, text, cause) in [
        ("p.toml", "version =\u{a0}1\n", "U+00A0"),
        ("p.yaml", "commands:\n\tallow: [ls]\n", "a tab"),
    ] {
        let project = Project::new();
        project.write(file, text);
        assert_has(
            project.cli(&format!("check --policy {file}")).stderr,
            &[cause],
        );
    }
}
