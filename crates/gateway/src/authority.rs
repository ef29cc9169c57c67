//! The authority that is made for one run, and whom the gateway trusts in turn.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use difc_core::net::Endpoint;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::Failure;
use crate::rules::{Orders, Rules};
use crate::verifier::Verifier;

pub(crate) const HTTP_1: &[u8] = b"http/1.1";

/// By server. The authority's own key is dropped once it has signed these.
#[derive(Default)]
pub(crate) struct Authority(HashMap<Endpoint, Ends>);

/// The two sides of a server's connections.
pub(crate) struct Ends {
    pub to_client: Arc<ServerConfig>,
    pub to_server: Arc<ClientConfig>,
}

pub(crate) fn host_of(endpoint: &Endpoint) -> String {
    endpoint.ip().map_or_else(
        || endpoint.name().unwrap_or_default().into(),
        |ip| ip.to_string(),
    )
}

impl Authority {
    /// Writes the files by which programs trust it into `folder`.
    pub(crate) fn new(orders: &Orders, rules: &Rules, folder: &Path) -> Result<Self, Failure> {
        let mut this = Self::default();
        if !rules.servers.iter().any(|server| server.tls) {
            return Ok(this);
        }
        let mut own = CertificateParams::default();
        own.distinguished_name
            .push(DnType::CommonName, "difc gateway, for one run");
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate()?)?;
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds in seconds"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let system = rustls_native_certs::load_native_certs().certs;

        for server in rules.servers.iter().filter(|server| server.tls) {
            let (host, key) = (host_of(&server.endpoint), KeyPair::generate()?);
            let mut leaf = CertificateParams::new([host.clone()])?;
            leaf.distinguished_name.push(
                DnType::CommonName,
                host.chars().take(64).collect::<String>(),
            );
            leaf.use_authority_key_identifier_extension = true;
            leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            let chain = vec![leaf.signed_by(&key, &issuer)?.der().clone()];
            let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
            let mut to_client = ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, key)?;
            to_client.alpn_protocols = vec![HTTP_1.into(), b"http/1.0".into()];

            let (mut roots, name) = (RootCertStore::empty(), server.endpoint.to_string());
            let ca = orders
                .rules
                .iter()
                .find(|order| order.server == name)
                .and_then(|order| order.ca.as_ref());
            let stated = ca.map(|text| {
                Vec::from_iter(CertificateDer::pem_slice_iter(text.as_bytes()).flatten())
            });
            roots.add_parsable_certificates(stated.as_ref().unwrap_or(&system).iter().cloned());
            if roots.is_empty() {
                let source = if ca.is_some() {
                    "its `ca`"
                } else {
                    "the system's store"
                };
                return Err(format!(
                    "nothing can vouch for `{name}`, since {source} has no certificate"
                )
                .into());
            }
            let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()?;
            let verifier = Verifier {
                usual,
                stated: stated.unwrap_or_default(),
            };
            let mut to_server = ClientConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier))
                .with_no_client_auth();
            to_server.alpn_protocols = vec![HTTP_1.into()];
            this.0.insert(
                server.endpoint.clone(),
                Ends {
                    to_client: to_client.into(),
                    to_server: to_server.into(),
                },
            );
        }

        let all = [vec![issuer.der().clone()], system].concat();
        let blocks = Vec::from_iter(
            all.iter()
                .map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())),
        );
        let lines = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        fs::write(folder.join("authority.pem"), issuer.pem())?;
        fs::write(
            folder.join("bundle.pem"),
            pem::encode_many_config(&blocks, lines),
        )?;
        fs::write(folder.join("bundle.jks"), java_key_store(&all)?)?;
        Ok(this)
    }

    pub(crate) fn ends(&self, server: &Endpoint) -> Option<&Ends> {
        self.0.get(server)
    }
}

/// Version 2 of the JKS format. Java checks the digest at its end only if it is given a password.
fn java_key_store(certificates: &[CertificateDer<'_>]) -> Result<Vec<u8>, Failure> {
    const TRUSTED_CERTIFICATE: u32 = 2;
    let mut store = [0xfeed_feed, 2, u32::try_from(certificates.len())?]
        .map(u32::to_be_bytes)
        .concat();
    for (index, der) in certificates.iter().enumerate() {
        let (alias, date) = (format!("\0\x08{index:08}"), [0; 8]);
        let length = u32::try_from(der.len())?.to_be_bytes();
        store.extend(
            [
                &TRUSTED_CERTIFICATE.to_be_bytes(),
                alias.as_bytes(),
                &date,
                b"\0\x05X.509",
                &length,
                der,
            ]
            .concat(),
        );
    }
    Ok([store, vec![0; 20]].concat())
}
