//! `difc explain`.

use std::ffi::OsString;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use difc_monitor::Application;
use difc_policy::{Action, Explanation, Question};
use serde_json::{Value, json};

use super::{Answer, answer, file, load, located};
use crate::load::PolicyArgs;
use crate::output::{self, Text};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "The exit status is 0 if it is allowed, 1 if it is denied, and 2 if there is no answer."
)]
pub struct Args {
    #[command(flatten)]
    policy: PolicyArgs,
    /// The domain that acts, or `host`
    domain: String,
    /// What it does
    #[arg(value_parser = PossibleValuesParser::new(Action::ALL.iter().map(|it| it.as_str())).try_map(|it| it.parse::<Action>()))]
    action: Action,
    /// file:PATH, region:NAME, domain:NAME, net or terminal; DOMAIN.ENTRY to call; a port
    target: OsString,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Answer {
    let application = load(&args.policy.settings, &args.policy.path)?;
    let question = match file(&application, &args.target) {
        Some(path) => application.about_file(&args.domain, args.action, &path)?,
        None => Question::new(&args.domain, args.action, &args.target.to_string_lossy())?,
    };
    let explanation = application.analysis().explain(&question)?;
    let printed = match args.json {
        true => output::json(to_json(&application, &explanation)),
        false => to_text(&application, &explanation).print(),
    };
    answer(printed, explanation.allowed)
}

fn to_text(application: &Application, explanation: &Explanation) -> Text {
    let mut text = Text::default();
    let verdict = if explanation.allowed {
        "allowed"
    } else {
        "denied"
    };
    text.line(format_args!("{verdict}: {}", explanation.summary));
    text.items(
        explanation
            .reasons
            .iter()
            .map(|it| located(application, it.span, &it.text)),
    );
    if let Some(fix) = &explanation.fix {
        text.section("The smallest change that would allow it:", &fix.edits);
        text.section("But the policy would then be refused:", &fix.breaks);
    }
    text
}

fn to_json(application: &Application, explanation: &Explanation) -> Value {
    let reasons = explanation
        .reasons
        .iter()
        .map(|it| output::place(application.text(), it.span, &it.text));
    let fix = explanation.fix.as_ref().map(|fix| {
        let edits = fix
            .edits
            .iter()
            .map(|it| json!({ "verb": it.verb, "key": it.key, "value": it.value }));
        json!({ "edits": Value::from_iter(edits), "breaks": fix.breaks })
    });
    json!({
        "allowed": explanation.allowed,
        "summary": explanation.summary,
        "reasons": Value::from_iter(reasons),
        "fix": fix,
    })
}
