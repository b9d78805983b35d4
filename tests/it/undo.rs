//! Each call's changes are listed, and can be taken back.

use crate::supervisor::{random_operations, supervised_hosts, tree};
use crate::support::*;

#[track_caller]
fn undo(project: &Project, id: &str) -> String {
    let ran = project.cli(&format!("undo {id}"));
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout
}

#[track_caller]
fn assert_conflict(project: &Project, id: &str, name: &str) {
    let before = tree(project);
    let ran = project.cli(&format!("undo {id}"));
    assert_eq!(ran.code, 1, "{ran:?}");
    assert_has(ran.stderr, &[name, "nothing was touched"]);
    assert_eq!(tree(project), before);
}

fn id_of(reply: &Reply) -> Option<String> {
    reply["changes"]["id"].as_str().map(String::from)
}

fn with_work(project: Project) -> Project {
    let project = project.with_repository().set("env.git_identity=true");
    project
        .write("NOTES.md", "notes\n")
        .script("src/run", "true")
        .link("run", "src/link");
    project.write("tracked.txt", "edited\n");
    project
}

#[test]
fn destroyed_work_is_listed_and_comes_back_and_the_undo_can_be_undone() {
    let cases = [
        (
            "rm -rf src NOTES.md",
            "deleted",
            json!(["NOTES.md", "src/"]),
        ),
        ("echo x > NOTES.md", "modified", json!(["NOTES.md"])),
        (
            "git reset -q --hard",
            "modified",
            json!([".git/", "tracked.txt"]),
        ),
        (
            "git add . && git commit -qm all",
            "modified",
            json!([".git/"]),
        ),
        (
            "chmod -x src/run; ln -sf x src/link",
            "modified",
            json!(["src/link", "src/run"]),
        ),
        (
            "mv src lib; mkdir -p a/b; touch a/b/c",
            "created",
            json!(["a/", "lib/"]),
        ),
        ("sed -i s/n/N/ NOTES.md", "modified", json!(["NOTES.md"])),
    ];
    for project in supervised_hosts().into_iter().map(with_work) {
        let mut client = project.start();
        let first = tree(&project);
        for (script, kind, paths) in &cases {
            let reply = client.sh(script);
            assert_eq!(reply["changes"][kind], *paths, "{script}: {reply:?}");
            assert_has(
                reply.text(),
                &[&format!("Change {}: ", id_of(&reply).unwrap())],
            );
            let changed = tree(&project);
            for expected in [&first, &changed, &first] {
                undo(&project, "");
                assert_eq!(tree(&project), *expected, "{script}");
            }
        }
        assert_eq!(client.records()[0]["changes"]["deleted"], cases[0].2);
    }
}

#[test]
fn a_call_that_leaves_all_as_it_was_has_no_changes() {
    let project = with_work(Project::new().with_shell());
    let reply = project
        .start()
        .sh("touch NOTES.md tracked.txt t; rm t; git status; echo notes > NOTES.md");
    assert!(
        reply["exitCode"] == 0 && reply["changes"].is_null(),
        "{reply:?}"
    );
    assert_has(project.cli("changes").stdout, &["No change"]);
    assert_has(project.cli("undo").stderr, &["no change"]);
}

#[test]
fn redirections_and_all_stages_of_a_call_make_one_change() {
    let project = with_work(Project::allowing("cat,echo,tee,rm,false"));
    let first = tree(&project);
    let reply = project
        .start()
        .line("echo a | tee one | cat > NOTES.md; rm one src/link; echo b >> two; false");
    let expected = json!({ "id": "1", "created": ["two"], "modified": ["NOTES.md"], "deleted": ["src/link"], "more": 0 });
    assert_eq!(reply["changes"], expected);
    assert_has(project.cli("changes").stdout, &["tee one", "created two"]);
    undo(&project, "1");
    assert_eq!(tree(&project), first);
}

