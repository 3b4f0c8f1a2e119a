"""How time and memory grow with the length of a run and with the number of ranks."""

import contextlib
import json
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import PLAIN_NAMES, Bench, CannotMeasure, Command, Usage, quantity
from recording import Block, blocks, counted, join_blocks, split_counted

RANKS = 512
COLLECTIVES = 20_000
ONE_HOST = {**PLAIN_NAMES, "UCX_TLS": "self,sm"}


def family(pid: str) -> Iterator[str]:
    """The descendants of a process."""
    with contextlib.suppress(OSError):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            yield child
            yield from family(child)


def resident_mib(pid: str) -> float:
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) / 256
    return 0


def run_watched(bench: Bench, command: Command) -> tuple[Usage, float]:
    """Also gives the most MiB that all its processes had together, the traced one included."""
    main, peak, is_done = str(threading.get_native_id()), 0.0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not is_done.wait(0.02):
            peak = max(peak, sum(map(resident_mib, family(main))))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        usage = bench.run(command, PLAIN_NAMES)
    finally:
        is_done.set()
        watcher.join()
    return usage, max(peak, usage.peak_mib)


def start_up(bench: Bench) -> None:
    command: Command = [bench.binary("rocsys-run"), "-o", "out", "--", "true"]
    runs = [bench.run(command, PLAIN_NAMES) for _ in range(21)]
    bench.at_most("rocsys-run true, wall", 1000 * median(it.wall for it in runs), 25, "ms")
    bench.report("rocsys-run true, CPU", quantity(1000 * median(it.cpu for it in runs), "ms"))


def long_runs(bench: Bench) -> None:
    program = bench.compile("scripts/benchmarks/programs/summary_events.c", roctx=True)
    traced: Command = [bench.binary("rocsys-run"), "-o", "out", "--", program]
    export: Command = [bench.binary("rocsys-trace"), "export", "out", "--max-events=0", "-o", "all"]
    for what, ranges, names in [
        ("10 M to 100 M events", 5_000_000, []),
        ("1 M to 10 M different names", 1_000_000, ["unique"]),
    ]:
        runs, exports, peaks = [], [], []
        for count in (ranges, 10 * ranges):
            usage, peak = run_watched(bench, [*traced, str(count), *names])
            full = bench.run(export)
            runs.append(usage.cpu)
            exports.append(full.cpu)
            peaks.append(max(peak, full.peak_mib))
        bench.at_most(f"{what}: CPU time of the run", runs[1] / runs[0], 12, "x")
        bench.at_most(f"{what}: CPU time of a full export", exports[1] / exports[0], 12, "x")
        bench.report(f"{what}: run, and full export", f"{runs[1]:.1f} s, {exports[1]:.1f} s")
        bench.at_most(f"{what}: growth of memory", peaks[1] / peaks[0], 1.2, "x")
        bench.at_most(f"{what}: memory of all processes", peaks[1], 128, "MiB")


def as_rank(recording: bytes, rank: int) -> bytes:
    """A copy that seems to come from another host, whose wall clock is off."""
    first, *rest = blocks(recording)
    header, notes = split_counted(first.payload)
    note = json.loads(split_counted(notes)[0])
    origin = note["origin"]
    origin.update(rank=rank, rank_count=RANKS)
    origin["host"]["boot_id"] = str(rank)
    origin["start_realtime"] += rank * 1_000_000
    first = Block(first.kind, counted(header) + counted(json.dumps(note).encode()))
    # The index would repeat the old origin, and a recording is whole without it.
    return join_blocks([first, *(block for block in rest if block.kind == b"S")])


def many_ranks(bench: Bench) -> None:
    program = bench.compile("scripts/benchmarks/programs/collectives.c", compiler="mpicc.mpich")
    traced: Command = [bench.binary("rocsys-run"), "-o", "out", "--", program]
    alone, beside = (
        min(float(bench.run([*command, "300000"], ONE_HOST).stdout) for _ in range(3))
        for command in ([program], traced)
    )
    bench.report("added to an MPI_Allreduce", quantity(beside - alone, "ns"))

    bench.run([*traced, str(COLLECTIVES)], ONE_HOST)
    recording = (bench.scratch / "out/recording.rocsys").read_bytes()
    job, merges = bench.scratch / "job", []
    merge: Command = [bench.binary("rocsys-trace"), "merge", job, "--max-events=0", "-o", "all"]
    for ranks in (RANKS // 8, RANKS):
        job.mkdir()
        for rank in range(ranks):
            (job / f"recording-{rank}.rocsys").write_bytes(as_rank(recording, rank))
        merges.append(bench.run(merge))
        if f"{ranks} clocks aligned by wall clock and " not in merges[-1].stderr:
            raise CannotMeasure(f"the ranks were not aligned: {merges[-1].stderr}")
        shutil.rmtree(job)
    few, all_ranks = merges
    bench.at_most("merge, 64 to 512 ranks: CPU time", all_ranks.cpu / few.cpu, 8 * 1.2, "x")
    bench.report(f"merge, 512 ranks of {COLLECTIVES:,} collectives", quantity(all_ranks.cpu, "s"))
    bench.at_most("merge, 512 ranks: memory", all_ranks.peak_mib, 512, "MiB")


def run(bench: Bench) -> None:
    start_up(bench)
    long_runs(bench)
    many_ranks(bench)
