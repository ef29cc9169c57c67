//! Calls, spawns and control.

use difc_policy::{Admission, Caller};

use crate::support::*;

fn pair(a: &str, b: &str) -> String {
    format!(
        "levels.order = ['low', 'high']\ncategories.secrecy = ['c']\ntags.names = ['t']\n\
         issuers = {{ x = 'ed25519:1', y = 'ed25519:2' }}\n[domains.a]\nRUN\n{a}\n[domains.b]\nRUN\n{b}\n"
    )
}

fn admission(a: &str, b: &str) -> Admission {
    analyse(&pair(a, b)).call(Caller::Domain("a"), "b", "e")
}

fn denied(why: &str) -> Admission {
    Admission::Denied(why.into())
}

#[test]
fn both_sides_have_to_name_and_trust_each_other() {
    assert_eq!(
        admission("calls = ['b.e']", "entries.e = {}"),
        Admission::Allowed
    );
    assert_eq!(
        admission("calls = ['b']", "entries.e.callers = ['a']"),
        Admission::Allowed
    );
    assert_eq!(
        admission("calls = ['b.f']", "entries = { e = {}, f = {} }"),
        denied("`a` does not list it in `calls`")
    );
    assert_eq!(
        admission("calls = ['b']", "entries.e.callers = []"),
        denied("its `callers` does not name `a`")
    );
    assert_eq!(
        admission(
            "calls = ['b']\nissuer = 'x'",
            "entries.e = {}\ntrusts = ['x']"
        ),
        Admission::Allowed
    );
    assert_eq!(
        admission(
            "calls = ['b']\nissuer = 'y'",
            "entries.e = {}\ntrusts = ['x']"
        ),
        denied("`b` does not trust the issuer of `a`")
    );
    assert_eq!(
        admission("calls = ['b']\ntrusts = ['x']", "entries.e = {}"),
        denied("`a` does not trust the issuer of `b`")
    );
    assert_eq!(
        admission("calls = ['b']", "entries.e = {}\nsecrecy = ['t']"),
        denied("`b` has the secrecy tag `t`, and `a` does not")
    );
}

#[test]
fn a_call_upwards_needs_auth() {
    let call = |entry: &str| {
        admission(
            "calls = ['b']",
            &format!("level = 'high'\nentries.e = {{ {entry} }}"),
        )
    };
    assert_eq!(
        call(""),
        denied("entering `b` needs level `high`, and `a` has level `low`")
    );
    assert_eq!(call("auth = 'host'"), Admission::Authenticate);
    assert_eq!(call("level = 'low', auth = 'host'"), Admission::Allowed);
}

#[test]
fn a_call_that_can_never_succeed_is_reported_and_is_no_edge() {
    let too_low = pair(
        "calls = ['b.e']",
        "level = 'high'\nentries = { e = {}, f.level = 'low' }",
    );
    assert_one(
        &too_low,
        "calls from `a` to `b.e` will be refused",
        "'b.e'",
        "give the entry an `auth`",
    );
    assert_sound(&too_low);
    assert_eq!(routes(&analyse(&too_low), "a", "b"), NONE);
    let whole = too_low.replace("b.e", "b");
    assert_eq!(
        (
            diagnostics(&whole).len(),
            routes(&analyse(&whole), "b", "a")
        ),
        (0, vec!["b a".into()])
    );
    assert_eq!(
        errors(&pair("calls = ['b']", "entries.e.callers = []")),
        ["`a` may not call any entry of `b`"]
    );
}

#[test]
fn the_host_is_bound_by_listings_only() {
    let text = pair(
        "entries.e = {}",
        "level = 'high'\nsecrecy = ['t']\ntrusts = []\nentries = { e = {}, f.callers = ['a'] }\n[host]\ncalls = ['b']",
    );
    let analysis = analyse(&text);
    assert_eq!(analysis.call(Caller::Host, "b", "e"), Admission::Allowed);
    assert_eq!(
        analysis.call(Caller::Host, "b", "f"),
        denied("its `callers` does not name the host")
    );
    assert_eq!(
        analysis.call(Caller::Host, "a", "e"),
        denied("the host does not list it in `calls`")
    );
    assert_eq!(
        analysis.call(Caller::Host, "b", "g"),
        denied("there is no entry `b.g`")
    );
    assert_eq!(
        analysis.call(Caller::Domain("z"), "b", "e"),
        denied("there is no domain `z`")
    );
}

#[test]
fn a_level_is_inferred_from_the_callers() {
    let text = "levels.above = { admin = ['manager', 'auditor'] }\n[domains]\n\
                root = { RUN, level = 'admin', calls = ['lib', 'shared'] }\n\
                boss = { RUN, level = 'manager', calls = ['lib', 'shared'] }\n\
                audit = { RUN, level = 'auditor', calls = ['shared'] }\n\
                lib = { RUN, entries.e = {} }\nshared = { RUN, entries.e = {} }";
    let analysis = analyse(text);
    let levels: Vec<_> = analysis.domains().map(|it| it.level()).collect();
    assert_eq!(
        levels,
        [
            Some("admin"),
            Some("manager"),
            Some("auditor"),
            Some("manager"),
            None
        ]
    );
    let unbounded = text.replace(
        "admin = ['manager', 'auditor']",
        "admin = ['manager', 'auditor'], manager = ['x', 'y'], auditor = ['x', 'y']",
    );
    assert_one(
        &unbounded,
        "cannot infer a level for `shared`",
        "shared",
        "give it a `level`",
    );
}

#[test]
fn a_child_gets_nothing_that_its_parent_lacks() {
    let spawning = |parent: &str, child: &str| {
        errors(&pair(
            &format!("spawns = ['b']\n{parent}"),
            &format!("start = 'on-demand'\n{child}"),
        ))
    };
    for key in [
        "level = 'high'",
        "owns = ['c']",
        "caps = ['t+']",
        "secrecy = ['t']",
    ] {
        assert_eq!(spawning("", key), ["`a` may not spawn `b`"], "{key}");
        assert_eq!(spawning(key, key), NONE, "{key}");
    }
    assert_eq!(spawning("label = ['c']", ""), ["`a` may not spawn `b`"]);
    assert_eq!(spawning("secrecy = ['t']", ""), ["`a` may not spawn `b`"]);
}

#[test]
fn a_controller_is_above_tags_but_not_above_categories() {
    assert_sound(&pair("controls = ['b']", "secrecy = ['t']"));
    assert_eq!(
        errors(&pair("controls = ['b']", "label = ['c']")),
        ["`a` may not control `b`"]
    );
}
