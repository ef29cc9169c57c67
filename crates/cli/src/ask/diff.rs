//! `difc diff`.

use std::path::PathBuf;

use clap::ValueHint;
use difc_monitor::Application;
use difc_policy::{Comparison, Flow, Side};
use serde_json::json;

use super::matrix::permit;
use super::{Answer, answer, load, reported};
use crate::json::Json;
use crate::load::Settings;
use crate::output::{self, Text};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The exit status is 1 if anything is gained, a claim is weakened or trusted code changes, else 0; and 2 if there is no answer."
)]
pub struct Args {
    /// The policy as it was. Its paths are taken from the folder of the new one
    #[arg(value_hint = ValueHint::FilePath)]
    old: PathBuf,
    /// The policy as it is to be
    #[arg(value_hint = ValueHint::FilePath)]
    new: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Answer {
    let old = args
        .settings
        .load(&args.old)
        .map_err(reported)?
        .analysis()
        .policy()
        .clone();
    // An application holds its paths open, and those of two may be more than the limit allows.
    let new = load(&args.settings, &args.new)?.analysis().clone();
    // An old version is usually a copy that lies somewhere else, or comes through a pipe.
    let old = Application::new(old, &new.layout().folder).map_err(reported)?;
    let diff = Comparison::new(old.analysis(), &new);
    answer(
        if args.json {
            print_json(&diff)
        } else {
            to_text(&diff).print()
        },
        !diff.has_gains(),
    )
}

fn to_text(diff: &Comparison<'_>) -> Text {
    let mut text = Text::default();
    if !diff.has_gains() && !diff.has_more(Side::Old) {
        text.line("The two policies give the same rights and allow the same flows.");
    }
    text.section(
        "Claims removed or weakened:",
        diff.claims_weakened.iter().map(|it| format!("! {it}")),
    );
    text.section(
        "Trusted code changed:",
        diff.trust_changed.iter().map(|it| format!("! {it}")),
    );
    for (side, change, sign) in [(Side::New, "gained", '+'), (Side::Old, "lost", '-')] {
        let rights = diff.rights(side).map(|it| format!("{sign} {it}"));
        text.section(&format!("Rights {change}:"), rights);
        let flows = diff.flows(side).map(|it| format!("{sign} {it}"));
        text.section(&format!("Flows {change}:"), flows);
    }
    text
}

fn print_json(diff: &Comparison<'_>) -> bool {
    let flow = |flow: Flow| json!({ "from": flow.from.to_string(), "to": flow.to.to_string() });
    let only_in = |side| {
        Json::object([
            ("flows", Json::array(diff.flows(side).map(flow))),
            ("rights", Json::array(diff.rights(side).map(permit))),
        ])
    };
    let document = json!({
        "claims_weakened": output::strings(&diff.claims_weakened),
        "trust_changed": diff.trust_changed,
    });
    let sides = [("gained", only_in(Side::New)), ("lost", only_in(Side::Old))];
    output::json_with(document, sides)
}
