"""What sampling at 300 Hz costs the sampled program, in both modes."""

import shutil
from pathlib import Path
from statistics import median

from harness import PLAIN_NAMES, Bench

ROUNDS = 7


def run(bench: Bench) -> None:
    program = bench.compile("scripts/benchmarks/programs/interrupted.c")
    sample: list[str | Path] = [bench.binary("rocsys-sample"), "-f", "300", "-o", "out"]
    launchers: dict[str, list[str | Path]] = {
        "alone": [],
        "perf mode": [*sample, "--sampling-mode", "perf", "--"],
        "timer mode": [*sample, "--sampling-mode", "timer", "--"],
    }
    # Without stacks, this is what the kernel's timer interrupts cost any user of perf events.
    if perf := shutil.which("perf"):
        flags = ["-q", "-e", "cpu-clock", "-F", "300", "-o", "perf.data"]
        launchers["bare perf record"] = [perf, "record", *flags, "--"]

    shares: dict[str, list[float]] = {name: [] for name in launchers}
    seconds: dict[str, list[float]] = {name: [] for name in launchers}
    for _ in range(ROUNDS):
        for name, launcher in launchers.items():
            share, work = bench.run([*launcher, program], PLAIN_NAMES).stdout.split()
            shares[name].append(float(share))
            seconds[name].append(float(work))

    for name in list(launchers)[1:]:
        added = [
            100 * (it - alone) for it, alone in zip(shares[name], shares["alone"], strict=True)
        ]
        slower = [it / alone for it, alone in zip(seconds[name], seconds["alone"], strict=True)]
        figures = {
            f"{name}: CPU time added to fixed work": 100 * (median(slower) - 1),
            f"{name}: time added in interruptions": median(added),
        }
        for measure, percent in figures.items():
            if name.endswith("mode"):
                bench.at_most(measure, percent, 1, "%")
            else:
                bench.report(measure, f"{percent:.3g} %")
