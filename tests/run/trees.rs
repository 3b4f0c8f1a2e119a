//! One run covers every process and thread.

use crate::{Recorded, program};
use rocsys_test_support::{Scratch, need, python, query, repo_path, roctx_stub};

#[test]
fn children_of_fork_have_their_own_events_and_none_of_the_parents() {
    let scratch = Scratch::new();
    let run = scratch.traced(need!(program("family"))).arg("forks").succeeds();
    let [counts] = need!(query(
        scratch.trace(),
        ["select s.name, count(*), count(distinct upid) from slice s join thread_track tt on tt.id = track_id
          join thread using (utid) where category = 'rocm_marker_api' group by 1 order by 1"],
    ));
    let parent = format!("parent|{}|1", run.stdout.trim());
    assert_eq!(counts.lines(), ["after exec|50|50", "child|600|200", "forking|200|1", &parent]);
    assert_eq!(Recorded::of(&scratch).run.trust.remarks(), [""; 0]);
}

#[test]
fn children_are_followed_whatever_environment_they_are_given() {
    let scratch = Scratch::new();
    scratch.traced(need!(program("family"))).arg("spawns").succeeds();
    let expected =
        ["bare|1", "bare child|1", "bare image|1", "execle|1", "shell|1", "spawn|1", "vfork|1"];
    assert_eq!(Recorded::of(&scratch).lines(), expected);
}

#[test]
fn python_workers_are_followed_in_each_start_method() {
    let scratch = Scratch::new();
    let run = scratch.traced(need!(python())).arg(repo_path("tests/run/programs/pool.py"));
    run.arg(need!(roctx_stub())).succeeds();
    assert_eq!(Recorded::of(&scratch).lines(), ["fork|10", "forkserver|10", "spawn|10"]);
}

#[test]
fn memory_follows_the_live_threads() {
    let scratch = Scratch::new();
    let run = scratch.traced(need!(program("family"))).arg("threads").succeeds();
    let kibibytes: Vec<u64> = run.stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert!(kibibytes[0] < 5 << 10 && kibibytes[1] < 16 << 10, "{kibibytes:?}");
    let [counts] = need!(query(
        scratch.trace(),
        [
            "select name, count(*) from slice where category = 'rocm_marker_api' group by 1 order by 1"
        ]
    ));
    assert_eq!(counts.lines(), ["live|1000", "short|20000"]);
    assert_eq!(Recorded::of(&scratch).run.threads.len(), 21_001);
}
