use crate::*;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use std::{collections::BTreeMap, io};

/// Checks the promises of [`Sink`], and keeps each slice's time.
#[derive(Default)]
struct Checked {
    open: Vec<(SliceId, Nanos)>,
    latest: Nanos,
    spans: BTreeMap<SliceId, (Nanos, Nanos)>,
}

impl Sink for Checked {
    fn begin(&mut self, slice: &Slice) -> io::Result<()> {
        assert!(slice.begin >= self.latest);
        self.latest = slice.begin;
        self.open.push((slice.id, slice.begin));
        Ok(())
    }

    fn end(&mut self, slice: &Slice, end: Nanos, _: Ending) -> io::Result<()> {
        assert_eq!(self.open.pop(), Some((slice.id, slice.begin)));
        assert!(end >= self.latest);
        self.latest = end;
        self.spans.insert(slice.id, (slice.begin, end));
        Ok(())
    }
}

/// Each step waits, then pushes or pops.
fn record(steps: &[(u64, bool)]) -> (tempfile::NamedTempFile, Recording) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recorder = Recorder::new(file.reopen().unwrap(), Origin::default()).unwrap();
    let process = recorder.add_process(&Process::default());
    let thread = recorder.add_thread(&Thread { process, ..Thread::default() });
    let (mut now, mut open) = (0, Vec::new());
    for &(wait, pops) in steps {
        now += wait;
        match open.pop_if(|_| pops) {
            Some(slice) => recorder.end(thread, slice, now, Ending::Normal),
            None => open.push(recorder.begin(thread, now, EventTypeId::PUSHED_RANGE, "step")),
        }
    }
    recorder.finish(None).unwrap();
    let recording = Recording::open(file.path()).unwrap();
    (file, recording)
}

fn spans(
    excerpt: &Excerpt<'_>,
    thinning: Option<&mut Thinning>,
) -> BTreeMap<SliceId, (Nanos, Nanos)> {
    let mut sink = Checked::default();
    excerpt.replay(&mut sink, thinning, &mut |_| {}).unwrap();
    assert!(sink.open.is_empty());
    sink.spans
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn thinning_keeps_the_longest_within_the_limit(
        steps in vec((prop_oneof![0..3u64, 0..2000u64], any::<bool>()), 1..300),
        max_events in 0..200u64,
    ) {
        let (_file, recording) = record(&steps);
        let (excerpt, mut census) = (Excerpt::new(&recording), Census::default());
        excerpt.count(&mut census, &mut |_| {}).unwrap();
        let mut thinning = census.thinning(max_events);
        let kept = spans(&excerpt, thinning.as_mut());
        prop_assert!(2 * kept.len() as u64 <= max_events);
        for (id, (begin, end)) in spans(&excerpt, None) {
            let may_go = thinning.as_ref().is_some_and(|it| end - begin <= it.longest_left_out());
            prop_assert!(kept.get(&id).map_or(may_go, |&span| span == (begin, end)));
        }
    }

    #[test]
    fn a_window_has_what_overlaps_it_clipped(
        steps in vec((1..9u64, any::<bool>()), 1..100),
        (from, len) in (0..400u64, 1..200u64),
    ) {
        // Ends with a pop: a slice of no length at the window's start would keep its parents too.
        let (_file, recording) = record(&[&steps[..], &[(1, true)]].concat());
        let mut excerpt = Excerpt::new(&recording);
        let mut expected = spans(&excerpt, None);
        expected.retain(|_, &mut (begin, end)| begin < from + len && end.max(begin + 1) > from);
        expected.values_mut().for_each(|it| *it = (it.0.max(from), it.1.min(from + len)));
        excerpt.keep_window(from..from + len);
        prop_assert_eq!(spans(&excerpt, None), expected);
    }

    #[test]
    fn exactly_the_chosen_ranges_stay(
        steps in vec((0..3u64, any::<bool>()), 1..100),
        (first, more) in (1..40u64, 0..9u64),
    ) {
        let (_file, recording) = record(&steps);
        let mut excerpt = Excerpt::new(&recording);
        let mut expected = spans(&excerpt, None);
        expected.retain(|id, _| (first..=first + more).contains(&(id.0 + 1)));
        excerpt.keep_ranges("step", first..=first + more, &mut |_| {}).unwrap();
        prop_assert_eq!(spans(&excerpt, None), expected);
    }
}

#[test]
fn slices_of_one_length_are_kept_from_all_over_the_run() {
    let (_file, recording) = record(&[(5, false), (5, true)].repeat(1000));
    let (excerpt, mut census) = (Excerpt::new(&recording), Census::default());
    excerpt.count(&mut census, &mut |_| {}).unwrap();
    let kept = spans(&excerpt, census.thinning(20).as_mut());
    assert_eq!(kept.keys().map(|id| id.0 / 100).collect::<Vec<_>>(), Vec::from_iter(0..10));
}

#[test]
fn rare_names_stay_with_what_is_around_them_however_short() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut recorder = Recorder::new(file.reopen().unwrap(), Origin::default()).unwrap();
    let process = recorder.add_process(&Process::default());
    let thread = recorder.add_thread(&Thread { process, ..Thread::default() });
    let mut rare = Vec::new();
    for step in 0..20_000 {
        let now = 100 * step;
        let outer = recorder.begin(thread, now, EventTypeId::PUSHED_RANGE, "op");
        // Every one of these names is used once, and none is rare for that.
        recorder.instant(thread, now, EventTypeId::MARK, format!("step {step}").as_str());
        if step % 2000 == 1999 {
            let inner = recorder.begin(thread, now + 2, EventTypeId::PUSHED_RANGE, "checkpoint");
            recorder.end(thread, inner, now + 2, Ending::Normal);
            rare.extend([outer, inner]);
        }
        recorder.end(thread, outer, now + 10 + step % 50, Ending::Normal);
    }
    recorder.finish(None).unwrap();
    let recording = Recording::open(file.path()).unwrap();
    let (excerpt, mut census) = (Excerpt::new(&recording), Census::default());
    excerpt.count(&mut census, &mut |_| {}).unwrap();
    let kept = spans(&excerpt, census.thinning(2000).as_mut());
    assert!(rare.iter().all(|slice| kept.contains_key(slice)));
    assert!((500..=1000).contains(&kept.len()), "{}", kept.len());
}
