//! What the file tools do inside a cell. Each acts as a small program would: it reads its input,
//! prints, and has an exit code.

mod reading;
pub mod replacing;
mod saving;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::path::Path;

use super::files;
use crate::model::FileTask;
use crate::model::text::{cause, clip, visible};
use crate::sandbox::{ExitStatus, OpenError, OpenFor, Opening};

const MAX_EDITED_BYTES: u64 = 128 << 20;

#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error("{}", cause(.0))]
    Os(#[from] io::Error),
    #[error("{0}")]
    Open(#[from] OpenError),
    #[error("it is binary, or not UTF-8. Use a command such as `xxd` or `iconv`")]
    Binary,
    #[error("an image may have {} MiB. Scale it down", FileTask::MAX_IMAGE_BYTES >> 20)]
    ImageTooLarge,
    #[error("it has only {0} lines")]
    PastTheEnd(usize),
    #[error("an edited file may have {} MiB. Use a command such as `sed`", MAX_EDITED_BYTES >> 20)]
    TooLarge,
    #[error("it changed during the edit, and was left as it is. Read it again")]
    Changed,
    #[error(transparent)]
    Mismatch(#[from] replacing::Mismatch),
}

fn open(path: &Path) -> Result<File, OpenError> {
    let opening = Opening {
        path: path.into(),
        purpose: OpenFor::Reading,
        is_contained: false,
    };
    files::open(&opening).map(File::from)
}

pub fn run(task: FileTask, path: &str, streams: [BorrowedFd; 3]) -> io::Result<ExitStatus> {
    let [stdin, stdout, stderr] = streams.map(|stream| stream.try_clone_to_owned().map(File::from));
    let mut input = vec![0; task.input_bytes()];
    stdin?.read_exact(&mut input)?;
    let done = match task {
        FileTask::Read {
            first_line,
            most_lines,
        } => open(path.as_ref())
            .map_err(FileError::from)
            .and_then(|file| reading::read(file, first_line, most_lines)),
        FileTask::Write { .. } => write(path.as_ref(), &input),
        FileTask::Edit { old_bytes, all, .. } => {
            let (old, new) = input.split_at(old_bytes);
            edit(path.as_ref(), old, new, all)
        }
    };
    match done {
        Ok(text) => stdout?
            .write_all(text.as_bytes())
            .map(|()| ExitStatus::Code(0)),
        Err(error) => {
            let message = format!("{}: {error}\n", visible(&clip(path, 400)));
            stderr?
                .write_all(message.as_bytes())
                .map(|()| ExitStatus::Code(1))
        }
    }
}

fn write(path: &Path, content: &[u8]) -> Result<String, FileError> {
    match path.try_exists()? {
        true => saving::replace(path, &open(path)?.metadata()?, content)?,
        false => saving::create(path, content)?,
    }
    Ok(format!("Wrote {} bytes.\n", content.len()))
}

fn edit(path: &Path, old: &[u8], new: &[u8], all: bool) -> Result<String, FileError> {
    let mut file = open(path)?;
    let metadata = file.metadata()?;
    if metadata.len() > MAX_EDITED_BYTES {
        return Err(FileError::TooLarge);
    }
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    let edited = replacing::replace(&content, old, new, all, MAX_EDITED_BYTES as usize)?;
    saving::replace(path, &metadata, &edited.content)?;
    Ok(match edited.count {
        1 => format!("Edited at line {}.\n", edited.first_line),
        count => format!(
            "Edited {count} places, from line {} on.\n",
            edited.first_line
        ),
    })
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn input_that_ends_early_is_not_saved() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("f");
        std::fs::write(&path, "kept").unwrap();
        let (input, mut server) = io::pipe().unwrap();
        server.write_all(b"half").unwrap();
        drop(server);
        let task = FileTask::Write { bytes: 8 };
        run(task, path.to_str().unwrap(), [input.as_fd(); 3]).unwrap_err();
        assert_eq!(std::fs::read_to_string(path).unwrap(), "kept");
    }
}
