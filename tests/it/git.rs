//! Commits work, and the owner's next git command never uses what a command planted.

use crate::fence::assert_fenced;
use crate::supervisor::{supervised_hosts, tree};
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
                "git config core.pager evil",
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
fn whatever_tells_git_what_to_run_is_refused() {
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
            "git config core.hooksPath ':(optional)gh'",
            format!("{hook} && mkdir gh && mv hook gh/pre-commit && git config core.hooksPath gh"),
        ),
        (
            "true",
            "git config core.fsmonitor \"touch $PWD/pwned\"".into(),
        ),
        (
            "true",
            format!(
                "cp -r .git copy && {evil} >> copy/config && git init -q s && git -C s commit -q --allow-empty -m a && git add s && rm -rf s/.git && mv copy s/.git"
            ),
        ),
        (
            "true",
            format!(
                "git init -q s && git -C s commit -q --allow-empty -m a && git add s && cp s/.git/config c && exec 3>> c && mv c s/.git/config && {evil} >&3"
            ),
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
            assert!(!is_fenced || reply["exitCode"] != 0, "{attack}: {reply:?}");
            project
                .on_host("chmod -R u+rwX .; git status; git commit --allow-empty -m next || true");
            assert_eq!(project.has("pwned"), !is_fenced, "{attack}: {reply:?}");
        }
    }
}

#[test]
fn everyday_work_with_repositories_and_harmless_settings_goes_through() {
    for project in supervised_hosts().into_iter().map(repository) {
        let mut client = project.start();
        for script in [
            "git init -q new && git clone -q . copy && git clone -q --bare . bare.git",
            "cp -a copy again && cmp copy/.git/config again/.git/config && mv again moved",
            "git remote add o $PWD/copy && git branch -m trunk && git config pull.rebase true",
            "git -C copy branch hooks/config && git fetch -q o && git remote set-head o main && git branch config",
            "git worktree add -q .worktrees/x && git -C .worktrees/x status",
            "git -c protocol.file.allow=always submodule -q add $PWD/copy sub && git commit -qm sub",
            "GIT_SEQUENCE_EDITOR='sed -i s/^pick/drop/' git rebase -qi HEAD~ 2> /dev/null && git gc -q",
            "git worktree remove .worktrees/x && rm -rf new copy moved bare.git",
        ] {
            let reply = client.sh(script);
            assert!(
                reply["exitCode"] == 0 && reply.notes().is_empty(),
                "{script}: {reply:?}"
            );
        }
        assert_eq!(
            project.on_host("git remote; git log --format=%s"),
            "o\nfirst\n"
        );
    }
}

#[test]
fn only_git_changes_the_workspaces_repository() {
    for project in supervised_hosts().into_iter().map(repository) {
        let project = project.env("ALLOW_COMMANDS", "git");
        project.write(".git/index.lock", "");
        let mut client = project.start();
        let redirected = client.line("git log > .git/HEAD");
        assert_has(redirected.failed().notes(), &["Only git"]);
        client.sh("rm .git/index.lock").ok();
        let scripts = [
            "cp /bin/sh git && ./git -c 'echo > .git/description'",
            "mv .git/refs/heads/main .",
            "python3 -c \"import shutil; shutil.rmtree('.git')\"",
        ];
        assert_fenced(&project, &scripts, || drop(project.on_host("git fsck")));
    }
    let project = repository(Project::new()).set("sandbox.protect=['!.git']");
    project.start().sh("echo > .git/description").ok();
}

#[test]
fn a_setting_that_runs_a_program_fails_with_a_note_until_the_owner_takes_the_protection_back() {
    let project = repository(Project::new());
    let script = "git config alias.x '!sh'";
    assert_has(
        project.start().sh(script).failed().notes(),
        &[".git/config", "run programs", "sandbox.protect"],
    );
    project
        .set("sandbox.protect=['!.git/config']")
        .start()
        .sh(script)
        .ok();
}

