//! Ties each record of a log to the one before it, so that a change to the log shows.
//!
//! A line ends in `"prev"`, the hash of the record before it, and `"hash"`, the SHA-256 of its own
//! text up to there. The first record in each file also has `"first"`. FILE.chain holds both ends
//! of the chain, which carries it across rotation and shows a log that was cut at either.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::model::paths::with_ending;
use crate::model::text::sha256;
use crate::sys::fs;

pub const HEAD_ENDING: &str = ".chain";
const HEAD_VERSION: &str = "1";
const HASH_BYTES: usize = 64;
const FIRST: &str = ",\"first\":true";
const PREV: &str = ",\"prev\":\"";
const HASH: &str = "\",\"hash\":\"";
const END: &str = "\"}";

/// Where the chain has got to.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub hash: String,
    /// The size of the file after that record.
    pub end: u64,
    /// The `prev` of the oldest record that the server has kept.
    log_start: String,
    /// The `prev` of the first record since the server last rotated the log.
    file_start: String,
}

impl Default for Head {
    fn default() -> Self {
        Self {
            hash: "0".repeat(HASH_BYTES),
            end: 0,
            log_start: "0".repeat(HASH_BYTES),
            file_start: "0".repeat(HASH_BYTES),
        }
    }
}

impl Head {
    pub fn read(file: &File) -> Option<Self> {
        let text = String::from_utf8(fs::read_whole(file, 256).ok()?).ok()?;
        let [HEAD_VERSION, hash, end, log_start, file_start] =
            Vec::from_iter(text.split_whitespace())[..]
        else {
            return None;
        };
        Some(Self {
            hash: hash.into(),
            end: end.parse().ok()?,
            log_start: log_start.into(),
            file_start: file_start.into(),
        })
    }

    pub fn advance(&mut self, hash: String, end: u64) {
        self.hash = hash;
        self.end = end;
    }

    /// As it is once the present file has replaced the older one.
    pub fn rotated(self) -> Self {
        Self {
            log_start: self.file_start,
            file_start: self.hash.clone(),
            ..self
        }
    }

    /// It always has the same length, so one write replaces it.
    pub fn write(&self, file: &File) -> io::Result<()> {
        let text = format!(
            "{HEAD_VERSION} {} {:020} {} {}\n",
            self.hash, self.end, self.log_start, self.file_start
        );
        file.write_all_at(text.as_bytes(), 0)
    }
}

pub struct Link<'a> {
    pub prev: &'a str,
    pub hash: &'a str,
    is_first: bool,
    hashed: &'a [u8],
}

impl<'a> Link<'a> {
    /// From the end of a line. `None` for a record from before the chain.
    pub fn of(line: &'a [u8]) -> Option<Self> {
        let split = |text: &'a [u8]| text.split_at_checked(text.len().checked_sub(HASH_BYTES)?);
        let (rest, hash) = split(line.trim_ascii_end().strip_suffix(END.as_bytes())?)?;
        let hashed = rest.strip_suffix(HASH.as_bytes())?;
        let (rest, prev) = split(hashed)?;
        Some(Self {
            is_first: rest
                .strip_suffix(PREV.as_bytes())?
                .ends_with(FIRST.as_bytes()),
            prev: str::from_utf8(prev).ok()?,
            hash: str::from_utf8(hash).ok()?,
            hashed,
        })
    }
}

/// The line to append after `head`, and its hash. `record` is a line of JSON.
pub fn link(record: &str, head: &Head, is_first: bool) -> (String, String) {
    let open = record.trim_end().strip_suffix('}').unwrap_or(record);
    let mut line = [open, if is_first { FIRST } else { "" }, PREV, &head.hash].concat();
    let hash = sha256(&line);
    line.extend([HASH, &hash, END, "\n"]);
    (line, hash)
}

/// A log's files, the oldest first. Those that have been rotated end in a number.
pub fn files_of(log: &Path) -> Vec<PathBuf> {
    let rotated = (1..).map(|number| with_ending(log, &format!(".{number}")));
    let mut files: Vec<_> = rotated.take_while(|file| file.is_file()).collect();
    files.reverse();
    files.extend(log.exists().then(|| log.into()));
    files
}

