//! Remembers the files that commands made, which are no secret to them.
//!
//! A file counts by its inode and its content together, so any edit of the owner's ends that. The
//! state folder has a file for each inode, which holds the digest. Losing one only hides a file.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::model::text::sha256;
use crate::sys::{fs, user};

/// The number is the format's version.
const FOLDER: &str = "own-files/1";

#[derive(Debug, Default)]
pub struct OwnFiles {
    digests: HashMap<u64, String>,
}

fn record_of(inode: u64) -> Option<PathBuf> {
    Some(user::state_dir()?.join(FOLDER).join(inode.to_string()))
}

impl OwnFiles {
    pub fn has(&self, inode: u64, content: &[u8]) -> bool {
        self.digests.get(&inode) == Some(&sha256(content)) || self.was_stored(inode, content)
    }

    pub fn was_stored(&self, inode: u64, content: &[u8]) -> bool {
        let stored = record_of(inode).and_then(|record| std::fs::read_to_string(record).ok());
        stored.is_some_and(|digest| digest == sha256(content))
    }

    /// For as long as the server runs.
    pub fn remember(&mut self, inode: u64, content: &[u8]) {
        self.digests.insert(inode, sha256(content));
    }

    pub fn store(&mut self, inode: u64, content: &[u8]) {
        self.remember(inode, content);
        let Some(record) = record_of(inode) else {
            return;
        };
        let written = fs::create_private_dir(&record.with_file_name(""))
            .and_then(|()| std::fs::write(&record, &self.digests[&inode]));
        if let Err(error) = written {
            tracing::debug!("a command's own file will be hidden after a restart: {error}");
        }
    }
}
