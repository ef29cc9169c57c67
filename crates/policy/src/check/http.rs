//! Mistakes in secrets, in `http` rules and in wildcard names.

use std::collections::HashSet;

use difc_core::labels::{Direction, Peer, Reason};
use difc_core::spec::{Access, Other};

use super::Facts;
use crate::{Address, Diagnostic, Diagnostics, Domain, HttpRule, Policy, Private, SecretSource};

/// The gateway itself decides on these.
const FRAMING: [&str; 9] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn validate(policy: &Policy, found: &mut Diagnostics) {
    let rules = policy.domains.iter().flat_map(|domain| &domain.http);
    let sent = HashSet::<_>::from_iter(rules.flat_map(HttpRule::secrets).map(|name| name.value));
    for secret in &policy.secrets {
        if matches!(&*secret.source, SecretSource::Env(name) if name.is_empty() || name.contains(['=', '$', '\0']))
        {
            let error =
                Diagnostic::error("`env` is the name of a variable, such as \"FORGE_TOKEN\"");
            found.push(error.at(secret.source.span, ""));
        }
        if !sent.contains(secret.name.as_str()) {
            let name = &secret.name.value;
            let warning = Diagnostic::warning(format!("no rule sends the secret `{name}`"))
                .at(secret.name.span, "");
            found.push(
                warning
                    .help(format!(
                        "name it in a rule's header, as `${{secret:{name}}}`"
                    ))
                    .urgent(),
            );
        }
    }
    for domain in &policy.domains {
        wildcards(domain, found);
        for (index, each) in domain.http.iter().enumerate() {
            rule(each, found);
            server(domain, each, &domain.http[..index], found);
        }
    }
}

fn wildcards(domain: &Domain, found: &mut Diagnostics) {
    let is_wildcard =
        |address: &Address| matches!(address, Address::Endpoint(it) if it.core.is_wildcard_name());
    for address in domain.listen.iter().filter(|it| is_wildcard(it)) {
        found.push(Diagnostic::error("`listen` takes no wildcard name").at(address.span, ""));
    }
    for address in domain.connect.iter().filter(|it| is_wildcard(it)) {
        let error = |needs: &str| {
            Diagnostic::error(format!("`{}` {needs}", address.value)).at(address.span, "")
        };
        if *domain.private != Private::Always {
            found.push(
                error("needs a private view")
                    .help("add `private = true`, or `--private`, or list each host"),
            );
        } else if *domain.checkpoint {
            found.push(error(
                "does not go with a checkpoint, whose copies would share their look-ups",
            ));
        }
    }
}

fn is_token(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

fn rule(rule: &HttpRule, found: &mut Diagnostics) {
    let mut error = |message: String, span| found.push(Diagnostic::error(message).at(span, ""));
    if rule.methods.as_ref().is_some_and(Vec::is_empty) {
        error(
            "this rule has an empty `methods`, and so allows nothing".into(),
            rule.url.span,
        );
    }
    for method in rule.methods.iter().flatten() {
        if !method
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte == b'-')
            || method.is_empty()
        {
            error(
                format!("`{}` is not a method, such as \"GET\"", method.value),
                method.span,
            );
        } else if ["CONNECT", "TRACE", "TRACK"].contains(&method.as_str()) {
            error(
                format!("the gateway never allows `{}`", method.value),
                method.span,
            );
        }
    }
    let mut seen = HashSet::new();
    for (name, value) in &rule.headers {
        let lower = name.to_ascii_lowercase();
        if !is_token(name) || FRAMING.contains(&lower.as_str()) {
            error(
                format!("a rule cannot set the header `{}`", name.value),
                name.span,
            );
        } else if !seen.insert(lower) {
            error(
                format!("the header `{}` is set twice", name.value),
                name.span,
            );
        } else if value.contains(char::is_control) {
            error(
                "a header's value cannot have a control character".into(),
                value.span,
            );
        }
    }
    if let Some(ca) = rule.ca.as_ref().filter(|_| !rule.url.tls) {
        error("`ca` means nothing with `http://`".into(), ca.span);
    }
    if let Some(secret) = rule
        .secrets()
        .next()
        .filter(|_| !rule.url.tls && !rule.url.endpoint.core.is_loopback())
    {
        let warning = Diagnostic::warning(format!(
            "the secret `{}` crosses the network unencrypted",
            secret.value
        ));
        found.push(
            warning
                .at(rule.url.span, "")
                .help("use `https://`")
                .urgent(),
        );
    }
}

