//! Lets through requests for hosts in one zone. It believes nothing that the parser says.

use anyhow::{Context, Result, ensure};
use cert_signer::{KeyKind, Request, SignerClient, Validator, ValidatorServer, log};

struct Rules {
    zone: String,
    signer: SignerClient,
}

impl Rules {
    fn check(&self, request: &Request) -> Result<()> {
        ensure!(
            (1..=16).contains(&request.names.len()),
            "a request names 1 to 16 hosts"
        );
        for name in &request.names {
            let inside = *name == self.zone || name.ends_with(&format!(".{}", self.zone));
            ensure!(
                inside && is_host_name(name),
                "{name:?} is no host in {}",
                self.zone
            );
        }
        let sizes = match request.kind {
            KeyKind::Rsa => 268..=1040,
            KeyKind::P256 => 65..=65,
            KeyKind::P384 => 97..=97,
            KeyKind::Ed25519 => 32..=32,
        };
        ensure!(
            sizes.contains(&request.key.len()),
            "the key has the wrong size"
        );
        Ok(())
    }

    fn pass_on(&self, request: Request) -> Result<String> {
        if let Err(reason) = self.check(&request) {
            log(&format!("refused: {reason}"))?;
            return Err(reason);
        }
        self.signer.sign(request)?.map_err(anyhow::Error::msg)
    }
}

fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || it == b'-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

impl Validator for Rules {
    fn submit(&mut self, request: Request) -> Result<String, String> {
        self.pass_on(request).map_err(|error| error.to_string())
    }
}

fn main() -> Result<()> {
    let zone = std::env::args().nth(1).context("usage: validator ZONE")?;
    let signer = difc_guest::client("signer")?;
    Ok(difc_guest::serve(ValidatorServer(Rules { zone, signer }))?)
}
