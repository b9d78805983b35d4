//! The Unix sockets that are bound to a path in the host's network.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub const TABLE: &str = "/proc/net/unix";
const DATAGRAM: &[u8] = b"0002";
const CONNECTED: &[u8] = b"03";

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BoundSocket {
    /// Tells a socket from an earlier one at the same path.
    inode: Vec<u8>,
    /// As it was given to `bind`, so it may be relative.
    pub path: PathBuf,
}

pub fn bound() -> io::Result<BTreeSet<BoundSocket>> {
    let table = std::fs::read(TABLE)?;
    let rows = table.split(|byte| *byte == b'\n').skip(1);
    Ok(rows.filter_map(parse_row).collect())
}

fn parse_row(mut row: &[u8]) -> Option<BoundSocket> {
    let mut columns = [&row[..0]; 7];
    for column in &mut columns {
        row = row.trim_ascii_start();
        let end = row.iter().position(|byte| *byte == b' ')?;
        *column = &row[..end];
        row = &row[end + 1..];
    }
    let [.., kind, state, inode] = columns;
    // Each connection is listed under its listener's path.
    let is_connection = kind != DATAGRAM && state == CONNECTED;
    (!is_connection && !row.starts_with(b"@")).then(|| BoundSocket {
        inode: inode.into(),
        path: OsStr::from_bytes(row).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rows_that_take_connections_at_a_path_count() {
        let path_of = |end: &str| {
            let row = format!("0000000000000000: 00000002 00000000 00010000 {end}");
            parse_row(row.as_bytes()).map(|socket| socket.path)
        };
        assert_eq!(path_of("0001 01   812 /run/a b"), Some("/run/a b".into()));
        assert_eq!(path_of("0002 03 90812 log"), Some("log".into()));
        assert_eq!(path_of("0001 03 90812 /run/accepted"), None);
        assert_eq!(path_of("0001 01 90812 @abstract"), None);
        assert_eq!(path_of("0001 01 90812"), None);
    }
}
