//! Any text reads as a script, and a command before it is never lost.

#![no_main]

use shellfence::model::redact::redact_script;
use shellfence::model::script::Reading;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let reading = Reading::of_script(&format!("/bin/first word\n{text}"), "/work".as_ref());
    assert!(
        reading
            .commands
            .iter()
            .all(|command| !command.argv.is_empty())
    );
    // A function of that name would take its place.
    if !text.contains("first") {
        assert_eq!(reading.commands[0].argv, ["/bin/first", "word"]);
    }
    redact_script(text);
});
