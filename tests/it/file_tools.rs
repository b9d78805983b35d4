//! `file_read`, `file_write`, `file_edit` and `file_changes`.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const POLICY: &str = "file_tools = true\n[commands]\nshell = true\nunlisted = 'allow'\n";

/// The text of a success, or else of the error.
fn call(client: &mut Client, tool: &str, arguments: Value) -> Result<String, String> {
    let id = client.begin_call(tool, arguments);
    let reply = Reply(client.response(id)["result"].clone());
    match reply.0["isError"] == false {
        true => Ok(reply.text()),
        false => Err(reply.text()),
    }
}

fn edit(client: &mut Client, path: &str, old: &str, new: &str) -> Result<String, String> {
    call(
        client,
        "file_edit",
        json!({ "path": path, "old": old, "new": new }),
    )
}

fn on_each_host() -> impl Iterator<Item = Project> {
    let bare = Project::new().on(Host::NoNamespaces(6));
    Project::for_each_user()
        .into_iter()
        .chain([bare])
        .map(|project| project.policy(POLICY))
}

#[test]
fn an_edit_keeps_the_endings_the_mark_and_the_mode_and_can_be_undone() {
    for project in on_each_host() {
        let before = "\u{feff}one\r\ntwo\r\nthree";
        project
            .write("a.bat", before)
            .link("a.bat", "link")
            .on_host("chmod 750 a.bat");
        let mut client = project.start();
        assert_eq!(
            call(&mut client, "file_read", json!({ "path": "a.bat" })).unwrap(),
            "1\tone\n2\ttwo\n3\tthree\n"
        );
        assert_has(
            edit(&mut client, "link", "one\ntwo", "1\n2\n2b").unwrap(),
            &["line 1", "a.bat"],
        );
        assert_eq!(project.read("a.bat"), "\u{feff}1\r\n2\r\n2b\r\nthree");
        assert_eq!(
            project
                .path("a.bat")
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o750
        );
        assert!(project.path("link").is_symlink());

        let mut changes =
            |action| call(&mut client, "file_changes", json!({ "action": action })).unwrap();
        assert_has(changes("list"), &["file_edit link"]);
        assert_has(changes("diff"), &["-two", "+2b"]);
        assert_has(changes("undo"), &["is undone"]);
        assert_eq!(project.read("a.bat"), before);
        assert_eq!(project.on_host("ls -A"), "a.bat\nlink\npolicy.toml\n");
        let records = client.records();
        assert_eq!(records[1]["argv"], json!(["file_edit", "link"]));
        assert!(!json!(records).to_string().contains("two"));
    }
}

#[test]
fn edits_that_are_sent_at_once_all_land_in_order() {
    let project = Project::new().policy(POLICY);
    let mut client = project.start();
    let mut ids = vec![client.begin_call("file_write", json!({ "path": "f", "content": "0" }))];
    ids.extend(
        (0..20).map(|n| {
            client.begin_call("file_edit", json!({ "path": "f", "old": n, "new": n + 1 }))
        }),
    );
    for id in ids {
        let response = client.response(id);
        assert_eq!(response["result"]["isError"], false, "{response}");
    }
    assert_eq!(project.read("f"), "20");
}

#[test]
fn a_bad_edit_says_why_and_changes_nothing() {
    let project = Project::new().policy(POLICY);
    let content = "def f():\n    return 1\n\ndef g():\n    return 1\n";
    project.write("a.py", content);
    let mut client = project.start();
    assert_has(
        edit(&mut client, "a.py", "def g():\n\treturn 1", "").unwrap_err(),
        &["nearest", "4\tdef g():\n5\t    return 1"],
    );
    assert_has(
        edit(&mut client, "a.py", "return 1", "").unwrap_err(),
        &["2 times", "[2, 5]"],
    );
    assert_has(
        edit(&mut client, "a.py", "", "x").unwrap_err(),
        &["`old` is missing"],
    );
    assert_has(
        edit(&mut client, "b.py", "x", "").unwrap_err(),
        &["b.py", "No such file"],
    );
    assert_has(
        call(&mut client, "file_write", json!({ "path": "a.py" })).unwrap_err(),
        &["`content` is missing"],
    );
    assert_eq!(project.read("a.py"), content);
    let all = json!({ "path": "a.py", "old": " 1", "new": "", "all": true });
    assert_has(call(&mut client, "file_edit", all).unwrap(), &["2 places"]);
    assert_eq!(project.read("a.py"), content.replace(" 1", ""));
}

