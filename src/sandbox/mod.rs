//! Confines commands. This is the only module that wraps the operating system with unsafe code.
//!
//! A `Profile` says what a command may touch. A `View` is that profile laid over the disk as it is now.
//! A cell is a helper process that applies one view once, and then runs one command after another.

#![allow(unsafe_code)]

mod cells;
mod channel;
mod helper;
mod hints;
mod lease;
mod network;
mod nursery;
mod pool;
mod profile;
pub mod readiness;
mod view;
pub mod wire;

#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
mod os;
#[cfg(not(target_os = "linux"))]
#[path = "portable.rs"]
mod os;

pub use helper::{HELPER_ARGUMENT, run_helper};
pub use hints::Witness;
pub use lease::{Ended, Lease};
pub use network::PROXY_PORT;
pub use nursery::Nursery;
pub use os::{landlock_abi, prepare_server_process, resize_pipe};
pub use pool::Sandbox;
pub use profile::{Level, Profile, Resources};
pub use view::{check_pattern, is_secret_file_name, is_system_path, preview};

/// The most that Linux gives an ordinary user's pipe by default.
pub const LARGEST_PIPE_BYTES: usize = 1 << 20;
