//! MPI calls, with the real Open MPI and MPICH.

use crate::{Calls, MPICH, OPEN_MPI, trace_command};
use rocsys_test_support::{Build, Scratch, need, query};
use rocsys_trace_schema::Ending;

const EXCHANGE: &str = "Init Irecv Isend Waitall Sendrecv Comm_split Allreduce Comm_free Comm_dup \
    Allreduce Allreduce Allreduce Allreduce Allreduce Gather Send Barrier Finalize";

#[test]
fn calls_have_their_arguments_and_ranks_agree_on_communicators() {
    for mpi in [OPEN_MPI, MPICH] {
        let (program, scratch) =
            (need!(mpi.build("mpicc", "exchange.c").compile()), Scratch::new());
        let outcome = need!(mpi.traced(&scratch, 3)).arg(program).succeeds();
        assert_eq!(outcome.stdout, format!("sum 3, last 2, errno {}\n", libc::EDOM));
        let ranks = [0, 1, 2].map(|rank| Calls::of(&scratch, rank));
        for (calls, rank) in ranks.iter().zip(0..) {
            assert_eq!(calls.names(), EXCHANGE);
            let sent = ["bytes", "peer", "tag"].map(|it| calls.values("MPI_Isend", it)[0]);
            assert_eq!(sent, [64, (rank + 1) % 3, 7].map(Some));
            assert_eq!(calls.values("MPI_Irecv", "peer"), [None]);
            assert_eq!(calls.values("MPI_Sendrecv", "comm_size"), [Some(3)]);
            assert_eq!(calls.values("MPI_Gather", "bytes"), [Some(4)]);
            assert_eq!(calls.values("MPI_Allreduce", "sequence"), [0, 0, 1, 2, 3, 4].map(Some));
            assert_eq!(
                calls.values("MPI_Allreduce", "comm_size")[..2],
                [2 - rank % 2, 3].map(Some)
            );
            assert_eq!(calls.values("MPI_Barrier", "sequence"), [Some(2)]);
        }
        let [zero, one, two] = ranks.each_ref().map(|it| it.values("MPI_Allreduce", "comm"));
        assert_eq!((&zero, &zero[1..]), (&two, &one[1..]));
        assert_ne!(zero[0], one[0], "the halves differ");
        assert_ne!(zero[1], ranks[0].values("MPI_Barrier", "comm")[0], "a copy is not the world");
    }
}

#[test]
fn calls_have_the_results_that_the_program_got() {
    for mpi in [OPEN_MPI, MPICH] {
        let (program, scratch) = (need!(mpi.build("mpicc", "errors.c").compile()), Scratch::new());
        let outcome = need!(mpi.traced(&scratch, 1)).arg(program).succeeds();
        let returned: Vec<_> = outcome.stdout.lines().map(|line| line.parse().ok()).collect();
        assert!(matches!(returned[..], [Some(0), Some(1..)]), "{outcome}");
        assert_eq!(Calls::of(&scratch, 0).values("MPI_Send", "result"), returned);
    }
}

#[test]
fn each_fortran_binding_gives_each_call_once() {
    for mpi in [OPEN_MPI, MPICH] {
        let program = need!(mpi.build("mpif90", "bindings.F90").compile());
        let scratch = Scratch::new();
        assert_eq!(need!(mpi.traced(&scratch, 2)).arg(program).succeeds().stdout, "4\n");
        let calls = Calls::of(&scratch, 1);
        assert_eq!(calls.names(), "Init Allreduce Barrier Bcast Barrier Reduce Barrier Finalize");
        assert_eq!(calls.values("MPI_Barrier", "sequence"), [1, 3, 5].map(Some));
        assert_eq!(calls.values("MPI_Bcast", "bytes"), [Some(4)]);
    }
}

