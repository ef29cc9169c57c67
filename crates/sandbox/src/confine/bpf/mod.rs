//! A rule for a system call, in terms that a seccomp program can test.

mod program;

use std::mem::offset_of;

use libc::seccomp_data;
use nix::errno::Errno;

pub(crate) use self::program::compile;
#[cfg(test)]
pub(super) use self::program::tests::evaluate;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Allow,
    Fail(Errno),
    /// The monitor decides.
    Route,
}

/// Holds if half of an argument, masked, is one of `values`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Test {
    offset: usize,
    mask: u32,
    values: Vec<u32>,
}

impl Test {
    /// Looks at the low half only, which is all that the kernel reads of an `int`.
    pub(crate) fn masked(arg: usize, mask: i32, values: &[i32]) -> Self {
        Self {
            offset: offset_of!(seccomp_data, args) + arg * size_of::<u64>(),
            mask: mask.cast_unsigned(),
            values: values.iter().map(|value| value.cast_unsigned()).collect(),
        }
    }

    pub(crate) fn one_of(arg: usize, values: &[i32]) -> Self {
        Self::masked(arg, -1, values)
    }

    pub(crate) fn lacks(arg: usize, bits: i32) -> Self {
        Self::masked(arg, bits, &[0])
    }

    /// Two tests that together match all 64 bits.
    pub(crate) fn exactly(arg: usize, value: usize) -> [Self; 2] {
        let [a, b, c, d, e, f, g, h] = value.to_le_bytes();
        let low = Self::one_of(arg, &[i32::from_le_bytes([a, b, c, d])]);
        let high = Self::one_of(arg, &[i32::from_le_bytes([e, f, g, h])]);
        [
            low,
            Self {
                offset: high.offset + size_of::<u32>(),
                ..high
            },
        ]
    }
}

/// The action of the first case whose tests all hold, or else `otherwise`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rule {
    cases: Vec<(Vec<Test>, Action)>,
    otherwise: Action,
}

impl Rule {
    pub(crate) const fn always(otherwise: Action) -> Self {
        Self {
            cases: Vec::new(),
            otherwise,
        }
    }

    /// Adds an exception, which comes before those already there.
    pub(crate) fn except(&mut self, tests: Vec<Test>, action: Action) {
        self.cases.insert(0, (tests, action));
    }

    /// What the compiled rule does with these arguments.
    pub(crate) fn decide(&self, args: &[u64; 6]) -> Action {
        let holds = |test: &Test| {
            let at = test.offset - offset_of!(seccomp_data, args);
            let bytes = args[at / 8].to_le_bytes();
            let half = u32::from_le_bytes(std::array::from_fn(|byte| bytes[at % 8 + byte]));
            test.values.contains(&(half & test.mask))
        };
        let case = self.cases.iter().find(|(tests, _)| tests.iter().all(holds));
        case.map_or(self.otherwise, |(_, action)| *action)
    }

    /// Sends the monitor the calls whose action is `chosen`.
    pub(crate) fn route(&mut self, chosen: impl Fn(Action) -> bool) {
        let actions = self.cases.iter_mut().map(|(_, action)| action);
        for action in actions
            .chain([&mut self.otherwise])
            .filter(|action| chosen(**action))
        {
            *action = Action::Route;
        }
    }
}
