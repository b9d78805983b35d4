//! The job store's size, and its loss under a running server.

use crate::support::*;
use crate::tasks;

#[test]
fn past_256_mebibytes_the_oldest_finished_jobs_go_and_tasks_and_running_jobs_stay() {
    let policy = "commands = { allow = ['head'], allow_code = ['sh'] }\n\
        limits = { output = '30MiB', reply = '1KiB' }\n\
        [tools.t]\nexec = ['sh', '-c', '{script}']\ntasks.ttl = '1d'\n";
    let project = Project::new().policy(policy);
    let mut client = project.start_as(Era::Stateless, tasks::with_tasks());
    let task = tasks::start(&mut client, "echo kept");
    tasks::ended(&mut client, &task);
    let running = client.background("sh -c 'echo up; sleep 600'");
    let mut other_server = project.start();
    other_server.await_output(&running, "up");

    let line = "head -c 30M /dev/zero";
    let mut jobs = Vec::new();
    for _ in 0..5 {
        let background = client.background(line);
        client.job("wait", &background).ok();
        jobs.push(background);
        let cut_reply = client.run(line);
        jobs.push(cut_reply.job());
    }

    // Eight of these fit.
    for job in &jobs[..2] {
        other_server.job("read", job).rejected(&["no job"]);
    }
    for job in &jobs[2..] {
        other_server.job("read", job).ok();
    }
    assert_eq!(other_server.job("read", &running)["stdout"], "up\n");
    assert_eq!(Reply::new(tasks::ended(&mut client, &task)).ok(), "kept\n");

    other_server.finish();
    client.finish();
    let database = project.state().join("jobs.sqlite");
    assert!(database.metadata().unwrap().len() < 290 << 20);
}

#[test]
fn new_job_ids_work_after_the_store_was_deleted_under_the_server() {
    for removal in [
        "rm -r ~/.local",
        "rm ~/.local/state/shellfence/jobs.sqlite*",
    ] {
        let project = Project::allowing("echo,seq").set("limits.reply=300");
        let mut client = project.start();
        let earlier = client.background("echo earlier");
        client.job("wait", &earlier).ok();
        project.on_host(removal);

        let background = client.background("echo later");
        assert_eq!(client.job("wait", &background).ok(), "later\n");
        let cut_reply = client.run("seq 1000").job();
        // Another server can find them only on disk.
        for reader in [&mut client, &mut project.start()] {
            assert_eq!(reader.job("read", &background).ok(), "later\n");
            assert!(reader.job("wait", &cut_reply).ok().ends_with("1000\n"));
            let listed = reader.call("shell_job", json!({ "action": "list" }));
            assert_has(listed.ok(), &[&background, &cut_reply]);
        }
    }
}

#[test]
fn a_job_that_was_running_when_the_store_was_deleted_can_be_read_after_its_end() {
    for is_made_anew in [false, true] {
        let project = Project::allowing("true").with_shell();
        let mut client = project.start();
        let job = client.background(&format!("sh -c 'echo before; {AWAIT_GO}; echo after'"));
        // Once another server sees it, this part is stored, and is lost with the store.
        project.start().await_output(&job, "before");
        std::fs::remove_dir_all(project.state()).unwrap();
        if is_made_anew {
            client.background("true");
        }
        project.write("go", "");
        for action in ["wait", "read", "wait"] {
            assert_eq!(client.job(action, &job).ok(), "before\nafter\n");
        }
    }
}
