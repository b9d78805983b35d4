//! A policy file together with the weaker files that count with it: those that it extends, and the
//! owner's own.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{ConfigError, POLICY_NAMES, Source, folders, read_text};
use crate::model::text;
use crate::sys::{fs, user};

const OWNERS_FOLDER: &str = "$XDG_CONFIG_HOME/shellfence";
const MAX_FILES: usize = 32;

/// One version of a policy.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyFile {
    pub path: PathBuf,
    pub text: String,
    /// The weakest first.
    pub shared: Vec<SharedFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedFile {
    pub path: PathBuf,
    pub text: String,
}

/// Follows `extends`, depth first.
#[derive(Default)]
struct Walk {
    files: Vec<SharedFile>,
    /// Every path that was wanted, whether or not it could be read.
    wanted: Vec<PathBuf>,
    /// The files that lead to the present one, free of links.
    trail: Vec<PathBuf>,
}

/// Where the owner's file may be. Many clients do not pass `XDG_CONFIG_HOME` on, so a file in the
/// usual place counts wherever the variable leads.
pub fn owners_files() -> Vec<PathBuf> {
    let mut places = Vec::from_iter(
        folders::usual(OWNERS_FOLDER)
            .into_iter()
            .chain(folders::resolve(OWNERS_FOLDER)),
    );
    places.dedup();
    places
        .iter()
        .flat_map(|folder| POLICY_NAMES.map(|name| folder.join(name)))
        .collect()
}

impl Walk {
    fn add_owners(&mut self, except: Option<&Path>) -> Result<(), ConfigError> {
        for file in owners_files() {
            let is_absent = file
                .symlink_metadata()
                .is_err_and(|error| fs::is_out_of_reach(&error, &file));
            if !is_absent && except.map(fs::real_path) != Some(fs::real_path(&file)) {
                self.wanted.push(file.clone());
                self.add(&file, read_text(&file)?)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, text: String) -> Result<(), ConfigError> {
        if self
            .files
            .iter()
            .all(|known| fs::real_path(&known.path) != fs::real_path(path))
        {
            self.add_extended_by(path, &text)?;
            self.files.push(SharedFile {
                path: path.into(),
                text,
            });
        }
        Ok(())
    }

    fn add_extended_by(&mut self, path: &Path, text: &str) -> Result<(), ConfigError> {
        #[derive(Deserialize)]
        struct Extending {
            extends: Vec<PathBuf>,
        }
        let source = Source::file(path, text.into());
        // A fault in the file is reported when it is loaded whole.
        let Some(Ok(Extending { extends })) = text.contains("extends").then(|| source.parse())
        else {
            return Ok(());
        };
        self.trail.push(fs::real_path(path));
        for (index, written) in extends.iter().enumerate() {
            let fail = |why: String| source.error_at(&["extends", &index.to_string()], why);
            let file = user::absolute(&fs::real_path(path.parent().unwrap_or(path)), written);
            let folder = fs::trace(file.parent().unwrap_or(&file));
            // Without links, `..` can be taken out of the name that people are shown.
            let file = if folder.links.is_empty() {
                crate::model::paths::normalize(&file)
            } else {
                file
            };
            self.wanted.push(file.clone());
            if let Some(start) = self
                .trail
                .iter()
                .position(|earlier| *earlier == fs::real_path(&file))
            {
                let names: Vec<_> = self.trail[start..]
                    .iter()
                    .chain([&file])
                    .map(text::quote)
                    .collect();
                return Err(fail(format!(
                    "`extends` makes a loop: {}; remove one of these entries",
                    names.join(" extends ")
                )));
            }
            if self.files.len() + self.trail.len() > MAX_FILES {
                return Err(fail(format!(
                    "`extends` leads to over {MAX_FILES} files; join some"
                )));
            }
            self.add(
                &file,
                read_text(&file).map_err(|error| fail(error.to_string()))?,
            )?;
        }
        self.trail.pop();
        Ok(())
    }
}

impl PolicyFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Self::with_text(path, read_text(path)?)
    }

    pub fn with_text(path: &Path, text: String) -> Result<Self, ConfigError> {
        let mut walk = Walk::default();
        walk.add_owners(Some(path))?;
        walk.add_extended_by(path, &text)?;
        Ok(Self {
            path: path.into(),
            text,
            shared: walk.files,
        })
    }

    /// Differs for any two versions.
    pub fn digest(&self) -> String {
        let shared = self
            .shared
            .iter()
            .map(|file| format!("\0{}\0{}", file.path.display(), file.text));
        text::sha256(self.text.clone() + &shared.collect::<String>())
    }
}

/// What counts where there is no policy file.
pub fn owners_layers() -> Result<Vec<SharedFile>, ConfigError> {
    let mut walk = Walk::default();
    walk.add_owners(None)?;
    Ok(walk.files)
}

/// The shared files that `path` leads to now, as far as the first fault.
pub fn wanted_by(path: &Path) -> Vec<PathBuf> {
    let mut walk = Walk::default();
    let _ = walk
        .add_owners(Some(path))
        .and_then(|()| walk.add_extended_by(path, &read_text(path)?));
    walk.wanted
}
