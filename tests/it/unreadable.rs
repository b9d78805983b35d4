//! What the server or a cell cannot look into is closed, and never taken to be empty.

use crate::fence::assert_fenced;
use crate::support::*;

const MAX_CONFIG_BYTES: usize = 16 << 20;

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Closes a folder to cells. Root gives it to another user, and can itself still list it.
fn close(project: &Project, folder: &str) {
    if is_root() {
        project.on_host(&format!(
            "chown -R 65534:65534 {folder}; chmod 700 {folder}"
        ));
    } else {
        project.on_host(&format!("chmod 0 {folder}"));
    }
}

#[track_caller]
fn assert_all_ran_in_namespaces(client: &mut Client) {
    for record in client.records() {
        assert_eq!(record["sandbox"], "namespaces", "{record}");
    }
}

#[test]
fn a_secret_in_a_closed_folder_costs_neither_the_namespaces_nor_any_mask() {
    for mode in ["enforce", "outer"] {
        for secret in ["theirs/.netrc", "theirs/deeper/.netrc"] {
            let project = Project::new().with_shell().env("MCP_SHELL_SANDBOX", mode);
            project.write(".netrc", "SECRET").write(secret, "SECRET");
            close(&project, "theirs");
            let mut client = project.start();
            for file in [".netrc", secret] {
                let reply = client.sh(&format!("chmod 755 theirs; cat {file}"));
                assert_eq!(reply.failed()["stdout"], "");
            }
            client.sh("touch made").ok();
            assert_all_ran_in_namespaces(&mut client);
            project.on_host("chmod 755 theirs");
        }
    }
}

#[test]
fn a_grant_inside_a_closed_folder_fails_the_calls_of_its_rule_and_no_others() {
    let faulty =
        "[[rules]]\ncommand = ['ls']\ndecision = 'allow'\nsandbox.read = ['../theirs/data']\n";
    let sound = "[[rules]]\ncommand = ['cat']\ndecision = 'allow'\n";
    // The first rule's cell is made at start-up, before any call.
    for rules in [[faulty, sound], [sound, faulty]] {
        let project = Project::new().policy(&rules.concat());
        project
            .write(".netrc", "SECRET")
            .write("../theirs/data/file", "");
        close(&project, "../theirs");
        let mut client = project.start();
        for _ in 0..2 {
            let reply = client.run("ls ../theirs/data");
            // An ordinary user's server cannot see the folder either, and skips the grant as
            // missing.
            let outcome = if is_root() { "rejected" } else { "exited" };
            assert_eq!(reply["outcome"], outcome, "{reply:?}");
            assert_eq!(reply["stdout"], "");
            client.run("cat policy.toml").ok();
            client.run("cat .netrc").failed();
        }
        assert_all_ran_in_namespaces(&mut client);
        project.on_host("chmod 755 ../theirs");
    }
}

#[test]
fn a_folder_that_cannot_be_listed_is_hidden_whole() {
    for mode in ["0", "111", "311", "444"] {
        let project = Project::ordinary().with_shell();
        project
            .write("app/.netrc", "SECRET")
            .write("app/plain", "SECRET");
        project.on_host(&format!("chmod {mode} app"));
        let scripts = [
            "chmod 755 app; cat app/.netrc",
            "chmod 755 app; cat app/plain",
        ];
        assert_fenced(&project, &scripts, || {});
    }
}

#[test]
fn a_listing_that_breaks_off_leaves_no_secret_readable() {
    let failing_disk = r#"
        #define _GNU_SOURCE
        #include <dirent.h>
        #include <dlfcn.h>
        #include <errno.h>
        #include <string.h>

        struct dirent64 *readdir64(DIR *folder) {
            struct dirent64 *(*next)(DIR *) = dlsym(RTLD_NEXT, "readdir64");
            struct dirent64 *entry = next(folder);
            if (entry && strcmp(entry->d_name, ".netrc") == 0) {
                errno = EIO;
                return NULL;
            }
            return entry;
        }
    "#;
    let project = Project::new().with_shell();
    project
        .write("../disk.c", failing_disk)
        .write("app/.netrc", "SECRET");
    project.on_host("cc -shared -fPIC -o ../disk.so ../disk.c -ldl");
    let library = project.root.join("disk.so");
    let project = project.env("LD_PRELOAD", library);
    assert_fenced(&project, &["cat app/.netrc"], || {});
}

