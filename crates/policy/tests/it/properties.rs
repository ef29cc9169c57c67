//! What holds of every policy.

use std::path::Path;

use difc_policy::testing::{self, Simulator};
use difc_policy::{
    Action, Analysis, Diff, Labels, Never, Node, Policy, Question, Right, Selector, Vars,
};
use proptest::prelude::*;

use crate::oracle::Oracle;
use crate::support::*;

fn allows(analysis: &Analysis, domain: &str, action: Action, target: &str) -> bool {
    analysis
        .explain(&Question::new(domain, action, target).unwrap())
        .unwrap()
        .allowed
}

/// The claim that the tag `s` stays on its data, but for what the trusted domains do.
fn secrecy_claim(analysis: &Analysis) -> Never {
    let (policy, tag) = (analysis.policy(), Selector::Tag("s".into()));
    let is_public = |labels: &Labels| !labels.secrecy.contains(&"s".into());
    let regions = policy
        .regions
        .iter()
        .filter(|it| is_public(&it.labels))
        .map(|it| Node::Region(it.name.value.clone()));
    let outside = [(Node::Net, &policy.net), (Node::Terminal, &policy.terminal)]
        .into_iter()
        .filter(|it| is_public(it.1));
    let trusted = analysis
        .trusted()
        .into_iter()
        .filter(|it| it.declassifies.contains(&tag))
        .map(|it| Node::Domain(it.domain));
    let mut claim = Never::new(tag.clone(), Node::Net);
    claim.to = regions
        .chain(outside.map(|it| it.0))
        .map(|node| Selector::Node(node).into())
        .collect();
    claim.except_through = trusted
        .chain(policy.host.iter().map(|_| Node::Host))
        .map(Into::into)
        .collect();
    claim
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn printing_and_parsing_gives_the_policy_back(policy in testing::policy()) {
        prop_assert_eq!(Policy::parse(&policy.to_toml().unwrap(), &Vars::new()), Ok(policy));
    }

    #[test]
    fn damaged_text_never_panics(policy in testing::policy(), at: prop::sample::Index, cut in 0..12usize, junk in "[]\\[{}\"'=.,#\n$a-c0-1é\\\\-]{0,3}") {
        let mut text: Vec<char> = policy.to_toml().unwrap().chars().collect();
        let at = at.index(text.len());
        text.splice(at..(at + cut).min(text.len()), junk.chars());
        let text = String::from_iter(text);
        let found = diagnostics(&text);
        prop_assert_eq!(render(&full(&text), &found).is_empty(), found.is_empty());
    }

    #[test]
    fn rights_agree_with_the_oracle(policy in testing::policy()) {
        let analysis = analysed(policy);
        let oracle = Oracle(&analysis);
        for domain in analysis.domains() {
            for region in &analysis.policy().regions {
                prop_assert_eq!(domain.right(&region.name), oracle.right(domain, region));
            }
            let grants = [(&domain.stated().read, "read"), (&domain.stated().write, "write")];
            for (path, key) in grants.into_iter().flat_map(|(list, key)| list.iter().map(move |it| (&*it.path as &Path, key))) {
                let mut alone = analysis.policy().clone();
                let this = alone.domains.iter_mut().find(|it| it.name.value == domain.name()).unwrap();
                if key == "read" { this.write.clear() } else { this.read.clear() }
                let text = alone.to_toml().unwrap();
                let table = text.find(&format!("[domains.{}]", domain.name())).unwrap();
                let place = table + text[table..].find(&format!("\n{key} = [")).unwrap() + key.len() + 5;
                let refused = diagnostics(&text).iter().any(|it| it.is_error() && it.span().range().is_some_and(|it| it.start == place));
                prop_assert_eq!(!refused, oracle.may_be_granted(domain, path, key == "write"));
            }
        }
    }

    #[test]
    fn paths_agree_with_the_oracle(policy in testing::policy()) {
        let analysis = analysed(policy);
        let oracle = Oracle(&analysis);
        let mut broken = 0;
        for claim in &analysis.policy().never {
            let paths = analysis.flows(claim, 1).unwrap();
            broken += paths.len();
            let shortest = paths.first().map(Vec::len);
            prop_assert_eq!(oracle.path_lengths(claim, shortest.unwrap_or(12)).first().copied(), shortest);
        }
        prop_assert_eq!(analysis.diagnostics().iter().filter(|it| it.message.starts_with("data can travel")).count(), broken);

        // The oracle tells more files apart than the graph needs to, so paths are counted without files.
        let mut claim = Never::new(Node::Domain("a".into()), Node::Domain("c".into()));
        claim.except_through.push(Node::File("/".into()).into());
        let lengths: Vec<usize> = analysis.flows(&claim, usize::MAX).unwrap().iter().map(Vec::len).collect();
        prop_assert_eq!(lengths, oracle.path_lengths(&claim, 12));
    }

    #[test]
    fn a_run_takes_no_path_that_the_graph_lacks(policy in testing::policy()) {
        let analysis = analysed(policy);
        for claim in analysis.policy().never.iter().filter(|claim| analysis.flows(claim, 1).unwrap().is_empty()) {
            prop_assert_eq!(Simulator::new(&analysis, claim).unwrap().find_leak(2, 0), None);
        }
    }

    #[test]
    fn no_run_makes_a_secret_public_without_a_domain_that_is_listed_as_trusted(mut policy in testing::policy()) {
        if analysed(policy.clone()).diagnostics().iter().any(|it| it.message.contains("may not map")) {
            policy.regions.iter_mut().for_each(|region| region.file = None);
        }
        let analysis = analysed(policy);
        let leak = Simulator::new(&analysis, &secrecy_claim(&analysis)).unwrap().find_leak(3, 0);
        prop_assert!(leak.is_none(), "{}\n{}", leak.unwrap(), analysis.policy().to_toml().unwrap());
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn explain_agrees_with_the_matrix(policy in testing::policy()) {
        let analysis = analysed(policy);
        for (domain, region) in analysis.domains().flat_map(|it| ["r0", "r1"].map(|region| (it, region))) {
            let may = |action| allows(&analysis, domain.name(), action, &format!("region:{region}"));
            prop_assert_eq!((may(Action::Read), may(Action::Write)), (domain.right(region) >= Right::Read, domain.right(region) == Right::ReadWrite));
        }
    }

    #[test]
    fn denials_have_a_fix(policy in testing::policy()) {
        let analysis = analysed(policy);
        let questions = [(Action::Read, "file:data"), (Action::Write, "file:data/in"), (Action::Write, "region:r0"), (Action::Write, "b"), (Action::Connect, "1"), (Action::Read, "terminal"), (Action::Spawn, "worker")];
        for (action, target) in questions {
            let answer = analysis.explain(&Question::new("a", action, target).unwrap()).unwrap();
            prop_assert_eq!(answer.fix.is_some(), !answer.allowed, "{:?}", answer);
        }
    }

    #[test]
    fn a_diff_is_empty_for_one_policy_and_mirrored_for_two(old in testing::policy(), new in testing::policy()) {
        let (old, new) = (analysed(old), analysed(new));
        prop_assert_eq!(Diff::new(&old, &old), Diff::default());
        let (forth, back) = (Diff::new(&old, &new), Diff::new(&new, &old));
        prop_assert_eq!((forth.rights_gained, forth.flows_gained), (back.rights_lost, back.flows_lost));
    }
}

#[test]
fn the_simulator_finds_a_leak_that_takes_a_delegation() {
    let text = "tags.names = ['t']\nregions.r = { size = 1, secrecy = ['t'], domains = ['b'] }\n[domains]\n\
                a = { RUN, caps = ['t-'], delegates = ['b'] }\nb = { RUN, caps = ['t+'], connect = [1] }";
    let claim = Never::new(Selector::Tag("t".into()), Node::Net);
    let analysis = analyse(text);
    let simulator = Simulator::new(&analysis, &claim).unwrap();
    let leak = simulator.find_leak(100, 0).unwrap();
    assert_eq!(
        leak.to_string(),
        "1. `a` gives `t-` to `b`\n2. `b` reads region `r`\n3. `b` sends to the network\n"
    );
    assert!(leak.is_shortest);

    let mut run = simulator.start();
    assert!(
        !run.apply(&leak.operations[1]),
        "the read is illegal until the capability has come"
    );
    assert!(
        leak.operations
            .iter()
            .all(|operation| !run.has_leaked() && run.apply(operation))
            && run.has_leaked()
    );

    // Without the delegation the graph still has the path, but no run can take it.
    let analysis = analyse(&text.replace(", delegates = ['b']", ""));
    assert_eq!(analysis.flows(&claim, 1).unwrap().len(), 1);
    assert_eq!(
        Simulator::new(&analysis, &claim).unwrap().find_leak(100, 0),
        None
    );
}
