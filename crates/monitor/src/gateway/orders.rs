//! What a gateway is started with: the policy that confines it, and its rules with their secrets filled in.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use difc_core::Verified;
use difc_core::net::{self, DNS_PORT};
use difc_core::spec::{self, HeaderPart, Secret, SecretSource, Spec};
use difc_policy::{
    Address, Diagnostic, Domain, Endpoint, EndpointLabels, Exec, Input, Output, Policy, Spanned,
};
use serde_json::{Value, json};

use crate::error::{Error, ErrorKind, reason};

const SECRET_BYTES: u64 = 16 << 10;
const AUTHORITY_BYTES: u64 = 4 << 20;

fn read(path: &Path, limit: u64) -> Result<String, String> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_string(&mut text));
    match read.map_err(|error| format!("cannot read `{}`: {}", path.display(), reason(error)))? {
        size if size as u64 > limit => {
            Err(format!("`{}` is over {} KiB", path.display(), limit >> 10))
        }
        _ => Ok(text),
    }
}

/// By their positions. No error quotes one.
pub(super) fn secrets(spec: &Spec) -> Result<Vec<String>, Error> {
    if !spec.secrets.is_empty() {
        // Core dumps then have no memory, here and in all that this process starts.
        std::fs::write("/proc/self/coredump_filter", "0")
            .map_err(|error| Error::cannot("keep secrets out of core dumps", error))?;
    }
    let value = |secret: &Secret| {
        let text = match &secret.source {
            SecretSource::Variable(name) => {
                std::env::var(name).map_err(|_| format!("the variable `{name}` is not set"))?
            }
            SecretSource::File(path) => read(path, SECRET_BYTES)?,
        };
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err("it is empty".to_owned()),
            text if text.contains(char::is_control) => {
                Err("it has several lines, or a control character".to_owned())
            }
            text => Ok(text.to_owned()),
        }
    };
    let explained = |secret: &Secret| {
        value(secret).map_err(|why| {
            let problem =
                Diagnostic::error(format!("there is no secret `{}`: {why}", secret.name.value));
            Error::new(ErrorKind::System, problem.at(secret.name.span, ""))
        })
    };
    spec.secrets.iter().map(explained).collect()
}

/// One line of JSON, which `difc-gateway` reads.
pub(super) fn orders(domain: &spec::Domain, secrets: &[String]) -> Result<String, Error> {
    let rule = |(grant, rule): (&spec::Grant, &spec::HttpRule)| {
        let ca = rule
            .ca
            .as_ref()
            .map(|file| read(file, AUTHORITY_BYTES))
            .transpose();
        let ca = ca.map_err(|why| {
            Error::new(
                ErrorKind::System,
                Diagnostic::error(why).at(grant.origin, ""),
            )
        })?;
        let text = |part: &HeaderPart| match part {
            HeaderPart::Text(text) => text.clone(),
            HeaderPart::Secret(secret) => secrets[*secret].clone(),
        };
        let headers = rule
            .headers
            .iter()
            .map(|(name, parts)| json!([name, String::from_iter(parts.iter().map(text))]));
        Ok(json!({
            "tls": rule.tls,
            "server": rule.endpoint.to_string(),
            "path": rule.path,
            "methods": rule.methods,
            "headers": Value::from_iter(headers),
            "ca": ca,
        }))
    };
    let granted = domain
        .addresses()
        .filter(|(_, connects)| *connects)
        .filter_map(|(address, _)| match address {
            net::Address::Port(port) => Some(port.to_string()),
            net::Address::Endpoint(endpoint) => Some(endpoint.to_string()),
            net::Address::Unix(_) => None,
        });
    let orders = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "rules": domain.http_rules().map(rule).collect::<Result<Value, Error>>()?,
        "connect": Value::from_iter(granted),
    });
    Ok(orders.to_string())
}

/// The system set, the servers of the domain's rules, and for a wildcard name any address on its ports. No other file, and no second process.
pub(super) fn policy(spec: &Verified, index: usize, program: &Path) -> Result<String, Error> {
    let (client, mut gateway) = (
        &spec.domains[index],
        Domain::new("gateway", Exec::command([program, "gateway".as_ref()])),
    );
    let mut reached = Vec::from_iter(client.http_rules().map(|(_, rule)| rule.address()));
    for names in client.wildcard_names() {
        let everywhere = [[0_u8; 4].into(), [0_u8; 16].into()]
            .map(|first| net::Endpoint::subnet(first, 0, names.port()));
        reached.extend(
            everywhere
                .into_iter()
                .flatten()
                .map(|it| net::Address::Endpoint(it.up_to(*names.ports().end()))),
        );
        reached.push(net::Address::Port(DNS_PORT));
    }
    reached.sort();
    reached.dedup();
    gateway.connect = reached
        .into_iter()
        .map(Address::from_core)
        .map(Spanned::new)
        .collect();
    gateway.stdin = Some(Input::Terminal.into());
    (gateway.stdout, gateway.stderr) = (Some(Output::Terminal.into()), Some(Output::Null.into()));
    gateway.limits.processes = Some(1.into());
    let mut policy = Policy::single(gateway);
    // A table keeps a name from leading to an endpoint that the proof takes its client not to reach.
    let fenced = spec.fenced_endpoints(index).into_iter();
    policy.endpoints = fenced
        .map(|core| EndpointLabels::new(Endpoint { core }))
        .collect();
    policy
        .to_toml()
        .map_err(|problem| Error::new(ErrorKind::Policy, problem))
}
