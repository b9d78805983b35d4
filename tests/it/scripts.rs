//! Lines that run in bash, the programs that they start, and requests.

use proptest::prelude::*;
use proptest::sample::select;

use crate::approval::{can_ask, choosing, converse};
use crate::support::*;

const OPEN: &str = "[commands]\nshell = true\nunlisted = 'allow'\n[sandbox]\nrequests = true\n";
const RULES: &str = "[[rules]]\ncommand = ['shred']\ndecision = 'deny'\nreason = 'It cannot be undone.'\n\
                     [[rules]]\ncommand = ['touch']\ndecision = 'ask'\n";

fn on_each_host() -> impl Iterator<Item = Project> {
    let bare = Project::new().on(Host::NoNamespaces(6));
    Project::for_each_user()
        .into_iter()
        .chain([bare])
        .map(|project| project.policy(&format!("{OPEN}{RULES}")))
}

/// Makes the call, and agrees to it. Also returns what the person was shown.
#[track_caller]
fn agree(client: &mut Client, arguments: Value) -> (Reply, String) {
    let call = json!({ "name": "shell_execute", "arguments": arguments });
    let mut shown = String::new();
    let reply = converse(client, Era::Handshake, call, choosing("once"), |form, _| {
        shown = form["message"].as_str().unwrap().into()
    });
    (reply, shown)
}

#[test]
fn under_an_init_policy_a_line_does_what_it_does_in_bash() {
    let lines = [
        "false; echo $?",
        "for n in {a,b}; do echo $(echo $n); done",
        "diff <(echo a) <(echo b)",
        "(cd sub && basename $PWD); set -e; false; echo no",
        "export A=1; B=2 printenv A B",
        "{ time true; } 2>/dev/null",
        "source sub/activate && tool",
        "timeout 60 echo one",
        "find sub -name tool -exec echo found {} +",
        "bash -lc 'echo $0'",
        "./sub/tool",
        "echo 'int main(){return 3;}' | cc -x c - && ./a.out",
        "f() { return 4; }; f",
        "echo --version",
        "cat <<EOF\n$((6 * 7))\nEOF",
        "echo a | while read x; do echo $x > /dev/stdout; done | cat",
        "no-such-program 2>/dev/null",
    ];
    for project in Project::for_each_user() {
        project
            .script("sub/tool", "echo tool")
            .write("sub/activate", "PATH=$PWD/sub:$PATH\n");
        project.write("../home/.bashrc", "echo started\n");
        assert_eq!(project.cli("init").code, 0);
        let mut client = project.start();
        for line in lines {
            project.write("line", line);
            let expected =
                project.on_host("bash --norc -c \"$(cat line)\" </dev/null || echo \"exit $?\"");
            let reply = client.line(line);
            let exit = if reply["exitCode"] == 0 {
                String::new()
            } else {
                format!("exit {}\n", reply["exitCode"])
            };
            assert_eq!(
                format!("{}{exit}", reply.field("stdout")),
                expected,
                "{line}: {reply:?}"
            );
        }
        assert_has(client.line("cd sub").notes(), &["only for its own call"]);
    }
}

#[test]
fn a_strict_policy_still_runs_no_script() {
    let project = Project::new();
    assert_eq!(project.cli("init --strict").code, 0);
    let mut client = project.start();
    client.line("echo $HOME").rejected(&[]);
    client.line("perl -e 1").rejected(&["not allowed"]);
}

#[test]
fn a_denied_command_that_can_be_seen_stops_the_whole_script() {
    for project in on_each_host().chain([Project::new()
        .policy(&format!("{OPEN}{RULES}"))
        .without_supervisor()])
    {
        let mut client = project.start();
        for inner in [
            "shred f",
            "echo $(shred f)",
            "timeout 5 env A=1 shred f",
            "sh -c 'shred f'",
            "find . -exec shred {} +",
        ] {
            client
                .line(&format!("echo $$ > made; {inner}"))
                .rejected(&["shred", "cannot be undone"]);
        }
        assert!(!project.has("made"));
    }
}

#[test]
fn a_program_is_judged_as_it_starts() {
    for project in on_each_host() {
        project.write("f", "kept").write(
            "build.py",
            "import os\nos.system('touch built')\nos.execvp('shred', ['shred', 'f'])\n",
        );
        let mut client = project.start();
        let reply = client.line("p=shr; ${p}ed f; echo $?; uname > /dev/null");
        assert_eq!(reply.ok(), "126\n");
        assert_has(reply.notes(), &["`shred` was refused", "cannot be undone"]);
        assert_has(
            client.line("p=touch; $p made").failed().notes(),
            &["call it by itself"],
        );
        // What a build starts meets deny rules alone.
        assert_has(
            client.line("python3 build.py").failed().notes(),
            &["`shred` was refused"],
        );
        assert!(project.read("f") == "kept" && project.has("built") && !project.has("made"));
        let record = &client.records()[0];
        assert_eq!(
            (&record["refused"], &record["started"]),
            (&json!(["shred", "f"]), &json!([["uname"]]))
        );
    }
}

#[test]
fn the_person_sees_the_whole_script_once() {
    let project = Project::new().policy(&format!("{OPEN}{RULES}"));
    let mut client = project.start_as(Era::Handshake, can_ask());
    let (reply, shown) = agree(
        &mut client,
        json!({ "line": "for n in a b; do touch $n; done; echo end" }),
    );
    assert_eq!(reply.ok(), "end\n");
    assert_has(shown, &["for n in a b; do touch $n; done; echo end"]);
    assert!(project.has("a") && project.has("b"));
}

