//! The owner's language, time zone and name.

use std::ffi::OsString;

use super::toolchains::read_owners;

const LOCALE_FILES: [&str; 3] = [
    "$XDG_CONFIG_HOME/locale.conf",
    "/etc/locale.conf",
    "/etc/default/locale",
];
const FALLBACK: &str = "C.UTF-8";
const PASSED: [&str; 10] = [
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "LC_COLLATE",
    "LC_NUMERIC",
    "LC_TIME",
    "LOCALE_ARCHIVE",
    "TZ",
    "TZDIR",
    "USER",
];

/// A desktop client often starts the server without a locale.
pub fn variables() -> Vec<(OsString, OsString)> {
    let set = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
    let mut variables: Vec<_> = PASSED
        .iter()
        .filter_map(|name| Some((name.into(), set(name)?)))
        .collect();
    if set("LANG").is_none() {
        let in_file = |file| {
            let text = read_owners(file, &[])?;
            let value = text
                .lines()
                .rev()
                .find_map(|line| line.trim().strip_prefix("LANG="))?;
            Some(value.trim_matches(['"', '\'']).to_owned()).filter(|value| value.contains('.'))
        };
        let locale = LOCALE_FILES.into_iter().find_map(in_file);
        variables.push(("LANG".into(), locale.unwrap_or(FALLBACK.into()).into()));
    }
    variables.extend(set("USER").map(|name| ("LOGNAME".into(), name)));
    variables
}
