//! Reads seccomp filters, to learn what a system call would lead to without making it.

/// How many filters a thread has, from the bytes of its `/proc` status. Before Linux 5.9 that
/// shows only whether there are any, which counts as one.
pub fn filter_count(status: impl Iterator<Item = u8>) -> u64 {
    let (mut line, mut len, mut count) = ([0; 32], 0, 0);
    for byte in status {
        if byte != b'\n' {
            line.get_mut(len).into_iter().for_each(|to| *to = byte);
            len += 1;
            continue;
        }
        let text = line.get(..core::mem::take(&mut len)).unwrap_or_default();
        let number = |key: &[u8]| Some(crate::config::leading_number(text.strip_prefix(key)?)?.0);
        if let Some(filters) = number(b"Seccomp_filters:\t") {
            return filters;
        }
        count = number(b"Seccomp:\t").map_or(count, |mode| mode.min(1));
    }
    count
}

/// Whether the filter surely lets a system call run. `instruction` gives each `sock_filter` as a
/// word. A filter that looks at an argument that is `None` does not.
pub fn allows(
    instruction: impl Fn(usize) -> Option<u64>,
    number: usize,
    arguments: [Option<usize>; 6],
) -> bool {
    const ALLOW: u32 = 0x7fff;
    const LOG: u32 = 0x7ffc;
    const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
    let field = |offset: u32| match offset {
        0 => Some(number as u32),
        4 => Some(AUDIT_ARCH_X86_64),
        _ => {
            let argument = (*arguments.get(offset.checked_sub(16)? as usize / 8)?)?;
            Some((argument >> (offset % 8 * 8)) as u32)
        }
    };
    run(instruction, field).is_some_and(|action| matches!(action >> 16, ALLOW | LOG))
}

/// Interprets the part of classic BPF that seccomp accepts. Jumps go only forwards, so it ends.
fn run(
    instruction: impl Fn(usize) -> Option<u64>,
    field: impl Fn(u32) -> Option<u32>,
) -> Option<u32> {
    const DATA_LEN: u32 = 64;
    let (mut accumulator, mut index, mut memory, mut next) = (0u32, 0u32, [0u32; 16], 0);
    loop {
        let word = instruction(next)?;
        next += 1;
        let (code, constant) = (word as u16, (word >> 32) as u32);
        let operand = if code & 0x08 == 0 { constant } else { index };
        let skip = |is_true| usize::from((word >> if is_true { 16 } else { 24 }) as u8);
        match code {
            0x00 => accumulator = constant,
            0x20 => accumulator = field(constant)?,
            0x60 => accumulator = *memory.get(constant as usize)?,
            0x80 => accumulator = DATA_LEN,
            0x01 => index = constant,
            0x61 => index = *memory.get(constant as usize)?,
            0x81 => index = DATA_LEN,
            0x02 => *memory.get_mut(constant as usize)? = accumulator,
            0x03 => *memory.get_mut(constant as usize)? = index,
            0x07 => index = accumulator,
            0x87 => accumulator = index,
            0x04 | 0x0c => accumulator = accumulator.wrapping_add(operand),
            0x14 | 0x1c => accumulator = accumulator.wrapping_sub(operand),
            0x24 | 0x2c => accumulator = accumulator.wrapping_mul(operand),
            0x34 | 0x3c => accumulator = accumulator.checked_div(operand)?,
            0x44 | 0x4c => accumulator |= operand,
            0x54 | 0x5c => accumulator &= operand,
            0x64 | 0x6c => accumulator = accumulator.wrapping_shl(operand),
            0x74 | 0x7c => accumulator = accumulator.wrapping_shr(operand),
            0xa4 | 0xac => accumulator ^= operand,
            0x84 => accumulator = accumulator.wrapping_neg(),
            0x05 => next += constant as usize,
            0x15 | 0x1d => next += skip(accumulator == operand),
            0x25 | 0x2d => next += skip(accumulator > operand),
            0x35 | 0x3d => next += skip(accumulator >= operand),
            0x45 | 0x4d => next += skip(accumulator & operand != 0),
            0x06 => return Some(constant),
            0x16 => return Some(accumulator),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_are_counted_on_old_and_new_kernels() {
        let groups = format!("Groups:\t{}\n", "1000 ".repeat(99));
        let count = |lines: &str| filter_count((groups.clone() + lines).bytes());
        assert_eq!(count("Seccomp:\t2\nSeccomp_filters:\t12\nOther:\t3\n"), 12);
        assert_eq!(
            [count("Seccomp:\t2\nOther:\t3\n"), count("Seccomp:\t0\n"), count("")],
            [1, 0, 0]
        );
    }

    #[test]
    fn a_filter_is_judged_by_the_arguments_that_it_reads() {
        // Kills for call 41 unless its first argument is 1.
        let filter = [
            (0x20, 0, 0, 0),
            (0x15, 0, 3, 41),
            (0x20, 0, 0, 16),
            (0x15, 1, 0, 1),
            (0x06, 0, 0, 0x8000_0000),
            (0x06, 0, 0, 0x7fff_0000u64),
        ];
        let word = |at| {
            filter.get(at).map(|(code, yes, no, k): &(u64, u64, u64, u64)| {
                code | yes << 16 | no << 24 | k << 32
            })
        };
        let verdict = |number, first| allows(word, number, [first, None, None, None, None, None]);
        assert!(verdict(41, Some(1)) && verdict(42, None));
        assert!(!verdict(41, Some(2)) && !verdict(41, None));
    }

    #[test]
    fn any_instructions_give_a_verdict() {
        let mut state = 1u64;
        let mut random = || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            state >> 20 & 0x1f_0303_00ff
        };
        for _ in 0..20_000 {
            let filter: Vec<u64> = (0..8).map(|_| random()).collect();
            assert!(!allows(
                |at| filter.get(at).copied().filter(|it| *it as u8 != 0x16),
                1,
                [Some(3); 6]
            ));
        }
    }
}
