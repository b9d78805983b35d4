//! Which policy is in force: what the owner has accepted, and reloading it.

mod holds;
mod live;
mod record;
mod select;
mod watcher;

pub use holds::Exposure;
pub use holds::Guarded;
pub use live::LivePolicy;
pub use record::{FoundBy, TrustRecord};
pub use select::{Selected, Withheld, compile, find_file, find_project, inspect};
