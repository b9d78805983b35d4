//! The work of a file tool, which a cell does in place of a program.

use serde::{Deserialize, Serialize};

/// The path is the stage's one argument. Text comes on standard input, so that no log has it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileTask {
    Read {
        /// Counts from 1.
        first_line: usize,
        most_lines: usize,
    },
    Write {
        bytes: usize,
    },
    Edit {
        /// The input is the old text, and then the new.
        old_bytes: usize,
        new_bytes: usize,
        all: bool,
    },
}

impl FileTask {
    /// An image is printed as a data URL. Numbered lines cannot start like one.
    pub const IMAGE_START: &str = "data:";
    pub const IMAGE_MIDDLE: &str = ";base64,";
    pub const MAX_IMAGE_BYTES: usize = 3 << 20;
    pub const MAX_OUTPUT_BYTES: usize = Self::MAX_IMAGE_BYTES * 3 / 2;

    /// Input also ends when the server dies, and a part of it must never be saved.
    pub fn input_bytes(self) -> usize {
        match self {
            Self::Read { .. } => 0,
            Self::Write { bytes } => bytes,
            Self::Edit {
                old_bytes,
                new_bytes,
                ..
            } => old_bytes + new_bytes,
        }
    }
}
