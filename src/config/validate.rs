//! Checks on one layer that its types cannot make.

use super::{
    Config, ConfigError, Decision, Env, Limits, POLICY_VERSION, Rule, SandboxTable, Source, Tool,
    Words,
};
use crate::model::check_path_pattern;

/// A bad value, before the line that it stands on is known.
struct Fault {
    key: &'static str,
    message: String,
}

impl Fault {
    /// Blames the table around the key.
    fn within(self, table: &'static str) -> Self {
        Self { key: table, ..self }
    }
}

const MIN_AUDIT_BYTES: u64 = 16 << 10;
const MIN_REPLY_BYTES: u64 = 256;

pub fn wrong_version(source: &Source, version: u32) -> ConfigError {
    let message = format!(
        "this release reads policy version {POLICY_VERSION}, not {version}; upgrade shellfence"
    );
    source.error_at(&["version"], message)
}

pub fn layer(source: &Source, config: &Config) -> Result<(), ConfigError> {
    if let Some(version) = config.version.filter(|version| *version != POLICY_VERSION) {
        return Err(wrong_version(source, version));
    }
    let under = |table| move |fault: Fault| source.error_at(&[table, fault.key], fault.message);
    commands(config).map_err(under("commands"))?;
    env(&config.env).map_err(under("env"))?;
    sandbox(&config.sandbox).map_err(under("sandbox"))?;
    limits(&config.limits).map_err(under("limits"))?;
    if config
        .audit
        .size
        .is_some_and(|size| size.0 < MIN_AUDIT_BYTES)
    {
        return Err(source.error_at(
            &["audit", "size"],
            "`size` must be at least 16KiB, to hold a few records",
        ));
    }
    super::credentials::check_layer(source, config)?;
    for each in &config.rules {
        rule(each).map_err(|fault| each.origin.error(fault.key, fault.message))?;
    }
    for (name, each) in &config.tools.0 {
        tool(name, each).map_err(|fault| {
            each.origin
                .error(fault.key, format!("tool `{name}`: {}", fault.message))
        })?;
    }
    for (name, program) in &config.programs.0 {
        let options = program.options().map(|(option, _)| option);
        flags("", options).map_err(|fault| source.error_at(&["programs", name], fault.message))?;
    }
    Ok(())
}

fn require(holds: bool, key: &'static str, why: impl FnOnce() -> String) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault {
            key,
            message: why(),
        })
    }
}

fn program_name(key: &'static str, name: &str) -> Result<(), Fault> {
    let name = name.trim();
    let has_arguments = name
        .split('/')
        .next()
        .is_some_and(|first| first.contains(char::is_whitespace));
    require(!name.is_empty() && !has_arguments, key, || {
        format!(
            "`{name}` is not a program's name; for a subcommand, write a rule with one word to an \
             element"
        )
    })
}

fn commands(config: &Config) -> Result<(), Fault> {
    config
        .commands
        .allow
        .iter()
        .try_for_each(|name| program_name("allow", name))?;
    config
        .commands
        .allow_code
        .iter()
        .try_for_each(|name| program_name("allow_code", name))?;
    config
        .commands
        .patterns
        .iter()
        .map(|pattern| pattern.as_str())
        .try_for_each(|pattern| {
            require(
                !pattern.contains(|c: char| c.is_whitespace() || ";&|<>`".contains(c)),
                "patterns",
                || {
                    format!(
                        "the pattern `{pattern}` holds white space or a shell metacharacter; give \
                         each name its own pattern"
                    )
                },
            )
        })
}

fn env(env: &Env) -> Result<(), Fault> {
    let names = env
        .pass
        .iter()
        .map(|name| ("pass", name))
        .chain(env.set.0.keys().map(|name| ("set", name)));
    for (key, name) in names {
        let is_name =
            !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || "=*\0".contains(c));
        require(is_name, key, || {
            format!("`{name}` is not the exact name of a variable")
        })?;
        require(name != super::TOKEN_VARIABLE, key, || {
            format!("{name} never reaches a command; remove it")
        })?;
    }
    require(!env.set.0.contains_key("PATH"), "set", || {
        "set PATH with `env.path` or `env.extra_path`".into()
    })?;
    let mut folders = env.extra_path.iter().chain(env.path.iter().flatten());
    require(
        folders.all(|folder| !folder.to_string_lossy().contains(':')),
        "path",
        || "a folder on PATH cannot hold `:`; list each folder on its own".into(),
    )
}

fn sandbox(sandbox: &SandboxTable) -> Result<(), Fault> {
    for (key, patterns) in [("hide", &sandbox.hide), ("protect", &sandbox.protect)] {
        for pattern in patterns {
            check_path_pattern(pattern).map_err(|error| Fault {
                key,
                message: error.to_string(),
            })?;
        }
    }
    Ok(())
}

