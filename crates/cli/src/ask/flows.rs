//! `difc flows`.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::str::FromStr;

use difc_monitor::Application;
use difc_policy::{Diagnostic, Never, Node, Selector, Step};
use serde_json::{Value, json};

use super::{Answer, answer, file, load, located};
use crate::load::PolicyArgs;
use crate::output::{self, Text};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// file:PATH, domain:NAME, region:NAME, net, terminal, host, tag:NAME or category:NAME
    from: OsString,
    /// The same, or * for anything outside
    to: OsString,
    /// Leave out the paths through this node
    #[arg(long, value_name = "NODE")]
    except_through: Vec<OsString>,
    /// Show at most this many paths, shortest first
    #[arg(long, value_name = "COUNT", default_value = "10")]
    limit: NonZeroUsize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Answer {
    let application = load(&args.policy.settings, &args.policy.path)?;
    let mut claim = Never::new(
        place::<Selector>(&application, &args.from)?,
        place::<Selector>(&application, &args.to)?,
    );
    for gate in &args.except_through {
        claim
            .except_through
            .push(place::<Node>(&application, gate)?.into());
    }
    let limit = args.limit.get();
    let mut paths = application
        .analysis()
        .flows(&claim, limit.saturating_add(1))?;
    let complete = paths.len() <= limit;
    paths.truncate(limit);
    // "No data can travel" is a claim like any other.
    let answered = application.assess(&claim)?;
    if !answered.warnings.is_empty() {
        output::report(
            &answered.warnings.iter().cloned().collect(),
            application.text(),
        );
    }

    if args.json {
        let paths = paths
            .iter()
            .map(|path| Value::from_iter(path.iter().map(|it| step(&application, it))));
        let mut document = json!({
        "paths": Value::from_iter(paths),
        "complete": complete,
        "assumptions": answered.assumptions,
        });
        application.add_claims(&mut document);
        return answer(output::json(document), true);
    }
    let mut text = Text::default();
    if paths.is_empty() {
        text.line(format_args!(
            "No data can travel from {} to {}.",
            args.from.display(),
            args.to.display()
        ));
        text.items(
            answered
                .assumptions
                .iter()
                .map(|it| format!("assumes {it}")),
        );
    }
    for path in &paths {
        let nodes = path
            .iter()
            .take(1)
            .map(|step| &step.from)
            .chain(path.iter().map(|step| &step.to));
        let steps = (1..)
            .zip(path)
            .map(|(number, it)| located(&application, it.span, format_args!("{number}. {it}")));
        text.section(&output::strings(nodes).join(" -> "), steps);
    }
    if !complete {
        text.line("");
        text.line("There are more paths. Raise --limit to see them.");
    }
    text.claims(&application);
    answer(text.print(), true)
}

fn place<T: From<Node> + FromStr<Err = Diagnostic>>(
    application: &Application,
    word: &OsStr,
) -> Result<T, Diagnostic> {
    file(application, word).map_or_else(
        || word.to_string_lossy().parse(),
        |path| Ok(Node::File(path).into()),
    )
}

fn step(application: &Application, step: &Step) -> Value {
    let mut value = output::place(application.text(), step.span, &step.to_string());
    value["from"] = step.from.to_string().into();
    value["to"] = step.to.to_string().into();
    value["via"] = step.via.as_str().into();
    value
}
