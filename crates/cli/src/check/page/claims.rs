//! Each claim with its outcome, what that rests on, and its paths.

use difc_monitor::Application;
use difc_policy::{Claim, Outline, Reach, Step, printable};
use maud::{Markup, html};

use super::markup::{joined, line, node_link, sentence};

/// `difc flows` lists more.
const MAX_PATHS: usize = 3;
/// With more claims than this, only a broken one starts with its paths unfolded.
const MAX_UNFOLDED: usize = 3;

/// A claim, and where its data goes.
#[derive(Debug)]
pub struct Traced<'a> {
    pub claim: &'a Claim,
    pub reach: Reach,
    /// The shortest paths that break it, or that would if it trusted nothing.
    pub paths: Vec<Vec<Step>>,
    has_more_paths: bool,
}

pub fn trace<'a>(application: &'a Application, outline: &Outline<'_>) -> Vec<Traced<'a>> {
    let trace = |claim: &'a Claim| {
        let mut question = claim.never.clone();
        if !claim.is_broken {
            question.except_through.clear();
        }
        // Whatever keeps a claim from being judged is among the errors.
        let mut paths = application
            .analysis()
            .flows(&question, MAX_PATHS + 1)
            .unwrap_or_default();
        let has_more_paths = paths.len() > MAX_PATHS;
        paths.truncate(MAX_PATHS);
        Traced {
            claim,
            reach: outline.reach(&claim.never),
            paths,
            has_more_paths,
        }
    };
    application.claims().iter().map(trace).collect()
}

/// The class that gives a claim its colour.
pub fn tone(claim: &Claim) -> &'static str {
    match claim.outcome() {
        "proved" | "holds" => "good",
        "broken" => "bad",
        _ => "doubtful",
    }
}

pub fn render(application: &Application, outline: &Outline<'_>, claims: &[Traced<'_>]) -> Markup {
    html! {
        @if claims.is_empty() {
            p { "None. The policy has no " code { "[[never]]" } ", so nothing is proved about where its data ends up, beyond the label rules." }
        }
        @if !claims.is_empty() && application.diagnostics().has_errors() {
            p.lead { "The policy has errors. Mending them may change these outcomes." }
        }
        @for (number, traced) in (1..).zip(claims) {
            @let claim = traced.claim;
            article.claim.(tone(claim)) id={ "claim-" (number) } {
                h3 {
                    span.outcome { (claim.outcome()) } " "
                    a href="#graph" data-choice={ "claim-" (number) } { (number) ". " (printable(&claim.never.to_string())) }
                    (line(application.text(), claim.never.declared.span))
                }
                ul.basis {
                    @for basis in claim.lines().iter().filter(|it| *it != claim.outcome()) { li { (sentence(basis)) } }
                }
                details open[claim.is_broken || claims.len() <= MAX_UNFOLDED] {
                    summary { "Paths" }
                    div.paths { (paths(application, outline, traced)) }
                }
            }
        }
    }
}

fn paths(application: &Application, outline: &Outline<'_>, traced: &Traced<'_>) -> Markup {
    let lead = match (traced.claim.is_broken, traced.paths.is_empty()) {
        (true, true) => "It cannot be judged until the errors are mended.",
        (true, false) => "These paths break it:",
        (false, true) => "The graph has no such path, even through trusted code.",
        (false, false) => "Every such path meets what the claim trusts:",
    };
    html! {
        p { (lead) }
        @for path in &traced.paths {
            @let nodes = path.iter().take(1).map(|it| &it.from).chain(path.iter().map(|it| &it.to));
            div.path {
                p.route { (joined(" → ", nodes.map(|it| node_link(outline, it, &it.to_string())))) }
                ol { @for step in path { li { (sentence(&step.to_string())) (line(application.text(), step.span)) } } }
            }
        }
        @if traced.has_more_paths {
            p.aside { "These are the shortest. " code { "difc flows" } " lists more." }
        }
    }
}
