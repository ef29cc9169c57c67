//! `difc graph`.

use difc_policy::{Claim, Picture};
use serde_json::{Value, json};

use super::{Answer, answer, load};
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
    let mut picture = application.analysis().picture();
    let settings = output::settings(&application).map(|it| format!("set {it}"));
    picture.notes = application
        .claims()
        .iter()
        .flat_map(Claim::notes)
        .chain(settings)
        .collect();
    let text = match args.format {
        Format::Svg => picture.to_svg(),
        Format::Dot => picture.to_dot(),
        Format::Mermaid => picture.to_mermaid(),
        Format::Json => {
            let mut document = to_json(&picture);
            application.add_claims(&mut document);
            return answer(output::json(document), true);
        }
    };
    answer(output::print(text.trim_end()), true)
}

fn to_json(picture: &Picture) -> Value {
    let nodes = picture.figures.iter().map(|it| {
        json!({
            "name": it.node.to_string(),
            "levels": it.levels,
            "secrecy": it.secrecy,
            "integrity": it.integrity,
            "powers": it.powers,
        })
    });
    let edges = picture.arrows.iter().map(|it| {
        let via = Value::from_iter(it.via.iter().map(|via| via.as_str()));
        json!({ "from": it.from, "to": it.to, "both_ways": it.both_ways, "secret": it.secret, "via": via })
    });
    json!({ "nodes": Value::from_iter(nodes), "edges": Value::from_iter(edges) })
}
