//! `file_read`: a page of numbered lines, or an image.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::FileError;
use crate::model::FileTask;

const MAX_PAGE_BYTES: usize = 48 << 10;
const MAX_LINE_BYTES: usize = 2000;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

fn image_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [
            b'R',
            b'I',
            b'F',
            b'F',
            _,
            _,
            _,
            _,
            b'W',
            b'E',
            b'B',
            b'P',
            ..,
        ] => Some("image/webp"),
        _ => None,
    }
}

pub fn numbered(number: usize, line: &[u8]) -> String {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let shown = String::from_utf8_lossy(&line[..line.len().min(MAX_LINE_BYTES)]);
    let rest = if line.len() > MAX_LINE_BYTES {
        "[… the line goes on]"
    } else {
        ""
    };
    format!("{number}\t{shown}{rest}\n")
}

pub fn read(file: File, first_line: usize, most_lines: usize) -> Result<String, FileError> {
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let start = reader.fill_buf()?;
    if let Some(kind) = image_type(start) {
        return as_data_url(kind, reader);
    }
    if start.contains(&0) {
        return Err(FileError::Binary);
    }
    if start.is_empty() {
        return Ok("[The file is empty.]\n".into());
    }
    if start.starts_with(BYTE_ORDER_MARK) {
        reader.consume(BYTE_ORDER_MARK.len());
    }
    for passed in 0..first_line {
        if reader.fill_buf()?.is_empty() {
            return Err(FileError::PastTheEnd(passed));
        }
        if passed + 1 < first_line {
            reader.skip_until(b'\n')?;
        }
    }
    let mut page = String::new();
    for (count, number) in (first_line..).enumerate() {
        if reader.fill_buf()?.is_empty() {
            break;
        }
        if count == most_lines || page.len() >= MAX_PAGE_BYTES {
            page += &format!("[More follows. Go on with \"offset\":{number}.]\n");
            break;
        }
        let mut line = Vec::new();
        reader
            .by_ref()
            .take(MAX_LINE_BYTES as u64 + 2)
            .read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        page += &numbered(number, &line);
    }
    Ok(page)
}

fn as_data_url(kind: &str, image: impl Read) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    if image
        .take(FileTask::MAX_IMAGE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?
        > FileTask::MAX_IMAGE_BYTES
    {
        return Err(FileError::ImageTooLarge);
    }
    Ok([
        FileTask::IMAGE_START,
        kind,
        FileTask::IMAGE_MIDDLE,
        &BASE64_STANDARD.encode(bytes),
    ]
    .concat())
}
