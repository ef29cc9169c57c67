//! The label rules, applied to each kind of grant.

use difc_policy::{Feed, Resolved, Sink};

use crate::support::*;

const PII: &str = "tags.names = ['pii']\nfiles.'data/secret'.secrecy = ['pii']\n";

#[test]
fn the_redactor_is_sound_and_only_the_report_reaches_the_terminal() {
    let analysis = analyse(REDACT);
    assert_eq!(analysis.diagnostics().len(), 0);
    let streams = |name| analysis.domain(name).unwrap().streams();
    assert_eq!(streams("reader").stdin, Feed::Null);
    assert_eq!(streams("reader").stdout, Sink::Pipe("redactor".into()));
    assert_eq!(streams("redactor").stdin, Feed::Pipe(vec!["reader".into()]));
    let why = "`redactor` may hold data with the secrecy tag `pii`, which the terminal lacks";
    assert_eq!(streams("redactor").stderr, Sink::Discarded(why.into()));
    assert_eq!(streams("report").stdout, Sink::Terminal);
}

#[test]
fn a_redactor_without_capabilities_is_refused() {
    assert_one(
        &REDACT.replace("caps = [\"pii+\", \"pii-\"]", ""),
        "`reader` may not pipe into `redactor`",
        "\"redactor\"",
        "give `redactor` `secrecy = [\"pii\"]`, or trust one of them to declassify",
    );
}

#[test]
fn a_bypass_is_shown_step_by_step() {
    let text = REDACT.replace("stdout = \"redactor\"", "stdout = \"report\"");
    let errors: difc_policy::Diagnostics = diagnostics(&text)
        .into_iter()
        .filter(|it| it.is_error())
        .collect();
    let shown = render(&text, &errors);
    assert_eq!(
        shown,
        include_str!("../expected/bypass.txt").trim_end(),
        "\n{shown}\n"
    );
}

#[test]
fn a_grant_is_held_against_labels_above_and_beneath_it() {
    let reading = |path| errors(&format!("{PII}domains.a = {{ RUN, read = ['{path}'] }}"));
    assert_eq!(reading("data"), ["`a` may not read `data/secret`"]);
    assert_eq!(
        reading("data/secret/x"),
        ["`a` may not read `data/secret/x`"]
    );
    assert_eq!(
        reading("data/public/../secret"),
        ["`a` may not read `data/secret`"]
    );
    assert_eq!(reading("data/secret2"), [""; 0]);
}

#[test]
fn a_grant_is_followed_through_a_symbolic_link() {
    let text = format!("{PII}domains.a = {{ RUN, read = ['alias'] }}");
    assert_sound(&text);
    let errors = errors_with(&text, |layout| {
        layout.paths.insert(
            "alias".into(),
            Resolved::new("/app/data", vec!["/app/alias".into()]),
        );
    });
    assert_eq!(errors, ["`a` may not read `data/secret`"]);
}

#[test]
fn a_file_has_the_labels_of_the_folders_above_it() {
    let policy = |secrecy| {
        format!(
            "tags.names = ['a', 'b']\nfiles.x.secrecy = ['a']\nfiles.'x/y'.secrecy = ['b']\n\
             domains.d = {{ RUN, write = ['x/y'], secrecy = {secrecy} }}"
        )
    };
    assert_sound(&policy("['a', 'b']"));
    assert_eq!(errors(&policy("['b']")), ["`d` may not write to `x/y`"]);
    assert_eq!(errors(&policy("['a']")), ["`d` may not write to `x/y`"]);
}
