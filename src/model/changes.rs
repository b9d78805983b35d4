//! What a call changed in the workspace, in brief.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::{list, visible};

/// Paths start from the top of the workspace. One that ends in `/` sums up a folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    /// For `shellfence diff` and `shellfence undo`. Absent if nothing was kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub created: Vec<String>,
    pub modified: Vec<String>,
    pub deleted: Vec<String>,
    /// How many paths are left out of the three lists.
    pub more: u64,
}

impl fmt::Display for Changes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let kinds = [
            ("created", &self.created),
            ("modified", &self.modified),
            ("deleted", &self.deleted),
        ];
        let mut parts: Vec<_> = kinds
            .into_iter()
            .filter(|(_, paths)| !paths.is_empty())
            .map(|(verb, paths)| format!("{verb} {}", visible(&list(paths))))
            .collect();
        if self.more > 0 {
            parts.push(format!("and {} more", self.more));
        }
        out.write_str(&parts.join("; "))
    }
}

impl Changes {
    /// One sentence, for a reply.
    pub fn line(&self) -> String {
        match &self.id {
            Some(id) => format!("Change {id}: {self}."),
            None => format!("Changed: {self}."),
        }
    }
}

/// How much of the past an undo store holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub keep: Duration,
    /// 0 keeps nothing.
    pub bytes: u64,
}
