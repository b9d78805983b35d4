//! What users stored opens whole. The files in `tests/formats` never change; a new version gets a
//! new folder.

use sha2::Digest;

use crate::support::*;

fn stored(name: &str) -> String {
    std::fs::read_to_string(repository_file(&format!("tests/formats/{name}"))).unwrap()
}

#[test]
fn a_version_1_policy_loads_and_gives_its_verdicts() {
    let ran = Project::new()
        .policy(&stored("v1/policy.toml"))
        .cli("check");
    assert!(
        ran.code == 0 && ran.stdout.contains("Examples that hold: 6"),
        "{ran:?}"
    );
}

#[test]
fn a_version_1_trust_record_keeps_its_trust_and_its_hold() {
    let project = Project::new();
    let name = hex::encode(sha2::Sha256::digest(
        project.path("policy.toml").to_str().unwrap(),
    ));
    project
        .write(
            project.state().join(format!("trust/{name}.json")),
            stored("v1/trust.json"),
        )
        .write("policy.toml", "commands.allow = ['true', 'id']");
    let mut client = project.start();
    client.run("true").ok();
    client.run("id").rejected(&["shellfence trust"]);
}

#[test]
fn a_version_1_job_store_reads_back_whole() {
    assert_job_store_reads_back("v1/jobs.sql");
}

#[test]
fn a_version_2_job_store_reads_back_whole() {
    assert_job_store_reads_back("v2/jobs.sql");
}

#[track_caller]
fn assert_job_store_reads_back(sample: &str) {
    let project = Project::allowing("true");
    project.mkdir(project.state());
    let script = stored(sample).replace("WORKSPACE", project.workspace.to_str().unwrap());
    rusqlite::Connection::open(project.state().join("jobs.sqlite"))
        .unwrap()
        .execute_batch(&script)
        .unwrap();
    let mut client = project.start();
    let reply = client.job("wait", "finished");
    assert_eq!(
        (
            reply.field("stdout"),
            reply.field("stderr"),
            &reply["stageExitCodes"]
        ),
        ("out\n", "err\n", &json!([0, 2]))
    );
    assert_eq!(
        (
            reply.notes().as_str(),
            client.job("wait", "cut-short").field("outcome")
        ),
        ("an incident\na note", "process_error")
    );
    client.background("true");

    let database = rusqlite::Connection::open(project.state().join("jobs.sqlite")).unwrap();
    let version = database.pragma_query_value(None, "user_version", |row| row.get(0));
    assert_eq!(version, Ok(2));
    assert_eq!(project.start().job("wait", "finished")["stdout"], "out\n");
}

#[test]
fn a_version_1_audit_log_is_read_whole() {
    let project = Project::new();
    project.write("log", stored("v1/audit.jsonl"));
    let ran = project.cli("audit log");
    assert_eq!(ran.stderr, "");
    assert_has(ran.stdout, &["ls > out", "rm x", "example.com:443"]);
}

#[test]
fn a_version_1_undo_store_is_listed_and_undone() {
    let project = Project::new();
    let name = hex::encode(sha2::Sha256::digest(project.workspace.to_str().unwrap()));
    let store = project.state().join("undo").join(&name[..32]);
    let sample = repository_file("tests/formats/v1/undo");
    project.mkdir(store.parent().unwrap());
    project.on_host(&format!("cp -r {} {}", sample.display(), store.display()));
    // As the sample's call left it.
    project.on_host("umask 022; echo new > edited; mkdir made moved; echo > made/file; echo > script; chmod 755 script");
    assert_has(
        project.cli("changes").stdout,
        &["created made/, moved/; modified edited, script"],
    );
    assert_has(project.cli("undo 1").stdout, &["Change 1 is undone"]);
    let listing = project.on_host("stat -c '%N %a' * gone/*; cat edited gone/file");
    let expected = "'edited' 644\n'folder' 755\n'gone' 755\n'script' 644\n'gone/file' 644\n'gone/link' -> 'file' 777\nold\nkept\n";
    assert_eq!(listing, expected);
}

#[test]
fn a_version_1_trust_record_keeps_the_shared_files_of_its_pin() {
    let project = Project::new();
    let name = hex::encode(sha2::Sha256::digest(
        project.path("policy.toml").to_str().unwrap(),
    ));
    let record =
        stored("v1/trust-shared.json").replace("/srv/app", project.workspace.to_str().unwrap());
    let record = record.replace("/srv", project.root.to_str().unwrap());
    project.write(project.state().join(format!("trust/{name}.json")), record);
    project.write("policy.toml", "extends = ['../team.toml']");
    project.write("../team.toml", "commands.allow = ['true', 'id']");
    let mut client = project.start();
    client.run("true").ok();
    client.run("id").rejected(&["shellfence trust"]);
}

#[test]
fn a_version_1_audit_chain_verifies_and_goes_on() {
    let project = Project::allowing("true").policy("audit.file = '../audit.jsonl'");
    for name in ["audit.jsonl", "audit.jsonl.1", "audit.jsonl.chain"] {
        project.write(format!("../{name}"), stored(&format!("v1/chain/{name}")));
    }
    project.start().run("true").ok();
    assert_has(
        project.cli("audit --verify").stdout,
        &["The chain is whole. Records: 32."],
    );
}

#[test]
fn a_version_1_record_of_a_setup_takes_it_back() {
    let project = Project::new();
    let name = hex::encode(sha2::Sha256::digest(
        project.path(".vscode/mcp.json").to_str().unwrap(),
    ));
    project.cli("setup vscode");
    project.write(
        project.state().join(format!("setup/{name}.json")),
        stored("v1/setup.json"),
    );
    project.cli("setup vscode --remove");
    let left: Value = serde_json::from_str(&project.read(".vscode/mcp.json")).unwrap();
    assert_eq!(
        left,
        json!({ "servers": { "shellfence": { "command": "old" } } })
    );
}
