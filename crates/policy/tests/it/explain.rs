//! Verdicts, their reasons and their fixes.

use difc_policy::{Explanation, Question};

use crate::support::*;

fn ask(text: &str, question: &str) -> Explanation {
    let words: Vec<&str> = question.split(' ').collect();
    analyse(text)
        .explain(&Question::new(words[0], words[1].parse().unwrap(), words[2]).unwrap())
        .unwrap()
}

fn reasons(text: &str, question: &str) -> Vec<String> {
    ask(text, question)
        .reasons
        .into_iter()
        .map(|it| it.text)
        .collect()
}

fn edits(text: &str, question: &str) -> Vec<String> {
    ask(text, question)
        .fix
        .unwrap()
        .edits
        .iter()
        .map(ToString::to_string)
        .collect()
}

#[test]
fn what_is_allowed_names_its_grant_and_its_privilege() {
    let answer = ask(REDACT, "reader read file:records/a.csv");
    assert_eq!(
        (answer.allowed, &*answer.summary, answer.fix),
        (true, "`reader` may read `records/a.csv`", None)
    );
    assert_eq!(
        &REDACT[answer.reasons[0].span.range().unwrap()],
        "\"${data}\""
    );
    let waived = "`reader` has the secrecy tag `pii`, and `redactor` does not, but `redactor` has the privilege to disregard it";
    assert_eq!(
        reasons(REDACT, "redactor read reader"),
        ["the `stdout` of `reader` grants it", waived]
    );
    for question in [
        "report connect 443",
        "report connect net:example.org:443",
        "report write net",
        "report write terminal",
        "reader read file:/usr/lib/x",
        "reader write file:/dev/null",
    ] {
        assert!(ask(REDACT, question).allowed, "{question}");
    }
    for question in [
        "report connect 80",
        "report listen net",
        "report read terminal",
        "reader write file:records",
        "reader read file:.",
        "redactor write terminal",
    ] {
        assert!(!ask(REDACT, question).allowed, "{question}");
    }
}

#[test]
fn a_denial_names_all_that_is_in_the_way_and_what_the_fix_would_break() {
    let question = "report read file:records";
    assert_eq!(
        reasons(REDACT, question),
        [
            "no grant lets `report` read `records`",
            "`records` has the secrecy tag `pii`, and `report` does not"
        ]
    );
    assert_eq!(
        ask(REDACT, question).fix.unwrap().breaks,
        ["data can travel from `file:records` to `net`"]
    );
}

#[test]
fn a_fix_prefers_a_label_to_a_privilege() {
    let text = "tags.names = ['t']\nfiles.x.secrecy = ['t']\n[domains.a]\nRUN\n";
    assert_eq!(
        edits(text, "a read file:x"),
        [
            "add \"x\" to domains.a.read",
            "add \"t\" to domains.a.secrecy"
        ]
    );
    assert_eq!(
        edits(&format!("{text}connect = [1]"), "a read file:x")[1],
        "add \"t+\", \"t-\" to domains.a.caps"
    );
    let secret = format!("{text}secrecy = ['t']");
    assert_eq!(
        edits(&secret, "a write file:o.log")[1],
        "add \"t\" to files.\"o.log\".secrecy"
    );
    assert_eq!(
        edits(&secret, "a listen 80"),
        [
            "add 80 to domains.a.listen",
            "remove \"t\" from domains.a.secrecy"
        ]
    );
}

#[test]
fn a_fix_covers_listings_trust_and_level_and_goes_no_higher_than_needed() {
    let text = "levels.order = ['low', 'mid', 'high']\nissuers.x = 'ed25519:1'\n[domains]\na = { RUN, level = 'low', issuer = 'x' }\n\
                b = { RUN, level = 'mid', trusts = [], entries.e.callers = [] }\nc = { RUN }";
    let expected = [
        "add \"b.e\" to domains.a.calls",
        "set domains.a.level = \"mid\"",
        "add \"a\" to domains.b.entries.e.callers",
        "add \"x\" to domains.b.trusts",
    ];
    assert_eq!(edits(text, "a call b.e"), expected);
    assert_eq!(
        ask(text, "c call b.e").fix,
        None,
        "nobody can trust a domain with no issuer"
    );
    assert_eq!(
        edits(text, "a spawn c"),
        [
            "set domains.c.start = \"on-demand\"",
            "add \"c\" to domains.a.spawns"
        ]
    );
}

#[test]
fn a_question_about_the_unknown_is_an_error() {
    let question = Question::new("reeder", "read".parse().unwrap(), "net").unwrap();
    assert_eq!(
        analyse(REDACT).explain(&question).unwrap_err()[0]
            .help
            .as_deref(),
        Some("did you mean `reader`?")
    );
    let error = Question::new("a", "call".parse().unwrap(), "b").unwrap_err();
    assert_eq!(
        error.help.as_deref(),
        Some("the target of `call` is `domain.entry`")
    );
}
