//! A small web server on the host's loopback, and a raw HTTP client.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

/// Answers every request with its request line, its Host header and then its whole head. Returns its
/// port.
pub fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let host = head
                .iter()
                .find(|line| line.to_lowercase().starts_with("host:"));
            let body = format!("echo {:?} {host:?} {head:?}", head.first());
            let _ = write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                body.len()
            );
        }
    });
    port
}

/// One below the range that the kernel hands out by itself, so that nothing else takes it
/// meanwhile.
pub fn free_port() -> u16 {
    let random =
        std::iter::repeat_with(|| 20_000 + (uuid::Uuid::new_v4().as_u128() % 10_000) as u16);
    random
        .take(100)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Sends a request as HTTP/1.0, so that the answer is not chunked and ends with the connection.
pub fn open(port: u16, start: &str, headers: &[String], body: &str) -> std::io::Result<TcpStream> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(super::PATIENCE))?;
    let host = (!headers.iter().any(|header| header.starts_with("Host")))
        .then(|| format!("Host: 127.0.0.1:{port}"));
    let head: String = headers
        .iter()
        .chain(&host)
        .map(|header| format!("{header}\r\n"))
        .collect();
    stream.write_all(
        format!(
            "{start} HTTP/1.0\r\n{head}Content-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .as_bytes(),
    )?;
    Ok(stream)
}

/// The whole answer, or nothing if there is none.
pub fn fetch(port: u16, start: &str, headers: &[String], body: &str) -> String {
    let mut answer = String::new();
    let _ =
        open(port, start, headers, body).and_then(|mut stream| stream.read_to_string(&mut answer));
    answer
}
