//! Parameters, families of tags, and claims between tenants.

use difc_policy::testing::Simulator;
use difc_policy::{Action, Diff, Params, PathRole, Policy, Question, Resolved, Vars};

use crate::support::*;

const SERVICE: &str = include_str!("../samples/version-1-tenants.toml");

#[track_caller]
fn changed(from: &str, to: &str) -> String {
    assert!(SERVICE.contains(from));
    SERVICE.replace(from, to)
}

/// The service with more keys for `worker`, or with more tables.
fn with(more: &str) -> String {
    format!("{SERVICE}{more}")
}

#[test]
fn a_service_that_keeps_its_tenants_apart_is_sound() {
    assert_eq!(render(&full(SERVICE), &diagnostics(SERVICE)), "");
    let analysis = analyse(SERVICE);
    let trusted = analysis.trusted();
    assert_eq!(trusted[0].to_string(), "`front` declassifies tenant:*");
    assert_eq!(
        routes(&analysis, "file:data/7", "net"),
        ["file:data/* worker front net"]
    );

    let policy = analysis.policy();
    let is_the_folder =
        |it: &difc_policy::NamedPath<'_>| it.path == "data" && it.role == PathRole::Tenants;
    assert!(policy.paths().iter().all(is_the_folder));
    let printed = policy.to_toml().unwrap();
    assert_eq!(Policy::parse(&printed, &Vars::new()).as_ref(), Ok(policy));
}

#[test]
fn what_is_right_for_one_tenant_and_wrong_for_two_is_found() {
    let text = with("read = ['data']");
    let expected = [
        "data can travel from `file:data/A` to `domain:worker[B]`",
        "`worker[A]` may not read `data/B`",
    ];
    assert_eq!(errors(&text), expected);
    assert!(
        diagnostics(&text)[1]
            .help
            .as_ref()
            .unwrap()
            .starts_with("keep it to one tenant")
    );
    assert!(render(&full(&text), &diagnostics(&text)).contains("stand for any two tenants"));

    // A cache that all may write is within the labels, since it may hold every tenant's data.
    let cache = "calls = ['cache']\n[domains.cache]\nRUN\ncaps = ['tenant:*+', 'tenant:*-']\nentries.get = {}";
    let leak = "data can travel from `domain:worker[A]` to `domain:worker[B]`";
    assert_eq!(errors(&with(cache)), [leak]);
    assert_sound(&with(cache).replace("[\"front\"]", "['front', 'cache']"));
    assert_eq!(errors(&changed("except_through = [\"front\"]", "")), [leak]);

    let peers = errors(&with("calls = ['worker']\nentries.sync = {}"));
    assert_eq!(peers, [leak, "`worker[A]` may not call `worker[B]`"]);
}

#[test]
fn what_only_receives_from_all_tenants_joins_none() {
    let backup = "[files.tape]\nsecrecy = ['tenant:*']\n\
                  [domains.backup]\nRUN\nsecrecy = ['tenant:*']\nread = ['data']\nwrite = ['tape']";
    assert_sound(&with(backup));
    let restoring = errors(&with(
        &backup.replace("read = ['data']\nwrite = [", "write = ['data', "),
    ));
    assert_eq!(restoring, ["`backup` may not write to `data`"]);
}

#[test]
fn a_spawn_stays_with_its_tenant_only_under_the_same_parameter() {
    let helper = "spawns = ['helper']\n[domains.helper]\nRUN\nstart = 'on-demand'\n\
                  params = ['P']\nsecrecy = ['tenant:${P}']";
    assert_sound(&with(&helper.replace('P', "user")));
    let other = errors(&with(&helper.replace('P', "other")));
    assert_eq!(other[1], "`worker[A]` may not spawn `helper[B]`");
    let unprivileged = errors(&changed("caps = [\"tenant:*+\", \"tenant:*-\"]", ""));
    assert_eq!(unprivileged, ["`front` may not spawn `worker`"]);
}

