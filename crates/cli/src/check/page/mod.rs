//! One HTML page with all that a reviewer signs off. It loads nothing, and all but the choosing of
//! paths works without its script.

mod claims;
mod graph;
mod markup;
mod matrix;
mod sheets;

use std::collections::{BTreeMap, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use difc_monitor::Application;
use difc_policy::{Diagnostic, Node, Outline, printable};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use self::markup::{node_link, sentence};
use super::findings::{self, Findings};
use crate::output::count;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
/// Further errors or warnings get one line each, since quoting the policy takes time for each.
const MAX_QUOTED: usize = 100;

/// A part of the page: its anchor, its heading, and what follows that.
struct Section(&'static str, &'static str, Markup);

pub fn render(findings: Findings<'_>) -> String {
    let (errors, warnings): (Vec<_>, Vec<_>) =
        findings.diagnostics.iter().partition(|it| it.is_error());
    let mut sections = Vec::new();
    if !errors.is_empty() {
        sections.push(Section("errors", "Errors", quoted(findings, &errors)));
    }
    let warned = Section("warnings", "Warnings", quoted(findings, &warnings));
    if let Some(application) = findings.application {
        let outline = Outline::new(application.analysis());
        let (picture, claims) = (outline.grouped(), claims::trace(application, &outline));
        sections.extend([
            Section(
                "claims",
                "Claims",
                claims::render(application, &outline, &claims),
            ),
            Section("trusted", "Trusted code", trusted(application, &outline)),
            warned,
            Section(
                "graph",
                "Flow graph",
                graph::render(&outline, &picture, &claims),
            ),
            Section(
                "matrix",
                "Matrix",
                matrix::render(application.analysis(), &outline, &picture),
            ),
        ]);
        sections.extend(remarks(application).map(|it| Section("notes", "Notes", it)));
    } else {
        sections.push(warned);
    }

    // Should escaping ever fail, a name in the policy still cannot run a script or load anything.
    let allowed = format!(
        "default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'unsafe-inline'; script-src 'sha256-{}'",
        BASE64_STANDARD.encode(Sha256::digest(SCRIPT))
    );
    let name = findings.path.to_string_lossy();
    let name = printable(&name);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(allowed);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (name) ": difc check" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    h1 { (name) }
                    (verdict(findings, errors.len(), warnings.len()))
                    (provenance(findings))
                }
                nav {
                    @for Section(id, title, _) in &sections { a href={ "#" (id) } { (title) } }
                }
                main {
                    @for Section(id, title, content) in &sections {
                        section id=(id) { h2 { (title) } (content) }
                    }
                }
                @if findings.application.is_some() {
                    script type="module" { (PreEscaped(SCRIPT)) }
                }
            }
        }
    };
    page.into_string()
}

fn verdict(findings: Findings<'_>, errors: usize, warnings: usize) -> Markup {
    let claims = findings.application.map_or(&[][..], Application::claims);
    let is_in_doubt = claims.iter().any(|it| claims::tone(it) != "good");
    let tone = match (errors, warnings) {
        (0, 0) if !is_in_doubt => "good",
        (0, _) => "doubtful",
        _ => "bad",
    };
    html! {
        p.verdict.(tone) {
            @match findings.application.filter(|_| errors == 0) {
                Some(application) => { b { "Sound: " } (sentence(&findings::counts(application))) "." }
                None => { b { "Not sound: " } (count(errors, "error")) ". difc will not run it." }
            }
            @if warnings > 0 { " " a href="#warnings" { (count(warnings, "warning")) } "." }
        }
    }
}

/// What was checked, and by what.
fn provenance(findings: Findings<'_>) -> Markup {
    html! {
        dl {
            @if let Some(application) = findings.application {
                dt { "Spec hash" }
                dd { code #hash { (application.analysis().spec_hash()) } }
                dt { "Folder" }
                dd { code { (printable(&application.analysis().layout().folder.to_string_lossy())) } }
                @for setting in crate::output::settings(application) {
                    dt { "Set" }
                    dd { code { (printable(&setting)) } }
                }
            }
            dt { "Checked by" }
            dd { "difc " (env!("CARGO_PKG_VERSION")) }
        }
    }
}

fn quoted(findings: Findings<'_>, diagnostics: &[&Diagnostic]) -> Markup {
    let (first, rest) = diagnostics.split_at(diagnostics.len().min(MAX_QUOTED));
    html! {
        @if first.is_empty() { p { "None." } }
        @for found in first {
            pre.(if found.is_error() { "bad" } else { "doubtful" }) { (found.render(findings.source)) }
        }
        @if !rest.is_empty() {
            ul {
                @for found in rest {
                    li { (sentence(&found.message)) (markup::line(findings.source, found.span())) }
                }
            }
        }
    }
}

fn trusted(application: &Application, outline: &Outline<'_>) -> Markup {
    let analysis = application.analysis();
    let powers = analysis
        .trusted()
        .into_iter()
        .map(|it| (it.domain.clone(), it.powers()));
    let powers = HashMap::<_, _>::from_iter(powers);
    let mut claims = BTreeMap::<_, Vec<usize>>::new();
    for (number, claim) in (1..).zip(application.claims()) {
        claim
            .trusted_domains()
            .for_each(|it| claims.entry(it).or_default().push(number));
    }
    let is_trusted = |name| powers.contains_key(name) || claims.contains_key(name);
    let domains = Vec::from_iter(analysis.domains().filter(|it| is_trusted(it.name())));
    let has_host = analysis.policy().host.is_some();
    if domains.is_empty() && !has_host {
        return html! { p { "None. No domain has a privilege, and no claim makes an exception for one." } };
    }
    html! {
        p.lead { "The labels and the claims rely on these programs, so this is the code to review." }
        table {
            thead { tr { th { "Domain" } th { "Trusted because it" } th { "Runs" } } }
            @for domain in domains {
                tr {
                    th { (node_link(outline, &Node::Domain(domain.name().into()), domain.name())) }
                    td {
                        @for power in powers.get(domain.name()).into_iter().flatten() { div { (printable(power)) } }
                        @if let Some(numbers) = claims.get(domain.name()) {
                            div {
                                "may pass on the data of claim" (if numbers.len() > 1 { "s " } else { " " })
                                (markup::joined(", ", numbers.iter().map(|number| html! { a href={ "#claim-" (number) } { (number) } })))
                            }
                        }
                    }
                    td { (sentence(&domain.program())) }
                }
            }
            @if has_host {
                tr {
                    th { (node_link(outline, &Node::Host, "host")) }
                    td { "is bound by no label" }
                    td { "the program that embeds difc, unconfined" }
                }
            }
        }
    }
}

fn remarks(application: &Application) -> Option<Markup> {
    let remarks = findings::remarks(application).into_iter();
    let remarks = Vec::from_iter(remarks.filter(|(_, lines)| !lines.is_empty()));
    (!remarks.is_empty()).then(|| {
        html! {
            @for (title, lines) in remarks {
                h3 { (sentence(title)) }
                ul { @for line in lines { li { (sentence(&line)) } } }
            }
        }
    })
}
