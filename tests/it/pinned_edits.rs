//! An edit to a pinned policy: each tightening applies at once, and each loosening waits for
//! `trust`.

use crate::support::*;

/// Where in the policy a setting stands.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Top,
    Rule,
    Tool,
}

const EVERYWHERE: &[Place] = &[Place::Top, Place::Rule, Place::Tool];
const TOP_AND_RULE: &[Place] = &[Place::Top, Place::Rule];
const TOP_AND_TOOL: &[Place] = &[Place::Top, Place::Tool];

impl Place {
    fn policy(self, setting: &str) -> String {
        let rule = "[[rules]]\ncommand = ['sh']\ndecision = 'allow'\nruns_code = true";
        match self {
            Self::Top => format!("{setting}\n{rule}\n"),
            Self::Rule => format!("{rule}\n{setting}\n"),
            Self::Tool => format!("[tools.t]\nexec = ['sh', '-c', '{{script}}']\n{setting}\n"),
        }
    }
}

/// A server, and the way to run a script under the setting.
struct Probe {
    client: Client,
    place: Place,
}

impl Probe {
    fn begin(&mut self, script: &str) -> u64 {
        if self.place == Place::Tool {
            return self.client.begin_call("t", json!({ "script": script }));
        }
        self.client
            .begin_call("shell_execute", json!({ "command": ["sh", "-c", script] }))
    }

    fn sh(&mut self, script: &str) -> Reply {
        let id = self.begin(script);
        self.client.reply(id)
    }

    fn fails(&mut self, script: &str) -> bool {
        let reply = self.sh(script);
        assert_eq!(reply["outcome"], "exited", "{reply:?}");
        reply["exitCode"] != 0
    }

    /// The timeout in seconds that the first call got, which saves waiting it out.
    fn timeout(&mut self) -> Value {
        self.client.records()[0]["timeout"].clone()
    }
}

fn project() -> Project {
    let project = Project::ordinary().policy("").env("PASSED", "yes");
    project
        .write("notes", "")
        .write(".netrc", "")
        .write("../data/file", "");
    project.write("../home/.gitconfig", "[user]\nname = Owner\n");
    project
}

/// Edits a pinned policy from `loose` to `tight` and back. The setting must be tight after both.
#[track_caller]
fn check(places: &[Place], loose: &str, tight: &str, is_tight: impl Fn(&mut Probe) -> bool) {
    for &place in places {
        let project = project();
        let is_tight_after_saving = |setting: &str| {
            project.write("policy.toml", place.policy(setting));
            let client = project.start();
            is_tight(&mut Probe { client, place })
        };
        assert!(
            !is_tight_after_saving(loose),
            "{place:?}: {loose:?} is tight already"
        );
        assert_eq!(project.cli("trust --pin").code, 0);
        assert!(
            is_tight_after_saving(tight),
            "{place:?}: {tight:?} waits for trust"
        );
        assert_eq!(project.cli("trust --pin").code, 0);
        assert!(
            is_tight_after_saving(loose),
            "{place:?}: {loose:?} does not wait for trust"
        );
    }
}

#[test]
fn the_smaller_output_limit_holds() {
    for loose in ["", "limits.output = 1000"] {
        check(EVERYWHERE, loose, "limits.output = 10", |probe| {
            probe.sh("seq 100")["stdoutTruncated"] == true
        });
    }
}

#[test]
fn a_limit_that_is_taken_out_falls_back_to_a_smaller_default() {
    check(EVERYWHERE, "limits.output = '2MiB'", "", |probe| {
        probe.sh("yes 123456789 | head -c 1100000")["stdoutTruncated"] == true
    });
}

#[test]
fn killing_at_the_output_limit_holds_over_truncating() {
    let setting = |action| format!("limits = {{ output = 10, on_output_limit = '{action}' }}");
    check(
        EVERYWHERE,
        &setting("truncate"),
        &setting("kill"),
        |probe| probe.sh("seq 100")["outcome"] == "output_cap",
    );
}

#[test]
fn the_smaller_reply_limit_holds() {
    for loose in ["", "limits.reply = '1MiB'"] {
        check(TOP_AND_TOOL, loose, "limits.reply = 300", |probe| {
            probe.sh("seq 1000").ok().len() <= 300
        });
    }
}

#[test]
fn the_smaller_process_limit_holds() {
    for loose in ["", "limits.processes = 500"] {
        check(EVERYWHERE, loose, "limits.processes = 20", |probe| {
            probe.fails("for n in $(seq 40); do sleep 600 & done")
        });
    }
}

#[test]
fn the_smaller_memory_limit_holds() {
    for loose in ["", "limits.memory = '1GiB'"] {
        check(EVERYWHERE, loose, "limits.memory = '64MiB'", |probe| {
            probe.fails("dd if=/dev/zero of=/dev/null bs=100M count=1")
        });
    }
}

