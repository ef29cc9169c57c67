//! `difc check`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use difc_monitor::Application;
use difc_policy::{Analysis, Claim, Diagnostic, Diagnostics, Sink, Source, Start, Trust};
use serde_json::{Value, json};

use crate::load::PolicyArgs;
use crate::output::{self, Text};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The exit status is 0 if the policy is sound, 1 if it is not or a warning is denied, and 2 for bad usage."
)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// Print JSON, with the errors and warnings in it
    #[arg(long)]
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
    let printed = if args.json {
        output::json(to_json(application, diagnostics, source))
    } else {
        if !diagnostics.is_empty() {
            output::report(diagnostics, source);
        }
        sound.is_none_or(|application| summary(args, application).print())
    };
    let is_denied = args.deny_warnings && !diagnostics.is_empty();
    ExitCode::from(u8::from(sound.is_none() || is_denied || !printed))
}

/// The domains that some claim names in `except_through`.
fn passers(application: &Application) -> BTreeSet<&str> {
    application
        .claims()
        .iter()
        .flat_map(Claim::trusted_domains)
        .collect()
}

/// For each domain with a stream that is discarded: its name, which streams, and why.
fn discarded(analysis: &Analysis) -> impl Iterator<Item = (&str, Vec<&'static str>, &str)> {
    // What an on-demand domain leaves unstated goes to whoever spawns it.
    let launched = analysis
        .domains()
        .filter(|it| *it.stated().start == Start::Launch);
    launched.filter_map(|domain| {
        let sinks = [
            ("stdout", &domain.streams().stdout),
            ("stderr", &domain.streams().stderr),
        ];
        let lost = sinks.into_iter().filter_map(|(name, sink)| match sink {
            Sink::Discarded(reason) => Some((name, reason.as_str())),
            _ => None,
        });
        let (streams, reasons): (Vec<_>, Vec<_>) = lost.unzip();
        Some((domain.name(), streams, *reasons.first()?))
    })
}

fn summary(args: &Args, application: &Application) -> Text {
    let analysis = application.analysis();
    let policy = analysis.policy();
    let mut counts = vec![output::count(policy.domains.len(), "domain")];
    if !policy.regions.is_empty() {
        counts.push(output::count(policy.regions.len(), "region"));
    }
    if !policy.never.is_empty() {
        let claims = application.claims();
        let proved = match claims.iter().filter(|it| it.outcome() == "proved").count() {
            0 => String::new(),
            all if all == claims.len() => " proved".into(),
            some => format!(", of which {some} proved"),
        };
        counts.push(output::count(claims.len(), "`never` claim") + &proved);
    }
    let mut text = Text::default();
    text.line(format_args!(
        "{} is sound: {}.",
        args.policy.path.display(),
        counts.join(", ")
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
            .chain(host),
    );
    let lost = discarded(analysis).map(|(domain, streams, reason)| {
        format!("{} of `{domain}`: {reason}", streams.join(" and "))
    });
    text.section("Discarded:", lost);
    let views = analysis
        .spec()
        .domains
        .iter()
        .filter(|domain| domain.view.is_some());
    let hiding = views.filter(|domain| domain.files().any(|files| !files.tree.holes.is_empty()));
    let limits = hiding.map(|domain| {
        format!("`{}`: only names that exist when an instance starts are protected, and one that is replaced from outside is open for a moment", domain.name.value)
    });
    text.section("`except` and `read_only` in a view:", limits);
    let lacking = application.lacking_view().map(|warning| warning.message);
    text.section("On this machine:", lacking);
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
    "discarded": Value::from_iter(lost),
    "claims": [],
    "set": {},
    });
    application.inspect(|it| it.add_claims(&mut document));
    document
}
