use difc_policy::{Analysis, Diagnostic, Diagnostics, Layout, Policy, Source, Vars};

pub const REDACT: &str = r#"version = 1
main = "report"

[vars]
data = "records"

[tags]
names = ["pii"]

[files."${data}"]
secrecy = ["pii"]

[domains.reader]
exec = ["cat", "${data}/patients.csv"]
read = ["${data}"]
secrecy = ["pii"]
stdout = "redactor"

[domains.redactor]
exec = ["cut", "-d,", "-f3"]
caps = ["pii+", "pii-"]
stdout = "report"

[domains.report]
exec = ["sort"]
connect = [443]

[[never]]
from = "file:${data}"
to = "net"
except_through = ["redactor"]
"#;

/// `text` as a whole policy. It may leave out the version, and write `RUN` for an `exec`.
pub fn full(text: &str) -> String {
    let version = if text.contains("version") {
        ""
    } else {
        "version = 1\n"
    };
    format!("{version}{}", text.replace("RUN", "exec = [\"true\"]"))
}

fn try_analyse(text: &str, adjust: impl FnOnce(&mut Layout)) -> Result<Analysis, Diagnostics> {
    let policy = Policy::parse(&full(text), &Vars::new())?;
    let mut layout = Layout::lexical(&policy, "/app");
    adjust(&mut layout);
    Analysis::new(policy, layout)
}

pub fn analyse_with(text: &str, adjust: impl FnOnce(&mut Layout)) -> Analysis {
    try_analyse(text, adjust).unwrap_or_else(|found| panic!("{}", render(&full(text), &found)))
}

pub fn analyse(text: &str) -> Analysis {
    analyse_with(text, |_| {})
}

pub fn diagnostics_with(text: &str, adjust: impl FnOnce(&mut Layout)) -> Diagnostics {
    try_analyse(text, adjust).map_or_else(|found| found, |analysis| analysis.diagnostics().clone())
}

pub fn diagnostics(text: &str) -> Diagnostics {
    diagnostics_with(text, |_| {})
}

pub fn render(text: &str, found: &Diagnostics) -> String {
    found.render(&Source::new("app.toml", text))
}

pub fn errors_with(text: &str, adjust: impl FnOnce(&mut Layout)) -> Vec<String> {
    let found = diagnostics_with(text, adjust).into_iter();
    found
        .filter(Diagnostic::is_error)
        .map(|error| error.message)
        .collect()
}

pub fn errors(text: &str) -> Vec<String> {
    errors_with(text, |_| {})
}

#[track_caller]
pub fn assert_sound(text: &str) {
    let found = diagnostics(text);
    assert!(!found.has_errors(), "{}", render(&full(text), &found));
}

/// Asserts that `text` has exactly one diagnostic, with this message, underline and start of help.
#[track_caller]
pub fn assert_one(text: &str, message: &str, underlined: &str, help: &str) {
    let (found, text) = (diagnostics(text), full(text));
    let shown = render(&text, &found);
    assert_eq!(found.len(), 1, "{shown}");
    assert_eq!(found[0].message, message, "{shown}");
    assert_eq!(
        found[0].span().range().map_or("", |range| &text[range]),
        underlined,
        "{shown}"
    );
    assert!(
        found[0]
            .help
            .as_deref()
            .unwrap_or_default()
            .starts_with(help),
        "{shown}"
    );
}

/// Property tests are seeded, so that a failure in CI is a failure everywhere. `PROPTEST_RNG_SEED`
/// and `PROPTEST_CASES` explore further.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let config = proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    proptest::test_runner::contextualize_config(config)
}

pub fn analysed(policy: Policy) -> Analysis {
    let layout = Layout::lexical(&policy, "/app");
    Analysis::new(policy, layout).unwrap()
}

pub fn warnings(text: &str) -> Vec<String> {
    diagnostics(text)
        .into_iter()
        .filter(|it| !it.is_error())
        .map(|it| it.message)
        .collect()
}

/// The paths from one place to another, each as its nodes with spaces between.
pub fn routes(analysis: &Analysis, from: &str, to: &str) -> Vec<String> {
    let [from, to] = [from, to].map(|end| end.parse::<difc_policy::Selector>().unwrap());
    let paths = analysis
        .flows(&difc_policy::Never::new(from, to), 100)
        .unwrap();
    let route = |path: &Vec<difc_policy::Step>| {
        path.iter().fold(path[0].from.to_string(), |all, it| {
            format!("{all} {}", it.to)
        })
    };
    paths
        .iter()
        .map(|path| route(path).replace("domain:", ""))
        .collect()
}

pub const NONE: [&str; 0] = [];
