//! The flow graph against the kernel. Domains of generated policies copy all that they can read to
//! wherever they can write, and every marker that arrives must have a path in the graph.
//!
//! `DIFC_SEEDS=500` explores further, and `DIFC_SEEDS=17..18` repeats one policy.

mod policies;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::Value;

use self::world::{Arrival, DOMAINS, World};

const SEEDS: u64 = 10;

/// The claims that the arrivals have shown to be false, each with one that shows it. Unless files were
/// `moved`, the last step of a marker needed no other domain, which is the stricter claim in a dense graph.
fn refuted(arrivals: &BTreeSet<Arrival>, moved: bool) -> BTreeMap<String, &Arrival> {
    let mut claims = BTreeMap::new();
    for arrival in arrivals {
        let Arrival {
            origin,
            carrier,
            at,
            ..
        } = arrival;
        let last = carrier.as_ref().unwrap_or(origin);
        let domains = DOMAINS.map(|name| format!("domain:{name}")).into_iter();
        let others = Vec::from_iter(domains.filter(|it| !moved && it != last && it != at));
        let to = policies::claimable(at);
        for (from, gates) in [(origin, Vec::new()), (last, others)] {
            if from != at {
                let claim = format!(
                    "[[never]]\nfrom = '{from}'\nto = '{to}'\nexcept_through = {gates:?}\n"
                );
                claims.insert(claim, arrival);
            }
        }
    }
    claims
}

/// The arrivals for which `check` finds no path, on the files as they were before the run.
fn without_a_path<'a>(
    world: &World,
    policy: &str,
    claims: &BTreeMap<String, &'a Arrival>,
) -> BTreeSet<&'a Arrival> {
    world.reset(&format!(
        "{policy}{}",
        String::from_iter(claims.keys().cloned())
    ));
    let out = world.bench.sh("difc check --json app.toml");
    let checked: Value = serde_json::from_str(&out.stdout).unwrap();
    let judged = checked["claims"]
        .as_array()
        .unwrap()
        .iter()
        .zip(claims.values());
    let standing = Vec::from_iter(judged.filter(|(claim, _)| claim["outcome"] != "broken"));
    // A claim that cannot be judged counts as broken too, but has no path to show.
    let diagnostics = checked["diagnostics"].as_array().unwrap().iter();
    let leaks = diagnostics.filter(|it| {
        it["message"]
            .as_str()
            .unwrap()
            .starts_with("data can travel")
    });
    assert_eq!(
        leaks.count() + standing.len(),
        claims.len(),
        "{:#}",
        checked["diagnostics"]
    );
    standing.into_iter().map(|(_, arrival)| *arrival).collect()
}

fn explore(private: f64) {
    let chosen = std::env::var("DIFC_SEEDS").ok();
    let seeds = chosen.as_deref().map_or(0..SEEDS, |text| {
        let (first, end) = text.split_once("..").unwrap_or(("0", text));
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (world, mut by_channel) = (World::new(), BTreeMap::<_, usize>::new());
    for seed in seeds.clone() {
        let mut rng = Rng::with_seed(seed);
        let mut drawn = std::iter::repeat_with(|| policies::random(&mut rng, &world.host, private));
        let is_sound = |policy: &String| {
            world.reset(policy);
            world.bench.sh("difc check app.toml").code == Some(0)
        };
        let policy = drawn.by_ref().take(100).find(is_sound).unwrap();
        let moves = seed % 3 == 2;
        let arrivals = world.run(moves);
        let missed = without_a_path(&world, &policy, &refuted(&arrivals, moves));
        let missed = String::from_iter(missed.iter().map(|it| format!("{it:?}\n")));
        assert!(
            missed.is_empty(),
            "seed {seed}: the graph has no path for\n{missed}under\n{policy}"
        );
        let is_news = |it: &Arrival| it.origin != it.at && it.carrier.as_ref() != Some(&it.at);
        for arrival in arrivals.into_iter().filter(is_news) {
            *by_channel.entry(arrival.channel).or_default() += 1;
        }
    }
    println!("{by_channel:?}");
    if seeds.start == 0 && seeds.end >= SEEDS {
        let channels = [
            "file",
            "fifo",
            "stream",
            "tcp",
            "unix",
            "moved",
            "left in a file",
            "left on the terminal",
            "left with a server",
        ];
        assert!(
            channels.iter().all(|it| by_channel.contains_key(*it)),
            "{by_channel:?}"
        );
    }
}

#[test]
fn every_marker_that_arrives_has_a_path() {
    explore(0.0);
}

#[test]
fn so_it_has_in_views() {
    explore(1.0);
}

#[test]
fn so_it_has_where_only_some_domains_have_views() {
    explore(0.5);
}

#[test]
fn a_grant_that_the_graph_lacks_is_noticed() {
    let policy = |read: &[String]| {
        let quiet = "stdout = 'null'\nstderr = 'null'\n";
        let first = policies::domain("p", &["'top'".into()], &["'a'".into()]);
        let second = policies::domain("q", read, &[]);
        [
            first,
            second,
            policies::domain("r", &[], &[]),
            policies::domain("s", &[], &[]),
        ]
        .join(quiet)
    };
    let (enforced, proved) = (policy(&["'a/f'".into()]), policy(&[]));
    let world = World::new();
    world.reset(&enforced);
    let arrivals = world.run(false);
    let claims = refuted(&arrivals, false);
    assert_eq!(without_a_path(&world, &enforced, &claims), BTreeSet::new());
    let missed = without_a_path(&world, &proved, &claims);
    assert!(missed.iter().all(|it| it.at == "domain:q"), "{missed:#?}");
    assert!(
        missed.iter().any(|it| it.origin == "file:top"),
        "{missed:#?}"
    );
}
