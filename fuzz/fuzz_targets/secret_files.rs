//! Whatever follows a secret in a file, the copy that commands see does not have it.

#![no_main]

use shellfence::host::registries::maven;
use shellfence::workspace::secrets::{SecretKind, copies};

const SECRET: &str = "Zq7xW2kfVb93mPd1";

fn assert_clean(copy: &[u8]) {
    assert!(!String::from_utf8_lossy(copy).contains(SECRET));
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if text.contains(&SECRET[..4]) {
        return;
    }
    SecretKind::MaybeKey.holds_secret(text.as_bytes());
    for (kind, content) in [
        (SecretKind::Dotenv, format!("API_KEY={SECRET}\n{text}")),
        (SecretKind::Settings, format!("_authToken={SECRET}\n{text}")),
        (
            SecretKind::GitConfig,
            format!("[remote \"a\"]\nurl = https://me:{SECRET}@example.com\n{text}"),
        ),
    ] {
        assert_clean(
            &kind
                .stand_in(content.as_bytes(), &["PORT".into()])
                .unwrap_or_default(),
        );
    }
    for (name, content) in [
        (".npmrc", format!("_authToken={SECRET}\n{text}")),
        ("uv.toml", format!("password = '{SECRET}'\n{text}")),
        (".yarnrc.yml", format!("npmAuthToken: {SECRET}\n{text}")),
        (
            "init.gradle",
            format!("credentials {{ password '{SECRET}' }}\n{text}"),
        ),
    ] {
        assert_clean(copies::for_commands(name.as_ref(), &content).as_bytes());
    }
    let server = format!("<servers><server><password>{SECRET}</password></server></servers>");
    let settings = format!("<settings>{server}{text}</settings>");
    assert_clean(
        maven::for_commands(&settings, "/repository".as_ref(), None, true)
            .unwrap_or_default()
            .as_bytes(),
    );
});
