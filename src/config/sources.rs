//! Everything that a policy is loaded from, and the choice of file.

use std::path::{Path, PathBuf};

use super::merge::merge;
use super::trust::Record;
use super::{ConfigError, Layer, Merged, Source, read_text};
use crate::paths::{self, Trace};
use crate::text;

pub const POLICY_NAMES: [&str; 3] = ["policy.toml", "policy.yaml", "policy.yml"];

/// What stays fixed for the life of a server: its variables, its flags and where its file may be.
#[derive(Clone, Debug)]
pub struct Sources {
    pub working_dir: PathBuf,
    named_file: Option<PathBuf>,
    upper_layers: Vec<Layer>,
    /// Files that the server itself reads, which commands may not read (tokens) or change (schemas).
    pub secret_files: Vec<PathBuf>,
    pub schema_files: Vec<PathBuf>,
}

/// What to do with a file that the owner has not accepted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Untrusted {
    Withhold,
    /// For commands that only report on it and run nothing.
    Read,
}

#[derive(Debug)]
pub struct Loaded {
    pub merged: Merged,
    /// A version that waits for `shellfence trust`, with its text. Only its denials count.
    pub suspect: Option<(Merged, String)>,
    /// The file in force, and the text that its grants come from.
    pub file: Option<(PathBuf, String)>,
    pub workspace: PathBuf,
    pub workspace_is_named: bool,
    /// Why a file, or a version of it, is not in force.
    pub withheld: Option<String>,
}

impl Sources {
    pub fn new(working_dir: PathBuf, named_file: Option<&Path>, upper_layers: Vec<Layer>) -> Self {
        let named_file = named_file.map(|file| paths::absolute(&working_dir, file));
        Self { working_dir, named_file, upper_layers, secret_files: Vec::new(), schema_files: Vec::new() }
    }

    pub fn is_named(&self) -> bool {
        self.named_file.is_some()
    }

    /// Names one policy: the file's text, and the variables and flags above it.
    pub fn fingerprint(&self, file_texts: &[&String]) -> String {
        let upper: Vec<_> = self.upper_layers.iter().map(|layer| &layer.config).collect();
        let mut hash = text::sha256(serde_json::to_vec(&(file_texts, upper)).unwrap_or_default());
        hash.truncate(16);
        hash
    }

    fn named_workspace(&self) -> Option<&PathBuf> {
        self.upper_layers.iter().rev().find_map(|layer| layer.config.workspace.as_ref())
    }

    /// The files that may hold the policy, whether or not they exist.
    pub fn candidates(&self) -> Vec<PathBuf> {
        if let Some(file) = &self.named_file {
            return vec![file.clone()];
        }
        let folder = Trace::of(self.named_workspace().unwrap_or(&self.working_dir)).real;
        POLICY_NAMES.iter().map(|name| folder.join(name)).collect()
    }

    /// The named file, or the one that is found. A trusted file wins over one that appeared beside it.
    pub fn file(&self) -> Result<Option<PathBuf>, ConfigError> {
        let mut found = self.candidates();
        found.retain(|file| self.is_named() || file.exists());
        let is_trusted = |file: &&PathBuf| Record::read(file).is_ok_and(|record| record.is_some_and(|r| r.trusted));
        match found.iter().filter(|_| found.len() > 1).filter(is_trusted).collect::<Vec<_>>()[..] {
            [first, second, ..] => {
                Err(ConfigError::new(first.display(), format!("{} is a policy too; keep one", second.display())))
            }
            [trusted] => Ok(Some(trusted.clone())),
            [] => Ok(found.into_iter().next()),
        }
    }

    pub fn load(&self, untrusted: Untrusted) -> Result<Loaded, ConfigError> {
        let Some(file) = self.file()? else { return self.load_text(None) };
        let record = Record::read(&file)?.unwrap_or_else(|| Record::new(&file));
        self.load_recorded(&record, untrusted)
    }

    /// Loads the file that `record` is about, as far as the record lets it count.
    pub fn load_recorded(&self, record: &Record, untrusted: Untrusted) -> Result<Loaded, ConfigError> {
        let (file, shown) = (&record.path, record.path.display());
        let fix = format!("the owner runs `shellfence trust --policy {shown}`");
        if !self.is_named() && !record.trusted {
            let loaded = match untrusted {
                Untrusted::Withhold => self.load_text(None)?,
                Untrusted::Read => self.load_text(Some((file, read_text(file)?)))?,
            };
            let withheld = format!("{shown} is not trusted, so the server ignores it until {fix}.");
            return Ok(Loaded { withheld: Some(withheld), ..loaded });
        }
        let content = read_text(file)?;
        let Some(doubt) = record.doubt(&content) else { return self.load_text(Some((file, content))) };
        let withheld = Some(format!("{shown} {doubt}. Its denials apply, and its new grants wait until {fix}."));
        let latest = self.load_text(Some((file, content)))?;
        Ok(match untrusted {
            Untrusted::Read => Loaded { withheld, ..latest },
            Untrusted::Withhold => {
                let accepted = self.load_text(Some((file, record.accepted.clone())))?;
                Loaded { withheld, suspect: latest.file.map(|(_, text)| (latest.merged, text)), ..accepted }
            }
        })
    }

    pub fn load_text(&self, file: Option<(&PathBuf, String)>) -> Result<Loaded, ConfigError> {
        let mut layers = Vec::new();
        let mut default_workspace = self.working_dir.clone();
        if let Some((path, content)) = &file {
            default_workspace = Trace::of(path.parent().unwrap_or(path)).real;
            layers.push(Layer::parse(Source::file(path, content.clone()), &default_workspace)?);
        }
        layers.extend(self.upper_layers.iter().cloned());
        let naming = layers.iter().rev().find_map(|layer| Some((layer.config.workspace.clone()?, &layer.source)));
        if let Some((workspace, source)) = naming.as_ref().filter(|(workspace, _)| !workspace.is_dir()) {
            let message = format!("the workspace {} is not a folder", text::quote(workspace));
            return Err(source.error_at(&["workspace"], message));
        }
        let workspace_is_named = naming.is_some();
        let workspace = naming.map_or(default_workspace, |(workspace, _)| workspace);
        let merged = merge(layers, &Trace::of(&workspace).real)?;
        let file = file.map(|(path, content)| (path.clone(), content));
        Ok(Loaded { merged, suspect: None, file, workspace, workspace_is_named, withheld: None })
    }
}
