//! With `commands.shell`, decides whether a line can do without bash.
//!
//! It can only where the result is the same, and a rule has a say over each of its programs.

use std::path::Path;

use super::line::Pipeline;
use super::steps::Steps;
use crate::model::plan::{MAX_ARGUMENT_BYTES, MAX_STAGES, NULL_DEVICE, Redirect, Stage};
use crate::model::script::{self, launchers};
use crate::policy::Snapshot;

/// These are programs too, and do the same but for the words after.
const ALSO_PROGRAMS: [&str; 7] = ["echo", "printf", "test", "[", "true", "false", "pwd"];
const TELLING_WORDS: [&str; 5] = ["--help", "--version", "-v", "%q", "%("];
const MAX_PLAIN_STAGES: usize = MAX_STAGES / 4;

pub fn needs_bash(pipelines: &[Pipeline], snapshot: &Snapshot, directory: &Path) -> bool {
    let count: usize = pipelines.iter().map(|(_, commands)| commands.len()).sum();
    let mut steps = Steps::new(directory);
    let mut has_run = false;
    count > MAX_PLAIN_STAGES
        || pipelines.iter().any(|(when, commands)| {
            // An earlier command could change what a glob matches, or make the folder of a `cd`.
            let has_glob = commands
                .iter()
                .flat_map(|command| &command.patterns)
                .any(Option::is_some);
            let stages = commands
                .iter()
                .map(|command| command.stage.clone())
                .collect();
            if steps.push(*when, stages).is_err() {
                return true;
            }
            let Some(step) = steps.steps.last() else {
                return true;
            };
            if step.stages.is_empty() {
                return has_run || has_glob || !snapshot.is_folder_in_workspace(&step.directory);
            }
            let is_plain = |stage| is_plain(stage, count == 1, snapshot, &step.directory);
            (std::mem::replace(&mut has_run, true) && has_glob) || !step.stages.iter().all(is_plain)
        })
}

fn is_plain(stage: &Stage, is_alone: bool, snapshot: &Snapshot, directory: &Path) -> bool {
    let program = &stage.argv[0];
    let verdict = snapshot.judge_command(&stage.argv, directory);
    let is_telling = |word: &String| TELLING_WORDS.iter().any(|telling| word.contains(telling));
    let is_same_as_built_in =
        ALSO_PROGRAMS.contains(&program.as_str()) && !stage.argv.iter().any(is_telling);
    let is_special = |path: &str| {
        path != NULL_DEVICE && (path.starts_with("/dev/") || path.starts_with("/proc/"))
    };
    (!verdict.is_unlisted() || (is_alone && launchers::is_shell(program)))
        && verdict.program.as_ref().is_some_and(|path| path.is_file())
        && (!script::is_built_in(program) || is_same_as_built_in)
        && stage
            .env
            .iter()
            .all(|(name, _)| Snapshot::may_set(&verdict, name))
        && stage
            .argv
            .iter()
            .all(|word| word.len() <= MAX_ARGUMENT_BYTES)
        && stage.redirects.len() <= MAX_PLAIN_STAGES
        && !stage
            .redirects
            .iter()
            .filter_map(Redirect::path)
            .any(is_special)
}