/// Whether a tool such as logrotate has left files beside the log, and so may have removed others.
fn is_rotated_by_another(log: &Path, head: &Head) -> bool {
    let is_rotated = |entry: &std::fs::DirEntry| {
        let path = entry.path();
        let ending = path
            .as_os_str()
            .as_encoded_bytes()
            .strip_prefix(log.as_os_str().as_encoded_bytes());
        matches!(ending, Some([b'.' | b'-', b'0'..=b'9', ..]))
    };
    let beside = fs::list(log.parent().unwrap_or(log)).unwrap_or_default();
    head.file_start == Head::default().file_start && beside.iter().any(is_rotated)
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("this record was altered")]
    Altered,
    #[error("a record before this one was removed, or this one was moved")]
    Removed,
    #[error("this line is no record of the chain")]
    Foreign,
    #[error("records after this one were removed")]
    CutShort,
    #[error("the oldest records were removed")]
    StartGone,
}

#[derive(Default)]
pub struct Verification {
    /// Each with its file and its line.
    pub faults: Vec<(PathBuf, usize, Fault)>,
    pub chained: usize,
    /// Records from before the chain began.
    pub unchained: usize,
    /// Lines whose writing was interrupted.
    pub torn: usize,
    pub latest_hash: Option<String>,
    /// Whether the end of the log could be checked.
    pub has_head: bool,
}

pub fn verify(log: &Path) -> io::Result<Verification> {
    // Servers write under a lock on the file, so the head and the sizes are of one moment.
    let lock = File::open(log)
        .ok()
        .filter(|file| file.lock_shared().is_ok());
    let head = File::open(with_ending(log, HEAD_ENDING))
        .ok()
        .and_then(|file| Head::read(&file));
    let mut files = Vec::new();
    for path in files_of(log) {
        let file = File::open(&path)?;
        let size = file.metadata()?.len();
        files.push((path, file.take(size)));
    }
    drop(lock);

    let mut found = Verification::default();
    let (mut place, mut has_met_head) = ((log.to_owned(), 0), false);
    let mut awaited_start = head
        .as_ref()
        .filter(|head| !is_rotated_by_another(log, head));
    for (path, file) in files {
        for (index, line) in BufReader::new(file).split(b'\n').enumerate() {
            place = (path.clone(), index + 1);
            let line = line?;
            awaited_start
                .take_if(|head| Link::of(&line).is_some_and(|link| link.prev == head.log_start));
            let fault = found.add(&line);
            found
                .faults
                .extend(fault.map(|fault| (path.clone(), index + 1, fault)));
            has_met_head |= head
                .as_ref()
                .is_some_and(|head| Some(&head.hash) == found.latest_hash.as_ref());
        }
    }
    if awaited_start.is_some() {
        found.faults.insert(0, (log.into(), 0, Fault::StartGone));
    }
    found.has_head = head.is_some();
    if found.has_head && !has_met_head {
        found.faults.push((place.0, place.1, Fault::CutShort));
    }
    Ok(found)
}

impl Verification {
    fn add(&mut self, line: &[u8]) -> Option<Fault> {
        let Some(link) = Link::of(line) else {
            let is_torn = line.starts_with(b"{")
                && serde_json::from_slice::<serde::de::IgnoredAny>(line)
                    .is_err_and(|error| error.is_eof());
            if is_torn {
                self.torn += 1;
                return None;
            }
            self.unchained += usize::from(self.chained == 0);
            return (self.chained > 0).then_some(Fault::Foreign);
        };
        self.chained += 1;
        let follows = match self.latest_hash.replace(link.hash.into()) {
            Some(before) => before == link.prev,
            None => link.is_first || link.prev == Head::default().hash,
        };
        match sha256(link.hashed) == link.hash {
            true => (!follows).then_some(Fault::Removed),
            false => Some(Fault::Altered),
        }
    }
}
