//! Random runs of a policy, and the shrinking of one that leaks.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use difc_core::flows::Query;

use super::Simulation;
use super::operation::{Attempt, Operation};
use crate::{Analysis, Diagnostics, Never};

/// How often a run tries each operation, on average, at its longest.
const TRIES: usize = 16;
/// How many operations the search for a shorter leak may try.
const SEARCH_BUDGET: usize = 500_000;

/// Runs random legal operations against a policy, and watches one claim.
///
/// The flow graph ignores labels, so it may show a path that no run can take. The simulator obeys
/// them, so what it finds can happen. That it finds nothing is evidence and not proof.
#[derive(Debug)]
pub struct Simulator<'a> {
    pub(super) analysis: &'a Analysis,
    pub(super) query: Query<'a>,
    attempts: Vec<Attempt>,
    by_name: HashMap<Operation, Attempt>,
}

/// Legal operations that break a claim. None of them can be left out.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leak {
    /// The operations, in order.
    pub operations: Vec<Operation>,
    /// Whether every shorter sequence was ruled out, which in a large policy takes too long.
    pub is_shortest: bool,
}

impl fmt::Display for Leak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut numbered = (1..).zip(&self.operations);
        numbered.try_for_each(|(number, it)| {
            writeln!(f, "{number}. {}", crate::printable(&it.to_string()))
        })
    }
}

impl<'a> Simulator<'a> {
    /// A simulator of a policy, sound or not. The claim need not be one of the policy's own.
    ///
    /// # Errors
    /// If the claim names something that the policy does not declare.
    pub fn new(analysis: &'a Analysis, claim: &Never) -> Result<Self, Diagnostics> {
        let (analysis, claim) = analysis.arbiter(claim)?;
        let attempts = Attempt::all(analysis);
        let by_name = attempts
            .iter()
            .map(|&attempt| (attempt.named(analysis), attempt))
            .collect();
        Ok(Self {
            analysis,
            query: analysis.query(&claim)?,
            attempts,
            by_name,
        })
    }

    /// A run at its launch.
    pub fn start(&self) -> Simulation<'_> {
        Simulation::new(self)
    }

    /// Sequences of the operations that the grants leave room for. The labels will refuse some.
    pub fn operations(&self) -> impl Strategy<Value = Vec<Operation>> + use<> {
        let all: Vec<Operation> = self
            .attempts
            .iter()
            .map(|attempt| attempt.named(self.analysis))
            .collect();
        self.positions()
            .prop_map(move |run| run.into_iter().map(|at| all[at].clone()).collect())
    }

    /// Makes up to `runs` random runs, and shrinks the first that breaks the claim. The same `seed`
    /// gives the same runs.
    pub fn find_leak(&self, runs: u32, seed: u64) -> Option<Leak> {
        let config = Config {
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..Config::default()
        };
        let (mut runner, strategy) = (TestRunner::new(config), self.positions());
        let mut drawn = (0..runs).filter_map(|_| strategy.new_tree(&mut runner).ok());
        let leak = drawn
            .find_map(|run| self.leak_in(run.current().into_iter().map(|at| self.attempts[at])))?;
        let leak = self.prune(leak);
        let shorter = self.shorter_than(leak.len());
        let is_shortest = shorter.is_some();
        let attempts = shorter.flatten().unwrap_or(leak);
        Some(Leak {
            operations: attempts
                .into_iter()
                .map(|it| it.named(self.analysis))
                .collect(),
            is_shortest,
        })
    }

    pub(super) fn attempt(&self, operation: &Operation) -> Option<Attempt> {
        self.by_name.get(operation).copied()
    }

    fn positions(&self) -> impl Strategy<Value = Vec<usize>> + use<> {
        let count = self.attempts.len();
        vec(0..count.max(1), 0..=TRIES * count)
    }

    /// The legal attempts of a run up to its first leak, if it has one.
    fn leak_in(&self, run: impl Iterator<Item = Attempt>) -> Option<Vec<Attempt>> {
        let (mut simulation, mut legal) = (self.start(), Vec::new());
        for attempt in run {
            if simulation.attempt(attempt) {
                legal.push(attempt);
            }
            if simulation.has_leaked() {
                return Some(legal);
            }
        }
        None
    }

    /// Leaves out stretches of a leak, long ones first, until no single attempt can go.
    fn prune(&self, mut leak: Vec<Attempt>) -> Vec<Attempt> {
        let mut stretch = leak.len();
        while stretch > 0 {
            let without = |at: usize| {
                self.leak_in(
                    leak[..at]
                        .iter()
                        .chain(leak.iter().skip(at + stretch))
                        .copied(),
                )
            };
            match (0..leak.len()).step_by(stretch).find_map(without) {
                Some(shorter) => leak = shorter,
                None => stretch /= 2,
            }
        }
        leak
    }

    /// The shortest leak of fewer than `length` attempts, by breadth-first search. The outer `None`
    /// means that the budget ran out.
    fn shorter_than(&self, length: usize) -> Option<Option<Vec<Attempt>>> {
        let mut seen = HashSet::from([self.start().state]);
        let mut pending = VecDeque::from([(self.start(), Vec::new())]);
        let mut budget = SEARCH_BUDGET;
        while let Some((simulation, run)) = pending
            .pop_front()
            .filter(|(_, run)| run.len() + 1 < length)
        {
            budget = budget.checked_sub(self.attempts.len())?;
            for &attempt in &self.attempts {
                let mut next = simulation.clone();
                if next.attempt(attempt) && seen.insert(next.state.clone()) {
                    let run = [run.as_slice(), &[attempt]].concat();
                    if next.has_leaked() {
                        return Some(Some(run));
                    }
                    pending.push_back((next, run));
                }
            }
        }
        Some(None)
    }
}
