//! The subcommands, the example policies and the published schemas.

use crate::support::*;

const EXAMPLES: [&str; 4] = [
    "read-only.toml",
    "git-push.toml",
    "web-app.yaml",
    "tools.toml",
];

#[test]
fn init_detects_the_project_trusts_its_policy_and_never_overwrites() {
    let project = Project::new().with_repository();
    project
        .write("Cargo.toml", "")
        .write("web/package.json", "{}")
        .write("web/.env.test", "T")
        .write(".env.local", "SECRET");
    project.on_host("git add web");
    assert_has(
        project.cli("init").stdout,
        &[
            "explore, edit, git, rust, node",
            "shellfence setup CLIENT",
            "mcpServers",
        ],
    );
    assert_has(
        project.read("policy.toml"),
        &["hand_off", "reply", "\"truncate\""],
    );
    let checked = project.cli("check");
    assert!(
        checked.code == 0 && !checked.stdout.contains("warning"),
        "{checked:?}"
    );
    let shown = project.start().run("cat web/.env.test .env.local");
    assert!(shown.ok().starts_with("T# This is a stand-in"), "{shown:?}");

    project.write("policy.toml", "# mine");
    assert_eq!(
        (
            project.cli("init --preset go").code,
            project.read("policy.toml").as_str()
        ),
        (1, "# mine")
    );
    let other = Project::new();
    other.cli("init --preset explore,go");
    assert_has(
        other.read("policy.toml"),
        &[r#"presets = ["explore", "go"]"#],
    );
}

#[test]
fn check_warns_of_rules_that_can_never_match_and_of_awkward_names() {
    let policy = "[commands]\nallow = ['bash']\n[[rules]]\ncommand = ['git', 'push']\ndecision = 'allow'\n[[rules]]\ncommand = ['git']\ndecision = 'deny'\n\
                  [[rules]]\ncommand = ['ls']\nflags = ['-a']\nonly_flags = ['-l']\ndecision = 'deny'\n[tools.'a.b']\nexec = ['true']";
    let ran = Project::new().policy(policy).cli("check");
    assert_eq!(ran.code, 0);
    assert_has(
        ran.stdout,
        &[
            "policy.toml:2",
            "allow_code",
            "policy.toml:3: `git push` can never",
            "policy.toml:6 covers",
            "only_flags",
            "a dot",
        ],
    );
}

#[test]
fn explain_shows_each_matching_rule_with_its_layer_and_the_fence_and_runs_nothing() {
    let project = Project::allowing("touch").policy(
        "[[rules]]\ncommand = ['touch']\ndecision = 'ask'\nsandbox = { network = ['example.com'] }",
    );
    project.write(".env", "");
    let ran = project.cli("explain -- touch made");
    assert!(ran.code == 0 && ran.stdout.starts_with("ask\n") && !project.has("made"));
    assert_has(
        ran.stdout,
        &[
            "allow touch (ALLOW_COMMANDS)",
            "policy.toml:1",
            "example.com",
            "work/.env",
        ],
    );
    assert_eq!(
        ["touch a | rm a", "touch a > ../b"].map(|line| project.verdict(line)),
        ["deny", "deny"]
    );
}

#[test]
fn run_passes_bytes_and_the_exit_code_through_the_same_fence() {
    let project = Project::allowing("cat,sleep").with_shell();
    project.write(".netrc", "SECRET");
    let codes = ["sh -c 'exit 7'", "cat .netrc", "rm x", "sh -c 'kill -9 $$'"]
        .map(|line| project.cli(&format!("run -- {line}")).code);
    assert_eq!(codes, [7, 1, 126, 137]);
    let timed_out = project.cli("run --set limits.timeout='\"10ms\"' -- sleep 600");
    assert_eq!(timed_out.code, 124, "{timed_out:?}");
    project.on_host(&format!(
        "{} run -- cat '|' cat < /usr/bin/cat | cmp - /usr/bin/cat",
        project.binary()
    ));
}

#[test]
fn audit_prints_a_table_filters_it_and_suggests_rules_that_load() {
    let policy =
        "[audit]\nfile = '../audit.jsonl'\n[[rules]]\ncommand = ['rm']\ndecision = 'deny'\n";
    let project = Project::allowing("true").policy(policy);
    let mut client = project.start();
    for line in [
        "true 'a b'",
        "git --no-pager log -3",
        "true | wc -l",
        "wc",
        "rm x",
        "bash x",
        "'a\"]\n[sandbox]\u{1b}'",
    ] {
        client.run(line);
    }
    let rows = |filter: &str| {
        project
            .cli(&format!("audit {filter}"))
            .stdout
            .lines()
            .skip(1)
            .map(String::from)
            .collect::<Vec<_>>()
    };
    assert!(rows("").len() == 7 && !rows("").concat().contains('\u{1b}'));
    assert_has(
        &rows("--result success --since 1h")[0],
        &["success", "true \"a b\""],
    );
    assert_eq!(
        [
            rows("--grep wc").len(),
            rows("--last 3").len(),
            rows("--tool other").len(),
            rows("../audit.jsonl --result rejected").len()
        ],
        [2, 3, 0, 6]
    );

    project.write(
        "policy.toml",
        policy.to_owned() + &project.cli("audit --suggest").stdout,
    );
    assert_eq!(
        ["git log", "wc", "git push", "rm x", "bash x"].map(|line| project.verdict(line)),
        ["allow", "allow", "deny", "deny", "deny"]
    );
}

#[test]
fn the_published_schemas_are_those_of_the_types() {
    for name in ["policy", "result", "audit"] {
        let published =
            std::fs::read_to_string(repository_file(&format!("schemas/{name}.schema.json")))
                .unwrap();
        assert!(
            Project::new().cli(&format!("schema {name}")).stdout == published,
            "run `shellfence schema {name}` into schemas/"
        );
    }
}

#[test]
fn every_example_and_preset_fits_the_schema_and_gives_its_own_verdicts() {
    let (project, schema) = (Project::new(), schema_validator("policy"));
    let presets = repository_file("policies/presets")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for file in EXAMPLES
        .map(|name| repository_file(&format!("policies/{name}")))
        .into_iter()
        .chain(presets)
    {
        let text = std::fs::read_to_string(&file).unwrap();
        let value: Value = if file.extension().unwrap() == "yaml" {
            serde_yaml::from_str(&text).unwrap()
        } else {
            toml::from_str(&text).unwrap()
        };
        assert!(
            schema.is_valid(&value)
                && (value.get("examples").is_some() || value.get("tools").is_some()),
            "{file:?}"
        );
        let ran = project.cli(&format!(
            "check --workspace . --policy '{}'",
            file.display()
        ));
        assert!(
            ran.code == 0 && !ran.stdout.contains("warning"),
            "{file:?}: {ran:?}"
        );
    }
    assert!(
        !schema.is_valid(&json!({ "sandbox": { "mode": "of" } }))
            && !schema.is_valid(&json!({ "limit": {} }))
    );
}

#[test]
fn help_version_completions_and_the_manual_page_are_there() {
    let project = Project::new();
    assert_eq!(
        project.cli("-V").stdout,
        concat!("shellfence ", env!("CARGO_PKG_VERSION"), "\n")
    );
    assert_has(
        project.cli("-h").stdout,
        &["--policy", "--fs-deny-path", "ALLOW_COMMANDS"],
    );
    assert_has(
        project.cli("completions zsh").stdout,
        &["explain", "--policy"],
    );
    assert!(
        project.cli("man").stdout
            == std::fs::read_to_string(repository_file("docs/shellfence.1")).unwrap(),
        "run `shellfence man` into docs/"
    );
}

#[test]
fn version_and_help_must_stand_alone_beside_tool_blocks() {
    let project = Project::new();
    for flag in ["--version", "-V", "--help", "-h"] {
        let ran = project.cli(&format!("{flag} --tool --name t --exec true"));
        assert!(ran.code != 0 && ran.stdout.is_empty(), "{flag}: {ran:?}");
        assert_has(ran.stderr, &["alone"]);
        // After `--exec` it is the program's own option.
        let ran = project.cli(&format!("check --tool --name t --exec ls {flag}"));
        assert_eq!(ran.code, 0, "{flag}: {ran:?}");
    }
}

#[test]
fn explain_and_check_create_nothing() {
    let policy = "sandbox.write = ['../top/a/']\naudit.file = '../logs/audit.jsonl'\n\
        [[rules]]\ncommand = ['ls']\ndecision = 'allow'\nsandbox.write = ['../rule/a/', 'inside/']\n\
        [tools.t]\nexec = ['true']\nsandbox.write = ['../tool/a/']\ntasks.store = '../tasks'\n";
    let untrusted = Project::new();
    untrusted.write("policy.toml", policy);
    for project in [untrusted, Project::new().policy(policy)] {
        let state = project.root.join("state");
        let project = project.env("XDG_STATE_HOME", state);
        let files = || project.on_host("find .. | sort");
        let at_first = files();
        for line in ["check", "explain -- ls", "explain --json -- ls > out"] {
            let ran = project.cli(line);
            assert_eq!(ran.code, 0, "{line}: {ran:?}");
            assert_eq!(files(), at_first, "{line}");
        }
        project.cli("run --policy policy.toml -- ls");
        assert!(project.has("../top/a") && project.has("../rule/a"));
    }
}
