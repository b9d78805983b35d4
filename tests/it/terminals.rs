//! Interactive work: `tty`, `input` and waiting for a pattern.

use crate::support::*;

const POLICY: &str = "presets = ['git']\n[commands]\nshell = true\nunlisted = 'allow'\n";

struct Dialogue {
    client: Client,
    id: String,
}

impl Dialogue {
    /// Returns once the output matches `prompt`.
    #[track_caller]
    fn start(project: &Project, line: &str, prompt: &str) -> Self {
        let mut client = project.start();
        let id = client.execute(json!({ "line": line, "tty": true })).job();
        let reply = client.call(
            "shell_job",
            json!({ "action": "wait", "id": id, "pattern": prompt }),
        );
        assert!(
            reply["outcome"] == "running" && !reply.notes().contains("Nothing has matched"),
            "{reply:?}"
        );
        Self { client, id }
    }

    fn send(&mut self, text: &str, pattern: &str) -> Reply {
        self.client.call(
            "shell_job",
            json!({ "action": "input", "id": self.id, "text": text, "pattern": pattern }),
        )
    }
}

#[test]
fn each_step_in_pdb_is_one_call_that_returns_only_what_is_new() {
    for project in Project::for_each_user()
        .into_iter()
        .chain([Project::new().on(Host::NoNamespaces(6))])
    {
        let project = project.policy(POLICY);
        project.write("a.py", "x = 6\ny = x * 7\nprint(y)\n");
        let mut pdb = Dialogue::start(&project, "python3 -m pdb a.py", r"\(Pdb\) ");
        assert_has(pdb.send("n\n", "").field("stdout"), &["-> y = x * 7"]);
        assert_eq!(
            pdb.send("p x * 7\n", r"\(Pdb\) ").field("stdout"),
            "p x * 7\n42\n(Pdb) "
        );
        assert_eq!(pdb.send("q\n", "never")["exitCode"], 0);
    }
}

#[test]
fn the_terminal_opens_by_its_usual_names_and_only_in_its_own_call() {
    for project in Project::for_each_user()
        .into_iter()
        .chain([Project::new().on(Host::NoNamespaces(6))])
    {
        let project = project.policy(POLICY);
        let line = "echo ready > /dev/stderr; read x < /dev/tty; echo got $x > /dev/tty";
        let mut bash = Dialogue::start(&project, line, "ready");
        bash.client.line("echo other > /dev/tty").failed();
        assert_eq!(bash.send("it\n", "never").ok(), "it\ngot it\n");
    }
}

#[test]
fn a_pattern_passes_over_the_echo() {
    let project = Project::new().policy(POLICY);
    let mut python = Dialogue::start(&project, "python3 -q", ">>>");
    let reply = python.send("import time; time.sleep(0.2); print('DONE')\n", "DONE");
    assert_has(reply.field("stdout"), &["\nDONE"]);
}

#[test]
fn a_terminal_brings_up_no_pager_that_a_strict_policy_refuses() {
    let project = Project::allowing("git").with_repository();
    let mut client = project.start();
    let id = client
        .execute(json!({ "line": "git log", "tty": true }))
        .job();
    assert_has(
        client.job("wait", &id).notes(),
        &["was refused as it started"],
    );
    let unsupervised = project.without_supervisor();
    unsupervised
        .start()
        .execute(json!({ "line": "git log", "tty": true }))
        .rejected(&["`tty`"]);
}

#[test]
fn gdb_stops_at_a_breakpoint() {
    for project in Project::for_each_user() {
        let project = project.policy(POLICY);
        project.write(
            "a.c",
            "int twice(int n) { return 2 * n; }\nint main(void) { return twice(21); }\n",
        );
        let mut gdb = Dialogue::start(&project, "cc -g a.c && gdb -q ./a.out", r"\(gdb\) ");
        assert_has(
            gdb.send("break twice\n", r"\(gdb\) ").field("stdout"),
            &["Breakpoint 1"],
        );
        assert_has(gdb.send("run\n", r"\(gdb\) ").field("stdout"), &["n=21"]);
    }
}

#[test]
fn git_add_p_stages_the_chosen_hunk() {
    let project = Project::new().with_repository().policy(POLICY);
    project.on_host("seq 30 > n; git add n; git commit -qm n; sed -i 's/^2$/two/; s/^29$/last/' n");
    let mut git = Dialogue::start(&project, "git add -p", "Stage this hunk");
    assert_has(
        git.send("n\n", "Stage this hunk").field("stdout"),
        &["+last"],
    );
    assert_eq!(git.send("y\n", "never")["exitCode"], 0);
    let staged = project.on_host("git diff --cached");
    assert!(
        staged.contains("+last") && !staged.contains("+two"),
        "{staged}"
    );
}

#[test]
fn a_full_screen_program_gives_its_screen() {
    let project = Project::new().policy(POLICY);
    project.on_host("seq -f 'row %g' 200 > rows");
    let mut less = Dialogue::start(&project, "less rows", "row 39");
    let reply = less.send("G", r"^\(END\)$");
    let screen: Vec<_> = reply.field("stdout").lines().collect();
    assert_eq!(
        (screen.len(), screen[0], screen[39]),
        (40, "row 162", "(END)"),
        "{reply:?}"
    );
    assert_eq!(less.client.job("read", &less.id)["stdout"], reply["stdout"]);
}

#[test]
fn control_c_and_the_end_of_input_reach_the_program() {
    let project = Project::new().policy(POLICY);
    let mut cat = Dialogue::start(&project, "echo ready; cat | cat; echo next; cat", "ready");
    assert_has(cat.send("", "next").field("stdout"), &["next"]);
    let mut cat = Dialogue::start(&project, "sh -c 'echo ready; exec cat'", "ready");
    assert_eq!(cat.send("\x03", "never")["signal"], 2);
}

#[test]
fn much_output_passes_through_a_terminal_whole() {
    let project = Project::new().policy(POLICY);
    let mut client = project.start();
    let id = client
        .execute(json!({ "line": "seq 50000", "tty": true }))
        .job();
    client.job("wait", &id).ok();
    let end = client.call(
        "shell_job",
        json!({ "action": "read", "id": id, "offset": -14 }),
    );
    assert_eq!(end["stdout"], "49999\r\n50000\r\n");
}

#[test]
fn wait_returns_at_a_pattern_and_from_an_offset() {
    let project = Project::new().policy(POLICY);
    let mut client = project.start();
    let id = client.execute(json!({ "line": format!("echo one; {AWAIT_GO}; echo two; sleep 600"), "background": true })).job();
    let mut wait = |mut fields: Value| {
        (fields["action"], fields["id"]) = ("wait".into(), id.clone().into());
        client.call("shell_job", fields)
    };
    assert_eq!(wait(json!({ "pattern": "^one$" }))["stdout"], "one\n");
    assert_has(
        wait(json!({ "pattern": "one", "offset": 4, "timeout": 0.05 })).notes(),
        &["Nothing has matched"],
    );
    project.write("go", "");
    assert_eq!(
        wait(json!({ "pattern": "two", "offset": 4 }))["stdout"],
        "two\n"
    );
}
