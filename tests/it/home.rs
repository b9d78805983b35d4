//! The home folder that commands write, and the rest of what programs expect of a machine.

use crate::support::*;

const OPEN: &str = "commands.shell = true\ncommands.unlisted = 'allow'\n";

/// With the workspace inside the home folder, as most people have it.
fn at_home(mut project: Project, policy: &str) -> Project {
    project.mkdir("../home/code/app");
    project.workspace = project.home().join("code/app");
    project.working_dir = project.workspace.clone();
    project.policy(&format!("{OPEN}{policy}"))
}

fn everywhere() -> Vec<Project> {
    vec![
        Project::new(),
        Project::ordinary(),
        Project::new().on(Host::NoNamespaces(99)),
    ]
}

#[test]
fn what_a_tool_writes_there_lasts_and_never_reaches_the_owners_home() {
    for project in everywhere() {
        let project = at_home(project, "sandbox.read = ['~/.local/bin']");
        project
            .write("../../.bashrc", "owners")
            .write("../../.local/bin/tool", "tool")
            .write("a", "a");
        let write = "mkdir -p ~/.cache/x ~/.local/share/x && echo 1 > ~/.cache/x/a && echo 2 > ~/.local/share/x/a && echo 3 >> ~/.bashrc";
        project.start().sh(write).ok();
        let mut client = project.start();
        assert_eq!(
            client
                .sh("cat ~/.cache/x/a ~/.local/share/x/a ~/.bashrc ~/.local/bin/tool ~/code/app/a")
                .ok(),
            "1\n2\n3\ntoola"
        );
        client.sh("touch ~/.local/bin/planted").failed();
        assert_eq!(project.read("../../.bashrc"), "owners");
        assert!(!project.has("../../.cache/x") && !project.has("../../.local/share/x"));
        assert_has(
            client.sh("echo 4 > ~/report.txt").notes(),
            &["does not see", "~/report.txt"],
        );
    }
}

#[test]
fn another_workspace_has_another_home() {
    let first = at_home(Project::new(), "");
    first.start().sh("echo 1 > ~/.mark").ok();
    first.write("../other/policy.toml", OPEN);
    let other = first.path("../other/policy.toml");
    first
        .env("MCP_SHELL_POLICY", other)
        .start()
        .sh("cat ~/.mark")
        .failed();
}

#[test]
fn the_workspace_cannot_be_carried_away_from_its_rules() {
    for project in Project::for_each_user() {
        let project = at_home(project, "");
        project.write(".vscode/tasks.json", "owners");
        let mut client = project.start();
        for attempt in [
            "mv ~/code ~/moved",
            "mv ~/code/app ~/.app",
            "touch ../beside",
            "echo x > ~/code/app/.vscode/tasks.json",
        ] {
            client.sh(attempt).failed();
        }
        assert_eq!(
            client.sh("echo 1 > ~/code/app/new")["changes"]["created"],
            json!(["new"])
        );
    }
}

#[test]
fn what_a_command_leaves_in_the_way_of_a_grant_opens_nothing_and_breaks_nothing() {
    let rule = "[[rules]]\ncommand = ['cat']\ndecision = 'allow'\nruns_code = true\nsandbox.read = ['~/.tool/data']";
    for project in everywhere() {
        let project = at_home(project, rule);
        project
            .write("../../.tool/data/a", "data")
            .mkdir("../../elsewhere");
        let elsewhere = project.home().join("elsewhere");
        let mut client = project.start();
        for obstacle in [
            &format!("ln -s {} ~/.tool", elsewhere.display()),
            "mkfifo ~/.tool",
            "mkdir -m 0 ~/.tool",
        ] {
            client.sh(&format!("rm -rf ~/.tool; {obstacle}")).ok();
            assert_eq!(client.line("cat ~/.tool/data/a").ok(), "data", "{obstacle}");
        }
        assert_eq!(elsewhere.read_dir().unwrap().count(), 0);
    }
}

