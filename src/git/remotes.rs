//! Works out which addresses a git command would talk to.
//!
//! Where git would choose otherwise, its connection is one that nobody approved, and is refused.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::effective::{Effective, Entry};
use super::{Repository, settings};
use crate::model::paths::normalize;

const MAX_ADDRESSES: usize = 32;
const GLOBAL_OPTIONS_WITH_VALUE: [&str; 5] = [
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
];
/// Of any of the subcommands that take a repository.
const OPTIONS_WITH_VALUE: &str = "-o -b -c -j -X --origin --branch --config --jobs --depth --deepen --filter --name \
    --push-option --receive-pack --exec --upload-pack --reference --reference-if-able --template --revision --sort \
    --separate-git-dir --shallow-since --shallow-exclude --refmap --negotiation-tip --server-option --ref-format \
    --bundle-uri --strategy --strategy-option --cleanup";

pub struct Destinations {
    pub config: Effective,
    /// Where a relative path starts.
    pub base: PathBuf,
    pub is_push: bool,
    pub is_clone: bool,
    /// It adds or updates a submodule that has not been cloned yet.
    pub lacks_submodule: bool,
    pub addresses: Vec<Address>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Address {
    /// `None` if the command gives the address itself.
    pub name: Option<String>,
    pub written: String,
    /// As git rewrites it.
    pub url: String,
}

/// `words` follow `git`. `None` for a subcommand that talks to no remote.
pub fn destinations(words: &[String], directory: &Path, workspace: &Path) -> Option<Destinations> {
    let mut words = words.iter().map(String::as_str);
    let mut directory = directory.to_owned();
    let subcommand = loop {
        match words.next()? {
            "-C" => directory = normalize(&directory.join(words.next()?)),
            option if GLOBAL_OPTIONS_WITH_VALUE.contains(&option) => _ = words.next(),
            option if option.starts_with('-') => {}
            subcommand => break subcommand,
        }
    };
    let (options, operands) = split(words);
    let is_clone = subcommand == "clone";
    let inside = directory.join(".git");
    let around = Repository::around(workspace, &inside).filter(|_| !is_clone);
    let config = Effective::in_repository(around.as_ref().map(|(_, repository)| repository));
    let git_dir = around
        .as_ref()
        .map(|(_, repository)| repository.git_dir.clone());
    let base = around.map_or(&*directory, |(tree, _)| tree).to_owned();
    let is_push = subcommand == "push"
        || (subcommand == "lfs" && !matches!(operands.first(), Some(&("fetch" | "pull"))));
    let usual = || vec![config.usual_remote(is_push)];
    let given = |operands: &[&str]| operands.iter().map(|name| name.to_string()).collect();
    let names = match (subcommand, &operands[..]) {
        ("fetch" | "pull", _) if options.contains(&"--all") => config.remote_names(),
        ("remote", ["update"]) => config.remote_names(),
        ("fetch", several) if options.contains(&"--multiple") => given(several),
        ("remote", ["update" | "prune" | "show" | "set-head", several @ ..]) => given(several),
        ("push" | "fetch" | "pull" | "clone" | "ls-remote", [first, ..])
        | ("lfs", ["push" | "fetch" | "pull", first, ..]) => given(&[first]),
        ("submodule", ["add", url, ..]) => vec![config.beside_origin(url)],
        ("submodule", ["update", ..]) => config
            .submodules(&base)
            .into_iter()
            .map(|(_, url)| url)
            .collect(),
        ("push" | "fetch" | "pull" | "ls-remote" | "lfs", _) => {
            let named = options
                .iter()
                .rev()
                .find_map(|option| option.strip_prefix("--repo="));
            named.map_or_else(usual, |name| given(&[name]))
        }
        _ => return None,
    };
    let addresses_of = |name: &String| {
        let urls = config.urls_of(name, is_push).into_iter();
        let name = Some(name.clone());
        urls.map(move |(written, url)| Address {
            name: name.clone().filter(|name| *name != written),
            written,
            url,
        })
    };
    let addresses: IndexSet<_> = names
        .iter()
        .take(MAX_ADDRESSES)
        .flat_map(addresses_of)
        .collect();
    let is_cloned = |(name, _): &(String, String)| {
        git_dir
            .as_ref()
            .is_some_and(|git_dir| git_dir.join("modules").join(name).exists())
    };
    Some(Destinations {
        lacks_submodule: subcommand == "submodule"
            && (operands[0] == "add" || !config.submodules(&base).iter().all(is_cloned)),
        addresses: addresses.into_iter().take(MAX_ADDRESSES).collect(),
        config,
        base,
        is_push,
        is_clone: is_clone || subcommand == "submodule",
    })
}

/// The options, then the other words.
fn split<'a>(mut words: impl Iterator<Item = &'a str>) -> (Vec<&'a str>, Vec<&'a str>) {
    let (mut options, mut operands) = (Vec::new(), Vec::new());
    while let Some(word) = words.next() {
        match word {
            "--" => operands.extend(&mut words),
            _ if OPTIONS_WITH_VALUE
                .split_whitespace()
                .any(|listed| listed == word) =>
            {
                words.next();
            }
            _ if word.starts_with('-') && word != "--repo" => options.push(word),
            "--repo" => {}
            _ => operands.push(word),
        }
    }
    (options, operands)
}

