//! What `check` has to say, in whichever format.

use std::collections::BTreeSet;
use std::path::Path;

use difc_monitor::Application;
use difc_policy::{Analysis, Claim, Diagnostics, Sink, Source, Start};

use crate::output;

#[derive(Debug, Clone, Copy)]
pub struct Findings<'a> {
    /// The policy file, as it was named.
    pub path: &'a Path,
    /// `None` if the policy is too broken to analyse.
    pub application: Option<&'a Application>,
    pub diagnostics: &'a Diagnostics,
    pub source: &'a Source,
}

/// "3 domains, 1 `never` claim proved".
pub fn counts(application: &Application) -> String {
    let policy = application.analysis().policy();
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
    counts.join(", ")
}

/// The domains that some claim names in `except_through`.
pub fn passers(application: &Application) -> BTreeSet<&str> {
    application
        .claims()
        .iter()
        .flat_map(Claim::trusted_domains)
        .collect()
}

/// For each domain with a stream that is discarded: its name, which streams, and why.
pub fn discarded(analysis: &Analysis) -> impl Iterator<Item = (&str, Vec<&'static str>, &str)> {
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

/// What else a reader should know, by title.
pub fn remarks(application: &Application) -> [(&'static str, Vec<String>); 3] {
    let analysis = application.analysis();
    let lost = discarded(analysis).map(|(domain, streams, reason)| {
        format!("{} of `{domain}`: {reason}", streams.join(" and "))
    });
    let views = analysis
        .spec()
        .domains
        .iter()
        .filter(|domain| domain.view.is_some());
    let hiding = views.filter(|domain| domain.files().any(|files| !files.tree.holes.is_empty()));
    let limits = hiding.map(|domain| {
        format!("`{}`: only names that exist when an instance starts are protected, and one that is replaced from outside is open for a moment", domain.name.value)
    });
    let lacking = application.lacking_view().map(|warning| warning.message);
    [
        ("Discarded", lost.collect()),
        ("`except` and `read_only` in a view", limits.collect()),
        ("On this machine", Vec::from_iter(lacking)),
    ]
}
