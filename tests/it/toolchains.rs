//! Toolchains where people install them, and repositories of several projects. These installations
//! are scripts laid out as their managers do it; `tests/outside/presets` has the real tools.

use crate::support::*;

fn with_presets(project: Project, presets: &str) -> Project {
    project.policy(&format!(
        "presets = [{presets}]\ncommands.shell = true\ncommands.unlisted = 'allow'\n"
    ))
}

fn program(project: &Project, path: &str, says: &str) {
    project.script(path, &format!("echo {says}"));
}

#[test]
fn nvms_default_runs_unless_the_servers_path_has_chosen() {
    let project = with_presets(Project::new(), "'node'").env("NVM_DIR", "");
    for version in ["v18.20.0", "v20.9.0", "v20.11.1", "v22.1.0"] {
        program(
            &project,
            &format!("../home/.nvm/versions/node/{version}/bin/node"),
            version,
        );
    }
    project
        .write("../home/.nvm/alias/default", "lts/iron\n")
        .write("../home/.nvm/alias/lts/iron", "20\n");
    assert_eq!(project.start().run("node").ok(), "v20.11.1\n");
    let chosen = project.home().join(".nvm/versions/node/v18.20.0/bin");
    let project = project
        .env("PATH", format!("{}:/usr/bin:/bin", chosen.display()))
        .env("NVM_BIN", chosen);
    assert_eq!(project.start().run("node").ok(), "v18.20.0\n");
}

#[test]
fn asdfs_shims_find_their_manager_and_the_owners_version_in_a_moved_folder() {
    let project = with_presets(Project::new(), "'node'");
    let data = project.root.join("asdf");
    project
        .script("../asdf/shims/node", "exec asdf exec node")
        .mkdir("../asdf/plugins/nodejs");
    project.script(
        "../home/.local/bin/asdf",
        "exec $ASDF_DATA_DIR/installs/nodejs/$(cat .tool-versions ~/.tool-versions 2>/dev/null | head -1 | cut -d' ' -f2)/bin/node",
    );
    for version in ["20", "22"] {
        program(
            &project,
            &format!("../asdf/installs/nodejs/{version}/bin/node"),
            version,
        );
    }
    project.write("../home/.tool-versions", "nodejs 20\n");
    let project = project.env("ASDF_DATA_DIR", data);
    let mut client = project.start();
    assert_eq!(client.run("node").ok(), "20\n");
    project.write(".tool-versions", "nodejs 22\n");
    assert_eq!(client.run("node").ok(), "22\n");
}

#[test]
fn a_moved_cache_is_followed_and_the_token_beside_it_is_not_readable() {
    let project = with_presets(Project::new(), "'rust', 'go'");
    project
        .write("../cargo/registry/a", "crate ")
        .write("../modules/b", "module ");
    project.write(
        "../cargo/credentials.toml",
        "[registry]\ntoken = 'hunter2'\n",
    );
    project.write(
        "../cargo/config.toml",
        "[registries.corp]\nindex = 'sparse+https://r.example/'\ntoken = 'hunter2'\n",
    );
    project.write(
        "../home/.config/go/env",
        format!("GOMODCACHE={}/modules\n", project.root.display()),
    );
    let cargo = project.root.join("cargo");
    let project = project
        .env("CARGO_HOME", cargo)
        .env("GOPRIVATE", "corp.example");
    let reply = project
        .start()
        .sh("cat $CARGO_HOME/registry/a $GOMODCACHE/b; echo $GOPRIVATE; cat $CARGO_HOME/*.toml");
    assert_has(
        reply.ok(),
        &["crate module corp.example", "sparse+https://r.example/"],
    );
    assert!(!reply.text().contains("hunter2"));
}

#[test]
fn a_change_to_the_owners_settings_counts_from_the_next_call() {
    for project in [
        Project::new(),
        Project::ordinary(),
        Project::new().on(Host::NoNamespaces(99)),
    ] {
        let project = with_presets(project, "'node'");
        let mut client = project.start();
        client.sh("cat ~/.npmrc").failed();
        for host in ["a.example", "b.example"] {
            project.write(
                "../home/.npmrc",
                format!("@corp:registry=https://{host}/\n//{host}/:_authToken=hunter2\n"),
            );
            assert_eq!(
                client.sh("cat ~/.npmrc").ok(),
                format!("@corp:registry=https://{host}/\n# _authToken is hidden\n")
            );
            client.sh("rm ~/.npmrc").ok();
            assert_has(client.sh("cat ~/.npmrc").ok(), &[host]);
        }
    }
}

