//! Checks on `[credentials]`, and on the rules that name them.

use super::{Config, ConfigError, CredentialTable, Source, TOKEN_VARIABLE};
use crate::model::{CredentialSource, NetworkGrant, Registries, text};

/// The key that is at fault, and why.
fn fault(name: &str, table: &CredentialTable) -> Option<(&'static str, String)> {
    let is_word = |word: &str| {
        !word.is_empty()
            && word
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    let is_too_wide =
        |host: &NetworkGrant| matches!(host, NetworkGrant::AnyPublic | NetworkGrant::Host);
    let is_bad_glob = |glob: &&String| !glob.starts_with('/') || glob::Pattern::new(glob).is_err();
    let has_no_source = match &table.from {
        CredentialSource::Env(variable) => !is_word(variable) || variable == TOKEN_VARIABLE,
        CredentialSource::File(file) => file.as_os_str().is_empty(),
        CredentialSource::Command(argv) => {
            argv.first().is_none_or(|program| program.trim().is_empty())
        }
    };
    Some(if !is_word(name) {
        (
            "hosts",
            "a name is ASCII letters, digits, `_` or `-`".into(),
        )
    } else if table.hosts.is_empty() || table.hosts.iter().any(is_too_wide) {
        (
            "hosts",
            "name the hosts that may get the value; \"*\" and \"host\" would give it to any".into(),
        )
    } else if !is_word(&table.env) || ["PATH", "HOME"].contains(&&*table.env) {
        (
            "env",
            format!(
                "`{}` cannot hold a placeholder; name a variable such as GH_TOKEN",
                table.env
            ),
        )
    } else if has_no_source {
        ("from", "write { env = \"NAME\" }, { file = \"PATH\" } or { command = [\"program\", \"argument\"] }".into())
    } else if let Some(method) = table.methods.iter().find(|method| !is_word(method)) {
        (
            "methods",
            format!("`{method}` is not an HTTP method; list each by itself, as in \"GET\""),
        )
    } else {
        let glob = table.paths.iter().find(is_bad_glob)?;
        (
            "paths",
            format!(
                "`{glob}` is not a path's glob; start it with `/`, and write `**` only as a whole part"
            ),
        )
    })
}

pub fn check_layer(source: &Source, config: &Config) -> Result<(), ConfigError> {
    for (name, table) in &config.credentials.0 {
        if let Some((key, why)) = fault(name, table) {
            return Err(source.error_at(
                &["credentials", name, key],
                format!("credential `{name}`: {why}"),
            ));
        }
    }
    Ok(())
}

/// For all layers together. It also marks the credentials that rules name.
pub fn settle(config: &mut Config) -> Result<(), ConfigError> {
    let tables = &mut config.credentials.0;
    for rule in &config.rules {
        for name in rule
            .credentials
            .iter()
            .filter(|name| Registries::named(name).is_none())
        {
            let Some(table) = tables.get_mut(name) else {
                let known = tables
                    .keys()
                    .map(String::as_str)
                    .chain(Registries::ALL.map(Registries::name));
                let advice = text::nearest(name, known)
                    .map_or(format!("add [credentials.{name}]"), |near| {
                        format!("did you mean `{near}`?")
                    });
                return Err(rule.origin.error(
                    "credentials",
                    format!("there is no credential `{name}`; {advice}"),
                ));
            };
            table.is_named_by_rule = true;
        }
    }
    let of_rules = config.rules.iter().map(|rule| &rule.env);
    let envs: Vec<_> = of_rules
        .chain(config.tools.0.values().map(|tool| &tool.env))
        .chain([&config.env])
        .collect();
    for (name, table) in &*tables {
        let clash = |why: String| {
            Err(ConfigError::new(
                "the policy",
                format!("credential `{name}`: {why}"),
            ))
        };
        if let CredentialSource::Env(variable) = &table.from
            && envs.iter().any(|env| env.pass.contains(variable))
        {
            return clash(format!(
                "`env.pass` would give commands its value; take {variable} out of there"
            ));
        }
        let is_rival = |(other, theirs): (&String, &CredentialTable)| {
            other != name
                && theirs.env == table.env
                && !(theirs.is_named_by_rule && table.is_named_by_rule)
        };
        if config.env.set.0.contains_key(&table.env) || tables.iter().any(is_rival) {
            return clash(format!(
                "`env.set` or another credential sets {} too; keep one",
                table.env
            ));
        }
    }
    Ok(())
}
