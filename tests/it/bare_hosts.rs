//! Hosts without user namespaces. `fence` and `masks` hold the promises there too; this is what
//! differs.

use crate::support::*;

#[test]
fn the_quick_start_works_wherever_the_namespace_is_refused_and_on_every_landlock_abi() {
    let late_refusal = Host::has_namespaces().then_some(Host::LateRefusal);
    for host in (1..=10).map(Host::NoNamespaces).chain(late_refusal) {
        let project = Project::allowing("ls,cat,grep").on(host);
        project.write("a", "text\n").write(".netrc", "SECRET");
        let mut client = project.start();
        assert_eq!(client.line("ls && cat a | grep -c text").ok(), "a\n1\n");
        client.run("cat .netrc").failed();
        assert_eq!(client.records()[0]["sandbox"], "landlock", "{host:?}");
        assert_has(client.log(), &["Landlock alone", "shellfence doctor"]);
    }
}

#[test]
fn builds_commits_and_new_files_work_beside_hidden_and_protected_ones() {
    for mode in ["enforce", "outer"] {
        let project = Project::ordinary()
            .with_shell()
            .with_repository()
            .policy("")
            .on(Host::NoNamespaces(99));
        let project = project
            .env("MCP_SHELL_SANDBOX", mode)
            .set("env.git_identity=true");
        project
            .write("main.c", "int main() { return 0; }")
            .write(".netrc", "SECRET");
        let mut client = project.start();
        client
            .sh("cc -o app main.c && ./app && git add app && git commit -qm app")
            .ok();
        crate::fence::assert_denied(&mut client, "cat .netrc");
        assert_eq!(client.records()[0]["sandbox"], "landlock");
    }
}

#[test]
fn without_a_supervisor_editing_works_but_a_new_file_beside_a_mask_is_refused_with_the_fixes() {
    let project = Project::ordinary()
        .with_shell()
        .with_repository()
        .policy("");
    let project = project.on(Host::NoNamespaces(99)).without_supervisor();
    project.mkdir("src");
    let mut client = project.start();
    client
        .sh("echo two >> tracked.txt && cd src && echo > a && mv a b && mktemp && git status")
        .ok();
    for script in ["echo > new", "git add tracked.txt"] {
        assert_has(
            client.sh(script).failed().notes(),
            &["shellfence doctor", "outer"],
        );
    }
    project.write("later", "made by the owner");
    client.sh("echo >> later").ok();
}

#[test]
fn without_a_supervisor_outer_lets_commits_work() {
    let project = Project::ordinary()
        .without_supervisor()
        .with_shell()
        .with_repository()
        .on(Host::NoNamespaces(99))
        .env("MCP_SHELL_SANDBOX", "outer");
    let project = project.set("env.git_identity=true");
    project.write("main.c", "int main() { return 0; }");
    let mut client = project.start();
    client.sh("git add . && git commit -qm app").ok();
    assert_eq!(client.records()[0]["sandbox"], "outer");
}

#[test]
fn the_scratch_folder_goes_with_the_server() {
    let project = Project::new().with_shell().on(Host::NoNamespaces(99));
    let mut client = project.start();
    let file = client.sh("mktemp").ok().trim().to_owned();
    assert!(project.has(&file));
    client.kill();
    eventually("the folder is gone", || !project.has(&file));
}

#[test]
fn what_cannot_be_enforced_is_refused() {
    let project = Project::allowing("true")
        .on(Host::NoNamespaces(99))
        .set("sandbox.network=['example.com']");
    project
        .start()
        .run("true")
        .rejected(&["need user namespaces", "shellfence doctor"]);
    for mode in ["enforce", "outer"] {
        let project = Project::allowing("true")
            .on(Host::NoNamespaces(0))
            .env("MCP_SHELL_SANDBOX", mode);
        project
            .start()
            .run("true")
            .rejected(&["MCP_SHELL_SANDBOX=off"]);
        project.start_unfenced().run("true").ok();
    }
}
