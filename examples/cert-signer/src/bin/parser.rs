//! Reads a signing request, in PEM or DER, and prints its certificate. Only this program sees ASN.1
//! from outside.

use std::io::{self, Read, Write};

use anyhow::{Context, Error, Result, bail};
use cert_signer::{KeyKind, Request, ValidatorClient};
use x509_parser::oid_registry::{
    OID_EC_P256, OID_KEY_TYPE_EC_PUBLIC_KEY, OID_NIST_EC_P384, OID_PKCS1_RSAENCRYPTION,
    OID_SIG_ED25519,
};
use x509_parser::prelude::{
    FromDer, GeneralName, ParsedExtension, SubjectPublicKeyInfo, X509CertificationRequest,
    parse_x509_pem,
};

const MAX_INPUT: u64 = 64 << 10;

fn main() -> Result<()> {
    let mut input = Vec::new();
    io::stdin().take(MAX_INPUT).read_to_end(&mut input)?;
    let request = match parse_x509_pem(&input) {
        Ok((_, pem)) => parse(&pem.contents),
        Err(_) => parse(&input),
    }?;
    let validator: ValidatorClient = difc_guest::client("validator")?;
    let certificate = validator.submit(request)?.map_err(Error::msg)?;
    Ok(io::stdout().write_all(certificate.as_bytes())?)
}

fn parse(der: &[u8]) -> Result<Request> {
    let (_, csr) = X509CertificationRequest::from_der(der)
        .ok()
        .context("the input is not a certificate signing request")?;
    csr.verify_signature()
        .context("the request is not signed by its own key")?;
    let info = &csr.certification_request_info;

    let mut names = Vec::new();
    for extension in csr.requested_extensions().into_iter().flatten() {
        if let ParsedExtension::SubjectAlternativeName(list) = extension {
            for name in &list.general_names {
                let GeneralName::DNSName(name) = name else {
                    bail!("only host names can be certified");
                };
                names.push((*name).to_owned());
            }
        }
    }
    if names.is_empty() {
        let common = info.subject.iter_common_name();
        names.extend(common.filter_map(|name| Some(name.as_str().ok()?.to_owned())));
    }
    Ok(Request {
        names,
        kind: kind(&info.subject_pki).context("the key is not RSA, P-256, P-384 or Ed25519")?,
        key: info.subject_pki.subject_public_key.data.to_vec(),
    })
}

fn kind(key: &SubjectPublicKeyInfo<'_>) -> Option<KeyKind> {
    let mut name = key.algorithm.algorithm.clone();
    if name == OID_KEY_TYPE_EC_PUBLIC_KEY {
        name = key.algorithm.parameters()?.as_oid().ok()?;
    }
    let known = [
        (OID_PKCS1_RSAENCRYPTION, KeyKind::Rsa),
        (OID_EC_P256, KeyKind::P256),
        (OID_NIST_EC_P384, KeyKind::P384),
        (OID_SIG_ED25519, KeyKind::Ed25519),
    ];
    known
        .into_iter()
        .find_map(|(oid, kind)| (oid == name).then_some(kind))
}
