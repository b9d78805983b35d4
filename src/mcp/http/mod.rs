//! Streamable HTTP at `/mcp`, behind bearer tokens and with everything bounded.

mod endpoint;
mod response;
mod tokens;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::endpoint::Endpoint;
use self::response::HttpResponse;
pub use self::tokens::{TokenName, Tokens};
use super::handler::Handler;
use crate::model::text::cause;
use crate::service::Service;
use crate::sys::process;

const MAX_CONNECTIONS: usize = 512;
const TOO_MANY_CONNECTIONS: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
/// For the headers of a request, and so for an idle connection; then again for its body.
const SENDER_LIMIT: Duration = Duration::from_secs(10);
/// On a signal, calls that are under way get this long to finish.
const DRAIN: Duration = Duration::from_secs(5);

pub struct HttpSettings {
    pub address: SocketAddr,
    pub tokens: Tokens,
    /// The names that a proxy serves this under, besides the loopback ones.
    pub hosts: Vec<String>,
}

/// Returns on a signal, with every command gone.
pub async fn serve(service: Arc<Service>, settings: HttpSettings) -> io::Result<()> {
    let address = settings.address;
    let mut termination = std::pin::pin!(process::termination()?);
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| {
        io::Error::other(format!("cannot listen on {address}: {}", cause(&error)))
    })?;
    tracing::info!("listening on http://{}/mcp", listener.local_addr()?);

    let closing = CancellationToken::new();
    let stopped = CancellationToken::new();
    let handler = Handler::new(service.clone(), closing.clone());
    let endpoint = Arc::new(Endpoint::new(
        service.clone(),
        handler,
        settings,
        stopped.clone(),
    ));
    let connections = TaskTracker::new();
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut termination => break,
        };
        match (accepted, slots.clone().try_acquire_owned()) {
            (Ok((stream, _)), Ok(slot)) => {
                let serving = serve_connection(endpoint.clone(), stream, closing.clone());
                connections.spawn(async move {
                    serving.await;
                    drop(slot);
                });
            }
            (Ok((stream, _)), Err(_)) => {
                let _ = rustix::io::write(&stream, TOO_MANY_CONNECTIONS);
            }
            (Err(_out_of_descriptors), _) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
    drop(listener);
    closing.cancel();
    let _ = tokio::time::timeout(DRAIN, service.finish_requests()).await;
    service.shut_down().await;
    connections.close();
    // A session's stream never ends by itself, so replies get a moment and then it is cut.
    let _ = tokio::time::timeout(Duration::from_millis(200), connections.wait()).await;
    stopped.cancel();
    Ok(())
}

async fn serve_connection(endpoint: Arc<Endpoint>, stream: TcpStream, closing: CancellationToken) {
    let _ = stream.set_nodelay(true);
    // A client that stops reading would otherwise hold its connection for ever.
    #[cfg(target_os = "linux")]
    let _ =
        rustix::net::sockopt::set_tcp_user_timeout(&stream, 6 * SENDER_LIMIT.as_millis() as u32);
    let answer = hyper::service::service_fn(|request| async {
        Ok::<_, Infallible>(
            endpoint
                .route(request)
                .await
                .unwrap_or_else(HttpResponse::from),
        )
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(SENDER_LIMIT)
        .max_buf_size(256 << 10);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), answer));
    if closing
        .run_until_cancelled(connection.as_mut())
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
