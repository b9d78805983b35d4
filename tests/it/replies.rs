//! `limits.reply`, `limits.hand_off`, and secrets in output.

use crate::support::*;

fn project() -> Project {
    Project::allowing("seq,cat,printf")
        .with_shell()
        .set("limits.reply='2KiB'")
        .set("limits.on_output_limit=truncate")
}

#[test]
fn a_long_reply_keeps_head_and_tail_of_both_streams_and_a_job_holds_the_rest() {
    let project = project();
    let mut client = project.start();
    assert!(client.run("seq 100")["jobId"].is_null() && !project.state().exists());
    let reply = client.sh("seq 100000; seq -f e%g 9000 >&2; exit 2");
    let (stdout, stderr) = (reply.field("stdout"), reply.field("stderr"));
    assert!(
        stdout.starts_with("1\n2\n")
            && stdout.ends_with("100000\n")
            && stderr.starts_with("e1\n")
            && stderr.ends_with("e9000\n")
    );
    assert!(stdout.len() + stderr.len() <= 2048 && stdout.len().min(stderr.len()) > 900);
    let (head, rest) = stdout.split_once("[… ").unwrap();
    let (mark, tail) = rest.split_once("…]\n").unwrap();
    assert_eq!(
        mark,
        format!(
            "{} bytes left out, from offset {} ",
            588_895 - head.len() - tail.len(),
            head.len()
        )
    );
    assert!(reply.text().starts_with("Exit code 2.") && reply.text().contains(&reply.job()));
    assert_has(
        client
            .call(
                "shell_job",
                json!({ "action": "read", "id": reply.job(), "pattern": "^50000$" }),
            )
            .field("stdout"),
        &[":50000\n"],
    );
    assert!(
        client
            .sh("seq 100000; echo short >&2")
            .field("stdout")
            .len()
            > 1900
    );
}

#[test]
fn colours_frames_huge_lines_and_binary_output_are_made_readable() {
    let project = project();
    let frames: String = (0..5000)
        .map(|frame| format!("\u{1b}[32m{frame}%\u{1b}[0m\r"))
        .collect();
    project
        .write("frames", frames + "done\n\u{1b}]0;title\u{7}crlf\r\n")
        .write("line", format!("start{}end\nnext\n", "x".repeat(2_000_000)));
    let mut client = project.start();
    let reply = client.run("cat frames");
    assert_eq!(
        (reply.text().as_str(), &reply["stdoutTruncated"]),
        ("done\ncrlf\r\n", &json!(false))
    );
    let clipped = client.run("cat line");
    assert!(
        clipped.ok().starts_with("startxx")
            && clipped.ok().ends_with("xxend\nnext\n")
            && clipped.ok().len() <= 2048,
        "{clipped:?}"
    );
    assert!(
        client
            .run("cat /usr/bin/cat")
            .ok()
            .starts_with("[binary output: ")
    );
    assert_eq!(client.run(r"printf 'a\0b\0'").ok(), "a␀b␀");
}

#[test]
fn the_true_end_of_a_long_build_is_kept_in_constant_memory() {
    let project = project();
    let mut client = project.start();
    let reply = client.sh("echo first; yes compiling | head -c 500000000; echo; echo error: last");
    assert!(reply.ok().starts_with("first\n") && reply.ok().ends_with("error: last\n"));
    assert!(status_field(client.pid(), "VmHWM").unwrap() < 70_000);
}

#[test]
fn no_message_passes_ten_mebibytes_whatever_the_settings() {
    let project = Project::new().with_shell().set("limits.output='64MiB'");
    let mut client = project.start();
    for script in [
        "head -c 1000000 /dev/zero",
        "head -c 9000000 /dev/zero | tr '\\0' '\"'; head -c 2000000 /dev/zero >&2; false",
    ] {
        let reply = client.sh(script);
        assert!(reply["stdoutTruncated"] == true && reply.notes().contains("10 MiB"));
    }
}

#[test]
fn a_call_that_ends_before_hand_off_is_no_job_and_the_usual_timeout_does_not_bind_it() {
    let project = Project::new()
        .with_shell()
        .set("limits.hand_off='1h'")
        .set("limits.timeout='10ms'");
    let reply = project.start().sh("sleep 0.1");
    assert_eq!(reply.ok(), "");
    assert!(reply["jobId"].is_null());
}

#[test]
fn a_call_that_is_still_running_at_hand_off_becomes_a_job() {
    with_time_enough(|limit| {
        let project = Project::new()
            .with_shell()
            .set(&format!("limits.hand_off='{}s'", limit.as_secs()))
            .set("limits.output=100");
        let mut client = project.start();
        let reply = client.sh(&format!("echo so far; {AWAIT_GO}; seq 1000"));
        assert_eq!(reply["outcome"], "running");
        project.write("go", "");
        assert!(client.job("wait", &reply.job()).ok().ends_with("1000\n"));
        (reply["stdout"] == "so far\n").then_some(())
    });
}

#[test]
fn a_call_keeps_its_own_timeout_when_it_becomes_a_job() {
    let project = Project::allowing("sleep").set("limits.hand_off='10ms'");
    let mut client = project.start();
    let job = with_time_enough(|limit| {
        let reply = client.execute(json!({ "line": "sleep 600", "timeout": limit.as_secs() }));
        (reply["outcome"] != "timeout").then(|| reply.job())
    });
    assert_eq!(client.job("wait", &job)["outcome"], "timeout");
}

#[test]
fn values_of_secret_variables_are_masked_in_replies_and_in_stored_output() {
    let project = project()
        .env("API_TOKEN", "hunter2-value")
        .env("COLOUR", "plain-value")
        .env("MCP_SHELL_CHILD_ENV_ALLOWLIST", "API_TOKEN,COLOUR");
    let mut client = project.start();
    let script = "sh -c 'echo $API_TOKEN $COLOUR; echo $API_TOKEN | head -c 6 >&2; sleep 0.1; echo $API_TOKEN | tail -c +7 >&2'";
    let job = client.background(script);
    for reply in [client.run(script), client.job("wait", &job)] {
        assert_eq!(
            (reply.ok(), reply.field("stderr")),
            ("[masked] plain-value\n", "[masked]\n")
        );
    }
    assert_eq!(project.on_host("grep -rla hunter2 ../home || true"), "");
}

#[test]
fn two_streams_of_one_long_line_each_keep_to_a_tiny_limit() {
    let project = Project::new().with_shell().set("limits.reply=257");
    let reply = project
        .write("line", "-".repeat(222))
        .start()
        .sh("cat line; cat line >&2");
    assert!(
        reply.field("stdout").len() + reply.field("stderr").len() <= 257,
        "{reply:?}"
    );
}
