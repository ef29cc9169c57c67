//! Regions that are made at run time, and the authority over a tag's memory.

use difc_core::run::quota;
use difc_guest::Right::{Read, ReadWrite};

use super::puppet::*;
use crate::support::eventually;

#[test]
fn a_region_is_shared_only_along_edges_of_the_graph() {
    let monitor = launch(
        "",
        &[
            ("p", "calls = ['r']\ndelegates = ['q']"),
            ("q", ""),
            ("r", ""),
        ],
    );
    let [p, q, r] = ["p", "q", "r"].map(|name| Actor::of(&monitor, name));
    let region = p.makes(Op::CreateRegion(4096, public()));
    p.does(touch(&region, ReadWrite, 1));
    q.is_refused(touch(&region, ReadWrite, 2), "no edge from `q` to `p`");
    assert_eq!(q.does(touch(&region, Read, 0)), Seen::Number(1));
    // The way through `p` does not count: a `never` may trust that one.
    r.is_refused(touch(&region, ReadWrite, 4), "no edge from `r` to `q`");

    let second = p.makes(Op::CreateRegion(8192, public()));
    r.does(touch(&second, Read, 0));
    r.does(touch(&second, ReadWrite, 4));
    assert_eq!(r.does(Op::Mappings), Seen::Mappings(vec![(8192, true)]));
    q.is_refused(touch(&second, Read, 0), "no edge from `r` to `q`");
}

#[test]
fn a_region_has_its_creators_level_unless_it_names_a_lower_one() {
    let (high, low) = ("level = 'high'\ncalls = ['q']", "level = 'low'");
    let monitor = launch("levels.order = ['low', 'high']", &[("p", high), ("q", low)]);
    let [p, q] = ["p", "q"].map(|name| Actor::of(&monitor, name));
    let create = |label| Op::CreateRegion(64, label);
    q.is_refused(
        touch(&p.makes(create(public())), Read, 0),
        "needs level `high`",
    );
    q.does(touch(
        &p.makes(create(public().with_level("low"))),
        ReadWrite,
        1,
    ));
    q.is_refused(create(public().with_level("high")), "needs level `high`");
}

#[test]
fn the_host_shares_a_region_with_its_child() {
    let monitor = launch("host.spawns = ['kid']", &[("kid", "")]);
    let runtime = monitor.runtime();
    let label = public().with_integrity(runtime.create_tag().unwrap());
    let name = runtime.create_region(100, &label).unwrap();
    let region = monitor.region(&name).unwrap();
    assert_eq!(region.label().unwrap(), label);
    region.buffer().set(0, 7_u64).unwrap();
    let child = runtime.spawn("kid").start().unwrap();
    let kid = Actor::at(&monitor, child.id());
    assert_eq!(kid.does(touch(&name, Read, 0)), Seen::Number(7));
    kid.is_refused(touch(&name, ReadWrite, 1), "has the integrity tag");
}

#[test]
fn a_tags_creator_limits_lends_and_destroys() {
    let p = "calls = ['q', 'r']\ndelegates = ['q', 'r']";
    let monitor = launch("", &[("p", p), ("q", "calls = ['r']"), ("r", "")]);
    let [p, q, r] = ["p", "q", "r"].map(|name| Actor::of(&monitor, name));
    let tag = p.makes(Op::CreateTag);
    let region = p.makes(Op::CreateRegion(4096, secret(&tag)));
    p.does(Op::Limit(tag.clone(), Read));
    p.does(touch(&region, ReadWrite, 1));
    for other in [&q, &r] {
        p.does(Op::Pass(other.id, format!("{tag}+")));
        other.does(Op::SetLabel(secret(&tag)));
        other.is_refused(touch(&region, ReadWrite, 2), "has limited others to `r`");
        other.is_refused(
            Op::DestroyTag(tag.clone()),
            "only its creator and its delegate",
        );
    }

    p.does(Op::Lend(tag.clone(), Some(r.id)));
    r.does(Op::Limit(tag.clone(), Read));
    r.is_refused(
        Op::Lend(tag.clone(), None),
        "only the instance that made the tag",
    );
    p.does(Op::Lend(tag.clone(), None));
    r.is_refused(Op::Limit(tag.clone(), ReadWrite), "only its creator");

    p.does(Op::Lend(tag.clone(), Some(q.id)));
    assert_eq!(q.does(touch(&region, ReadWrite, 2)), Seen::Number(3));
    p.is_refused(Op::Lend(tag.clone(), None), "has mapped region");
    q.does(Op::DestroyTag(tag));
    assert_eq!(p.does(Op::Peek(region.clone())), Seen::Number(0));
    r.is_refused(touch(&region, Read, 0), "it was destroyed");
}

#[test]
fn regions_have_quotas_that_free_with_their_domains_last_mapping() {
    let monitor = launch("", &[("p", "spawns = ['kid']"), ("kid", "")]);
    let p = Actor::of(&monitor, "p");
    let create = |size| Op::CreateRegion(size, public());
    p.is_refused(create(0), "its size is zero");
    p.is_refused(create(usize::MAX), "bytes of regions");
    let regions = Vec::from_iter((0..quota::REGIONS).map(|_| p.makes(create(8))));
    p.is_refused(create(1), "quota of 256 regions");
    p.does(Op::DestroyRegion(regions[0].clone()));
    let (held, kid) = (p.makes(create(8)), p.spawns(&monitor, public(), &[]));
    kid.does(touch(&held, ReadWrite, 1));
    kid.is_refused(
        Op::DestroyRegion(held.clone()),
        "only the instance that made it",
    );
    // Another domain's mapping does not count against the creator, and its own does.
    p.does(Op::DestroyRegion(held));
    let kept = p.makes(create(8));
    p.does(touch(&kept, ReadWrite, 1));
    p.does(Op::DestroyRegion(kept));
    p.is_refused(create(1), "quota");
    p.does(touch(&regions[1], ReadWrite, 1));
    eventually(|| p.tries(create(1)).is_ok());
}
