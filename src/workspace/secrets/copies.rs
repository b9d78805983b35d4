//! Makes a copy of one of the owner's settings files that commands may read.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::settings::{names_a_secret, without_secrets};
use crate::config::folders;
use crate::host::toolchains::expand_variables;
use crate::model::redact::{holds_a_token, is_secret_name};

/// The proxy adds the login, so a tool must not insist on having one. The others lead out of the
/// sandbox, or to a daemon.
const LEFT_OUT: [&str; 16] = [
    "proxy",
    "https-proxy",
    "httpProxy",
    "httpsProxy",
    "always-auth",
    "npmAlwaysAuth",
    "authenticate",
    "keyring-provider",
    "rustc-wrapper",
    "target-dir",
    "build-dir",
    "cache",
    "cache-dir",
    "cacheFolder",
    "globalFolder",
    "httpsCaFilePath",
];

/// Even a short user's name may be a token. For ssh it is only a name, and is needed.
pub fn without_any_login(text: &str) -> String {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(ssh://[^/: \t\n]*@)|(://)[^/ \t\n]*@").expect("a valid pattern")
    });
    match text.contains('@') {
        true => LOGIN.replace_all(text, "$1$2").into(),
        false => text.into(),
    }
}

pub fn for_commands(file: &Path, text: &str) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let value_of = |name: &str| match is_secret_name(name) {
        true => Some("hidden".into()),
        false => std::env::var(name).ok(),
    };
    let is_expanded_by_its_tool = name.contains("npmrc") || name.contains("yarnrc") || name == "rc";
    let text = match is_expanded_by_its_tool {
        true => without_any_login(&expand_variables(text, value_of)),
        false => without_any_login(text),
    };
    // A line of these may hold a registry together with its token.
    let structured = match file.extension().and_then(|ending| ending.to_str()) {
        Some("toml") => toml::from_str(&text).ok().and_then(|mut table: Value| {
            // mise's variables are for every program, under names that say nothing. Builds need cargo's.
            if file.parent() != folders::resolve("$CARGO_HOME").as_deref() {
                table
                    .as_object_mut()?
                    .retain(|key, _| key != "env" && key != "vars");
            }
            toml::to_string(&cleaned(table)?).ok()
        }),
        Some("yml") => serde_yaml::from_str(&text)
            .ok()
            .and_then(|table| serde_yaml::to_string(&cleaned(table)?).ok()),
        Some("gradle" | "kts") => Some(without_gradle_logins(&text)),
        _ => None,
    };
    structured.unwrap_or_else(|| {
        let is_kept = |line: &&str| {
            let key = line
                .trim()
                .split(['=', ' ', '\t'])
                .next()
                .unwrap_or_default()
                .trim_end_matches(':');
            let is_jvm_proxy =
                key.starts_with("systemProp.") && key.to_lowercase().contains("proxy");
            // An old secret is often kept in one.
            let is_comment = key.starts_with(['#', ';']);
            !is_comment
                && !is_jvm_proxy
                && !LEFT_OUT.contains(&key.rsplit(':').next().unwrap_or(key))
        };
        let text: String = text.split_inclusive('\n').filter(is_kept).collect();
        without_secrets(&text).unwrap_or(text)
    })
}

/// Takes out each statement about a login, with its blocks.
fn without_gradle_logins(mut script: &str) -> String {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\b(credentials|authentication)\b").expect("a valid pattern")
    });
    let mut kept = String::new();
    while let Some(found) = START.find(script) {
        kept += script[..found.start()]
            .trim_end_matches(|each: char| each.is_alphanumeric() || each == '.');
        let (mut depth, mut quote) = (0, None);
        let ends_statement = |each: char| {
            match (each, quote) {
                (_, Some(open)) if each == open || each == '\n' => quote = None,
                (_, Some(_)) => {}
                ('"' | '\'', None) => quote = Some(each),
                ('\n' | ';' | '}' | ')', None) if depth == 0 => return true,
                ('{' | '(', None) => depth += 1,
                ('}' | ')', None) => depth -= 1,
                _ => {}
            }
            false
        };
        let rest = &script[found.end()..];
        script = &rest[rest.find(ends_statement).unwrap_or(rest.len())..];
    }
    kept += script;
    let cleaned = without_secrets(&kept).unwrap_or(kept);
    let is_mark =
        |line: &&str| line.trim_start().starts_with("# ") && line.ends_with(" is hidden\n");
    cleaned
        .split_inclusive('\n')
        .filter(|line| !is_mark(line))
        .collect()
}

fn cleaned(value: Value) -> Option<Value> {
    Some(match value {
        Value::Null => return None,
        Value::String(text) if holds_a_token(&text) || text.contains("PRIVATE KEY") => return None,
        Value::Array(items) => items.into_iter().filter_map(cleaned).collect(),
        Value::Object(table) => {
            // A table's name is a host's or a registry's, and says nothing of secrets.
            let is_kept = |(key, value): &(String, Value)| {
                let is_secret =
                    names_a_secret(key) && (!value.is_object() || value.get("value").is_some());
                !is_secret && !LEFT_OUT.contains(&key.as_str())
            };
            let kept = table.into_iter().filter(is_kept);
            Value::Object(
                kept.filter_map(|(key, value)| Some((key, cleaned(value)?)))
                    .collect(),
            )
        }
        other => other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_go_from_proxies_scripts_and_mises_variables() {
        for (name, text, copy) in [
            (
                "pip.conf",
                "[global]\n# was hunter2\nproxy = me:hunter2@proxy:3128\n",
                "[global]\n",
            ),
            (
                "config.toml",
                "a = 'ssh://git@r.example'\n[env]\nLIVE = 'hunter2'",
                "a = \"ssh://git@r.example\"\n",
            ),
            (
                "a.gradle",
                "maven { credentials(Header) {\n value = 'hunter2}'\n}\n url 'a' }",
                "maven { \n url 'a' }",
            ),
            (
                "a.kts",
                "maven { it.credentials.password(\"hunter2\") }\nval token = \"hunter2\"\n",
                "maven { }\n",
            ),
        ] {
            assert_eq!(for_commands(name.as_ref(), text), copy);
        }
    }

    #[test]
    fn a_registry_stays_and_its_login_goes_however_they_are_written() {
        for (name, text) in [
            (
                ".npmrc",
                "@corp:registry=https://hunter2@r.example/\r\n//r.example/:_authToken=hunter2\r\n",
            ),
            (
                ".yarnrc.yml",
                "npmScopes: { corp: { npmRegistryServer: 'https://r.example/', npmAuthToken: hunter2 } }",
            ),
            (
                "config.toml",
                "registries.auth = { index = 'https://r.example/', token = 'hunter2' }",
            ),
            (
                "pip.conf",
                "[global]\nextra-index-url =\n  https://me:hunter2@r.example/\n",
            ),
        ] {
            let copy = for_commands(name.as_ref(), text);
            assert!(
                copy.contains("https://r.example/") && !copy.contains("hunter2"),
                "{copy}"
            );
        }
    }
}
