//! The certificate authorities that the owner trusts.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexSet;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::sys::fs;

/// Where distributions keep their bundle.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Each names a bundle, for one family of clients.
pub const VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "NIX_SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "npm_config_cafile",
];

pub fn system_bundle() -> Option<PathBuf> {
    SYSTEM_BUNDLES
        .iter()
        .map(PathBuf::from)
        .find(|file| file.exists())
}

/// The system's bundle, the files and folders that the server's variables name, and `more`.
pub fn sources(more: &[PathBuf]) -> Vec<PathBuf> {
    let named = VARIABLES
        .iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    let folders = std::env::var_os("SSL_CERT_DIR").unwrap_or_default();
    let folders =
        std::env::split_paths(&folders).filter(|folder| folder != Path::new("/etc/ssl/certs"));
    let all = system_bundle()
        .into_iter()
        .chain(named)
        .chain(folders)
        .chain(more.iter().cloned());
    let distinct: IndexSet<_> = all.filter(|path| path.is_absolute()).collect();
    distinct.into_iter().collect()
}

/// Whether one of the server's variables names a bundle, which commands must then get too.
pub fn are_named() -> bool {
    VARIABLES
        .iter()
        .chain(&["SSL_CERT_DIR"])
        .any(|name| std::env::var_os(name).is_some())
}

/// Only the certificates are taken, and no key that lies beside one.
pub fn load(sources: &[PathBuf]) -> Vec<CertificateDer<'static>> {
    let files = sources.iter().flat_map(|source| match source.is_dir() {
        true => fs::list(source)
            .unwrap_or_default()
            .iter()
            .map(|entry| entry.path())
            .collect(),
        false => vec![source.clone()],
    });
    let texts = files.filter(|file| file.is_file()).flat_map(std::fs::read);
    let mut found = IndexSet::new();
    for text in texts {
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text);
        found.extend(
            CertificateDer::pem_slice_iter(text)
                .flatten()
                .map(|der| der.to_vec()),
        );
    }
    found.into_iter().map(CertificateDer::from).collect()
}

pub fn as_pem(certificates: &[CertificateDer]) -> Vec<u8> {
    let mut text = Vec::new();
    for certificate in certificates {
        text.extend(b"-----BEGIN CERTIFICATE-----\n");
        for line in BASE64_STANDARD.encode(certificate).as_bytes().chunks(64) {
            text.extend([line, b"\n"].concat());
        }
        text.extend(b"-----END CERTIFICATE-----\n");
    }
    text
}

/// A JKS file. The JVM checks the digest at its end only if it is given a password.
pub fn as_java_store(certificates: &[CertificateDer]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32]
        .map(u32::to_be_bytes)
        .concat();
    for (index, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&index.to_string()));
        let created = 0_u64;
        store.extend(created.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate.iter());
    }
    store.extend([0; 20]);
    store
}