#[test]
fn mpi_that_is_loaded_late_and_locally_is_traced() {
    let loader = need!(Build::c("tests/jobs/programs/loads_late.c").compile());
    for (mpi, binding) in [(OPEN_MPI, "-Wl,-z,lazy"), (MPICH, "-Wl,-z,now,--hash-style=sysv")] {
        let library = mpi.build("mpicc", "exchange.c").shared("libexchange.so").flags([binding]);
        let scratch = Scratch::new();
        need!(mpi.traced(&scratch, 1)).arg(&loader).arg(need!(library.compile())).succeeds();
        assert_eq!(Calls::of(&scratch, 0).names(), EXCHANGE);
    }
}

#[test]
fn another_pmpi_tool_keeps_its_calls() {
    let tool = need!(MPICH.build("mpicc", "tool.c").shared("libtool.so").compile());
    let program = MPICH.build("mpicc", "exchange.c").link(tool).flags(["-fno-pie", "-no-pie"]);
    let scratch = Scratch::new();
    need!(MPICH.traced(&scratch, 1))
        .arg(need!(program.compile()))
        .succeeds()
        .stdout_has("the tool saw 6 reductions");
    assert_eq!(Calls::of(&scratch, 0).names(), EXCHANGE);
}

#[test]
fn an_exception_passes_through_and_ends_the_call() {
    for mpi in [OPEN_MPI, MPICH] {
        let (program, scratch) =
            (need!(mpi.build("mpicxx", "throws.cpp").compile()), Scratch::new());
        need!(mpi.traced(&scratch, 1)).arg(program).succeeds().stdout_has("caught after 1 error");
        let calls = Calls::of(&scratch, 0);
        assert_eq!(calls.names(), "Init Send Barrier Finalize");
        assert!(calls.0.iter().all(|call| call.2 == Ending::Normal));
    }
}

#[test]
fn a_program_that_looks_for_mpi_finds_what_is_there() {
    let asks = Build::c("tests/jobs/programs/asks_for_mpi.c");
    let stubs = need!(Build::c("tests/jobs/programs/stubs.c").shared("libstubs.so").compile());
    let scratch = Scratch::new();
    let run = || scratch.traced(asks.clone().compile().unwrap());
    assert_eq!(run().succeeds().stdout, "weak 0, dlsym 0\n");
    assert_eq!(run().env("LD_PRELOAD", stubs).succeeds().stdout, "weak 1, dlsym 1\nthe stub ran\n");
    assert_eq!(Calls::in_file(scratch.recording()).names(), "");
}

#[test]
fn an_mpi_that_is_linked_statically_is_a_loss() {
    let build = MPICH.build("mpicc", "exchange.c").flags(["-static-mpi"]);
    let (program, scratch) = (need!(build.compile()), Scratch::new());
    let strict = || Some(MPICH.traced(&scratch, 1)?.env("ROCSYS_STRICT", "ON").arg(&program));
    need!(strict()).run().exited_with(3).stderr_has("its MPI is linked statically");
    need!(strict()).env("ROCSYS_USE_MPIP", "OFF").succeeds();
}

#[test]
fn mpi_can_be_left_out() {
    let (program, scratch) = (need!(MPICH.build("mpicc", "exchange.c").compile()), Scratch::new());
    need!(MPICH.traced(&scratch, 1)).env("ROCSYS_USE_MPIP", "OFF").arg(program).succeeds();
    assert_eq!(Calls::of(&scratch, 0).names(), "");
}

#[test]
fn a_traced_mpirun_gives_one_trace_with_every_rank() {
    for mpi in [OPEN_MPI, MPICH] {
        let (program, scratch) =
            (need!(mpi.build("mpicc", "exchange.c").compile()), Scratch::new());
        scratch
            .traced(need!(mpi.launcher()))
            .with_mpi_on_this_host()
            .args(["-n", "3"])
            .arg(program)
            .succeeds();
        trace_command(&scratch, "export out --rank 0,2 -o two.pftrace").succeeds();
        let [ranks] = need!(query(
            scratch.path("two.pftrace"),
            ["select p.name, count(*) from slice s join thread_track k on s.track_id = k.id \
              join thread using (utid) join process p using (upid) \
              where category = 'mpi' group by 1 order by 1"],
        ));
        assert_eq!(ranks.lines(), ["exchange (rank 0)|18", "exchange (rank 2)|18"]);
    }
}
