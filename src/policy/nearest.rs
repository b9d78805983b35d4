//! In a repository of several projects, the programs that are nearest to a command's folder count.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::context::path_variable;
use super::stage::JudgedStage;
use super::{Context, JudgedCommand, Refusal, Snapshot};
use crate::model::Mode;
use crate::model::paths::{file_name, is_under_any, normalize};

/// Where a command's PATH has one of these at the workspace's top, it gets those below it too.
const PROJECT_FOLDERS: [&str; 3] = [".venv/bin", "venv/bin", "node_modules/.bin"];
/// These replace an environment whose Python does not start.
const UV_SYNCS: [&str; 4] = ["run", "sync", "add", "remove"];

impl Snapshot {
    fn project_folders(&self, context: &Context) -> Vec<&'static str> {
        let is_on_path = |name: &&str| context.path.contains(&self.workspace.join(name));
        PROJECT_FOLDERS.into_iter().filter(is_on_path).collect()
    }

    /// For the front of PATH, the nearest first.
    pub(super) fn nearer_folders(&self, context: &Context, directory: &Path) -> Vec<PathBuf> {
        if directory == self.workspace {
            return Vec::new();
        }
        let names = self.project_folders(context);
        let projects = directory
            .ancestors()
            .take_while(|folder| *folder != self.workspace && folder.starts_with(&self.workspace));
        let folders = projects.flat_map(|project| names.iter().map(|name| project.join(name)));
        folders
            .filter(|folder| self.facts.is_folder(folder))
            .collect()
    }

    pub(super) fn with_nearest(&self, context: Arc<Context>, stage: &JudgedStage) -> Arc<Context> {
        let nearer = self.nearer_folders(&context, &stage.directory);
        let changes_project = |(from, target): &(PathBuf, String)| {
            let is_elsewhere = |start: &PathBuf| {
                self.nearer_folders(&context, &normalize(&start.join(target))) != nearer
            };
            target.contains(['$', '`', '*', '~'])
                || [from, &stage.directory].into_iter().any(is_elsewhere)
        };
        let follows_cd =
            stage.moves.iter().any(changes_project) && !self.project_folders(&context).is_empty();
        if nearer.is_empty() && !follows_cd {
            return context;
        }
        let mut context = Context::clone(&context);
        if follows_cd {
            let function = self.cd_function(&self.project_folders(&context), &nearer);
            context.env.insert("BASH_FUNC_cd%%".into(), function.into());
        }
        context.path.splice(..0, nearer);
        context
            .env
            .insert("PATH".into(), path_variable(&context.path));
        context.into()
    }

    /// Keeps the front of PATH right in a script. It stands back once the script has put something
    /// of its own there.
    fn cd_function(&self, names: &[&str], nearer: &[PathBuf]) -> String {
        let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let top = quoted(&self.workspace.to_string_lossy());
        let first: String = nearer
            .iter()
            .map(|folder| format!("{}:", folder.display()))
            .collect();
        let (first, names) = (quoted(&first), names.join(" "));
        format!(
            r#"() {{ builtin cd "$@" || return; {{ local - _at=$PWD _near= _name; set +x; }} 2>/dev/null
            export -fn cd; [[ -v _nearest ]] || _nearest={first}
            [[ -z ${{VIRTUAL_ENV-}} && $PATH == "$_nearest"* ]] || return 0
            while [[ $_at == {top}/* ]]; do
              for _name in {names}; do if [[ -d $_at/$_name ]]; then _near+=$_at/$_name:; fi; done; _at=${{_at%/*}}
            done
            PATH=$_near${{PATH#"$_nearest"}} _nearest=$_near; }}"#
        )
    }

    /// uv would delete an environment whose Python the sandbox does not show.
    pub(super) fn check_environment(
        &self,
        context: &Context,
        command: &JudgedCommand,
    ) -> Result<(), Refusal> {
        let is_sync = file_name(command.argv[0].as_ref()) == "uv"
            && command
                .argv
                .iter()
                .any(|word| UV_SYNCS.contains(&word.as_str()));
        let profile = &context.profile;
        if !is_sync || profile.mode == Mode::Off {
            return Ok(());
        }
        let mut named = command
            .argv
            .windows(2)
            .filter(|pair| ["--directory", "--project"].contains(&&*pair[0]));
        let start = named.next().map_or(command.directory.clone(), |pair| {
            normalize(&command.directory.join(&pair[1]))
        });
        let projects = start
            .ancestors()
            .take_while(|folder| folder.starts_with(&self.workspace));
        let mut pythons =
            projects.map(|project| self.facts.trace(&project.join(".venv/bin/python")));
        let Some(python) = pythons.find(|python| python.exists) else {
            return Ok(());
        };
        let grants = [&profile.read, &profile.implied_read, &profile.write]
            .into_iter()
            .flatten();
        let visible: Vec<_> = grants
            .chain([&self.workspace])
            .map(|grant| self.facts.trace(grant).real)
            .collect();
        match self.facts.is_system_path(&python.real) || is_under_any(&python.real, &visible) {
            true => Ok(()),
            false => Err(Refusal::PythonOutOfSight),
        }
    }
}
