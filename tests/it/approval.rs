//! Asking a person, in both eras and on the terminal.

use crate::support::*;

pub const POLICY: &str = "[[rules]]\ncommand = ['touch']\ndecision = 'ask'\nreason = 'Makes files.'\nsandbox = { network = ['example.com'] }\n\
                          [tools.mark]\nexec = ['touch', '{name}']\ndecision = 'ask'\n";

pub fn can_ask() -> Value {
    json!({ "elicitation": { "form": {} } })
}

fn touch(name: &str) -> Value {
    json!({ "name": "shell_execute", "arguments": { "command": ["touch", name] } })
}

fn line(text: &str) -> Value {
    json!({ "name": "shell_execute", "arguments": { "line": text } })
}

fn mark(name: &str) -> Value {
    json!({ "name": "mark", "arguments": { "name": name } })
}

pub fn choosing(decision: &str) -> Value {
    json!({ "action": "accept", "content": { "decision": decision } })
}

pub fn answered(mut call: Value, asked: &Value, answer: Value) -> Value {
    call["requestState"] = asked["requestState"].clone();
    call["inputResponses"] = json!({ "approval": answer });
    call
}

pub fn is_question(message: &Value) -> bool {
    message["method"] == "elicitation/create"
}

pub fn send_answer(client: &mut Client, question: &Value, answer: Value) {
    client.send(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": answer }));
}

/// Makes the call, lets `meanwhile` see the form, and answers.
#[track_caller]
pub fn converse(
    client: &mut Client,
    era: Era,
    call: Value,
    answer: Value,
    meanwhile: impl FnOnce(&Value, &Client),
) -> Reply {
    if era == Era::Stateless {
        let asked = client.request("tools/call", call.clone())["result"].clone();
        assert_eq!(asked["resultType"], "input_required", "{call}");
        meanwhile(&asked["inputRequests"]["approval"]["params"], client);
        return Reply::new(client.request("tools/call", answered(call, &asked, answer)));
    }
    let id = client.begin("tools/call", call.clone());
    let question = client.next_where(|message| is_question(message) || is_response(message, id));
    assert!(is_question(&question), "nobody was asked about {call}");
    meanwhile(&question["params"], client);
    send_answer(client, &question, answer);
    client.reply(id)
}

#[track_caller]
fn decide(client: &mut Client, era: Era, call: Value, decision: &str) -> Reply {
    converse(client, era, call, choosing(decision), |_, _| {})
}

#[track_caller]
fn assert_asks(client: &mut Client, era: Era, call: Value) {
    decide(client, era, call, "no").rejected(&["declined"]);
}

#[track_caller]
fn assert_runs_unasked(client: &mut Client, call: Value) {
    let id = client.begin("tools/call", call.clone());
    let message = client.next_where(|message| is_question(message) || is_response(message, id));
    let has_asked = is_question(&message) || message["result"]["resultType"] == "input_required";
    assert!(!has_asked, "the person was asked about {call}");
    Reply::new(message).ok();
}

/// What the audit log says of each answer, such as "approved once".
fn audited_answers(client: &mut Client) -> Vec<String> {
    let mut answers = Vec::new();
    for record in client.records() {
        assert!(schema_validator("audit").is_valid(&record), "{record}");
        match (
            record["approval"].as_str(),
            record["approval_scope"].as_str(),
        ) {
            (None | Some("asked"), _) => {}
            (Some(approval), None) => answers.push(approval.to_owned()),
            (Some(approval), Some(scope)) => answers.push(format!("{approval} {scope}")),
        }
    }
    answers
}

#[test]
fn the_person_sees_exactly_what_would_run_and_must_choose_a_decision() {
    for era in Era::BOTH {
        let project = Project::new().policy(POLICY);
        let mut client = project.start_as(era, can_ask());
        let check_form = |form: &Value, _: &Client| {
            let folder = project.workspace.to_str().unwrap();
            let command = r#"touch "a b\n\u{1b}[2K\u{202e}""#;
            let shown = [command, folder, "Makes files.", "network example.com"];
            assert_has(form["message"].as_str().unwrap(), &shown);

            let schema = &form["requestedSchema"];
            assert_eq!(schema["required"], json!(["decision"]));
            assert_eq!(schema["properties"].as_object().unwrap().len(), 1);
            let field = &schema["properties"]["decision"];
            assert_eq!(field["type"], "string");
            assert_eq!(field["enum"], json!(["once", "session", "no"]));
            // A client may fill in a default without showing the form.
            assert!(field["default"].is_null() || field["default"] == "no");
        };
        let call = touch("a b\n\u{1b}[2K\u{202e}");
        converse(&mut client, era, call, choosing("no"), check_form).rejected(&["declined"]);
    }
}

#[test]
fn only_an_accepted_form_that_says_once_or_session_approves() {
    let unanswered = [
        json!({ "action": "accept" }),
        json!({ "action": "accept", "content": {} }),
        json!({ "action": "accept", "content": { "other": "once" } }),
        json!({ "action": "accept", "content": { "decision": true } }),
        json!({ "action": "accept", "content": { "decision": null } }),
        json!({ "action": "accept", "content": { "decision": ["once"] } }),
        choosing("yes"),
        choosing("ONCE"),
        choosing(""),
    ];
    let declined = [
        choosing("no"),
        json!({ "action": "decline" }),
        json!({ "action": "decline", "content": { "decision": "once" } }),
        json!({ "action": "cancel" }),
        json!({ "action": "cancel", "content": { "decision": "session" } }),
    ];
    let kinds = [
        (&unanswered[..], "nobody to ask", "unavailable"),
        (&declined, "declined", "declined"),
    ];
    for era in Era::BOTH {
        for (answers, told, audited) in kinds {
            let project = Project::new().policy(POLICY);
            let mut client = project.start_as(era, can_ask());
            for answer in answers {
                for call in [touch("made"), mark("made")] {
                    let reply = converse(&mut client, era, call, answer.clone(), |_, _| {});
                    assert!(!project.has("made"), "{answer} approved the call");
                    reply.rejected(&[told]);
                }
            }
            assert_eq!(
                audited_answers(&mut client),
                vec![audited; 2 * answers.len()]
            );
        }
    }
}

#[test]
fn once_runs_the_call_after_the_answer_and_the_next_call_asks_again() {
    for era in Era::BOTH {
        for call in [touch("made"), mark("made")] {
            let project = Project::new().policy(POLICY);
            let mut client = project.start_as(era, can_ask());
            let not_yet = |_: &Value, _: &Client| assert!(!project.has("made"));
            converse(&mut client, era, call.clone(), choosing("once"), not_yet).ok();
            assert!(project.has("made"));
            assert_asks(&mut client, era, call);
            assert_eq!(audited_answers(&mut client), ["approved once", "declined"]);
        }
    }
}

#[test]
fn session_lets_later_calls_under_the_same_rule_run_unasked() {
    for era in Era::BOTH {
        let project = Project::allowing("true").policy(POLICY);
        let mut client = project.start_as(era, can_ask());
        decide(&mut client, era, touch("a"), "session").ok();
        for later in ["touch a", "touch b | touch c", "true && touch d"] {
            assert_runs_unasked(&mut client, line(later));
        }
        assert_eq!(project.on_host("ls"), "a\nb\nc\nd\npolicy.toml\n");
        let answers = audited_answers(&mut client);
        assert_eq!(answers[0], "approved session");
        assert_eq!(answers[1..], ["approved remembered"; 3]);
    }
}

#[test]
fn session_covers_no_other_rule_grant_or_tool() {
    let more = "[tools.other]\nexec = ['touch', '{name}']\ndecision = 'ask'\n\
        [[rules]]\ncommand = ['mkdir']\ndecision = 'ask'\nreason = 'Makes files.'\nsandbox.network = ['example.com']\n\
        [[rules]]\ncommand = ['touch']\nflags = ['-a']\ndecision = 'ask'\n\
        [[rules]]\ncommand = ['touch']\nflags = ['-m']\ndecision = 'allow'\nsandbox.write = ['../home']\n\
        [[rules]]\ncommand = ['touch']\nflags = ['-c']\ndecision = 'deny'\n";
    for era in Era::BOTH {
        let project = Project::new().policy(&format!("{POLICY}{more}"));
        let mut client = project.start_as(era, can_ask());
        decide(&mut client, era, touch("a"), "session").ok();
        assert_runs_unasked(&mut client, touch("b"));
        for other in ["mkdir x", "touch x && mkdir y", "touch -a x", "touch -m x"] {
            assert_asks(&mut client, era, line(other));
        }
        client.run("touch -c x").rejected(&["Denied"]);

        decide(&mut client, era, mark("c"), "session").ok();
        assert_runs_unasked(&mut client, mark("d"));
        let other_tool = json!({ "name": "other", "arguments": { "name": "x" } });
        assert_asks(&mut client, era, other_tool);
        assert!(!project.has("x"));
    }
}

#[test]
fn session_ends_when_the_policy_changes_even_if_it_changes_back() {
    let edited = format!("{POLICY}[tools.added]\nexec = ['true']\n");
    for era in Era::BOTH {
        for saves in [&[edited.as_str()][..], &[&edited, POLICY]] {
            let project = Project::new().policy(POLICY);
            let mut client = project.start_as(era, can_ask());
            decide(&mut client, era, touch("a"), "session").ok();
            assert_runs_unasked(&mut client, touch("b"));
            for policy in saves {
                project.write("policy.toml", policy);
                eventually("the save counts", || {
                    client.tool_names().contains(&"added".into()) == policy.contains("added")
                });
            }
            assert_asks(&mut client, era, touch("c"));
        }
    }
}

#[test]
fn session_belongs_to_one_server() {
    let project = Project::new().policy(POLICY);
    let era = Era::Handshake;
    let mut first = project.start_as(era, can_ask());
    decide(&mut first, era, touch("a"), "session").ok();
    assert_runs_unasked(&mut first, touch("b"));
    assert_asks(&mut project.start_as(era, can_ask()), era, touch("c"));
    first.finish();
    assert_asks(&mut project.start_as(era, can_ask()), era, touch("c"));
}

#[test]
fn session_given_for_a_grant_that_widened_meanwhile_is_not_remembered() {
    for era in Era::BOTH {
        let project = Project::new().policy(POLICY);
        let mut client = project.start_as(era, can_ask());
        let widen = |_: &Value, client: &Client| {
            project.write("policy.toml", POLICY.replace("example.com", "*"));
            client.await_log("reloaded");
        };
        converse(&mut client, era, touch("x"), choosing("session"), widen).rejected(&["again"]);
        assert_asks(&mut client, era, touch("x"));
    }
}

#[test]
fn ask_with_nobody_to_ask_is_deny() {
    let project = Project::new().policy(POLICY);
    for (era, capabilities) in [
        (Era::Handshake, json!({})),
        (Era::Stateless, json!({})),
        (Era::Handshake, json!({ "elicitation": { "url": {} } })),
    ] {
        project
            .start_as(era, capabilities)
            .run("touch x")
            .rejected(&["nobody to ask", "Makes files."]);
    }
}

#[test]
fn a_deny_or_a_wider_grant_that_arrives_meanwhile_wins() {
    let changes = [
        (
            POLICY
                .replace("'ask'\nreason", "'deny'\nreason")
                .replace("sandbox =", "#"),
            "Denied",
        ),
        (POLICY.replace("example.com", "*"), "again"),
    ];
    for era in Era::BOTH {
        for (policy, refusal) in &changes {
            let project = Project::allowing("true").policy(POLICY);
            let reload = |_: &Value, client: &Client| {
                project.write("policy.toml", policy);
                client.await_log("reloaded");
            };
            converse(
                &mut project.start_as(era, can_ask()),
                era,
                touch("x"),
                choosing("once"),
                reload,
            )
            .rejected(&[refusal]);
            assert!(!project.has("x"));
        }
    }
}

#[test]
fn an_approval_is_for_one_call_once() {
    let project = Project::new().policy(POLICY);
    let mut client = project.start_as(Era::Stateless, can_ask());
    let mut ask = || client.request("tools/call", touch("x"))["result"].clone();
    let (first, second) = (ask(), ask());
    Reply::new(client.request(
        "tools/call",
        answered(touch("other"), &first, choosing("once")),
    ))
    .rejected(&["another call"]);
    Reply::new(client.request(
        "tools/call",
        answered(touch("x"), &second, choosing("once")),
    ))
    .ok();
    for state in [second, json!({ "requestState": "forged" })] {
        assert_eq!(
            client.request("tools/call", answered(touch("x"), &state, choosing("once")))["error"]["code"],
            -32602
        );
    }
    let mut unasked = touch("other");
    unasked["inputResponses"] = json!({ "approval": choosing("session") });
    assert_eq!(
        client.request("tools/call", unasked)["result"]["resultType"],
        "input_required"
    );
    assert!(!project.has("other"));
}

#[test]
fn run_asks_on_the_terminal_and_never_takes_a_piped_answer() {
    let project = Project::new().policy(POLICY);
    let run = |name| format!("{} run -- touch {name}", project.binary());
    assert_has(
        project.on_host(&format!("echo y | script -qec '{}' /dev/null", run("yes"))),
        &["Command: touch yes", "[y/N]"],
    );
    project.on_host(&format!(
        "echo n | script -qec '{}' /dev/null || true; echo y | setsid -w {} || true",
        run("no"),
        run("piped")
    ));
    assert_eq!(project.on_host("ls"), "policy.toml\nyes\n");
}

#[test]
fn a_glob_in_an_approved_command_is_not_taken_to_have_changed_by_its_grants() {
    let rule = "[[rules]]\ncommand = ['echo']\ndecision = 'ask'\nsandbox.read = ['../data']\n";
    let project = Project::allowing("true").policy(rule);
    project.write("../data/file", "");
    let mut client = project.start_as(Era::Handshake, can_ask());
    let call = line("true && echo ../data/*");
    converse(
        &mut client,
        Era::Handshake,
        call,
        choosing("once"),
        |_, _| {},
    )
    .ok();
}
