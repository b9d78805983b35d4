//! The logins in the owner's `.netrc`.

use std::path::PathBuf;

use crate::model::Secret;

/// The `Authorization` header for a URL's host. An entry for all hosts is not used, since a command
/// may have chosen this one.
pub fn login(url: &url::Url, writable: &[PathBuf]) -> Option<Secret> {
    find(
        &super::toolchains::read_owners("$NETRC", writable)?,
        url.host_str()?,
    )
}

pub fn find(text: &str, host: &str) -> Option<Secret> {
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let words: Vec<_> = lines
        .flat_map(str::split_whitespace)
        .map(|word| word.trim_matches('"'))
        .collect();
    let start = words
        .windows(2)
        .position(|pair| pair[0] == "machine" && pair[1].eq_ignore_ascii_case(host))?;
    let pairs = words[start + 2..].chunks_exact(2);
    let entry: Vec<_> = pairs
        .take_while(|pair| ["login", "password", "account"].contains(&pair[0]))
        .collect();
    let field = |name| {
        entry
            .iter()
            .find(|pair| pair[0] == name)
            .map(|pair| pair[1])
    };
    Some(Secret::basic(
        field("login").unwrap_or_default(),
        field("password")?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_gets_its_own_entry_and_no_other() {
        let text = "machine a.example login me\r\n# machine c.example password old\r\n\
                    machine B.example\r\n  login you password \"two\"\r\ndefault login any password three\r\n";
        assert_eq!(find(text, "b.example"), Some(Secret::basic("you", "two")));
        assert_eq!(find(text, "a.example"), None);
        assert_eq!(find(text, "c.example"), None);
    }
}
