//! `difc check`.

mod findings;
mod page;
mod sarif;

use std::process::ExitCode;

use difc_monitor::Application;
use difc_policy::{Analysis, Diagnostic, Diagnostics, Source, Trust};
use serde_json::{Value, json};

use self::findings::{Findings, discarded, passers};
use crate::load::PolicyArgs;
use crate::output::{self, Text};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For people
    Text,
    /// For scripts, with the errors and warnings in it
    Json,
    /// One page with all that a reviewer signs off
    Html,
    /// SARIF 2.1.0, for tools that annotate code
    Sarif,
}

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The exit status is 0 if the policy is sound, 1 if it is not or a warning is denied, and 2 for bad usage."
)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// What to print
    #[arg(long, default_value = "text", default_value_if("json", "true", "json"))]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Fail on any warning
    #[arg(long)]
    deny_warnings: bool,
}

pub fn run(args: &Args) -> ExitCode {
    let loaded = args.policy.load();
    let (application, diagnostics, source) = match &loaded {
        Ok(application) => (
            Some(application),
            application.diagnostics(),
            application.text(),
        ),
        Err(error) => (None, error.diagnostics(), error.text()),
    };
    let sound = application.filter(|_| !diagnostics.has_errors());
    if !diagnostics.is_empty() && !matches!(args.format, Format::Json) {
        output::report(diagnostics, source);
    }
    let findings = Findings {
        path: &args.policy.path,
        application,
        diagnostics,
        source,
    };
    let printed = match args.format {
        Format::Text => sound.is_none_or(|application| summary(args, application).print()),
        Format::Json => output::json(to_json(application, diagnostics, source)),
        Format::Html => output::print(page::render(findings)),
        Format::Sarif => output::stream(|out| crate::json::write(out, &sarif::log(findings))),
    };
    let is_denied = args.deny_warnings && !diagnostics.is_empty();
    ExitCode::from(u8::from(sound.is_none() || is_denied || !printed))
}

/// The domains that have one.
fn gateways(application: &Application) -> impl Iterator<Item = &str> {
    let domains = application.analysis().spec().domains.iter();
    domains
        .filter(|domain| domain.has_gateway())
        .map(|domain| domain.name.as_str())
}

fn summary(args: &Args, application: &Application) -> Text {
    let analysis = application.analysis();
    let policy = analysis.policy();
    let mut text = Text::default();
    text.line(format_args!(
        "{} is sound: {}.",
        args.policy.path.display(),
        findings::counts(application)
    ));
    text.claims(application);
    let host = policy
        .host
        .iter()
        .map(|_| "the host, which no label binds".to_owned());
    let (trusted, mut passers) = (analysis.trusted(), passers(application));
    passers.retain(|name| !trusted.iter().any(|it| it.domain == *name));
    let passers = passers
        .iter()
        .map(|name| format!("`{name}` passes on what a claim is about"));
    text.section(
        "Trusted:",
        trusted
            .iter()
            .map(Trust::to_string)
            .chain(passers)
            .chain(
                gateways(application)
                    .map(|name| format!("the gateway of `{name}`, which makes its requests")),
            )
            .chain(host),
    );
    for (title, lines) in findings::remarks(application) {
        text.section(&format!("{title}:"), lines);
    }
    text
}

fn to_json(application: Option<&Application>, diagnostics: &Diagnostics, source: &Source) -> Value {
    let analysis = application.map(Application::analysis);
    let (by_labels, passers) = (
        analysis.map(Analysis::trusted).unwrap_or_default(),
        application.map(passers).unwrap_or_default(),
    );
    let domains = analysis
        .into_iter()
        .flat_map(Analysis::domains)
        .map(|it| it.name());
    let trusted = domains.filter_map(|name| {
        let trust = by_labels.iter().find(|it| it.domain == name);
        let list = |part: fn(&Trust) -> Vec<String>| trust.map(part).unwrap_or_default();
        let entry = json!({
        "domain": name,
        "declassifies": list(|it| output::strings(&it.declassifies)),
        "endorses": list(|it| output::strings(&it.endorses)),
        "controls": list(|it| it.controls.clone()),
        "delegates": list(|it| it.delegates.clone()),
        });
        (trust.is_some() || passers.contains(name)).then_some(entry)
    });
    let lost = analysis.into_iter().flat_map(discarded);
    let lost = lost.map(|(domain, streams, reason)| json!({ "domain": domain, "streams": streams, "reason": reason }));
    let diagnostic = |found: &Diagnostic| {
        json!({
            "severity": if found.is_error() { "error" } else { "warning" },
            "message": found.message,
            "places": Value::from_iter(found.annotations.iter().map(|it| output::place(source, it.span, &it.text))),
            "notes": found.notes,
            "help": found.help,
        })
    };
    let mut document = json!({
    "sound": !diagnostics.has_errors(),
    "diagnostics": Value::from_iter(diagnostics.iter().map(diagnostic)),
    "trusted": Value::from_iter(trusted),
    "gateways": Value::from_iter(application.into_iter().flat_map(gateways)),
    "discarded": Value::from_iter(lost),
    "claims": [],
    "set": {},
    "spec_hash": analysis.map(Analysis::spec_hash),
    });
    application.inspect(|it| it.add_claims(&mut document));
    document
}
