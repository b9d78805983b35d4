//! The settings that git would use in one repository, each with where it is from.

use std::path::{Path, PathBuf};

use gix_config::file::{Metadata, includes, init};
use gix_config::{File, Source};

use super::settings::{self, MAX_CONFIG_BYTES, Setting};
use super::{Repository, global_configs, refs};
use crate::sys::user;

const SYSTEM_CONFIG: &str = "/etc/gitconfig";

pub struct Entry {
    pub setting: Setting,
    pub file: PathBuf,
    /// It is from the system's or the owner's own config, and not from the repository's.
    pub is_global: bool,
}

/// The weakest first.
pub struct Effective {
    pub entries: Vec<Entry>,
    /// The one that is checked out, without `refs/heads/`.
    pub branch: Option<String>,
}

impl Entry {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.setting.value).into()
    }

    pub fn subsection(&self) -> Option<String> {
        Some(String::from_utf8_lossy(self.setting.subsection.as_ref()?).into())
    }

    /// As `git config` writes it.
    pub fn key(&self) -> String {
        let Setting { section, name, .. } = &self.setting;
        match self.subsection() {
            Some(subsection) => format!("{section}.{subsection}.{name}"),
            None => format!("{section}.{name}"),
        }
    }
}

impl Effective {
    /// For the repository that a `.git` stands for, or for none.
    pub fn of(dot_git: &Path) -> Self {
        Self::in_repository(Repository::at(dot_git).ok().flatten().as_ref())
    }

    /// A config that cannot be read leaves it empty. Git itself fails on that one.
    pub fn in_repository(repository: Option<&Repository>) -> Self {
        let branch = repository.and_then(refs::branch);
        let config = load(repository, branch.as_deref());
        let mut entries = Vec::new();
        for section in config.iter().flat_map(File::sections) {
            entries.extend(
                settings::of_section(&section)
                    .into_iter()
                    .map(|setting| Entry {
                        setting,
                        file: section.meta().path.clone().unwrap_or_default(),
                        is_global: section.meta().source == Source::User,
                    }),
            );
        }
        let branch = branch.and_then(|name| Some(name.strip_prefix("refs/heads/")?.into()));
        Self { entries, branch }
    }

    /// The section and the name of `key` are in lower case.
    pub fn all(&self, key: &str) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(move |entry| key.ends_with(&entry.setting.name) && entry.key() == key)
    }

    pub fn last(&self, key: &str) -> Option<&Entry> {
        self.all(key).next_back()
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.last(key).map(Entry::text)
    }

    pub fn global(&self, key: &str) -> Option<String> {
        self.all(key)
            .rfind(|entry| entry.is_global)
            .map(Entry::text)
    }

    /// The global keys of one section, with their values.
    pub fn owners_section(&self, section: &str) -> Vec<(String, String)> {
        let wanted = |entry: &&Entry| entry.is_global && entry.setting.section == section;
        let entries = self.entries.iter().filter(wanted);
        entries.map(|entry| (entry.key(), entry.text())).collect()
    }
}

fn load(repository: Option<&Repository>, branch: Option<&str>) -> Option<File> {
    let home = user::home();
    let interpolate = gix_config::path::interpolate::Context {
        home_dir: home.as_deref(),
        ..Default::default()
    };
    let conditions = includes::conditional::Context {
        git_dir: Some(repository.map_or("/".as_ref(), |repository| &repository.git_dir)),
        branch_name: branch.and_then(|name| name.try_into().ok()),
    };
    let global = [SYSTEM_CONFIG.into()].into_iter().chain(global_configs());
    let local = repository.into_iter().flat_map(|repository| {
        [
            repository.common_dir.join("config"),
            repository.git_dir.join("config.worktree"),
        ]
    });
    let files = global
        .map(|file| (file, Source::User))
        .chain(local.map(|file| (file, Source::Local)))
        .filter(|(file, _)| {
            file.metadata()
                .is_ok_and(|there| there.is_file() && there.len() <= MAX_CONFIG_BYTES)
        })
        .map(|(file, source)| Metadata::from(source).at(file));
    let with = |includes| init::Options {
        includes,
        ..Default::default()
    };
    // A condition in one file may be about a remote in a later one.
    let mut config =
        File::from_paths_metadata(files, with(includes::Options::no_follow())).ok()??;
    config
        .resolve_includes(with(includes::Options::follow(interpolate, conditions)))
        .ok()?;
    Some(config)
}
