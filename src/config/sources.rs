//! Everything that a policy is loaded from.

use std::path::{Path, PathBuf};

use super::merge::merge;
use super::{ConfigError, Layer, Merged, PolicyFile, SharedFile, Source, shared};
use crate::model::text;
use crate::sys::fs::real_path;
use crate::sys::user;

pub const POLICY_NAMES: [&str; 3] = ["policy.toml", "policy.yaml", "policy.yml"];

/// What stays fixed for the life of a server: its variables, its flags and where its file may be.
#[derive(Clone, Debug)]
pub struct Sources {
    pub working_dir: PathBuf,
    /// Where a policy file is looked for, unless one is named or the workspace is.
    pub search_folder: PathBuf,
    named_file: Option<PathBuf>,
    upper_layers: Vec<Layer>,
    /// Files of the server's own that commands may not read, such as its tokens.
    pub secret_files: Vec<PathBuf>,
    /// Files of the server's own that commands may not change.
    pub schema_files: Vec<PathBuf>,
}

/// One version of the policy, with all its layers merged.
#[derive(Debug)]
pub struct Loaded {
    pub merged: Merged,
    pub file: Option<PolicyFile>,
    /// Those of the file or, without one, the owner's own.
    pub shared: Vec<SharedFile>,
    /// As the owner wrote it, links included.
    pub workspace: PathBuf,
    pub workspace_is_named: bool,
}

impl Sources {
    pub fn new(working_dir: PathBuf, named_file: Option<&Path>, upper_layers: Vec<Layer>) -> Self {
        Self {
            named_file: named_file.map(|file| user::absolute(&working_dir, file)),
            search_folder: working_dir.clone(),
            working_dir,
            upper_layers,
            secret_files: Vec::new(),
            schema_files: Vec::new(),
        }
    }

    /// The same, below one more layer.
    pub fn with_layer(&self, layer: Layer) -> Self {
        let mut more = self.clone();
        more.upper_layers.push(layer);
        more
    }

    /// Whether the owner named the policy file. Otherwise one may be found in the workspace.
    pub fn names_file(&self) -> bool {
        self.named_file.is_some()
    }

    /// Names one policy: the file's text, and the variables and flags above it.
    pub fn fingerprint(&self, file_texts: &[&str]) -> String {
        let upper: Vec<_> = self
            .upper_layers
            .iter()
            .map(|layer| &layer.config)
            .collect();
        let mut hash = text::sha256(serde_json::to_vec(&(file_texts, upper)).unwrap_or_default());
        hash.truncate(16);
        hash
    }

    /// The files that may hold the policy, whether or not they exist.
    pub fn candidates(&self) -> Vec<PathBuf> {
        if let Some(file) = &self.named_file {
            return vec![file.clone()];
        }
        let named = last_workspace(&self.upper_layers).map(|(workspace, _)| workspace);
        let folder = real_path(named.unwrap_or(&self.search_folder));
        POLICY_NAMES.iter().map(|name| folder.join(name)).collect()
    }

    /// Whether `file` may count is for `trust` to decide.
    pub fn load(&self, file: Option<PolicyFile>) -> Result<Loaded, ConfigError> {
        let mut layers = Vec::new();
        let mut workspace = self.working_dir.clone();
        let shared = file
            .as_ref()
            .map_or_else(shared::owners_layers, |file| Ok(file.shared.clone()))?;
        for SharedFile { path, text } in &shared {
            let layer = Layer::parse(
                Source::file(path, text.clone()),
                &real_path(path.parent().unwrap_or(path)),
            )?;
            if layer.config.workspace.is_some() {
                return Err(layer.source.error_at(
                    &["workspace"],
                    "a shared policy cannot name the workspace; move this to the project's own",
                ));
            }
            layers.push(layer);
        }
        if let Some(PolicyFile { path, text, .. }) = &file {
            workspace = real_path(path.parent().unwrap_or(path));
            layers.push(Layer::parse(Source::file(path, text.clone()), &workspace)?);
        }
        layers.extend(self.upper_layers.iter().cloned());
        let named = last_workspace(&layers);
        if let Some((folder, source)) = named {
            if !folder.is_dir() {
                let message = format!("the workspace {} is not a folder", text::quote(folder));
                return Err(source.error_at(&["workspace"], message));
            }
            workspace = folder.clone();
        }
        let workspace_is_named = named.is_some();
        let merged = merge(layers, shared.len(), &real_path(&workspace))?;
        Ok(Loaded {
            merged,
            file,
            shared,
            workspace,
            workspace_is_named,
        })
    }
}

/// The workspace that the strongest layer names, and that layer's source.
fn last_workspace(layers: &[Layer]) -> Option<(&PathBuf, &Source)> {
    layers
        .iter()
        .rev()
        .find_map(|layer| Some((layer.config.workspace.as_ref()?, &*layer.source)))
}
