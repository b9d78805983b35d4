//! The settings in a git config file, and which of them could make git run a program.

use std::path::Path;

use gix_config::File;
use gix_config::file::Metadata;

use super::ReadError;

const MAX_CONFIG_BYTES: u64 = 16 << 20;
/// No setting that leads git to another file can be spelled without one of these.
const POINTING_WORDS: [&str; 4] = ["hookspath", "include", "worktree", "objectformat"];

/// Sections, each with its names that lead to no program. `*` is every name.
const INERT: [(&str, &str); 12] = [
    (
        "core",
        "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode \
         symlinks worktree sparsecheckout sparsecheckoutcone autocrlf safecrlf eol quotepath \
         untrackedcache longpaths whitespace sharedrepository compression",
    ),
    (
        "extensions",
        "objectformat refstorage worktreeconfig relativeworktrees",
    ),
    (
        "remote",
        "url pushurl fetch push tagopt mirror prune promisor partialclonefilter pushdefault \
         gh-resolved",
    ),
    ("submodule", "url active branch ignore recurse"),
    (
        "receive",
        "denycurrentbranch denynonfastforwards denydeletes",
    ),
    ("protocol pack", "version threads compression"),
    ("pull merge", "rebase ff autostash conflictstyle"),
    ("diff", "algorithm renames colormoved context"),
    ("commit tag", "gpgsign verbose sort"),
    ("lfs", "repositoryformatversion access locksverify"),
    ("gc maintenance init", "auto strategy defaultbranch"),
    (
        "advice branch color feature fetch index push rebase rerere status user",
        "*",
    ),
];

/// The section and the name are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Setting {
    section: String,
    subsection: Option<Vec<u8>>,
    name: String,
    pub value: Vec<u8>,
}

impl Setting {
    pub fn is(&self, section: &str, name: &str) -> bool {
        self.section == section && self.name == name
    }

    pub fn is_inert(&self) -> bool {
        let lists = |list: &str, word: &str| {
            list.split_whitespace()
                .any(|listed| listed == word || listed == "*")
        };
        INERT
            .iter()
            .any(|(sections, names)| lists(sections, &self.section) && lists(names, &self.name))
            && !self.value.starts_with(b"ext::")
    }
}

/// `None` if there is no such file, or if it is no config and plainly points to no other file.
pub fn read(config: &Path) -> Result<Option<Vec<Setting>>, ReadError> {
    let Some(content) = super::reading::read(config, MAX_CONFIG_BYTES)? else {
        return Ok(None);
    };
    if let Some(settings) = parse(&content) {
        return Ok(Some(settings));
    }
    // Git may take what this parser does not.
    let text = String::from_utf8_lossy(&content).to_lowercase();
    match POINTING_WORDS.iter().any(|word| text.contains(word)) {
        true => Err(ReadError::Invalid(config.into())),
        false => Ok(None),
    }
}

/// Whether the file is a config, and `holds` is true of all its settings.
pub fn all(config: &Path, holds: impl Fn(&Setting) -> bool) -> bool {
    matches!(read(config), Ok(Some(settings)) if settings.iter().all(holds))
}

pub fn parse(content: &[u8]) -> Option<Vec<Setting>> {
    let file = File::from_bytes_no_includes(content, Metadata::api(), Default::default()).ok()?;
    let mut all = Vec::new();
    for section in file.sections() {
        let header = section.header();
        let body = section.body();
        for name in body.value_names().collect::<indexmap::IndexSet<_>>() {
            let is_bare = body.value_implicit(&name).flatten().is_none();
            let values = if is_bare {
                vec!["true".into()]
            } else {
                body.values(&name)
            };
            let hidden_by_bare = body
                .values(&name)
                .into_iter()
                .filter(|value| is_bare && !value.is_empty());
            all.extend(hidden_by_bare.chain(values).map(|value| Setting {
                section: header.name().to_string().to_lowercase(),
                subsection: header.subsection_name().map(|name| name.to_vec()),
                name: name.to_lowercase(),
                value: value.into(),
            }));
        }
    }
    Some(all)
}
