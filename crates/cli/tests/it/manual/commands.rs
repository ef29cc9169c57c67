//! The manual's `sh` blocks. Each is run, or is listed with the reason why not.

use super::{Stopping, code, top};
use crate::support::{Bench, as_ordinary_user};

/// By how they start.
const RUN_ELSEWHERE: [(&str, &str); 8] = [
    ("cargo install", "scripts/check-packages runs it"),
    ("cargo new", "scripts/check-packages runs it"),
    ("scripts/package", "scripts/check-packages runs it"),
    (
        "crates/c/install",
        "it makes a release build, so the tests of C give it their own",
    ),
    ("set -e", "the tests of review run it, on several changes"),
    ("scripts/prove", ".ci/run runs it"),
    ("benches/compare", "it takes minutes"),
    ("cargo mutants", "it takes hours"),
];

const POLICY: &str = "version = 1
[domains.web]
exec = ['sh', '-c', 'trap : HUP; while :; do sleep 0.1; done']
[domains.validator]
exec = ['bin/validator']
";

/// A project with all that the blocks take for granted. The agents only say that they ran.
const PROJECT: &str = r#"
mkdir bin && install /bin/true bin/validator
for agent in claude codex gemini aider; do printf '#!/bin/sh\necho ran with "$(env | grep _API_KEY)"\n' >../bin/$agent; done
printf '#!/bin/sh\necho new >>names.txt\n' >refactor
chmod +x refactor ../bin/claude ../bin/codex ../bin/gemini ../bin/aider
echo 'int puts(const char *); int main(void) { puts("judged"); }' >main.c
printf 'b\na\n' | tee names.txt >input
git -c init.defaultBranch=main init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a
"#;

const SECRETS: &str = "export ANTHROPIC_API_KEY=a OPENAI_API_KEY=b GEMINI_API_KEY=c FORGE_TOKEN=d";

const START_SHOP: &str = "difc run --name shop app.toml >/dev/null 2>&1 &
    until difc ps shop 2>&1 | grep -q 'web.*running'; do sleep 0.1; done";
const NAME_A_REPORT: &str = "echo \"report = 'validator.report'\" >>app.toml";

/// Words in a block, what has to come before it, what comes after it, and what all of that has to print.
const SETTINGS: [[&str; 4]; 10] = [
    ["API_KEY", "", "", "_API_KEY=dummy"],
    ["aider", "", "", "ran with"],
    ["FORGE_TOKEN", "", "echo ended", "ended"],
    ["difc review", "", "cat names.txt", "a\nnew\n"],
    ["difc ps", START_SHOP, "", "shop  web"],
    ["difc keygen", NAME_A_REPORT, "", "validator"],
    ["--usage", "", "cat output", "judged"],
    ["difc learn", "rm app.toml", "cat sorted.txt", "a\nb\n"],
    ["difc diff", "", "echo same", "same"],
    ["--format html", "", "cat app.html", "</html>"],
];

fn project() -> Bench {
    let bench = as_ordinary_user();
    bench.file("app.toml", POLICY);
    bench.sh(&format!("set -e; {PROJECT}")).printed("");
    bench
}

#[test]
fn every_sh_block_runs() {
    let mut count = 0;
    for (path, block) in code("sh") {
        // Each example's own tests run it.
        if path.starts_with(top().join("examples"))
            || RUN_ELSEWHERE
                .iter()
                .any(|(start, _)| block.starts_with(start))
        {
            continue;
        }
        let Some([_, before, after, printed]) =
            SETTINGS.iter().find(|[words, ..]| block.contains(words))
        else {
            panic!("nothing says how to run this, or why not to:\n{block}")
        };
        let bench = project();
        let _stopping = Stopping(&bench, "shop");
        let outcome = bench.sh(&format!("set -e; {SECRETS}\n{before}\n{block}\n{after}"));
        assert!(
            outcome.code == Some(0) && outcome.stdout.contains(printed),
            "{}:\n{block}{outcome:#?}",
            path.display()
        );
        count += 1;
    }
    assert!(count > 10);
}
