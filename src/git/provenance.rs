//! Tells the owner's commits from those that commands made.
//!
//! Before and after a command changes a repository, the ids that its refs hold are added to a
//! record in the state folder. An id is the owner's if it is first seen when no command can have
//! been at work, and a commit is the owner's if the first id that leads to it is.
//!
//! The record is text. After its heading, each line is a `Source`'s letter, a space and a hash.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gix_hash::ObjectId;
use gix_object::tree::EntryKind;
use serde::{Deserialize, Serialize};

use super::objects::{self, Commit, Objects};
use super::{Repository, refs};
use crate::model::text::sha256;
use crate::sys::{fs, user};

const HEADING: &str = "shellfence provenance 1\n";
/// How far back from one of its refs the quick search takes commits for a command's.
const USUAL_COMMITS_OF_A_CALL: usize = 256;
const SEARCH_TIME: Duration = Duration::from_secs(10);

/// What git wants to put at a path.
#[derive(Debug, Serialize, Deserialize)]
pub enum Version {
    File {
        content: Vec<u8>,
        is_executable: bool,
    },
    Link(Vec<u8>),
    Folder,
    /// For a removal, which needs only that the owner has committed something there.
    Any,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Owner,
    Command,
    /// Not an id, but the digest of a version that stood at its name.
    Stood,
}

const LETTERS: [(Source, &str); 3] = [
    (Source::Owner, "o"),
    (Source::Command, "c"),
    (Source::Stood, "v"),
];

/// Stands for a command that may be changing the repository, until `end`.
#[derive(Debug)]
pub struct Provenance {
    /// The outermost git folder. Submodules and worktrees have theirs inside it.
    git_dir: PathBuf,
    record: PathBuf,
    /// Each command holds a shared lock on it. It is empty while none has been at work since the
    /// last look at the refs, which a killed server leaves untrue.
    busy: File,
    /// A person has approved this command's download, so what it fetches is the owner's.
    is_fetch: bool,
}

struct Record {
    /// Locked.
    file: File,
    entries: Vec<(Source, String)>,
}

impl Version {
    fn is(&self, (kind, id): (EntryKind, ObjectId)) -> bool {
        match (self, kind) {
            (Self::Any, _) | (Self::Folder, EntryKind::Tree) => true,
            (Self::Link(text), EntryKind::Link) => objects::is_blob(id, text),
            (
                Self::File {
                    content,
                    is_executable,
                },
                EntryKind::Blob | EntryKind::BlobExecutable,
            ) => {
                *is_executable == (kind == EntryKind::BlobExecutable)
                    && objects::is_blob(id, content)
            }
            _ => false,
        }
    }

    fn digest(&self, path: &Path) -> Option<String> {
        let (kind, content) = match self {
            Self::File {
                content,
                is_executable,
            } => (u8::from(*is_executable), &content[..]),
            Self::Folder => (2, &[][..]),
            Self::Link(_) | Self::Any => return None,
        };
        Some(sha256(
            [path.as_os_str().as_bytes(), &[0, kind], content].concat(),
        ))
    }
}

impl Record {
    fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path)?;
        file.lock()?;
        let mut text = String::new();
        if file.read_to_string(&mut text)? == 0 {
            file.write_all(HEADING.as_bytes())?;
        } else if !text.starts_with(HEADING) {
            return Err(io::Error::other("the record is from a newer release"));
        } else if !text.ends_with('\n') {
            // A full disk cut the last line short.
            file.write_all(b"\n")?;
        }
        let entry = |line: &str| {
            let (letter, hash) = line.split_once(' ')?;
            let (source, _) = LETTERS.iter().find(|(_, own)| *own == letter)?;
            Some((*source, hash.into()))
        };
        let entries = text.lines().filter_map(entry).collect();
        Ok(Self { file, entries })
    }

    fn add(&mut self, seen: Vec<(Source, String)>) -> io::Result<()> {
        let mut known: HashSet<_> = self.entries.iter().map(|(_, hash)| hash.clone()).collect();
        let mut lines = String::new();
        for (source, hash) in seen
            .into_iter()
            .filter(|(_, hash)| known.insert(hash.clone()))
        {
            lines += &format!("{} {hash}\n", LETTERS[source as usize].1);
            self.entries.push((source, hash));
        }
        self.file.write_all(lines.as_bytes())
    }
}

