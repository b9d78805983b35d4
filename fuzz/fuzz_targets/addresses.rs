//! An address that is accepted means one thing, and no part of it can become an option of ssh.

#![no_main]

use shellfence::host::{netrc, remotes};
use shellfence::model::NetworkGrant;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(grant) = NetworkGrant::try_from(text.to_owned()) {
        assert_eq!(NetworkGrant::try_from(grant.to_string()).ok(), Some(grant));
    }
    if let Some(address) = remotes::ssh_address(text) {
        assert!(address.host.split('@').all(|part| !part.starts_with('-')));
        assert!(!address.path.starts_with('-') && !address.host.contains(char::is_whitespace));
    }
    if netrc::find(text, "a.b").is_some() {
        assert!(text.to_ascii_lowercase().contains("a.b") && text.contains("password"));
    }
});
