//! rustls, with a key that is somewhere else.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::server::{ClientHello, NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{ServerConfig, SignatureAlgorithm, SignatureScheme};

use crate::worker::Peers;

/// ring asks the kernel for each random value, so no state repeats in the copies of a checkpoint.
#[expect(deprecated, reason = "ring has no post-quantum key exchange")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn config(peers: Peers) -> Result<ServerConfig, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(peers));
    config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
    // To resume a session takes a secret that outlives its connection.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

impl ResolvesServerCert for Peers {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let certificate = self.certificate()?;
        let key = RemoteKey {
            peers: self.clone(),
            algorithm: certificate.algorithm.into(),
            schemes: certificate.schemes,
        };
        let chain = certificate.chain.into_iter().map(Into::into).collect();
        Some(Arc::new(CertifiedKey::new(chain, Arc::new(key))))
    }
}

#[derive(Debug)]
struct RemoteKey {
    peers: Peers,
    algorithm: SignatureAlgorithm,
    schemes: Vec<u16>,
}

impl SigningKey for RemoteKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let mut ours = self.schemes.iter().copied().map(SignatureScheme::from);
        let scheme = ours.find(|scheme| offered.contains(scheme))?;
        Some(Box::new(RemoteSigner(self.peers.clone(), scheme)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.algorithm
    }
}

#[derive(Debug)]
struct RemoteSigner(Peers, SignatureScheme);

impl Signer for RemoteSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature = self.0.sign(self.1.into(), message);
        signature.ok_or_else(|| rustls::Error::General("the signer refused".into()))
    }

    fn scheme(&self) -> SignatureScheme {
        self.1
    }
}
