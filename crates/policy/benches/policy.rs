//! The speed of the rules and of the check, each beside a peer: the set formula on `BTreeSet`, and
//! parsing the same TOML with nothing more.

#![expect(clippy::unwrap_used, reason = "a benchmark")]

use std::collections::BTreeSet;
use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use difc_policy::models::tags::{Label, Principal, Tag};
use difc_policy::{Checked, Layout, Policy, Vars, check};

/// The slowest case: a flow that is allowed, so that every member is looked at.
fn flow(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("flow");
    for members in [1, 8, 64] {
        let tags = || (1..=members).map(|it: u64| Tag(it.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        let principal = Principal::new(Label::new(tags(), []), []);
        let sends = || {
            black_box(&principal)
                .may_send(black_box(&principal))
                .is_allowed()
        };
        assert_eq!(
            allocation_counter::measure(|| assert!(sends())).count_total,
            0
        );
        group.bench_function(BenchmarkId::new("difc", members), |it| it.iter(sends));

        let (secrecy, dual) = (BTreeSet::from_iter(tags()), BTreeSet::new());
        let formula = || (black_box(&secrecy) - &dual).is_subset(&(black_box(&secrecy) | &dual));
        group.bench_function(BenchmarkId::new("formula", members), |it| it.iter(formula));
    }
}

/// A chain of pipes, in which each domain owns a category and has ten regions of its own under it.
/// No region lists its domains, and the claim has to follow the whole chain.
fn sparse(domains: usize) -> String {
    let names = Vec::from_iter((0..domains).map(|it| format!("c{it}")));
    let mut text = format!("version = 1\ncategories.secrecy = {names:?}\n");
    for it in 0..domains {
        let next = if it + 1 < domains {
            format!("d{}", it + 1)
        } else {
            "null".into()
        };
        text += &format!(
            "[domains.d{it}]\nexec = ['true']\nowns = ['c{it}']\nwrite = ['data/{it}']\nstdout = '{next}'\n"
        );
        text.extend(
            (0..10).map(|region| {
                format!("[regions.r{it}-{region}]\nsize = '4KiB'\nlabel = ['c{it}']\n")
            }),
        );
    }
    text + "[[never]]\nfrom = 'region:r0-0'\nto = 'net'\n"
}

/// The same under integrity categories, so that every domain may read every region.
fn dense(domains: usize) -> String {
    sparse(domains).replace("categories.secrecy", "categories.integrity")
}

fn load(text: &str) -> Checked {
    let policy = Policy::parse(text, &Vars::new()).unwrap();
    let layout = Layout::lexical(&policy, "/app");
    check(policy, layout).unwrap()
}

fn whole(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("check");
    group.sample_size(10);
    let example = include_str!("../../../examples/redact/app.toml").to_owned();
    let policies = [
        ("example", example),
        ("sparse-100", sparse(100)),
        ("sparse-1000", sparse(1000)),
        ("dense-100", dense(100)),
        ("dense-1000", dense(1000)),
    ];
    for (name, text) in policies {
        let peak = allocation_counter::measure(|| drop(load(&text))).bytes_max;
        println!("check/{name}: {} KiB of heap at most", peak / 1024);
        group.bench_function(BenchmarkId::new("difc", name), |it| it.iter(|| load(&text)));
        group.bench_function(BenchmarkId::new("toml", name), |it| {
            it.iter(|| toml::de::DeTable::parse(&text).unwrap())
        });
    }
}

criterion_group!(benches, flow, whole);
criterion_main!(benches);