impl Effective {
    fn remote_names(&self) -> Vec<String> {
        let urls = self
            .entries
            .iter()
            .filter(|entry| entry.setting.is("remote", "url"));
        Vec::from_iter(urls.filter_map(Entry::subsection).collect::<IndexSet<_>>())
    }

    fn usual_remote(&self, is_push: bool) -> String {
        let of_branch = |name: &str| self.text(&format!("branch.{}.{name}", self.branch.as_ref()?));
        let for_push = || of_branch("pushremote").or_else(|| self.text("remote.pushdefault"));
        let only_one = || {
            <[String; 1]>::try_from(self.remote_names())
                .ok()
                .map(|[name]| name)
        };
        let named = is_push
            .then(for_push)
            .flatten()
            .or_else(|| of_branch("remote"));
        named.or_else(only_one).unwrap_or("origin".into())
    }

    /// The rule with the longest prefix decides.
    fn rewritten(&self, url: &str, rule: &str) -> Option<String> {
        let rules = self
            .entries
            .iter()
            .filter(|entry| entry.setting.is("url", rule));
        let fitting =
            rules.filter_map(|entry| Some((entry.subsection()?, url.strip_prefix(&entry.text())?)));
        let (start, rest) = fitting.min_by_key(|(_, rest)| rest.len())?;
        Some(start + rest)
    }

    /// `name` is a remote's, or else an address.
    fn urls_of(&self, name: &str, is_push: bool) -> Vec<(String, String)> {
        let listed = |key: &str| {
            self.all(&format!("remote.{name}.{key}"))
                .map(Entry::text)
                .collect::<Vec<_>>()
        };
        let as_fetched = |url: String| {
            (
                url.clone(),
                self.rewritten(&url, "insteadof").unwrap_or(url),
            )
        };
        let mut urls = listed("url");
        if urls.is_empty() {
            urls.push(name.into());
        }
        if !is_push {
            return urls.into_iter().take(1).map(as_fetched).collect();
        }
        let as_pushed = |url: &String| Some((url.clone(), self.rewritten(url, "pushinsteadof")?));
        let choices: [Vec<_>; 3] = [
            listed("pushurl").into_iter().map(as_fetched).collect(),
            urls.iter().filter_map(as_pushed).collect(),
            urls.into_iter().map(as_fetched).collect(),
        ];
        choices
            .into_iter()
            .find(|urls| !urls.is_empty())
            .unwrap_or_default()
    }

    /// A submodule's address may start from that of its parent.
    fn beside_origin(&self, url: &str) -> String {
        let origin = self.text(&format!("remote.{}.url", self.usual_remote(false)));
        let Some(origin) = origin.filter(|_| url.starts_with("../") || url.starts_with("./"))
        else {
            return url.into();
        };
        let (mut start, mut rest) = (origin.trim_end_matches('/'), url.trim_start_matches("./"));
        let mut separator = "/";
        while let Some((further, cut)) = rest.strip_prefix("../").zip(start.rfind(['/', ':'])) {
            separator = &start[cut..=cut];
            (start, rest) = (&start[..cut], further);
        }
        [start, separator, rest].concat()
    }

    /// Each name, with its address.
    fn submodules(&self, tree: &Path) -> Vec<(String, String)> {
        let file = tree.join(".gitmodules");
        let listed = (!file.is_symlink()).then(|| settings::read(&file).ok().flatten());
        let urls = listed
            .flatten()
            .unwrap_or_default()
            .into_iter()
            .filter(|setting| setting.is("submodule", "url"));
        let address = |setting: settings::Setting| {
            let name = String::from_utf8(setting.subsection?).ok()?;
            let listed = || Some(self.beside_origin(str::from_utf8(&setting.value).ok()?));
            let url = self
                .text(&format!("submodule.{name}.url"))
                .or_else(listed)?;
            Some((name, url))
        };
        urls.filter_map(address).collect()
    }
}
