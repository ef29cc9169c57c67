//! Who is trusted, and who is trusted for nothing.

use crate::support::*;

fn app(a: &str) -> String {
    format!(
        "categories = {{ secrecy = ['c'], integrity = ['i'] }}\ntags.names = ['s', 'v']\n\
         files = {{ secret = {{ secrecy = ['s'], label = ['c'] }}, good.integrity = ['v'] }}\n\
         [domains.b]\nRUN\nstart = 'on-demand'\n[domains.a]\nRUN\n{a}"
    )
}

#[test]
fn the_trusted_are_those_who_can_cross_a_label() {
    let trusted = |a| Vec::from_iter(analyse(&app(a)).trusted().iter().map(ToString::to_string));
    assert_eq!(
        trusted("owns = ['c', 'i']\ncaps = ['s+', 's-', 'v+']"),
        ["`a` declassifies c, s; endorses i, v"]
    );
    assert_eq!(
        trusted("secrecy = ['s']\ncaps = ['s-']"),
        ["`a` declassifies s"]
    );
    assert_eq!(trusted("caps = ['s+', 'v-']"), NONE);
    assert_eq!(trusted("caps = ['s-']"), NONE);
    assert_eq!(
        trusted("caps = ['s-']\ndelegates = ['b']"),
        ["`a` declassifies s; delegates to b"]
    );
    assert_eq!(
        trusted("controls = ['b']"),
        [
            "`b` declassifies s; endorses v",
            "`a` declassifies s; endorses v; controls b"
        ]
    );
}

#[test]
fn what_a_parent_may_give_makes_its_child_trusted() {
    let trusted = |a| Vec::from_iter(analyse(&app(a)).trusted().iter().map(ToString::to_string));
    assert_eq!(trusted("caps = ['s+']\nspawns = ['b']"), NONE);
    assert_eq!(
        trusted("owns = ['c']\ncaps = ['s+', 's-']\nspawns = ['b']"),
        ["`b` declassifies c, s", "`a` declassifies c, s"]
    );
    // Neither giver can declassify alone, and the two halves meet in a third domain.
    let halves = "caps = ['s-']\nspawns = ['child']\n\
        [domains.child]\nRUN\nstart = 'on-demand'\ndelegates = ['heir']\n\
        [domains.heir]\nRUN\ncaps = ['s+']";
    assert_eq!(
        trusted(halves),
        [
            "`a` declassifies s",
            "`child` declassifies s; delegates to heir",
            "`heir` declassifies s"
        ]
    );
}

#[test]
fn a_privilege_that_nothing_uses_is_a_warning() {
    let idle = "`a` has privileges that nothing uses: `i`, `v+`";
    assert_one(
        &app("read = ['secret']\nowns = ['c', 'i']\ncaps = ['s+', 's-', 'v+']"),
        idle,
        "'i'",
        "remove them",
    );
    let global = app("").replace("tags.names", "tags.global = ['s+']\ntags.names");
    assert_eq!(
        warnings(&global),
        ["every domain has privileges that nothing uses: `s+`"]
    );
}

#[test]
fn regions_spawns_and_delegation_use_privileges() {
    assert_eq!(
        warnings(&app(
            "caps = ['s+']\n[regions.r]\nsize = 1\nsecrecy = ['s']"
        )),
        NONE
    );
    assert_eq!(warnings(&app("caps = ['s+']\ndelegates = ['b']")), NONE);
    assert_eq!(warnings(&app("owns = ['c']\nspawns = ['b']")), NONE);
    let parent = app("caps = ['s+', 's-']\nspawns = ['b']");
    assert_eq!(warnings(&parent).len(), 1);
    assert_eq!(
        warnings(&parent.replace("start =", "secrecy = ['s']\nstart =")),
        NONE
    );
}
