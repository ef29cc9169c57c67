//! Bad input: each gets a message that names the cause, an underline, and where possible a help.

use difc_policy::{Diagnostic, MAX_POLICY_BYTES, Source, Span};

use crate::support::*;

#[test]
fn mistakes_in_a_domain() {
    let cases = [
        (
            "raed = []",
            "unknown key `raed`",
            "raed",
            "did you mean `read`?",
        ),
        (
            "read = 'x'",
            "expected a list, found a string",
            "'x'",
            "put it in brackets",
        ),
        (
            "read = ['']",
            "a path cannot be empty",
            "''",
            "the policy's own folder",
        ),
        (
            "read = ['~/x']",
            "`~` is not expanded in a policy",
            "'~/x'",
            "write `${HOME}`",
        ),
        (
            "read = ['${x']",
            "`${` does not start a variable here",
            "'${x'",
            "write `${name}`",
        ),
        (
            "read = [\"\\u0000\"]",
            "a path cannot contain a NUL byte",
            "\"\\u0000\"",
            "",
        ),
        (
            "env.A = '${x}'",
            "unknown variable `x`",
            "'${x}'",
            "declare it under `[vars]`. To pass `${x}` on as it is, write `$${x}`",
        ),
        (
            "cwd = '${HOME}'",
            "no value for `HOME`",
            "'${HOME}'",
            "give it one",
        ),
        (
            "env.A = 1",
            "expected a string, found an integer",
            "1",
            "put it in quotes",
        ),
        (
            "pass_env = ['A=B']",
            "`A=B` cannot name an environment variable",
            "'A=B'",
            "a name is not empty",
        ),
        (
            "env.A = ''\npass_env = ['A']",
            "`A` is both set and passed",
            "'A'",
            "remove it",
        ),
        (
            "connect = [65536]",
            "`65536` is not a port from 1 to 65535",
            "65536",
            "",
        ),
        ("listen = [0]", "`0` is not a port from 1 to 65535", "0", ""),
        (
            "stdin = 'nul'",
            "unknown value `nul`",
            "'nul'",
            "did you mean `null`?",
        ),
        (
            "stdout = 'out.log'",
            "unknown domain `out.log`",
            "'out.log'",
            "a stream goes to a domain",
        ),
        ("stdout = 'a'", "`a` pipes into itself", "'a'", ""),
        (
            "stdin = 'null'\n[domains.b]\nRUN\nstdout = 'a'",
            "`a` has two standard inputs",
            "'null'",
            "remove `stdin`",
        ),
        (
            "syscalls = 'compute'\nlisten = [1]",
            "`a` cannot use `listen`",
            "1",
            "remove the grant",
        ),
        (
            "syscalls = { allow = ['x'], deny = ['x'] }",
            "`x` is both allowed and denied",
            "'x'",
            "",
        ),
        (
            "secrecy = ['pi']",
            "unknown tag `pi`",
            "'pi'",
            "did you mean `pii`?",
        ),
        (
            "caps = ['pii']",
            "`pii` is not a capability",
            "'pii'",
            "\"pii+\" may add",
        ),
        (
            "level = 'top'",
            "unknown level `top`",
            "'top'",
            "declare it in `[levels]`",
        ),
        (
            "owns = ['pii']",
            "unknown category `pii`",
            "'pii'",
            "declare it in `[categories]`",
        ),
        (
            "trusts = ['x']",
            "unknown issuer `x`",
            "'x'",
            "declare it in `[issuers]`",
        ),
        (
            "calls = ['a']",
            "`a` has no entries to call",
            "'a'",
            "declare one",
        ),
        (
            "calls = ['a.sing']\nentries.sign = {}",
            "unknown entry `sing`",
            "'a.sing'",
            "did you mean `sign`?",
        ),
        (
            "spawns = ['a']",
            "`a` cannot be spawned",
            "'a'",
            "give it `start",
        ),
        (
            "entries.e.callers = ['host']",
            "the policy has no `[host]`",
            "'host'",
            "",
        ),
        (
            "entries.e.deadline = '10'",
            "`10` is not a duration",
            "'10'",
            "write a number and a unit",
        ),
        (
            "entries.e.deadline = '0s'",
            "a deadline cannot be zero",
            "'0s'",
            "",
        ),
        (
            "entries.e.max_message = '4 apples'",
            "`4 apples` is not a size",
            "'4 apples'",
            "write a number",
        ),
        (
            "entries.e.max_message = '99999EiB'",
            "this size is too large",
            "'99999EiB'",
            "",
        ),
        ("entries.e.max_message = -1", "`-1` is not a size", "-1", ""),
        (
            "entries.e.auth = 'pam'",
            "unknown kind of `auth`",
            "'pam'",
            "write `{ pam",
        ),
        (
            "instances = 0",
            "a pool needs at least one instance",
            "0",
            "",
        ),
        (
            "instances = 1001",
            "the policy has more than 1000 domains",
            "a",
            "",
        ),
    ];
    for (keys, message, underlined, help) in cases {
        assert_one(
            &format!("tags.names = ['pii']\n[domains.a]\nRUN\n{keys}"),
            message,
            underlined,
            help,
        );
    }
}

