//! The keys that give callers clean instances and pass them connections.

use difc_policy::Recycle;

use crate::support::*;

#[test]
fn a_domain_that_accepts_connections_reaches_the_network() {
    let app = |keys: &str| {
        let worker =
            format!("domains.w = {{ RUN, syscalls = 'compute', entries.e = {{}}, {keys} }}");
        format!("tags.names = ['t']\n{worker}")
    };
    let never = "\n[[never]]\nfrom = 'domain:w'\nto = 'net'";
    assert_sound(&(app("recycle = 'call'") + never));
    assert_eq!(
        errors(&(app("accept = [443]") + never)),
        ["data can travel from `domain:w` to `net`"]
    );
    assert_sound(&app("secrecy = ['t']"));
    assert_eq!(errors(&app("secrecy = ['t'], accept = [443]")).len(), 1);
}

#[test]
fn the_keys_are_read_and_need_entries() {
    let analysis =
        analyse("domains.w = { RUN, entries.e = {}, recycle = 'session', checkpoint = true }");
    let worker = &analysis.policy().domains[0];
    assert_eq!(
        (*worker.recycle, *worker.checkpoint),
        (Recycle::Session, true)
    );
    for (key, value) in [("recycle", "'call'"), ("accept", "[80]")] {
        assert_eq!(
            errors(&format!("domains.w = {{ RUN, {key} = {value} }}")),
            [format!("`w` has `{key}` but no `entries`")]
        );
    }
}