#[test]
fn the_smaller_concurrency_holds() {
    let loose = "limits.concurrency = 4";
    let tight = "limits.concurrency = 1";
    // Background jobs and tools are refused where other calls would queue.
    check(&[Place::Top], loose, tight, |probe| {
        probe.client.background("sh -c 'sleep 600'");
        let second = json!({ "line": "sh -c true", "background": true });
        probe.client.execute(second)["outcome"] == "rejected"
    });
    check(&[Place::Tool], loose, tight, |probe| {
        let marker = marker();
        probe.begin(&format!("sleep {marker}"));
        eventually("it runs", || sleepers(&marker) == 1);
        probe.sh("true")["outcome"] == "rejected"
    });
}

#[test]
fn the_lower_rate_holds() {
    let rate = |count, window| format!("limits.rate = {{ count = {count}, window = '{window}' }}");
    for loose in [String::new(), rate(100, "1h"), rate(1, "1ms")] {
        check(TOP_AND_TOOL, &loose, &rate(1, "1h"), |probe| {
            probe.sh("sleep 0.01").ok();
            probe.sh("true")["outcome"] == "rejected"
        });
    }
}

#[test]
fn the_shorter_timeouts_hold() {
    check(
        EVERYWHERE,
        "limits.timeout = '200s'",
        "limits.timeout = '77s'",
        |probe| {
            probe.sh("true").ok();
            probe.timeout() == 77.0
        },
    );
    check(TOP_AND_RULE, "", "limits.max_timeout = '77s'", |probe| {
        probe
            .client
            .execute(json!({ "line": "sh -c true", "timeout": 200 }))
            .ok();
        probe.timeout() == 77.0
    });
    check(TOP_AND_RULE, "", "limits.job_timeout = '77s'", |probe| {
        probe.client.background("sh -c true");
        probe.timeout() == 77.0
    });
}

#[test]
fn what_either_version_hides_or_protects_stays_so() {
    let cases = [
        ("", "sandbox.hide = ['notes']", "cat notes"),
        ("sandbox.hide = ['!.netrc']", "", "cat .netrc"),
        ("", "sandbox.protect = ['notes']", "echo > notes"),
        ("", "sandbox.read_only = true", "echo > notes"),
    ];
    for (loose, tight, script) in cases {
        check(EVERYWHERE, loose, tight, |probe| probe.fails(script));
    }
}

#[test]
fn a_grant_that_either_version_lacks_is_not_given() {
    let cases = [
        ("sandbox.read = ['../data']", "cat ../data/file"),
        ("sandbox.write = ['../data']", "echo > ../data/file"),
        ("sandbox.network = ['example.com']", "printenv HTTPS_PROXY"),
        ("env.pass = ['PASSED']", "printenv PASSED"),
    ];
    for (grant, script) in cases {
        check(EVERYWHERE, grant, "", |probe| probe.fails(script));
    }
}

#[test]
fn a_port_that_either_version_lacks_is_not_opened() {
    let port = web::free_port();
    check(
        EVERYWHERE,
        &format!("sandbox.listen = [{port}]"),
        "",
        |probe| {
            probe.sh("true").ok();
            std::net::TcpStream::connect(("127.0.0.1", port)).is_err()
        },
    );
}

#[test]
fn gits_identity_is_given_only_if_both_versions_give_it() {
    for tight in ["", "env.git_identity = false"] {
        check(EVERYWHERE, "env.git_identity = true", tight, |probe| {
            probe.fails("git config user.name")
        });
    }
}

#[test]
fn a_running_server_takes_the_tightening_of_a_mixed_edit_and_leaves_its_loosening() {
    for &place in EVERYWHERE {
        let project = project();
        project.write("policy.toml", place.policy(""));
        assert_eq!(project.cli("trust --pin").code, 0);
        let client = project.start();
        let mut probe = Probe { client, place };
        probe.sh("cat notes").ok();

        let edit = "sandbox = { hide = ['notes'], read = ['../data'] }";
        project.write("policy.toml", place.policy(edit));
        probe.client.await_log("since it was pinned");
        assert!(probe.fails("cat notes"), "{place:?}");
        assert!(probe.fails("cat ../data/file"), "{place:?}");
        assert_eq!(project.cli("trust").code, 0);
        eventually("the grant counts", || !probe.fails("cat ../data/file"));
    }
}

#[test]
fn an_edit_can_withdraw_a_secret_but_not_a_variable_or_a_folder_of_the_path() {
    let accepted =
        "env.set = { OFFLINE = 'yes', API_TOKEN = 'abc' }\nenv.extra_path = ['../wrappers']";
    let project = project();
    project.script("../wrappers/id", "echo wrapped");
    project.write("policy.toml", Place::Top.policy(accepted));
    assert_eq!(project.cli("trust --pin").code, 0);
    project.write("policy.toml", Place::Top.policy(""));
    let reply = project.start().sh("echo $OFFLINE,$API_TOKEN; id");
    assert_eq!(reply.ok(), "yes,\nwrapped\n");
}
