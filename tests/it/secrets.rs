//! The usual secrets are hidden in all their forms, and work goes on around them.

use crate::supervisor::supervised_hosts;
use crate::support::*;

const KEY: &str = "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----\n";
const SECRETS: [(&str, &str); 22] = [
    (".env", "A=hunter2\n"),
    (".env~", "A=hunter2\n"),
    (".envrc", "export A=hunter2\n"),
    (".dev.vars", "A=hunter2\n"),
    ("deploy/prod.env", "A=hunter2\n"),
    (".next/standalone/.env", "A=hunter2\n"),
    (".next/standalone/apps/web/.env.local", "A=hunter2\n"),
    (".npmrc", "fund=false\n//r.example/:_authToken=hunter2\n"),
    (".yarnrc.yml", "npmAuthToken: hunter2\n"),
    (".pypirc", "[pypi]\npassword = hunter2\n"),
    (".netrc", "machine a.example password hunter2\n"),
    (".git-credentials", "https://me:hunter2@a.example\n"),
    (".aws/credentials", "[default]\nkey = hunter2\n"),
    (
        ".docker/config.json",
        r#"{"auths":{"a":{"auth":"hunter2"}}}"#,
    ),
    ("keys/id_ed25519", KEY),
    ("certs/server.pem", KEY),
    ("certs/server.key", KEY),
    ("certs/server.p12", "hunter2"),
    ("config/master.key", "hunter2hunter2hunter2\n"),
    ("gcp/service-account.json", r#"{"private_key":"hunter2"}"#),
    ("infra/terraform.tfstate", "hunter2"),
    ("infra/prod.tfvars", "db_password = \"hunter2\"\n"),
];

fn repositories() -> impl Iterator<Item = Project> {
    let hosts = supervised_hosts().into_iter();
    hosts.map(|project| project.with_repository().set("env.git_identity=true"))
}

#[test]
fn a_search_finds_none_of_the_usual_secrets_and_still_finds_what_is_harmless() {
    let hosts = repositories().chain([Project::ordinary()
        .with_shell()
        .with_repository()
        .without_supervisor()]);
    for project in hosts {
        project
            .write(".gitignore", ".next\n")
            .write("tests/fixture.key", KEY.replace("hunter2", "fixture"));
        project.on_host(
            "git add .; git commit -qm a; git remote add o https://me:hunter2@a.example/r",
        );
        for (name, content) in SECRETS {
            project.write(name, content);
        }
        project.write("certs/ca.pem", "-----BEGIN CERTIFICATE-----\n");
        let search = "grep -rl hunter2 . 2> /dev/null | wc -l";
        assert_eq!(project.start_unfenced().sh(search).ok(), "23\n");
        let mut client = project.start();
        assert_eq!(client.sh(search).ok(), "0\n");
        let harmless = client.sh("cat certs/ca.pem tests/fixture.key .npmrc; git remote -v");
        assert_has(
            harmless.ok(),
            &[
                "CERTIFICATE",
                "fixture",
                "fund=false",
                "stand-in",
                "https://a.example/r",
            ],
        );
        assert_has(
            client.sh("cat keys/id_ed25519").failed().notes(),
            &["hidden", "sandbox.hide"],
        );
        let listed = project.cli("check").stdout;
        assert_eq!(listed.matches("hidden: ").count(), 23, "{listed}");
    }
}

#[test]
fn a_stand_in_names_its_keys_shows_what_is_revealed_and_never_reaches_the_real_file() {
    for project in repositories() {
        let project = project
            .set("sandbox.reveal=['PORT']")
            .set("sandbox.hide=['.env.listed']");
        let real = "\u{feff}PORT=3000\r\nTOKEN=hunter2\r\n";
        project
            .write(".env", real)
            .write(".env.listed", real)
            .link(".env", ".env.link");
        let mut client = project.start();
        assert_eq!(
            client.sh(". ./.env; echo $PORT ${TOKEN-unset}").ok(),
            "3000 unset\n"
        );
        assert_has(client.sh("cat .env.link").ok(), &["stand-in", "# TOKEN"]);
        client.sh("cat .env.listed").failed();
        for script in [
            "sed -i s/3/4/ .env",
            "echo A=1 >> .env",
            "cat .env > x && mv x .env",
            "rm .env",
        ] {
            assert_has(
                client.sh(script).failed().notes(),
                &["`.env` holds a secret"],
            );
        }
        assert_eq!(project.read(".env"), real);
    }
}

#[test]
fn a_tracked_file_shows_its_committed_version_and_the_owners_edit_stays_hidden_and_whole() {
    for project in repositories() {
        project.write(".env", "A=committed\n");
        project.on_host("git add .env; git commit -qm a");
        let mut client = project.start();
        assert_eq!(client.sh("cat .env").ok(), "A=committed\n");
        project.write(".env", "A=committed\nB=hunter2\n");
        assert_eq!(client.sh("cat .env").ok(), "A=committed\n");
        for script in [
            "git diff --exit-code && test -z \"$(git status --porcelain)\"",
            "echo two >> tracked.txt && git commit -qam b",
            "echo three >> tracked.txt && git stash -q && git stash pop -q",
            "git reset -q --hard && git checkout -q -- .",
            "git update-index --force-remove .env && ! grep hunter2 .env && git reset -q",
        ] {
            client.sh(script).ok();
        }
        client.sh("echo A=1 > .env").failed();
        assert_eq!(project.read(".env"), "A=committed\nB=hunter2\n");
        assert_eq!(
            project.on_host("git status --porcelain; git show HEAD:.env"),
            " M .env\nA=committed\n"
        );
    }
}

#[test]
fn what_a_command_made_is_its_own_until_the_owner_changes_it() {
    for project in repositories() {
        let mut client = project.start();
        client.sh("mkdir a && echo A=1 > a/.env.test && echo A=1 > .env && echo 'PRIVATE KEY' > k.pem").ok();
        client.sh("mv a b && sed -i s/1/2/ b/.env.test").ok();
        client.line("sh -c 'echo B=1' >> .env").ok();
        let mut client = project.start();
        assert_eq!(
            client.sh("cat b/.env.test .env k.pem").ok(),
            "A=2\nA=1\nB=1\nPRIVATE KEY\n"
        );
        project.on_host("echo C=hunter2 >> .env");
        assert_has(client.sh("cat .env").ok(), &["stand-in", "# C\n"]);
        client.sh("rm .env").failed();
        client.sh("rm -r b k.pem").ok();
    }
}

#[test]
fn a_jobs_own_file_is_hidden_from_it_once_the_owner_adds_to_it() {
    for project in repositories() {
        let mut client = project.start();
        let script = "echo A=1 > .env; echo up; until [ -e end ]; do sleep 0.01; done; cat .env";
        let job = client.background(&format!("sh -c '{script}'"));
        client.await_output(&job, "up");
        let records = project.state().join("own-files/1");
        eventually("the server has seen the file closed", || {
            records.read_dir().is_ok_and(|mut all| all.next().is_some())
        });
        project.on_host("echo B=hunter2 >> .env; touch end");
        assert_has(client.job("wait", &job).ok(), &["stand-in", "# B\n"]);
    }
}

#[test]
fn a_job_that_holds_a_file_open_is_stopped_when_that_gains_a_secret() {
    for project in repositories() {
        project
            .write(".env", "up\n")
            .write(".npmrc", "up\n")
            .on_host("git add .env");
        let mut client = project.start();
        for name in [".env", ".npmrc"] {
            let job = client.background(&format!("sh -c 'tail -s 0.01 -f {name}'"));
            client.await_output(&job, "up");
            project.on_host(&format!("echo token=hunter2 >> {name}"));
            let reply = client.job("wait", &job);
            assert_eq!(reply["stdout"], "up\n");
            assert_has(reply.text(), &["was stopped", name]);
        }
    }
}

#[test]
fn staging_uncovers_no_secret_for_good_and_never_takes_a_stand_in() {
    for project in repositories() {
        project.write(".env", "A=hunter2\n").on_host("git add .env");
        let mut client = project.start();
        client.sh("true").ok();
        project.on_host("git reset -q");
        assert_has(client.sh("cat .env").ok(), &["stand-in"]);
        client.sh("git add -f .env").failed();
        client.sh("git add -Nf .env").ok();
        assert_has(client.sh("cat .env").ok(), &["stand-in"]);
    }
}

#[test]
fn the_owners_change_to_gits_config_does_not_uncover_its_password_for_a_running_call() {
    let project = with_secrets_to_save();
    project.on_host("git remote add o https://me:hunter2@a.example/r");
    let mut client = project.start();
    let call = begin_script(
        &project,
        &mut client,
        "until [ -e end ]; do sleep 0.01; done; git remote -v",
    );
    project.on_host("git config a.b c");
    client.await_log("covered");
    project.write("end", "");
    assert_has(client.reply(call).ok(), &["https://a.example/r"]);
}

/// The ways in which people save, for a secret that is there, a new one, and one of the owner's.
const SAVES: [(&str, &str); 5] = [
    (".env", "sed s/old/hunter2/ .env > t; mv t .env"),
    (".env.local", "echo A=hunter2 > .env.local"),
    (".env.tracked", "echo A=hunter2 >> .env.tracked"),
    ("notes.secret", "echo hunter2 > notes.secret"),
    ("conf/named", "echo hunter2 > t; mv t conf/named"),
];

fn with_secrets_to_save() -> Project {
    let project = Project::ordinary().with_shell().with_repository();
    let project = project
        .set("sandbox.hide=['*.secret', 'conf/named']")
        .env("MCP_SHELL_LOG", "debug");
    project
        .write(".env", "A=old\n")
        .write("conf/named", "old")
        .write(".env.tracked", "");
    project.on_host("git add .env.tracked");
    project
}

fn begin_script(project: &Project, client: &mut Client, script: &str) -> u64 {
    let call = client.begin_call(
        "shell_execute",
        json!({ "command": ["sh", "-c", format!("touch up; {script}")] }),
    );
    eventually("the command runs", || project.has("up"));
    call
}

#[test]
fn a_secret_that_is_saved_beside_a_call_is_covered_and_the_call_runs_on() {
    for (name, save) in SAVES {
        let project = with_secrets_to_save();
        let mut client = project.start();
        let script = format!("until [ -e end ]; do sleep 0.01; done; cat {name}; echo done");
        let call = begin_script(&project, &mut client, &script);
        project.on_host(save);
        client.await_log("covered");
        project.write("end", "");
        let reply = client.reply(call);
        assert!(
            reply.ok().ends_with("done\n") && !reply.text().contains("hunter2"),
            "{reply:?}"
        );
    }
}

#[test]
fn a_call_that_reads_a_secret_before_it_is_covered_is_stopped_and_shows_nothing_of_it() {
    let elsewhere = ("a/b/.env", "mkdir -p a/b; echo A=hunter2 > a/b/.env");
    let fleeting = (
        ".env.gone",
        "echo A=hunter2 > .env.gone; until [ -e read ]; do sleep 0.01; done; rm .env.gone",
    );
    for (name, save) in SAVES.into_iter().chain([elsewhere, fleeting]) {
        for reading in ["cat \"$1\"", "exec 3< \"$1\"; (sleep 1; cat <&3) &"] {
            let project = with_secrets_to_save();
            let mut client = project.start();
            // The supervisor needs the server only for a call's first change.
            let script = format!(
                "set -- {name}; touch ready; until [ -e go ] && [ -s $1 ]; do sleep 0.01; done; {reading}\ntouch read; wait"
            );
            let call = begin_script(&project, &mut client, &script);
            eventually("it is ready", || project.has("ready"));
            let paused = Paused::new(vec![client.pid()]);
            let (before, after) = save
                .split_once("; until")
                .map_or((save, String::new()), |(a, b)| (a, format!("until{b}")));
            project.on_host(&format!("{before}; touch go; {after}"));
            eventually("it has read the secret", || project.has("read"));
            drop(paused);
            let reply = client.reply(call);
            assert!(
                !reply.text().contains("hunter2"),
                "{name}, {reading}: {reply:?}"
            );
            assert_has(reply.field("error"), &["was stopped", name]);
        }
    }
}

#[test]
fn a_calls_own_files_with_such_names_never_stop_it_or_the_call_beside_it() {
    let project = with_secrets_to_save();
    let mut client = project.start();
    let beside = begin_script(
        &project,
        &mut client,
        "until [ -e end ]; do sleep 0.01; done",
    );
    let script = "for n in 1 2 3; do mkdir $n; echo A=1 | tee $n/.env $n/id_rsa $n/a.secret; sleep 0.02; cat $n/.env $n/*; rm -r $n; done; touch end";
    client.sh(script).ok();
    client.reply(beside).ok();
}
