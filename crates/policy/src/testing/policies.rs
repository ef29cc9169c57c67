//! A strategy for whole policies.

use std::time::Duration;

use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::{
    Address, Auth, Domain, Entry, Exec, FileLabels, Host, Input, Issuer, Labels, Levels, Name,
    Never, Node, Output, OutputFile, PathGrant, Policy, Region, Restart, Selector, Spanned, Start,
    SyscallBase,
};

/// The last starts on demand.
const DOMAINS: &[&str] = &["a", "b", "c", "worker"];
const REGIONS: &[&str] = &["r0", "r1", "r2"];
const PATHS: &[&str] = &[
    "data",
    "data/in",
    "data/in/x",
    "data/out",
    "logs",
    "/usr/bin",
];
const LEVELS: &[&str] = &["low", "left", "right", "high"];
const CATEGORIES: &[&str] = &["cs", "ci"];
const TAGS: &[&str] = &["s", "t"];
const CAPABILITIES: &[&str] = &["s+", "s-", "t+", "t-"];
const ISSUERS: &[&str] = &["acme", "other"];

/// A policy of four domains and three regions that uses every model. All its names are declared, so
/// [`Analysis::new`](crate::Analysis::new) accepts it, but it is often unsound.
pub fn policy() -> impl Strategy<Value = Policy> {
    let domains: Vec<_> = DOMAINS.iter().map(|name| domain(name)).collect();
    let regions: Vec<_> = REGIONS.iter().map(|name| region(name)).collect();
    let files = vec((select(PATHS), labels(0.4)), 0..3);
    let outside = (
        labels(0.05),
        labels(0.05),
        option::weighted(0.2, (calls(), some(&DOMAINS[3..], 0.3))),
    );
    let rest = (
        any::<bool>(),
        some(CAPABILITIES, 0.1),
        option::of(select(&DOMAINS[..3])),
        vec(never(), 0..2),
    );
    (domains, regions, files, outside, rest).prop_map(|(domains, regions, files, outside, rest)| {
        let ((net, terminal, host), (is_chain, global, main, never)) = (outside, rest);
        let mut policy = Policy {
            main: main.map(Name::from),
            net,
            terminal,
            domains,
            regions,
            never,
            ..Policy::default()
        };
        let above = [
            ("high", &LEVELS[1..3]),
            ("left", &LEVELS[..1]),
            ("right", &LEVELS[..1]),
        ];
        policy.levels = Some(match is_chain {
            true => Levels::Order(names(LEVELS)),
            false => Levels::Above(above.map(|(high, lows)| (high.into(), names(lows))).into()),
        });
        (policy.categories.secrecy, policy.categories.integrity) =
            (names(&CATEGORIES[..1]), names(&CATEGORIES[1..]));
        (policy.tags.names, policy.tags.global) = (names(TAGS), global);
        policy.issuers = ISSUERS
            .iter()
            .map(|name| Issuer::new(name, "ed25519:00"))
            .collect();
        policy.host = host.map(|(calls, spawns)| Host {
            calls,
            spawns,
            ..Host::default()
        });
        policy.files = files
            .into_iter()
            .map(|(path, labels)| FileLabels {
                labels,
                ..FileLabels::new(path)
            })
            .collect();
        policy.files.dedup_by(|a, b| a.path == b.path);
        policy
    })
}

fn names(names: &[&str]) -> Vec<Name> {
    names.iter().copied().map(Name::from).collect()
}

/// With probability `often`, some of `all`.
fn some(all: &'static [&'static str], often: f64) -> BoxedStrategy<Vec<Name>> {
    option::weighted(often, subsequence(all, 1..=all.len()))
        .prop_map(|it| names(&it.unwrap_or_default()))
        .boxed()
}

fn one(all: &'static [&'static str], often: f64) -> BoxedStrategy<Option<Name>> {
    option::weighted(often, select(all).prop_map(Name::from)).boxed()
}

fn labels(often: f64) -> BoxedStrategy<Labels> {
    let parts = (
        one(LEVELS, often / 2.0),
        some(CATEGORIES, often / 2.0),
        some(TAGS, often),
        some(&TAGS[1..], often / 2.0),
    );
    parts
        .prop_map(|(level, label, secrecy, integrity)| {
            let mut labels = Labels::default();
            (labels.level, labels.label, labels.secrecy, labels.integrity) =
                (level, label, secrecy, integrity);
            labels
        })
        .boxed()
}

fn calls() -> BoxedStrategy<Vec<Name>> {
    some(&["a", "b.run", "c.run"], 0.25)
}

fn output(own: &'static str) -> BoxedStrategy<Option<Spanned<Output>>> {
    let others: Vec<&str> = DOMAINS
        .iter()
        .copied()
        .filter(|name| *name != own)
        .collect();
    let output = prop_oneof![
        1 => Just(Output::Terminal),
        1 => Just(Output::Null),
        3 => select(others).prop_map(|name| Output::Domain(name.into())),
        1 => (select(PATHS), any::<bool>()).prop_map(|(path, append)| Output::File(OutputFile::new(path, append))),
    ];
    option::weighted(0.35, output.prop_map(Spanned::from)).boxed()
}

