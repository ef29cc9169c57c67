//! Holds the authority's key, and signs what the validator sends.

use std::fs::read_to_string;

use anyhow::{Context, Result, ensure};
use cert_signer::{KeyKind, Request, Signer, SignerServer, log, signed_name_of_caller};
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    PublicKeyData, SignatureAlgorithm,
};
use time::{Duration, OffsetDateTime};

struct Authority(Issuer<'static, KeyPair>);

struct Subject(Request);

impl PublicKeyData for Subject {
    fn der_bytes(&self) -> &[u8] {
        &self.0.key
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        match self.0.kind {
            KeyKind::Rsa => &rcgen::PKCS_RSA_SHA256,
            KeyKind::P256 => &rcgen::PKCS_ECDSA_P256_SHA256,
            KeyKind::P384 => &rcgen::PKCS_ECDSA_P384_SHA384,
            KeyKind::Ed25519 => &rcgen::PKCS_ED25519,
        }
    }
}

impl Authority {
    fn certify(&self, request: Request) -> Result<String> {
        // `trusts` lets in anything that the vendor has signed, whatever it was signed as.
        let caller = signed_name_of_caller();
        ensure!(
            caller.as_deref() == Some("validator"),
            "the caller was not signed as the validator"
        );

        let now = OffsetDateTime::now_utc();
        let mut params = CertificateParams::new(request.names.clone())?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(
            DnType::CommonName,
            request.names.first().context("no name")?,
        );
        // Otherwise it would follow from the key, and repeat on a renewal.
        params.serial_number = Some(now.unix_timestamp_nanos().to_be_bytes().to_vec().into());
        (params.not_before, params.not_after) =
            (now - Duration::hours(1), now + Duration::days(90));
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        log(&format!("signing for {}", request.names.join(" ")))?;
        Ok(params.signed_by(&Subject(request), &self.0)?.pem())
    }
}

impl Signer for Authority {
    fn sign(&mut self, request: Request) -> Result<String, String> {
        self.certify(request).map_err(|error| error.to_string())
    }
}

fn main() -> Result<()> {
    let mut files = std::env::args_os().skip(1).map(read_to_string);
    let (certificate, key) = files
        .next()
        .zip(files.next())
        .context("usage: signer CERTIFICATE KEY")?;
    let issuer = Issuer::from_ca_cert_pem(&certificate?, KeyPair::from_pem(&key?)?)?;
    difc_guest::give_up(&[
        "open", "openat", "creat", "execve", "execveat", "clone", "fork", "vfork",
    ])?;
    Ok(difc_guest::serve(SignerServer(Authority(issuer)))?)
}