#[test]
fn a_program_starts_only_its_known_helpers() {
    for project in Project::for_each_user() {
        let project = project.policy("[commands]\nallow = ['tar']\n[[rules]]\ncommand = ['make']\ndecision = 'allow'\nruns_code = true\nstarts = ['echo']\n");
        project
            .write("f", "")
            .write("Makefile", "all:\n\techo fine\n\ttouch made\n");
        let mut client = project.start();
        client.run("tar czf a.tgz f").ok();
        let reply = client.run("make -s");
        assert_eq!(reply.failed()["stdout"], "fine\n");
        assert_has(reply.notes(), &["may start only: echo"]);
        assert!(!project.has("made"));
    }
    let project = Project::allowing("awk");
    project.write("p.awk", "BEGIN { system(\"touch made\") }");
    project.start().run("awk -f p.awk");
    assert!(!project.has("made"));
}

#[test]
fn an_option_that_the_guards_miss_starts_nothing() {
    let project = Project::allowing("wget");
    project.script("ask", "touch made");
    let reply = project
        .start()
        .run("wget -e use_askpass=./ask http://127.0.0.1:1/");
    assert_has(reply.failed().notes(), &["may start no other program"]);
    assert!(!project.has("made"));
}

#[test]
fn what_a_call_leaves_running_is_a_job() {
    for project in on_each_host() {
        let mut client = project.start();
        let marker = marker();
        let reply = client.line(&format!(
            "({AWAIT_GO}; echo late > made; sleep {marker}) & echo early"
        ));
        assert_eq!(reply.ok(), "early\n");
        project.write("go", "");
        eventually("the job goes on", || sleepers(&marker) == 1);
        client.job("stop", &reply.job());
        eventually("the job ends", || !is_running(&marker));
        assert_eq!(project.read("made"), "late\n");
    }
}

#[test]
fn a_failure_names_the_request_that_opens_the_way_for_one_call() {
    let project = Project::new().policy(OPEN);
    project.write("../data/f", "text");
    let file = project.path("../data/f").canonicalize().unwrap();
    let (line, entry) = (
        format!("cat {}", file.display()),
        format!("read:{}", file.display()),
    );
    let mut client = project.start_as(Era::Handshake, can_ask());
    assert_has(client.line(&line).failed().notes(), &[&entry]);
    let (reply, shown) = agree(&mut client, json!({ "line": line, "request": [entry] }));
    assert_eq!(reply.ok(), "text");
    assert_has(shown, &[file.to_str().unwrap()]);
    client.line(&line).failed();

    for entry in [
        format!("read:{}", project.state().display()),
        "write:policy.toml".into(),
        "read:~/.ssh".into(),
        "open:x".into(),
    ] {
        client
            .execute(json!({ "line": "true", "request": [entry] }))
            .rejected(&[]);
    }
}

#[test]
fn what_a_script_started_is_audited_without_its_secrets() {
    let project = Project::new()
        .policy(OPEN)
        .env("MY_TOKEN", "hunter2")
        .set("env.pass=['MY_TOKEN']");
    let mut client = project.start();
    client.line("/bin/echo $MY_TOKEN").ok();
    assert_eq!(
        client.records()[0]["started"],
        json!([["echo", "[masked]"]])
    );
}

#[test]
fn a_line_does_the_same_with_and_without_bash() {
    let command = select(
        &[
            "echo a 'b  c'",
            "cat f",
            "cat absent",
            "sort -r",
            "true",
            "false",
            "ls *.txt",
            "printf '%s\\n' \"x y\"",
            "wc -l",
        ][..],
    );
    let redirect = select(
        &[
            "",
            "",
            " > out",
            " >> log",
            " 2>&1",
            " < f",
            " 2>/dev/null",
            " > sub/../o.txt",
        ][..],
    );
    let stage = (command, redirect).prop_map(|(command, redirect)| format!("{command}{redirect}"));
    // Two stages of a pipeline that open one file would race.
    let step = (
        stage,
        select(&["", " | sort", " | wc -c"][..]),
        select(&["; ", " && ", " || "][..]),
    );
    let line = prop::collection::vec(step, 1..4).prop_map(|steps| {
        let steps = steps
            .iter()
            .map(|(stage, filter, joint)| format!("{stage}{filter}{joint}"));
        steps.collect::<String>() + "cat"
    });
    let projects = [(); 2].map(|()| Project::new().policy(OPEN));
    let clients = std::cell::RefCell::new(projects.each_ref().map(|project| {
        project
            .write("f", "1\n2\n")
            .write("a.txt", "")
            .mkdir("sub")
            .start()
    }));
    let check = |line: String| {
        let lines = [line.clone(), format!("{{ {line}; }}")];
        let [plain, script] = [0, 1].map(|index| {
            let reply = clients.borrow_mut()[index].line(&lines[index]);
            let files = projects[index].on_host("grep -r '' . | sort; ls; rm -f out log o.txt");
            (
                reply["stdout"].clone(),
                reply["stderr"].clone(),
                reply["exitCode"].clone(),
                files,
            )
        });
        prop_assert_eq!(plain, script, "{}", line);
        Ok(())
    };
    seeded(80).run(&line, check).unwrap();
}
