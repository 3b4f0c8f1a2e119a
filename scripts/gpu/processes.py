"""How the collector's rate grows with busy processes. It needs no GPU, but 16 cores."""

import json
import os
import statistics
from pathlib import Path

from harness import RECORDING_ONLY, ROOT, Bench, CannotMeasure, quantity
from runs import launcher, printed

MOST = 16
EVENTS_PER_PROCESS = 24_000_000
REPEATS = 3


def rate(bench: Bench, program: Path, count: int, *flags: str) -> float:
    """Millions of events per second in one run, which must have lost none."""
    # With --strict, a run that is not complete fails.
    command = [
        *launcher(bench, "processes", "--strict", *flags),
        program,
        str(count),
        str(EVENTS_PER_PROCESS),
    ]
    seconds = printed(bench.run(command, RECORDING_ONLY).stdout, "seconds")
    metadata = json.loads((bench.scratch / "processes/metadata.json").read_text())
    trust, events = metadata["rocsys"]["metadata"]["trust"], count * EVENTS_PER_PROCESS
    # Under --keep, only the events that are kept are counted here.
    if not flags and trust["events_recorded"] != events:
        raise CannotMeasure(f"of {events:,} events, some were lost: {trust}")
    return events / 1e6 / seconds


def run(bench: Bench) -> None:
    if (cores := len(os.sched_getaffinity(0))) < MOST:
        raise CannotMeasure(f"it needs {MOST} cores, and has {cores}")
    program = bench.compile(ROOT / "scripts/gpu/roctx_processes.c", roctx=True)
    for what, flags, counts in [
        ("", [], [1, 4, MOST]),
        (" under --keep", ["--keep", "50MB"], [1, MOST]),
    ]:
        rounds = [[rate(bench, program, it, *flags) for it in counts] for _ in range(REPEATS)]
        medians = [statistics.median(rates) for rates in zip(*rounds, strict=True)]
        for count, median in zip(counts, medians, strict=True):
            bench.report(f"events collected{what}, {count} at once", quantity(median, "M/s"))
        bench.at_least(f"rate{what}, {MOST} processes over 1", medians[-1] / medians[0], 4, "x")
