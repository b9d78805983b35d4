//! Gathers pipelines into a plan's steps, and follows `cd` through them.

use std::path::{Path, PathBuf};

use crate::model::paths::{MAX_PATH_BYTES, normalize};
use crate::model::plan::{Stage, Step, When};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CdError {
    #[error(
        "The folder would depend on which commands succeed. Put `cd` first, or use the \
         `directory` field."
    )]
    DependsOnResults,
    #[error(
        "`cd` takes one folder, and cannot be part of a pipeline. Write `cd FOLDER && COMMAND`."
    )]
    BadForm,
    #[error("The directory's path is longer than the system allows.")]
    TooLong,
}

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

    pub fn push(&mut self, when: When, mut stages: Vec<Stage>) -> Result<(), CdError> {
        match when {
            When::Always | When::AfterFailure if self.after_doubtful_cd => {
                return Err(CdError::DependsOnResults);
            }
            When::Always => {
                self.is_sure = true;
                self.has_alternative = false;
            }
            When::AfterFailure => self.has_alternative = true,
            When::AfterSuccess => {}
        }
        if stages.iter().any(|stage| stage.argv[0] == "cd") {
            if self.has_alternative {
                return Err(CdError::DependsOnResults);
            }
            let target = match &stages[..] {
                [Stage { argv, .. }] if argv.len() == 1 => crate::sys::user::home(),
                [Stage { argv, .. }] if argv.len() == 2 && !argv[1].starts_with('-') => {
                    Some(argv[1].clone().into())
                }
                _ => None,
            };
            self.directory = normalize(&self.directory.join(target.ok_or(CdError::BadForm)?));
            self.after_doubtful_cd |= !self.is_sure;
            stages.clear();
        }
        if self.directory.as_os_str().len() > MAX_PATH_BYTES {
            return Err(CdError::TooLong);
        }
        self.is_sure &= stages.is_empty();
        self.steps.push(Step {
            when,
            directory: self.directory.clone(),
            stages,
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::When::{AfterFailure, AfterSuccess, Always};
    use super::*;

    fn final_directory(commands: &[(When, &str)]) -> Result<PathBuf, CdError> {
        let mut steps = Steps::new("/work".as_ref());
        for (when, line) in commands {
            let argv = line.split(' ').map(String::from).collect();
            steps.push(
                *when,
                vec![Stage {
                    argv,
                    ..Stage::default()
                }],
            )?;
        }
        Ok(steps.directory)
    }

    #[test]
    fn cd_is_followed_where_it_is_sure_to_have_run() {
        let commands = [
            (Always, "cd a"),
            (AfterSuccess, "make"),
            (AfterSuccess, "cd ../b"),
            (AfterSuccess, "ls"),
        ];
        assert_eq!(final_directory(&commands), Ok("/work/b".into()));
    }

    #[test]
    fn a_folder_that_depends_on_a_result_is_refused() {
        let after_doubtful_cd = [(Always, "make"), (AfterSuccess, "cd a"), (Always, "ls")];
        assert_eq!(
            final_directory(&after_doubtful_cd),
            Err(CdError::DependsOnResults)
        );
        assert_eq!(
            final_directory(&[(Always, "make"), (AfterFailure, "cd a")]),
            Err(CdError::DependsOnResults)
        );
    }
}
