//! Where trust records lie. A client may start the server without the variables of the owner's
//! shell.

use std::process::Command;

use crate::support::*;

const ACCEPTED: &str = "commands.allow = ['true']";
const WIDER: &str = "commands.allow = ['true', 'id']";

/// `state` is the value of XDG_STATE_HOME, as a folder beside the workspace.
fn command(project: &Project, line: &str, state: Option<&str>) -> Command {
    let mut command = project.command(&words(line));
    if let Some(folder) = state {
        command.env("XDG_STATE_HOME", project.root.join(folder));
    }
    command
}

#[track_caller]
fn cli(project: &Project, line: &str, state: Option<&str>) {
    let output = command(project, line, state).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn start(project: &Project, state: Option<&str>) -> Client {
    Client::start(command(project, "", state), Era::Handshake, json!({}))
}

#[track_caller]
fn assert_pin_holds(project: &Project, state: Option<&str>) {
    project.write("policy.toml", WIDER);
    let mut client = start(project, state);
    client.run("true").ok();
    client.run("id").rejected(&["since it was pinned"]);
}

#[test]
fn a_pin_holds_whichever_side_has_xdg_state_home() {
    for owners in [Some("state"), None] {
        for servers in [None, Some("state"), Some("other")] {
            let found = Project::new();
            found.write("policy.toml", ACCEPTED);
            for project in [Project::new().policy(ACCEPTED), found] {
                cli(&project, "trust --pin", owners);
                assert_pin_holds(&project, servers);
            }
        }
    }
}

#[test]
fn a_pin_beats_an_older_record_that_only_the_server_knows_of() {
    let project = Project::new().policy(ACCEPTED);
    cli(&project, "trust", Some("state"));
    cli(&project, "trust --pin", None);
    assert_pin_holds(&project, Some("state"));
}

#[test]
fn a_record_is_written_to_both_folders_and_one_under_xdg_state_home_alone_still_counts() {
    let project = Project::new().policy(ACCEPTED);
    cli(&project, "trust --pin", Some("state"));
    let at_home = project.on_host("cat ~/.local/state/shellfence/trust/*.json");
    assert_eq!(
        project.on_host("cat ../state/shellfence/trust/*.json"),
        at_home
    );
    std::fs::remove_dir_all(project.state()).unwrap();
    assert_pin_holds(&project, Some("state"));
}

#[test]
fn a_later_trust_or_revoke_reaches_a_running_server_whichever_side_has_the_variable() {
    for (owners, servers) in [(Some("state"), None), (None, Some("state"))] {
        let project = Project::new();
        project.write("policy.toml", ACCEPTED);
        cli(&project, "trust --pin", Some("state"));
        project.write("policy.toml", WIDER);
        let mut client = start(&project, servers);
        client.run("id").rejected(&["since it was pinned"]);
        cli(&project, "trust", owners);
        eventually("the grant counts", || client.run("id")["exitCode"] == 0);
        cli(&project, "trust --revoke", owners);
        eventually("the file no longer counts", || {
            client.run("true")["outcome"] == "rejected"
        });
    }
}

#[test]
fn both_folders_are_hidden_from_commands() {
    let policy = "commands.allow_code = ['sh']\nsandbox.write = ['../state', '~/.local']";
    let project = Project::new().policy(policy);
    let state = project.root.join("state");
    let project = project.env("XDG_STATE_HOME", state);
    assert_eq!(project.cli("trust --pin").code, 0);
    for folder in ["../state", "../home/.local/state"] {
        project.write(format!("{folder}/beside"), "text");
        assert_eq!(
            project.start().sh(&format!("cat {folder}/beside")).ok(),
            "text"
        );
        let read = format!("cat {folder}/shellfence/trust/*.json");
        let write = format!("touch {folder}/shellfence/trust/forged");
        crate::fence::assert_fenced(&project, &[&read, &write], || {});
    }
}

#[test]
fn a_pin_made_with_the_variable_can_be_lifted_without_it() {
    let project = Project::new().policy(ACCEPTED);
    cli(&project, "trust --pin", Some("state"));
    cli(&project, "trust --revoke", None);
    project.write("policy.toml", WIDER);
    start(&project, Some("state")).run("id").ok();
}
