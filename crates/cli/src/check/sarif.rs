//! Errors and warnings as SARIF 2.1.0, which code review tools show beside the policy's lines.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use difc_policy::{Annotation, Diagnostic, Span, claim_warnings, printable};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::findings::Findings;

const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// A kind of result. Users filter by its id, so that never changes.
struct Rule {
    id: &'static str,
    level: &'static str,
    title: &'static str,
    help: &'static str,
}

const LEAK: Rule = Rule {
    id: "leak",
    level: "error",
    title: "Data can take a path that a claim forbids",
    help: "The code flow is the shortest such path. Take away one of its steps, or name a domain on it in `except_through` to trust that domain.",
};
const ERROR: Rule = Rule {
    id: "policy-error",
    level: "error",
    title: "The policy is invalid, or a grant goes against the labels",
    help: "difc does not run a policy that has an error.",
};
const WEAK_CLAIM: Rule = Rule {
    id: "weak-claim",
    level: "warning",
    title: "A claim is empty, or rests on an assumption",
    help: "The claim may be true, but difc does not call it proved. `--deny-warnings` refuses the policy.",
};
const WARNING: Rule = Rule {
    id: "policy-warning",
    level: "warning",
    title: "The policy probably does not say what was meant",
    help: "The policy runs, unless `--deny-warnings` is given.",
};

pub fn log(findings: Findings<'_>) -> Value {
    let claims = findings.application.map_or(&[][..], |it| it.claims());
    let of_claims =
        HashSet::<_>::from_iter(claim_warnings(claims).map(|it| (it.span(), it.message)));
    let results = findings.diagnostics.iter().map(|found| {
        let rule = match found {
            _ if found.is_leak => LEAK,
            _ if found.is_error() => ERROR,
            _ if of_claims.contains(&(found.span(), found.message.clone())) => WEAK_CLAIM,
            _ => WARNING,
        };
        result(findings, found, &rule)
    });
    let rules = [LEAK, ERROR, WEAK_CLAIM, WARNING].map(|rule| {
        json!({
            "id": rule.id,
            "shortDescription": { "text": rule.title },
            "fullDescription": { "text": format!("{}.", rule.title) },
            "help": { "text": rule.help },
            "defaultConfiguration": { "level": rule.level },
        })
    });
    let mut properties = json!({});
    if let Some(application) = findings.application {
        application.add_claims(&mut properties);
        properties["spec_hash"] = application.analysis().spec_hash().into();
    }
    let mut run = json!({
        "tool": { "driver": { "name": "difc", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
        "columnKind": "unicodeCodePoints",
        "properties": properties,
    });
    run["results"] = results.collect();
    let mut log = json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
    });
    log["runs"] = Value::Array(vec![run]);
    log
}

fn result(findings: Findings<'_>, found: &Diagnostic, rule: &Rule) -> Value {
    let (fault, context) = match &found.annotations[..] {
        [fault, context @ ..] => (fault.text.as_str(), context),
        [] => ("", &[][..]),
    };
    // Some tools show nothing but the message.
    let lines = [&found.message, fault].into_iter();
    let lines = lines.chain(found.notes.iter().chain(&found.help).map(String::as_str));
    let mut result = json!({
        "ruleId": rule.id,
        "level": rule.level,
        "message": message(lines),
        "locations": [location(findings, found.span())],
    });
    let described = |annotation: &Annotation| {
        let mut location = location(findings, annotation.span);
        if !annotation.text.is_empty() {
            location["message"] = message([annotation.text.as_str()]);
        }
        location
    };
    if found.is_leak {
        let steps = context
            .iter()
            .map(|it| json!({ "location": described(it) }));
        result["codeFlows"] =
            json!([{ "threadFlows": [{ "locations": Value::from_iter(steps) }] }]);
    } else if !context.is_empty() {
        // The ids keep equal locations apart, as the schema demands.
        let related = (1..).zip(context).map(|(id, annotation)| {
            let mut location = described(annotation);
            location["id"] = id.into();
            location
        });
        result["relatedLocations"] = related.collect();
    }
    result
}

/// In a SARIF message `{0}` is a placeholder and `[a](b)` a link. A policy's text must be neither.
fn message<'a>(lines: impl IntoIterator<Item = &'a str>) -> Value {
    let lines = lines.into_iter().filter(|line| !line.is_empty());
    let text = Vec::from_iter(lines.map(printable)).join("\n");
    json!({ "text": text.replace('{', "{{").replace('}', "}}").replace("](", "]\\(") })
}

fn location(findings: Findings<'_>, span: Span) -> Value {
    let mut place = json!({ "artifactLocation": { "uri": uri(findings.path) } });
    let position = |offset: usize| findings.source.position(Span::from(offset..offset));
    let ends = span
        .range()
        .and_then(|it| position(it.start).zip(position(it.end)));
    if let Some((start, end)) = ends {
        place["region"] = json!({ "startLine": start.0, "startColumn": start.1, "endLine": end.0, "endColumn": end.1 });
    }
    json!({ "physicalLocation": place })
}

/// A relative path stays so, since tools take it from the top of the repository.
fn uri(path: &Path) -> String {
    let path = PathBuf::from_iter(path.components().filter(|it| *it != Component::CurDir));
    let scheme = if path.is_absolute() { "file://" } else { "" };
    let encoded = percent_encode(path.as_os_str().as_bytes(), ESCAPED_IN_URI);
    format!("{scheme}{encoded}")
}
