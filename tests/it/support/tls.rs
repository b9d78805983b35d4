//! An HTTPS server on the host's loopback, with an authority of its own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub struct TlsServer {
    pub port: u16,
    /// In PEM.
    pub authority: Vec<u8>,
    heads: Arc<Mutex<Vec<String>>>,
}

impl TlsServer {
    /// `answer` gets a request's head, and gives the response in pieces that are sent one by one.
    pub fn start(
        names: &[&str],
        answer: impl Fn(&str) -> Vec<Arc<str>> + Send + Sync + 'static,
    ) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, uuid::Uuid::new_v4().to_string());
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let certificate = CertificateParams::new(names)
            .unwrap()
            .signed_by(&key, &issuer)
            .unwrap();
        #[expect(deprecated, reason = "the server uses the same provider")]
        let config = ServerConfig::builder().with_no_client_auth();
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config = Arc::new(
            config
                .with_single_cert(vec![certificate.der().clone()], key)
                .unwrap(),
        );

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            port: listener.local_addr().unwrap().port(),
            authority: shellfence::host::certificates::as_pem(&[issuer.der().clone()]),
            heads: Arc::default(),
        };
        let (heads, answer) = (server.heads.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut stream =
                    StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
                let (heads, answer) = (heads.clone(), answer.clone());
                std::thread::spawn(move || {
                    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
                    let head = lines
                        .take_while(|line| !line.is_empty())
                        .collect::<Vec<_>>()
                        .join("\n");
                    if head.is_empty() {
                        return;
                    }
                    heads.lock().unwrap().push(head.clone());
                    for piece in answer(&head) {
                        let _ = stream
                            .write_all(piece.as_bytes())
                            .and_then(|()| stream.flush());
                    }
                    stream.conn.send_close_notify();
                    let _ = stream.flush();
                });
            }
        });
        server
    }

    /// The heads of the requests since the last call.
    pub fn take_requests(&self) -> String {
        std::mem::take(&mut *self.heads.lock().unwrap()).join("\n\n")
    }
}
