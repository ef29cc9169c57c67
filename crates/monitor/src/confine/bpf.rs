//! Compiles a rule for each system call into a seccomp program.
//!
//! The program finds the call by binary search over ranges of numbers that share a rule. The kernel
//! installs such a tree ten times faster than a list, which matters at every launch.

use std::mem::offset_of;

use libc::{seccomp_data, sock_filter};
use nix::errno::Errno;

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xC000_003E;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
const AUDIT_ARCH: u32 = 0xC000_00B7;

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
            .filter(|it| chosen(**it))
        {
            *action = Action::Route;
        }
    }

    fn emit(&self, code: &mut Vec<sock_filter>) {
        for (tests, action) in &self.cases {
            let size = |test: &Test| 2 + test.values.len();
            // Instructions from the end of the current test to the next case.
            let mut to_next_case = tests.iter().map(size).sum::<usize>() + 1;
            for test in tests {
                to_next_case -= size(test);
                code.push(load(test.offset));
                code.push(statement(
                    libc::BPF_ALU | libc::BPF_AND | libc::BPF_K,
                    test.mask,
                ));
                for (after, value) in (0..test.values.len()).rev().zip(&test.values) {
                    let miss = if after == 0 { to_next_case } else { 0 };
                    code.push(jump(libc::BPF_JEQ, *value, after, miss));
                }
            }
            code.push(finish(*action));
        }
        code.push(finish(self.otherwise));
    }
}

/// Compiles `rules`, which are indexed by call number. A higher number gives ENOSYS, on which
/// programs fall back to older calls. Another ABI has other numbers, so it ends the process.
pub(crate) fn compile(rules: &[Rule]) -> Vec<sock_filter> {
    let unknown = Rule::always(Action::Fail(Errno::ENOSYS));
    let mut ranges: Vec<(u32, &Rule)> = (0..).zip(rules.iter().chain([&unknown])).collect();
    ranges.dedup_by_key(|(_, rule)| *rule);
    let mut code = vec![
        load(offset_of!(seccomp_data, arch)),
        jump(libc::BPF_JEQ, AUDIT_ARCH, 1, 0),
        statement(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_KILL_PROCESS),
        load(offset_of!(seccomp_data, nr)),
    ];
    code.extend(search(&ranges));
    code
}

/// Code that picks among `ranges`, each given by its first number.
fn search(ranges: &[(u32, &Rule)]) -> Vec<sock_filter> {
    let mut code = Vec::new();
    match ranges.split_at(ranges.len() / 2) {
        ([], [(_, rule), ..]) => rule.emit(&mut code),
        (lower, upper @ [(pivot, _), ..]) => {
            let lower = search(lower);
            if lower.len() <= u8::MAX.into() {
                code.push(jump(libc::BPF_JGE, *pivot, lower.len(), 0));
            } else {
                code.push(jump(libc::BPF_JGE, *pivot, 0, 1));
                code.push(statement(libc::BPF_JMP | libc::BPF_JA, narrow(lower.len())));
            }
            code.extend(lower);
            code.extend(search(upper));
        }
        (_, []) => {}
    }
    code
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

fn jump(comparison: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    let statement = statement(libc::BPF_JMP | comparison | libc::BPF_K, k);
    sock_filter {
        jt: narrow(if_true),
        jf: narrow(if_false),
        ..statement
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

/// What a compiled program decides, for tests of the program itself.
#[cfg(test)]
pub(super) fn evaluate(code: &[sock_filter], number: u32, args: [u64; 6]) -> Action {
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
            0x06 if k == libc::SECCOMP_RET_ALLOW => return Action::Allow,
            0x06 if k == libc::SECCOMP_RET_USER_NOTIF => return Action::Route,
            0x06 => {
                return Action::Fail(Errno::from_raw((k ^ libc::SECCOMP_RET_ERRNO).cast_signed()));
            }
            _ => panic!("unexpected instruction {op:#x}"),
        }
    }
}
