//! The Model Context Protocol, in both of its eras, on stdio and on HTTP.

mod approval;
mod batch;
mod encoding;
pub mod framing;
mod handler;
pub mod http;
mod outbox;
mod results;
pub mod stdio;

/// The same as clients accept from us.
const MAX_MESSAGE_BYTES: usize = 10 << 20;

/// A smaller reply is not counted as unread, since `limits.concurrency` bounds what those come to.
const SMALL_REPLY_BYTES: usize = 16 << 10;
