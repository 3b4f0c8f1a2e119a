//! A sampled program behaves as it does alone.

use crate::profile::{Profile, program, sampled};
use rocsys_test_support::{Scratch, need};

crate::in_both_modes!(waits_timers_handlers_and_masks_stay_the_programs);

#[test]
fn a_sanitizer_does_not_object_to_the_copy_of_the_stack() {
    let sanitized = program("shares").flags(["-fsanitize=address", "-static-libasan"]);
    let (shares, scratch) = (need!(sanitized.compile()), Scratch::new());
    sampled(&scratch, "timer", &[], &shares)
        .arg("10")
        .env("ASAN_OPTIONS", "detect_leaks=0")
        .succeeds();
    Profile::of(&scratch).reached_through("three_parts", "work;three_parts");
}

fn waits_timers_handlers_and_masks_stay_the_programs(mode: &str) {
    let (undisturbed, scratch) = (need!(program("undisturbed").compile()), Scratch::new());
    sampled(&scratch, mode, &[], &undisturbed).succeeds().stdout_has("undisturbed");
    let profile = Profile::of(&scratch);
    for function in [
        "busy",
        "own_timers_fire_as_set",
        "the_mask_is_the_programs",
        "errno_is_kept",
        "every_handler_is_the_programs",
        "after_resetting_handlers",
    ] {
        profile.reached_through(function, "");
    }
}

#[test]
fn timers_sample_the_threads_of_iso_c_and_leave_its_handlers_alone() {
    let scratch = Scratch::new();
    let iso_c = need!(program("iso_c").flags(["-std=c11"]).compile());
    sampled(&scratch, "timer", &[], &iso_c).succeeds();
    assert!(Profile::of(&scratch).within("in_c11_thread").count() > 0);
}