#[test]
fn no_file_in_the_workspace_opens_a_folder_and_uv_is_kept_from_deleting_such_an_environment() {
    let project = with_presets(Project::new(), "'python'");
    program(&project, "../home/.local/bin/uv", "ran");
    program(&project, "../home/own-build/bin/python3", "own");
    let folder = project.home().join("own-build");
    project.write(
        ".venv/pyvenv.cfg",
        format!("home = {}/bin\n", folder.display()),
    );
    project
        .mkdir(".venv/bin")
        .link(folder.join("bin/python3"), ".venv/bin/python");
    let mut client = project.start();
    client.sh("cat ~/own-build/bin/python3").failed();
    client
        .line("uv run pytest")
        .rejected(&["uv would delete it", "`sandbox.read`"]);
    assert_eq!(
        project
            .set("sandbox.read=['~/own-build']")
            .start()
            .line("uv run pytest")
            .ok(),
        "ran\n"
    );
}

#[test]
fn the_nearest_environment_counts_in_a_line_and_in_a_script() {
    let project = with_presets(Project::new(), "'python', 'node'");
    for (folder, name) in [
        (".", "top"),
        ("services/api", "api"),
        ("services/a b", "spaced"),
    ] {
        program(&project, &format!("{folder}/.venv/bin/pytest"), name);
    }
    program(&project, "node_modules/.bin/eslint", "top");
    program(&project, "apps/web/node_modules/.bin/tsc", "web");
    project.mkdir("services/api/src");
    let mut client = project.start();
    for (line, expected) in [
        ("cd services/api/src && pytest", "api"),
        ("cd apps/web && tsc && eslint && pytest", "web top top"),
        (
            "set -eu; for each in services/*; do (cd \"$each\"; pytest); done | sort; pytest",
            "api spaced top",
        ),
        (
            "if true; then cd services/api; pytest; cd ../..; pytest; fi",
            "api top",
        ),
        ("bash -c 'cd services/api && pytest'", "api"),
        (
            "PATH=$PWD/.venv/bin:$PATH VIRTUAL_ENV=.venv; cd services/api; pytest",
            "top",
        ),
    ] {
        assert_eq!(
            Vec::from_iter(client.line(line).ok().lines()).join(" "),
            expected,
            "{line}"
        );
    }
}

#[test]
fn init_looks_through_the_repository_and_says_what_it_found() {
    let project = Project::new().with_repository();
    for file in [
        "services/api/pyproject.toml",
        "apps/web/package.json",
        "jvm/core/pom.xml",
        ".pre-commit-config.yaml",
    ] {
        project.write(file, "");
    }
    for foreign in [
        "apps/web/node_modules/x/Cargo.toml",
        "out/go.mod",
        "tests/fixtures/Makefile",
    ] {
        project.write(foreign, "");
    }
    project.write(".gitignore", "out\n");
    assert_has(
        project.cli("init").stdout,
        &[
            "Found python: services/api/pyproject.toml",
            "Found node: apps/web/package.json",
        ],
    );
    assert_has(
        project.read("policy.toml"),
        &[r#"["explore", "edit", "git", "node", "python", "java", "pre-commit"]"#],
    );
}

#[test]
fn a_folder_that_is_late_on_the_owners_path_is_late_inside() {
    let project = with_presets(Project::new(), "'python'");
    program(&project, "../tools/bin/uv", "uv");
    program(&project, "../tools/bin/python3", "shadowed");
    let path = format!("/usr/bin:/bin:{}/tools/bin", project.root.display());
    let project = project.env("PATH", path);
    let line = "for each in uv python3 git; do command -v $each; done";
    assert_eq!(project.start().sh(line).ok(), project.on_host(line));
}

#[test]
fn a_pip_that_the_same_line_makes_gets_the_grants_of_its_rule() {
    let project = with_presets(Project::new(), "'python'");
    let explained = project.cli("explain -- new/bin/pip install a").stdout;
    assert_has(explained, &["ask\n", "network    *", "registry:python"]);
}
