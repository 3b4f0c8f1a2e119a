use super::*;
use crate::{Style, made_up::MadeUp};
use rocsys_trace_schema::WaitKind;

/// A seeded source of noise.
struct Noise(u64);

impl Noise {
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((self.0 >> 11) as f64 + 0.5) / (1u64 << 53) as f64
    }

    /// A factor around 1 with this standard deviation, which leans to the slow side as timings do.
    fn factor(&mut self, deviation: f64) -> f64 {
        let skewed = (0..4).map(|_| -self.uniform().ln()).sum::<f64>();
        1.0 + deviation * (skewed - 4.0) / 2.0
    }
}

/// Three main ranges and forty small, very noisy ones. Each run has a speed of its own, too.
fn noisy_run(noise: &mut Noise, solve_factor: f64) -> Measurement {
    let mut run = MadeUp::new();
    let speed = noise.factor(0.01);
    for (name, length) in [("solve", 400e3 * solve_factor), ("halo", 200e3), ("output", 100e3)] {
        run.spend(name, (length * speed * noise.factor(0.02)) as u64);
    }
    for small in 0..40 {
        run.spend(&format!("small {small}"), (8e3 * speed * noise.factor(0.3)) as u64);
    }
    Measurement::of(&run.finish().recordings).unwrap()
}

fn noisy_diff(seed: u64, solve_factor: f64) -> Diff {
    let mut noise = Noise(seed);
    let [base, new] = [1.0, solve_factor].map(|it| [(); 5].map(|()| noisy_run(&mut noise, it)));
    Diff::between(&base, &new, Some(5.0))
}

fn change<'a>(diff: &'a Diff, name: &str) -> &'a Change {
    diff.changes.iter().find(|change| change.name == name).expect(name)
}

fn exact_run(ranges: &[(&str, u64)]) -> [Measurement; 1] {
    let mut run = MadeUp::new();
    ranges.iter().for_each(|&(name, length)| run.spend(name, length));
    [Measurement::of(&run.finish().recordings).unwrap()]
}

#[test]
fn noise_alone_raises_at_most_one_alarm_in_twenty() {
    let is_alarm =
        |change: &Change| !matches!(change.verdict, Verdict::Same | Verdict::WithinNoise);
    let alarms =
        (0..200).filter(|&seed| noisy_diff(seed, 1.0).changes.iter().any(is_alarm)).count();
    println!("{alarms} false alarms in 200");
    assert!(alarms <= 10);
}

#[test]
fn a_main_range_that_is_a_tenth_slower_is_found() {
    let found = (0..200).filter(|&seed| change(&noisy_diff(seed, 1.1), "solve").past_limit).count();
    println!("found {found} times in 200");
    assert!(found >= 190);
}

#[test]
fn the_text_gives_intervals_and_a_verdict() {
    insta::assert_snapshot!(noisy_diff(3, 1.1).text(Style::PLAIN, false));
}

#[test]
fn a_small_range_that_doubles_does_not_matter() {
    let [base, new] = [1, 2].map(|length| exact_run(&[("main", 1000), ("tiny", length)]));
    let diff = Diff::between(&base, &new, Some(1.0));
    assert_eq!(change(&diff, "tiny").verdict, Verdict::Same);
    assert!(!diff.has_regression());
}

#[test]
fn a_new_name_fails_only_through_the_whole_run() {
    let base = exact_run(&[("old", 1000)]);
    let renamed = Diff::between(&base, &exact_run(&[("new", 1000)]), Some(5.0));
    let verdicts = ["old", "new"].map(|name| change(&renamed, name).verdict);
    assert_eq!(verdicts, [Verdict::Removed, Verdict::Added]);
    assert!(!renamed.has_regression());
    assert!(
        Diff::between(&base, &exact_run(&[("old", 1000), ("new", 99)]), Some(5.0)).has_regression()
    );
}

#[test]
fn the_limit_decides_between_single_runs() {
    let [base, new] = [1000, 1030].map(|length| exact_run(&[("main", length)]));
    let fails = |limit| Diff::between(&base, &new, limit).has_regression();
    assert_eq!([None, Some(2.0), Some(4.0)].map(fails), [false, true, false]);
    assert!(!Diff::between(&new, &base, Some(2.0)).has_regression());
}

#[test]
fn a_run_whose_gpu_records_were_dropped_is_flawed() {
    let mut run = MadeUp::new();
    run.recorder.count(rocsys_trace_schema::Incident::GpuRecordsDropped, 1);
    let measurement = Measurement::of(&run.finish().recordings).unwrap();
    assert_eq!(measurement.flaw(), Some("dropped GPU records"));
}

/// A run of 10 s whose function `hot` was throttled after 1 ms.
fn throttled_run(unrecorded_ms: Option<u64>) -> [Measurement; 1] {
    let mut run = MadeUp::new();
    run.within(rocsys_trace_schema::EventTypeId::FUNCTION, "hot", |run| run.now += 1000);
    run.spend("rest", 9_999_000);
    run.recorder.throttled(rocsys_trace_schema::ThrottledSite {
        name: "hot".into(),
        calls: 1,
        total_ns: 1_000_000,
        unrecorded_calls: 9,
        unrecorded_ns: unrecorded_ms.map(|it| it * 1_000_000),
    });
    [Measurement::of(&run.finish().recordings).unwrap()]
}

#[test]
fn a_throttled_total_is_compared_only_as_far_as_it_is_known() {
    for (base, new, verdict) in [
        (Some(100), Some(900), Verdict::Slower),
        (Some(4000), Some(4220), Verdict::WithinNoise),
        (None, None, Verdict::Unknown),
        (Some(900), None, Verdict::Unknown),
        (None, Some(900), Verdict::Unknown),
    ] {
        let diff = Diff::between(&throttled_run(base), &throttled_run(new), Some(5.0));
        assert_eq!(change(&diff, "hot").verdict, verdict, "{base:?} {new:?}");
    }
}

