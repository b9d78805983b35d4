//! `hide` and `protect` inside the workspace.

use crate::fence::assert_fenced;
use crate::support::*;

fn masking_hosts() -> Vec<Project> {
    let others = [
        Project::new().without_supervisor(),
        Project::new().on(Host::NoNamespaces(99)),
        Project::ordinary().on(Host::NoNamespaces(2)),
    ];
    Project::for_each_user()
        .into_iter()
        .chain(others)
        .map(Project::with_shell)
        .collect()
}

#[test]
fn a_hidden_files_content_never_appears_under_any_name() {
    for project in masking_hosts() {
        project
            .write(".netrc", "SECRET")
            .write("app/id_rsa", "SECRET")
            .write("conf/real", "SECRET")
            .write(".env.example", "fine");
        project
            .link(".netrc", "soft")
            .link("conf/real", "id_ed25519")
            .mkdir("src")
            .on_host("ln .netrc hard");
        let mut client = project.start();
        for script in [
            "grep -r SEC .",
            "tar c . | tr -d '\\0'",
            "cp -r . /tmp/copy; grep -r SEC /tmp/copy",
            "rm id_ed25519; cat conf/real",
        ] {
            assert!(!client.sh(script).text().contains("SECRET"), "{script}");
        }
        assert_eq!(client.sh("cat .env.example").ok(), "fine");
        let scripts = [
            "cat .netrc",
            "cat soft",
            "cat hard",
            "cat conf/real",
            "cat app/id_rsa",
            "ln .netrc src/new",
            "mv .netrc src/moved",
        ];
        assert_fenced(&project, &scripts, || {});
    }
}

#[test]
fn the_owners_patterns_add_to_the_built_ins_and_can_take_them_back() {
    for project in masking_hosts() {
        let project = project.policy(
            "[sandbox]\nhide = ['secrets/', '*.pem', '!.env.test', 'conf/key']\nprotect = ['Cargo.lock', '!.vscode']",
        );
        for secret in ["a/secrets/x", "b/c.pem", "conf/key", "node_modules/p/k.pem"] {
            project.write(secret, "SECRET");
        }
        project
            .write(".gitignore", "node_modules/")
            .write(".env.test", "T")
            .write("Cargo.lock", "L")
            .write(".vscode/x", "");
        assert_eq!(
            project
                .start()
                .sh("cat .env.test Cargo.lock && echo > .vscode/x")
                .ok(),
            "TL"
        );
        assert_fenced(
            &project,
            &[
                "cat a/secrets/x",
                "cat b/c.pem",
                "cat conf/key",
                "cat node_modules/p/k.pem",
                "echo >> Cargo.lock",
            ],
            || {},
        );
    }
}

#[test]
fn a_file_that_appears_or_is_replaced_is_hidden_from_the_next_call_on() {
    let without_watches =
        Project::new()
            .with_shell()
            .after("-Ur", "echo 0 > /proc/sys/user/max_inotify_watches", "");
    for project in masking_hosts().into_iter().chain([without_watches]) {
        let project = project.set("sandbox.hide=['/named']");
        let mut client = project.start();
        client.sh("true").ok();
        let changes: [(&str, &dyn Fn()); 7] = [
            (".netrc", &|| _ = project.write(".netrc", "SECRET")),
            (".netrc", &|| _ = project.save_by_rename(".netrc", "SECRET")),
            ("named", &|| _ = project.write("named", "SECRET")),
            ("named", &|| {
                _ = project.on_host("ln named ../kept; rm named; ln ../kept named")
            }),
            ("a/b/.netrc", &|| _ = project.write("a/b/.netrc", "SECRET")),
            ("c/b/.netrc", &|| _ = project.on_host("mv a c")),
            ("c/b/later", &|| _ = project.on_host("ln .netrc c/b/later")),
        ];
        for (path, change) in changes {
            change();
            assert_has(
                client.sh(&format!("cat {path}")).failed().text(),
                &["Permission denied"],
            );
        }
    }
}

#[test]
fn a_command_cannot_blind_the_search() {
    for project in Project::for_each_user()
        .into_iter()
        .map(Project::with_shell)
    {
        project.write("app/.netrc", "SECRET");
        project
            .start()
            .sh("echo app/ > .gitignore; chmod 0 app")
            .ok();
        assert!(
            !project
                .start()
                .sh("chmod 755 app; cat app/.netrc")
                .failed()
                .text()
                .contains("SECRET")
        );
        project.on_host("chmod 755 app");
        project.start().sh("cat app/.netrc").failed();
    }
}

#[test]
fn a_folder_that_holds_a_hidden_file_cannot_move_but_its_other_files_can() {
    for project in Project::for_each_user() {
        let project = project
            .with_shell()
            .with_repository()
            .set("sandbox.hide=['app/conf/key']");
        project
            .write("app/conf/key", "SECRET")
            .write("app/a", "a")
            .mkdir("lib")
            .on_host("git add app/a");
        let mut client = project.start();
        client.sh("git mv app/a lib/").ok();
        assert_has(
            client.sh("mv app elsewhere").failed().notes(),
            &["cannot be moved"],
        );
        assert_fenced(
            &project,
            &["mv app/conf app/other", "mv app elsewhere"],
            || {},
        );
    }
}