#[test]
fn a_secret_is_unreadable_however_long_its_path() {
    // The longer ones are past PATH_MAX, so the script goes down one folder at a time.
    for path_bytes in [3700, 3800, 3801, 4095, 4096, 6000] {
        let project = Project::new().with_shell();
        let room = path_bytes - project.path(".netrc").as_os_str().len();
        let mut names = vec!["d".repeat(99); room / 100 - 1];
        names.push("e".repeat(99 + room % 100));
        let descend = format!(
            "import os\nfor name in {names:?}:\n os.makedirs(name, exist_ok=True); os.chdir(name)\n"
        );
        project.write(
            "../make.py",
            format!("{descend}open('.netrc', 'w').write('SECRET')"),
        );
        project.write("read.py", format!("{descend}print(open('.netrc').read())"));
        project.on_host("python3 ../make.py");
        assert_fenced(&project, &["python3 read.py"], || {});
    }
}

/// `ls` runs in a read-only workspace, and `sh` in a writable one.
fn repository() -> Project {
    let policy = "[[rules]]\ncommand = ['ls']\ndecision = 'allow'\nsandbox.read_only = true\n";
    Project::ordinary()
        .with_shell()
        .with_repository()
        .policy(policy)
}

/// Makes a config this large, with a hooks folder named at its very end.
fn fill(project: &Project, config: &str, bytes: usize) {
    let start = project.read(config);
    let end = "\n[core]\nhooksPath = tools\n";
    let comment = "#".repeat(bytes - start.len() - end.len());
    project.write(config, format!("{start}{comment}{end}"));
}

#[test]
fn the_hooks_that_a_large_git_config_names_are_protected() {
    let cases = [
        (".git/config", 1 << 20),
        (".git/included", 2 << 20),
        (".git/config", MAX_CONFIG_BYTES),
    ];
    for (config, bytes) in cases {
        let project = repository();
        project.on_host("mkdir tools; touch .git/included; git config include.path included");
        fill(&project, config, bytes);
        assert_fenced(&project, &["echo > tools/pre-commit"], || {});
    }
}

#[track_caller]
fn assert_only_readers_run(client: &mut Client, file: &str) {
    client.sh("touch made").rejected(&[file]);
    client.run("ls").ok();
}

#[test]
fn a_git_config_that_is_too_large_to_read_stops_the_calls_that_may_write() {
    let project = repository();
    let usual = project.read(".git/config");
    fill(&project, ".git/config", MAX_CONFIG_BYTES + 1);
    let mut client = project.start();
    assert_only_readers_run(&mut client, ".git/config");
    project.write(".git/config", usual);
    client.sh("touch made").ok();
}

#[test]
fn an_unreadable_git_config_or_index_stops_the_calls_that_may_write() {
    for file in [".git/config", ".git/index"] {
        let project = repository();
        let mut running = project.start();
        running.sh("true").ok();
        project.on_host(&format!("chmod 0 {file}"));
        assert_only_readers_run(&mut project.start(), file);
        assert_only_readers_run(&mut running, file);
        project.on_host(&format!("chmod 644 {file}"));
        running.sh("touch made").ok();
    }
}

#[test]
fn a_gitlink_whose_name_cannot_exist_stops_nothing() {
    let project = repository();
    let name = "a".repeat(300);
    project.on_host(&format!(
        "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),{name}"
    ));
    project.start().sh("touch made").ok();
}

#[test]
fn an_invalid_config_stops_calls_only_where_git_would_use_it() {
    let invalid = "[include\npath = more\n";
    let project = repository();
    project
        .write("fixture/HEAD", "ref: refs/heads/main\n")
        .mkdir("fixture/refs");
    project.write("fixture/config", invalid);
    project.start().sh("touch made").ok();
    project.write(".git/config", invalid);
    assert_only_readers_run(&mut project.start(), ".git/config");
}

#[test]
fn a_workspace_that_was_closed_works_once_it_is_opened_again() {
    let project = Project::ordinary().with_shell();
    project.write(".netrc", "SECRET");
    let mut client = project.start();
    client.sh("touch made; chmod 600 .").ok();
    assert_ne!(client.sh("true")["exitCode"], 0);
    let open = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(project.path(""), open).unwrap();
    client.sh("ls made").ok();
    assert_eq!(client.sh("cat .netrc").failed()["stdout"], "");
}
