//! The tools that clients see, and how their arguments become a plan.

mod catalog;
mod error;
pub mod execute;
mod fields;
pub mod job;
pub mod line;
mod paging;
mod steps;

pub use catalog::{Listing, instructions, listings, lists_execute, lists_job, result_schema};
pub use error::ArgumentError;
