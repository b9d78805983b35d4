//! Keeps arguments that name files inside a tool's roots.

use std::path::{Path, PathBuf};

use super::argv::Rendered;
use super::error::PathError;
use crate::config::ToolPaths;
use crate::model::paths::{MAX_PATH_BYTES, normalize};
use crate::policy::Facts;

pub fn check(
    argument: &Rendered,
    rules: &ToolPaths,
    directory: &Path,
    facts: &dyn Facts,
) -> Result<(), PathError> {
    if argument.opened_by.is_some() && argument.text.starts_with('-') {
        return Err(PathError::LeadingDash(argument.text.clone()));
    }
    for path in possible_paths(argument) {
        check_path(path, rules, directory, facts)?;
    }
    Ok(())
}

/// In `--file={path}`, `-f{path}` and `if={path}`, the program takes only the end for the path.
fn possible_paths<'a>(argument: &'a Rendered) -> impl Iterator<Item = &'a str> {
    let text = argument.text.as_str();
    let prefix = &text[..argument.prefix];
    let is_option = prefix.starts_with('-');
    let value_start = match prefix.find('=') {
        Some(equals) => Some(equals + 1),
        None => is_option.then(|| {
            if prefix.is_char_boundary(2) {
                2
            } else {
                prefix.len()
            }
        }),
    };
    let whole = (!is_option).then_some(text);
    whole
        .into_iter()
        .chain(value_start.map(|start| &text[start..]))
}

fn check_path(
    path: &str,
    rules: &ToolPaths,
    directory: &Path,
    facts: &dyn Facts,
) -> Result<(), PathError> {
    if path.is_empty() || path.len() > MAX_PATH_BYTES {
        return Err(PathError::BadLength);
    }
    let full = directory.join(path);
    let trace = facts.trace(&full);
    for denied in &rules.deny {
        let real = facts.trace(denied).real;
        if is_under_in_any_case(&normalize(&full), denied)
            || trace
                .places()
                .any(|place| is_under_in_any_case(place, &real))
        {
            return Err(PathError::Denied(path.into()));
        }
    }
    let default_roots = [directory.to_path_buf()];
    let roots = if rules.roots.is_empty() {
        &default_roots[..]
    } else {
        &rules.roots
    };
    if !roots
        .iter()
        .any(|root| trace.real.starts_with(facts.trace(root).real))
    {
        return Err(PathError::OutsideRoots {
            path: path.into(),
            roots: roots.into(),
        });
    }
    if trace.link_places().any(|link| !facts.trace(link).exists) {
        return Err(PathError::DanglingLink(path.into()));
    }
    Ok(())
}

/// Some file systems take `.GIT` for `.git`.
fn is_under_in_any_case(path: &Path, root: &Path) -> bool {
    let folded = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
    folded(path).starts_with(folded(root))
}
