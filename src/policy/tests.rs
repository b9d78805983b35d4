//! Verdicts on a made-up machine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Facts, Inputs, Installation, Permit, Refusal, Snapshot, Verdict};
use crate::config::{Decision, PolicyFile, Sources};
use crate::model::Profile;
use crate::model::paths::{Trace, normalize};
use crate::model::plan::Plan;

/// Every name is a program in `/usr/bin`, except `absent`. `/usr/bin/innocent` links to a shell.
#[derive(Debug)]
struct Machine;

impl Facts for Machine {
    fn trace(&self, path: &Path) -> Trace {
        let real = if path == Path::new("/usr/bin/innocent") {
            "/usr/bin/bash".into()
        } else {
            normalize(path)
        };
        Trace {
            real,
            links: Vec::new(),
            exists: true,
        }
    }

    fn is_executable(&self, path: &Path) -> bool {
        path.starts_with("/usr/bin") && !path.ends_with("absent")
    }

    fn is_folder(&self, _: &Path) -> bool {
        true
    }

    fn is_root_or_home(&self, _: &Path) -> bool {
        false
    }

    fn variable(&self, name: &str) -> Option<OsString> {
        Some(format!("value of {name}").into())
    }

    fn server_path(&self) -> Vec<PathBuf> {
        vec!["/usr/bin".into()]
    }

    fn locate_tool(&self, program: &str) -> Option<(PathBuf, Installation)> {
        Some((
            self.find_program(program, &self.server_path())?,
            Installation::default(),
        ))
    }

    fn add_toolchains(&self, _: &mut Installation, _: &[String], _: &[PathBuf]) {}
}

fn compile(accepted: &str, unaccepted: Option<&str>) -> Snapshot {
    let sources = Sources::new("/work".into(), None, Vec::new());
    let load = |text: &str| {
        sources
            .load(Some(PolicyFile {
                shared: Vec::new(),
                path: "/work/policy.toml".into(),
                text: text.into(),
            }))
            .unwrap()
    };
    let inputs = Inputs {
        sources: &sources,
        accepted: load(accepted),
        unaccepted: unaccepted.map(load),
        other_policies: Vec::new(),
    };
    Snapshot::compile(inputs, Arc::new(Machine)).unwrap()
}

fn plan(line: &str) -> Plan {
    Plan::single(shlex::split(line).unwrap(), "/work".into())
}

fn permit(snapshot: &Snapshot, plan: Plan) -> Permit {
    match snapshot.judge(plan) {
        Verdict::Allow(permit) => permit,
        other => panic!("{other:?}"),
    }
}

const GIT: &str = "commands.allow = ['git', 'innocent', 'absent']
    rules = [
        { command = ['git', 'push'], decision = 'ask' },
        { command = ['git', 'fetch'], decision = 'ask' },
        { command = ['git', 'push'], flags = ['-f', '--force'], decision = 'deny' },
    ]";

#[test]
fn the_strictest_matching_rule_decides_in_every_reading_of_the_options() {
    let snapshot = compile(GIT, None);
    let cases = [
        ("git status", Decision::Allow),
        ("git -C push status", Decision::Allow),
        ("git --unknown x push", Decision::Ask),
        ("/usr/bin/git push", Decision::Ask),
        ("git push -uf", Decision::Deny),
        ("git push --forc", Decision::Deny),
        ("git push -- --force", Decision::Ask),
        ("./git status", Decision::Deny),
        ("ls", Decision::Deny),
    ];
    for (line, decision) in cases {
        assert_eq!(snapshot.judge(plan(line)).decision(), decision, "{line}");
    }
}

#[test]
fn a_guard_sees_the_file_behind_a_name() {
    let snapshot = compile(GIT, None);
    let Verdict::Deny(refusal) = snapshot.judge(plan("innocent")) else {
        panic!()
    };
    assert_eq!(refusal.rule(), Some("guard"));
}

#[test]
fn a_missing_program_is_refused_but_keeps_its_decision() {
    let verdict = compile(GIT, None).judge(plan("absent"));
    assert_eq!(verdict.decision(), Decision::Allow);
    assert!(matches!(
        verdict,
        Verdict::Deny(Refusal::ProgramMissing { .. })
    ));
}

#[test]
fn questions_share_a_scope_only_under_the_same_rule() {
    let snapshot = compile(GIT, None);
    let scopes = |line| match snapshot.judge(plan(line)) {
        Verdict::Ask(question) => question.scopes().to_vec(),
        other => panic!("{other:?}"),
    };
    assert_eq!(scopes("git push"), scopes("git push origin"));
    assert_ne!(scopes("git push"), scopes("git fetch"));
}

