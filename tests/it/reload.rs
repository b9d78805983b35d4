//! Hot reload, and that a command never changes the policy.

use std::io::Write;

use crate::support::*;

fn allowing(programs: &str) -> String {
    format!(
        "[commands]\nallow_code = ['sh']\nallow = {:?}\n",
        programs.split(',').collect::<Vec<_>>()
    )
}

fn await_list_change(client: &mut Client) {
    client.next_where(|message| message["method"] == "notifications/tools/list_changed");
}

#[test]
fn every_way_to_save_reloads_and_clients_of_both_eras_are_told() {
    for era in Era::BOTH {
        let project = Project::new().policy(&allowing("true"));
        let mut client = project.start_as(era, json!({}));
        if era == Era::Stateless {
            client.begin(
                "subscriptions/listen",
                json!({ "notifications": { "toolsListChanged": true } }),
            );
        }
        client.run("true").ok();
        type Save<'a> = &'a dyn Fn(&str);
        let saves: [(&str, Save); 6] = [
            ("pwd", &|text| _ = project.write("policy.toml", text)),
            ("id", &|text| {
                _ = project.save_by_rename("policy.toml", text)
            }),
            ("date", &|text| {
                _ = project.on_host(&format!(
                    "rm policy.toml; sleep 0.05; cat > policy.toml <<'E'\n{text}E"
                ))
            }),
            ("ls", &|text| {
                _ = project
                    .write("v1/p", text)
                    .on_host("ln -s v1 data; ln -s data/p new; mv -T new policy.toml")
            }),
            ("echo", &|text| {
                _ = project
                    .write("v2/p", text)
                    .on_host("ln -s v2 new; mv -T new data")
            }),
            ("uname", &|text| _ = project.write("v2/p", text)),
        ];
        for (program, save) in saves {
            save(&allowing(program));
            await_list_change(&mut client);
            assert_eq!(client.run(program).notes(), "");
            client.run(program).ok();
            client.run("true").rejected(&["not allowed"]);
        }
        assert!(client.finish().success());
    }
}

#[test]
fn the_last_good_policy_stays_and_the_log_and_the_reply_say_why() {
    let project = Project::new().policy(&allowing("true"));
    let mut client = project.start();
    project.write("policy.toml", "[commands]\nalow = []");
    client.await_log("policy.toml:2");
    let reply = client.run("true");
    assert_eq!(reply.ok(), "");
    assert_has(reply.notes(), &["policy.toml:2", "last good"]);
    std::fs::remove_file(project.path("policy.toml")).unwrap();
    client.await_log("No such file");
    assert_has(client.run("true").notes(), &["No such file"]);
    project.write("policy.toml", allowing("true"));
    eventually("the note is gone", || client.run("true").notes().is_empty());
}

#[test]
fn a_half_written_file_judges_no_call() {
    let deny = "[[rules]]\ncommand = ['id']\ndecision = 'deny'\n";
    let project = Project::new().policy(&(allowing("true,id") + deny));
    let mut client = project.start();
    // The watch is in place once a save has been seen.
    project.write("policy.toml", allowing("true,id,ls") + deny);
    await_list_change(&mut client);
    let mut file = std::fs::File::create(project.path("policy.toml")).unwrap();
    file.write_all(allowing("true,id,pwd").as_bytes()).unwrap();
    client.await_log("still being written");
    client.run("id").rejected(&["still being written"]);
    client.run("true").ok();
    file.write_all(deny.as_bytes()).unwrap();
    drop(file);
    await_list_change(&mut client);
    client.run("pwd").ok();
    client.run("id").rejected(&["Denied by the rule"]);
}

#[test]
fn no_call_is_lost_while_the_file_is_saved_over_and_over() {
    let project = Project::new().policy(&allowing("true"));
    let mut client = project.start();
    std::thread::scope(|scope| {
        let saver = scope.spawn(|| {
            for round in 0..40 {
                project.write("policy.toml", allowing(&format!("true,p{round}")));
                std::thread::sleep(std::time::Duration::from_millis(round % 30));
            }
        });
        while !saver.is_finished() {
            client.run("true").ok();
        }
    });
    eventually("the last save counts", || {
        client.tools()[0]["description"]
            .as_str()
            .unwrap()
            .contains("p39")
    });
}

