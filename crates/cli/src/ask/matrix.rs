//! `difc matrix`.

use difc_policy::{Analysis, DomainView, Permit, Permits};
use serde_json::{Value, json};

use super::{Answer, answer, load};
use crate::json::Json;
use crate::load::PolicyArgs;
use crate::output::{self, Text};

/// With more domains than this, a table of regions is too wide to read, and the list has it all.
pub const MAX_COLUMNS: usize = 12;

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
            print_json(analysis)
        } else {
            to_text(analysis).print()
        },
        true,
    )
}

pub(super) fn permit(permit: Permit) -> Value {
    json!({ "holder": permit.holder, "action": permit.action, "target": permit.target })
}

fn print_json(analysis: &Analysis) -> bool {
    let policy = analysis.policy();
    let mut regions = Vec::from_iter(policy.regions.iter().map(|it| it.name.as_str()));
    regions.sort_unstable();
    let regions = regions.into_iter().map(|region| {
        let rights = analysis
            .domains()
            .map(|it| (it.name(), it.right(region).as_str()));
        (region, Json::Value(Value::from_iter(rights)))
    });
    let levels = analysis.domains().filter(|_| policy.levels.is_some());
    let levels = Value::from_iter(levels.map(|domain| (domain.name(), domain.level())));
    let permits = Permits::new(analysis);
    let rights = Json::array(permits.iter().map(permit));
    let lists = [("regions", Json::object(regions)), ("rights", rights)];
    output::json_with(json!({ "levels": levels }), lists)
}

fn to_text(analysis: &Analysis) -> Text {
    let mut text = Text::default();
    let has_table =
        !analysis.policy().regions.is_empty() && analysis.domains().len() <= MAX_COLUMNS;
    if has_table {
        table(analysis, &mut text);
    }
    let permits = Permits::new(analysis);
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
        let held = match has_table {
            true => permits.apart_from_regions(name),
            false => permits.of(name),
        };
        let rights = held.chunk_by(|a, b| a.action == b.action).map(|same| {
            let targets = Vec::from_iter(same.iter().map(|it| it.target.as_str()));
            format!("{:<15}{}", same[0].action, targets.join(", "))
        });
        text.section(name, level.into_iter().chain(rights));
        if text.is_cut_off() {
            break;
        }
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