#[test]
fn mistakes_elsewhere() {
    let cases = [
        (
            "version = 2\nfuture = 1",
            "unknown policy version 2",
            "2",
            "this version of difc reads",
        ),
        (
            "# no version",
            "the policy does not state its version",
            "",
            "start it with `version = 1`",
        ),
        ("main = 'b'", "unknown domain `b`", "'b'", ""),
        (
            "domains.b = {}",
            "`b` has no `exec`",
            "b",
            "say what it runs",
        ),
        (
            "domains.b.exec = 'ls -l'",
            "`exec` is a list of words, because no shell splits it",
            "'ls -l'",
            "write `exec = [\"ls\", \"-l\"]`",
        ),
        ("domains.b.exec = []", "`exec` names no program", "[]", ""),
        (
            "domains.net = { RUN }",
            "a domain cannot be called `net`",
            "net",
            "",
        ),
        (
            "domains.'b.c' = { RUN }",
            "`b.c` is not a valid domain name",
            "'b.c'",
            "use up to 64",
        ),
        ("vars.HOME = 'x'", "`HOME` is built in", "HOME", ""),
        (
            "levels.order = ['x', 'y', \"x\"]",
            "level `x` is declared twice",
            "\"x\"",
            "",
        ),
        (
            "levels.above = { x = ['y'], y = ['z'], z = ['x'] }",
            "the levels form a cycle",
            "'x'",
            "",
        ),
        (
            "levels = {}",
            "`[levels]` needs either `order` or `above`",
            "{}",
            "",
        ),
        (
            "issuers.x = 'rsa:1'",
            "an issuer's key has the form `ed25519:KEY`",
            "'rsa:1'",
            "",
        ),
        ("regions.r = {}", "region `r` has no `size`", "r", "add one"),
        (
            "regions.r.size = '0KiB'",
            "a size cannot be zero",
            "'0KiB'",
            "",
        ),
        (
            "never = { from = 'a' }",
            "`never` is a list of tables",
            "{ from = 'a' }",
            "write `[[never]]`",
        ),
        (
            "never = [{ from = 'a' }]",
            "this `never` has nothing in `to`",
            "{ from = 'a' }",
            "",
        ),
        (
            "never = [{ from = 'x/y', to = 'a' }]",
            "`x/y` is not a node of the flow graph",
            "'x/y'",
            "a path is written `file:x/y`",
        ),
        (
            "never = [{ from = '*', to = 'region:r' }]\nregions.r = { size = 1, domains = [] }",
            "`*` can only be where data must not arrive",
            "'*'",
            "",
        ),
    ];
    for (keys, message, underlined, help) in cases {
        assert_one(
            &format!("{keys}\ndomains.a = {{ RUN }}"),
            message,
            underlined,
            help,
        );
    }
    assert_one("", "the policy has no domains", "", "add `[domains.NAME]`");
}

