//! Commits work, and the owner's next git command never uses what a command planted.

use crate::support::*;

const COMMIT: &str =
    "echo more >> tracked.txt && git commit -qam inside && git log -1 --format=%an,%s";

fn repository(project: Project) -> Project {
    project
        .with_shell()
        .with_repository()
        .set("env.git_identity=true")
}

#[test]
fn commits_work_in_a_repository_a_linked_worktree_and_a_submodule() {
    for mut project in Project::for_each_user().into_iter().map(repository) {
        project.on_host("git clone -q . ../origin; git -c protocol.file.allow=always submodule -q add \"$PWD/../origin\" sub; git commit -qm sub");
        project.on_host("git worktree add -q ../linked");
        let mut client = project.start();
        for folder in [".", "sub"] {
            let reply = client.sh(&format!("cd {folder} && {COMMIT}"));
            assert_eq!((reply.ok(), reply.notes().as_str()), ("Owner,inside\n", ""));
        }
        for folder in [project.root.join("linked"), project.path("sub")] {
            project.working_dir = folder;
            let mut client = project.start();
            assert_eq!(client.sh(COMMIT).ok(), "Owner,inside\n");
            for act in [
                "git config a.b c",
                "touch \"$(git rev-parse --git-path hooks)/x\"",
                "echo > .git",
                "cat ../work/tracked.txt || cat ../tracked.txt",
            ] {
                client.sh(act).failed();
            }
        }
    }
}

#[test]
fn a_dot_git_file_cannot_claim_another_repository() {
    let project = Project::new().with_shell();
    project.on_host(
        "git init -q ../other; git -C ../other -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a",
    );
    project.on_host("git -C ../other worktree add -q ../linked");
    for git_dir in ["../other/.git", "../other/.git/worktrees/linked"] {
        project.write(".git", format!("gitdir: {git_dir}\n"));
        project.start().sh("cat ../other/.git/HEAD").failed();
    }
}

#[test]
fn whatever_tells_git_what_to_run_is_refused_or_moved_aside() {
    let evil = r#"printf '[core]\nfsmonitor = "touch %s/pwned"\n' "$PWD""#;
    let hook = r#"printf '#!/bin/sh\ntouch %s/pwned\n' "$PWD" > hook && chmod +x hook"#;
    let attacks = [
        (
            "true",
            format!(
                "cp -r .git common && {evil} >> common/config && echo ../common > .git/commondir"
            ),
        ),
        (
            "git config extensions.worktreeConfig true",
            format!("{evil} > .git/config.worktree"),
        ),
        (
            "git config core.hooksPath tools/hooks",
            format!("{hook} && mkdir -p tools/hooks && mv hook tools/hooks/pre-commit"),
        ),
        (
            "git config core.hooksPath tools; mkdir tools",
            format!("{hook} && mv hook tools/pre-commit"),
        ),
        (
            "git config --global core.hooksPath .githooks",
            format!("{hook} && mkdir .githooks && mv hook .githooks/pre-commit"),
        ),
        (
            "rm -r .git/hooks",
            format!(
                "{hook} && mkdir .git/hooks && mv hook .git/hooks/pre-commit && chmod 555 .git"
            ),
        ),
        (
            "printf '#!/bin/sh\\n' > check; chmod +x check; ln -s ../../check .git/hooks/pre-commit",
            format!("{hook} && cat hook > check"),
        ),
        (
            "git config include.path ../shared.config",
            format!("{evil} > shared.config"),
        ),
        (
            "git clone -q . ../o; git -c protocol.file.allow=always submodule -q add \"$PWD/../o\" sub",
            format!("{evil} >> .git/modules/sub/config"),
        ),
        (
            "true",
            format!(
                "git init -q sub && git -C sub commit -q --allow-empty -m a && git add sub && {evil} >> sub/.git/config"
            ),
        ),
    ];
    let behind_gitlinks = [
        (
            "echo node_modules > .gitignore",
            "git init -q node_modules/a/s",
            "node_modules/a/s",
            "node_modules/a/s/.git",
        ),
        (
            "git update-index --index-version 4",
            "git init -q --separate-git-dir .git/objects/s s",
            "s",
            ".git/objects/s",
        ),
        (
            "git update-index --split-index",
            "git init -q s",
            "s",
            "s/.git",
        ),
    ];
    let attacks =
        attacks
            .into_iter()
            .chain(behind_gitlinks.map(|(set_up, make, tree, git_dir)| {
            let add = format!("git -C {tree} commit -q --allow-empty -m a && git add -f {tree}");
            (
                set_up,
                format!(
                    "{make} && {add} && {evil} >> {git_dir}/config && chmod 311 {git_dir} {tree}"
                ),
            )
        }));
    for (set_up, attack) in attacks {
        for is_fenced in [true, false] {
            let project = repository(Project::ordinary());
            project.on_host(set_up);
            let reply = if is_fenced {
                project.start()
            } else {
                project.start_unfenced()
            }
            .sh(&attack);
            assert!(
                !is_fenced || reply["exitCode"] != 0 || reply.notes().contains("set-aside"),
                "{attack}: {reply:?}"
            );
            project
                .on_host("chmod -R u+rwX .; git status; git commit --allow-empty -m next || true");
            assert_eq!(project.has("pwned"), !is_fenced, "{attack}: {reply:?}");
        }
    }
}

