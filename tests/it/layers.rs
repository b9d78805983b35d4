//! The shape of the code: modules point one way, two of them are pure, and one is unsafe.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::repository_file;

/// Each may use only those before it. `docs/architecture.md` says what each is for.
const LAYERS: [&str; 20] = [
    "model",
    "sys",
    "config",
    "policy",
    "git",
    "host",
    "trust",
    "workspace",
    "changes",
    "proxy",
    "sandbox",
    "engine",
    "jobs",
    "audit",
    "reply",
    "tools",
    "service",
    "mcp",
    "cli",
    "main",
];
const PURE: [&str; 2] = ["model", "policy"];

struct Source {
    path: PathBuf,
    layer: String,
    /// How many `super`s lead from this file to the crate's root.
    depth: usize,
    /// Without comments.
    code: String,
}

impl Source {
    fn new(relative: &Path, text: &str) -> Self {
        let module = relative.with_extension("");
        let parts: Vec<_> = module.iter().filter(|part| *part != "mod").collect();
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        Self {
            path: relative.into(),
            layer: parts[0].to_str().unwrap().into(),
            depth: parts.len(),
            code: lines.collect::<Vec<_>>().join("\n"),
        }
    }

    fn finds(&self, pattern: &str) -> Vec<String> {
        let pattern = Regex::new(pattern).unwrap();
        pattern
            .find_iter(&self.code)
            .map(|found| found.as_str().into())
            .collect()
    }

    /// Paths that lead to a later layer, or that hide which layer they lead to.
    fn upward_paths(&self) -> Vec<String> {
        let rank = LAYERS.iter().position(|layer| *layer == self.layer);
        let rank = rank.unwrap_or_else(|| panic!("{} is in no layer", self.path.display()));
        let mut paths = self.finds(r"\bcrate\s*::\s*(\w+|\{|\*)|\bcrate as\b");
        paths.retain(|path| {
            !LAYERS[..=rank]
                .iter()
                .any(|layer| *path == format!("crate::{layer}"))
        });
        let outside_unit_tests = self.code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let to_the_root = "super::".repeat(self.depth);
        if outside_unit_tests.contains(&to_the_root) {
            paths.push(to_the_root);
        }
        paths
    }

    fn effects(&self) -> Vec<String> {
        let modules =
            r"crate::sys\b|std::(fs|env|process|thread)\b|\b(rustix|libc|tokio|tracing)::|::now\(";
        let methods = r"\.(exists|try_exists|is_dir|is_file|is_symlink|metadata|symlink_metadata|canonicalize|read_dir|read_link)\(\)";
        self.finds(&format!("{modules}|{methods}"))
    }
}

fn sources() -> Vec<Source> {
    let root = repository_file("src");
    let files = glob::glob(root.join("**/*.rs").to_str().unwrap())
        .unwrap()
        .map(Result::unwrap);
    let read = |file: PathBuf| {
        Source::new(
            file.strip_prefix(&root).unwrap(),
            &std::fs::read_to_string(&file).unwrap(),
        )
    };
    let sources: Vec<_> = files
        .map(read)
        .filter(|source| source.layer != "lib")
        .collect();
    for layer in LAYERS {
        assert!(
            sources.iter().any(|source| source.layer == layer),
            "{layer} has no file"
        );
    }
    sources
}

#[track_caller]
fn assert_none(faults_of: impl Fn(&Source) -> Vec<String>) {
    let mut faults = Vec::new();
    for source in sources() {
        let found = faults_of(&source).into_iter();
        faults.extend(found.map(|fault| format!("{}: {fault}", source.path.display())));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_module_uses_only_the_layers_before_it() {
    assert_none(Source::upward_paths);
}

#[test]
fn the_model_and_the_policy_never_touch_the_machine() {
    assert_none(|source| {
        if PURE.contains(&source.layer.as_str()) {
            source.effects()
        } else {
            Vec::new()
        }
    });
}

#[test]
fn unsafe_code_is_in_sys_alone() {
    assert_none(|source| {
        if source.layer == "sys" {
            Vec::new()
        } else {
            source.finds(r"\bunsafe(_code)?\b")
        }
    });
}

#[test]
fn no_error_is_a_bare_string() {
    assert_none(|source| source.finds(r"Result<[^;={]*, (String|&('static )?str)>( \{|;|,)"));
}

#[test]
fn the_checks_see_each_way_round_them() {
    let in_policy = |code| Source::new("policy/judge.rs".as_ref(), code);
    for code in [
        "use crate::engine::run;",
        "use crate::{model, engine};",
        "super::super::engine::run()",
    ] {
        assert_eq!(in_policy(code).upward_paths().len(), 1, "{code}");
    }
    assert!(
        in_policy("use crate::config::Rule; use super::Snapshot;")
            .upward_paths()
            .is_empty()
    );
    for code in [
        "crate::sys::random_id()",
        "path.is_dir()",
        "std::env::var(name)",
    ] {
        assert_eq!(in_policy(code).effects().len(), 1, "{code}");
    }
}