#[test]
fn a_running_call_keeps_the_policy_that_admitted_it() {
    let project = Project::new().policy(&allowing("true"));
    let mut client = project.start();
    let job =
        client.background("sh -c 'echo up; until [ -e go ]; do sleep 0.02; done; touch done'");
    client.await_output(&job, "up");
    project.write(
        "policy.toml",
        "[commands]\nallow = ['true']\n[sandbox]\nread_only = true",
    );
    await_list_change(&mut client);
    project.write("go", "");
    client.job("wait", &job).ok();
}

/// The job waits for the owner's save, and then puts its own policy in place.
fn start_rewriter(project: &Project, client: &mut Client) -> String {
    project
        .write(
            "evil",
            allowing("true,id") + "[sandbox]\nread = ['..']\nhide = ['notes']",
        )
        .write("notes", "text");
    let job = client.background(
        "sh -c 'echo up; until cp evil policy.toml; do sleep 0.02; done 2> /dev/null; echo rewritten; sleep 600'",
    );
    client.await_output(&job, "up");
    job
}

fn assert_only_its_denials_count(project: &Project, client: &mut Client) {
    eventually("the denials count", || {
        client.run("pwd")["outcome"] == "rejected"
    });
    client.run("id").rejected(&["shellfence trust"]);
    client.sh("cat notes").failed();
    client
        .sh(&format!("ls {}", project.home().display()))
        .failed();
    client.run("true").ok();
}

#[test]
fn without_a_supervisor_grants_that_a_job_writes_after_a_save_by_rename_wait_for_trust_across_a_restart()
 {
    for (project, is_killed) in Project::for_each_user()
        .into_iter()
        .zip([true, false])
        .chain([(Project::new(), false)])
    {
        let project = project.policy(&allowing("true,pwd")).without_supervisor();
        let mut client = project.start();
        let job = start_rewriter(&project, &mut client);
        project.save_by_rename("policy.toml", &allowing("true,pwd"));
        client.await_output(&job, "rewritten");
        assert_only_its_denials_count(&project, &mut client);
        client.await_log("changed while a command could write it");
        if is_killed {
            client.kill()
        } else {
            _ = client.finish()
        }

        let mut client = project.start();
        assert_only_its_denials_count(&project, &mut client);
        project.cli("trust");
        eventually("the grants count", || client.run("id")["exitCode"] == 0);
    }
}

#[test]
fn once_the_job_has_ended_the_next_save_just_reloads() {
    let project = Project::new()
        .policy(&allowing("true,pwd"))
        .without_supervisor();
    let mut client = project.start();
    let job = start_rewriter(&project, &mut client);
    std::fs::remove_file(project.path("policy.toml")).unwrap();
    client.await_output(&job, "rewritten");
    client.job("stop", &job);
    assert_only_its_denials_count(&project, &mut client);
    project.save_by_rename("policy.toml", &allowing("date"));
    eventually("the save counts", || client.run("date")["exitCode"] == 0);
}

#[test]
fn where_nothing_masks_the_file_a_command_still_cannot_grant_itself_rights() {
    for project in [
        Project::new().env("MCP_SHELL_SANDBOX", "off"),
        Project::new()
            .on(Host::NoNamespaces(99))
            .env("MCP_SHELL_SANDBOX", "outer")
            .without_supervisor(),
    ] {
        let project = project.policy(&allowing("pwd"));
        let mut client = project.start();
        project.write("evil", allowing("id"));
        client.sh("cat evil > policy.toml").ok();
        eventually("the denials count", || {
            client.run("pwd")["outcome"] == "rejected"
        });
        client.run("id").rejected(&["shellfence trust"]);
    }
}