#[test]
fn diff_shows_a_calls_own_versions_and_cannot_drive_a_terminal() {
    let project = with_work(Project::new().with_shell());
    let mut client = project.start();
    client
        .sh(r"printf 'two\033[2J\n' > NOTES.md; chmod 600 tracked.txt; mv src/run run")
        .ok();
    client.sh("echo three > NOTES.md").ok();
    let shown = project.cli("diff 1").stdout;
    assert_has(
        &shown,
        &[
            "--- a/NOTES.md",
            "-notes\n+two\\u{1b}",
            "644 to 600",
            "moved src/run to run",
        ],
    );
    assert!(!shown.contains("three"), "{shown}");
    assert_has(project.cli("diff").stdout, &["+three"]);
    assert_has(project.cli("diff 9").stderr, &["no change `9`"]);
}

#[test]
fn what_has_changed_since_is_named_and_nothing_is_touched() {
    let cases = [
        (
            "echo > NOTES.md; rm -r src",
            "echo mine > NOTES.md",
            "NOTES.md",
        ),
        ("rm NOTES.md", "echo mine > NOTES.md", "NOTES.md"),
        ("mkdir new", "touch new/mine", "new/mine"),
        (
            "rm src/run",
            "mv src ../elsewhere; ln -s ../elsewhere src",
            "src/run",
        ),
        (
            "git reset -q --hard; git rm -q tracked.txt",
            "git add NOTES.md",
            ".git/index",
        ),
    ];
    for (script, owners, name) in cases {
        let project = with_work(Project::new().with_shell());
        project.start().sh(script).ok();
        project.on_host(owners);
        assert_conflict(&project, "1", name);
    }
}

#[test]
fn a_later_call_conflicts_until_it_is_undone_and_an_unrelated_one_does_not() {
    let project = with_work(Project::new().with_shell());
    let mut client = project.start();
    for script in ["mv src lib", "touch lib/new", "touch other"] {
        client.sh(script).ok();
    }
    assert_conflict(&project, "1", "lib/new");
    undo(&project, "2");
    undo(&project, "1");
    assert!(project.has("src/run") && project.has("other"));
}

#[test]
fn the_owners_git_status_is_no_conflict_and_their_commit_keeps_its_objects() {
    let project = with_work(Project::new().with_shell());
    let mut client = project.start();
    client.sh("git reset -q --hard").ok();
    project.on_host("touch -d 2001-01-01 tracked.txt; git status");
    undo(&project, "1");
    assert_eq!(project.read("tracked.txt"), "edited\n");

    let added = client.sh("git add NOTES.md");
    project.on_host("git commit -qm mine");
    undo(&project, &id_of(&added).unwrap());
    assert_eq!(
        project.on_host("git fsck && git show HEAD:NOTES.md"),
        "notes\n"
    );
}

#[test]
fn folders_that_tools_fill_are_summed_up_and_other_ignored_files_are_kept() {
    let project = Project::new().with_shell();
    project
        .write(".gitignore", "target\n*.db\n")
        .write("target/old", "old")
        .write("local.db", "rows")
        .write("src/a", "a");
    let mut client = project.start();
    let built = client.sh("rm target/old; touch target/a target/b");
    assert_eq!(built["changes"]["modified"], json!(["target/"]));
    assert_has(project.cli("undo 1").stderr, &["nothing of those is kept"]);

    client.sh("rm local.db; mv src target/; rm -r target/src; mkdir -p app/target; touch app/target/x").ok();
    assert_has(
        project.cli("undo").stdout,
        &["is undone", "Not restored, since tools fill them: target/."],
    );
    assert_eq!(project.read("local.db") + &project.read("src/a"), "rowsa");
    assert!(!project.has("app") && !project.has("target/old"));
}