#[test]
fn writing_makes_folders_and_reading_is_paged() {
    let project = Project::new().policy(POLICY);
    let mut client = project.start();
    let content: String = (1..=200_000)
        .map(|number| format!("line {number}\n"))
        .collect();
    call(
        &mut client,
        "file_write",
        json!({ "path": "a/b/c.txt", "content": content }),
    )
    .unwrap();
    assert!(project.read("a/b/c.txt") == content);
    let mut read = |offset: u32| {
        call(
            &mut client,
            "file_read",
            json!({ "path": "a/b/c.txt", "offset": offset, "limit": 2 }),
        )
    };
    assert_eq!(
        read(7).unwrap(),
        "7\tline 7\n8\tline 8\n[More follows. Go on with \"offset\":9.]\n"
    );
    assert_eq!(read(200_000).unwrap(), "200000\tline 200000\n");
    assert_has(read(200_001).unwrap_err(), &["only 200000 lines"]);
    call(
        &mut client,
        "file_write",
        json!({ "path": "a/b/c.txt", "content": "" }),
    )
    .unwrap();
    assert_eq!(project.read("a/b/c.txt"), "");
}

#[test]
fn an_image_comes_back_as_one() {
    let project = Project::new().policy(POLICY);
    project
        .write("shot", b"\x89PNG\r\n\x1a\n\0")
        .write("blob", b"a\0b");
    let mut client = project.start();
    let id = client.begin_call("file_read", json!({ "path": "shot" }));
    assert_eq!(
        client.response(id)["result"]["content"],
        json!([{ "type": "image", "mimeType": "image/png", "data": "iVBORw0KGgoA" }])
    );
    assert_has(
        call(&mut client, "file_read", json!({ "path": "blob" })).unwrap_err(),
        &["binary"],
    );
}

#[test]
fn they_reach_no_further_than_a_command() {
    for project in on_each_host() {
        let project = project.with_repository();
        project
            .write(".env", "KEY=hunter2\n")
            .write("../outside", "hunter2")
            .link("../outside", "link");
        let mut client = project.start();
        for path in [
            ".env",
            "../outside",
            "link",
            "/proc/self/environ",
            "/dev/zero",
            ".",
        ] {
            let (Ok(text) | Err(text)) = call(&mut client, "file_read", json!({ "path": path }));
            assert!(
                !text.contains("hunter2") && !text.contains("PATH="),
                "{path}: {text}"
            );
        }
        for path in [
            ".env",
            "../outside",
            "link",
            "policy.toml",
            ".git/hooks/pre-commit",
            ".git/config",
        ] {
            call(
                &mut client,
                "file_write",
                json!({ "path": path, "content": "[core]\nfsmonitor = x\n" }),
            )
            .expect_err(path);
        }
        edit(&mut client, ".env", "KEY", "OTHER").unwrap_err();
        assert_eq!(
            [".env", "../outside", "policy.toml"].map(|path| project.read(path)),
            ["KEY=hunter2\n", "hunter2", POLICY]
        );
        assert!(!project.on_host("find .").contains(".shellfence-"));
    }
}

#[test]
fn a_change_that_was_made_with_more_grants_is_the_owners_to_see() {
    let policy = format!(
        "{POLICY}[[rules]]\ncommand = ['sed']\nruns_code = true\ndecision = 'allow'\nsandbox = {{ hide = ['!.env'] }}\n"
    );
    let project = Project::new().policy(&policy);
    project.write(".env", "KEY=hunter2\n");
    let mut client = project.start();
    client.run("sed -i s/KEY/OTHER/ .env").ok();
    for action in ["diff", "undo"] {
        assert_has(
            call(&mut client, "file_changes", json!({ "action": action })).unwrap_err(),
            &["other grants"],
        );
    }
    assert_has(project.cli("diff").stdout, &["+OTHER=hunter2"]);
}

#[test]
fn they_are_listed_only_if_asked_for_and_fenced_and_the_list_is_small() {
    assert_eq!(Project::allowing("ls").start().tools().len(), 2);
    let project = Project::new();
    project
        .write("Cargo.toml", "")
        .write("package.json", "")
        .write("go.mod", "")
        .write("pyproject.toml", "");
    assert_eq!(project.cli("init").code, 0);
    assert_eq!(project.start_unfenced().tools().len(), 2);
    let tools = project.start().tools();
    let size = json!(tools).to_string().len();
    assert!(tools.len() == 6 && size < 6000, "{size}: {tools:?}");
}
