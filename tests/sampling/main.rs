//! Call-stack sampling and polling, end to end.

mod cpu_counters;
mod harmless;
mod limits;
mod polling;
mod profile;
mod stacks;
mod symbols;
mod waits;

/// Runs each function, which takes the sampling mode, as a test of each mode.
#[macro_export]
macro_rules! in_both_modes {
    ($($test:ident),* $(,)?) => {
        mod perf {
            $(#[test]
            fn $test() {
                rocsys_test_support::need!($crate::profile::perf_works());
                super::$test("perf");
            })*
        }
        mod timer {
            $(#[test]
            fn $test() {
                super::$test("timer");
            })*
        }
    };
}
