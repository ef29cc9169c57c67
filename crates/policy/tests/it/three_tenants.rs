//! The verdict on a policy with parameters is that on the same policy written out for three tenants.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::support::*;

const TENANTS: [&str; 3] = ["x", "y", "z"];

/// The keys of a domain, in which `ID` is its tenant and `ALL` is every tenant.
fn keys(own: bool) -> impl Strategy<Value = Vec<(&'static str, Vec<&'static str>)>> {
    let some = move |items: &[&'static str], most: usize| {
        let items = Vec::from_iter(items.iter().copied().filter(|it| own || !it.contains("ID")));
        subsequence(items, 0..=most)
    };
    let paths = ["data/ID", "data/ID/in", "work/ID", "data", "public", "tape"];
    let caps = [
        vec![],
        vec!["ALL+", "ALL-"],
        vec!["ID+", "ID-"],
        vec!["ID+", "ALL-"],
    ];
    let caps = select(caps[..if own { 4 } else { 2 }].to_vec());
    (
        some(&paths, 2),
        some(&paths, 1),
        some(&["ID", "ALL"], 1),
        caps,
    )
        .prop_map(|(read, write, mut secrecy, caps)| {
            // The secrecy of all tenants does not go with a tenant of one's own.
            secrecy.retain(|it| *it != "ALL" || !caps.contains(&"ID+"));
            vec![
                ("read", read),
                ("write", write),
                ("secrecy", secrecy),
                ("caps", caps),
            ]
        })
}

fn lines(keys: &[(&str, Vec<&str>)], id: &str, all: &[&str], family: &str) -> String {
    let line = |(key, items): &(&str, Vec<&str>)| {
        let own = if matches!(*key, "read" | "write") {
            id.to_owned()
        } else {
            format!("{family}{id}")
        };
        let filled = items.iter().flat_map(|item| {
            let each = all
                .iter()
                .map(|it| item.replace("ALL", &format!("{family}{it}")));
            each.map(|it| it.replace("ID", &own))
        });
        format!("{key} = {:?}\n", Vec::from_iter(filled))
    };
    keys.iter().map(line).collect()
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn two_tenants_decide_as_three_would(first in keys(true), second in keys(true), shared in keys(false)) {
        let mut symbolic = "tags.families = ['t']\nnever = [{ between = 't:*' }]\n\
                            files.'data/${k}'.secrecy = ['t:${k}']\nfiles.tape.secrecy = ['t:*']\n".to_owned();
        let mut written = "tags.names = ['tx', 'ty', 'tz']\nfiles.tape.secrecy = ['tx', 'ty', 'tz']\n".to_owned();
        written.extend(TENANTS.map(|it| format!("files.'data/{it}'.secrecy = ['t{it}']\n")));
        let mut belongings = TENANTS.map(|it| vec![format!("file:data/{it}")]);
        for (name, keys) in [("first", &first), ("second", &second)] {
            let heading = |name: &str| format!("[domains.{name}]\nRUN\nstart = 'on-demand'\n");
            symbolic += &format!("{}params = ['{name}']\n{}", heading(name), lines(keys, &format!("${{{name}}}"), &["*"], "t:"));
            for (tenant, belongings) in TENANTS.iter().zip(&mut belongings) {
                let name = format!("{name}-{tenant}");
                written += &(heading(&name) + &lines(keys, tenant, &TENANTS, "t"));
                let is_tagged = keys[2..].iter().flat_map(|it| &it.1).any(|it| it.contains("ID"));
                belongings.extend(is_tagged.then_some(name));
            }
        }
        symbolic += &format!("[domains.shared]\nRUN\n{}", lines(&shared, "", &["*"], "t:"));
        written += &format!("[domains.shared]\nRUN\n{}", lines(&shared, "", &TENANTS, "t"));
        for from in &belongings {
            for to in belongings.iter().filter(|to| *to != from) {
                written += &format!("[[never]]\nfrom = {from:?}\nto = {to:?}\n");
            }
        }
        let [symbolic, written] = [symbolic, written].map(|text| analyse(&text));
        let verdicts = [&symbolic, &written].map(|it| it.diagnostics().has_errors());
        prop_assert_eq!(verdicts[0], verdicts[1], "{}{}", symbolic.diagnostics(), written.diagnostics());

        let claims = written.policy().never.iter();
        let meet = claims.map(|it| written.flows(it, 1).unwrap().len()).max();
        prop_assert_eq!(Some(symbolic.flows(&symbolic.policy().never[0], 1).unwrap().len()), meet);
    }
}
