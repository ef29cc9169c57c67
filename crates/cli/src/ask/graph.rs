//! `difc graph`.

use difc_monitor::Application;
use difc_policy::{Claim, Outline};
use serde_json::{Value, json};

use super::{Answer, answer, load};
use crate::json::Json;
use crate::load::PolicyArgs;
use crate::output;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A finished picture
    Svg,
    /// For Graphviz
    Dot,
    /// For Markdown that renders Mermaid
    Mermaid,
    /// For scripts
    Json,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// What to print
    #[arg(long, default_value = "svg", default_value_if("json", "true", "json"))]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

pub fn run(args: &Args) -> Answer {
    let application = load(&args.policy.settings, &args.policy.path)?;
    let mut outline = Outline::new(application.analysis());
    let settings = output::settings(&application).map(|it| format!("set {it}"));
    outline.notes = application
        .claims()
        .iter()
        .flat_map(Claim::notes)
        .chain(settings)
        .collect();
    let printed = match args.format {
        Format::Svg => output::print(outline.svg()?.trim_end()),
        Format::Dot => print_pieces(outline.dot()),
        Format::Mermaid => print_pieces(outline.mermaid()),
        Format::Json => print_json(&application, &outline),
    };
    answer(printed, true)
}

fn print_pieces(mut pieces: impl Iterator<Item = String>) -> bool {
    output::stream(|out| pieces.try_for_each(|piece| out.write_all(piece.as_bytes())))
}

fn print_json(application: &Application, outline: &Outline<'_>) -> bool {
    let nodes = outline.figures().iter().map(|it| {
        json!({
            "name": it.node.to_string(),
            "levels": it.levels,
            "secrecy": it.secrecy,
            "integrity": it.integrity,
            "powers": it.powers,
        })
    });
    let edges = outline.arrows().map(|it| {
        let via = Value::from_iter(it.via.iter().map(|via| via.as_str()));
        json!({ "from": it.from, "to": it.to, "both_ways": it.both_ways, "secret": it.secret, "via": via })
    });
    let mut document = json!({});
    application.add_claims(&mut document);
    let lists = [("nodes", Json::array(nodes)), ("edges", Json::array(edges))];
    output::json_with(document, lists)
}
