//! Random operations under random policies, against the real monitor.
//!
//! Each verdict, and all that is then read, has to be what the [`oracle`] predicts. The kernel's
//! own list of mappings has to agree. All that the policy crate's simulator knows is
//! [replayed](replay) there. And whenever data is seen to move, the `never` that denies it has to be
//! unprovable.
//!
//! `DIFC_SEEDS=N` tries more policies.

mod moves;
mod oracle;
mod replay;
mod transfers;
mod world;

use std::collections::BTreeMap;

use difc_monitor::Application;
use difc_policy::testing::Simulator;
use difc_policy::{Never, Node, Vars};

use self::world::World;
use super::puppet;

const STEPS: usize = 400;
const LAUNCHED: [&str; 3] = ["p", "q", "r"];
const CAPABILITIES: [&str; 4] = ["a+", "a-", "b+", "b-"];

/// A generator of our own, so that no upgrade changes which cases the seeds reach.
pub struct Dice(u64);

impl Dice {
    fn below(&mut self, count: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        usize::try_from(self.0 >> 33).unwrap() % count
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items = Vec::from_iter(items);
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len())))
    }

    fn some<T>(&mut self, one_in: usize, items: impl IntoIterator<Item = T>) -> Vec<T> {
        Vec::from_iter(items.into_iter().filter(|_| self.one_in(one_in)))
    }

    fn labels(&mut self) -> String {
        let [secrecy, integrity] = [4, 8].map(|odds| self.some(odds, ["a", "b"]));
        format!("secrecy = {secrecy:?}\nintegrity = {integrity:?}\n")
    }

    /// Files, a network, or neither.
    fn grants(&mut self) -> String {
        let files = self.pick(["read", "write", "write"]).unwrap();
        let network = if self.one_in(5) { "[9]" } else { "[]" };
        format!("{files} = [{{ path = 'data', on_request = true }}]\nconnect = {network}\n")
    }

    /// It may be unsound.
    fn policy(&mut self) -> String {
        let mut head = "tags.names = ['a', 'b']\nfiles.'data/1'.secrecy = ['a']\n".to_owned();
        head += "files.'data/2'.integrity = ['b']\n";
        for at in 0..2 {
            let (size, labels) = (world::size_of_region(at), self.labels());
            let domains = self.some(2, ["p", "q", "r", "kid"]);
            head += &format!("[regions.r{at}]\nsize = {size}\ndomains = {domains:?}\n{labels}");
        }
        let keys = LAUNCHED.map(|name| {
            let mut keys = self.labels() + &self.grants();
            keys += &format!("caps = {:?}\n", self.some(2, CAPABILITIES));
            for (key, odds) in [("calls", 3), ("delegates", 2), ("controls", 7)] {
                let others = ["p", "q", "r", "kid"].into_iter().filter(|it| *it != name);
                keys += &format!("{key} = {:?}\n", self.some(odds, others));
            }
            keys + &format!("spawns = {:?}", self.some(2, ["kid"]))
        });
        let kid = self.grants() + &format!("calls = {:?}", self.some(4, LAUNCHED));
        let launched = LAUNCHED.into_iter().zip(keys.iter().map(String::as_str));
        puppet::policy(&head, &Vec::from_iter(launched.chain([("kid", &*kid)])))
    }
}

/// By kind of operation, how often it was refused and how often allowed.
type Tally = BTreeMap<String, [usize; 2]>;

fn play(seed: u64, tally: &mut Tally) {
    let mut dice = Dice(seed);
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("data")).unwrap();
    for at in 0..3 {
        std::fs::write(folder.path().join(format!("data/{at}")), [0; 8]).unwrap();
    }
    let (text, application) = loop {
        let text = dice.policy();
        let application = Application::parse(&text, &folder, &Vars::new()).unwrap();
        if !application.diagnostics().has_errors() {
            break (text, application);
        }
    };
    let any_claim = Never::new(Node::Domain("p".into()), Node::Net);
    let simulator = Simulator::new(application.analysis(), &any_claim).unwrap();
    let story = format!("seed {seed}\n{text}");
    let mut world = World::new(&application, simulator.start(), folder.path(), dice, story);
    for _ in 0..STEPS {
        world.step();
    }
    for (kind, counts) in world.tally {
        let total = tally.entry(kind).or_default();
        *total = [0, 1].map(|at| total[at] + counts[at]);
    }
}

#[test]
fn the_monitor_agrees_with_the_model_and_data_keeps_to_the_graph() {
    let seeds = std::env::var("DIFC_SEEDS").map_or(16, |count| count.parse().unwrap());
    let mut tally = Tally::new();
    (0..seeds).for_each(|seed| play(seed, &mut tally));
    println!("{tally:?}");
    // Or the agreement would prove little.
    let judged = "SetLabel Drop Pass Assign Spawn Join Call CallInstance CreateRegion Touch \
        TouchFile Limit Lend DestroyTag Open Send";
    for kind in judged.split(' ') {
        assert!(
            !tally[kind].contains(&0),
            "{kind} had only one verdict: {tally:?}"
        );
    }
    for kind in
        "SetLabel Drop Pass Assign Spawn Join Call CallInstance Touch TouchFile Restore".split(' ')
    {
        let counts = tally[&format!("simulated {kind}")];
        assert!(
            !counts.contains(&0),
            "the simulator shared only one verdict on {kind}"
        );
    }
    for medium in [
        "a new region",
        "a declared region",
        "a file",
        "a communicator",
    ] {
        assert!(tally[medium][1] > 0, "nothing moved through {medium}");
    }
}
