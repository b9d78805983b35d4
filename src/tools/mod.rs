//! The tools that clients see, and how their arguments become a plan.

mod catalog;
mod dialogue;
mod error;
pub mod execute;
mod fields;
pub mod file;
pub mod file_changes;
pub mod job;
pub mod line;
mod paging;
mod routing;
mod steps;

pub use catalog::{
    Listing, instructions, is_file_tool, listings, lists_execute, lists_job, result_schema,
};
pub use error::ArgumentError;
