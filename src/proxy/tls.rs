//! Both ends of the TLS that the proxy ends for a credential's hosts.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::route::{Destination, Duplex};
use crate::host::certificates;
use crate::sys::sync::{Lock, blocking};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(15);
/// A client of another protocol may be waiting for the server to speak first.
const GREETING_LIMIT: Duration = Duration::from_secs(5);
const HANDSHAKE_RECORD: u8 = 22;
const MAX_CACHED_HOSTS: usize = 256;
const DAY: Duration = Duration::from_hours(24);

/// Its key is made at first use, and never leaves the server's memory.
struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    by_host: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

static AUTHORITY: LazyLock<Result<Authority, rcgen::Error>> = LazyLock::new(|| {
    let mut params = parameters(Vec::new(), 3650)?;
    params
        .distinguished_name
        .push(DnType::CommonName, "shellfence proxy");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(Authority {
        issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
        by_host: Mutex::default(),
    })
});

fn parameters(names: Vec<String>, days: u32) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * days).into();
    Ok(params)
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but builds in a fraction of AWS-LC's time"
)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn authority() -> io::Result<&'static Authority> {
    AUTHORITY
        .as_ref()
        .map_err(|error| io::Error::other(error.to_string()))
}

/// What commands must trust, in DER.
pub fn authority_certificate() -> io::Result<Vec<u8>> {
    Ok(authority()?.issuer.der().to_vec())
}

impl Authority {
    fn config_for(
        &self,
        host: &str,
    ) -> Result<Arc<ServerConfig>, Box<dyn std::error::Error + Send + Sync>> {
        let mut known = self.by_host.locked();
        if let Some(config) = known.get(host) {
            return Ok(config.clone());
        }
        let mut names = vec![host.to_owned()];
        // A forwarded port does not learn which of these its client wrote.
        if host == "localhost" {
            names.extend(["127.0.0.1".into(), "::1".into()]);
        }
        let mut params = parameters(names, 365)?;
        params
            .distinguished_name
            .push(DnType::CommonName, "shellfence");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        if known.len() >= MAX_CACHED_HOSTS {
            known.clear();
        }
        Ok(known.entry(host.into()).or_insert(config.into()).clone())
    }
}

/// Whether the client begins with TLS.
pub async fn is_greeting(client: &TcpStream) -> bool {
    let mut first = [0];
    let peeked = tokio::time::timeout(GREETING_LIMIT, client.peek(&mut first)).await;
    peeked.is_ok() && first == [HANDSHAKE_RECORD]
}

pub async fn accept(
    to: &Destination,
    client: TcpStream,
) -> io::Result<server::TlsStream<TcpStream>> {
    let config = authority()?
        .config_for(&to.host)
        .map_err(io::Error::other)?;
    let accepting =
        TlsAcceptor::from(config).accept_with(client, |tls| tls.set_buffer_limit(Some(1 << 20)));
    tokio::time::timeout(HANDSHAKE_LIMIT, accepting).await?
}

/// Makes verified connections. It reads the owner's authorities at first use.
pub struct Connector {
    files: Vec<PathBuf>,
    config: OnceCell<Arc<ClientConfig>>,
}

impl Connector {
    pub fn new(files: &[PathBuf]) -> Self {
        Self {
            files: files.into(),
            config: OnceCell::new(),
        }
    }

    pub async fn connect<S: Duplex>(
        &self,
        to: &Destination,
        stream: S,
    ) -> io::Result<client::TlsStream<S>> {
        let files = self.files.clone();
        let load =
            || blocking(move || client_config(certificates::load(&certificates::sources(&files))));
        let config = self.config.get_or_try_init(load).await?.clone();
        let name = ServerName::try_from(to.host.clone()).map_err(io::Error::other)?;
        tokio::time::timeout(
            HANDSHAKE_LIMIT,
            TlsConnector::from(config).connect(name, stream),
        )
        .await?
    }
}

fn client_config(trusted: Vec<CertificateDer<'static>>) -> io::Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
        .build()
        .map_err(io::Error::other)?;
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous();
    let builder =
        builder.with_custom_certificate_verifier(Arc::new(Verifier { by_chain, trusted }));
    Ok(builder.with_no_client_auth().into())
}

/// Like OpenSSL, and unlike rustls, it also takes a host's own self-signed certificate if the owner
/// trusts exactly that one.
#[derive(Debug)]
struct Verifier {
    by_chain: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self
            .by_chain
            .verify_server_cert(certificate, chain, name, ocsp, now)
        {
            // That an authority is used as a host is such an error. The dates are checked before it.
            Err(rustls::Error::InvalidCertificate(rustls::CertificateError::Other(_)))
                if self.trusted.contains(certificate) =>
            {
                rustls::client::verify_server_name(&certificate.try_into()?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.by_chain
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}