#[test]
fn no_work_is_lost_at_the_edge_of_a_bulk_folder() {
    for script in [
        "git reset -q --hard",
        "mkdir q; mv p/* q/",
        "mv p/node_modules old",
        "mv node_modules link; mkdir node_modules; touch node_modules/x",
        "mkdir target; mv closed target/",
        "mkdir -p new/target/d; touch new/target/d/f; chmod 555 new/target/d",
        "mkdir target; ln p/file target/l || cp p/file target/l; echo lost > target/l",
    ] {
        let project = Project::ordinary().with_shell().with_repository();
        project
            .write(".gitignore", "target\nnode_modules\n")
            .write("p/node_modules/x", "x")
            .write("p/file", "file");
        project
            .write("src/target/m.rs", "one")
            .write("closed/file", "text")
            .link("p", "node_modules");
        project.on_host("git add -f src; git commit -qm src; echo edited > src/target/m.rs; mkdir closed/in; touch closed/in/f; chmod 555 closed/in");
        let first = tree(&project);
        project.start().sh(script).ok();
        undo(&project, "");
        let outside_git = |tree: Vec<String>| {
            Vec::from_iter(tree.into_iter().filter(|line| !line.starts_with("\".git/")))
        };
        assert_eq!(outside_git(tree(&project)), outside_git(first), "{script}");
        project.on_host("chmod -R u+w .");
    }
}

#[test]
fn a_removed_hard_link_joins_its_twin_again_unless_that_has_changed() {
    for (owners, links) in [("true", 2), ("echo new > twin", 1)] {
        let project = Project::new().with_shell();
        project.write("file", "old").on_host("ln file twin");
        project.start().sh("rm file").ok();
        project.on_host(owners);
        undo(&project, "");
        assert_eq!(project.read("file"), "old");
        assert_eq!(
            project.on_host("stat -c %i file twin | uniq | wc -l"),
            format!("{}\n", 3 - links)
        );
    }
}

#[test]
fn a_kept_version_cannot_be_changed_through_a_descriptor_or_seen() {
    for project in supervised_hosts() {
        let project = project.set("sandbox.read=['~/.local']");
        project.write("file", "old");
        let program = "import os; held = os.open('file', os.O_PATH); os.unlink('file'); open(f'/proc/self/fd/{held}', 'w')";
        let mut client = project.start();
        client.python(program).failed();
        crate::fence::assert_denied(
            &mut client,
            "cat ../home/.local/state/shellfence/undo/*/1/0",
        );
        assert_eq!(
            project.on_host("stat -c %a ~/.local/state/shellfence/undo"),
            "700\n"
        );
        undo(&project, "");
        assert_eq!(project.read("file"), "old");
    }
}

#[test]
fn a_store_on_another_disk_works_and_a_full_one_refuses_the_change() {
    let small_disk = "mount -t tmpfs -o size=256k none $HOME";
    let project = Project::new().with_shell().after("-Urm", small_disk, "");
    project
        .write("small", "old")
        .write("large", "x".repeat(1 << 20));
    let mut client = project.start();
    assert_eq!(
        client.sh("rm small")["changes"]["deleted"],
        json!(["small"])
    );
    for script in ["rm large", "echo > large"] {
        let reply = client.sh(script);
        assert_has(reply.failed().notes(), &["No space left", "undo.size = 0"]);
        assert_eq!(project.read("large").len(), 1 << 20);
    }
}

#[test]
fn size_0_keeps_nothing_and_needs_no_state_folder() {
    let project = Project::ordinary().with_shell().env("HOME", "/nonexistent");
    assert_has(
        project.start().sh("touch a").failed().notes(),
        &["undo.size = 0"],
    );
    let project = project.set("undo.size=0");
    let changes = project.start().sh("touch a")["changes"].clone();
    assert!(
        changes["created"] == json!(["a"]) && changes["id"].is_null(),
        "{changes}"
    );
}

