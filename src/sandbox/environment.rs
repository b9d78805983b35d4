//! The variables that depend on the cell that a command runs in.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::pool::Lease;
use crate::git;
use crate::model::{GitSettings, Level};
use crate::proxy;
use crate::sys::{fs, user};
use crate::workspace::{GitVariables, Layout, Scratch, View};

const GIT_CONFIG_GLOBAL: &str = "GIT_CONFIG_GLOBAL";
const GIT_CONFIG_COUNT: &str = "GIT_CONFIG_COUNT";

type Variables = Vec<(OsString, OsString)>;

pub fn for_cell(wanted: &Variables, lease: &Lease, scratch: Option<&Scratch>) -> Variables {
    let mut env = wanted.clone();
    let view = &lease.view;
    if let Some(scratch) = scratch {
        // A cache that a policy puts in the private /tmp goes there too.
        for (_, value) in env.iter_mut().filter(|(name, _)| name != "PATH") {
            if let Ok(rest) = Path::new(value).strip_prefix("/tmp")
                && !view.layout.is_granted(value.as_ref())
            {
                *value = scratch.writable.join(rest).into();
            }
        }
        set(&mut env, "TMPDIR", &scratch.writable);
    }
    add_view(&mut env, view);
    match &view.git_variables {
        Some(git) => add_git_settings(&mut env, git),
        None if scratch.is_some() && view.home.is_none() => {
            skip_closed_git_configs(&mut env, &view.layout)
        }
        None if view.level == Level::Off && lease.pool.profile.git_settings == GitSettings::All => {
            let agent = (!lease.pool.profile.remotes.is_empty()).then_some("SSH_AUTH_SOCK");
            for name in ["HOME", "XDG_CONFIG_HOME", GIT_CONFIG_GLOBAL]
                .into_iter()
                .chain(agent)
            {
                set_if_missing(&mut env, name, std::env::var_os(name));
            }
        }
        None => {}
    }
    let proxy = lease
        .cell
        .loopback
        .as_ref()
        .and(lease.pool.profile.network.proxy_address());
    for (name, value) in proxy.into_iter().flat_map(proxy::variables) {
        set(&mut env, name, value);
    }
    env
}

fn add_view(env: &mut Variables, view: &View) {
    if let Some(home) = &view.home
        && get(env, "HOME").is_none_or(|own| Some(own.into()) == user::home())
    {
        set(env, "HOME", &home.named);
    }
    let bundled = &view.variables.bundled;
    for (name, value) in &view.variables.defaults {
        match env.iter_mut().rfind(|(own, _)| own == name) {
            Some((_, own)) if own.is_empty() || bundled.iter().any(|file| file == own) => {
                own.clone_from(value)
            }
            Some(_) => {}
            None => env.push((name.clone(), value.clone())),
        }
    }
    for (name, options) in &view.variables.options {
        let all: Vec<_> = [options.as_ref()]
            .into_iter()
            .chain(get(env, name))
            .collect();
        set(env, name, all.join(OsStr::new(" ")));
    }
}

/// What the policy sets itself stays.
fn add_git_settings(env: &mut Variables, git: &GitVariables) {
    set_if_missing(env, "HOME", user::home());
    // Without the variable, a test that moves HOME gets a config of its own, as it would outside.
    if git.home.is_none() || get(env, "HOME").map(Path::new) != git.home.as_deref() {
        set_if_missing(env, GIT_CONFIG_GLOBAL, Some(&git.global_config));
    }
    let count = get(env, GIT_CONFIG_COUNT).and_then(|count| count.to_str()?.parse().ok());
    for (index, (key, value)) in (count.unwrap_or(0_usize)..).zip(&git.overrides) {
        set(env, format!("GIT_CONFIG_KEY_{index}"), key);
        set(env, format!("GIT_CONFIG_VALUE_{index}"), value);
        set(env, GIT_CONFIG_COUNT, (index + 1).to_string());
    }
    let path = get(env, "PATH")
        .into_iter()
        .chain(git.path.iter().map(|folder| folder.as_os_str()));
    let path = path.collect::<Vec<_>>().join(OsStr::new(":"));
    set(env, "PATH", path);
}

/// Without mounts, a file that is not granted is forbidden rather than absent. Git gives up if that
/// file is its global config.
fn skip_closed_git_configs(env: &mut Variables, layout: &Layout) {
    if get(env, "HOME").or(get(env, "XDG_CONFIG_HOME")).is_none() {
        return;
    }
    let existing = git::global_configs()
        .into_iter()
        .filter(|path| path.exists());
    let (mut granted, closed): (Vec<_>, Vec<_>) =
        existing.partition(|path| layout.is_readable(&fs::real_path(path)));
    if !closed.is_empty() {
        let config = granted.pop().unwrap_or_else(|| "/dev/null".into());
        set_if_missing(env, GIT_CONFIG_GLOBAL, Some(config));
    }
}

fn get<'a>(env: &'a Variables, name: &str) -> Option<&'a OsStr> {
    let (_, value) = env.iter().rfind(|(own, _)| own == name)?;
    Some(value)
}

fn set(env: &mut Variables, name: impl Into<OsString>, value: impl Into<OsString>) {
    let name = name.into();
    env.retain(|(other, _)| *other != name);
    env.push((name, value.into()));
}

fn set_if_missing(env: &mut Variables, name: &str, value: Option<impl Into<OsString>>) {
    if let Some(value) = value.filter(|_| get(env, name).is_none()) {
        set(env, name, value);
    }
}