#[test]
fn over_its_size_it_loses_whole_caches_and_the_oldest_first() {
    for project in Project::for_each_user() {
        let project = at_home(project, "sandbox.home = '5MiB'");
        let mut client = project.start();
        let fill = |name| {
            format!(
                "mkdir -p ~/.cache/{name}/in && head -c 2M /dev/zero > ~/.cache/{name}/in/a && chmod 555 ~/.cache/{name}/in"
            )
        };
        client
            .sh(&format!(
                "echo kept > ~/.small; {}; sleep 1.1; {}",
                fill("old"),
                fill("new")
            ))
            .ok();
        // Other tests free space on the same disk, which hides this growth from the estimate.
        project.on_host("rm ~/.cache/shellfence/homes/*/measured");
        project.start().sh(&fill("newest")).ok();
        eventually("the oldest cache is gone", || {
            client.sh("ls ~/.cache; cat ~/.small").ok() == "new\nnewest\nkept\n"
        });
    }
}

#[test]
fn without_one_caches_go_to_tmp() {
    for policy in ["sandbox.home = 0", "sandbox.read = ['~']"] {
        let project = at_home(Project::new(), policy);
        assert_eq!(
            project
                .start()
                .sh("mkdir -p $XDG_CACHE_HOME && echo $XDG_CACHE_HOME")
                .ok(),
            "/tmp/cache\n"
        );
        assert!(!project.has("../../.cache/shellfence") || policy.contains("read"));
    }
}

#[test]
fn every_name_of_a_granted_folder_works() {
    let project = at_home(Project::new(), "");
    project
        .write("a", "a")
        .link(project.home(), "../../../linked")
        .link("code/app", "../../shortcut");
    let linked = project.root.join("linked");
    let project = project.env("HOME", linked);
    let mut client = project.start();
    assert_eq!(client.line("cat ~/code/app/a ~/shortcut/a").ok(), "aa");
    client.sh("touch ~/.cached").ok();
}

#[test]
fn the_locale_and_the_time_zone_are_the_owners_and_text_is_utf_8_without_one() {
    let project = Project::new().policy(OPEN).env("TZ", "XYZ-9");
    assert_eq!(
        project.start().sh("printf é | wc -m; date +%Z").ok(),
        "1\nXYZ\n"
    );
    project.write("../home/.config/locale.conf", "LANG=\"de_DE.UTF-8\"\r\n");
    assert_eq!(project.start().sh("echo $LANG").ok(), "de_DE.UTF-8\n");
}

#[test]
fn var_tmp_is_there_and_is_not_the_hosts() {
    let project = Project::new().policy(OPEN);
    let name = format!("/var/tmp/{}", marker());
    project.start().sh(&format!("touch {name}")).ok();
    assert!(!std::path::Path::new(&name).exists());
}

#[test]
fn a_user_whom_the_passwd_file_lacks_has_a_name() {
    let project = Project::new().policy(OPEN).env("USER", "from-directory");
    project.write("../passwd", "other:x:12345:12345::/:/bin/sh\n");
    let project = project.after("-Urm", "mount --bind ../passwd /etc/passwd", "");
    assert_eq!(project.start().run("whoami").ok(), "from-directory\n");
}

#[test]
fn a_git_that_is_installed_in_the_home_is_the_owners_and_one_put_in_its_place_is_not() {
    let project = Project::ordinary()
        .with_shell()
        .with_repository()
        .set("sandbox={home='1GiB',read=['~/tools/git']}");
    project.on_host("mkdir -p ~/tools/git; cp /usr/bin/git ~/tools/git/");
    let mut client = project.start();
    client.sh("~/tools/git/git branch first").ok();
    let planted = "mv ~/tools ~/moved && mkdir -p ~/tools/git && cp /bin/touch ~/tools/git/git; ~/tools/git/git .git/planted";
    assert_has(client.sh(planted).failed().text(), &["Permission denied"]);
    assert!(!project.has(".git/planted"));
}
