//! Background jobs, `shell_job`, and the store behind them.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn project() -> Project {
    Project::allowing("cat,seq,sleep,true").with_shell()
}

fn read(client: &mut Client, id: &str, mut fields: Value) -> Reply {
    (fields["action"], fields["id"]) = ("read".into(), id.into());
    client.call("shell_job", fields)
}

#[test]
fn a_job_can_be_read_while_it_runs_fed_and_awaited() {
    let project = project();
    let mut client = project.start();
    let started = client.execute(
        json!({ "command": ["cat"], "stdin": "a\n", "background": true, "keep_stdin": true }),
    );
    let job = started.job();
    assert!(started["outcome"] == "running" && started.text().contains(&job) && job.len() == 32);
    client.call(
        "shell_job",
        json!({ "action": "input", "id": job, "text": "b\n" }),
    );
    client.await_output(&job, "a\nb\n");
    assert_eq!(
        client.call(
            "shell_job",
            json!({ "action": "wait", "id": job, "timeout": 0.05 })
        )["outcome"],
        "running"
    );
    client.job("input", &job);
    assert_eq!(client.job("wait", &job).ok(), "a\nb\n");
    client.job("input", &job).rejected(&["has ended"]);
    assert_has(
        client.call("shell_job", json!({ "action": "list" })).ok(),
        &[&job, "exited 0", "cat"],
    );
    client.job("wait", "' OR 1=1 --").rejected(&["no job"]);
    assert_eq!(
        client
            .records()
            .iter()
            .filter(|record| record["tool"] == "shell_execute" && record["job_id"] == job)
            .count(),
        1
    );
}

#[test]
fn stop_ends_a_job_and_is_no_error() {
    let project = project();
    let mut client = project.start();
    let marker = marker();
    let job = client.background(&format!("sleep {marker}"));
    eventually("it runs", || sleepers(&marker) == 1);
    for _ in 0..2 {
        let stopped = client.job("stop", &job);
        assert_eq!(stopped["outcome"], "cancelled");
        assert_eq!(stopped.0["isError"], false);
        assert_eq!(sleepers(&marker), 0);
    }
    assert_eq!(client.job("wait", &job).0["isError"], true);
    assert_eq!(client.job("stop", "absent").0["isError"], true);
}

#[test]
fn the_job_timeout_ends_a_job_and_the_usual_timeout_does_not() {
    let project = project()
        .set("limits.timeout='10ms'")
        .set("limits.job_timeout='200ms'");
    let mut client = project.start();
    let job = client.background("sleep 600");
    assert_has(client.job("wait", &job).text(), &["timed out after 200ms"]);
}

#[test]
fn output_is_paged_and_searched_without_loss() {
    let project = project();
    let mut client = project.start();
    let job = client.background("sh -c 'seq -f é%g 3000; echo warning >&2'");
    let whole = client.job("wait", &job).ok().to_owned();
    let mut paged = String::new();
    while paged.len() < whole.len() {
        let page = read(
            &mut client,
            &job,
            json!({ "stream": "stdout", "offset": paged.len(), "limit": 1001 }),
        );
        paged += page.field("stdout");
        assert!(
            paged == whole || page.text().contains(&format!("\"offset\":{}", paged.len())),
            "{page:?}"
        );
    }
    assert_eq!(paged, whole);
    assert_eq!(
        read(
            &mut client,
            &job,
            json!({ "offset": -5, "stream": "stdout" })
        )
        .field("stdout"),
        "3000\n"
    );
    let found = read(&mut client, &job, json!({ "pattern": "^é2$|warn" }));
    assert_eq!(
        (found.field("stdout"), found.field("stderr")),
        ("4:é2\n", "0:warning\n")
    );
    read(&mut client, &job, json!({ "pattern": "(" })).rejected(&["not a regular expression"]);
}

#[test]
fn a_job_truncates_rather_than_dies_and_keeps_its_end_across_a_restart() {
    let project = project().set("limits.output=1000");
    let mut client = project.start();
    let job =
        client.background("sh -c 'for n in 1 2 3 4; do seq 100000; sleep 0.25; done; echo end'");
    let live = client.job("wait", &job).ok().to_owned();
    assert!(live.starts_with("1\n2\n") && live.ends_with("100000\nend\n") && live.len() < 1100);
    client.finish();
    let stored = project.start().job("wait", &job);
    assert!(
        stored.ok().starts_with("1\n2\n")
            && stored.ok().ends_with("100000\nend\n")
            && stored.ok().len() < 2200
    );
}

