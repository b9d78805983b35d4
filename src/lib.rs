//! An MCP server that runs commands under a policy, inside a kernel sandbox.
//!
//! `service::Service::call` tells the story of a call, and `docs/architecture.md` shows the layers.
//! The library exists for the binary, its benchmarks and its fuzz targets, and has no stable
//! interface.

pub mod audit;
pub mod changes;
pub mod cli;
pub mod config;
pub mod engine;
pub mod git;
pub mod host;
pub mod jobs;
pub mod mcp;
pub mod model;
pub mod policy;
pub mod proxy;
pub mod reply;
pub mod sandbox;
pub mod service;
pub mod sys;
pub mod tools;
pub mod trust;
pub mod workspace;
