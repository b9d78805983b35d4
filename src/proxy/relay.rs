//! Copies between two connections.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

const BUFFER_BYTES: usize = 64 << 10;

/// Copies both ways until the two have closed. An error is how either side hangs up.
pub async fn relay_any(
    mut near: impl AsyncRead + AsyncWrite + Unpin,
    mut far: impl AsyncRead + AsyncWrite + Unpin,
) {
    let _ =
        tokio::io::copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER_BYTES, BUFFER_BYTES)
            .await;
}

/// As `relay_any`, with the data kept inside the kernel.
pub async fn relay(near: TcpStream, far: TcpStream) {
    let _ = far.set_nodelay(true);
    if cfg!(target_os = "linux") {
        let _ = tokio::try_join!(splice_all(&near, &far), splice_all(&far, &near));
    } else {
        relay_any(near, far).await;
    }
}

async fn splice_all(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    use tokio::io::Interest;

    use crate::sys::pipe;

    let (outlet, inlet) = pipe::new()?;
    let mut is_enlarged = false;
    loop {
        let take = || pipe::splice(from, &inlet, pipe::LARGEST_BYTES);
        let mut left = from.async_io(Interest::READABLE, take).await?;
        if left == 0 {
            return Ok(rustix::net::shutdown(to, rustix::net::Shutdown::Write)?);
        }
        // A user's pipes share one allowance, so only a download gets a large one.
        if left >= BUFFER_BYTES && !std::mem::replace(&mut is_enlarged, true) {
            pipe::resize(&inlet, pipe::LARGEST_BYTES / 2);
        }
        while left > 0 {
            let give = || pipe::splice(&outlet, to, left);
            left -= to.async_io(Interest::WRITABLE, give).await?;
        }
    }
}
