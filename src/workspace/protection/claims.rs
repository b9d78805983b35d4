//! Which rules have a say over a path.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::ProtectionSpec;
use super::repository::{self, Control};
use crate::git;
use crate::host::system;
use crate::model::PathPatternError;
use crate::workspace::bulk;
use crate::workspace::patterns::{GITHUB, Patterns, is_protected_name};
use crate::workspace::secrets::SecretKind;

/// A path to judge. It may be where something is about to arrive by a rename.
pub struct Subject<'a> {
    pub path: &'a Path,
    pub is_folder: bool,
    /// The old and the new name of what is being renamed.
    rename: Option<(&'a Path, &'a Path)>,
}

impl<'a> Subject<'a> {
    pub fn on_disk(path: &'a Path, is_folder: bool) -> Self {
        Self {
            path,
            is_folder,
            rename: None,
        }
    }

    pub fn moved(path: &'a Path, is_folder: bool, from: &'a Path, to: &'a Path) -> Self {
        Self {
            path,
            is_folder,
            rename: Some((from, to)),
        }
    }

    /// Whether `place` arrives with the rename.
    pub fn is_carried(&self, place: &Path) -> bool {
        self.rename.is_some_and(|(_, to)| place.starts_with(to))
    }

    /// Where to look now for what will be at `place`.
    pub fn present_path(&self, place: &Path) -> PathBuf {
        let carried = self
            .rename
            .and_then(|(from, to)| Some((from, place.strip_prefix(to).ok()?)));
        carried.map_or(place.into(), |(from, rest)| {
            from.iter().chain(rest).collect()
        })
    }

    /// The path and each folder above it as far as `top`, from the outside in.
    fn steps_below(&self, top: &Path) -> Vec<(&'a Path, bool)> {
        let depth = self
            .path
            .strip_prefix(top)
            .map_or(0, |rest| rest.iter().count());
        let steps = self.path.ancestors().take(depth).enumerate();
        let mut steps: Vec<_> = steps
            .map(|(up, step)| (step, up > 0 || self.is_folder))
            .collect();
        steps.reverse();
        steps
    }
}

/// Each is the outermost place that the rule names.
#[derive(Default)]
pub struct Claims {
    pub hidden: Option<PathBuf>,
    pub secret: Option<SecretKind>,
    pub protected: Option<PathBuf>,
    pub tool_setting: Option<ToolSetting>,
    pub control: Option<(Control, PathBuf)>,
}

impl Claims {
    pub fn is_only_tool_setting(&self) -> bool {
        self.tool_setting.is_some() && self.hidden.is_none() && self.protected.is_none()
    }
}

/// A built-in name that agents or editors act on.
pub struct ToolSetting {
    pub root: PathBuf,
    /// The folder that such a tool would be opened in.
    pub project: PathBuf,
}

pub struct Names {
    pub spec: ProtectionSpec,
    patterns: Patterns,
    hidden: BTreeSet<PathBuf>,
    protected: BTreeSet<PathBuf>,
}

impl Names {
    pub fn new(spec: ProtectionSpec) -> Result<Self, PathPatternError> {
        let mut names = Self {
            patterns: Patterns::new(&spec.scan)?,
            hidden: BTreeSet::new(),
            protected: BTreeSet::new(),
            spec,
        };
        let folded = |paths: &[PathBuf]| paths.iter().map(|path| names.fold(path).into()).collect();
        [names.hidden, names.protected] =
            [folded(&names.spec.hidden), folded(&names.spec.protected)];
        Ok(names)
    }

