//! Copies the owner's git settings for commands, without the credentials, and finds what they name.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::settings::{self, MAX_CONFIG_BYTES, Setting};
use super::{ReadError, as_path, global_configs, in_config_home, reading, without_prefix};
use crate::model::text::sha256;
use crate::sys::{fs, user};

/// Git's own bound.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_CONFIGS: usize = 256;
const IDENTITY_SECTIONS: [&str; 3] = ["user", "author", "committer"];
const NAMING_FILES: [(&str, &str); 10] = [
    ("core", "excludesfile"),
    ("core", "attributesfile"),
    ("core", "hookspath"),
    ("commit", "template"),
    ("init", "templatedir"),
    ("blame", "ignorerevsfile"),
    ("mailmap", "file"),
    ("diff", "orderfile"),
    ("format", "signaturefile"),
    ("gpg", "allowedsignersfile"),
];
const NAMING_PROGRAMS: [(&str, &str); 9] = [
    ("filter", "clean"),
    ("filter", "smudge"),
    ("filter", "process"),
    ("merge", "driver"),
    ("diff", "textconv"),
    ("diff", "command"),
    ("diff", "external"),
    ("core", "fsmonitor"),
    ("hook", "command"),
];
const SCRIPT_ENDINGS: [&str; 7] = ["sh", "py", "js", "rb", "pl", "sed", "awk"];

#[derive(Debug, Default)]
pub struct OwnersConfig {
    /// Where the copies of included files go.
    folder: PathBuf,
    /// For the global level.
    pub settings: Vec<Setting>,
    pub copies: Vec<(PathBuf, Vec<u8>)>,
    /// All of this holds until one of them changes.
    pub sources: Vec<PathBuf>,
    /// What git must be able to read.
    pub files: Vec<PathBuf>,
    /// Filters that cannot work inside. Git would take a file as it is when one fails.
    pub broken_filters: Vec<Vec<u8>>,
    /// Names or paths.
    pub programs: Vec<String>,
    /// Some setting is about signing.
    pub may_sign: bool,
}

/// What a copy leaves out, besides credentials.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub with_identity: bool,
    /// The owner has granted these as they are, so a copy hides nothing of one.
    pub granted: &'a [PathBuf],
}

fn is_among(setting: &Setting, list: &[(&str, &str)]) -> bool {
    list.iter().any(|(section, name)| setting.is(section, name))
}

fn bytes_of(path: PathBuf) -> Vec<u8> {
    path.into_os_string().into_vec()
}

impl OwnersConfig {
    pub fn read(folder: &Path, wanted: Wanted) -> Result<Self, ReadError> {
        let mut config = Self {
            folder: folder.into(),
            ..Self::default()
        };
        for (name, file) in [("excludesfile", "ignore"), ("attributesfile", "attributes")] {
            let file = in_config_home(file);
            config.sources.push(file.clone());
            if file.is_file() {
                config.files.push(file.clone());
                config
                    .settings
                    .push(Setting::new("core", name, bytes_of(file)));
            }
        }
        for file in global_configs() {
            let settings = config.copy_settings(&file, wanted, 0)?;
            config.settings.extend(settings);
        }
        Ok(config)
    }

    /// Returns the path of the new file.
    pub fn add_copy(&mut self, content: Vec<u8>) -> PathBuf {
        let path = self.folder.join(&sha256(&content)[..16]);
        self.copies.push((path.clone(), content));
        path
    }

    fn read_settings(&mut self, file: &Path) -> Result<Vec<Setting>, ReadError> {
        self.sources.push(file.into());
        let Some(content) = reading::read(file, MAX_CONFIG_BYTES)? else {
            return Ok(Vec::new());
        };
        settings::parse(&content).ok_or_else(|| ReadError::Invalid(file.into()))
    }

    fn may_include(&self, depth: usize) -> bool {
        depth < MAX_INCLUDE_DEPTH && self.sources.len() < MAX_CONFIGS
    }

    fn copy_settings(
        &mut self,
        file: &Path,
        wanted: Wanted,
        depth: usize,
    ) -> Result<Vec<Setting>, ReadError> {
        let folder = file.parent().unwrap_or(file);
        let is_granted = wanted.granted.iter().any(|granted| granted == file);
        let mut copied = Vec::new();
        for setting in self.read_settings(file)? {
            let kept = if is_granted {
                Some(setting.clone())
            } else {
                setting.without_credential()
            };
            let Some(mut setting) = kept else {
                self.note_broken(&setting);
                continue;
            };
            if IDENTITY_SECTIONS.contains(&setting.section.as_str())
                && !wanted.with_identity
                && !is_granted
            {
                // Git would otherwise make up an author from the machine's name.
                setting = Setting::new("user", "useconfigonly", "true");
            } else if setting.is_include() {
                if !self.may_include(depth) {
                    return Err(ReadError::Invalid(file.into()));
                }
                let included = as_path(folder, without_prefix(setting.value));
                let settings = self.copy_settings(&included, wanted, depth + 1)?;
                setting.value = bytes_of(self.add_copy(settings::write(&settings)));
                setting.subsection = setting
                    .subsection
                    .map(|condition| anchored(condition, folder));
            } else {
                self.note_named(&setting);
            }
            copied.push(setting);
        }
        Ok(copied)
    }

