//! Grants that are `on_request`, as `explain`, `diff` and the simulator see them.

use difc_policy::testing::Simulator;
use difc_policy::{Analysis, Diff, Explanation, Never, Node, Question};

use crate::support::*;

const READ: &str = "read = [{ path = 'd', on_request = true }]";
const WRITE: &str = "write = [{ path = 'd', on_request = true }]";

fn app(keys: &[&str]) -> Analysis {
    analyse(&format!(
        "tags.names = ['t']\nfiles.'d/secret'.secrecy = ['t']
        [domains.a]\nRUN\nstdout = 'null'\nstderr = 'null'\nstdin = 'null'\n{}",
        keys.join("\n")
    ))
}

fn ask(keys: &[&str], action: &str, file: &str) -> Explanation {
    let question = Question::about_file("a", action.parse().unwrap(), file);
    app(keys).explain(&question.unwrap()).unwrap()
}

#[test]
fn explain_counts_the_label_that_a_domain_could_take() {
    let answer = ask(&[READ, "caps = ['t+']"], "read", "d/secret");
    assert!(answer.allowed);
    assert_eq!(
        Vec::from_iter(answer.reasons.iter().map(|it| &it.text)),
        [
            "the `read` of `a` grants it on request",
            "`a` has to change its label first, and may"
        ]
    );
    assert!(ask(&[WRITE, "caps = ['t+']"], "write", "d/secret").allowed);
    assert!(!ask(&[READ, "caps = ['t+']"], "write", "d/secret").allowed);
    assert!(!ask(&[READ], "read", "d/secret").allowed);
    // The monitor would refuse that change of label.
    assert!(
        !ask(
            &[READ, "caps = ['t+']", "connect = [443]"],
            "read",
            "d/secret"
        )
        .allowed
    );
}

#[test]
fn a_write_grant_on_request_also_opens_what_may_only_be_read() {
    let keys = [WRITE, "secrecy = ['t']"];
    assert!(ask(&keys, "read", "d/open").allowed);
    assert!(!ask(&keys, "write", "d/open").allowed);

    let analysis = app(&keys);
    let [open, secret] = ["d/open", "d/secret"].map(|it| Node::File(it.into()));
    let domain = Node::Domain("a".into());
    let leaks = |from: &Node, to: &Node| {
        let claim = Never::new(from.clone(), to.clone());
        Simulator::new(&analysis, &claim).unwrap().find_leak(50, 0)
    };
    assert!(leaks(&domain, &open).is_none());
    assert!(leaks(&open, &domain).is_some());
    assert!(leaks(&domain, &secret).is_some());
}

#[test]
fn explain_gives_no_tenant_s_file_on_request() {
    for (flag, allowed) in [(false, true), (true, false)] {
        let analysis = analyse(&format!(
            "tags.families = ['tenant']\nfiles.'d/${{id}}'.secrecy = ['tenant:${{id}}']
            domains.w = {{ RUN, start = 'on-demand', params = ['id'] }}
            domains.a = {{ RUN, secrecy = ['tenant:*'], read = [{{ path = 'd', on_request = {flag} }}] }}"
        ));
        let question = Question::about_file("a", "read".parse().unwrap(), "d/ann/notes");
        assert_eq!(
            analysis.explain(&question.unwrap()).unwrap().allowed,
            allowed
        );
    }
}

#[test]
fn diff_tells_a_grant_on_request_from_an_ordinary_one_and_follows_the_labels() {
    let gained = |old: &[&str], new: &[&str]| {
        let rights = Diff::new(&app(old), &app(new)).rights_gained;
        Vec::from_iter(rights.iter().map(ToString::to_string))
    };
    let (plain, secret) = ("read = ['d']", "secrecy = ['t']");
    assert_eq!(
        gained(&[READ, secret], &[plain, secret]),
        ["a may read file:d"]
    );
    assert_eq!(gained(&[plain, secret], &[READ, secret]), NONE);
    assert_eq!(
        gained(&[], &[READ]),
        ["a may read file:d except d/secret on request"]
    );
    assert_eq!(
        gained(&[READ], &[READ, "caps = ['t+']"]),
        ["a may read file:d on request"]
    );
    assert_eq!(gained(&[READ, "caps = ['t+']"], &[READ]), NONE);
    assert_eq!(
        gained(&[READ, secret], &[WRITE, secret]),
        ["a may write file:d/secret on request"]
    );
}