    /// One spelling for all that the file system takes for the same path.
    pub fn fold<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        if self.spec.scan.ignores_case {
            // Going through capitals also folds letters such as the long s.
            PathBuf::from(path.to_string_lossy().to_uppercase().to_lowercase()).into()
        } else {
            path.into()
        }
    }

    pub fn is_named(&self, path: &Path, name: &str) -> bool {
        self.fold(path).ends_with(self.fold(name.as_ref()))
    }

    pub fn leads_to_protected(&self, path: &Path) -> bool {
        let path = self.fold(path);
        let mut from_here = self
            .protected
            .range::<Path, _>((Bound::Included(&*path), Bound::Unbounded));
        from_here.next().is_some_and(|next| next.starts_with(&path))
    }

    pub fn is_taken_back(&self, path: &Path, is_folder: bool) -> bool {
        !self.patterns.protects(path, is_folder, true)
    }

    pub fn hidden(&self, subject: &Subject) -> Option<PathBuf> {
        let in_workspace = || {
            let steps = subject.steps_below(&self.spec.scan.workspace).into_iter();
            let mut hidden =
                steps.filter(|(step, is_folder)| self.patterns.hides(step, *is_folder, false));
            hidden.next().map(|(step, _)| step)
        };
        let root = self
            .listed(&self.hidden, subject.path)
            .or_else(|| self.dot_file_of_a_home(subject.path));
        root.or_else(in_workspace).map(Path::to_owned)
    }

    /// The kind of a file whose content decides whether it is hidden.
    pub fn secret(&self, subject: &Subject) -> Option<SecretKind> {
        let path = subject.path;
        let folded = self.fold(path);
        let scan = &self.spec.scan;
        let by_name = SecretKind::at(path).or_else(|| SecretKind::at(&folded));
        let by_name =
            by_name.filter(|_| path.starts_with(&scan.workspace) && self.has_built_ins(path));
        let is_config = || {
            git::is_config(&folded)
                && (path.starts_with(&scan.workspace) || self.is_in_git_dir(path))
                && repository::control_at(self, subject, path, false).is_some()
        };
        let kind = by_name.or_else(|| is_config().then_some(SecretKind::GitConfig))?;
        (!subject.is_folder && self.patterns.leaves_to_built_ins(path)).then_some(kind)
    }

    pub fn claims(&self, subject: &Subject) -> Claims {
        let listed = self
            .listed(&self.protected, subject.path)
            .or_else(|| self.dot_file_of_a_home(subject.path));
        let mut claims = Claims {
            hidden: self.hidden(subject),
            secret: self.secret(subject),
            protected: listed.map(Path::to_owned),
            ..Claims::default()
        };
        let scan = &self.spec.scan;
        let outside = scan
            .outside_git_dir
            .as_ref()
            .filter(|top| subject.path.starts_with(top));
        for (step, is_folder) in subject.steps_below(outside.unwrap_or(&scan.workspace)) {
            if self.patterns.protects(step, is_folder, false) {
                claims.protected.get_or_insert(step.into());
            }
            if claims.control.is_none() {
                let control = repository::control_at(self, subject, step, is_folder);
                let control = control.filter(|_| !self.is_taken_back(step, is_folder));
                claims.control = control.map(|control| (control, step.into()));
            }
            if claims.tool_setting.is_none() && outside.is_none() {
                claims.tool_setting = self.tool_setting_at(step, is_folder);
            }
        }
        claims
    }

    fn tool_setting_at(&self, path: &Path, is_folder: bool) -> Option<ToolSetting> {
        let folded = self.fold(path);
        let folder = path.parent()?;
        let project = if self.is_named(folder, GITHUB) {
            folder.parent()?
        } else {
            folder
        };
        let is_setting = is_protected_name(folded.parent()?, folded.file_name()?)
            && !self.is_taken_back(path, is_folder)
            && self.has_built_ins(path);
        is_setting.then(|| ToolSetting {
            root: path.into(),
            project: project.into(),
        })
    }

    /// As in the scan, the built-in names count neither in a git folder nor deep in a bulk one.
    fn has_built_ins(&self, path: &Path) -> bool {
        let workspace = &self.spec.scan.workspace;
        let is_ignored = |folder: &Path| bulk::is_ignored(workspace, folder);
        let above = path.ancestors().nth(2).unwrap_or(path);
        let copy = path
            .ancestors()
            .find(|above| bulk::is_copy_of_project(above));
        let top = copy.unwrap_or(workspace);
        !self.is_in_git_dir(path) && bulk::outermost(top, above, is_ignored).is_none()
    }

    pub fn is_in_git_dir(&self, path: &Path) -> bool {
        let scan = &self.spec.scan;
        let relative = path
            .strip_prefix(&scan.workspace)
            .ok()
            .and_then(Path::parent);
        relative.is_some_and(|folder| self.fold(folder).iter().any(|name| name == ".git"))
            || scan.outside_git_dir.iter().any(|top| path.starts_with(top))
    }

    fn listed<'a>(&self, list: &BTreeSet<PathBuf>, path: &'a Path) -> Option<&'a Path> {
        path.ancestors()
            .filter(|above| list.contains(&*self.fold(above)))
            .last()
    }

    fn dot_file_of_a_home<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_in_home = |entry: &&Path| {
            self.spec
                .homes
                .iter()
                .any(|home| entry.parent() == Some(home))
        };
        let entry = path
            .ancestors()
            .find(is_in_home)
            .filter(|entry| system::is_dot_file(entry))?;
        let mut inside = self
            .spec
            .named_grants
            .iter()
            .filter(|grant| grant.starts_with(entry));
        (!inside.any(|grant| path.starts_with(grant) || grant.starts_with(path))).then_some(entry)
    }
}
