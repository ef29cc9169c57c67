//! One value, as the command line takes it and in each kind of place that a policy has.

#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use difc_policy::{Action, Endpoint, Layout, Policy, Question, Selector, Vars, check};

const HEAD: &str = "version = 1\nvars.v = 'x'\ntags = { names = ['t'], families = ['f'] }\n";

/// `@` stands for the value. The input's first character chooses one.
const PLACES: [&str; 16] = [
    "domains.a = { exec = ['a'], limits.memory = @ }",
    "domains.a = { exec = ['a'], limits.wall = @ }",
    "domains.a = { exec = ['a'], connect = [@] }",
    "domains.a = { exec = ['a'], listen = [@] }",
    "domains.a = { exec = ['a'], fds.3 = @, signals = [@] }",
    "domains.a = { exec = ['a'], sha256 = @ }",
    "domains.a = { exec = ['a'], caps = [@] }",
    "domains.a = { exec = ['a'], calls = [@] }\ndomains.b = { exec = ['b'], entries.e = {} }",
    "domains.a = { exec = ['a', @], cwd = @, env.K = @ }",
    "domains.a = { exec = ['a'], read = [{ path = 'x', except = [@] }] }",
    "domains.a = { exec = ['a', @], write = [@], start = 'on-demand', params = ['id'] }",
    "domains.a = { exec = ['a'], secrecy = [@], start = 'on-demand', params = ['id'] }",
    "domains.a.exec = ['a']\nfiles.@.secrecy = ['f:${id}']",
    "domains.a.exec = ['a']\nnet.@.secrecy = ['t']",
    "domains.a.exec = ['a']\nissuers.i = @",
    "domains.a.exec = ['a']\nnever = [{ from = @, to = 'terminal' }]",
];

fn comes_back<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((choice, text)) = input.split_at_checked(1) else {
        return;
    };
    comes_back::<Endpoint>(text);
    comes_back::<Selector>(text);
    for action in Action::ALL {
        let _ = Question::new(text, *action, text);
    }

    let escaped = String::from_iter(text.chars().map(|c| format!("\\U{:08x}", u32::from(c))));
    let place = PLACES[usize::from(choice.as_bytes()[0]) % PLACES.len()];
    let whole = HEAD.to_owned() + &place.replace('@', &format!("\"{escaped}\""));
    if let Ok(policy) = Policy::parse(&whole, &Vars::new()) {
        let printed = policy.to_toml().unwrap();
        if check(policy.clone(), Layout::lexical(&policy, "/app")).is_ok() {
            let again = Policy::parse(&printed, &Vars::new());
            assert_eq!(again, Ok(policy), "{printed}");
        }
    }
});
