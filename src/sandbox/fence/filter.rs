//! Compiles rules on system calls into a seccomp filter.
//!
//! The filter is a binary search. The kernel runs it once for each system call's number as it is
//! installed, so a list would make every cell slower to start.

use std::collections::BTreeMap;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long,
    sock_filter,
};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
#[cfg(target_arch = "riscv64")]
const ARCHITECTURE: u32 = 0xc000_00f3;
/// x32 calls pass the check of the architecture, under numbers from here on.
const FIRST_X32_CALL: u32 = 0x4000_0000;
/// Places in `seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCHITECTURE_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

/// About the lower 32 bits of one argument, which is all that the kernel reads of an `int`.
#[derive(Clone, Copy)]
pub enum Test {
    Eq(u64),
    Ne(u64),
    /// A mask, and what must be left of the argument.
    Masked(u64, u64),
}

/// An argument's position, and a test.
pub type Condition = (u8, Test);

/// Of the rules for a call, the first whose conditions all hold gives the verdict. Without one, the
/// call is allowed.
#[derive(Default)]
pub struct Filter {
    rules: BTreeMap<u32, Vec<(Vec<Condition>, u32)>>,
    verdict: u32,
}

pub fn failure(errno: libc::c_int) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

fn step(code: u32, k: u32) -> sock_filter {
    jump(code, k, 0, 0)
}

fn jump(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    let code = code as u16;
    sock_filter { code, jt, jf, k }
}

fn load(at: u32) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, at)
}

impl Filter {
    /// Sets the verdict of the rules that follow.
    pub fn giving(&mut self, verdict: u32) -> &mut Self {
        self.verdict = verdict;
        self
    }

    pub fn always(&mut self, calls: &[c_long]) -> &mut Self {
        calls
            .iter()
            .fold(self, |filter, call| filter.when(*call, []))
    }

    pub fn when(
        &mut self,
        call: c_long,
        conditions: impl IntoIterator<Item = Condition>,
    ) -> &mut Self {
        let rule = (conditions.into_iter().collect(), self.verdict);
        self.rules.entry(call as u32).or_default().push(rule);
        self
    }

    pub fn compile(&self) -> Vec<sock_filter> {
        // Each range of numbers has the steps that decide it.
        let allow = vec![step(BPF_RET, libc::SECCOMP_RET_ALLOW)];
        let mut ranges = BTreeMap::from([
            (0, allow.clone()),
            (FIRST_X32_CALL, vec![step(BPF_RET, failure(libc::ENOSYS))]),
        ]);
        for (call, rules) in &self.rules {
            ranges.insert(*call, decide(rules));
            ranges.insert(call + 1, allow.clone());
        }
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.dedup_by(|(_, later), (_, earlier)| matches!((&later[..], &earlier[..]), ([a], [b]) if a.k == b.k));
        let start = [
            load(ARCHITECTURE_AT),
            jump(BPF_JMP | BPF_JEQ, ARCHITECTURE, 1, 0),
            step(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS),
            load(NUMBER_AT),
        ];
        start.into_iter().chain(search(&ranges)).collect()
    }
}

fn search(ranges: &[(u32, Vec<sock_filter>)]) -> Vec<sock_filter> {
    if let [(_, steps)] = ranges {
        return steps.clone();
    }
    let (lower, upper) = ranges.split_at(ranges.len() / 2);
    let (bound, lower) = (upper[0].0, search(lower));
    let branch = match u8::try_from(lower.len()) {
        Ok(length) => vec![jump(BPF_JMP | BPF_JGE, bound, length, 0)],
        Err(_) => vec![
            jump(BPF_JMP | BPF_JGE, bound, 0, 1),
            step(BPF_JMP | BPF_JA, lower.len() as u32),
        ],
    };
    [branch, lower, search(upper)].concat()
}

fn decide(rules: &[(Vec<Condition>, u32)]) -> Vec<sock_filter> {
    let mut all = Vec::new();
    for (conditions, verdict) in rules {
        // It is built from its end, so that each test knows how far the next rule is.
        let mut steps = vec![step(BPF_RET, *verdict)];
        for (position, test) in conditions.iter().rev() {
            let rest = steps.len() as u8;
            let equals = |value: u64, jt, jf| jump(BPF_JMP | BPF_JEQ, value as u32, jt, jf);
            match *test {
                Test::Eq(value) => steps.push(equals(value, 0, rest)),
                Test::Ne(value) => steps.push(equals(value, rest, 0)),
                Test::Masked(mask, value) => {
                    steps.extend([equals(value, 0, rest), step(BPF_ALU | BPF_AND, mask as u32)])
                }
            }
            steps.push(load(ARGUMENTS_AT + 8 * u32::from(*position)));
        }
        all.extend(steps.into_iter().rev());
        if conditions.is_empty() {
            return all;
        }
    }
    all.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the kernel would run it.
    fn run(program: &[sock_filter], number: u32, arguments: [u32; 2]) -> u32 {
        let data = [number, ARCHITECTURE, 0, 0, arguments[0], 0, arguments[1]];
        let (mut at, mut value) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[at];
            let branch = |holds| usize::from(if holds { jt } else { jf });
            at += 1;
            match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_LD | BPF_W | BPF_ABS => value = data[k as usize / 4],
                code if code == BPF_ALU | BPF_AND => value &= k,
                code if code == BPF_JMP | BPF_JEQ => at += branch(value == k),
                code if code == BPF_JMP | BPF_JGE => at += branch(value >= k),
                _ => at += k as usize,
            }
        }
    }

    #[test]
    fn every_number_gets_the_verdict_of_its_first_rule_that_holds() {
        let mut filter = Filter::default();
        for number in 0..450 {
            match number % 5 {
                0 | 1 => filter.giving(1).always(&[number]),
                2 => filter
                    .giving(2)
                    .when(number, [(0, Test::Ne(7)), (1, Test::Masked(6, 2))])
                    .giving(3)
                    .when(number, [(0, Test::Eq(7))]),
                _ => continue,
            };
        }
        let program = filter.compile();
        let allow = libc::SECCOMP_RET_ALLOW;
        for number in 0..500 {
            let expected = match number % 5 {
                0 | 1 if number < 450 => [1; 3],
                2 if number < 450 => [2, 3, allow],
                _ => [allow; 3],
            };
            assert_eq!(
                [[0, 3], [7, 3], [0, 6]].map(|arguments| run(&program, number, arguments)),
                expected
            );
        }
        assert_eq!(
            run(&program, FIRST_X32_CALL + 3, [0, 0]),
            failure(libc::ENOSYS)
        );
    }
}
