//! `[[rules]]`, `[programs]` and `[examples]`.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use shellfence::config::{Decision, PolicyFile, Sources};

use crate::support::*;

fn rule(decision: &str, command: &str, more: &str) -> String {
    format!("[[rules]]\ncommand = {command}\ndecision = '{decision}'\n{more}\n")
}

#[track_caller]
fn assert_verdicts(policy: &[String], cases: &[(&str, &str)]) {
    let project = Project::new().policy(&policy.concat());
    for (line, verdict) in cases {
        assert_eq!(project.verdict(line), *verdict, "{line}");
    }
}

#[test]
fn a_subcommand_is_found_behind_global_options_and_full_paths() {
    let git = Project::new().on_host("command -v git");
    let by_path = format!("{} push", git.trim());
    assert_verdicts(
        &[
            rule("allow", "['git']", ""),
            rule("ask", "['git', ['push', 'pull']]", ""),
        ],
        &[
            ("git push", "ask"),
            ("git -C dir pull", "ask"),
            ("git --no-pager push", "ask"),
            ("git --git-dir=x push", "ask"),
            (&by_path, "ask"),
            ("git --unknown x push", "ask"),
            ("git -C push status", "allow"),
            ("git log push", "allow"),
            ("./git push", "deny"),
        ],
    );
}

#[test]
fn clusters_and_abbreviations_match_a_flag_and_a_value_does_not() {
    assert_verdicts(
        &[
            rule("allow", "['git']", ""),
            rule(
                "deny",
                "['git']",
                "flags = ['-f', '--force', '--force-with-lease']",
            ),
        ],
        &[
            ("git push -fu", "deny"),
            ("git push -uf", "deny"),
            ("git push --force-w", "deny"),
            ("git push origin --force-with-lease=a", "deny"),
            ("git commit -m --force", "allow"),
            ("git commit -amf", "allow"),
            ("git push -- -f", "allow"),
            ("git push --follow-tags", "allow"),
        ],
    );
}

#[test]
fn a_line_that_reads_two_ways_gets_the_stricter_verdict_until_its_program_is_described() {
    let rules = [
        rule("allow", "['tool', 'show']", ""),
        rule("deny", "['tool', 'show']", "flags = ['--wipe', '-purge']"),
    ];
    let lines = [
        "tool -v show",
        "tool -c x show",
        "tool show -m --wipe",
        "tool show -purge",
    ];
    assert_verdicts(&rules, &lines.map(|line| (line, "deny")));
    let described = [
        &rules[..],
        &["[programs.tool]\nswitches = '-v'\nvalues = ['-c']\n[programs.'tool show']\nvalues = '-m'".into()],
    ]
    .concat();
    assert_verdicts(
        &described,
        &[
            (lines[0], "allow"),
            (lines[1], "allow"),
            (lines[2], "allow"),
            (lines[3], "deny"),
        ],
    );
}

#[test]
fn only_flags_and_args_narrow_an_allow() {
    assert_verdicts(
        &[
            rule("allow", "['ls']", "only_flags = ['-l', '-a']"),
            rule("allow", "['cat']", r"args = ['.*\.md']"),
            rule("deny", "['cat']", "args = ['secret.*']"),
        ],
        &[
            ("ls -la src", "allow"),
            ("ls", "allow"),
            ("ls -lR", "deny"),
            ("ls --all", "deny"),
            ("cat a.md b.md", "allow"),
            ("cat a.md b.rs", "deny"),
            ("cat a.md.bak", "deny"),
            ("cat a.md secret.md", "deny"),
        ],
    );
}

#[test]
fn a_deny_covers_a_programs_other_names_and_beats_every_allow() {
    let policy = [
        "[commands]\nallow_code = ['gawk', 'python3.11', 'sed']\npatterns = ['r.']\n".into(),
        rule("deny", "[['awk', 'python', 'rm']]", ""),
    ];
    assert_verdicts(
        &policy,
        &[
            ("gawk 1", "deny"),
            ("python3.11", "deny"),
            ("rm x", "deny"),
            ("sed p", "allow"),
        ],
    );
}

#[test]
fn runs_code_lifts_the_guards_for_that_command_alone() {
    let policy = [
        rule("allow", "['git']", ""),
        rule("allow", "['git', 'rebase']", "runs_code = true"),
    ];
    assert_verdicts(
        &policy,
        &[
            ("git rebase -x make", "allow"),
            ("git bisect run make", "deny"),
        ],
    );
}

#[test]
fn a_refusal_names_the_rule_its_file_its_reason_and_what_is_allowed() {
    let project = Project::new().policy(
        &[
            rule("allow", "['git', ['status', 'log']]", ""),
            rule("deny", "['git', 'push']", "reason = 'Ask the team.'"),
        ]
        .concat(),
    );
    let mut client = project.start();
    client.run("git push").rejected(&[
        "`git push`",
        "policy.toml:5",
        "Ask the team.",
        "git (status, log)",
    ]);
    client.run("git gc").rejected(&["git (status, log)"]);
}

