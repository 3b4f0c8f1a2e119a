//! Recordings that several threads make at once.

use super::*;
use std::thread;

#[test]
fn branches_share_ids_types_and_notes_and_keep_what_is_open() {
    const ROUNDS: u64 = 6;
    const MARKS: u64 = 30_000;
    let file = record(|recorder, [first, _, second]| {
        let mains = [(ProcessId(0), first), (ProcessId(1), second)];
        let outer = mains.map(|(_, main)| recorder.begin(main, 0, EventTypeId::FUNCTION, "outer"));
        let mut branches = [recorder.branch(), recorder.branch()];
        let mut launches = [None; 2];
        for round in 0..ROUNDS {
            mains.iter().zip(&mut branches).for_each(|(it, branch)| recorder.lend(it.0, branch));
            let time = 1 + round * 2 * MARKS;
            let work = |branch: &mut Recorder, (process, main), launch: &mut Option<Link>| {
                // The thread that launched it has ended, and so was not lent.
                branch.gpu_work(&kernel(process, time, *launch));
                let name = format!("type {}", round + u64::from(process.0));
                let event_type = branch.declare(EventType::new(&name, "test", Roles::LAUNCHES));
                let facts = Thread { process, end: Some(time + 1), ..Thread::default() };
                let thread = branch.add_thread(&facts);
                let slice = branch.instant_with(thread, time, event_type, Details::default());
                *launch = Some(Link { thread, slice, begin: time, ordinal: 0 });
                for mark in time..time + MARKS {
                    branch.instant(main, mark, EventTypeId::MARK, mark.to_string().as_str());
                }
                branch.count(Incident::StrayPops, 1);
                branch.warn("said by both");
            };
            thread::scope(|scope| {
                for ((branch, main), launch) in branches.iter_mut().zip(mains).zip(&mut launches) {
                    scope.spawn(move || work(branch, main, launch));
                }
            });
            mains.iter().zip(&mut branches).for_each(|(it, own)| recorder.take_back(it.0, own));
            recorder.flush();
            branches.reverse();
        }
        for ((_, main), slice) in mains.into_iter().zip(outer) {
            recorder.end(main, slice, 2 * ROUNDS * MARKS, Ending::Normal);
        }
    });
    let (run, sink) = replay(&file).unwrap();
    let mut kinds = BTreeMap::<&str, u64>::new();
    sink.slices.iter().for_each(|it| *kinds.entry(&it.slice.event_type.kind).or_default() += 1);
    assert_eq!((kinds["mark"], kinds["function"]), (2 * ROUNDS * MARKS, 2));
    assert_eq!([0, 1, ROUNDS].map(|it| kinds[&*format!("type {it}")]), [1, 2, 1]);
    assert!(sink.slices.iter().all(|it| it.ending == Ending::Normal));
    assert_eq!(sink.work.iter().filter(|it| it.launch.is_some()).count() as u64, 2 * (ROUNDS - 1));
    assert_eq!(run.threads.len() as u64, 3 + 2 * ROUNDS);
    assert_eq!(run.trust.incidents, [(Incident::StrayPops, 2 * ROUNDS)].into());
    assert_eq!(run.trust.warnings, ["said by both"]);
}
