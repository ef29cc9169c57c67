//! Compiles a rule for each system call into a seccomp program.
//!
//! The kernel translates a program at every launch, in time that grows with its length. So the call
//! is found by binary search over ranges of numbers, and each rule and verdict is written once.

use std::mem::offset_of;
use std::ops::Range;

use libc::{BPF_JEQ, BPF_JGE, BPF_JSET, seccomp_data, sock_filter};

use super::{Action, Rule, Test};

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xC000_003E;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
const AUDIT_ARCH: u32 = 0xC000_00B7;

/// How many instructions a conditional jump can skip, less room to bring its other target near.
const REACH: usize = u8::MAX as usize - 1;
/// So many single calls amid one rule are compared one by one, which is shorter than a search.
const FEW: usize = 4;

/// Compiles `rules`, which are indexed by call number. A higher number gives ENOSYS, on which
/// programs fall back to older calls. Another ABI has other numbers, so it ends the process.
pub(crate) fn compile(rules: &[Rule]) -> Vec<sock_filter> {
    let unknown = Rule::always(Action::Fail(nix::Error::ENOSYS));
    let mut ranges: Vec<(Range<u32>, &Rule)> = Vec::new();
    // Twice, as the last range is open and must not be taken for a single call.
    for (number, rule) in (0..).zip(rules.iter().chain([&unknown, &unknown])) {
        match ranges.last_mut() {
            Some((numbers, last)) if *last == rule => numbers.end = number + 1,
            _ => ranges.push((number..number + 1, rule)),
        }
    }
    let mut program = Program::default();
    let search = program.search(&ranges);
    let ours = program.then(load(offset_of!(seccomp_data, nr)), search);
    let foreign = program.push(statement(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS));
    let check = program.branch(BPF_JEQ, AUDIT_ARCH, ours, foreign);
    program.then(load(offset_of!(seccomp_data, arch)), check);
    program.reversed.into_iter().rev().collect()
}

/// An instruction, counted from the end.
type Label = usize;

/// Written from the end, since jumps only go forward.
#[derive(Default)]
struct Program<'a> {
    reversed: Vec<sock_filter>,
    /// Where each was last written.
    verdicts: Vec<(Action, Label)>,
    rules: Vec<(&'a Rule, Label)>,
}

impl<'a> Program<'a> {
    /// Picks among `ranges`, knowing that the number is in one of them.
    fn search(&mut self, ranges: &[(Range<u32>, &'a Rule)]) -> Label {
        let widest = ranges.iter().max_by_key(|(numbers, _)| numbers.len());
        let usual = widest.unwrap_or(&ranges[0]).1;
        let others = || ranges.iter().filter(|(_, rule)| *rule != usual);
        if others().all(|(numbers, _)| numbers.len() == 1) && others().count() <= FEW {
            return others().fold(self.rule(usual), |next, (numbers, rule)| {
                let rule = self.rule(rule);
                self.branch(BPF_JEQ, numbers.start, rule, next)
            });
        }
        let (lower, upper) = ranges.split_at(ranges.len() / 2);
        let (above, below) = (self.search(upper), self.search(lower));
        self.branch(BPF_JGE, upper[0].0.start, above, below)
    }

    fn rule(&mut self, rule: &'a Rule) -> Label {
        if rule.cases.is_empty() {
            return self.verdict(rule.otherwise);
        } else if let Some((_, label)) = self.rules.iter().find(|(other, _)| *other == rule) {
            return *label;
        }
        let mut start = self.verdict(rule.otherwise);
        for (tests, action) in rule.cases.iter().rev() {
            let (verdict, next_case) = (self.verdict(*action), start);
            start = tests
                .iter()
                .rfold(verdict, |hit, test| self.test(test, hit, next_case));
        }
        self.rules.push((rule, start));
        start
    }

    fn test(&mut self, test: &Test, hit: Label, miss: Label) -> Label {
        let mut start;
        if test.values == [0] {
            start = self.branch(BPF_JSET, test.mask, miss, hit);
        } else {
            let values = test.values.iter();
            start = values.rfold(miss, |next, value| self.branch(BPF_JEQ, *value, hit, next));
            if test.mask != u32::MAX {
                start = self.then(statement(libc::BPF_ALU | libc::BPF_AND, test.mask), start);
            }
        }
        self.then(load(test.offset), start)
    }

    fn verdict(&mut self, action: Action) -> Label {
        let last = self.verdicts.iter().rfind(|(other, _)| *other == action);
        match last {
            Some((_, label)) if self.distance(*label) < REACH => *label,
            _ => {
                self.verdicts.push((action, self.reversed.len()));
                self.push(finish(action))
            }
        }
    }

    fn branch(&mut self, comparison: u32, k: u32, if_true: Label, if_false: Label) -> Label {
        let [if_true, if_false] = [if_true, if_false].map(|target| self.within(REACH, target));
        self.push(sock_filter {
            jt: narrow(self.distance(if_true)),
            jf: narrow(self.distance(if_false)),
            ..statement(libc::BPF_JMP | comparison, k)
        })
    }

    fn then(&mut self, instruction: sock_filter, next: Label) -> Label {
        self.within(0, next);
        self.push(instruction)
    }

    /// `target`, or if that is too far, a long jump to it.
    fn within(&mut self, reach: usize, target: Label) -> Label {
        match self.distance(target) {
            far if far > reach => self.push(statement(libc::BPF_JMP | libc::BPF_JA, narrow(far))),
            _ => target,
        }
    }

    /// How many instructions the next one to be written has to skip.
    fn distance(&self, target: Label) -> usize {
        self.reversed.len() - 1 - target
    }

    fn push(&mut self, instruction: sock_filter) -> Label {
        self.reversed.push(instruction);
        self.reversed.len() - 1
    }
}

#[expect(
    clippy::expect_used,
    reason = "sizes come from difc's own rules, and must never wrap"
)]
fn narrow<From: TryInto<To, Error: std::fmt::Debug>, To>(value: From) -> To {
    value
        .try_into()
        .expect("a seccomp rule fits its instruction")
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: narrow(code),
        jt: 0,
        jf: 0,
        k,
    }
}