    /// Git reads a repository's config itself, so this only finds what that names. Returns the
    /// included files that hold credentials, each with the rest of its text.
    pub fn add_repository(&mut self, config: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>, ReadError> {
        let mut with_credentials = Vec::new();
        let mut pending = vec![(config.to_owned(), 0)];
        while let Some((file, depth)) = pending.pop() {
            let all = self.read_settings(&file).unwrap_or_default();
            let kept: Vec<_> = all.iter().filter_map(Setting::without_credential).collect();
            for dropped in all
                .iter()
                .filter(|setting| setting.without_credential().is_none())
            {
                self.note_broken(dropped);
            }
            for setting in &kept {
                if setting.is_include() && self.may_include(depth) {
                    let folder = file.parent().unwrap_or(&file);
                    pending.push((
                        as_path(folder, without_prefix(setting.value.clone())),
                        depth + 1,
                    ));
                }
                self.note_named(setting);
            }
            match depth {
                0 => {}
                _ if kept == all => self.files.push(file),
                _ => with_credentials.push((file, settings::write(&kept))),
            }
        }
        Ok(with_credentials)
    }

    fn note_broken(&mut self, setting: &Setting) {
        let filter = setting
            .subsection
            .clone()
            .filter(|_| setting.section == "filter");
        self.broken_filters.extend(filter);
    }

    /// Git passes over a hook that is a link to nothing.
    pub fn add_hooks(&mut self, folder: &Path) {
        self.sources.push(folder.into());
        for hook in reading::list(folder).unwrap_or_default() {
            let target = hook.read_link().ok().filter(|_| fs::is_executable(&hook));
            self.files.extend(target.map(|target| folder.join(target)));
        }
    }

    /// A file that a program is given may be secret, and stays out of reach.
    fn note_named(&mut self, setting: &Setting) {
        let outside = |word: &[u8]| {
            let path = Path::new(OsStr::from_bytes(word));
            let path = path
                .strip_prefix("$HOME")
                .map_or(path.into(), |rest| Path::new("~").join(rest));
            (path.is_absolute() || path.starts_with("~"))
                .then(|| user::absolute("/".as_ref(), &path))
        };
        self.may_sign |=
            setting.section == "gpg" || ["gpgsign", "signingkey"].contains(&&*setting.name);
        if is_among(setting, &NAMING_FILES) {
            let file = outside(&without_prefix(setting.value.clone()));
            if let Some(file) = file.filter(|file| !user::is_root_or_home(file)) {
                if setting.is("core", "hookspath") {
                    self.add_hooks(&file);
                }
                self.files.push(file);
            }
        }
        if !is_among(setting, &NAMING_PROGRAMS) {
            return;
        }
        let words = shlex::split(&String::from_utf8_lossy(&setting.value)).unwrap_or_default();

        for (position, word) in words.iter().enumerate() {
            let is_program =
                position == 0 || ["|", "&&", "||"].contains(&words[position - 1].as_str());
            let is_script = SCRIPT_ENDINGS
                .iter()
                .any(|ending| Path::new(word).extension() == Some(ending.as_ref()));
            match outside(word.as_bytes()) {
                Some(path) if is_program => self.programs.push(path.to_string_lossy().into()),
                Some(path) if is_script => self.files.push(path),
                Some(path) if path.is_file() => self.note_broken(setting),
                None if is_program && !word.contains('/') => self.programs.push(word.clone()),
                _ => {}
            }
        }
    }
}

/// `gitdir:./` starts from the folder of the file that says it, and a copy lies elsewhere.
fn anchored(condition: Vec<u8>, folder: &Path) -> Vec<u8> {
    for kind in ["gitdir:", "gitdir/i:"] {
        if let Some(rest) = condition.strip_prefix(format!("{kind}./").as_bytes()) {
            let folder = fs::real_path(folder);
            return [kind.as_bytes(), folder.as_os_str().as_bytes(), b"/", rest].concat();
        }
    }
    condition
}
