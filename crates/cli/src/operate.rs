//! `difc ps`, `restart`, `signal` and `stop`.

use std::process::ExitCode;

use difc_monitor::control::{self, Order, Row};
use difc_policy::{Diagnostic, Source};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::output::{self, Text};

#[derive(Debug, clap::Args)]
pub struct Ps {
    /// The name given to `difc run --name`; by default all of yours
    run: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
pub struct Target {
    /// The name given to `difc run --name`
    pub run: String,
    /// One of its domains
    pub domain: String,
}

pub fn signal(text: &str) -> Result<i32, &'static str> {
    let name = format!("SIG{}", text.to_uppercase().trim_start_matches("SIG"));
    let signal = text
        .parse::<i32>()
        .map_or_else(|_| name.parse(), Signal::try_from);
    signal
        .map(|signal| signal as i32)
        .map_err(|_| "expected a signal, such as HUP")
}

fn ask(run: &str, order: &Order) -> Option<Vec<Row>> {
    let complain = |error| {
        output::report(
            &Diagnostic::error(format!("run `{run}`: {error}")).into(),
            &Source::none(),
        )
    };
    control::ask(run, order).map_err(complain).ok()
}

pub fn order(run: &str, order: &Order) -> ExitCode {
    ExitCode::from(u8::from(ask(run, order).is_none()))
}

pub fn ps(args: Ps) -> ExitCode {
    let names = args.run.map_or_else(control::runs, |run| [run].into());
    let runs = Vec::from_iter(
        names
            .iter()
            .filter_map(|run| Some((run, ask(run, &Order::List)?))),
    );
    let is_printed = match args.json {
        true => output::json(
            json!({ "runs": Value::from_iter(runs.iter().map(|(run, rows)| json!({ "name": run, "instances": rows }))) }),
        ),
        false => table(&runs).print(),
    };
    ExitCode::from(u8::from(!is_printed || runs.len() < names.len()))
}

fn table(runs: &[(&String, Vec<Row>)]) -> Text {
    let cells = |run: &String, row: &Row| {
        let cells = [
            Some(run.clone()),
            Some(row.domain.clone()),
            Some(row.state.clone()),
            row.pid.map(|pid| pid.to_string()),
            row.uptime_ms.map(|ms| {
                format!(
                    "{}:{:02}:{:02}",
                    ms / 3_600_000,
                    ms / 60_000 % 60,
                    ms / 1000 % 60
                )
            }),
            Some(row.restarts.to_string()),
            row.memory_bytes
                .map(|bytes| format!("{}.{} MiB", bytes >> 20, ((bytes * 10) >> 20) % 10)),
            row.cpu_ms
                .map(|ms| format!("{}.{:02} s", ms / 1000, ms / 10 % 100)),
            row.last_exit.clone(),
        ];
        cells.map(|cell| cell.unwrap_or("-".into()))
    };
    let heading = [
        "RUN",
        "DOMAIN",
        "STATE",
        "PID",
        "UPTIME",
        "RESTARTS",
        "MEMORY",
        "CPU",
        "LAST EXIT",
    ]
    .map(String::from);
    let rows = runs
        .iter()
        .flat_map(|(run, rows)| rows.iter().map(|row| cells(run, row)));
    let lines = Vec::from_iter(std::iter::once(heading).chain(rows));
    let widths: [usize; 9] = std::array::from_fn(|column| {
        lines
            .iter()
            .map(|line| line[column].len())
            .max()
            .unwrap_or(0)
    });
    let mut text = Text::default();
    for line in &lines {
        text.line(
            String::from_iter(
                line.iter()
                    .zip(widths)
                    .map(|(cell, width)| format!("{cell:width$}  ")),
            )
            .trim_end(),
        );
    }
    text
}