#[test]
fn a_character_that_only_looks_like_a_space_is_named() {
    let found = diagnostics("version =\u{a0}1");
    assert!(found[0].help.as_ref().unwrap().contains("U+00A0"));
}

#[test]
fn every_error_comes_at_once_in_the_order_of_the_source() {
    let errors = errors(
        "mian = 'a'\n[domains.a]\nRUN\nsecrecy = ['x']\nsystem = 1\nraed = []\nread = [1, '${y}']",
    );
    let expected = [
        "unknown key `mian`",
        "unknown tag `x`",
        "expected `true` or `false`, found an integer",
        "unknown key `raed`",
        "expected a string, found an integer",
        "unknown variable `y`",
    ];
    assert_eq!(errors, expected);
    let text = full("a = 'open\nb = 1\nc = = 2\n");
    let source = Source::new("", &text);
    assert_eq!(
        Vec::from_iter(
            diagnostics(&text)
                .iter()
                .map(|it| source.position(it.span()).unwrap().0)
        ),
        [2, 4]
    );
}

#[test]
fn what_is_too_large_or_too_deep_is_refused_briefly() {
    let doubling =
        String::from_iter((1..60).map(|it| format!("v{it} = '${{v{0}}}${{v{0}}}'\n", it - 1)));
    let many = |line: fn(usize) -> String, count| String::from_iter((0..count).map(line));
    let cases = [
        (
            "#".repeat(MAX_POLICY_BYTES),
            "the policy is larger than the limit of 4 MiB",
        ),
        (format!("a = {}", "[".repeat(50_000)), "invalid TOML"),
        (format!("a = {}", "{b=".repeat(50_000)), "invalid TOML"),
        (format!("{}b = 1", "a.".repeat(50_000)), "invalid TOML"),
        (format!("[{}b]", "a.".repeat(50_000)), "invalid TOML"),
        (
            format!("[vars]\nv0 = 'x'\n{doubling}"),
            "the variables expand to more than 16 MiB",
        ),
        (
            many(|it| format!("regions.r{it}.size = 1\n"), 10_001),
            "the policy has more than 10000 regions",
        ),
        (
            format!(
                "domains.a = {{ RUN }}\nlevels.order = [{}]",
                many(|it| format!("'l{it}',"), 256)
            ),
            "the policy has more than 255 levels",
        ),
    ];
    for (text, message) in cases {
        let found = diagnostics(&text);
        let shown = render(&full(&text), &found);
        assert!(
            found[0].message.starts_with(message) && shown.len() < 1_000,
            "{message}: {shown:.1000}"
        );
    }
    let flood = many(|it| format!("key{it} = 1\n"), 5_000);
    assert!(render(&full(&flood), &diagnostics(&flood)).ends_with("and 4900 more"));
}

#[test]
fn no_control_character_reaches_the_terminal() {
    let nasty = "\u{1b}[2J\u{9b}\u{202e}\r\u{7}";
    let text = full(&format!(
        "\"\\u001b[2J\\u009b\" = 1 # \u{9b}\u{202e}\nx = '{nasty}'"
    ));
    let quoting = Diagnostic::error(nasty)
        .at(Span::from(0..text.len()), nasty)
        .at(Span::from(0..999), nasty)
        .note(nasty)
        .help(nasty);
    for found in [
        diagnostics(&text),
        diagnostics(text.rsplit_once('\n').unwrap().0),
        quoting.into(),
    ] {
        let shown = found.render(&Source::new(nasty, &text));
        assert!(
            shown
                .chars()
                .all(|c| c == '\n' || !c.is_control() && c != '\u{202e}'),
            "{shown:?}"
        );
    }
}
