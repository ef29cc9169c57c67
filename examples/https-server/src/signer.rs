//! The only code that touches the private key.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use difc_guest::{Tile, TileBlock};
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};

/// What `app.toml` has for `key` unless one is given.
const NO_KEY: &str = "/none/key.pem";

/// The signer's entries.
#[difc_guest::service]
pub trait Signer {
    /// The key's certificate, or why there is no key.
    fn certificate(&mut self) -> Result<Certificate, String>;
    /// Signs a server's part of a TLS handshake, and nothing else.
    fn sign(&mut self, scheme: u16, message: &[u8]) -> Option<Vec<u8>>;
}

/// All that is public about a key. The numbers are those of TLS.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Certificate {
    /// In DER, the server's own first.
    pub chain: Vec<Vec<u8>>,
    /// The kind of key.
    pub algorithm: u8,
    /// How it can sign, best first.
    pub schemes: Vec<u16>,
}

/// A private key, which between signatures exists only in a locked tile.
#[derive(Debug)]
pub struct Key {
    der: TileBlock,
    pub(crate) certificate: Certificate,
}

impl Key {
    /// Reads the PEM files of a key and its chain, or makes both for `localhost`.
    pub fn new(files: Option<(PathBuf, PathBuf)>) -> anyhow::Result<Self> {
        without_trace(|| {
            let (der, chain) = files.map_or_else(generate, |(key, chain)| read(&key, &chain))?;
            let provider = crate::tls::provider();
            let pair = CertifiedKey::from_der(chain, der.clone_key(), &provider)
                .context("cannot use this key with this certificate")?;
            let schemes = provider
                .signature_verification_algorithms
                .supported_schemes();
            let usable = |scheme: &_| pair.key.choose_scheme(&[*scheme]).is_some();
            Ok(Self {
                der: Tile::new("key", 64 << 10)?.alloc_copy(der.secret_der())?,
                certificate: Certificate {
                    chain: pair.cert.iter().map(|it| it.to_vec()).collect(),
                    algorithm: pair.key.algorithm().into(),
                    schemes: schemes.into_iter().filter(usable).map(u16::from).collect(),
                },
            })
        })
    }

    pub(crate) fn sign(&self, scheme: u16, message: &[u8]) -> Option<Vec<u8>> {
        if !is_handshake(message) {
            return None;
        }
        // Parsed each time, because ring keeps a parsed key in ordinary memory.
        let sign = |der: &[u8]| {
            let key = any_supported_type(&der.try_into().ok()?).ok()?;
            key.choose_scheme(&[scheme.into()])?.sign(message).ok()
        };
        without_trace(|| self.der.read(sign).ok()?)
    }
}

type Pair = (PrivateKeyDer<'static>, Vec<CertificateDer<'static>>);

fn generate() -> anyhow::Result<Pair> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let names = rcgen::CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?;
    let certificate = names.self_signed(&key)?;
    Ok((key.into(), vec![certificate.into()]))
}

fn read(key: &Path, chain: &Path) -> anyhow::Result<Pair> {
    let bytes = |path| std::fs::read(path).with_context(|| format!("cannot read {path:?}"));
    // The parser's own errors can quote the file.
    let der = PrivateKeyDer::from_pem_slice(&bytes(key)?)
        .map_err(|_| anyhow!("{key:?} has no unencrypted private key in PEM"))?;
    let certificates = CertificateDer::pem_slice_iter(&bytes(chain)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|found| !found.is_empty())
        .with_context(|| format!("{chain:?} has no certificate in PEM"))?;
    Ok((der, certificates))
}

/// Runs `act`, and wipes the stack that it used. The allocator in `main.rs` wipes the heap.
fn without_trace<T>(act: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn in_own_frame<T>(act: impl FnOnce() -> T) -> T {
        act()
    }
    let result = in_own_frame(act);
    zeroize::zeroize_stack::<{ 128 << 10 }>();
    result
}

/// Whether this is what a server signs in TLS 1.3 (RFC 8446, 4.4.3) or 1.2 (RFC 8422, 5.4).
fn is_handshake(message: &[u8]) -> bool {
    let Some((head, rest)) = message.split_at_checked(64) else {
        return false;
    };
    match rest {
        // Two random values, a named curve and a point. The mark ends the server's random value,
        // and makes a client that speaks TLS 1.3 refuse the signature.
        [3, 0, curve, length, point @ ..] => {
            head.ends_with(b"DOWNGRD\x01")
                && matches!((curve, length), (29, 32) | (23, 65) | (24, 97))
                && point.len() == usize::from(*length)
        }
        _ => {
            let hash = rest.strip_prefix(b"TLS 1.3, server CertificateVerify\0");
            head == [b' '; 64] && hash.is_some_and(|hash| matches!(hash.len(), 32 | 48))
        }
    }
}

impl Signer for anyhow::Result<Key> {
    fn certificate(&mut self) -> Result<Certificate, String> {
        let key = self.as_ref().map_err(|error| format!("{error:#}"))?;
        Ok(key.certificate.clone())
    }

    fn sign(&mut self, scheme: u16, message: &[u8]) -> Option<Vec<u8>> {
        self.as_ref().ok()?.sign(scheme, message)
    }
}

/// The domain's `main`.
pub fn main() -> anyhow::Result<()> {
    let path = |name| std::env::var_os(name).map(PathBuf::from);
    let given = path("KEY").filter(|key| key != Path::new(NO_KEY));
    let key = Key::new(given.zip(path("CERT")));
    difc_guest::give_up(&["openat"])?;
    Ok(difc_guest::serve(SignerServer(key))?)
}