/// What the domain's other grants say of the same server.
fn server(domain: &Domain, rule: &HttpRule, earlier: &[HttpRule], found: &mut Diagnostics) {
    let (url, endpoint) = (&rule.url, &rule.url.endpoint);
    let conflict = |message: &str, other| {
        Diagnostic::error(format!("`{endpoint}` {message}"))
            .at(url.span, "")
            .at(other, "")
    };
    for other in earlier
        .iter()
        .filter(|other| other.url.endpoint == *endpoint)
    {
        let overlap = match (&rule.methods, &other.methods) {
            (Some(own), Some(others)) => own.iter().any(|method| others.contains(method)),
            _ => true,
        };
        if other.url.tls != url.tls || other.ca != rule.ca {
            return found.push(conflict(
                "has rules that differ in their scheme or their `ca`",
                other.url.span,
            ));
        } else if overlap
            && crate::path_segments(&other.url.path) == crate::path_segments(&url.path)
        {
            return found.push(conflict(
                "has two rules for the same requests",
                other.url.span,
            ));
        }
    }
    if let Some(grant) = domain
        .connect
        .iter()
        .find(|it| it.value == Address::Endpoint(endpoint.clone()))
    {
        let error = conflict(
            "is in `connect`, which allows more than this rule",
            grant.span,
        );
        found.push(error.help("a rule needs no `connect` grant"));
    }
}

/// Whoever chooses the authorities could stand in for the server in the next run, and get its secret.
pub(super) fn authorities(facts: &Facts, found: &mut Diagnostics) {
    let rules = facts.policy.domains.iter().flat_map(|domain| &domain.http);
    for ca in rules.filter_map(|rule| rule.ca.as_ref()) {
        let writing = Access::File(facts.real(ca), Direction::Out);
        if let Some(writer) =
            (0..facts.domains.len()).find(|it| facts.grants_for(*it, writing).next().is_some())
        {
            let message = format!(
                "`{}` can rewrite whom the gateway trusts",
                facts.domain_name(writer)
            );
            let warning = Diagnostic::warning(message).at(ca.span, "");
            found.push(
                warning
                    .help("move the file, or list it in `read_only`")
                    .urgent(),
            );
        }
    }
}

pub(super) fn granted(
    facts: &Facts,
    secret: usize,
    domain: usize,
    link: Option<usize>,
) -> Diagnostic {
    let (secret, domain) = (&facts.policy.secrets[secret], &facts.policy.domains[domain]);
    let message = format!(
        "`{}` is granted the secret `{}`",
        domain.name.value, secret.name.value
    );
    let passed = domain.pass_env.iter().find(
        |name| matches!(&*secret.source, SecretSource::Env(own) if name.value == own.as_str()),
    );
    let (span, help) = match link {
        Some(link) => (
            facts.links()[link].span,
            "move the file out of that grant, or list it in `except`",
        ),
        None => (
            passed.map_or(domain.name.span, |name| name.span),
            "do not pass that variable; if a program needs one, give it a dummy in `env`",
        ),
    };
    Diagnostic::error(message)
        .at(span, "by this")
        .at(secret.source.span, "only the gateway may have this")
        .help(help)
}

pub(super) fn sent(facts: &Facts, secret: usize, site: usize, reason: Reason) -> Diagnostic {
    let (stated, path) = (
        &facts.policy.secrets[secret],
        facts.secrets[secret].file().map(AsRef::as_ref),
    );
    let file = Other {
        peer: Peer::Zone(path.map_or(0, |path| facts.zones.cell(path))),
        path,
    };
    let message = format!(
        "the secret `{}` may not go to `{}`",
        stated.name.value, facts.parties.sites[site].endpoint
    );
    Diagnostic::error(message).at(
        stated.source.span,
        facts.because(Some(Peer::Site(site)), file, reason),
    )
}
