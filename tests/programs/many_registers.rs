//! More values are live over a switch than x86_64 has registers for without APX. This is compiled, and never run.

use marline::fiber::Fiber;

#[unsafe(no_mangle)]
fn keep_many_values_over_a_switch(other: Fiber<'_>, values: &mut [u64; 20]) {
    macro_rules! keep {
        () => { other.switch_to() };
        ($index:literal $($rest:literal)*) => {{
            // SAFETY: the pointer comes from a reference.
            let value = unsafe { (&raw const values[$index]).read_volatile() };
            keep!($($rest)*);
            // SAFETY: as above.
            unsafe { (&raw mut values[$index]).write_volatile(value) };
        }};
    }
    keep!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
}
