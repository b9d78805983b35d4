//! The variables that depend on the cell that a command runs in.

use std::ffi::OsString;
use std::path::Path;

use super::pool::Lease;
use crate::proxy;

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
    }
    if lease.cell.loopback.is_some() {
        for (name, value) in proxy::variables(&lease.pool.profile.network) {
            set(&mut env, name, value);
        }
    }
    env
}

fn set(env: &mut Variables, name: OsString, value: OsString) {
    env.retain(|(other, _)| *other != name);
    env.push((name, value));
}
