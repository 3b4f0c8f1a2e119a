"""Whether graphs are counted rightly, and come to no harm from being traced."""

import os
import sqlite3
import subprocess
import time

from checks import check_whole, expect
from harness import RECORDING_ONLY, Bench, Command
from runs import TORCH_GRAPH, Traced, control, cuda_program, launcher, printed, summary_of

CYCLES = 10
WAS_STOPPED = "recording was stopped from outside for part of the run; no figure includes that time"
# The most by which a kernel or replay began before the end of earlier work on its stream. CUPTI's
# conversion of clocks explains a few microseconds, and overwritten times a whole replay or more.
WORST_OVERLAP = """
    select max(0, max(before - start)) from (
        select start, lag("end") over (partition by stream_id order by stack_id, start) as before
        from kernels)"""


def check_order(bench: Bench, name: str, database: sqlite3.Connection) -> None:
    (overlap,) = database.execute(WORST_OVERLAP).fetchone()
    bench.at_most(f"{name}: overlap of work on one stream", overlap, 10_000, "ns")


def counts(bench: Bench) -> None:
    program = cuda_program(bench, "graphs")
    kernels = dict.fromkeys(["by_runtime", "by_driver", "with_copies", "updated", "single"], 2400)
    kernels["threaded"] = 9600
    for choice, expected, replays in [
        ("auto", kernels, [(289, 11)] * 4),
        ("kernels", kernels, []),
        ("whole", {"single": 2400}, [(300, 0)] * 4),
    ]:
        run = Traced.run(bench, f"graphs-{choice}", [program, "known"], "--graphs", choice)
        found = {it["name"].split("(")[0]: it["count"] for it in run.summary["kernels"]}
        expect(bench, f"{choice}: kernels", found, expected)
        # Which replays are whole is certain only for the first graphs, which one thread launches.
        graphs = sorted(run.summary["graphs"], key=lambda it: str(it["name"]))
        both = [(it["count"], it["sampled_count"]) for it in graphs]
        expect(bench, f"{choice}: whole and sampled replays", both[:4], replays)
        bench.report(f"{choice}: the same, on four threads", str(both[4:]))
        check_order(bench, choice, run.database)
        check_whole(bench, choice, run)


def pytorch(bench: Bench) -> None:
    run = Traced.run(bench, "torch-graph", [*TORCH_GRAPH, "--profile"])
    replays = [(it["count"], it["sampled_count"]) for it in run.summary["graphs"]]
    expect(bench, "PyTorch: whole and sampled replays", replays, [(292, 11)])
    check_order(bench, "PyTorch", run.database)
    # It takes 202 replays of 12 layers, each of several kernels.
    theirs = printed(run.stdout, "profiled")
    bench.at_least("PyTorch: kernels that its profiler then sees", theirs, 202 * 12 * 4)


def cycle(bench: Bench, name: str, program: Command, *flags: str) -> None:
    """The program has graphs from before the first start, and keeps making others."""
    command = [*launcher(bench, name, *flags), *program]
    settings, pipe = {**os.environ, **RECORDING_ONLY}, subprocess.PIPE
    with subprocess.Popen(command, cwd=bench.scratch, env=settings, stdin=pipe, stdout=pipe) as run:
        assert run.stdout is not None
        run.stdout.readline()
        for _ in range(CYCLES):
            control(bench, "start", name)
            time.sleep(0.03)
            control(bench, "stop", name)
        run.communicate()
    expect(bench, f"{name}: status after {CYCLES} starts and stops", run.returncode, 0)
    # Only a stretch that began with a start gives a snapshot.
    snapshots = len(list((bench.scratch / name).glob("snapshot*")))
    expect(bench, f"{name}: snapshots", snapshots, CYCLES - ("--start-paused" not in flags))
    recording, database = f"{name}/recording.rocsys", bench.scratch / f"{name}.db"
    summary = summary_of(bench, recording)
    expect(bench, f"{name}: remarks on trust", summary["trust"]["remarks"], [WAS_STOPPED])
    work = sum(row["count"] for row in summary["graphs"] + summary["kernels"])
    bench.at_least(f"{name}: kernels and whole replays", work, CYCLES)
    bench.run([bench.binary("rocsys-trace"), "export", recording, "-o", database])
    check_order(bench, name, sqlite3.connect(database))


def cycles(bench: Bench) -> None:
    threads: Command = [cuda_program(bench, "graphs"), "busy"]
    for name, program in [("threads", threads), ("PyTorch", [*TORCH_GRAPH, "--busy"])]:
        cycle(bench, f"{name}-late", program, "--start-paused")
        cycle(bench, f"{name}-sampled", program)
        cycle(bench, f"{name}-whole", program, "--graphs", "whole")
