//! docs/threat-model.md.

use std::fs;
use std::path::Path;

/// The page names a test as `CRATE/MODULE::FUNCTION`.
#[test]
fn every_test_that_the_threat_model_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let page = fs::read_to_string(root.join("docs/threat-model.md")).unwrap();
    let exists = |name: &str| {
        let (package, test) = name.split_once('/').unwrap();
        let (module, function) = test.rsplit_once("::").unwrap();
        let file = format!("crates/{package}/tests/it/{}", module.replace("::", "/"));
        let text = fs::read_to_string(root.join(format!("{file}.rs")))
            .or_else(|_| fs::read_to_string(root.join(file).join("mod.rs")))
            .unwrap_or_default();
        let words = String::from_iter(text.split_whitespace());
        words.contains(&format!("#[test]fn{function}("))
    };
    let section = page.split("\n## ").find(|it| it.starts_with("Promises")).unwrap();
 let promises = Vec::from_iter(section.split("\n### ").skip(1));
    assert_eq!(promises.len(), 5);
    for promise in promises {
        let quoted = promise.split('`').skip(1).step_by(2);
        let named = Vec::from_iter(quoted.filter(|it| it.contains("::") && it.contains('/')));
        assert!(!named.is_empty(), "no test for {promise}");
        let missing = Vec::from_iter(named.into_iter().filter(|name| !exists(name)));
        assert!(missing.is_empty(), "no such tests: {missing:#?}");
    }
    assert!(!exists("cli/gaps::narrowed") && !exists("cli/absent::its_keeper"));
}
