//! The tools that clients see, and how their arguments become a plan.

mod catalog;
pub mod execute;
mod fields;
pub mod job;
pub mod line;
mod steps;

pub use catalog::{Listing, instructions, listings, result_schema};

pub const EXECUTE: &str = "shell_execute";
pub const JOB: &str = "shell_job";
