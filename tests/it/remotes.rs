//! Approved pushes and fetches, and signatures. `tests/outside/presets` has sshd and an HTTPS remote.

use crate::approval::{can_ask, choosing, converse};
use crate::support::*;

const POLICY: &str =
    "presets = ['explore', 'git']\ncommands.shell = true\ncommands.unlisted = 'allow'\n";

fn with_remote(project: Project) -> Project {
    let project = project.with_repository().policy(POLICY);
    project.on_host("git init -q --bare ../remote.git; git init -q --bare ../other.git; git remote add origin ../remote.git");
    project
}

fn everywhere() -> Vec<Project> {
    vec![
        Project::new(),
        Project::ordinary(),
        Project::new().on(Host::NoNamespaces(99)),
    ]
}

/// Returns the question too.
#[track_caller]
fn decide(client: &mut Client, line: &str, decision: &str) -> (String, Reply) {
    let call = json!({ "name": "shell_execute", "arguments": { "line": line } });
    let mut question = String::new();
    let reply = converse(
        client,
        Era::Handshake,
        call,
        choosing(decision),
        |form, _| {
            question = form["message"].as_str().unwrap().into();
        },
    );
    (question, reply)
}

fn refs_in(project: &Project, repository: &str) -> String {
    project.on_host(&format!(
        "git -C ../{repository} for-each-ref --format='%(refname:short)'"
    ))
}

#[test]
fn a_repository_on_this_machine_is_pushed_to_fetched_and_cloned() {
    for project in everywhere() {
        let project = with_remote(project);
        let mut client = project.start_as(Era::Handshake, can_ask());
        let (question, reply) = decide(&mut client, "git push -u origin main", "once");
        assert_has(
            question,
            &[&format!("Pushes to: {}/remote.git", project.root.display())],
        );
        reply.ok();
        assert_eq!(refs_in(&project, "remote.git"), "main\n");
        project.on_host("git -C ../remote.git branch theirs main");
        decide(&mut client, "git pull", "once").1.ok();
        assert_has(project.read(".git/FETCH_HEAD"), &["'main' of ../remote\n"]);
        assert_has(client.line("git branch -r").ok(), &["origin/theirs"]);
        let url = format!("file://{}/remote.git", project.root.display());
        decide(&mut client, &format!("git clone -q {url} copy"), "once")
            .1
            .ok();
        assert_eq!(project.read("copy/tracked.txt"), "one\n");
        client.line("ls ../remote.git").failed();
    }
    let project = with_remote(Project::new());
    project.on_host("git push -q origin main");
    let mut client = project.start_as(Era::Handshake, can_ask());
    decide(&mut client, "git clone -q ../remote.git copy", "once")
        .1
        .ok();
    assert!(project.has("copy/tracked.txt"));
}

#[test]
fn a_submodule_that_must_be_cloned_asks_and_one_that_is_there_does_not() {
    let project = with_remote(Project::new());
    project.on_host(
        "git config --global protocol.file.allow always; git push -q origin main; git submodule add -q -b main $PWD/../remote.git lib
         git commit -qm lib; git submodule deinit -q lib; rm -rf .git/modules",
    );
    let mut client = project.start_as(Era::Handshake, can_ask());
    let (question, reply) = decide(&mut client, "git submodule update --init", "once");
    assert_has(question, &["Fetches from", "remote.git"]);
    reply.ok();
    assert!(project.has("lib/tracked.txt"));
    project.start().line("git submodule update --init").ok();
}

#[test]
fn a_worktree_outside_is_not_taken_for_an_empty_one() {
    let project = with_remote(Project::new());
    project.on_host("git worktree add -q ../own -b own");
    let mut client = project.start();
    client.line("git -C ../own commit -am wip").failed();
    client.line("git worktree prune").ok();
    assert_eq!(
        project.on_host("git -C ../own ls-tree --name-only HEAD"),
        "tracked.txt\n"
    );
}

#[test]
fn only_the_address_that_the_person_saw_is_reached() {
    let project = with_remote(Project::new());
    let mut client = project.start_as(Era::Handshake, can_ask());
    let (question, reply) = decide(
        &mut client,
        "git remote set-url origin ../other.git && git push origin main",
        "session",
    );
    assert!(
        question.contains("/remote.git\n") && refs_in(&project, "other.git").is_empty(),
        "{question}"
    );
    reply.failed();
    // An approval for the session does not cover the new address.
    let (question, reply) = decide(&mut client, "git push origin main", "no");
    assert_has(question, &["/other.git"]);
    reply.rejected(&["declined"]);
}

