//! `extends`, and the owner's own policy.

use crate::support::*;

const OWNERS: &str = "../home/.config/shellfence/policy.toml";
const DENY_TOUCH: &str = "[[rules]]\ncommand = ['touch']\ndecision = 'deny'\n";

fn extending(text: &str) -> Project {
    let project = Project::new()
        .with_shell()
        .policy(&format!("extends = ['conf/team.toml']\n{text}"));
    project.write("conf/team.toml", "");
    project
}

#[test]
fn layers_add_up_the_stronger_sets_a_value_and_explain_names_them() {
    let project = extending("env.set.WHO = 'project'");
    project.write(OWNERS, "commands.allow = ['printenv']\nenv.set = { WHO = 'owner', MINE = 'owner', OURS = 'owner' }");
    project.write(
        "conf/team.toml",
        "\u{feff}extends = ['../../base.yaml', 'again.toml']\r\nenv.set.OURS = 'team'\r\n",
    );
    project.write("conf/again.toml", "extends = ['../../base.yaml']");
    project
        .write(
            "../base.yaml",
            "commands: { allow: [cat] }\nsandbox: { read: [data] }",
        )
        .write("../data", "beside the base");
    let mut client = project.start();
    assert_eq!(
        client.run("printenv WHO MINE OURS").ok(),
        "project\nowner\nteam\n"
    );
    assert_eq!(client.run("cat ../data").ok(), "beside the base");
    let report: Value = serde_json::from_str(&project.cli("explain --json -- cat").stdout).unwrap();
    let names = report["layers"].as_array().unwrap().iter().map(|file| {
        file.as_str()
            .unwrap()
            .strip_prefix(project.root.to_str().unwrap())
            .unwrap()
    });
    let expected = "/home/.config/shellfence/policy.toml /base.yaml /work/conf/again.toml /work/conf/team.toml /work/policy.toml";
    assert_eq!(Vec::from_iter(names).join(" "), expected);
    assert_has(
        project.cli("explain -- cat").stdout,
        &["layers, the weakest first", "base.yaml:1"],
    );
}

#[test]
fn a_denial_in_a_weaker_layer_holds() {
    let project = extending(
        "commands = { allow = ['touch'], unlisted = 'allow' }\nsandbox.hide = ['!a.db']\ntools.t.exec = ['true']",
    );
    project.write(OWNERS, DENY_TOUCH).write("a.db", "hidden");
    project.write("conf/team.toml", "commands.unlisted = 'deny'\nsandbox.hide = ['*.db']\ntools.t = { exec = ['true'], decision = 'deny' }");
    let mut client = project.start();
    client
        .run("touch a")
        .rejected(&[".config/shellfence/policy.toml:1"]);
    client.run("ls").rejected(&[]);
    client.sh("cat a.db").failed();
    assert!(!client.tool_names().contains(&"t".into()));
}

#[test]
fn the_owners_file_counts_without_a_policy_and_as_soon_as_it_is_made() {
    let project = Project::allowing("touch").env("XDG_CONFIG_HOME", "/nonexistent");
    let mut client = project.start();
    client.run("touch a").ok();
    project.write(OWNERS, DENY_TOUCH);
    eventually("it is denied", || {
        client.run("touch a")["outcome"] == "rejected"
    });
}

#[test]
fn a_shared_file_reloads_and_no_command_can_change_it() {
    let project = extending("sandbox.write = ['~/.config/shellfence/']");
    let mut client = project.start();
    for attempt in [
        "echo > conf/team.toml",
        "mv conf moved",
        "echo > ../home/.config/shellfence/policy.toml",
    ] {
        assert_has(client.sh(attempt).failed().notes(), &["protect"]);
    }
    project.save_by_rename("conf/team.toml", "commands.allow = ['true']");
    eventually("it is allowed", || client.run("true")["exitCode"] == 0);
}

#[test]
fn a_command_cannot_supply_a_file_that_the_owner_has_named_too_early() {
    let project = extending("");
    let mut client = project.start();
    client.ping();
    project.write("policy.toml", "extends = ['later.toml']");
    client.await_log("later.toml");
    client
        .sh("echo \"commands.allow = ['true']\" > later.toml")
        .ok();
    client.await_log("shellfence trust");
    for client in [&mut client, &mut project.start()] {
        client.run("true").rejected(&[]);
    }
    assert_has(project.cli("trust").stdout, &["+commands.allow"]);
    eventually("it is allowed", || client.run("true")["exitCode"] == 0);
}

#[test]
fn a_pin_covers_every_layer() {
    for file in ["conf/team.toml", OWNERS] {
        let project = extending("commands.allow = ['touch']");
        project.cli("trust --pin");
        project.write(file, format!("commands.allow = ['true']\n{DENY_TOUCH}"));
        let mut client = project.start();
        assert_has(client.run("true").rejected(&[]).notes(), &["pinned"]);
        client.run("touch a").rejected(&[]);
        assert_has(project.cli("trust").stdout, &["+commands.allow = ['true']"]);
        eventually("it is allowed", || client.run("true")["exitCode"] == 0);
    }
}

#[test]
fn a_version_that_git_brings_waits_for_trust() {
    let project = extending("presets = ['git']").with_repository();
    project.on_host("git add -A; git commit -qm strict; git switch -qc loose; echo \"commands.allow = ['true']\" > conf/team.toml; git commit -qam loose; git switch -q main");
    let mut client = project.start();
    client.run("git switch loose").ok();
    client.await_log("shellfence trust");
    client.run("true").rejected(&[]);
}

#[test]
fn a_loop_and_other_faults_name_their_file_and_line() {
    for (text, parts) in [
        (
            "\nextends = ['../policy.toml']",
            ["team.toml:2", "makes a loop"],
        ),
        (
            "extends = ['absent.toml']",
            ["team.toml:1", "absent.toml: cannot be read"],
        ),
        (
            "workspace = '.'",
            ["team.toml:1", "cannot name the workspace"],
        ),
        ("\nprests = []", ["team.toml:2", "`presets`"]),
    ] {
        let project = extending("");
        project.write("conf/team.toml", text);
        assert_has(project.cli("check").stderr, &parts);
    }
}

#[test]
fn what_a_shared_denial_overrules_is_named_and_the_sandbox_cannot_be_switched_off_over_it() {
    let project = Project::new();
    project.write(
        "../home/.config/shellfence/policy.yaml",
        "commands: {unlisted: deny}\nsandbox: {hide: ['*.db']}",
    );
    project.write(
        "policy.toml",
        "commands.unlisted = 'allow'\nsandbox.hide = ['!a.db']",
    );
    assert_has(
        project.cli("check").stdout,
        &[
            "`commands.unlisted` is overruled",
            "\"!a.db\" cannot take back",
        ],
    );
    project.write("policy.toml", "sandbox.mode = 'off'");
    assert_has(project.cli("check").stderr, &["takes the sandbox"]);
}
