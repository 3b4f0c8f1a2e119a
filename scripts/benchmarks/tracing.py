"""The cost of recording, against a floor of one rdtsc and a 16-byte store, and of writing."""

import json
import os
from dataclasses import dataclass

from harness import PLAIN_NAMES, RECORDING_ONLY, Bench, Command, Usage, cached, quantity

EVENTS = 20_000_000
IRREGULAR_EVENTS = 1_000_000
EVENTS_PER_THREAD = 4_000_000
HIP_CALLS = 1_000_000
MPI_CALLS = 2_000_000
REPEATS = 5
ROCTX_RUNS = 10
PROGRAMS = "scripts/benchmarks/programs"


@dataclass(frozen=True)
class Loop:
    """One run of a program that uses event_cost.h."""

    floor_ns: float
    item_ns: float
    peak_mib: float
    total_cpu: float
    events_recorded: int

    @property
    def floors(self) -> float:
        return self.item_ns / self.floor_ns


def run_loop(bench: Bench, command: Command, env: dict[str, str], traced: bool) -> Loop:
    launcher: Command = [bench.binary("rocsys-run"), "-o", "out", "--"] if traced else []
    usage = bench.run([*launcher, *command], PLAIN_NAMES | {"ROCSYS_MAX_EVENTS": "0"} | env)
    floor_ns, item_ns, peak_kib = map(float, usage.stdout.split())
    recorded = 0
    if traced:
        metadata = json.loads((bench.scratch / "out/metadata.json").read_text())
        recorded = metadata["rocsys"]["metadata"]["trust"]["events_recorded"]
    return Loop(floor_ns, item_ns, peak_kib / 1024, usage.cpu, recorded)


def repeat(
    bench: Bench, command: Command, env: dict[str, str], traced: bool, runs: int = REPEATS
) -> list[Loop]:
    """Several runs, the one nearest its floor first."""
    loops = [run_loop(bench, command, env, traced) for _ in range(runs)]
    return sorted(loops, key=lambda loop: loop.floors)


def measure_roctx(bench: Bench) -> None:
    program = bench.compile(f"{PROGRAMS}/roctx_events.c", roctx=True)
    ranges: Command = [program, "ranges", str(EVENTS)]
    untraced = run_loop(bench, ranges, {}, traced=False)
    marks = repeat(bench, [program, "marks", str(EVENTS)], RECORDING_ONLY, traced=True)
    recorded = repeat(bench, ranges, RECORDING_ONLY, traced=True, runs=ROCTX_RUNS)
    written = repeat(bench, ranges, {}, traced=True)
    every_run = marks + recorded + written

    bench.report("floor: rdtsc and a 16-byte store", quantity(recorded[0].floor_ns, "ns"))
    measure = f"ROCTX push (24-byte name) or pop, over the floor, in {ROCTX_RUNS - 1} runs"
    bench.at_most(f"{measure} of {ROCTX_RUNS}", recorded[-2].floors, 1.15, "x")
    extremes = (quantity(recorded[at].floors, "x") for at in (0, -1))
    bench.report("the best and the worst of those runs", "; ".join(extremes))
    bench.at_most("ROCTX mark (24-byte name), over the floor", marks[0].floors, 1.3, "x")
    lost = max(abs(EVENTS - loop.events_recorded) for loop in every_run)
    bench.at_most(f"lost of {EVENTS:,} events, worst run", lost, 0)
    added = max(loop.peak_mib for loop in every_run) - untraced.peak_mib
    bench.at_most("memory added to the application", added, 16, "MiB")

    size = (bench.scratch / "out/perfetto-trace.proto").stat().st_size
    bench.at_most("Perfetto file per event, tight loop", size / EVENTS, 6, "bytes")
    with_file, without = (min(loop.total_cpu for loop in loops) for loops in (written, recorded))
    bench.at_least(
        "Perfetto writing per core, tight loop", EVENTS / 1e6 / (with_file - without), 5, "M/s"
    )

    run_loop(bench, [program, "irregular", str(IRREGULAR_EVENTS)], {}, traced=True)
    size = (bench.scratch / "out/perfetto-trace.proto").stat().st_size
    bench.at_most("Perfetto file per event, irregular", size / IRREGULAR_EVENTS, 6, "bytes")
    export: Command = [bench.binary("rocsys-trace"), "export", "out", "-o", "again.proto"]
    rate = IRREGULAR_EVENTS / 1e6 / bench.best(export).cpu
    bench.at_least("Perfetto writing per core, irregular", rate, 5, "M/s")


def measure_left_out(bench: Bench) -> None:
    program = bench.compile(f"{PROGRAMS}/roctx_events.c", roctx=True)
    empty = bench.compile(f"{PROGRAMS}/empty_roctx.c", "-shared", "-fPIC", name="empty.so")
    call = repeat(bench, [program, "ranges", str(EVENTS)], {"LD_PRELOAD": str(empty)}, False)[0]
    bench.report("call of an empty library function", quantity(call.item_ns, "ns"))
    for what, kind, env in [
        ("paused", "paused", {}),
        ("outside the selected region", "ranges", {"ROCSYS_SELECTED_REGIONS": "Step"}),
        ("likewise, named alike", "ranges", {"ROCSYS_SELECTED_REGIONS": "solver/step"}),
    ]:
        loop = repeat(bench, [program, kind, str(EVENTS)], env, traced=True)[0]
        bench.at_most(f"ROCTX push or pop, {what}", loop.item_ns, 3, "ns")


