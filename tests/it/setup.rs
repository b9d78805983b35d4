//! `shellfence setup`. `tests/outside/agents` runs the real clients.

use std::io::Write;
use std::process::Stdio;

use crate::support::*;

const IN_PROJECT: [&str; 6] = [
    "claude-code",
    "codex",
    "gemini",
    "opencode",
    "cursor",
    "vscode",
];
const DESKTOP: &str = "../home/.config/Claude/claude_desktop_config.json";
/// Files as their owners have left them.
const EXISTING: [(&str, &str); 8] = [
    (
        ".mcp.json",
        "{\n  \"mcpServers\": {\n    \"other\": { \"command\": \"other\" } // mine\n  }\n}\n",
    ),
    (
        ".claude/settings.local.json",
        "\u{feff}{\r\n\t\"permissions\": {\r\n\t\t\"deny\": [\"Bash\"] // mine\r\n\t}\r\n}\r\n",
    ),
    (
        ".codex/config.toml",
        "# mine\r\nsandbox_mode = \"workspace-write\" # why\r\n\r\n[features]\r\nother = true\r\n",
    ),
    (
        ".gemini/settings.json",
        "{\n  /* mine */\n  \"tools\": {\n    \"exclude\": [\n      \"web_fetch\",\n    ],\n  },\n}\n",
    ),
    (
        "opencode.jsonc",
        "{\n  // mine\n  \"permission\": \"allow\"\n}\n",
    ),
    (".cursorignore", "# mine\n.env\n"),
    (
        ".cursor/hooks.json",
        "{\n  \"version\": 1, // mine\n  \"hooks\": {}\n}\n",
    ),
    (".vscode/mcp.json", "{\n  // mine\n  \"servers\": {}\n}\n"),
];

/// Every name and every byte in the workspace, but for the policy.
fn contents(project: &Project) -> String {
    project.on_host("find . ! -name policy.toml | sort; find . -type f ! -name policy.toml | sort | xargs -r tail -vn +1")
}

#[track_caller]
fn set_up(project: &Project, words: &str) -> String {
    let ran = project.cli(&format!("setup {words}"));
    assert_eq!(ran.code, 0, "{words}: {ran:?}");
    ran.stdout
}

#[test]
fn it_can_be_previewed_repeated_and_taken_back_to_the_byte() {
    for (client, has_files) in IN_PROJECT
        .into_iter()
        .flat_map(|client| [(client, false), (client, true)])
    {
        let project = Project::new();
        for (file, text) in EXISTING.into_iter().filter(|_| has_files) {
            project.write(file, text);
        }
        let before = contents(&project);
        assert_has(
            set_up(&project, &format!("{client} --print")),
            &["+++", "shellfence init"],
        );
        assert!(contents(&project) == before && !project.has("policy.toml"));

        assert_has(
            set_up(&project, client),
            &["Trusted", "Left to do by hand", "Restart"],
        );
        let after = contents(&project);
        assert!(
            after.contains("shellfence") && !after.contains(project.root.to_str().unwrap()),
            "{after}"
        );
        assert_eq!(
            after.matches("mine").count(),
            before.matches("mine").count()
        );
        assert_has(set_up(&project, client), &["Nothing to change"]);
        assert_eq!(contents(&project), after);

        for _ in 0..2 {
            set_up(&project, &format!("{client} --remove"));
            assert_eq!(contents(&project), before, "{client}");
        }
    }
}

#[test]
fn taking_it_back_keeps_what_the_owner_has_added_since() {
    let project = Project::new();
    set_up(&project, "claude-code");
    let file = ".claude/settings.local.json";
    project.write(
        file,
        project
            .read(file)
            .replace("\"Bash\",", "\"Bash\", \"WebFetch\","),
    );
    set_up(&project, "claude-code --remove");
    let left: Value = serde_json::from_str(&project.read(file)).unwrap();
    assert_eq!(left, json!({ "permissions": { "deny": ["WebFetch"] } }));
}

#[test]
fn in_a_fresh_clone_only_what_names_the_server_is_taken_back() {
    let project = Project::new();
    project.write(".cursorignore", ".env\n");
    project.write(".codex/config.toml", "sandbox_mode = \"read-only\"\n");
    let before = contents(&project);
    for client in ["cursor", "codex"] {
        set_up(&project, &format!("{client} --remove"));
        assert_eq!(contents(&project), before);
    }
    set_up(&project, "codex");
    project.on_host("rm -r ~/.local/state/shellfence/setup");
    assert_has(set_up(&project, "codex --remove"), &["may be yours"]);
    let left = project.read(".codex/config.toml");
    assert!(
        left.contains("read-only") && !left.contains("shellfence"),
        "{left}"
    );
}

#[test]
fn an_entry_of_the_team_or_of_another_project_stays() {
    let mut project = Project::new();
    set_up(&project, "claude-code");
    project.on_host("rm -r .claude ~/.local/state/shellfence/setup");
    set_up(&project, "claude-code");
    assert_has(
        set_up(&project, "claude-code --remove"),
        &["named the server before"],
    );
    assert!(project.has(".mcp.json") && !project.has(".claude"));

    set_up(&project, "claude-desktop --yes");
    project.mkdir("../other");
    project.working_dir = project.path("../other");
    assert_has(
        set_up(&project, "claude-desktop --remove --yes"),
        &["Nothing to change"],
    );
    assert_has(project.read(DESKTOP), &["work/policy.toml"]);
}

