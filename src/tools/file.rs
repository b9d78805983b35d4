//! `file_read`, `file_write` and `file_edit`: from a client's arguments to a plan.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::ArgumentError;
use super::fields::{self, Field, Kind, field};
use crate::model::paths::MAX_PATH_BYTES;
use crate::model::plan::Plan;
use crate::model::{FILE_READ, FILE_WRITE, FileTask};
use crate::policy::Snapshot;
use crate::sys::user;

const USUAL_LINES: usize = 2000;

const PATH: Field = field("path", Kind::Text, "", &["file_path", "file", "filename"]);
pub const READ_FIELDS: [Field; 3] = [
    PATH,
    field(
        "offset",
        Kind::Integer,
        "First line",
        &["start_line", "line"],
    ),
    field("limit", Kind::Integer, "Most lines", &["lines"]),
];
pub const WRITE_FIELDS: [Field; 2] = [
    PATH,
    field("content", Kind::Text, "", &["text", "file_text"]),
];
pub const EDIT_FIELDS: [Field; 4] = [
    PATH,
    field(
        "old",
        Kind::Text,
        "",
        &["old_string", "old_str", "old_text"],
    ),
    field(
        "new",
        Kind::Text,
        "",
        &["new_string", "new_str", "new_text"],
    ),
    field("all", Kind::Flag, "", &["replace_all"]),
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    path: String,
    offset: i64,
    limit: Option<i64>,
    content: String,
    old: String,
    new: String,
    all: bool,
}

pub fn plan(
    tool: &str,
    arguments: Map<String, Value>,
    snapshot: &Snapshot,
) -> Result<Plan, ArgumentError> {
    let (fields, text_field) = match tool {
        FILE_READ => (&READ_FIELDS[..], None),
        FILE_WRITE => (&WRITE_FIELDS[..], Some("content")),
        _ => (&EDIT_FIELDS[..], Some("new")),
    };
    // An empty text is meant, and a missing one is a slip that would delete.
    let missing = text_field.filter(|name| arguments.get(*name).is_none_or(Value::is_null));
    let given: Arguments = fields::decode(fields, arguments)?;
    if let Some(name) = given.path.is_empty().then_some("path").or(missing) {
        return Err(ArgumentError::Missing(name));
    }
    if given.path.len() > MAX_PATH_BYTES || given.path.contains('\0') || given.path.ends_with('/') {
        return Err(ArgumentError::BadPath);
    }
    let (task, input) = match tool {
        FILE_READ if given.offset < 0 => return Err(ArgumentError::NotPositive("offset")),
        FILE_READ if given.limit.is_some_and(|limit| limit <= 0) => {
            return Err(ArgumentError::NotPositive("limit"));
        }
        FILE_READ => {
            let most_lines = given.limit.map_or(USUAL_LINES, |limit| limit as usize);
            (
                FileTask::Read {
                    first_line: given.offset.max(1) as usize,
                    most_lines,
                },
                None,
            )
        }
        FILE_WRITE => (
            FileTask::Write {
                bytes: given.content.len(),
            },
            Some(given.content),
        ),
        _ if given.old.is_empty() => return Err(ArgumentError::Missing("old")),
        _ => (
            FileTask::Edit {
                old_bytes: given.old.len(),
                new_bytes: given.new.len(),
                all: given.all,
            },
            Some(given.old + &given.new),
        ),
    };
    let directory = snapshot.start_directory.clone();
    let path = match given.path.starts_with('~') {
        true => user::absolute(&directory, given.path.as_ref())
            .to_string_lossy()
            .into(),
        false => given.path,
    };
    let mut plan = Plan::single(vec![tool.into(), path], directory);
    plan.steps[0].stages[0].file_task = Some(task);
    plan.stdin = input.map(Into::into);
    Ok(plan)
}