def measure_nvtx(bench: Bench) -> None:
    headers = cached("site-packages/nvidia/nvtx/include")
    program = bench.compile(f"{PROGRAMS}/nvtx_events.c", "-I", headers, "-ldl")
    loop = repeat(bench, [program, str(EVENTS)], RECORDING_ONLY, traced=True)[0]
    bench.at_most("NVTX push or pop in a named domain, over the floor", loop.floors, 1.6, "x")
    bench.at_most(f"lost of {EVENTS:,} NVTX events", abs(EVENTS - loop.events_recorded), 0)


def measure_declared_type(bench: Bench) -> None:
    """A call of MPI is two events. Their cost includes that of the wrapper around the call."""
    program = bench.compile(f"{PROGRAMS}/mpi_probes.c", compiler="mpicc.mpich")
    command: Command = [program, str(MPI_CALLS)]
    env = RECORDING_ONLY | {"UCX_TLS": "self,sm"}
    untraced = repeat(bench, command, env, traced=False)[0]
    traced = repeat(bench, command, env, traced=True)[0]
    floors = (traced.floors - untraced.floors) / 2
    bench.at_most("event of a declared type with two fields, over the floor", floors, 1.6, "x")
    # MPI_Init and MPI_Finalize are recorded too.
    lost = abs(2 * (MPI_CALLS + 2) - traced.events_recorded)
    bench.at_most(f"events lost of {MPI_CALLS:,} MPI calls", lost, 0)


def measure_threads(bench: Bench) -> None:
    """CPU time, which leaves out any wait for the collector; the rate shows that."""
    program = bench.compile(f"{PROGRAMS}/threads.c", roctx=True)
    traced: Command = [bench.binary("rocsys-run"), "-o", "out", "--", program]
    runs: dict[int, list[Usage]] = {count: [] for count in (1, 2, 4, 16)}
    for _ in range(REPEATS):
        for count, usages in runs.items():
            usages.append(bench.run([*traced, str(count), str(EVENTS_PER_THREAD)], RECORDING_ONLY))
    costs = {count: min(float(it.stdout) for it in usages) for count, usages in runs.items()}
    cores = len(os.sched_getaffinity(0))
    for count in list(costs)[1:]:
        measure = f"CPU time per event, {count} threads on {cores} cores over 1 thread"
        bench.at_most(measure, costs[count] / costs[1], 1.1, "x")
    rate = 16 * EVENTS_PER_THREAD / 1e6 / min(usage.wall for usage in runs[16])
    bench.report("events collected from 16 threads", quantity(rate, "M/s"))


def measure_hip(bench: Bench) -> None:
    command: Command = [bench.compile(f"{PROGRAMS}/hip_calls.hip"), str(HIP_CALLS)]
    env = bench.kfd_double() | RECORDING_ONLY
    untraced = repeat(bench, command, env, traced=False)[0]
    traced = repeat(bench, command, env, traced=True)[0]
    bench.report("hipGetDevice, untraced", quantity(untraced.item_ns, "ns"))
    bench.at_most("added to a HIP call, over the floor", traced.floors - untraced.floors, 2, "x")
    lost = abs(2 * (HIP_CALLS + 1) - traced.events_recorded)
    bench.at_most(f"events lost of {HIP_CALLS:,} HIP calls", lost, 0)


def measure_hip_launches(bench: Bench) -> None:
    """The collector's estimates of what tracing adds to HIP's launches come from here."""
    program = bench.compile(f"{PROGRAMS}/hip_launches.hip")
    env = bench.kfd_double() | RECORDING_ONLY
    # HIP 6.3 sometimes crashes when it reports a graph to any tracer, and then prints nothing.
    repeated = ["sh", "-c", f'for _ in $(seq {REPEATS}); do "$@"; done; true', "sh"]
    least = []
    launchers: list[Command] = [[], [bench.binary("rocsys-run"), "-o", "out", "--"]]
    for launcher in launchers:
        figures = [
            float(it) for it in bench.run([*repeated, *launcher, program], env).stdout.split()
        ]
        least.append((min(figures[::2]), min(figures[1::2])))
    for what, untraced, traced in zip(["a HIP launch", "a kernel of a graph"], *least, strict=True):
        bench.report(
            f"added to {what} of {quantity(untraced, 'ns')}", quantity(traced - untraced, "ns")
        )


def measure_hip_layout(bench: Bench) -> None:
    program = bench.compile(f"{PROGRAMS}/hip_first_call.hip")
    traced: Command = [bench.binary("rocsys-run"), "-o", "out", "--", program]
    env = bench.kfd_double() | RECORDING_ONLY | {"ROCSYS_TMPDIR": str(bench.scratch)}
    first, *later = (float(bench.run(traced, env).stdout) / 1e6 for _ in range(1 + REPEATS))
    bench.report("added to start-up by measuring HIP's layout", quantity(first, "ms"))
    bench.at_most("added to start-up by a cached layout", min(later), 1, "ms")


def run(bench: Bench) -> None:
    measure_roctx(bench)
    measure_left_out(bench)
    measure_nvtx(bench)
    measure_declared_type(bench)
    measure_threads(bench)
    measure_hip(bench)
    measure_hip_launches(bench)
    measure_hip_layout(bench)