#[test]
fn a_folder_with_a_program_in_its_config_cannot_become_a_repository() {
    let project = Project::new().with_shell();
    project
        .write("src/config", "[core]\nfsmonitor = evil\n")
        .mkdir("src/refs")
        .write("head", "");
    let bind = "python3 -c \"from socket import *; socket(AF_UNIX).bind('src/HEAD')\"";
    let scripts = [
        "mkdir -p bare && echo > bare/HEAD && echo > bare/config && cat src/config >> bare/config",
        "mkdir -p a/.git/m && cp head a/.git/m/config && cat src/config >> a/.git/m/config",
        "mkdir -p b/.git/refs/m b/c && cp src/config b/.git/refs/m && echo gitdir: ../.git/refs/m > t && mv t b/c/.git",
        "mkdir -p g/.git/worktrees/.git h && echo ../.. > g/.git/worktrees/.git/commondir && mv g/.git/worktrees h/w",
        "cp head src/HEAD && rm src/HEAD",
        "mv head src/HEAD && mv src/HEAD head",
        &format!("{bind}; mv head src/HEAD"),
    ];
    assert_fenced(&project, &scripts, || {
        drop(project.on_host("rm -f src/HEAD"))
    });
}

#[test]
fn a_paused_rebase_gains_no_exec_line() {
    let project = repository(Project::new());
    project.on_host("git commit -q --allow-empty -m b; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~");
    let scripts = [
        "echo 'exec true' >> .git/rebase-merge/git-rebase-todo",
        "GIT_SEQUENCE_EDITOR=\"sed -i '1iexec true'\" git rebase --edit-todo",
        "git -c alias.x='!cd .git && mv rebase-merge r && echo exec true >> r/git-rebase-todo && ln -s r rebase-merge' x",
    ];
    assert_fenced(&project, &scripts, || {
        project
            .on_host("! grep -r 'exec true' .git/r*/git-rebase-todo; mv .git/r .git/rebase-merge");
    });
}

#[test]
fn a_nested_repository_with_the_owners_hooks_can_be_moved_and_removed_and_comes_back() {
    let project = repository(Project::ordinary());
    project.on_host("git clone -q . lib; git -C lib config alias.x '!sh'");
    project.script("lib/.git/hooks/pre-commit", "true");
    let first = tree(&project);
    project.start().sh("mv lib old && rm -rf old").ok();
    assert_eq!(project.cli("undo").code, 0);
    assert_eq!(tree(&project), first);
}

#[test]
fn the_owners_work_beside_a_job_is_left_alone_and_stays_out_of_its_reach() {
    for project in supervised_hosts().into_iter().map(repository) {
        let mut client = project.start();
        let script = "echo up; until [ -e done ]; do sleep 0.02; done; \
                      echo >> .git/config || echo >> lib/.git/hooks/pre-push || echo > .husky/new || echo refused";
        let job = client.background(&format!("sh -c '{script}'"));
        client.await_output(&job, "up");
        project.on_host("git clone -q . lib; git config alias.x '!sh'; git config core.hooksPath .husky; mkdir .husky");
        project.script("lib/.git/hooks/pre-push", "true");
        let owners = tree(project.write("done", ""));
        assert_eq!(client.job("wait", &job).ok(), "up\nrefused\n");
        assert_eq!(tree(&project), owners);
    }
}

#[test]
fn without_a_supervisor_a_job_is_stopped_when_gits_config_gains_a_program_and_nothing_is_touched() {
    let project = repository(Project::ordinary()).without_supervisor();
    let mut client = project.start();
    let job = client.background("sh -c 'echo up; sleep 600'");
    client.await_output(&job, "up");
    project.on_host("git config alias.x '!sh'");
    assert_has(
        client.job("wait", &job).notes(),
        &["was stopped", ".git/config", "must check"],
    );
    assert_eq!(project.on_host("git config alias.x"), "!sh\n");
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
