//! The variables that depend on the cell that a command runs in.

use std::ffi::OsString;
use std::path::Path;

use super::pool::Lease;
use crate::git;
use crate::proxy;
use crate::sys::fs;
use crate::workspace::Layout;

const GIT_CONFIG_GLOBAL: &str = "GIT_CONFIG_GLOBAL";

type Variables = Vec<(OsString, OsString)>;

/// `scratch` stands in for the private `/tmp`, where there is none.
pub fn for_cell(wanted: &Variables, lease: &Lease, scratch: Option<&Path>) -> Variables {
    let mut env = wanted.clone();
    if let Some(scratch) = scratch {
        // A cache that a policy puts in the private /tmp goes there too.
        for (_, value) in env.iter_mut().filter(|(name, _)| name != "PATH") {
            if let Ok(rest) = Path::new(value).strip_prefix("/tmp")
                && !lease.view.layout.is_granted(value.as_ref())
            {
                *value = scratch.join(rest).into();
            }
        }
        set(&mut env, "TMPDIR".into(), scratch.into());
        skip_closed_git_configs(&mut env, &lease.view.layout);
    }
    if lease.cell.loopback.is_some() {
        for (name, value) in proxy::variables(&lease.pool.profile.network) {
            set(&mut env, name, value);
        }
    }
    env
}

/// Without mounts, a file that is not granted is forbidden rather than absent. Git gives up if that
/// file is its global config.
fn skip_closed_git_configs(env: &mut Variables, layout: &Layout) {
    let has = |wanted: &str| env.iter().any(|(name, _)| name == wanted);
    if has(GIT_CONFIG_GLOBAL) || !(has("HOME") || has("XDG_CONFIG_HOME")) {
        return;
    }
    let existing = git::global_configs()
        .into_iter()
        .filter(|path| path.exists());
    let (mut granted, closed): (Vec<_>, Vec<_>) =
        existing.partition(|path| layout.is_readable(&fs::real_path(path)));
    if !closed.is_empty() {
        let config = granted.pop().unwrap_or_else(|| "/dev/null".into());
        set(env, GIT_CONFIG_GLOBAL.into(), config.into());
    }
}

fn set(env: &mut Variables, name: OsString, value: OsString) {
    env.retain(|(other, _)| *other != name);
    env.push((name, value));
}
