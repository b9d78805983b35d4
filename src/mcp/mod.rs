//! The Model Context Protocol, in both of its eras, on stdio and on HTTP.

mod approval;
mod framing;
mod handler;
pub mod http;
mod outbox;
mod results;
pub mod stdio;
mod tokens;

pub use tokens::Tokens;

/// The same as clients accept from us.
const MAX_MESSAGE_BYTES: usize = 10 << 20;

/// Returns on SIGTERM, SIGINT or SIGHUP. The handlers are in place as soon as it is called.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hang_up.recv() => {}
        }
    })
}