#[test]
fn protected_files_cannot_be_written_deleted_or_renamed() {
    for project in masking_hosts() {
        let project = project.with_repository().policy("");
        project
            .write(".claude/settings.json", "{}")
            .write("sub/.envrc", "")
            .write("real.json", "{}")
            .link("real.json", ".mcp.json");
        let scripts = [
            "echo >> policy.toml",
            "chmod 600 policy.toml",
            "echo > .claude/settings.json",
            "touch .claude/new",
            "echo > sub/.envrc",
            "echo > real.json",
            "rm .mcp.json",
            "touch .git/hooks/pre-commit",
            "echo >> .git/config",
            "mv .git/hooks .git/h",
            "mv .git g",
            "mv policy.toml p && mv p policy.toml",
            "rm policy.toml",
        ];
        assert_fenced(&project, &scripts, || {});
    }
}

#[test]
fn a_policy_behind_a_link_is_protected_at_both_ends() {
    let project = Project::new()
        .with_shell()
        .env("MCP_SHELL_POLICY", "conf/p.toml")
        .args("--workspace .");
    project.write("real/p.toml", "").link("real", "conf");
    assert_fenced(
        &project,
        &["echo >> real/p.toml", "mv real other", "rm conf"],
        || {},
    );
}

#[test]
fn a_hidden_key_gives_a_permission_error_and_never_empty_content() {
    let project = Project::new().with_shell().with_repository();
    project.write("app/.netrc", "SECRET");
    let mut client = project.start();
    for script in [
        "git add -f app/.netrc",
        "cp -r app copy",
        "tar cf /tmp/a.tar app",
    ] {
        assert_has(client.sh(script).failed().text(), &["Permission denied"]);
    }
    assert_eq!(project.on_host("git ls-files app; ls -A copy"), "");
}

#[test]
fn a_call_leaves_no_placeholder_files() {
    for project in masking_hosts() {
        let project = project.with_repository().set("sandbox.hide=['/absent']");
        let before = project.on_host("find . ../home | sort");
        let mut client = project.start();
        client.sh("true").ok();
        assert_eq!(project.on_host("find . ../home | sort"), before);
    }
}

#[test]
fn without_a_supervisor_a_protected_name_that_appears_is_reported_and_then_protected() {
    let project = Project::new().with_shell().without_supervisor();
    let mut client = project.start();
    assert_has(
        client.sh("echo {} > .mcp.json; mkdir -p a/.vscode").notes(),
        &[".mcp.json", "a/.vscode"],
    );
    assert_eq!(client.sh("true").notes(), "");
    client.sh("echo > .mcp.json").failed();
    assert_has(client.records()[0]["notes"].to_string(), &[".mcp.json"]);
}

#[test]
fn names_that_are_not_utf8_are_masked_like_any_other() {
    let project = Project::new().with_shell();
    project.on_host(r#"d=$(printf 'a\377'); mkdir "$d"; echo SECRET > "$d/.netrc""#);
    assert_fenced(&project, &["cat a*/.netrc"], || {});
}

#[test]
fn ignoring_a_folder_does_not_unhide_its_secrets() {
    let project = Project::new().with_shell();
    project
        .write("vendor/lib/.netrc", "SECRET")
        .write("target/.netrc", "SECRET");
    project
        .start()
        .sh("echo '*' | tee vendor/.gitignore target/.gitignore")
        .ok();
    assert!(
        !project
            .start()
            .sh("cat vendor/lib/.netrc target/.netrc")
            .failed()
            .text()
            .contains("SECRET")
    );
}

#[test]
fn the_owners_patterns_reach_hard_links_and_ignored_folders() {
    let project = Project::new()
        .with_shell()
        .set("sandbox.hide=['secrets/']")
        .set("sandbox.protect=['*.lock']");
    project
        .write("secrets/k", "SECRET")
        .write(".gitignore", "node_modules")
        .write("node_modules/a/x.lock", "");
    project.on_host("ln secrets/k k2");
    let mut client = project.start();
    client.sh("cat k2").failed();
    client.sh("echo > node_modules/a/x.lock").failed();
}

#[test]
fn a_link_with_a_hidden_name_cannot_hide_the_system() {
    let project = Project::new().with_shell();
    let mut client = project.start();
    client
        .sh("ln -s /bin/sh .env.a; ln -s /usr .env.b; ln -s / .env.c")
        .ok();
    client.sh("true").ok();
}

#[test]
fn another_projects_trusted_policy_is_protected() {
    let mut project = Project::new().with_shell();
    project.write("inner/policy.toml", "[commands]\nallow = ['ls']\n");
    let outer = std::mem::replace(&mut project.working_dir, project.root.join("work/inner"));
    assert_eq!(project.cli("trust").code, 0);
    project.working_dir = outer;
    project.start().sh("echo >> inner/policy.toml").failed();
}

#[test]
fn a_link_with_a_hidden_name_hides_a_plain_file_among_the_systems() {
    let project = Project::new().with_shell();
    project.start().sh("cat /usr/include/stdio.h").ok();
    assert_has(
        project
            .link("/usr/include/stdio.h", ".netrc")
            .start()
            .sh("cat .netrc")
            .failed()
            .text(),
        &["denied"],
    );
}
