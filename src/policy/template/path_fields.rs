//! Keeps arguments that name files inside a tool's roots.

use std::path::{Path, PathBuf};

use super::argv::Rendered;
use crate::config::ToolPaths;
use crate::paths::Trace;
use crate::text::quote;

const MAX_PATH_BYTES: usize = 4096;

pub fn check(argument: &Rendered, rules: &ToolPaths, directory: &Path) -> Result<(), String> {
    let (prefix, rest) = argument.text.split_at(argument.prefix);
    let text = &argument.text;
    if argument.opened_by.is_some() && text.starts_with('-') {
        return Err(format!("{} starts with `-`; write `./` before it.", quote(text)));
    }
    // In `--file={path}`, `-f{path}` and `if={path}`, the program takes only what follows for the path.
    let value = match prefix.split_once('=') {
        Some((_, start)) => Some(format!("{start}{rest}")),
        None => prefix.starts_with('-').then(|| format!("{}{rest}", prefix.get(2..).unwrap_or_default())),
    };
    let whole = (!prefix.starts_with('-')).then_some(text);
    whole.into_iter().chain(&value).try_for_each(|path| check_path(path, rules, directory))
}

fn check_path(path: &str, rules: &ToolPaths, directory: &Path) -> Result<(), String> {
    let shown = quote(path);
    if path.is_empty() || path.len() > MAX_PATH_BYTES {
        return Err(format!("a path holds 1 to {MAX_PATH_BYTES} bytes."));
    }
    let trace = Trace::of(&directory.join(path));
    let denied: Vec<_> = rules.deny.iter().map(|deny| Trace::of(deny)).collect();
    let is_denied = |place: &PathBuf| denied.iter().any(|deny| folded(place).starts_with(folded(&deny.real)));
    let named_as_denied =
        rules.deny.iter().any(|deny| folded(&crate::paths::normalize(&directory.join(path))).starts_with(folded(deny)));
    if named_as_denied || trace.places().any(is_denied) {
        return Err(format!("{shown} is a denied path."));
    }
    let default_roots = [directory.to_path_buf()];
    let roots = if rules.roots.is_empty() { &default_roots[..] } else { &rules.roots };
    if !roots.iter().any(|root| trace.real.starts_with(Trace::of(root).real)) {
        return Err(format!("{shown} is outside the allowed roots: {}.", crate::text::list(roots.iter().map(quote))));
    }
    if trace.links.iter().any(|(link, _)| !link.exists()) {
        return Err(format!("{shown} passes through a symbolic link that leads nowhere."));
    }
    Ok(())
}

/// Some file systems take `.GIT` for `.git`.
fn folded(path: &Path) -> PathBuf {
    path.to_string_lossy().to_lowercase().into()
}