#[test]
fn a_timeout_is_the_calls_own_then_a_rules_then_the_default() {
    let rule = "rules = [{ command = ['ls'], decision = 'allow', limits.timeout = 600 }]";
    let cases = [
        ("", None, 30),
        ("", Some(9000), 300),
        ("limits.max_timeout = 10", None, 10),
        ("limits.hand_off = 5", None, 3600),
        ("limits.hand_off = 5", Some(9000), 3600),
        (rule, None, 600),
        (rule, Some(9000), 600),
    ];
    for (policy, asked, seconds) in cases {
        let snapshot = compile(&format!("commands.allow = ['ls']\n{policy}"), None);
        let plan = Plan {
            timeout: asked.map(Duration::from_secs),
            ..plan("ls")
        };
        assert_eq!(
            permit(&snapshot, plan).limits().timeout,
            Some(Duration::from_secs(seconds)),
            "{policy} {asked:?}"
        );
    }
}

#[test]
fn a_rule_undoes_a_presets_read_only_but_never_the_owners() {
    let may_write = |policy| {
        permit(&compile(policy, None), plan("sed p"))
            .contexts()
            .all(|context| context.profile.workspace_writable)
    };
    assert!(!may_write("presets = ['explore']"));
    assert!(may_write("presets = ['explore', 'edit']"));
    assert!(!may_write(
        "presets = ['explore', 'edit']\nsandbox.read_only = true"
    ));
    assert!(compile("presets = ['explore']", None).is_read_only());
    assert!(!compile("presets = ['explore', 'edit']", None).is_read_only());
}

/// All that a call of `ls` gets.
fn surroundings(accepted: &str, unaccepted: Option<&str>) -> String {
    let permit = permit(&compile(accepted, unaccepted), plan("ls"));
    let context = permit.contexts().next().unwrap();
    // What other commands may write is no grant of this one's.
    let profile = Profile {
        writable_by_any: Vec::new(),
        ..(*context.profile).clone()
    };
    format!(
        "{:?} {profile:?} {:?} {:?}",
        permit.limits(),
        context.env,
        context.settable
    )
}

#[test]
fn an_unaccepted_version_tightens_at_once_and_loosens_nothing() {
    let loose_then_tight = [
        ("", "limits.output = 10"),
        ("", "limits.timeout = 1"),
        ("", "limits.processes = 10"),
        ("", "limits.memory = 1000"),
        ("limits.on_output_limit = 'truncate'", ""),
        ("", "sandbox.hide = ['a']"),
        ("sandbox.hide = ['!.env']", ""),
        ("", "sandbox.protect = ['a']"),
        ("", "sandbox.read_only = true"),
        ("sandbox.read = ['/data']", ""),
        ("sandbox.network = ['a.b']", ""),
        ("sandbox.listen = [80]", ""),
        ("env.pass = ['A']", ""),
        ("env.set.API_TOKEN = 'b'", ""),
    ];
    let top_level = |keys: &str| format!("commands.allow = ['ls']\n{keys}");
    let in_rule = |keys: &str| format!("[[rules]]\ncommand = ['ls']\ndecision = 'allow'\n{keys}");
    let only_top_level = [
        ("", "limits.concurrency = 1"),
        ("", "limits.reply = 300"),
        ("", "limits.rate = { count = 1, window = '1m' }"),
        ("sandbox.mode = 'off'", "sandbox.mode = 'outer'"),
    ];
    let mut pairs = Vec::new();
    pairs.extend(loose_then_tight.map(|(loose, tight)| (in_rule(loose), in_rule(tight))));
    pairs.extend(
        loose_then_tight
            .iter()
            .chain(&only_top_level)
            .map(|(loose, tight)| (top_level(loose), top_level(tight))),
    );
    for (loose, tight) in pairs {
        let wanted = surroundings(&tight, None);
        assert_ne!(surroundings(&loose, None), wanted, "{loose}");
        assert_eq!(surroundings(&loose, Some(&tight)), wanted, "{tight}");
        assert_eq!(surroundings(&tight, Some(&loose)), wanted, "{loose}");
    }
}

#[test]
fn a_folder_that_an_unaccepted_version_only_reads_stays_readable() {
    let snapshot = compile(
        "commands.allow = ['ls']\nsandbox.write = ['/data']",
        Some("commands.allow = ['ls']\nsandbox.read = ['/data']"),
    );
    let profile = &snapshot.base_context().profile;
    assert_eq!(profile.read, [Path::new("/data")]);
    assert!(profile.write.is_empty());
}