#[test]
fn after_sigkill_a_finished_job_is_whole_and_one_cut_short_has_failed() {
    let project = project();
    let mut client = project.start();
    let finished = client.background("seq 100000");
    let output = client.job("wait", &finished).ok().to_owned();
    let cut_short = client.background("sleep 600");
    client.kill();
    let mut client = project.start();
    assert!(
        client.job("read", &finished)["stdoutTruncated"] == true
            && client.job("wait", &finished).ok() == output
    );
    let lost = client.job("wait", &cut_short);
    assert!(lost["outcome"] == "process_error" && lost.text().contains("server stopped"));
}

#[test]
fn two_servers_share_a_store_and_other_workspaces_see_nothing_of_it() {
    let mut project = project();
    let mut first = project.start();
    let job = first.background("sh -c 'echo up; sleep 600'");
    let mut second = project.start();
    second.background("true");
    second.await_output(&job, "up");
    assert_eq!(second.job("read", &job)["outcome"], "running");

    project.mkdir("../other");
    project.working_dir = project.root.join("other");
    let mut stranger = project.start();
    stranger.job("stop", &job).rejected(&["no job"]);
    assert_eq!(
        stranger.call("shell_job", json!({ "action": "list" })).ok(),
        "No jobs.\n"
    );
    assert_eq!(
        (
            second.job("stop", &job).field("outcome"),
            first.job("wait", &job).field("outcome")
        ),
        ("cancelled", "cancelled")
    );
}

#[test]
fn the_store_is_made_only_when_needed_is_private_and_expires_jobs_after_a_day() {
    let project = project();
    let mut client = project.start();
    client.run("true").ok();
    client.call("shell_job", json!({ "action": "list" })).ok();
    assert!(!project.state().exists());
    let job = client.background("seq 3");
    client.job("wait", &job).ok();
    for path in project
        .state()
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([project.state()])
    {
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
    }
    let database = rusqlite::Connection::open(project.state().join("jobs.sqlite")).unwrap();
    let number = |query: &str| {
        database
            .query_row(query, [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    assert_eq!(number("SELECT expires - ended FROM jobs"), 86_400_000);
    database.execute("UPDATE jobs SET expires = 1", []).unwrap();
    client.job("read", &job).rejected(&["expired"]);
    client.background("sleep 600");
    assert_eq!(
        (
            number("SELECT count(*) FROM jobs"),
            number("SELECT count(*) FROM output")
        ),
        (1, 0)
    );
}

#[test]
fn a_damaged_or_newer_store_gives_a_clear_error_and_is_left_as_it_is() {
    let project = project();
    let file = project.state().join("jobs.sqlite");
    project.write(&file, "this is not a database, but it is somebody's data");
    let mut client = project.start();
    assert_has(
        client
            .execute(json!({ "line": "sh -c 'touch made'", "background": true }))
            .text(),
        &["job store", "not a database"],
    );
    client.run("true").ok();
    assert!(
        !project.has("made")
            && std::fs::read_to_string(&file)
                .unwrap()
                .ends_with("somebody's data")
    );
    std::fs::remove_file(&file).unwrap();
    rusqlite::Connection::open(&file)
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    client.job("read", "x").rejected(&["version 99", "upgrade"]);
}

#[test]
fn a_full_disk_gives_a_clear_error_and_loses_nothing() {
    let project = project().after("-Urm", "mount -t tmpfs -o size=600k none ../home", "");
    let mut client = project.start();
    let early = client.background("seq 5");
    client.job("wait", &early).ok();
    let filler = format!(
        "/proc/{}/root{}/filler",
        client.pid(),
        project.home().display()
    );
    let running = client.background("sh -c 'until [ -e go ]; do sleep 0.02; done; seq 100000'");
    assert!(std::fs::write(&filler, vec![0; 1 << 20]).is_err());
    project.write("go", "");
    let result = client.job("wait", &running);
    assert!(
        result.ok().ends_with("100000\n") && result.notes().contains("full"),
        "{result:?}"
    );
    assert_has(
        client
            .execute(json!({ "line": "true", "background": true }))
            .text(),
        &["job store", "full"],
    );
    assert_eq!(client.job("wait", &early).ok(), "1\n2\n3\n4\n5\n");
    std::fs::remove_file(filler).unwrap();
    client.background("true");
}

#[test]
fn background_jobs_do_not_take_the_slots_of_other_calls() {
    let project = project().set("limits.concurrency=1");
    let mut client = project.start();
    client.background("sleep 600");
    client.run("true").ok();
    client
        .execute(json!({ "line": "true", "background": true }))
        .rejected(&["concurrency limit reached"]);
}
