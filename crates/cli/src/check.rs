//! `difc check`.

use std::process::ExitCode;

use difc_policy::{Analysis, Diagnostic, Diagnostics, Sink, Source, Start, Trust};
use serde_json::{Value, json};

use crate::load::PolicyArgs;
use crate::output::{self, Text};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The exit status is 0 if the policy is sound, 1 if it is not, and 2 for bad usage."
)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// Print JSON, with the errors and warnings in it
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    let loaded = args.policy.load();
    let (analysis, diagnostics, source) = match &loaded {
        Ok(application) => (
            Some(application.analysis()),
            application.diagnostics(),
            application.text(),
        ),
        Err(error) => (None, error.diagnostics(), error.text()),
    };
    let sound = analysis.filter(|_| !diagnostics.has_errors());
    let printed = if args.json {
        output::json(to_json(analysis, diagnostics, source))
    } else {
        if !diagnostics.is_empty() {
            output::report(diagnostics, source);
        }
        sound.is_none_or(|analysis| summary(args, analysis).print())
    };
    ExitCode::from(u8::from(sound.is_none() || !printed))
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

fn summary(args: &Args, analysis: &Analysis) -> Text {
    let policy = analysis.policy();
    let mut counts = vec![output::count(policy.domains.len(), "domain")];
    if !policy.regions.is_empty() {
        counts.push(output::count(policy.regions.len(), "region"));
    }
    if !policy.never.is_empty() {
        counts.push(output::count(policy.never.len(), "`never` claim") + " proved");
    }
    let mut text = Text::default();
    text.line(format_args!(
        "{} is sound: {}.",
        args.policy.path.display(),
        counts.join(", ")
    ));
    let host = policy
        .host
        .iter()
        .map(|_| "the host, which no label binds".to_owned());
    text.section(
        "Trusted:",
        analysis.trusted().iter().map(Trust::to_string).chain(host),
    );
    let lost = discarded(analysis).map(|(domain, streams, reason)| {
        format!("{} of `{domain}`: {reason}", streams.join(" and "))
    });
    text.section("Discarded:", lost);
    text
}

fn to_json(analysis: Option<&Analysis>, diagnostics: &Diagnostics, source: &Source) -> Value {
    let trusted = analysis
        .map(Analysis::trusted)
        .into_iter()
        .flatten()
        .map(|trust| {
            json!({
                "domain": trust.domain,
                "declassifies": output::strings(&trust.declassifies),
                "endorses": output::strings(&trust.endorses),
                "controls": trust.controls,
                "delegates": trust.delegates,
            })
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
    json!({
        "sound": !diagnostics.has_errors(),
        "diagnostics": Value::from_iter(diagnostics.iter().map(diagnostic)),
        "trusted": Value::from_iter(trusted),
        "discarded": Value::from_iter(lost),
    })
}
