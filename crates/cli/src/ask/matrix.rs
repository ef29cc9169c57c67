//! `difc matrix`.

use std::collections::BTreeMap;

use difc_policy::{Analysis, DomainView, Permit};
use serde_json::{Map, Value, json};

use super::{Answer, answer, load};
use crate::load::PolicyArgs;
use crate::output::{self, Text};

/// With more domains than this, a table of regions is too wide to read, and the list has it all.
const MAX_COLUMNS: usize = 12;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Answer {
    let application = load(&args.policy.settings, &args.policy.path)?;
    let analysis = application.analysis();
    answer(
        if args.json {
            output::json(to_json(analysis))
        } else {
            to_text(analysis).print()
        },
        true,
    )
}

pub(super) fn permit(permit: &Permit) -> Value {
    json!({ "holder": permit.holder, "action": permit.action, "target": permit.target })
}

fn to_json(analysis: &Analysis) -> Value {
    let by_domain = |value: &dyn Fn(DomainView<'_>) -> Value| {
        Value::from_iter(
            analysis
                .domains()
                .map(|domain| (domain.name(), value(domain))),
        )
    };
    let policy = analysis.policy();
    let regions = policy.regions.iter().map(|it| {
        (
            it.name.as_str(),
            by_domain(&|domain| domain.right(&it.name).as_str().into()),
        )
    });
    let levels = policy.levels.as_ref().map_or(Map::new().into(), |_| {
        by_domain(&|domain| domain.level().into())
    });
    let mut document = json!({ "levels": levels });
    // The macro would copy these, and they can be large.
    document["regions"] = Value::from_iter(regions);
    document["rights"] = Value::from_iter(analysis.permits().iter().map(permit));
    document
}

fn to_text(analysis: &Analysis) -> Text {
    let mut text = Text::default();
    let has_table =
        !analysis.policy().regions.is_empty() && analysis.domains().len() <= MAX_COLUMNS;
    if has_table {
        table(analysis, &mut text);
    }
    let permits = analysis.permits();
    let mut rights: BTreeMap<&str, BTreeMap<&str, Vec<&str>>> = BTreeMap::new();
    for permit in permits
        .iter()
        .filter(|it| !(has_table && it.target.starts_with("region:")))
    {
        rights
            .entry(&permit.holder)
            .or_default()
            .entry(permit.action)
            .or_default()
            .push(&permit.target);
    }
    let domains = analysis
        .domains()
        .map(|domain| (domain.name(), domain.level()));
    for (name, level) in analysis
        .policy()
        .host
        .iter()
        .map(|_| ("host", None))
        .chain(domains)
    {
        let level = level.map(|level| format!("{:<15}{level}", "level"));
        let rights = rights.remove(name).into_iter().flatten();
        let rights = rights.map(|(action, targets)| format!("{action:<15}{}", targets.join(", ")));
        text.section(name, level.into_iter().chain(rights));
    }
    text
}

fn table(analysis: &Analysis, text: &mut Text) {
    let regions = &analysis.policy().regions;
    let first = regions
        .iter()
        .map(|region| region.name.chars().count())
        .fold("region".len(), usize::max);
    let mut row = |title: &str, cell: &dyn Fn(DomainView<'_>) -> String| {
        let cells = analysis
            .domains()
            .map(|it| format!("  {:<1$}", cell(it), it.name().chars().count().max(4)));
        text.line(format!("{title:<first$}{}", String::from_iter(cells)).trim_end());
    };
    row("region", &|domain| domain.name().to_owned());
    for region in regions {
        row(&region.name, &|domain| {
            domain.right(&region.name).to_string()
        });
    }
}
