//! Reads and edits another program's settings file, and keeps all else in it as it is.

use std::path::Path;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item, TableLike};

/// The one key of a file that is a list of lines.
pub const LINES: &str = "lines";
const MARK: char = '\u{feff}';
const ITEMS_TO_A_LINE: usize = 5;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SyntaxError(String);

pub struct Document {
    tree: Tree,
    has_mark: bool,
    has_crlf: bool,
}

enum Tree {
    Json(CstRootNode),
    Toml(DocumentMut),
    Lines(Vec<String>),
}

fn for_json(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(for_json).collect()),
        Value::Object(table) => CstInputValue::Object(
            table
                .iter()
                .map(|(key, value)| (key.clone(), for_json(value)))
                .collect(),
        ),
    }
}

fn for_toml(value: &Value) -> toml_edit::Value {
    let written = toml::Value::try_from(value).map(|value| value.to_string());
    written
        .ok()
        .and_then(|text| text.parse().ok())
        .unwrap_or_else(|| "".into())
}

fn json_table(root: &CstRootNode, keys: &[String]) -> CstObject {
    keys.iter().fold(root.object_value_or_set(), |table, key| {
        table.object_value_or_set(key)
    })
}

fn toml_table<'a>(document: &'a mut DocumentMut, keys: &[String]) -> Option<&'a mut dyn TableLike> {
    let mut item = document.as_item_mut();
    for key in keys {
        let mut new = toml_edit::Table::new();
        new.set_implicit(true);
        let new = if item.is_inline_table() {
            Item::Value(new.into_inline_table().into())
        } else {
            new.into()
        };
        item = item.as_table_like_mut()?.entry(key).or_insert(new);
    }
    item.as_table_like_mut()
}

impl Document {
    pub fn parse(file: &Path, text: &str) -> Result<Self, SyntaxError> {
        let body = text.trim_start_matches(MARK).replace("\r\n", "\n");
        let fault = |error: &dyn std::fmt::Display| {
            SyntaxError(error.to_string().lines().next().unwrap_or_default().into())
        };
        let tree = match file.extension().and_then(|ending| ending.to_str()) {
            Some("toml") => Tree::Toml(body.parse().map_err(|error| fault(&error))?),
            Some("json" | "jsonc") => {
                // What clients themselves accept, and none of the library's other liberties.
                let options = ParseOptions {
                    allow_loose_object_property_names: false,
                    allow_missing_commas: false,
                    allow_single_quoted_strings: false,
                    ..ParseOptions::default()
                };
                Tree::Json(CstRootNode::parse(&body, &options).map_err(|error| fault(&error))?)
            }
            _ => Tree::Lines(body.lines().map(String::from).collect()),
        };
        Ok(Self {
            tree,
            has_mark: text.starts_with(MARK),
            has_crlf: text.contains("\r\n"),
        })
    }

    pub fn text(&self) -> String {
        let body = match &self.tree {
            Tree::Json(root) => root.to_string(),
            Tree::Toml(document) => document.to_string(),
            Tree::Lines(lines) => lines.iter().map(|line| format!("{line}\n")).collect(),
        };
        let body = if self.has_crlf {
            body.replace('\n', "\r\n")
        } else {
            body
        };
        String::from_iter(self.has_mark.then_some(MARK)) + &body
    }

    pub fn value(&self) -> Value {
        match &self.tree {
            Tree::Json(root) => root.to_serde_value().unwrap_or(json!({})),
            Tree::Toml(document) => toml::from_str(&document.to_string()).unwrap_or_default(),
            Tree::Lines(lines) => json!({ LINES: lines }),
        }
    }

    /// In these, each of `keys` but the last must be a table or absent.
    pub fn set(&mut self, keys: &[String], value: &Value) -> Option<()> {
        let (name, above) = keys.split_last()?;
        match &mut self.tree {
            Tree::Json(root) => {
                let table = json_table(root, above);
                match table.get(name) {
                    Some(property) => property.set_value(for_json(value)),
                    None => drop(table.append(name, for_json(value))),
                }
            }
            Tree::Toml(document) => {
                let slot = toml_table(document, above)?
                    .entry(name)
                    .or_insert(Item::None);
                let mut new = for_toml(value);
                if let Some(old) = slot.as_value() {
                    *new.decor_mut() = old.decor().clone();
                }
                *slot = new.into();
            }
            Tree::Lines(_) => {}
        }
        Some(())
    }

    pub fn remove(&mut self, keys: &[String]) -> Option<()> {
        let (name, above) = keys.split_last()?;
        match &mut self.tree {
            Tree::Json(root) => json_table(root, above).get(name)?.remove(),
            Tree::Toml(document) => drop(toml_table(document, above)?.remove(name)),
            Tree::Lines(_) => {}
        }
        Some(())
    }

    pub fn push(&mut self, keys: &[String], item: &Value) -> Option<()> {
        let (name, above) = keys.split_last()?;
        match &mut self.tree {
            Tree::Json(root) => {
                let table = json_table(root, above);
                let is_new = table.get(name).is_none();
                let list = table.array_value_or_set(name);
                list.append(for_json(item));
                if is_new {
                    list.ensure_multiline();
                }
            }
            Tree::Toml(document) => {
                let list = toml_table(document, above)?
                    .entry(name)
                    .or_insert(toml_edit::value(toml_edit::Array::new()));
                let list = list.as_array_mut()?;
                let starts_line = list.len() % ITEMS_TO_A_LINE == 0;
                list.push_formatted(
                    for_toml(item).decorated(if starts_line { "\n  " } else { " " }, ""),
                );
            }
            Tree::Lines(lines) => lines.push(item.as_str()?.into()),
        }
        Some(())
    }

    pub fn remove_item(&mut self, keys: &[String], index: usize) -> Option<()> {
        let (name, above) = keys.split_last()?;
        match &mut self.tree {
            Tree::Json(root) => json_table(root, above)
                .array_value(name)?
                .elements()
                .into_iter()
                .nth(index)?
                .remove(),
            Tree::Toml(document) => drop(
                toml_table(document, above)?
                    .get_mut(name)?
                    .as_array_mut()?
                    .remove(index),
            ),
            Tree::Lines(lines) => drop(lines.remove(index)),
        }
        Some(())
    }
}
