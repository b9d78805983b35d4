//! Looks for protected names that appeared during a call. No mask can cover a file that does not exist yet.

use std::path::Path;

use super::View;
use super::survey::{Finding, Survey};
use crate::git;
use crate::paths::Trace;
use crate::sandbox::os;
use crate::text::{self, quote};

const MAX_NAMED: usize = 10;

impl View {
    /// Moves aside what git would act on, and returns notes on all that appeared.
    pub fn settle(&self, survey: &Survey) -> Vec<String> {
        let filled = self.vacant.iter().filter(|(path, _)| path.exists());
        let mut appeared: Vec<_> = filled.map(|(path, for_git)| (Trace::of(path).real, *for_git)).collect();
        if survey.generation != self.generation {
            let protected =
                survey.found.iter().filter(|(_, found)| matches!(found, Finding::Protected | Finding::GitControl));
            let new = protected.filter(|(path, _)| !self.surveyed.contains(*path));
            appeared.extend(new.map(|(path, found)| (path.clone(), *found == Finding::GitControl)));
        }
        appeared.retain(|(path, _)| self.is_writable(path));
        let shown = |path: &Path| quote(path.strip_prefix(&survey.subject.workspace).unwrap_or(path));
        let (live, inert): (Vec<_>, Vec<_>) =
            appeared.iter().partition(|(path, for_git)| *for_git && !git::is_inert(path));

        let mut notes: Vec<_> = live.iter().map(|(path, _)| format!("{} {}", shown(path), move_aside(path))).collect();
        notes.truncate(MAX_NAMED);
        if !inert.is_empty() {
            let names = text::list(inert.iter().take(MAX_NAMED).map(|(path, _)| shown(path)));
            let more = if inert.len() > MAX_NAMED { ", and more" } else { "" };
            notes.push(format!(
                "Protected names appeared during this call, and are read-only from now on: {names}{more}."
            ));
        }
        notes
    }
}

fn move_aside(path: &Path) -> String {
    let mut name = path.file_name().unwrap_or_default().to_owned();
    name.push(format!(".set-aside-{}", &crate::text::random_id()[..8]));
    match os::rename_in_place(path, &name) {
        Ok(()) => format!(
            "appeared during this call. Git would act on it outside the sandbox, so it is now {}.",
            quote(&name)
        ),
        Err(error) => {
            format!("appeared during this call and could not be moved aside ({error}). Check it before running git.")
        }
    }
}