impl Provenance {
    /// Call it before a command's first change to the refs in `git_dir`.
    pub fn begin(git_dir: &Path, is_fetch: bool) -> io::Result<Self> {
        let folder = user::state_dir()
            .ok_or(io::ErrorKind::NotFound)?
            .join("provenance");
        fs::create_private_dir(&folder)?;
        let path = folder.join(&sha256(git_dir.as_os_str().as_bytes())[..32]);
        let mut record = Record::open(&path)?;
        let busy = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path.with_extension("busy"))?;
        let was_idle = busy.metadata()?.len() == 0;
        busy.lock_shared()?;
        busy.set_len(1)?;
        record.add(sources_of(git_dir, |_| was_idle)?)?;
        Ok(Self {
            git_dir: git_dir.into(),
            record: path,
            busy,
            is_fetch,
        })
    }

    pub fn git_dir(&self) -> &Path {
        &self.git_dir
    }

    fn look(&self) -> io::Result<Record> {
        let mut record = Record::open(&self.record)?;
        record.add(sources_of(&self.git_dir, |name| {
            self.is_fetch && refs::is_fetched(name)
        })?)?;
        Ok(record)
    }

    /// Call it once the command is gone.
    pub fn end(self) -> io::Result<()> {
        let _record = self.look()?;
        self.busy.unlock()?;
        match self.busy.try_lock() {
            Ok(()) => self.busy.set_len(0).and(self.busy.unlock()),
            Err(_another_is_at_work) => Ok(()),
        }
    }

    /// Git may bring back a version that it has taken away, as `stash pop` does.
    pub fn note_standing(&self, path: &Path, version: &Version) -> io::Result<()> {
        let folders = path
            .ancestors()
            .skip(1)
            .take_while(|folder| !self.git_dir.starts_with(folder));
        let digests = folders
            .filter_map(|folder| Version::Folder.digest(folder))
            .chain(version.digest(path));
        Record::open(&self.record)?.add(digests.map(|digest| (Source::Stood, digest)).collect())
    }

    pub fn has_stood(&self, path: &Path, version: &Version) -> bool {
        let entries = Record::open(&self.record).map_or(Vec::new(), |record| record.entries);
        version
            .digest(path)
            .is_some_and(|digest| entries.contains(&(Source::Stood, digest)))
    }

    /// Whether one of the owner's commits has `version` at `path`, which lies in `work_tree`.
    pub fn is_owners(
        &self,
        repository: &Repository,
        work_tree: &Path,
        path: &Path,
        version: &Version,
    ) -> Option<bool> {
        if self.has_stood(path, version) {
            return Some(true);
        }
        let entries = self.look().ok()?.entries;
        let objects = Objects::of(repository)?;
        let name = path.strip_prefix(work_tree).ok()?;
        let mut tried = HashMap::new();
        let has_version = |commit: &Commit| {
            let entry = objects.entry(commit.tree, name);
            entry.is_some_and(|entry| *tried.entry(entry).or_insert_with(|| version.is(entry)))
        };
        let as_id = |(source, hash): &(Source, String)| {
            let id = ObjectId::from_hex(hash.as_bytes()).ok();
            Some((*source, id.filter(|_| *source != Source::Stood)?))
        };
        let tips: Vec<_> = entries.iter().filter_map(as_id).collect();
        Some(search(&objects, &tips, has_version))
    }
}

/// The owner's come first, since a command's may lead to them.
fn sources_of(
    git_dir: &Path,
    is_owners: impl Fn(&Path) -> bool,
) -> io::Result<Vec<(Source, String)>> {
    let source = |name: &Path| {
        if is_owners(name) {
            Source::Owner
        } else {
            Source::Command
        }
    };
    let all = refs::all(git_dir)?.into_iter();
    let mut seen: Vec<_> = all.map(|(name, hash)| (source(&name), hash)).collect();
    seen.sort_by_key(|(source, _)| *source != Source::Owner);
    Ok(seen)
}

/// Whether the first commit to have what is wanted is the owner's. Theirs may also just carry on
/// what a command has brought in.
///
/// It tries the owner's tips, where a version nearly always is, and then all of their history.
fn search(
    objects: &Objects,
    tips: &[(Source, ObjectId)],
    mut is_wanted: impl FnMut(&Commit) -> bool,
) -> bool {
    let deadline = Instant::now() + SEARCH_TIME;
    'searches: for depths in [[1, USUAL_COMMITS_OF_A_CALL], [usize::MAX; 2]] {
        let mut seen = HashSet::new();
        for (source, tip) in tips {
            let mut pending = vec![*tip];
            let next = || {
                while let Some(id) = pending.pop() {
                    let commit = seen.insert(id).then(|| objects.commit(id)).flatten();
                    // A tag is another id for its commit.
                    if let Some(commit) =
                        commit.filter(|commit| commit.id == id || seen.insert(commit.id))
                    {
                        pending.extend(&commit.parents);
                        return Some(commit);
                    }
                }
                None
            };
            for commit in std::iter::from_fn(next).take(depths[*source as usize]) {
                if Instant::now() > deadline {
                    return false;
                }
                match (is_wanted(&commit), source) {
                    (false, _) => {}
                    (true, Source::Owner) => return true,
                    (true, _) => continue 'searches,
                }
            }
        }
    }
    false
}