#[test]
fn nothing_else_may_have_a_name_that_a_tenant_could_take() {
    let help = "give the tenants a folder";
    let among = "`data/shared` lies among the tenants";
    for stranger in [
        "read = ['data/shared/x']",
        "[files.'data/shared']",
        "[domains.tool]\nexec = ['data/shared/tool']",
    ] {
        assert_one(&with(stranger), among, "\"data/${id}\"", help);
    }
    let nested = with("read = ['data/${user}/${user}', 'data/${user}/all']");
    assert_eq!(errors(&nested), ["`data/*/all` lies among the tenants"]);
    let by_a_link = errors_with(&with("read = ['link']"), |layout| {
        let resolved = Resolved::new("/srv", vec!["/app/data/shared".into()]);
        layout.paths.insert("link".into(), resolved);
    });
    assert_eq!(by_a_link, [among]);
    let beside_the_policy = errors_with(&changed("data/$", "$"), |layout| {
        layout.policy_file = Some("/app/app.toml".into());
    });
    assert_eq!(beside_the_policy, ["`app.toml` lies among the tenants"]);
    let processes = errors(&with("read = ['/proc/${user}']"));
    assert_eq!(processes, ["tenants cannot name what is in `/proc`"]);
}

#[test]
fn misplaced_parameters_and_families_are_refused() {
    let other = |keys: &str| with(&format!("[domains.other]\nRUN\n{keys}"));
    let bound = |keys: &str| other(&format!("start = 'on-demand'\n{keys}"));
    let cases = [
        (with("read = ['logs/${user}.log']"), "whole component"),
        (with("read = ['data/${user}/../x']"), "`..` cannot follow"),
        (
            with("read = ['data/${id}']"),
            "`worker` has no parameter `id`",
        ),
        (with("read = ['data/${usr}']"), "unknown variable `usr`"),
        (
            with("read = ['x/$${user}']"),
            "would be taken for a parameter",
        ),
        (
            with("read = [{ path = 'x/${user}', except = ['y'] }]"),
            "cannot have `except`",
        ),
        (
            with("read = [{ path = 'x/${user}', except = ['/y'] }]"),
            "cannot have `except`",
        ),
        (
            with("stdout = { file = 'logs/${user}' }"),
            "cannot have a parameter",
        ),
        (
            with("connect = ['unix:run/${user}']"),
            "cannot have a parameter",
        ),
        (with("integrity = ['tenant:*']"), "integrity of all tenants"),
        (
            with("integrity = ['tenant:7']"),
            "cannot name the tenant `7`",
        ),
        (
            with("integrity = ['tennant:${user}']"),
            "unknown family `tennant`",
        ),
        (
            with("[vars]\nuser = 'x'"),
            "both a variable and a parameter",
        ),
        (
            with("[files.all]\nsecrecy = ['tenant:${id}']"),
            "no parameter `id` here",
        ),
        (
            with("[net]\nsecrecy = ['tenant:${id}']"),
            "no parameter `id` here",
        ),
        (
            with("[regions.r]\nsize = 1\nsecrecy = ['tenant:*']"),
            "a region cannot",
        ),
        (
            changed("\"work\"", "'bin/${user}'"),
            "have to lie in a `read` grant",
        ),
        (
            changed("between = \"tenant:*\"", "between = 'tenant'"),
            "not a family",
        ),
        (
            changed("between =", "from = 'net'\nbetween ="),
            "either `between`",
        ),
        (other("params = ['a']"), "starts at launch"),
        (
            other("env.WHO = '${user}'"),
            "`other` has no parameter `user`",
        ),
        (other("stdout = 'worker'"), "nothing can pipe into"),
        (bound("params = ['a', 'a']"), "declared twice"),
        (bound("params = ['a-b']"), "cannot name a parameter"),
        (
            bound("params = ['a', 'b', 'c', 'd', 'e']"),
            "too many parameters",
        ),
        (
            bound("params = ['a', 'b']\ncaps = ['tenant:${a}+', 'tenant:${b}-']"),
            "two different tenants",
        ),
        (
            bound("params = ['a']\nsecrecy = ['tenant:*']\ncaps = ['tenant:${a}-']"),
            "two different tenants",
        ),
        (
            with("read = [{ path = 'x/${user}', on_request = true }]"),
            "cannot be `on_request`",
        ),
    ];
    for (text, cause) in cases {
        let errors = errors(&text);
        assert!(
            errors.len() == 1 && errors[0].contains(cause),
            "{cause}: {errors:?}"
        );
    }
    let idle = "tags.families = ['t']\nnever = [{ between = 't:*' }]\ndomains.a = { RUN }";
    assert_eq!(warnings(idle), ["nothing belongs to one tenant of `t:*`"]);
}

