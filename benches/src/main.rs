//! Times both sides of each row in turns, so that other load falls on them alike.

mod chart;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use difc_benches::{ROWS, Row, Subject, scale};

const ROUNDS: usize = 15;
const TURN: Duration = Duration::from_millis(150);

#[derive(Parser)]
struct Args {
    /// Print one JSON object for each row
    #[arg(long)]
    json: bool,
    /// Also draw the rows that have a goal, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// The rows to run, and `scale` [default: all]
    names: Vec<String>,
}

/// The quartiles of the time of one operation, in nanoseconds.
type Spread = [f64; 3];

/// How many operations fill a turn. Finding out is also the warm-up.
fn calibrate(subject: &mut Subject) -> Result<u64> {
    subject(1)?;
    let mut count = 1;
    loop {
        let start = Instant::now();
        subject(count)?;
        if start.elapsed() >= TURN {
            return Ok(count);
        }
        count *= 2;
    }
}

fn measure(row: &Row) -> Result<[Spread; 2]> {
    let mut sides = [(row.ours)()?, (row.baseline)()?];
    let counts = [calibrate(&mut sides[0])?, calibrate(&mut sides[1])?];
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        for side in [round % 2, 1 - round % 2] {
            // What the other side does in the background has to be over.
            std::thread::sleep(Duration::from_millis(20));
            let elapsed = sides[side](counts[side])?;
            samples[side].push(elapsed.as_nanos() as f64 / counts[side] as f64);
        }
    }
    Ok(samples.map(|mut times| {
        times.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quartile| times[ROUNDS * quartile / 4])
    }))
}

fn show([low, median, high]: Spread) -> String {
    let (unit, name) = match median {
        ..1e3 => (1.0, "ns"),
        ..1e6 => (1e3, "µs"),
        _ => (1e6, "ms"),
    };
    let digits = if median / unit < 10.0 {
        2
    } else {
        usize::from(median / unit < 100.0)
    };
    format!(
        "{:.digits$} {name} ±{:.0}%",
        median / unit,
        (high - low) / median * 50.0
    )
}

fn main() -> Result<()> {
    difc_benches::dispatch();
    let args = Args::parse();
    let known = Vec::from_iter(ROWS.iter().map(|row| row.name).chain(["scale"]));
    for name in &args.names {
        ensure!(
            known.contains(&name.as_str()),
            "there is no row `{name}`; there are {}",
            known.join(", ")
        );
    }
    let wanted = |name: &str| args.names.is_empty() || args.names.iter().any(|it| it == name);

    let (mut ratios, mut failures) = (Vec::new(), 0);
    if !args.json {
        println!("| Row | difc | Baseline | | Ratio | Goal |\n|---|---|---|---|---|---|");
    }
    for row in ROWS.iter().filter(|row| wanted(row.name)) {
        let measured = measure(row).inspect_err(|error| eprintln!("{}: {error:#}", row.name));
        let Ok([ours, baseline]) = measured else {
            failures += usize::from(row.goal.is_some() || !args.names.is_empty());
            continue;
        };
        let (name, ratio) = (row.name, ours[1] / baseline[1]);
        if args.json {
            let line = serde_json::json!({"name": name, "ours_ns": ours[1], "baseline_ns": baseline[1], "ratio": ratio});
            println!("{line}");
        } else {
            let goal = row
                .goal
                .map(|goal| format!("{goal}{}", if ratio > goal { ", missed" } else { "" }));
            let (ours, baseline, goal) = (show(ours), show(baseline), goal.unwrap_or_default());
            println!(
                "| {name} | {ours} | {} | {baseline} | {ratio:.2} | {goal} |",
                row.against
            );
        }
        ratios.extend(row.goal.map(|goal| (row, ratio, goal)));
    }
    if wanted("scale") && !args.json {
        println!(
            "\n| Domains | Start-up of each | Private memory of each | CPU of each in an idle second |\n|---|---|---|---|"
        );
        for domains in [10, 100, 1000] {
            let scale::Cost {
                start,
                private_kib,
                cpu,
            } = scale::measure(domains)?;
            println!("| {domains} | {start:.2?} | {private_kib} KiB | {cpu:?} |");
        }
    }
    if let Some(path) = &args.chart {
        std::fs::write(path, chart::draw(&ratios))?;
    }
    ensure!(
        failures == 0,
        "{failures} of the rows could not be measured"
    );
    Ok(())
}
