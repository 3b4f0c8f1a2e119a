"""How fast `rocsys-trace summary` reads, and in how much memory."""

import json
import os
import shutil
from collections.abc import Mapping

from harness import RECORDING_ONLY, Bench, CannotMeasure, Command, quantity
from scale import RANKS, as_rank

TARGET = 20  # million events per CPU second


def measure(
    bench: Bench, program: Command, env: Mapping[str, str] | None = None, repeats: int = 3
) -> tuple[float, float]:
    """Records a program. Gives its summary's million events per CPU second, and peak MiB."""
    settings = {**RECORDING_ONLY, **(env or {})}
    bench.run([bench.binary("rocsys-run"), "-o", "out", "--", *program], settings)
    summary: Command = [bench.binary("rocsys-trace"), "summary", "out"]
    events = json.loads(bench.run([*summary, "--json"]).stdout)["trust"]["events_recorded"]
    usage = bench.best(summary, repeats=repeats)
    shutil.rmtree(bench.scratch / "out")
    return events / usage.cpu / 1e6, usage.peak_mib


def many_ranks(bench: Bench, program: Command) -> None:
    """Summarises a job whose ranks are all copies of one recording."""
    bench.run([bench.binary("rocsys-run"), "-o", "out", "--", *program], RECORDING_ONLY)
    recording = (bench.scratch / "out/recording.rocsys").read_bytes()
    job = bench.scratch / "job"
    job.mkdir()
    for rank in range(RANKS):
        (job / f"recording-{rank}.rocsys").write_bytes(as_rank(recording, rank))
    usages = [bench.run([bench.binary("rocsys-trace"), "summary", job]) for _ in range(3)]
    usage = min(usages, key=lambda usage: usage.wall)
    if f", {RANKS} ranks" not in usage.stdout:
        raise CannotMeasure(f"not all ranks were read: {usage.stdout}")
    cores = len(os.sched_getaffinity(0))
    busy_cores = usage.cpu / usage.wall
    bench.at_least(f"{RANKS} ranks on {cores} cores: cores kept busy", busy_cores, 0.75 * cores)
    bench.report(f"memory, {RANKS} ranks", quantity(usage.peak_mib, "MiB"))
    shutil.rmtree(job)
    shutil.rmtree(bench.scratch / "out")


def run(bench: Bench) -> None:
    ranges = bench.compile("scripts/benchmarks/programs/summary_events.c", roctx=True)
    _, small_peak = measure(bench, [ranges, "5000000"], repeats=1)
    rate, peak = measure(bench, [ranges, "50000000"], repeats=2)
    bench.at_least("100 M range events, per CPU second", rate, TARGET, "M")
    bench.at_most("memory, 100 M events over 10 M", peak / small_peak, 1.2, "x")
    bench.report("memory, 100 M events", quantity(peak, "MiB"))

    rate, peak = measure(bench, [ranges, "10000000", "unique"], repeats=1)
    bench.report("10 M different names, events per CPU second", quantity(rate, "M"))
    bench.at_most("memory, 10 M different names", peak, 128, "MiB")

    many_ranks(bench, [ranges, "100000"])

    launches = bench.compile("scripts/benchmarks/programs/summary_launches.hip", roctx=True)
    rate, peak = measure(bench, [launches, "1000000"], bench.kfd_double())
    bench.at_least("1 M kernel launches, events per CPU second", rate, TARGET, "M")
    bench.report("memory, 1 M kernel launches", quantity(peak, "MiB"))
