//! Each preset on a small real project. `tests/outside/presets` adds the ones that download or need
//! Go.

use crate::support::*;

/// With the real toolchains, which live in the real home folder.
fn project(presets: &str) -> Project {
    let project = Project::new().policy(&format!("presets = [{presets}]\nlimits.timeout = '2m'"));
    let state = project.root.join("state");
    let project = project
        .env("PATH", std::env::var("PATH").unwrap())
        .env("HOME", std::env::home_dir().unwrap())
        .env("XDG_STATE_HOME", state);
    std::env::var("RUSTUP_HOME")
        .into_iter()
        .fold(project, |project, home| project.env("RUSTUP_HOME", home))
}

#[test]
fn explore_reads_with_sed_and_awk_and_writes_only_with_edit() {
    let project = project("'explore'");
    project.write("data", "h\n1 a\n2 b\n");
    let mut client = project.start();
    assert_eq!(
        client.line("sed -n 2,3p data | awk '$1>1 {print $2}'").ok(),
        "b\n"
    );
    client.line("sed -i s/a/z/ data").failed();
    client.line("sed '1e touch made' data");
    assert_has(
        client.line("echo x > made").failed().notes(),
        &["read-only"],
    );
    assert!(!project.has("made"));

    project.on_host("git init -q");
    let project = project.set("presets=['edit']");
    let mut client = project.start();
    client
        .line("mkdir d && sed -i s/a/z/ data && cat data > d/copy && mv d e && rm data")
        .ok();
    client.line("rm -rf .git/refs").failed();
    assert_eq!(project.read("e/copy"), "h\n1 z\n2 b\n");
}

#[test]
fn a_preset_cannot_undo_the_owners_read_only() {
    let project = Project::new().policy(
        "presets = ['explore', 'edit']\n[[rules]]\ncommand = ['sed']\ndecision = 'allow'\nsandbox.read_only = true",
    );
    project.write("data", "a");
    project.start().line("sed -i s/a/b/ data").failed();
}

#[test]
fn git_commits_under_the_owners_name_without_the_owners_credentials() {
    let project = Project::ordinary()
        .with_repository()
        .policy("presets = ['explore', 'git']");
    project.on_host("git config --global http.extraHeader 'Authorization: SECRET';  echo SECRET > ~/.git-credentials");
    project.write("new", "text");
    let mut client = project.start();
    let reply = client.line(
        "git switch -qc fix && git add -A && git commit -qm new && git stash list && git log -1 --format='%an <%ae>'",
    );
    assert_eq!(
        reply.text(),
        "Owner <owner@example.com>\n\nChange 1: modified .git/."
    );
    assert!(
        !client
            .line("git config --list; cat ~/.gitconfig ~/.git-credentials")
            .text()
            .contains("SECRET")
    );
    client.line("git push").rejected(&["nobody to ask"]);
}

#[test]
fn rust_builds_and_tests_a_crate_with_a_dependency_from_the_shared_cache() {
    let project = project("'explore', 'edit', 'rust'");
    project.write(
        "Cargo.toml",
        "[package]\nname = 'demo'\nedition = '2021'\n[dependencies]\nhex = '0.4'",
    );
    project.write(
        "src/main.rs",
        "fn main() { println!(\"{}\", hex::encode(\"a\")) }\n#[test]\nfn works() { main() }",
    );
    let mut client = project.start();
    assert_eq!(
        client
            .line("cargo test -q > /dev/null && cargo run -q")
            .text(),
        "61\n\nChange 1: created Cargo.lock, target/."
    );
    assert_eq!(
        client
            .line("ls ~/.cargo | grep -v -x -e bin -e registry -e git -e config.toml")
            .field("stdout"),
        ""
    );
    for place in ["~/.cargo/bin/x", "~/.cargo/registry/x"] {
        client.line(&format!("touch {place}")).failed();
    }
}

#[test]
fn node_runs_its_tests() {
    let project = project("'node'");
    project
        .write(
            "package.json",
            r#"{ "scripts": { "test": "node --test" } }"#,
        )
        .write("a.test.js", "require('node:test')('adds', () => {})");
    assert_has(project.start().line("npm test").ok(), &["pass 1"]);
}

#[test]
fn python_runs_multiprocessing_and_asyncio() {
    let project = project("'python'");
    project.write(
        "test_it.py",
        "import asyncio, multiprocessing, unittest\nclass It(unittest.TestCase):\n  def test(self):\n    \
         with multiprocessing.Pool(2) as pool: self.assertEqual(pool.map(abs, [-1]), [1])\n    asyncio.run(asyncio.to_thread(print))",
    );
    assert_has(
        project
            .start()
            .line("python3 -m venv --without-pip .venv && .venv/bin/python -m unittest")
            .text(),
        &["OK"],
    );
}

#[test]
fn make_builds_with_the_c_compiler() {
    let project = Project::ordinary().policy("presets = ['make']");
    project
        .write(
            "main.c",
            "#include <stdio.h>\nint main() { puts(\"built\"); }",
        )
        .write("Makefile", "test: main\n\t@./main\n");
    assert_has(project.start().line("make -j2 test").ok(), &["built"]);
}

#[test]
fn a_refusal_is_short_and_names_what_is_allowed_or_the_field_to_use() {
    let project = Project::new().set("presets=['explore','edit','git','rust']");
    let mut client = project.start();
    for (line, parts) in [
        ("perl5x", ["`perl5x`", "Allowed: ls"]),
        ("cargo frob", ["cargo frob", "build"]),
    ] {
        let reply = client.run(line);
        assert!(reply.rejected(&parts).text().len() < 600, "{reply:?}");
    }
    client
        .run("timeout 60 ls")
        .rejected(&["the call's `timeout`"]);
}

#[test]
fn a_virtual_environment_finds_a_managers_python_and_opens_nothing_else() {
    for project in Project::for_each_user() {
        let conda = project.home().join("conda");
        let project = project.policy("presets = ['python']\ncommands.allow = ['cat']");
        project.write(
            "../home/.conda/environments.txt",
            format!("{}\r\n", conda.display()),
        );
        project
            .write("../home/conda/.condarc", "token")
            .mkdir(".venv/bin");
        let places = [
            (".pyenv/versions/3.1", true),
            ("conda", true),
            ("private", false),
        ];
        for (place, _) in places {
            project.script(&format!("../home/{place}/bin/python"), "echo ran");
        }
        for (place, is_known) in places {
            project.on_host(&format!("ln -sf ~/{place}/bin/python .venv/bin/python"));
            let mut client = project.start();
            assert_eq!(
                client.run(".venv/bin/python")["stdout"] == "ran\n",
                is_known,
                "{place}"
            );
            client.line("cat ~/conda/.condarc").failed();
        }
    }
}

#[test]
fn a_build_that_lacks_a_download_is_told_to_fetch() {
    let project = Project::new().set("presets=['node']");
    assert_has(
        project
            .start()
            .run("npm exec --yes absent-package")
            .failed()
            .notes(),
        &["Download first"],
    );
}
