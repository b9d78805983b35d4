//! One change to a client's settings, and what is kept so that it can be taken back.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::Document;
use crate::model::text::sha256;
use crate::sys::{fs, user};

const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum How {
    Set,
    /// As `Set`, and after any `*` in its table, for a client that lets the last match decide.
    SetLast,
    AddToList,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub keys: Vec<String>,
    pub how: How,
    pub value: Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Applied {
    #[serde(flatten)]
    pub edit: Edit,
    /// What it replaced.
    pub previous: Option<Value>,
    /// How many of its keys were there before.
    pub existing: usize,
}

/// What `setup` has done to one file. It is kept in the state folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub made_the_file: bool,
    pub applied: Vec<Applied>,
}

/// What is in an edit's way.
#[derive(Debug, thiserror::Error)]
pub enum Misfit {
    #[error("it must hold one object")]
    Root,
    #[error("`{0}` is not of the kind that the client expects")]
    Kind(String),
    #[error("a `*` comes after `{0}` and would overrule it, so put that `*` first")]
    Overruled(String),
}

fn at<'a>(root: &'a Value, keys: &[String]) -> Option<&'a Value> {
    keys.iter().try_fold(root, |table, key| table.get(key))
}

fn is_empty(value: &Value) -> bool {
    value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(|table| table.is_empty())
}

/// Whether a `*` comes after the last of `keys` in its table.
fn is_overruled(root: &Value, keys: &[String]) -> bool {
    let table = at(root, &keys[..keys.len() - 1]).and_then(Value::as_object);
    let names = table.into_iter().flat_map(|table| table.keys());
    names
        .skip_while(|key| Some(*key) != keys.last())
        .skip(1)
        .any(|key| key == "*")
}

impl Edit {
    /// Nobody else would have written it.
    pub fn names(&self, server: &str) -> bool {
        self.keys.iter().any(|key| key == server) || self.value.to_string().contains(server)
    }

    pub fn holds_in(&self, root: &Value) -> bool {
        let (there, keys) = (at(root, &self.keys), &self.keys);
        match self.how {
            How::Set => there == Some(&self.value),
            How::SetLast => there == Some(&self.value) && !is_overruled(root, keys),
            How::AddToList => there
                .and_then(Value::as_array)
                .is_some_and(|list| list.contains(&self.value)),
        }
    }

    /// `None` if it holds already.
    pub fn apply(&self, document: &mut Document) -> Result<Option<Applied>, Misfit> {
        let (root, keys) = (document.value(), &self.keys);
        let above = &keys[..keys.len() - 1];
        if self.how == How::SetLast && !above.is_empty() && is_overruled(&root, above) {
            return Err(Misfit::Overruled(above.join(".")));
        }
        if self.holds_in(&root) {
            return Ok(None);
        }
        let existing = (1..=keys.len())
            .take_while(|depth| at(&root, &keys[..*depth]).is_some())
            .count();
        let last = at(&root, &keys[..existing]).unwrap_or(&root);
        let fits = match existing == keys.len() {
            true => self.how != How::AddToList || last.is_array(),
            false => last.is_object(),
        };
        let misfit = || match existing {
            0 => Misfit::Root,
            _ => Misfit::Kind(keys[..existing].join(".")),
        };
        if !fits {
            return Err(misfit());
        }
        let done = match self.how {
            How::AddToList => document.push(keys, &self.value),
            How::Set => document.set(keys, &self.value),
            How::SetLast => {
                document.set(keys, &self.value);
                match self.holds_in(&document.value()) {
                    true => Some(()),
                    false => document
                        .remove(keys)
                        .and_then(|()| document.set(keys, &self.value)),
                }
            }
        };
        done.ok_or_else(misfit)?;
        Ok(Some(Applied {
            edit: self.clone(),
            previous: at(&root, keys)
                .filter(|_| self.how != How::AddToList)
                .cloned(),
            existing,
        }))
    }
}

impl Applied {
    /// What the owner has changed since then stays.
    pub fn take_back(&self, document: &mut Document) {
        let (root, Edit { keys, how, value }) = (document.value(), &self.edit);
        match (at(&root, keys), &self.previous) {
            (Some(Value::Array(list)), _) if *how == How::AddToList => {
                let index = list.iter().rposition(|item| item == value);
                index.and_then(|index| document.remove_item(keys, index))
            }
            (there, _) if there != Some(value) => None,
            (_, Some(previous)) => document.set(keys, previous),
            (_, None) => document.remove(keys),
        };
        for depth in (self.existing + 1..=keys.len()).rev() {
            if at(&document.value(), &keys[..depth]).is_some_and(is_empty) {
                document.remove(&keys[..depth]);
            }
        }
    }
}

impl Record {
    pub fn new(made_the_file: bool, applied: Vec<Applied>) -> Self {
        Self {
            version: VERSION,
            made_the_file,
            applied,
        }
    }

    fn location(file: &Path) -> io::Result<PathBuf> {
        let state = user::state_dirs()
            .into_iter()
            .next()
            .ok_or_else(|| io::Error::other("set HOME"))?;
        Ok(state.join(format!(
            "setup/{}.json",
            sha256(fs::real_path(file).as_os_str().as_encoded_bytes())
        )))
    }

    pub fn read(file: &Path) -> io::Result<Option<Self>> {
        let record: Self = match std::fs::read(Self::location(file)?) {
            Err(error) if fs::is_absent(&error) => return Ok(None),
            content => serde_json::from_slice(&content?)?,
        };
        match record.version {
            VERSION => Ok(Some(record)),
            _ => Err(io::Error::other(
                "it is from a newer release; upgrade shellfence",
            )),
        }
    }

    pub fn remove(file: &Path) -> io::Result<()> {
        match std::fs::remove_file(Self::location(file)?) {
            Err(error) if fs::is_absent(&error) => Ok(()),
            removed => removed,
        }
    }

    /// An empty one says that nothing in the file is ours.
    pub fn write(&self, file: &Path) -> io::Result<()> {
        fs::replace(&Self::location(file)?, &serde_json::to_vec_pretty(self)?)
    }
}