#[test]
fn past_the_size_the_oldest_calls_go_and_never_the_latest() {
    let project = Project::new().with_shell().set("undo.size='1MiB'");
    for (name, kibibytes) in [("a", 400), ("b", 400), ("c", 400), ("d", 3000)] {
        project.write(name, "x".repeat(kibibytes << 10));
    }
    let mut client = project.start();
    let mut stored_after = |script| {
        client.sh(script).ok();
        let list = project.cli("changes").stdout;
        list.lines()
            .step_by(2)
            .map(|line| line[..1].to_owned())
            .collect::<String>()
    };
    assert_eq!(
        ["rm a", "rm b", "rm c", "rm d"].map(&mut stored_after),
        ["1", "12", "23", "4"]
    );
    undo(&project, "4");
    assert!(project.has("d"));
}

#[test]
fn two_servers_share_a_store_and_a_running_call_cannot_be_undone() {
    let project = Project::new().with_shell();
    let mut servers = [project.start(), project.start()];
    let job = servers[0].background("sh -c 'touch first; echo up; sleep 600'");
    servers[0].await_output(&job, "up");
    assert_eq!(id_of(&servers[1].sh("touch second")).unwrap(), "2");
    assert_has(project.cli("undo 1").stderr, &["still running"]);
    assert_eq!(
        servers[0].job("stop", &job)["changes"]["created"],
        json!(["first"])
    );
    undo(&project, "1");
    assert!(!project.has("first") && project.has("second"));
}

#[test]
fn a_linked_worktrees_commit_is_undone_in_the_git_folder_outside() {
    let mut project = with_work(Project::new().with_shell());
    project.on_host("git worktree add -q ../linked");
    project.working_dir = project.root.join("linked");
    project
        .start()
        .sh("git commit -q --allow-empty -m second")
        .ok();
    undo(&project, "");
    assert_eq!(project.on_host("git log --format=%s"), "first\n");
}

#[test]
fn undoing_random_calls_in_reverse_gives_each_earlier_tree() {
    for seed in 0..4 {
        for project in supervised_hosts() {
            let mut client = project.start();
            let mut history = Vec::new();
            for call in 0..5 {
                let before = tree(&project);
                let reply = client.execute(random_operations(seed * 10 + call, 120));
                history.push((id_of(&reply), before));
            }
            for (id, before) in history.into_iter().rev() {
                id.iter().for_each(|id| drop(undo(&project, id)));
                assert_eq!(tree(&project), before, "seed {seed}, change {id:?}");
            }
        }
    }
}

/// Returns once all that it started is gone.
fn kill(client: &mut Client) {
    let nursery = children_of(client.pid());
    client.kill();
    eventually("the cells are gone", || {
        nursery
            .iter()
            .all(|pid| status_field(*pid, "VmRSS").is_none())
    });
}

#[test]
fn undo_gives_the_first_tree_after_sigkill_at_a_random_moment() {
    for seed in 0..5 {
        for project in supervised_hosts() {
            let mut client = project.start();
            client.execute(random_operations(seed, 150)).ok();
            let before = tree(&project);
            client.begin_call("shell_execute", random_operations(seed + 100, u32::MAX));
            eventually("it changes files", || {
                project.cli("changes").stdout.contains("still running")
            });
            std::thread::sleep(std::time::Duration::from_micros(seed * 7919 % 20_000));
            kill(&mut client);
            undo(&project, "2");
            assert_eq!(tree(&project), before, "seed {seed}");
        }
    }
}

#[test]
fn an_edit_after_the_server_was_killed_is_a_conflict() {
    let project = Project::new().with_shell();
    project.write("file", "old");
    let mut client = project.start();
    let job = client.background("sh -c 'echo theirs > file; echo up; sleep 600'");
    client.await_output(&job, "up");
    kill(&mut client);
    // File times move in steps of a few milliseconds.
    project.on_host("sleep 0.05; echo mine > file");
    assert_conflict(&project, "1", "file");
}

#[test]
fn over_http_a_change_names_its_caller() {
    let project = crate::http::with_tokens(Project::allowing("touch"));
    let server = crate::http::Server::start(&project);
    let reply = server.call("a", "shell_execute", json!({ "line": "touch made" }));
    assert_eq!(reply["changes"]["created"], json!(["made"]));
    assert_has(project.cli("changes").stdout, &["(ann) touch made"]);
}