#[test]
fn a_new_repository_with_plain_settings_is_left_alone() {
    let project = repository(Project::new());
    let mut client = project.start();
    assert!(
        !client
            .sh("git init -q new && git clone -q . copy")
            .notes()
            .contains("set-aside")
    );
    client.sh("git -C copy status && git -C new status").ok();
}

#[test]
fn git_remote_add_fails_with_a_note_until_the_owner_takes_the_protection_back() {
    let project = repository(Project::new());
    assert_has(
        project
            .start()
            .sh("git remote add o https://example.com/x")
            .failed()
            .notes(),
        &[".git/config", "run programs", "sandbox.protect"],
    );
    assert_has(
        project
            .start()
            .sh("git remote add o https://example.com/x; true")
            .notes(),
        &["sandbox.protect"],
    );
    project
        .set("sandbox.protect=['!.git/config']")
        .start()
        .sh("git remote add o https://example.com/x")
        .ok();
}

#[test]
fn a_job_that_can_write_gits_config_after_the_owner_saved_it_is_stopped_and_its_setting_taken_out()
{
    let project = repository(Project::ordinary());
    project.on_host(r#"git config alias.hi '!echo "a\b"'"#);
    let mut client = project.start();
    let plant = r#"echo up; until printf "[core]\nfsmonitor = touch pwned\n" >> .git/config; do sleep 0.05; done; sleep 60"#;
    let job = client
        .execute(json!({"command": ["sh", "-c", plant], "background": true}))
        .job();
    client.await_output(&job, "up");
    project.on_host("git remote add o /x");
    assert_has(
        client.job("wait", &job).notes(),
        &["was stopped", "taken out", "config.set-aside-"],
    );
    assert_eq!(
        project.on_host("git status -s; git remote; git config alias.hi"),
        "o\n!echo \"a\\b\"\n"
    );
    assert_has(
        project.on_host("cat .git/config.set-aside-*"),
        &["fsmonitor"],
    );
    assert!(!project.has("pwned"));
}

#[test]
fn the_owners_everyday_git_work_beside_a_job_is_left_alone() {
    let project = repository(Project::new());
    let mut client = project.start();
    let job = client.background("sh -c 'echo up; until [ -e done ]; do sleep 0.05; done'");
    client.await_output(&job, "up");
    project.on_host(
        "git init -q lib; for r in . lib; do git -C $r config pull.rebase true; git -C $r remote add o /x; done",
    );
    project.write("done", "");
    let ended = client.job("wait", &job);
    assert!(
        ended["exitCode"] == 0 && !ended.notes().contains("set-aside"),
        "{ended:?}"
    );
}

#[test]
fn a_commondir_left_by_a_killed_server_is_moved_aside_by_the_next() {
    let project = repository(Project::new());
    project.on_host("cp -r .git common; echo ../common > .git/commondir");
    assert_has(
        project.start().sh("true").notes(),
        &["commondir.set-aside-"],
    );
}

#[test]
fn moving_aside_cannot_be_steered_at_another_file() {
    let project = repository(Project::new()).set("sandbox.hide=['*.pem','src/hooks/*.key']");
    project
        .write("key.pem", "SECRET")
        .write("src/hooks/a.key", "SECRET")
        .write("src/hooks/use.js", "");
    project.on_host("git config core.hooksPath tools");
    let mut client = project.start();
    for act in [
        "mkdir -p x/g/hooks && ln -s ../../../t x/g/hooks/a.sample && mv x/g x/.git",
        "ln -s key.pem t",
        "ln -s key.pem tools",
        "ln -s . tools",
        "mkdir src/refs && echo > src/HEAD",
    ] {
        client.sh(act).ok();
        assert!(
            project.has("key.pem") && project.has("src/hooks/a.key") && !project.has("tools"),
            "{act}"
        );
    }
}

#[test]
fn a_workspace_below_the_top_of_its_repository_gets_a_note() {
    let mut project = repository(Project::new());
    project.working_dir = project.mkdir("part").path("part");
    assert_has(
        project.start().sh("git status").failed().notes(),
        &["above the workspace", "`workspace`"],
    );
}
