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

pub fn answered(mut call: Value, asked: &Value, action: &str) -> Value {
    call["requestState"] = asked["requestState"].clone();
    call["inputResponses"] = json!({ "approval": { "action": action } });
    call
}

/// Makes the call, lets `meanwhile` see the form, and answers.
fn converse(
    client: &mut Client,
    era: Era,
    call: Value,
    action: &str,
    meanwhile: impl FnOnce(&Value, &Client),
) -> Reply {
    if era == Era::Stateless {
        let asked = client.request("tools/call", call.clone())["result"].clone();
        assert_eq!(asked["resultType"], "input_required");
        meanwhile(&asked["inputRequests"]["approval"]["params"], client);
        return Reply::new(client.request("tools/call", answered(call, &asked, action)));
    }
    let id = client.begin("tools/call", call);
    let request = client.next_where(|message| message["method"] == "elicitation/create");
    meanwhile(&request["params"], client);
    client.send(&json!({ "jsonrpc": "2.0", "id": request["id"], "result": { "action": action } }));
    client.reply(id)
}

#[test]
fn the_person_sees_exactly_what_would_run_and_only_a_yes_runs_it() {
    for era in Era::BOTH {
        let project = Project::new().policy(POLICY);
        let mut client = project.start_as(era, can_ask());
        for no in ["decline", "cancel"] {
            converse(
                &mut client,
                era,
                touch("a b\n\u{1b}[2K\u{202e}"),
                no,
                |form, _| {
                    let folder = project.workspace.to_str().unwrap();
                    assert_has(
                        form["message"].as_str().unwrap(),
                        &[
                            r#"touch "a b\n\u{1b}[2K\u{202e}""#,
                            folder,
                            "Makes files.",
                            "network example.com",
                        ],
                    );
                    assert_eq!(
                        form["requestedSchema"],
                        json!({ "type": "object", "properties": {} })
                    );
                },
            )
            .rejected(&["declined"]);
        }
        converse(&mut client, era, touch("yes"), "accept", |_, _| {
            assert!(!project.has("yes"))
        })
        .ok();
        converse(
            &mut client,
            era,
            json!({ "name": "mark", "arguments": { "name": "marked" } }),
            "accept",
            |_, _| {},
        )
        .ok();
        assert_eq!(project.on_host("ls"), "marked\npolicy.toml\nyes\n");
        let answers: Vec<_> = client
            .records()
            .into_iter()
            .map(|record| record["approval"].clone())
            .filter(|answer| answer != "asked")
            .collect();
        assert_eq!(answers, ["declined", "declined", "approved", "approved"]);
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
                "accept",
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
    Reply::new(client.request("tools/call", answered(touch("other"), &first, "accept")))
        .rejected(&["another call"]);
    Reply::new(client.request("tools/call", answered(touch("x"), &second, "accept"))).ok();
    for state in [second, json!({ "requestState": "forged" })] {
        assert_eq!(
            client.request("tools/call", answered(touch("x"), &state, "accept"))["error"]["code"],
            -32602
        );
    }
    let mut unasked = touch("other");
    unasked["inputResponses"] = json!({ "approval": { "action": "accept" } });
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
