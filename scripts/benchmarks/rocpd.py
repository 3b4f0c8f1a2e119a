"""What the database and the call-tree profile add to a run, in CPU time and in memory."""

import shutil
import sqlite3
from contextlib import closing

from harness import RECORDING_ONLY, Bench, CannotMeasure, Command, Usage, quantity

STEPS = 300_000
SLICES_PER_STEP = 3

DATABASE = {"ROCSYS_USE_ROCPD": "ON"}
PROFILE = {"ROCSYS_PROFILE": "ON"}


def run(bench: Bench) -> None:
    program = bench.compile("scripts/benchmarks/programs/steps.c", roctx=True)
    bare = bench.compile("scripts/benchmarks/programs/bare_inserts.c", "-lsqlite3")
    database = bench.scratch / "out/rocpd.db"

    def traced(steps: int, names: int, outputs: dict[str, str], repeats: int = 3) -> Usage:
        command: Command = [
            bench.binary("rocsys-run"),
            "-o",
            "out",
            "--",
            program,
            str(steps),
            str(names),
        ]
        usages = []
        for _ in range(repeats):
            shutil.rmtree(bench.scratch / "out", ignore_errors=True)
            usages.append(bench.run(command, RECORDING_ONLY | outputs))
        if outputs == DATABASE:
            with closing(sqlite3.connect(database)) as connection:
                (regions,) = connection.execute("SELECT COUNT(*) FROM rocpd_region").fetchone()
            if regions != SLICES_PER_STEP * steps + 1:
                raise CannotMeasure(f"{steps} steps gave {regions} regions")
        return min(usages, key=lambda usage: usage.cpu)

    for names, kind in [(100, "100 names"), (STEPS, "a name per step")]:
        recording = traced(STEPS, names, {}).cpu
        profile = traced(STEPS, names, PROFILE).cpu - recording
        writing = traced(STEPS, names, DATABASE).cpu - recording
        inserts = min(float(bench.run([bare, database, "bare.db"]).stdout) for _ in range(3))
        bench.at_most(f"database over bare SQLite inserts, {kind}", writing / inserts, 2, "x")
        for output, seconds in [("database", writing), ("profile", profile)]:
            per_slice = 1e9 * seconds / (SLICES_PER_STEP * STEPS)
            bench.report(f"{output}, CPU time per slice, {kind}", quantity(per_slice, "ns"))

    for output, settings in [("database", DATABASE), ("profile", PROFILE)]:
        few, many = (traced(n, n, settings, repeats=1).peak_mib for n in (STEPS, 10 * STEPS))
        bench.at_most(f"{output}, peak memory with {10 * STEPS:,} names", many, 128, "MiB")
        bench.at_most(f"{output}, that over the peak with {STEPS:,}", many / few, 1.25, "x")
    shutil.rmtree(bench.scratch / "out")