#[test]
fn a_value_is_one_plain_name() {
    let analysis = analyse(SERVICE);
    let worker = analysis
        .spec()
        .domains
        .iter()
        .find(|it| it.name.value == "worker")
        .unwrap();
    let inherit = |given: &[(&str, &str)], from: &Params| {
        Params::bind(&worker.params, given.iter().copied(), from)
            .map_err(|error| error.describe("worker"))
    };
    let bind = |given: &[(&str, &str)]| inherit(given, &Params::default());
    for value in ["7", "zoë", "ann+x@example.org", "_a-b", &"x".repeat(128)] {
        let params = bind(&[("user", value)]).unwrap();
        assert_eq!(
            params.apply("a/${user}/${id}"),
            *format!("a/{value}/${{id}}")
        );
    }
    let long = "x".repeat(129);
    for value in [
        "", ".", "..", ".git", "/", "a/b", "../b", "a\0", "-rf", "*", "a b", "a\n", "${user}",
        "a:b", &long,
    ] {
        let message = bind(&[("user", value)]).unwrap_err();
        assert!(
            message.ends_with("cannot be the `user` of `worker`") && message.len() < 99,
            "{message}"
        );
    }
    let refusal = |given| bind(given).unwrap_err();
    assert_eq!(
        refusal(&[]),
        "`worker` needs a value for its parameter `user`"
    );
    assert_eq!(refusal(&[("id", "7")]), "`worker` has no parameter `id`");

    let seven = bind(&[("user", "7")]).unwrap();
    assert_eq!(inherit(&[], &seven).as_ref(), Ok(&seven));
    let message = inherit(&[("user", "8")], &seven).unwrap_err();
    assert_eq!(
        message,
        "the `user` of `worker` is `7` already, and cannot be `8`"
    );
}

#[test]
fn questions_are_answered_for_tenants_too() {
    let analysis = analyse(&changed("write = [\"data/${user}\"]", ""));
    let question = Question::new("worker", Action::Read, "file:data/7/notes").unwrap();
    let answer = analysis.explain(&question).unwrap();
    assert_eq!(answer.summary, "`worker` may not read `data/*/notes`");
    let fix = answer.fix.unwrap();
    assert_eq!(
        (&*fix.edits[0].value, fix.breaks.len()),
        ("\"data/${user}/notes\"", 0)
    );

    let mut claim = analysis.policy().never[0].clone();
    assert!(analysis.flows(&claim, 1).unwrap().is_empty());
    claim.except_through.clear();
    assert_eq!(analysis.flows(&claim, 1).unwrap()[0].len(), 2);
    assert!(
        Simulator::new(&analysis, &claim)
            .unwrap()
            .find_leak(100, 0)
            .is_some()
    );

    let [own, all] = ["${user}", "*"]
        .map(|it| analyse(&with(&format!("caps = ['tenant:{it}+', 'tenant:{it}-']"))));
    assert_eq!(
        Diff::new(&own, &all).rights_gained[0].to_string(),
        "worker[A] may declassify tag:tenant:B"
    );
    assert!(!Diff::new(&all, &own).has_gains());
}
