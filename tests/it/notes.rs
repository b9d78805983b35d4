//! A note gives the true cause, or there is none.

use crate::lifetime::every_fence;
use crate::support::*;

#[test]
fn a_word_that_merely_holds_the_name_of_an_error_gets_no_note() {
    let project = Project::new().with_shell();
    project.write(".netrc", "");
    let mut client = project.start();
    assert_eq!(client.python("import absent").failed().notes(), "");
    let mut notes_on = |complaint: &str| {
        let reply = client.sh(&format!("echo '{complaint}' >&2; exit 1"));
        reply.failed().notes()
    };
    for complaint in [
        "FileNotFoundError: settings",
        "TemplateNotFound: index.html",
        "RoutePermutation failed for .netrc",
        "StorageAccessor cannot parse .netrc",
        "numberOfSamples must be positive",
        "isQueueBusy is not set in .netrc",
    ] {
        assert_eq!(notes_on(complaint), "", "{complaint}");
    }
    assert_has(
        notes_on("Error: ENOTFOUND example.com"),
        &["sandbox.network"],
    );
    assert_has(notes_on("{ code: \"ENOTFOUND\" }"), &["sandbox.network"]);
    assert_has(notes_on("EACCES: .netrc"), &["sandbox.hide"]);
}

#[test]
fn a_process_that_is_ended_with_its_call_gets_a_note_about_background_jobs() {
    for project in every_fence() {
        let mut client = project.start();
        for script in [
            "sleep 600 &",
            "(setsid sleep 600 > /dev/null 2>&1 &); exit 3",
        ] {
            assert_has(client.sh(script).notes(), &["background"]);
        }
        assert_eq!(client.sh("sleep 0.01 & wait").notes(), "");
    }
}

#[test]
fn death_by_sigsys_gets_a_note_about_32_bit_programs() {
    let project = Project::allowing("cat").with_shell();
    let mut client = project.start();
    for line in ["sh -c 'kill -SYS $$'", "sh -c 'kill -SYS $$' | cat"] {
        assert_has(client.run(line).notes(), &["32-bit"]);
    }
    assert_eq!(client.sh("kill -TERM $$").notes(), "");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_system_call_gets_that_note_if_the_sandbox_is_what_stops_it() {
    let project = Project::new().env("MCP_SHELL_ALLOW_CODE", "./getpid");
    let program = r#"int main() { int call = 20; __asm__ volatile("int $0x80" : "+a"(call)); }"#;
    project
        .write("getpid.c", program)
        .on_host("cc -o getpid getpid.c");
    // A kernel without the 32-bit entry gives SIGSEGV, with or without the sandbox.
    let works_outside = project.start_unfenced().run("./getpid")["exitCode"] == 0;
    let reply = project.start().run("./getpid");
    assert!(reply["signal"].is_number(), "{reply:?}");
    assert_eq!(reply.notes().contains("32-bit"), works_outside, "{reply:?}");
}

#[test]
fn a_call_in_a_workspace_that_was_removed_says_so() {
    for mode in ["enforce", "off"] {
        let project = Project::allowing("ls")
            .env("MCP_SHELL_SANDBOX", mode)
            .args("--tool --name t --exec ls");
        let mut client = project.start();
        client.run("ls").ok();
        std::fs::remove_dir_all(&project.workspace).unwrap();
        let replies = [
            client.run("ls"),
            client.line("ls *"),
            client.line("ls > out"),
            client.call("t", json!({})),
        ];
        for reply in replies {
            assert_has(reply.text(), &["workspace", "no longer exists"]);
        }
    }
}
