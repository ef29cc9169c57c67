//! Runs a test a second time with every domain in a private view. The module `in_a_view` of a test
//! binary declares that test's file again, and the helpers ask here which of the two is running.

pub fn in_view() -> bool {
    std::thread::current()
        .name()
        .is_some_and(|test| test.starts_with("in_a_view::"))
}

/// What a test expects without a view, or with one.
pub fn by_mode<T>(plain: T, private: T) -> T {
    if in_view() { private } else { plain }
}

/// `policy`, and in a view with `private = true` before each domain's `exec`.
pub fn for_mode(policy: &str) -> String {
    let mut parts = policy.split("exec = ");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let line = text
            .rsplit('\n')
            .next()
            .unwrap_or_default()
            .trim()
            .to_owned();
        if in_view() && !line.contains("auth") {
            let is_inline = line.contains('{');
            text += &if is_inline {
                "private = true, ".to_owned()
            } else {
                format!("private = true\n{line}")
            };
        }
        text = text + "exec = " + part;
    }
    text
}
