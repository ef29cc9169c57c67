//! Times both sides of each row in turns, so that other load falls on them alike.

mod chart;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use difc_benches::{ROWS, Row, Subject, latency, processes, scale};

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

/// One side of a row. Times are of one operation, in nanoseconds.
struct Figures {
    time: Spread,
    /// For a call: the CPU time of caller and callee together, and the 99th percentile of its time.
    call: Option<[f64; 2]>,
}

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

fn quartiles(mut samples: Vec<f64>) -> Spread {
    samples.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quartile| samples[samples.len() * quartile / 4])
}

fn measure(row: &Row) -> Result<[Figures; 2]> {
    let mut sides = [(row.ours)()?, (row.baseline)()?];
    let counts = [calibrate(&mut sides[0])?, calibrate(&mut sides[1])?];
    let family = processes::generations()?.concat();
    let (mut times, mut cpu) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for round in 0..ROUNDS {
        for side in [round % 2, 1 - round % 2] {
            let each = |all: Duration| all.as_nanos() as f64 / counts[side] as f64;
            // What the other side does in the background has to be over.
            std::thread::sleep(Duration::from_millis(20));
            let before = processes::cpu_time(&family);
            times[side].push(each(sides[side](counts[side])?));
            cpu[side].push(each(processes::cpu_time(&family).saturating_sub(before)));
        }
    }
    let mut figures = |side: usize| -> Result<Figures> {
        let is_call = row.name.starts_with("call-");
        let p99 = is_call.then(|| latency::p99(|| sides[side](counts[side])));
        let with_cpu = |p99: Duration| [quartiles(cpu[side].clone())[1], p99.as_nanos() as f64];
        Ok(Figures {
            time: quartiles(times[side].clone()),
            call: p99.transpose()?.map(with_cpu),
        })
    };
    Ok([figures(0)?, figures(1)?])
}

fn show([low, median, high]: Spread) -> String {
    format!("{} ±{:.0}%", in_units(median), (high - low) / median * 50.0)
}

fn in_units(nanos: f64) -> String {
    let (value, unit) = match nanos {
        ..1e3 => (nanos, "ns"),
        ..1e6 => (nanos / 1e3, "µs"),
        _ => (nanos / 1e6, "ms"),
    };
    let digits = usize::from(value < 10.0) + usize::from(value < 100.0);
    format!("{value:.digits$} {unit}")
}

fn as_json(row: &Row, [ours, baseline]: &[Figures; 2]) -> serde_json::Value {
    let (time, baseline_time) = (ours.time[1], baseline.time[1]);
    let mut line = serde_json::json!({"name": row.name, "ours_ns": time, "baseline_ns": baseline_time, "ratio": time / baseline_time});
    for (side, figures) in [("ours", ours), ("baseline", baseline)] {
        line[format!("{side}_quartiles_ns")] = figures.time.into();
        if let Some([cpu, p99]) = figures.call {
            line[format!("{side}_cpu_ns")] = cpu.into();
            line[format!("{side}_p99_ns")] = p99.into();
        }
    }
    line
}

fn print_scale(json: bool) -> Result<()> {
    if !json {
        println!(
            "\n| Domains | View | Start-up of each | Private memory of each | CPU of each in an idle second |\n|---|---|---|---|---|"
        );
    }
    for private in [false, true] {
        for domains in [10, 100, scale::most(private)?] {
            let scale::Cost {
                start,
                private_kib,
                cpu,
            } = scale::measure(domains, private)?;
            if json {
                let line = serde_json::json!({"name": "scale", "domains": domains, "private": private,
                    "start_ns": start.as_nanos(), "private_kib": private_kib, "idle_cpu_ns": cpu.as_nanos()});
                println!("{line}");
            } else {
                println!("| {domains} | {private} | {start:.2?} | {private_kib} KiB | {cpu:?} |");
            }
        }
    }
    Ok(())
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

    let (mut ratios, mut calls, mut failures) = (Vec::new(), String::new(), 0);
    if !args.json {
        println!("| Row | difc | Baseline | | Ratio | Goal |\n|---|---|---|---|---|---|");
    }
    for row in ROWS.iter().filter(|row| wanted(row.name)) {
        let measured = measure(row).inspect_err(|error| eprintln!("{}: {error:#}", row.name));
        let Ok(sides @ [ours, baseline]) = &measured else {
            failures += usize::from(row.goal.is_some() || !args.names.is_empty());
            continue;
        };
        let (name, ratio) = (row.name, ours.time[1] / baseline.time[1]);
        if args.json {
            println!("{}", as_json(row, sides));
        } else {
            if let (Some(ours), Some(baseline)) = (ours.call, baseline.call) {
                let cells = [ours[0], baseline[0], ours[1], baseline[1]].map(in_units);
                calls += &format!("| {name} | {} |\n", cells.join(" | "));
            }
            let goal = row
                .goal
                .map(|goal| format!("{goal}{}", if ratio > goal { ", missed" } else { "" }));
            let (ours, baseline, goal) = (
                show(ours.time),
                show(baseline.time),
                goal.unwrap_or_default(),
            );
            println!(
                "| {name} | {ours} | {} | {baseline} | {ratio:.2} | {goal} |",
                row.against
            );
        }
        ratios.extend(row.goal.map(|goal| (row, ratio, goal)));
    }
    if !calls.is_empty() {
        print!(
            "\n| Row | CPU time | Baseline's | 99th percentile | Baseline's |\n|---|---|---|---|---|\n{calls}"
        );
    }
    if wanted("scale") {
        print_scale(args.json)?;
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