#[test]
fn it_follows_the_policy_that_the_client_will_get() {
    let mut project = Project::new().with_repository();
    set_up(&project, "claude-code");
    project.write("strict.toml", "");
    assert_has(
        project.cli("--policy strict.toml setup codex").stderr,
        &["rename it"],
    );
    project.write("policy.toml", "sandbox.mode = 'off'");
    project.mkdir("sub");
    project.working_dir = project.path("sub");
    set_up(&project, "claude-code");
    assert!(!project.has("sub/policy.toml"));
    assert!(
        !project
            .read(".claude/settings.local.json")
            .contains("mcp__shellfence")
    );
}

#[test]
fn git_in_the_fence_cannot_give_a_client_its_shell_back() {
    let project = Project::new().with_repository();
    project.write("opencode.json", "{}\n");
    project.cli("init");
    project.on_host("git add -A; git commit -qm policy");
    set_up(&project, "opencode");
    set_up(&project, "codex");
    project.on_host("git add .codex; git commit -qm codex");
    let mut client = project.start();
    for line in [
        "git checkout -- opencode.json",
        "git stash",
        "git rm .codex/config.toml",
        "git checkout -q HEAD~",
    ] {
        assert_has(client.line(line).notes(), &["its own shell back"]);
        assert_has(project.read("opencode.json"), &["\"bash\": \"deny\""]);
        assert_has(project.read(".codex/config.toml"), &["shell_tool = false"]);
    }
}

#[test]
fn a_file_that_it_cannot_read_leaves_every_file_as_it_is() {
    for (client, file, text, cause) in [
        (
            "claude-code",
            ".claude/settings.local.json",
            "{\n\"a\": }",
            "line 2",
        ),
        (
            "claude-code",
            ".claude/settings.local.json",
            "{\"permissions\": {\"deny\": \"Bash\"}}",
            "`permissions.deny`",
        ),
        ("codex", ".codex/config.toml", "a = 1\na = 2", "line 2"),
        ("vscode", ".vscode/mcp.json", "[1]", "one object"),
        (
            "opencode",
            "opencode.json",
            r#"{"permission": {"edit": "ask", "*": "allow"}}"#,
            "put that `*` first",
        ),
    ] {
        let project = Project::new();
        project.write(file, text);
        let before = contents(&project);
        assert_has(
            project.cli(&format!("setup {client}")).stderr,
            &[file, cause, "Nothing was changed"],
        );
        assert!(contents(&project) == before && !project.has("policy.toml"));
    }
}

#[test]
fn a_file_outside_the_project_changes_only_after_a_yes() {
    let project = Project::new()
        .env("HTTPS_PROXY", "http://me:hunter2@proxy.test")
        .env("TZ", "XYZ-9");
    project.write(DESKTOP, "{}\n");
    assert_has(project.cli("setup claude-desktop").stderr, &["--yes"]);
    assert_eq!(project.read(DESKTOP), "{}\n");

    let mut asking = project.command(&words("setup claude-desktop"));
    let mut asking = asking
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    asking.stdin.take().unwrap().write_all(b"y\n").unwrap();
    assert!(asking.wait().unwrap().success());
    let written = project.read(DESKTOP);
    assert!(
        written.contains("work/policy.toml")
            && written.contains("XYZ-9")
            && !written.contains("hunter2"),
        "{written}"
    );

    // A cloned repository may hold a link to such a file.
    project.link(project.path(DESKTOP), ".mcp.json");
    assert_has(
        project.cli("setup claude-code").stdout,
        &["outside this project"],
    );
    assert_eq!(project.read(DESKTOP), written);
}

#[test]
fn it_passes_on_the_variables_and_hides_the_files_that_the_policy_names() {
    let project = Project::new();
    project.write("policy.toml", "sandbox.hide = ['data/']\n[credentials.a]\nhosts = ['a.example']\nenv = 'A'\nfrom.env = 'A_TOKEN'");
    project.write("sub/.npmrc", "_authToken=hunter2\n");
    assert_has(set_up(&project, "codex"), &["run `shellfence trust`"]);
    assert_has(
        project.read(".codex/config.toml"),
        &["\"A_TOKEN\"", "\"SSH_AUTH_SOCK\"", "\"XDG_STATE_HOME\""],
    );
    set_up(&project, "claude-code");
    let rules = project.read(".claude/settings.local.json");
    assert_has(
        rules,
        &[
            "Read(/**/.env)",
            "Read(/**/data/**)",
            "Read(/sub/.npmrc)",
            "Edit(/policy.toml)",
        ],
    );
}

#[test]
fn the_list_and_the_doctor_say_whose_shell_is_still_on() {
    let project = Project::new();
    project.mkdir("../home/.codex");
    assert_has(
        set_up(&project, ""),
        &["codex           found", "Not found: claude-code"],
    );
    for client in ["claude-code", "codex", "opencode"] {
        set_up(&project, client);
    }
    project.write(
        "opencode.json",
        project
            .read("opencode.json")
            .replace("\"bash\": \"deny\"", "\"bash\": \"deny\", \"*\": \"allow\""),
    );
    let states = [
        "claude-code: its own shell is off",
        "codex: its own shell is still ON, until you trust",
        "opencode: its own shell is still ON",
    ];
    assert_has(project.cli("doctor").stdout, &states);
    project.write(
        "../home/.codex/config.toml",
        format!(
            "[projects.'{}']\ntrust_level = 'trusted'",
            project.workspace.display()
        ),
    );
    set_up(&project, "opencode");
    assert!(!project.cli("doctor").stdout.contains("ON"));
}

#[test]
fn a_client_that_starts_in_a_subfolder_gets_the_projects_trusted_policy() {
    let mut project = Project::new().args("--project");
    project.cli("init");
    project.write("sub/policy.toml", "not ours");
    project.working_dir = project.path("sub");
    assert_eq!(
        project.start().line("basename $PWD; ls ..").ok(),
        "sub\npolicy.toml\nsub\n"
    );
}