/// Its start-up and its first step take the same time, however many steps follow.
fn training(steps: u64, backward: u64) -> [Measurement; 1] {
    let mut run = MadeUp::new();
    run.range("main", |run| {
        run.spend("set up", 50_000);
        for step in 0..steps {
            run.range(&format!("step {step}"), |run| {
                run.spend("forward", if step == 0 { 30_000 } else { 1000 });
                let launch = run.range("backward", |run| run.call("hipLaunchKernel", backward));
                run.kernel("gemm", launch, run.now, run.now + 500);
            });
            run.spend("log", 100);
        }
    });
    [Measurement::of(&run.finish().recordings).unwrap()]
}

#[test]
fn runs_of_different_lengths_are_compared_per_step() {
    for (base, new) in [(10, 40), (40, 10)] {
        let same = Diff::between(&training(base, 2000), &training(new, 2000), Some(5.0));
        assert!(
            same.per_step && same.changes.iter().all(|it| it.verdict == Verdict::Same),
            "{same:?}"
        );
        let slower = Diff::between(&training(base, 2000), &training(new, 2600), Some(5.0));
        let figures = |name| (change(&slower, name).base_ns, change(&slower, name).new_ns);
        assert_eq!(figures("backward"), (2_000_000, 2_600_000));
        assert_eq!(figures("gemm"), (500_000, 500_000));
        assert_eq!(figures("set up"), (50_000_000, 50_000_000));
        assert!(slower.has_regression());
    }
    assert!(!Diff::between(&training(10, 2000), &training(10, 2000), None).per_step);
}

/// A set-up, and steps that compute, wait for a lock and wait for a GPU, beside an idle thread.
/// The lengths are in milliseconds.
fn sampled(steps: u64, [compute, lock, sync]: [u64; 3]) -> [Measurement; 1] {
    let mut run = MadeUp::new();
    let spend = |run: &mut MadeUp, compute: u64, lock: u64| {
        for _ in 0..compute {
            run.now += 1000;
            run.sample(run.now - 1, &[("main", 3), ("solve", 9)]);
        }
        run.wait(run.now..run.now + lock * 1000, WaitKind::Lock, &[("update", 7), ("futex", 0)]);
        run.now += lock * 1000;
    };
    spend(&mut run, 300, 200);
    for _ in 0..steps {
        run.range("step", |run| {
            spend(run, compute, lock);
            run.call("hipDeviceSynchronize", sync * 1000);
        });
    }
    run.new_thread();
    run.wait(0..run.now, WaitKind::Condition, &[("pool", 5), ("futex", 0)]);
    [Measurement::of(&run.finish().recordings).unwrap()]
}

#[test]
fn calls_samples_and_waits_explain_a_change_and_fail_no_gate() {
    let diff = Diff::between(&sampled(10, [60, 10, 10]), &sampled(10, [10, 40, 25]), Some(5.0));
    let found = ["solve", "lock in update", "hipDeviceSynchronize"].map(|name| change(&diff, name));
    let found =
        found.map(|it| (&*it.kind, it.verdict, it.base_ns / 1_000_000, it.new_ns / 1_000_000));
    let expected = [
        ("sample", Verdict::Faster, 900, 400),
        ("wait", Verdict::Slower, 300, 600),
        ("hip_call", Verdict::Slower, 100, 250),
    ];
    assert_eq!(found, expected);
    assert!(!diff.has_regression());
}

#[test]
fn a_few_more_samples_and_the_waits_of_idle_threads_are_no_news() {
    let diff = Diff::between(&sampled(10, [20, 10, 10]), &sampled(10, [24, 50, 10]), None);
    assert_eq!(change(&diff, "solve").verdict, Verdict::WithinNoise);
    let [usual, all] = [false, true].map(|all| diff.text(Style::PLAIN, all));
    assert!(usual.contains("lock in update") && !usual.contains("pool"), "{usual}");
    assert!(all.contains("condition in pool"), "{all}");
}

#[test]
fn samples_and_waits_are_compared_per_step_without_the_set_up() {
    let diff = Diff::between(&sampled(10, [20, 10, 10]), &sampled(30, [20, 10, 10]), None);
    for (name, milliseconds) in
        [("solve", 20), ("lock in update", 10), ("hipDeviceSynchronize", 10)]
    {
        let Change { per_step, base_ns, new_ns, .. } = *change(&diff, name);
        assert_eq!(
            (per_step, base_ns, new_ns),
            (true, milliseconds * 1_000_000, base_ns),
            "{name}"
        );
    }
}

#[test]
fn samples_are_not_compared_with_a_run_that_has_none() {
    let diff = Diff::between(&exact_run(&[("main", 1000)]), &sampled(10, [20, 10, 10]), None);
    assert!(diff.changes.iter().all(|it| it.kind != "sample" && it.kind != "wait"));
    assert!(diff.text(Style::PLAIN, false).contains("only some runs have them"));
}

#[test]
fn a_window_is_not_called_the_whole_run() {
    let window = |length| {
        let mut run = MadeUp::new();
        run.spend("solve", length);
        let mut run = run.finish();
        run.recordings[0].run_mut().window_offset = 1;
        Measurement::of(&run.recordings).unwrap()
    };
    let diff = Diff::between(&[window(1000)], &[window(2000)], None);
    assert_eq!(change(&diff, "(window)").verdict, Verdict::Slower);
    assert!(diff.changes.iter().all(|it| it.name != WHOLE_RUN.1));
}