#[test]
fn a_rules_grants_variables_and_limits_reach_its_own_stage_and_no_other() {
    let extras = "sandbox = { read = ['../data'] }\nenv = { set = { ONLY = 'here' } }";
    let policy = [
        rule("allow", "[['cat', 'printenv']]", extras),
        rule("allow", "['sleep']", "limits = { timeout = '100ms' }"),
    ];
    let project = Project::new().with_shell().policy(&policy.concat());
    project.write("../data", "D");
    let mut client = project.start();
    assert_eq!(
        client
            .run("cat ../data | sh -c 'cat; cat ../data'")
            .failed()
            .field("stdout"),
        "D"
    );
    assert_eq!(
        client
            .run("printenv ONLY | sh -c 'cat; echo $ONLY; grep -l ONL[Y]= /proc/*/environ; true'")
            .ok(),
        "here\n\n"
    );
    assert_has(client.run("sleep 600").text(), &["after 100ms"]);
}

#[test]
fn a_policy_whose_examples_do_not_hold_does_not_load() {
    let project = Project::new().policy(
        &(rule("allow", "['git']", "")
            + "[examples]\nallow = ['git status']\ndeny = [\n  'rm x',\n  'git push',\n]"),
    );
    for subcommand in ["", "check"] {
        let ran = project.cli(subcommand);
        assert_eq!(ran.code, 1);
        assert_has(
            ran.stderr,
            &["policy.toml:9", "`git push` gets allow, not deny"],
        );
    }
}

fn any_rule(decisions: &'static [&'static str]) -> impl Strategy<Value = String> {
    let commands = [
        "['git']",
        "['git', 'push']",
        "['git', ['push', 'log']]",
        "['git', 'push', 'a']",
        "['tool', 'a']",
        "['tool']",
        "['sh']",
    ];
    let conditions = [
        "flags = ['-f', '--force']",
        "only_flags = ['-f', '-C']",
        "args = ['a|push']",
    ];
    (
        select(decisions),
        select(commands.to_vec()),
        subsequence(conditions.to_vec(), 0..3),
        any::<bool>(),
    )
        .prop_map(|(decision, command, conditions, lifts)| {
            rule(
                decision,
                command,
                &format!(
                    "{}\nruns_code = {}",
                    conditions.join("\n"),
                    lifts && decision != "deny"
                ),
            )
        })
}

fn any_lines() -> impl Strategy<Value = Vec<Vec<&'static str>>> {
    let words = prop::collection::vec(
        select(vec![
            "push", "log", "a", "b", "-f", "-C", "-xf", "--for", "--", "-c", "--other",
        ]),
        0..5,
    );
    prop::collection::vec(
        (select(vec!["git", "tool", "sh"]), words)
            .prop_map(|(program, words)| [vec![program], words].concat()),
        30,
    )
}

fn verdicts(rules: &[String], lines: &[Vec<&str>]) -> Vec<Decision> {
    let sources = Sources::new("/var/tmp".into(), None, Vec::new());
    let file = PolicyFile {
        shared: Vec::new(),
        path: "/var/tmp/p.toml".into(),
        text: rules.concat(),
    };
    let snapshot = shellfence::trust::compile(&sources, Some(file)).unwrap();
    let decide = |line: &Vec<&str>| {
        let argv: Vec<_> = line.iter().map(|word| word.to_string()).collect();
        snapshot.judge_command(&argv, "/".as_ref()).decision
    };
    lines.iter().map(decide).collect()
}

#[test]
fn the_order_of_rules_never_matters() {
    let orders = prop::collection::vec(any_rule(&["allow", "allow", "ask", "deny"]), 1..8)
        .prop_flat_map(|rules| (Just(rules.clone()), Just(rules).prop_shuffle()));
    let check = |((rules, shuffled), lines): ((Vec<_>, Vec<_>), Vec<_>)| {
        prop_assert_eq!(verdicts(&rules, &lines), verdicts(&shuffled, &lines));
        Ok(())
    };
    seeded(100).run(&(orders, any_lines()), check).unwrap();
}

#[test]
fn adding_a_deny_never_allows_more() {
    let cases = (
        prop::collection::vec(any_rule(&["allow", "allow", "ask"]), 1..6),
        any_rule(&["deny"]),
        any_lines(),
    );
    let check = |(rules, deny, lines): (Vec<String>, _, Vec<_>)| {
        let (before, after) = (
            verdicts(&rules, &lines),
            verdicts(&[rules, vec![deny]].concat(), &lines),
        );
        prop_assert!(
            before
                .iter()
                .zip(&after)
                .all(|(before, after)| after >= before)
        );
        Ok(())
    };
    seeded(150).run(&cases, check).unwrap();
}
