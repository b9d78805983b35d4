//! Reads git's files, and counts the reads that failed only for want of a descriptor.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

static MISSED: AtomicU64 = AtomicU64::new(0);

/// Whatever was learnt while this rose is incomplete.
pub fn missed_reads() -> u64 {
    MISSED.load(Ordering::SeqCst)
}

/// `None` unless it is a plain file of under `max_bytes`.
pub fn read(file: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    file.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() < max_bytes)?;
    let count = |error: &std::io::Error| {
        MISSED.fetch_add(crate::paths::lacks_descriptors(error).into(), Ordering::SeqCst);
    };
    std::fs::read(file).inspect_err(count).ok()
}
