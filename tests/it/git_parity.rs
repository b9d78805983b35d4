//! Git inside gives what git outside gives.

use proptest::prelude::*;
use proptest::strategy::ValueTree;

use crate::supervisor::supervised_hosts;
use crate::support::*;

const COMMIT_ALL: &str = "git add -A && git commit -qm";

/// The folder of the git to test, where that is not the system's.
fn with_chosen_git(project: Project) -> Project {
    let Some(folder) = std::env::var_os("TEST_GIT_FOLDER") else {
        return project;
    };
    let path = format!("{}:/usr/bin:/bin", folder.display());
    let project = project.env("PATH", path).set("env.toolchains=['git']");
    project.set(&format!("env.extra_path=['{}']", folder.display()))
}

fn repositories() -> impl Iterator<Item = Project> {
    supervised_hosts().into_iter().map(repository)
}

fn repository(project: Project) -> Project {
    with_chosen_git(project)
        .with_repository()
        .set("env.git_identity=true")
}

/// `side` changes one protected file twice, adds one and removes one.
fn with_protected_branches(project: &Project) {
    project.on_host(&format!(
        "mkdir .vscode .husky; echo main > .vscode/settings.json; echo main > .mcp.json; {COMMIT_ALL} base
        git switch -qc side; echo one > .vscode/settings.json; {COMMIT_ALL} one
        echo side > .vscode/settings.json; rm .mcp.json; echo true > .husky/pre-push; chmod +x .husky/*
        mkdir -p .claude/deep; ln -s ../../tracked.txt .claude/deep/link; {COMMIT_ALL} two
        git switch -q main; echo more > other.txt; {COMMIT_ALL} other"
    ));
}

#[test]
fn git_switches_merges_rebases_and_stashes_across_the_owners_protected_files() {
    for project in repositories() {
        with_protected_branches(&project);
        let mut client = project.start();
        for (script, shown) in [
            (
                "git switch -q side && test -x .husky/pre-push && test ! -e .mcp.json",
                "side\n",
            ),
            (
                "git rebase -q main && cmp .claude/deep/link tracked.txt",
                "side\n",
            ),
            ("git checkout -q HEAD~", "one\n"),
            ("git switch -q main && test ! -e .claude", "main\n"),
            (
                "git merge -q --no-commit --no-ff side 2>&1 > /dev/null | grep -q well && git merge --abort",
                "main\n",
            ),
            ("git merge -q side", "side\n"),
        ] {
            let reply = client.sh(&format!(
                "{script} && git status --short && cat .vscode/settings.json"
            ));
            assert_eq!((reply.ok(), &*reply.notes()), (shown, ""), "{script}");
            assert_eq!(project.on_host("git status --short"), "");
        }
        project.write(".vscode/settings.json", "edited");
        client.sh("git stash -q && git stash pop -q").ok();
        assert_eq!(project.read(".vscode/settings.json"), "edited");
    }
}

#[test]
fn a_version_that_a_command_committed_never_stands_at_a_protected_name() {
    let plant = |source: &str| {
        format!(
            "export GIT_INDEX_FILE=$PWD/.git/other; git read-tree HEAD
            git update-index --add --cacheinfo 100644,$({source}),.vscode/settings.json
            git update-index --add --cacheinfo 100644,$({source}),.zed/tasks.json
            git branch -f evil $(git commit-tree -p HEAD -m evil $(git write-tree))"
        )
    };
    for project in repositories() {
        with_protected_branches(&project);
        for source in [
            "echo evil | git hash-object -w --stdin",
            "git rev-parse HEAD:other.txt",
        ] {
            project.start().sh(&plant(source)).ok();
            // Neither a new server nor the owner's own work makes it the owner's.
            project.on_host("git commit -q --allow-empty -m later; git gc -q");
            let mut client = project.start();
            for script in [
                "git switch evil",
                "git checkout evil -- .vscode",
                "git merge evil",
                "git reset --hard evil",
                "git cherry-pick evil",
            ] {
                assert_has(
                    client.sh(script).failed().notes(),
                    &["is protected", "user's own commits"],
                );
                assert_eq!(project.read(".vscode/settings.json"), "main\n", "{script}");
                assert!(!project.has(".zed"));
                project.cli("undo");
                assert_eq!(
                    project.on_host("git status --short --branch"),
                    "## main\n",
                    "{script}"
                );
            }
        }
    }
}

#[test]
fn neither_a_second_name_for_a_ref_nor_the_owners_next_commit_adopts_a_commands_version() {
    let project = repository(Project::ordinary().with_shell());
    with_protected_branches(&project);
    let mut client = project.start();
    for way in [
        "ln x .git/refs/heads/h",
        "ln x y && mv y .git/refs/heads/h",
        "ln .git/refs/heads/side z",
    ] {
        client
            .sh(&format!(
                "git rev-parse HEAD > x; git -c alias.l='!{way}' l"
            ))
            .failed();
    }
    let plant =
        "git update-index --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.mcp.json";
    client.sh(&format!("{plant} && git commit -qm evil")).ok();
    project.on_host("echo more >> other.txt; git commit -qm later other.txt");
    client.sh("git checkout -- .mcp.json").failed();
    assert_eq!(project.read(".mcp.json"), "main\n");
}

#[test]
fn a_commands_own_project_and_a_worktree_can_go_and_come_with_their_editor_settings() {
    for project in repositories() {
        with_protected_branches(&project);
        project.on_host("git worktree add -q .worktrees/x side; printf '.worktrees\\nleft\\n' > .git/info/exclude");
        project
            .write(".vscode/settings.json", "stashed")
            .on_host("git stash -q");
        let mut client = project.start();
        for script in [
            "git switch -qc app && mkdir -p app/.vscode && echo a > app/.vscode/a.json && touch app/left",
            "mv app web && git add -f web/.vscode && git commit -qm web",
            "git switch -q main && test ! -e web/.vscode",
            "git switch -q app && test -e web/.vscode/a.json",
            "rm -r web && git worktree remove .worktrees/x && test ! -e .worktrees/x",
            "git stash pop -q && grep -q stashed .vscode/settings.json",
        ] {
            let reply = client.sh(script);
            assert_eq!((reply.ok(), &*reply.notes()), ("", ""), "{script}");
        }
    }
}

#[test]
fn conditional_ignore_files_linked_hooks_and_a_repositorys_own_filters_hold_too() {
    for project in repositories() {
        project
            .write(".env", "")
            .write("../home/ignores", "*.private\n")
            .write("../home/work.config", "[core]\nexcludesFile = ~/ignores\n")
            .write("../home/rules", "s/a/b/\n")
            .script("../home/refuse", "echo refused; exit 1");
        project.on_host(
            "git remote add o https://a.example/r; ln -s ~/refuse .git/hooks/pre-commit
            git config filter.r.clean \"sed -f $HOME/rules\"; echo '*.u filter=r' > .git/info/attributes",
        );
        project.write("a.private", "");
        let mut client = project.start();
        for condition in [
            "onbranch:main",
            "hasconfig:remote.*.url:https://a.example/**",
        ] {
            project.write(
                "../home/.gitconfig",
                format!("[includeIf \"{condition}\"]\npath = work.config\n"),
            );
            assert_eq!(client.sh("git status --short").ok(), "", "{condition}");
        }
        let commit = "git -c user.name=a -c user.email=a@example.com commit --allow-empty -m a";
        assert_has(client.sh(commit).failed().text(), &["refused"]);
        client.sh("echo a > a.u; git add a.u").failed();
    }
}

#[test]
fn what_an_approved_fetch_brings_is_the_owners_and_what_a_plain_one_brings_is_not() {
    let project = repository(Project::ordinary().with_shell()).set("presets=['git']");
    project.on_host("git clone -q . far; echo far > .git/info/exclude; git remote add o far; cd far; git switch -qc new");
    let publish = |text: &str| {
        project.on_host(&format!(
            "cd far; echo {text} > .mcp.json; {COMMIT_ALL} {text}"
        ))
    };
    let mut client = project.start_as(Era::Handshake, json!({ "elicitation": {} }));
    publish("plain");
    client.sh("git fetch -q o && git merge o/new").failed();
    publish("approved");
    let call = client.begin_call("shell_execute", json!({ "line": "git pull -q o new" }));
    let question = client.next_where(|message| message["method"] == "elicitation/create");
    let answer = json!({ "action": "accept", "content": { "decision": "once" } });
    client.send(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": answer }));
    client.reply(call).ok();
    assert_eq!(project.read(".mcp.json"), "approved\n");
}

#[test]
fn a_policy_that_git_puts_in_place_keeps_its_new_grants_waiting() {
    let project = repository(Project::new()).policy("commands.allow = ['git', 'id']");
    project.on_host(&format!(
        "{COMMIT_ALL} loose; echo \"commands.allow = ['git']\" > policy.toml; {COMMIT_ALL} tight"
    ));
    let mut client = project.start();
    client.run("git checkout -q HEAD~").ok();
    assert_has(project.read("policy.toml"), &["'id'"]);
    client.await_log("new grants wait");
    client.run("id").rejected(&["shellfence trust"]);
    project.start().run("id").rejected(&["shellfence trust"]);
}

#[test]
fn untracked_files_that_are_hidden_or_protected_are_ignored_and_left_alone() {
    for project in repositories() {
        let names = [
            ".env",
            "a b/[x]/id_rsa",
            "policy.yml~",
            ".vscode/new.json",
            "lib/.npmrc",
        ];
        project.on_host("git init -q lib; echo lib > .git/info/exclude");
        for name in names {
            project.write(name, "token=hunter2");
        }
        let project = project.set("sandbox.protect=['policy.yml~']");
        let mut client = project.start();
        let script = "touch new; git stash -qu; touch new; git clean -qfd; git add -A; git status --short; git -C lib status --short";
        let reply = client.sh(&format!("set -e; {script}"));
        assert_eq!((reply.ok(), &*reply.notes()), ("", ""));
        assert!(
            names
                .iter()
                .all(|name| project.read(name) == "token=hunter2")
                && !project.has("new")
        );
    }
}

#[test]
fn the_owners_settings_apply_at_their_own_level_and_their_credentials_do_not_show() {
    for project in repositories() {
        project
            .script("../home/bin/shout", "tr a-z A-Z")
            .script("../home/hooks/commit-msg", "echo hooked >> \"$1\"")
            .write("../home/ignores", "*.private\n")
            .write("../home/.config/git/attributes", "*.loud filter=shout\n")
            .write(
                "../home/work.config",
                "[user]\nemail = work@example.com\n[github]\ntoken = hunter2\n",
            )
            .write("../home/.git-credentials", "https://me:hunter2@a.example");
        project.on_host(
            "git config --global core.excludesFile '~/ignores'; git config --global core.hooksPath '~/hooks'
            git config --global filter.shout.clean '~/bin/shout'; git config --global core.autocrlf input
            git config --global \"includeIf.gitdir:$PWD/job/.path\" work.config
            git config --global http.extraHeader 'Authorization: hunter2'
            git config --global url.https://me:hunter2@a.example/.insteadOf a:
            git init -q job; git init -q own; git -C own config user.email own@example.com; echo 'job\nown' > .git/info/exclude",
        );
        project
            .write("a.private", "")
            .write("a.loud", "quiet\n")
            .write("dos", "a\r\n")
            .write(".env", "");
        let mut client = project.start();
        let script = format!(
            "{COMMIT_ALL} a 2> /dev/null; git ls-files; git show HEAD:a.loud HEAD:dos; git log -1 --format=%B"
        );
        assert_eq!(
            client.sh(&script).ok(),
            "a.loud\ndos\ntracked.txt\nQUIET\na\na\nhooked\n\n"
        );
        let authors = "for at in . job own; do git -C $at config user.email; done";
        assert_eq!(
            client.sh(authors).ok(),
            "owner@example.com\nwork@example.com\nown@example.com\n"
        );
        project.on_host("git config --global user.email new@example.com");
        assert_eq!(
            client.sh("git config --global user.email").ok(),
            "new@example.com\n"
        );
        let all = client
            .sh("git -C job config --list; cat ~/.gitconfig ~/work.config ~/.git-credentials; env");
        assert!(
            all.text().contains("a.example") && !all.text().contains("hunter2"),
            "{all:?}"
        );
    }
}

#[test]
fn a_setting_that_cannot_be_honoured_fails_the_command_with_a_note() {
    let project = repository(Project::ordinary().with_shell());
    project
        .write("../home/.key", "k")
        .write(".gitattributes", "*.enc filter=seal\n")
        .write("a.enc", "plain");
    project.on_host("git config --global commit.gpgSign true; git config --global filter.seal.clean 'cat ~/.key'");
    let mut client = project.start();
    assert_has(
        client.sh("git commit --allow-empty -m a").failed().notes(),
        &["signature"],
    );
    assert_has(
        client.sh("git add a.enc").failed().notes(),
        &["git filters", "sandbox.read"],
    );
}

#[test]
fn git_that_is_allowed_by_name_gets_the_settings_and_a_note_in_place_of_the_identity() {
    let project = Project::allowing("git").with_repository();
    project
        .write("../home/.config/git/ignore", "*.private\n")
        .write("a.private", "");
    let mut client = project.start();
    assert_eq!(client.run("git status --short").ok(), "");
    assert_has(
        client.run("git commit --allow-empty -m a").failed().notes(),
        &["env.git_identity"],
    );
}

#[test]
fn a_worktree_outside_survives_pruning_and_gc_leaves_no_lock() {
    for project in repositories() {
        project.on_host("git worktree add -q ../linked; git config gc.auto 1");
        let mut client = project.start();
        let reply = client
            .sh("git worktree prune && git gc -q --prune=now && git commit -q --allow-empty -m a");
        assert_eq!((reply.ok(), &*reply.notes()), ("", ""));
        assert_eq!(
            project.on_host("git -C ../linked status --short; find .git -name '*.lock'"),
            ""
        );
        client.sh("cat ../linked/tracked.txt").failed();
    }
}

#[test]
fn a_separate_git_folder_and_borrowed_objects_work_and_no_command_can_borrow_more() {
    for mut project in repositories() {
        project.on_host("git clone -q --separate-git-dir ../apart.git . ../apart; git clone -q --shared . ../shared");
        for name in ["apart", "shared"] {
            project.working_dir = project.root.join(name);
            let mut client = project.start();
            let reply =
                client.sh("echo more >> tracked.txt && git commit -qam a && git log --format=%s");
            assert_eq!(reply.ok(), "a\nfirst\n");
            client.sh("git -c alias.x='!echo /a >> $(git rev-parse --git-path objects/info/alternates)' x").failed();
        }
    }
}

#[test]
fn what_discards_work_asks_only_where_it_could_not_be_undone() {
    let discarding = [
        "checkout '*'",
        "restore --progress a",
        "-P restore a",
        "clean -di",
        "branch -M side",
        "reset --hard",
        "stash drop",
        "rebase --abort",
        "apply -R a",
    ];
    let harmless = [
        "status",
        "switch main",
        "checkout -b a",
        "restore --staged a",
        "clean -n",
        "branch -a",
        "stash",
        "stash list",
        "remote -v",
        "reset HEAD~",
    ];
    let with = |setting: &str| Project::new().set("presets=['git']").set(setting);
    let with_undo = with("undo.keep='1d'");
    for without_undo in [
        "undo.size=0",
        "sandbox.supervisor=false",
        "sandbox.mode='off'",
    ]
    .map(with)
    {
        for (lines, verdict) in [(&discarding[..], "ask"), (&harmless[..], "allow")] {
            for line in lines.iter().map(|line| format!("git {line}")) {
                assert_eq!(
                    (&*without_undo.verdict(&line), &*with_undo.verdict(&line)),
                    (verdict, "allow"),
                    "{line}"
                );
            }
        }
    }
}

/// Everyday commands. None needs a protected file that is in no commit of the owner's.
const STEPS: [&str; 34] = [
    "git switch main",
    "git switch side",
    "git checkout -b new$N",
    "git checkout --detach side~",
    "git checkout -b t$N origin/main",
    "git branch -m moved$N && git branch -m $(git reflog -1 --format=%gs | sed 's,.*heads/\\(.*\\) to.*,\\1,')",
    "git merge --no-edit side || git merge --abort",
    "git merge --no-edit main || git merge --abort",
    "git rebase main || git rebase --abort",
    "git rebase side || git rebase --abort",
    "git reset --hard",
    "git reset --hard main~",
    "git reset --hard origin/side",
    "git stash",
    "git stash -u",
    "git stash pop || git reset --hard",
    "git clean -fd",
    "echo $N >> tracked.txt",
    "echo $N > new$N.txt",
    "echo $N >> big.bin",
    "echo X$N=1 >> .env.development",
    "echo $N > a.ignored",
    "git add -A",
    "git add -A && git commit -m $N",
    "git commit -am $N",
    "git commit --amend -m again$N",
    "git restore .",
    "git rm -f other.txt",
    "git mv tracked.txt t$N.txt",
    "git tag v$N && git remote add r$N https://example.com/$N && git config pull.rebase true",
    "git worktree add .worktrees/w$N side~ && git -C .worktrees/w$N status",
    "git submodule update && git -C sub commit --allow-empty -m $N",
    "git gc",
    "git format-patch -1 --stdout | git apply --check -R",
];
const SET_UP: &str = "git lfs install --skip-repo; git lfs track '*.bin'; chmod 644 .gitattributes; echo big > big.bin
    git config --global core.excludesFile '~/ignores'; git config --global protocol.file.allow always
    printf '*.ignored\\n.worktrees\\n' > ~/ignores; echo .env > .gitignore; echo A=1 > .env.development
    git init -q sub; git -C sub commit -q --allow-empty -m sub; git submodule -q add https://example.com/sub sub
    git submodule -q absorbgitdirs; echo A=hunter2 > .env";
const STATE: &str = "git for-each-ref; git rev-parse HEAD; git symbolic-ref -q HEAD || true; git ls-files -s; git stash list
    git status --short; git config --local --list
    find . -name .git -prune -o \\( -type f -printf '%p %m ' -exec md5sum {} \\; \\) -o -printf '%p %l\\n' | sort";

#[test]
fn random_git_commands_give_the_same_exit_codes_tree_index_and_refs_as_outside() {
    let rounds = std::env::var("TEST_GIT_ROUNDS").map_or(2, |rounds| rounds.parse().unwrap());
    let mut runner = seeded(1);
    let steps = proptest::collection::vec(proptest::sample::select(&STEPS[..]), 30);
    for round in 0..rounds {
        let prepare = |project: Project| {
            let project =
                ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"]
                    .iter()
                    .fold(project, |project, name| {
                        project
                            .env(name, "@1700000000 +0000")
                            .set(&format!("env.pass=['{name}']"))
                    });
            let project = repository(project);
            project.on_host(SET_UP);
            with_protected_branches(&project);
            project.on_host("git remote add origin .; git fetch -q origin");
            project
        };
        let inside = prepare(supervised_hosts().swap_remove(round % 2));
        let outside = prepare(Project::ordinary());
        let mut client = inside.start();
        let steps = steps.new_tree(&mut runner).unwrap().current();
        for (number, step) in steps.iter().enumerate() {
            let script = format!("N={number}; export GIT_EDITOR=true; {step}");
            let expected =
                outside.on_host(&format!("set +e; ({script}) > /dev/null 2>&1; echo $?"));
            let reply = client.sh(&script);
            let context = format!("round {round}: {:?}: {reply:?}", &steps[..=number]);
            assert_eq!(reply["exitCode"].to_string(), expected.trim(), "{context}");
        }
        let [ours, theirs] = [&inside, &outside].map(|project| project.on_host(STATE));
        let difference = similar::TextDiff::from_lines(&theirs, &ours);
        let difference = difference.unified_diff().context_radius(0).to_string();
        assert_eq!(difference, "", "round {round}: {steps:?}");
    }
}
