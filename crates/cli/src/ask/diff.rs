//! `difc diff`.

use std::path::PathBuf;

use clap::ValueHint;
use difc_monitor::Application;
use difc_policy::{Diff, Flow};
use serde_json::{Value, json};

use super::matrix::permit;
use super::{Answer, answer, load, reported};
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
    let new = load(&args.settings, &args.new)?;
    // An old version is usually a copy that lies somewhere else, or comes through a pipe.
    let old = Application::new(old, &new.analysis().layout().folder).map_err(reported)?;
    let diff = Diff::new(old.analysis(), new.analysis());
    answer(
        if args.json {
            output::json(to_json(&diff))
        } else {
            to_text(&diff).print()
        },
        !diff.has_gains(),
    )
}

fn to_text(diff: &Diff) -> Text {
    let mut text = Text::default();
    if *diff == Diff::default() {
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
    text.section(
        "Rights gained:",
        diff.rights_gained.iter().map(|it| format!("+ {it}")),
    );
    text.section(
        "Flows gained:",
        diff.flows_gained.iter().map(|it| format!("+ {it}")),
    );
    text.section(
        "Rights lost:",
        diff.rights_lost.iter().map(|it| format!("- {it}")),
    );
    text.section(
        "Flows lost:",
        diff.flows_lost.iter().map(|it| format!("- {it}")),
    );
    text
}

fn to_json(diff: &Diff) -> Value {
    let flow = |flow: &Flow| json!({ "from": flow.from.to_string(), "to": flow.to.to_string() });
    let sides = [
        (&diff.rights_gained, &diff.flows_gained),
        (&diff.rights_lost, &diff.flows_lost),
    ];
    let [gained, lost] = sides.map(|(rights, flows)| {
        json!({ "rights": Value::from_iter(rights.iter().map(permit)), "flows": Value::from_iter(flows.iter().map(flow)) })
    });
    json!({
    "gained": gained,
    "lost": lost,
    "claims_weakened": output::strings(&diff.claims_weakened),
    "trust_changed": diff.trust_changed,
    })
}
