//! Gathers pipelines into a plan's steps, and follows `cd` through them.

use std::path::{Path, PathBuf};

use crate::paths;
use crate::plan::{Stage, Step, When};

pub struct Steps {
    pub steps: Vec<Step>,
    pub directory: PathBuf,
    /// A `cd` ran only if the commands before it succeeded, so only `&&` may follow.
    after_doubtful_cd: bool,
    /// Every step since the last `;` is sure to have succeeded if the call gets this far.
    is_sure: bool,
    has_alternative: bool,
}

impl Steps {
    pub fn new(directory: &Path) -> Self {
        Self {
            steps: Vec::new(),
            directory: directory.into(),
            after_doubtful_cd: false,
            is_sure: true,
            has_alternative: false,
        }
    }

    pub fn push(&mut self, when: When, mut stages: Vec<Stage>) -> Result<(), String> {
        let unclear =
            "The folder would depend on which commands succeed. Put `cd` first, or use the `directory` field.";
        match when {
            When::Always | When::AfterFailure if self.after_doubtful_cd => return Err(unclear.into()),
            When::Always => (self.is_sure, self.has_alternative) = (true, false),
            When::AfterFailure => self.has_alternative = true,
            When::AfterSuccess => {}
        }
        if stages.iter().any(|stage| stage.argv[0] == "cd") {
            if self.has_alternative {
                return Err(unclear.into());
            }
            let target = match &stages[..] {
                [Stage { argv, .. }] if argv.len() == 1 => paths::home(),
                [Stage { argv, .. }] if argv.len() == 2 && !argv[1].starts_with('-') => Some(argv[1].clone().into()),
                _ => None,
            };
            let target = target
                .ok_or("`cd` takes one folder, and cannot be part of a pipeline. Write `cd FOLDER && COMMAND`.")?;
            self.directory = paths::normalize(&self.directory.join(target));
            self.after_doubtful_cd |= !self.is_sure;
            stages.clear();
        }
        if self.directory.as_os_str().len() > 4096 {
            return Err("The directory's path is longer than the system allows.".into());
        }
        self.is_sure &= stages.is_empty();
        self.steps.push(Step { when, directory: self.directory.clone(), stages });
        Ok(())
    }
}
