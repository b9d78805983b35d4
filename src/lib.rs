//! An MCP server that runs commands under a policy, inside a kernel sandbox.
//!
//! `service::Service::call` tells the story of a call. The library exists for the binary, its benchmarks and
//! its fuzz targets, and has no stable interface.

pub mod audit;
pub mod cli;
pub mod config;
pub mod engine;
mod git;
pub mod jobs;
pub mod mcp;
pub mod paths;
pub mod plan;
pub mod policy;
pub mod reload;
pub mod reply;
pub mod sandbox;
pub mod service;
mod sync;
mod text;
pub mod tools;
