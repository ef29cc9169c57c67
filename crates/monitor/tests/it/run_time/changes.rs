//! Changing labels under the endpoint rule, delegating, and controlling.

use difc_core::run::quota;
use difc_guest::Right;

use super::puppet::*;
use crate::support::eventually;

const TAGS: &str = "tags.names = ['t']";

#[test]
fn a_label_changes_as_far_as_capabilities_go() {
    let monitor = launch(TAGS, &[("p", "caps = ['t+']")]);
    let p = Actor::of(&monitor, "p");
    p.does(Op::SetLabel(secret("t")));
    p.is_refused(Op::SetLabel(public()), "`p` lacks `t-`");
    p.does(Op::Drop("t+".into()));
    p.is_refused(Op::SetLabel(secret("t").with_integrity("t")), "lacks `t+`");
    p.is_refused(Op::Drop("t+".into()), "does not have `t+`");
    p.is_refused(Op::Drop("t".into()), "write `t+` or `t-`");
    let category = p.makes(Op::CreateCategory { secrecy: false });
    p.is_refused(
        Op::SetLabel(secret("t").with_category(&category)),
        "never change",
    );
    assert_eq!(
        p.does(Op::Standing(None)),
        Seen::Standing(secret("t"), vec![category])
    );
}

#[test]
fn a_refusal_names_what_is_in_the_way() {
    let head = format!("{TAGS}\nregions.board.size = 4096");
    let raise = || Op::SetLabel(secret("t"));
    for (keys, first, why) in [
        ("listen = [8080]", None, "the `listen` of `p` is in the way"),
        (
            "",
            Some(touch("board", Right::ReadWrite, 0)),
            "its mapping of region `board`",
        ),
        (
            "calls = ['q']",
            Some(Op::Call("q".into())),
            "its channel to instance 3",
        ),
    ] {
        let keys = format!("caps = ['t+']\n{keys}");
        let start = || launch(&head, &[("p", &keys), ("q", "")]);
        let monitor = start();
        let p = Actor::of(&monitor, "p");
        if let Some(first) = &first {
            p.does(first.clone());
        }
        p.is_refused(raise(), why);

        // In the other order, it is the mapping or the call that is refused.
        if let Some(first) = first {
            let monitor = start();
            let p = Actor::of(&monitor, "p");
            p.does(touch("board", Right::Read, 0));
            p.does(raise());
            p.is_refused(first, "`p` has the secrecy tag `t`");
        }
    }
}

#[test]
fn a_pipe_is_in_the_way_at_both_its_ends() {
    let head = format!("{TAGS}\ndomains.cat = {{ exec = ['cat'], stdout = 'p', secrecy = ['t'] }}");
    let monitor = launch(&head, &[("p", "secrecy = ['t']\ncaps = ['t-']")]);
    Actor::of(&monitor, "p").is_refused(Op::SetLabel(public()), "the `stdout` of `cat`");
}

#[test]
fn a_privilege_stays_while_something_rests_on_it() {
    let monitor = launch("", &[("p", "")]);
    let p = Actor::of(&monitor, "p");
    let (tag, category) = (
        p.makes(Op::CreateTag),
        p.makes(Op::CreateCategory { secrecy: true }),
    );
    let region = p.makes(Op::CreateRegion(64, secret(&tag).with_category(&category)));
    p.does(touch(&region, Right::Read, 0));
    for privilege in [format!("{tag}-"), category] {
        p.is_refused(Op::Drop(privilege), "its mapping of region");
    }
    p.does(Op::SetLabel(secret(&tag)));
    p.does(Op::Drop(format!("{tag}-")));
}

#[test]
fn capabilities_pass_only_to_delegates_and_along_a_legal_flow() {
    let p = "caps = ['t+']\ndelegates = ['q']";
    let monitor = launch(TAGS, &[("p", p), ("q", ""), ("r", "")]);
    let [p, q, r] = ["p", "q", "r"].map(|name| Actor::of(&monitor, name));
    p.is_refused(
        Op::Pass(r.id, "t+".into()),
        "does not list `r` in `delegates`",
    );
    p.is_refused(Op::Pass(q.id, "t-".into()), "`p` lacks `t-`");
    q.is_refused(Op::SetLabel(secret("t")), "lacks `t+`");
    p.does(Op::Pass(q.id, "t+".into()));

    let other = p.makes(Op::CreateTag) + "+";
    p.does(Op::SetLabel(secret("t")));
    p.is_refused(Op::Pass(q.id, other.clone()), "`p` has the secrecy tag `t`");
    q.does(Op::SetLabel(secret("t")));
    p.does(Op::Pass(q.id, other));
}

