//! Tests a claim about a policy with random runs, finds the shortest leak, and tests the mended
//! policy. `cargo run -p difc-policy --features proptest --example find_leak`

use difc_policy::testing::Simulator;
use difc_policy::{Analysis, Diagnostics, Layout, Never, Node, Policy, Selector, Vars};

/// Every grant respects the labels, and neither domain could leak by itself.
const SHOP: &str = r#"
    version = 1
    tags.names = ["card"]
    regions.orders = { size = "1MiB", secrecy = ["card"] }

    [domains.admin]
    exec = ["admin"]
    caps = ["card-"]
    delegates = ["plugin"]

    [domains.plugin]
    exec = ["plugin"]
    caps = ["card+"]
    connect = [443]
"#;

fn analyse(text: &str) -> Result<Analysis, Diagnostics> {
    let policy = Policy::parse(text, &Vars::new())?;
    let layout = Layout::lexical(&policy, "/app");
    Analysis::new(policy, layout)
}

fn claim() -> Never {
    Never::new(Selector::Tag("card".into()), Node::Net)
}

fn mended() -> String {
    SHOP.replace("delegates = [\"plugin\"]", "")
}

fn main() -> Result<(), Diagnostics> {
    for (name, text) in [("the shop", SHOP), ("without `delegates`", &mended())] {
        match Simulator::new(&analyse(text)?, &claim())?.find_leak(1000, 0) {
            Some(leak) => print!("{name}: a leak\n{leak}"),
            None => println!("{name}: no leak in 1000 runs"),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_shortest_leak_takes_the_delegation() -> Result<(), Diagnostics> {
        let shop = analyse(SHOP)?;
        assert!(!shop.diagnostics().has_errors());
        let leak = Simulator::new(&shop, &claim())?.find_leak(1000, 0);
        let steps = "1. `admin` gives `card-` to `plugin`\n\
                     2. `plugin` reads region `orders`\n\
                     3. `plugin` sends to the network\n";
        assert_eq!(leak.map(|it| it.to_string()).as_deref(), Some(steps));
        Ok(())
    }

    /// The same as a property of one's own, which can look at the run after each step.
    #[test]
    fn no_run_of_the_mended_policy_leaks() -> Result<(), Diagnostics> {
        let shop = analyse(&mended())?;
        let simulator = Simulator::new(&shop, &claim())?;
        proptest!(|(operations in simulator.operations())| {
            let mut run = simulator.start();
            for operation in &operations {
                run.apply(operation);
                prop_assert!(!run.has_leaked(), "leaked at: {operation}");
            }
        });
        Ok(())
    }
}
