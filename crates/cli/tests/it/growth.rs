//! The analysis commands grow with their input and their output. Nothing is timed: work is counted in
//! instructions, and memory is held to a limit.

#[path = "../../../../tests/growth.rs"]
mod policies;

use self::policies::{dense, of_every_kind, widened};
use crate::support::Bench;

/// The instructions that `difc ARGS` runs, which must end with `status`.
fn instructions(bench: &Bench, args: &str, status: i32) -> u64 {
    let valgrind = "valgrind --tool=cachegrind --cache-sim=no --cachegrind-out-file=counts --log-file=/dev/null";
    let out = bench.sh(&format!("{valgrind} difc {args} >/dev/null"));
    assert_eq!(out.code, Some(status), "{args}: {out:#?}");
    let counts = bench.read("counts");
    counts
        .rsplit_once("summary:")
        .unwrap()
        .1
        .trim()
        .parse()
        .unwrap()
}

/// Asserts that `command` does as much more work from the second size to the third as from the first to
/// the second, but for sorting. Whatever is quadratic makes the later step much the larger.
#[track_caller]
fn assert_linear(command: &str, status: i32) {
    let bench = Bench::new(None);
    let [first, second, third] = [20, 100, 180].map(|size| {
        let (policy, folders) = of_every_kind(size);
        folders.iter().for_each(|folder| bench.folder(folder));
        bench.file("app.toml", &policy);
        bench.file("wider.toml", widened(&policy));
        instructions(&bench, command, status)
    });
    let percent = 100 * (third - second) / (second - first);
    println!("{command}: {first}, {second}, {third}: {percent}%");
    assert!(percent <= 125, "{first}, {second}, {third}: {percent}%");
}

#[test]
fn check_and_its_page_are_linear() {
    assert_linear("check --format html app.toml", 0);
}

#[test]
fn explain_is_linear() {
    assert_linear("explain app.toml idle read file:tagged", 1);
}

#[test]
fn diff_is_linear() {
    assert_linear("diff app.toml wider.toml", 1);
}

#[test]
fn rights_that_do_not_fit_in_memory_are_printed_all_the_same() {
    let (bench, domains, regions) = (Bench::new(None), 100, 2_000);
    bench.file("app.toml", dense(domains, regions));
    bench.file("none.toml", dense(domains, 0));
    let pairs = domains * regions;
    for (command, counted, expected) in [
        ("check app.toml", "is sound", 1),
        ("check --format html app.toml", "data-arrow=", 2 * domains),
        ("matrix app.toml", "region:", 2 * pairs),
        ("matrix --json app.toml", "\"rw\"", pairs),
        ("graph app.toml", ">r0 and 1999 more<", 1),
        ("graph --format dot app.toml", "label=\"rw\"", pairs),
        ("graph --format mermaid app.toml", "<-->", pairs),
        ("graph --json app.toml", "\"both_ways\": true", pairs),
        ("diff app.toml app.toml", "the same rights", 1),
    ] {
        assert_eq!(
            count_in_little_memory(&bench, command, counted),
            expected,
            "{command}"
        );
    }
    // Each domain and region reaches all the others, and each region the terminal too.
    let regions = 600;
    let nodes = domains + regions;
    bench.file("app.toml", dense(domains, regions));
    let gained = count_in_little_memory(&bench, "diff none.toml app.toml", " -> ");
    assert_eq!(gained, nodes * (nodes - 1) + regions);
}

/// How often `difc ARGS` prints `words`, with less memory than 200,000 rights would take as a list.
fn count_in_little_memory(bench: &Bench, args: &str, words: &str) -> usize {
    let script =
        format!("prlimit --core=0 --data=24000000 difc {args} | grep -oF -e '{words}' | wc -l");
    let out = bench.sh(&script);
    assert_eq!(out.stderr, "", "{args}");
    out.stdout.trim().parse().unwrap()
}

#[test]
fn a_graph_that_is_too_large_to_draw_is_refused() {
    // Each region has holders of its own, and an arrow to each of them, across a long chain.
    let chain =
        (0..300).map(|it| format!("d{it} = {{ exec = ['true'], stdout = 'd{}' }}\n", it + 1));
    let holders =
        |region: usize| Vec::from_iter((0..100).chain([300 - region]).map(|it| format!("d{it}")));
    let regions =
        (0..100).map(|it| format!("r{it} = {{ size = 1, domains = {:?} }}\n", holders(it)));
    let bench = Bench::new(None);
    bench.policy(&format!(
        "[domains]\nd300.exec = ['true']\n{}[regions]\n{}",
        String::from_iter(chain),
        String::from_iter(regions)
    ));
    let words = [
        "the graph is too large to draw, with 10701 arrows",
        "`--format dot`",
    ];
    bench.sh("difc graph app.toml").failed(2, &words);
    bench
        .sh("difc graph --format dot app.toml | grep -c -e '->'")
        .printed("10701\n");
    let page = bench.sh("difc check --format html app.toml").stdout;
    assert!(page.contains("too large to draw") && page.contains("domain:d300"));
}

#[test]
fn diff_needs_no_more_descriptors_than_check() {
    let bench = Bench::new(None);
    let (policy, folders) = of_every_kind(400);
    folders.iter().for_each(|folder| bench.folder(folder));
    bench.file("app.toml", policy);
    // With half as many, not even one policy can be held open.
    bench
        .sh("ulimit -n 1100; difc check app.toml")
        .failed(1, &[]);
    bench
        .sh("ulimit -n 2300; difc check app.toml >/dev/null && difc diff app.toml app.toml")
        .printed("The two policies give the same rights and allow the same flows.\n");
}