#[test]
fn a_controller_relabels_and_ends() {
    let head = format!("{TAGS}\nregions.vault = {{ size = 4096, secrecy = ['t'] }}");
    let monitor = launch(&head, &[("p", "controls = ['q']"), ("q", ""), ("r", "")]);
    let [p, q, r] = ["p", "q", "r"].map(|name| Actor::of(&monitor, name));
    let assign = |label| Op::Assign(q.id, label, vec!["t-".into()]);
    for op in [
        assign(secret("t")),
        Op::Standing(Some(q.id)),
        Op::End(q.id),
        Op::Restore(q.id),
    ] {
        r.is_refused(op, "`r` does not list `q` in `controls`");
    }
    q.is_refused(touch("vault", Right::Read, 0), "has the secrecy tag `t`");
    p.does(assign(secret("t")));
    assert_eq!(
        p.does(Op::Standing(Some(q.id))),
        Seen::Standing(secret("t"), vec!["t-".into()])
    );
    q.does(touch("vault", Right::ReadWrite, 1));
    p.is_refused(
        assign(public()),
        "its mapping of region `vault` is in the way",
    );

    p.does(Op::End(q.id));
    eventually(|| monitor.runtime().instances("q").unwrap().is_empty());
    p.is_refused(Op::End(q.id), "is not running");
}

#[test]
fn a_restore_resets_the_label_and_ends_the_children() {
    for checkpoint in [false, true] {
        let q = format!("caps = ['t+']\nspawns = ['kid']\ncheckpoint = {checkpoint}");
        let monitor = launch(
            TAGS,
            &[("p", "controls = ['q', 'kid']"), ("q", &q), ("kid", "")],
        );
        let [p, q] = ["p", "q"].map(|name| Actor::of(&monitor, name));
        let declared = q.does(Op::Standing(None));
        let kid = q.spawns(&monitor, public(), &[]);
        q.does(Op::CreateTag);
        q.does(Op::SetLabel(secret("t")));
        p.is_refused(Op::Restore(kid.id), "demand");

        p.does(Op::Restore(q.id));
        eventually(|| monitor.runtime().instances("kid").unwrap().is_empty());
        let clean = Actor::of(&monitor, "q");
        assert_ne!(clean.id, q.id);
        assert_eq!(clean.does(Op::Standing(None)), declared);
        let running = monitor.runtime().instances("q").unwrap();
        assert_eq!(Vec::from_iter(running.iter().map(|it| it.id())), [clean.id]);
    }
}

#[test]
fn tags_have_a_quota_that_frees_as_they_fall_out_of_use() {
    let monitor = launch("", &[("p", ""), ("q", "")]);
    let [p, q] = ["p", "q"].map(|name| Actor::of(&monitor, name));
    let tags = Vec::from_iter((0..quota::TAGS).map(|_| p.makes(Op::CreateTag)));
    p.is_refused(Op::CreateCategory { secrecy: true }, "quota of 1024 tags");
    q.does(Op::CreateTag);
    for sign in ['+', '-'] {
        p.does(Op::Drop(format!("{}{sign}", tags[0])));
    }
    p.does(Op::CreateTag);
}

#[test]
fn a_new_label_opens_files_through_the_monitor() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    std::fs::create_dir_all(path("data/secret")).unwrap();
    for name in ["data/open", "data/hidden", "data/secret/a", "outside"] {
        std::fs::write(path(name), 1_u64.to_le_bytes()).unwrap();
    }
    std::os::unix::fs::symlink("../outside", path("data/out")).unwrap();
    std::os::unix::fs::symlink("secret/a", path("data/in")).unwrap();
    nix::unistd::mkfifo(&path("data/fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let keys = "caps = ['t+']\nwrite = [{ path = 'data', on_request = true, except = ['hidden'] }]";
    let head = format!("{TAGS}\nfiles.'data/secret'.secrecy = ['t']");
    let monitor = launch_in(folder.path(), &head, &[("p", keys), ("q", keys), ("r", "")]);
    let [p, q, r] = ["p", "q", "r"].map(|name| Actor::of(&monitor, name));
    let open = |name, write| Op::TouchFile {
        path: path(name),
        write,
        mark: 2,
    };

    assert_eq!(
        p.does(Op::FileLabel(path("data/secret/a"))),
        Seen::Standing(secret("t"), Vec::new())
    );
    p.is_refused(Op::OpenDirectly(path("data/open")), "Permission denied");
    r.is_refused(open("data/open", false), "no `read` grant of `r`");
    for (name, why) in [
        ("data/secret/a", "has the secrecy tag `t`"),
        ("data/in", "has the secrecy tag `t`"),
        ("data/out", "no `read` grant"),
        ("data/../outside", "no `read` grant"),
        ("data/hidden", "no `read` grant"),
        ("data/fifo", "Invalid argument"),
        ("data/missing", "No such file"),
    ] {
        p.is_refused(open(name, false), why);
    }
    assert_eq!(p.does(open("data/open", false)), Seen::Number(1));
    p.does(Op::SetLabel(secret("t")));
    assert_eq!(p.does(open("data/secret/a", true)), Seen::Number(3));
    assert_eq!(p.does(open("data/secret/new", true)), Seen::Number(2));
    p.is_refused(open("data/new", true), "`p` has the secrecy tag `t`");
    assert!(!path("data/new").exists());

    q.does(open("data/open", true));
    q.is_refused(
        Op::SetLabel(secret("t")),
        "a file that it has opened is in the way",
    );
}