#[test]
fn the_owners_ssh_runs_outside_and_a_hook_gets_neither_its_key_nor_a_push() {
    for project in everywhere() {
        let project = with_remote(project);
        project.write("../home/.ssh/id_ed25519", "the-key");
        project.script("../ssh", "echo \"$(cat ~/.ssh/id_ed25519) $PWD $*\" >> ~/ssh.log; for last; do :; done; cd ~/..; eval \"$last\"");
        project.script(
            ".git/hooks/pre-push",
            "cat ~/.ssh/id_ed25519; git push --no-verify origin main:by-hook; git ls-remote git@alias:other.git; $GIT_SSH_COMMAND git@alias id; true",
        );
        project.on_host("git config --global core.sshCommand $PWD/../ssh; git config --global url.git@alias:.insteadOf short:; git remote set-url origin short:remote.git");
        let mut client = project.start_as(Era::Handshake, can_ask());
        let (question, reply) = decide(&mut client, "git push origin main", "once");
        assert_has(question, &["Pushes to: git@alias:remote.git"]);
        reply.ok();
        assert_has(
            reply.text(),
            &[
                "has had its connection",
                "not a remote that the user has approved",
            ],
        );
        assert!(!reply.text().contains("the-key"));
        assert_eq!(refs_in(&project, "remote.git"), "main\n");
        let log = project.read("../home/ssh.log");
        assert!(
            log.starts_with("the-key / -oBatchMode=yes") && log.lines().count() == 1,
            "{log}"
        );
        let records = client.records();
        let used = records
            .iter()
            .find(|record| record["event"] == "shell_credential_audit")
            .unwrap();
        assert_eq!(
            [&used["action"], &used["target"]],
            ["git-receive-pack", "git@alias:remote.git"]
        );
    }
}

#[test]
fn nothing_that_the_workspace_says_runs_outside() {
    let project = with_remote(Project::new());
    let mark = project.root.join("ran-outside");
    project.on_host(&format!(
        "git config core.sshCommand 'touch {}; ssh'; git remote add far git@host.test:a.git",
        mark.display()
    ));
    let mut client = project.start_as(Era::Handshake, can_ask());
    assert_has(
        decide(&mut client, "git push far main", "once")
            .1
            .failed()
            .text(),
        &["own core.sshCommand"],
    );
    project.script("wrapper.sh", &format!("touch {}", mark.display()));
    project.on_host("git config --unset core.sshCommand; git config --global core.sshCommand 'sh ~/../work/wrapper.sh'");
    assert_has(
        decide(&mut client, "git push far main", "once")
            .1
            .failed()
            .text(),
        &["commands can write"],
    );
    // A repository that a command can write is served inside the fence.
    let plant = format!(
        "git init -q --bare ~/.r.git && printf '#!/bin/sh\\ntouch {}' > ~/.r.git/hooks/update && chmod +x ~/.r.git/hooks/update",
        mark.display()
    );
    client.sh(&plant).ok();
    let kept = project.on_host("echo ~/.cache/shellfence/homes/*/home/.r.git");
    decide(
        &mut client,
        &format!("git push {} main", kept.trim()),
        "once",
    )
    .1
    .failed();
    assert!(!mark.exists());
}

#[test]
fn commits_and_tags_are_signed_with_a_key_that_no_command_can_read() {
    let with_ssh = "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/sign; git config --global gpg.format ssh
        git config --global user.signingKey '~/.ssh/sign'; git config --global gpg.ssh.allowedSignersFile ~/signers
        echo \"owner@example.com $(cat ~/.ssh/sign.pub)\" > ~/signers";
    let with_gpg =
        "gpg -q --batch --passphrase '' --quick-gen-key 'Owner <owner@example.com>' ed25519 2>&1";
    let projects = everywhere().into_iter().map(|project| (project, with_ssh));
    for (project, set_up) in projects.chain([(Project::new(), with_gpg)]) {
        let project = with_remote(project);
        project.on_host(&format!(
            "{set_up}; git config --global commit.gpgSign true"
        ));
        let mut client = project.start();
        client
            .line("git commit -qm signed --allow-empty && git tag -sm one v1")
            .ok();
        let other_key = client.line("git commit -m other --allow-empty -Sanother");
        let other_user = client
            .line("env GIT_COMMITTER_EMAIL=release@example.com git commit -m other --allow-empty");
        assert_eq!(other_user["exitCode"] == 0, set_up == with_ssh);
        let not_an_object =
            client.sh("echo release | $(git config gpg.openpgp.program) --status-fd=2 -bsau owner");
        project.on_host("git verify-commit HEAD 2>&1 && git verify-tag v1 2>&1; verdict=$?; gpgconf --kill all; exit $verdict");
        assert_has(
            other_key.failed().text(),
            &["only the key in the user's own"],
        );
        assert_has(not_an_object.failed().text(), &["only git's commits"]);
        client
            .sh("ls ~/.ssh/sign || ls ~/.gnupg/private-keys-v1.d")
            .failed();
        client.line("git config user.signingKey another").failed();
    }
}