fn load(offset: usize) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, narrow(offset))
}

fn finish(action: Action) -> sock_filter {
    let verdict = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | (errno as i32).cast_unsigned(),
        Action::Route => libc::SECCOMP_RET_USER_NOTIF,
    };
    statement(libc::BPF_RET | libc::BPF_K, verdict)
}

#[cfg(test)]
pub(super) mod tests {
    use nix::errno::Errno;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// What a compiled program decides, for tests of the program itself.
    pub(crate) fn evaluate(code: &[sock_filter], number: u32, args: [u64; 6]) -> Action {
        let mut data = [
            number.to_le_bytes(),
            AUDIT_ARCH.to_le_bytes(),
            [0; 4],
            [0; 4],
        ]
        .concat();
        data.extend(args.iter().flat_map(|arg| arg.to_le_bytes()));
        let (mut at, mut value) = (0, 0);
        loop {
            let sock_filter {
                code: op,
                jt,
                jf,
                k,
            } = code[at];
            let branch = |taken: bool| usize::from(if taken { jt } else { jf });
            at += 1;
            match op {
                0x20 => value = u32::from_le_bytes(data[k as usize..][..4].try_into().unwrap()),
                0x54 => value &= k,
                0x05 => at += k as usize,
                0x15 => at += branch(value == k),
                0x35 => at += branch(value >= k),
                0x45 => at += branch(value & k != 0),
                0x06 if k == libc::SECCOMP_RET_ALLOW => return Action::Allow,
                0x06 if k == libc::SECCOMP_RET_USER_NOTIF => return Action::Route,
                0x06 => {
                    return Action::Fail(Errno::from_raw(
                        (k ^ libc::SECCOMP_RET_ERRNO).cast_signed(),
                    ));
                }
                _ => panic!("unexpected instruction {op:#x}"),
            }
        }
    }

    fn any_rule() -> impl Strategy<Value = Rule> {
        let actions = [
            Action::Allow,
            Action::Route,
            Action::Fail(Errno::EPERM),
            Action::Fail(Errno::ENOSYS),
        ];
        let action = prop::sample::select(actions.to_vec());
        let test = (
            0..2_usize,
            prop::sample::select(vec![-1, 1, 2]),
            vec(0..4, 0..3),
        )
            .prop_map(|(arg, mask, values)| Test::masked(arg, mask, &values));
        let cases = prop_oneof![
            Just(Vec::new()),
            vec((vec(test, 0..3), action.clone()), 0..4)
        ];
        (cases, action).prop_map(|(cases, otherwise)| Rule { cases, otherwise })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Most of these programs are far longer than a conditional jump.
        #[test]
        fn a_program_decides_as_its_rules_do(
            choice in vec(any_rule(), 1..80),
            runs in vec((any::<prop::sample::Index>(), 1..3_usize), 0..250),
        ) {
            let repeated = |(index, len): &(prop::sample::Index, usize)| vec![index.get(&choice).clone(); *len];
            let rules = Vec::from_iter(runs.iter().flat_map(repeated));
            let code = compile(&rules);
            for number in (0..narrow::<_, u32>(rules.len() + 3)).chain([u32::MAX]) {
                for args in (0..16).map(|both| [both % 4, both / 4, 0, 0, 0, 0]) {
                    let rule = rules.get(number as usize);
                    let expected = rule.map_or(Action::Fail(Errno::ENOSYS), |rule| rule.decide(&args));
                    prop_assert_eq!(evaluate(&code, number, args), expected);
                }
            }
        }
    }
}