fn entry() -> BoxedStrategy<Entry> {
    let auth = select(vec![
        Auth::Host,
        Auth::Pam("login".into()),
        Auth::Program(vec![Spanned::new("ask")]),
    ]);
    let limits = (option::of(1..100_000u64), option::of(1..5_000u64));
    (
        option::weighted(0.2, some(DOMAINS, 0.9)),
        one(LEVELS, 0.2),
        option::weighted(0.3, auth),
        limits,
    )
        .prop_map(|(callers, level, auth, (millis, bytes))| Entry {
            callers,
            level,
            auth: auth.map(Spanned::from),
            deadline: millis.map(|millis| Duration::from_millis(millis).into()),
            max_message: bytes.map(Spanned::from),
            ..Entry::new("run")
        })
        .boxed()
}

/// Text that a printer or a parser could trip over.
fn word() -> impl Strategy<Value = String> {
    let pieces = [
        "$", "{", "}", "${", "x", "HOME", "\"", "'", "\\", "\n", " ", "é", "#", "\u{1b}",
    ];
    vec(select(pieces.to_vec()), 0..5).prop_map(|pieces| pieces.concat())
}

fn domain(name: &'static str) -> BoxedStrategy<Domain> {
    let paths = |often| {
        option::weighted(often, select(PATHS).prop_map(PathGrant::new)).prop_map(Vec::from_iter)
    };
    let ports = |often| {
        option::weighted(often, (1..1024u16).prop_map(|it| Address::Port(it).into()))
            .prop_map(Vec::from_iter)
    };
    let stdin = option::weighted(
        0.1,
        select(vec![Input::Terminal, Input::Null]).prop_map(Spanned::from),
    );
    let grants = (
        paths(0.4),
        paths(0.3),
        ports(0.2),
        ports(0.05),
        stdin,
        output(name),
        output(name),
    );
    let privileges = (
        labels(0.3),
        some(CATEGORIES, 0.2),
        some(CAPABILITIES, 0.3),
        one(ISSUERS, 0.5),
        option::weighted(0.1, some(ISSUERS, 0.9)),
    );
    let peers = (
        entry(),
        calls(),
        some(&DOMAINS[3..], 0.15),
        some(DOMAINS, 0.03),
        some(DOMAINS, 0.08),
    );
    let process = (
        vec(word(), 0..2),
        option::of(word()),
        option::of(select(PATHS)),
        weighted(0.8),
        1..3u32,
        weighted(0.2),
        weighted(0.2),
    );
    (grants, privileges, peers, process)
        .prop_map(
            move |(
                grants,
                privileges,
                peers,
                (arguments, value, cwd, system, instances, restart, filtered),
            )| {
                let mut it = Domain::new(
                    name,
                    Exec::command(std::iter::once(name.to_owned()).chain(arguments)),
                );
                let entry;
                (
                    it.read, it.write, it.connect, it.listen, it.stdin, it.stdout, it.stderr,
                ) = grants;
                (it.labels, it.owns, it.caps, it.issuer, it.trusts) = privileges;
                (entry, it.calls, it.spawns, it.controls, it.delegates) = peers;
                it.entries = vec![entry];
                it.env
                    .extend(value.map(|value| (Spanned::new("KEY"), Spanned::new(value))));
                it.cwd = cwd.map(Spanned::new);
                (it.system, it.instances) = (system.into(), instances.into());
                it.start = if name == DOMAINS[3] {
                    Start::OnDemand
                } else {
                    Start::Launch
                }
                .into();
                it.restart = if restart {
                    Restart::OnFailure
                } else {
                    Restart::Never
                }
                .into();
                if filtered {
                    (it.syscalls.allow, it.syscalls.deny) = (names(&["mlock"]), names(&["fork"]));
                    it.pass_env.push(Spanned::new("USER"));
                    if it.read.is_empty()
                        && it.write.is_empty()
                        && it.connect.is_empty()
                        && it.listen.is_empty()
                    {
                        it.syscalls.base = SyscallBase::Compute.into();
                    }
                }
                it
            },
        )
        .boxed()
}

fn region(name: &'static str) -> BoxedStrategy<Region> {
    let size = prop_oneof![Just(4096), 1..1u64 << 40];
    (
        size,
        labels(0.6),
        option::weighted(0.7, some(DOMAINS, 0.6)),
        option::weighted(0.1, select(PATHS)),
        weighted(0.1),
    )
        .prop_map(move |(size, labels, domains, file, per_instance)| Region {
            labels,
            domains,
            per_instance: (per_instance && file.is_none()).into(),
            file: file.map(Spanned::new),
            ..Region::new(name, size)
        })
        .boxed()
}

fn never() -> BoxedStrategy<Never> {
    let node = prop_oneof![
        select(DOMAINS).prop_map(|name| Node::Domain(name.into())),
        select(REGIONS).prop_map(|name| Node::Region(name.into())),
        select(PATHS).prop_map(|path| Node::File(path.into())),
        select(vec![Node::Net, Node::Terminal]),
    ];
    let node = node.boxed();
    let from = prop_oneof![3 => node.clone().prop_map(Selector::Node), 1 => select(TAGS).prop_map(|it| Selector::Tag(it.into()))];
    let to = prop_oneof![3 => node.clone().prop_map(Selector::Node), 1 => Just(Selector::Outside)];
    (
        vec(from.prop_map(Spanned::from), 1..3),
        vec(to.prop_map(Spanned::from), 1..3),
        vec(node.prop_map(Spanned::from), 0..3),
    )
        .prop_map(|(from, to, except_through)| Never {
            from,
            to,
            except_through,
            ..Never::default()
        })
        .boxed()
}