fn limits(limits: &Limits) -> Result<(), Fault> {
    require(
        limits.reply.is_none_or(|size| size.0 >= MIN_REPLY_BYTES),
        "reply",
        || {
            format!(
                "`reply` must be at least {MIN_REPLY_BYTES} bytes, to hold the marks of what was \
                 left out"
            )
        },
    )
}

fn flags<'a>(key: &'static str, mut flags: impl Iterator<Item = &'a str>) -> Result<(), Fault> {
    flags.try_for_each(|flag| {
        let is_flag = flag.starts_with('-')
            && !flag.trim_start_matches('-').is_empty()
            && !flag.contains(['=', ' ']);
        require(is_flag, key, || {
            format!("`{flag}` is not an option; write it as `-f` or `--force`, with no value")
        })
    })
}

fn grants(own_sandbox: &SandboxTable, own_env: &Env, own_limits: &Limits) -> Result<(), Fault> {
    let is_local = own_sandbox.mode.is_none()
        && own_sandbox.supervisor.is_none()
        && own_sandbox.home.is_none()
        && own_sandbox.requests.is_none();
    require(is_local, "sandbox", || {
        "`mode`, `supervisor`, `home` and `requests` belong in the top-level [sandbox] table".into()
    })?;
    sandbox(own_sandbox).map_err(|fault| fault.within("sandbox"))?;
    env(own_env).map_err(|fault| fault.within("env"))?;
    limits(own_limits).map_err(|fault| fault.within("limits"))
}

fn rule(rule: &Rule) -> Result<(), Fault> {
    let is_whole = !rule.command.is_empty()
        && rule
            .command
            .iter()
            .all(|words| !words.as_slice().is_empty());
    require(is_whole, "command", || {
        "`command` needs a program, and no empty list of alternatives".into()
    })?;
    let spellings = rule.command.iter().fold(1_usize, |count, words| {
        count.saturating_mul(words.as_slice().len())
    });
    require(spellings <= 10_000, "command", || {
        "`command` has over 10,000 combinations; split the rule".into()
    })?;
    rule.command[0]
        .as_slice()
        .iter()
        .try_for_each(|name| program_name("command", name))?;
    for word in rule.command[1..].iter().flat_map(Words::as_slice) {
        require(!word.starts_with('-'), "command", || {
            format!("`{word}` is an option; list it in `flags`")
        })?;
    }
    flags("flags", rule.flags.iter().map(String::as_str))?;
    flags(
        "only_flags",
        rule.only_flags.iter().flatten().map(String::as_str),
    )?;
    for name in rule.starts.iter().flatten() {
        require(
            !name.is_empty() && !name.contains(['/', ' ']),
            "starts",
            || format!("`{name}` is not a program's name; write the name alone, as in \"gzip\""),
        )?;
    }
    let grants_something = rule.runs_code
        || rule.starts.is_some()
        || !rule.credentials.is_empty()
        || rule.sandbox != SandboxTable::default()
        || rule.env != Env::default()
        || rule.limits != Limits::default();
    require(
        rule.decision != Decision::Deny || !grants_something,
        "decision",
        || {
            "a deny rule runs nothing, so it takes no `runs_code`, `starts`, `credentials`, `sandbox`, `env` or `limits`"
                .into()
        },
    )?;
    require(
        !rule.needs_undo || rule.decision == Decision::Allow,
        "needs_undo",
        || "`needs_undo` belongs on an allow rule".into(),
    )?;
    let Limits {
        concurrency,
        rate,
        reply,
        hand_off,
        ..
    } = &rule.limits;
    require(
        concurrency.is_none() && rate.is_none() && reply.is_none() && hand_off.is_none(),
        "limits",
        || {
            "`concurrency`, `rate`, `reply` and `hand_off` belong in the top-level [limits] table, \
             or in a tool"
                .into()
        },
    )?;
    grants(&rule.sandbox, &rule.env, &rule.limits)
}

fn tool(name: &str, tool: &Tool) -> Result<(), Fault> {
    let is_name = (1..=128).contains(&name.len())
        && name
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
    require(is_name, "name", || {
        "a name is 1 to 128 ASCII letters, digits, `.`, `_` or `-`".into()
    })?;
    let has_program =
        matches!(tool.exec.first(), Some(Words::One(program)) if !program.trim().is_empty());
    require(has_program, "exec", || {
        "`exec` must start with the program".into()
    })?;
    let paths = &tool.paths;
    require(
        !paths.fields.is_empty() || (paths.roots.is_empty() && paths.deny.is_empty()),
        "paths",
        || {
            "roots and denied paths need at least one path field (`--fs-path-field`, or \
             `paths.fields`)"
                .into()
        },
    )?;
    require(
        tool.limits.max_timeout.is_none() && tool.limits.job_timeout.is_none(),
        "limits",
        || "a tool's one deadline is `timeout`; remove `max_timeout` and `job_timeout`".into(),
    )?;
    grants(&tool.sandbox, &tool.env, &tool.limits)
}
