//! `memmove` and `memset` for x86_64 components. The compiler's own use string instructions, which
//! take longer to start than a message takes to copy.

core::arch::global_asm!(include_str!("memory_ops.s"));

// These take the place of the compiler's, which are weak.
#[cfg(target_os = "none")]
core::arch::global_asm!(
    ".globl memcpy, memmove, memset",
    "memcpy:",
    "memmove:",
    "jmp bulkhead_memmove",
    "memset:",
    "jmp bulkhead_memset",
);

#[cfg(test)]
mod tests {
    unsafe extern "C" {
        fn bulkhead_memmove(to: *mut u8, from: *const u8, bytes: usize) -> *mut u8;
        fn bulkhead_memset(to: *mut u8, value: i32, bytes: usize) -> *mut u8;
    }

    const LENGTHS: std::ops::Range<usize> = 0..300;

    fn pattern() -> Vec<u8> {
        (0..700).map(|at| (at % 251) as u8).collect()
    }

    #[test]
    fn a_move_changes_exactly_its_target_whatever_the_overlap() {
        for bytes in LENGTHS {
            for (from, to) in
                [0, 1, 7, 16, 31, 63, 64, 65, 130, 350].map(|it| [(it, 3), (3, it)]).concat()
            {
                let (mut found, mut expected) = (pattern(), pattern());
                expected.copy_within(from..from + bytes, to);
                let start = found.as_mut_ptr();
                // SAFETY: `copy_within` has checked both ranges.
                unsafe {
                    assert_eq!(
                        bulkhead_memmove(start.add(to), start.add(from), bytes),
                        start.add(to)
                    )
                };
                assert!(found == expected, "{bytes} bytes from {from} to {to}");
            }
        }
    }

    #[test]
    fn a_fill_changes_exactly_its_target() {
        for bytes in LENGTHS {
            let (mut found, mut expected) = (pattern(), pattern());
            expected[5..][..bytes].fill(0xfe);
            let start = found[5..].as_mut_ptr();
            // SAFETY: the same range was just filled in a vector of the same length.
            assert_eq!(unsafe { bulkhead_memset(start, 0x1fe, bytes) }, start);
            assert!(found == expected, "{bytes} bytes");
        }
    }
}
