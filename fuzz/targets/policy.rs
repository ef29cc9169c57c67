//! Whole policies: parsed, checked, questioned, drawn, printed and parsed again.

#![no_main]

use difc_policy::{
    Action, Analysis, Diagnostics, Diff, Layout, Policy, Question, Source, Vars, check,
};

/// No text of a policy may reach a terminal as a command to it.
fn show(found: &Diagnostics, text: &str) {
    let shown = found.render(&Source::new("app.toml", text));
    assert!(!shown.contains(|c: char| c.is_control() && c != '\n'));
}

fn question(analysis: &Analysis) {
    let picture = analysis.picture();
    roxmltree::Document::parse(&picture.to_svg()).unwrap();
    let _ = (picture.to_dot(), picture.to_mermaid());
    let _ = (analysis.permits(), analysis.trusted());
    assert!(!Diff::new(analysis, analysis).has_gains());
    if let Some(domain) = analysis.domains().next() {
        for (action, target) in [(Action::Read, "file:data"), (Action::Connect, "443")] {
            if let Ok(question) = Question::new(domain.name(), action, target) {
                let _ = analysis.explain(&question);
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let policy = match Policy::parse(text, &Vars::new()) {
        Ok(policy) => policy,
        Err(found) => return show(&found, text),
    };
    let layout = Layout::lexical(&policy, "/app");
    let printed = policy.to_toml().unwrap();
    match Analysis::new(policy.clone(), layout.clone()) {
        Ok(analysis) => {
            show(analysis.diagnostics(), text);
            question(&analysis);
        }
        Err(found) => show(&found, text),
    }
    if check(policy.clone(), layout).is_ok() {
        assert_eq!(
            Policy::parse(&printed, &Vars::new()),
            Ok(policy),
            "{printed}"
        );
    }
});

// Most changes to bytes only break the TOML. A line from another policy gets as far as the checks.
libfuzzer_sys::fuzz_crossover!(|ours: &[u8], theirs: &[u8], out: &mut [u8], seed: u32| {
    let [mut ours, theirs] = [ours, theirs].map(|it| Vec::from_iter(it.split(|c| *c == b'\n')));
    let at = (seed >> 1) as usize % ours.len();
    let replaced = at..at + (seed & 1) as usize;
    ours.splice(replaced, [theirs[(seed >> 16) as usize % theirs.len()]]);
    let text = ours.join(&b'\n');
    let len = text.len().min(out.len());
    out[..len].copy_from_slice(&text[..len]);
    len
});
