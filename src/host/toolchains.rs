//! What `policies/toolchains.toml` says of toolchains, and where that is on this machine.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::outside::is_writable;
use crate::config::{folders, read_text};

/// Conda lists each of its environments here.
const CONDA_LIST: &str = "~/.conda/environments.txt";
/// Tokens and secret variables live beside these, in `.condarc`, `etc` and `conda-meta`.
const CONDA_PARTS: [&str; 4] = ["bin", "lib", "include", "ssl"];
const MAX_MATCHES: usize = 256;
const MAX_ALIASES: usize = 8;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Toolchain {
    programs: Vec<String>,
    pub path: Vec<String>,
    pub read: Vec<String>,

    pub write: Vec<String>,
    pub folders: Vec<String>,
    pub variables: Vec<String>,
    pub settings: Vec<String>,
    pub hide: Vec<String>,
    pub own: Option<OwnFolder>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OwnFolder {
    pub variable: String,
    pub folder: PathBuf,
    pub lend: Vec<String>,
    pub copy: Vec<String>,
    pub settings: Vec<String>,
}

/// The entries that count for these programs.
pub fn named(programs: &[String]) -> Vec<&'static Toolchain> {
    #[derive(Deserialize)]
    struct Data {
        toolchain: Vec<Toolchain>,
    }
    static DATA: LazyLock<Data> = LazyLock::new(|| {
        toml::from_str(include_str!("../../policies/toolchains.toml"))
            .expect("the built-in data is valid")
    });
    if programs.is_empty() {
        return Vec::new();
    }
    let counts = |toolchain: &&Toolchain| {
        toolchain
            .programs
            .iter()
            .any(|name| programs.contains(name))
    };
    DATA.toolchain.iter().filter(counts).collect()
}

/// The server's variables that these programs' entries read, and those that the owner's npm and
/// Yarn settings name.
pub fn variable_names(programs: &[String]) -> Vec<String> {
    let mut names = Vec::new();
    for toolchain in named(programs) {
        let paths = [&toolchain.path, &toolchain.read].into_iter().flatten();
        names.extend(
            paths
                .filter_map(|path| path.strip_prefix('$')?.split('/').next())
                .map(String::from),
        );
        names.extend(
            toolchain
                .folders
                .iter()
                .chain(toolchain.own.iter().map(|own| &own.variable))
                .cloned(),
        );
        names.extend(
            toolchain
                .variables
                .iter()
                .filter(|name| !name.contains('*'))
                .cloned(),
        );
        let set = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        names.extend(set.filter(|name| toolchain.passes(name)));
        for text in toolchain
            .settings
            .iter()
            .filter_map(|file| read_owners(file, &[]))
        {
            let named = text
                .split("${")
                .skip(1)
                .filter_map(|rest| rest.split(['}', ':', '-', '?']).next());
            names.extend(named.map(String::from));
        }
    }
    names
}

impl Toolchain {
    pub fn passes(&self, name: &str) -> bool {
        self.variables
            .iter()
            .any(|pattern| match pattern.split_once('*') {
                Some((start, end)) => name.starts_with(start) && name.ends_with(end),
                None => name == pattern,
            })
    }
}

/// The folder before a pattern's first `*`, and the rest.
pub fn split_pattern(pattern: &str) -> (&str, &str) {
    match pattern
        .find('*')
        .and_then(|star| pattern[..star].rfind('/'))
    {
        Some(slash) => (&pattern[..slash], &pattern[slash + 1..]),
        None => (pattern, ""),
    }
}

/// What a path of the data matches. One that ends in a slash matches only folders.
pub fn existing(pattern: &str) -> Vec<PathBuf> {
    let (start, rest) = split_pattern(pattern);
    match folders::resolve(start).filter(|start| start.exists()) {
        None => Vec::new(),
        Some(start) if rest.is_empty() => vec![start],
        Some(start) => {
            let whole = format!("{}/{rest}", glob::Pattern::escape(&start.to_string_lossy()));
            glob::glob(&whole)
                .into_iter()
                .flatten()
                .flatten()
                .take(MAX_MATCHES)
                .collect()
        }
    }
}

/// `None` also if a command could have written the file, or a link on the way to it.
pub fn read_owners(path: &str, writable: &[PathBuf]) -> Option<String> {
    let file =
        folders::resolve(path).filter(|file| file.exists() && !is_writable(file, writable))?;
    read_text(&file).ok()
}

/// Fills in each `${NAME}`, as npm, Yarn and Maven do. A default may follow the name, after a dash.
pub fn expand_variables(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = text.split("${");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (inside, after) = part.split_once('}').unwrap_or(("", part));
        let (name, default) = inside.split_once('-').unwrap_or((inside, ""));
        expanded += &value_of(name.trim_end_matches([':', '?'])).unwrap_or(default.into());
        expanded += after;
    }
    expanded
}

pub fn conda_pythons() -> Vec<PathBuf> {
    let listed = read_owners(CONDA_LIST, &[]).unwrap_or_default();
    let prefixes = listed.lines().map(|line| Path::new(line.trim()));
    let prefixes =
        prefixes.filter(|prefix| prefix.is_absolute() && prefix.join("bin/python").exists());
    prefixes
        .flat_map(|prefix| CONDA_PARTS.map(|part| prefix.join(part)))
        .collect()
}

/// The `bin` folder that nvm puts on PATH in a new terminal.
pub fn nvm_default() -> Option<PathBuf> {
    let alias = |name: &str| {
        Some(
            read_owners(&format!("$NVM_DIR/alias/{name}"), &[])?
                .trim()
                .to_owned(),
        )
    };
    let wanted = std::iter::successors(alias("default"), |name| alias(name))
        .take(MAX_ALIASES)
        .last()?;
    let numbers = |version: &str| -> Option<Vec<u32>> {
        version
            .trim_start_matches('v')
            .split('.')
            .map(|part| part.parse().ok())
            .collect()
    };
    let start = if ["node", "stable"].contains(&&*wanted) {
        Vec::new()
    } else {
        numbers(&wanted)?
    };
    let installed = existing("$NVM_DIR/versions/node/*").into_iter();
    let installed =
        installed.filter_map(|folder| Some((numbers(folder.file_name()?.to_str()?)?, folder)));
    Some(
        installed
            .filter(|(version, _)| version.starts_with(&start))
            .max()?
            .1
            .join("bin"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_data_loads_and_counts_by_program() {
        assert_eq!(named(&["pre-commit".into()]).len(), 1);
        assert!(named(&["ls".into()]).is_empty());
    }

    #[test]
    fn a_variable_is_filled_in_or_gets_its_default() {
        let value_of = |name: &str| (name == "A").then(|| "1".to_owned());
        assert_eq!(
            expand_variables("${A} ${A:-2} ${B:-3} ${B?}.", value_of),
            "1 1 3 ."
        );
    }
}
