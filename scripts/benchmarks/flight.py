"""The flight recorder: flat memory and disk under --keep, and what a snapshot costs the program."""

import json
import re
import shutil
import statistics
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import RECORDING_ONLY, Bench, CannotMeasure, Usage, quantity

PROGRAMS = "scripts/benchmarks/programs"


@dataclass(frozen=True)
class Footprint:
    """What a run took while it went on. What is read at its end varies with the window."""

    usage: Usage
    # The median over the last quarter of the run, and the most. The peak holds the blocks that wait
    # during the longest stall of the disk, which depends on the machine and not on the events.
    collector_mib: float
    collector_peak_mib: float
    disk_mb: float


def size_of(folder: Path) -> int:
    """Leaves out the file that replaces the state, which few looks would catch."""
    return sum(path.stat().st_size for path in folder.iterdir() if path.suffix != ".new")


def find_collector(directory: Path) -> Path | None:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_collector = (process / "comm").read_text() == "rocsys-collect\n"
            if is_collector and (process / "cwd").samefile(directory):
                return process
    return None


def record(bench: Bench, flags: str, *command: str | Path) -> Footprint:
    shutil.rmtree(bench.scratch / "out", ignore_errors=True)
    launcher: list[str | Path] = [bench.binary("rocsys-run"), "-o", "out", *flags.split(), "--"]
    collector, disk = None, 0
    mib: list[float] = []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(bench.run, [*launcher, *command], RECORDING_ONLY)
        while not wait([running], timeout=0.02).done:
            if collector := collector or find_collector(bench.scratch):
                with suppress(OSError):
                    own = re.findall(r"RssAnon:\s+(\d+)", (collector / "status").read_text())
                    disk = max(disk, size_of(bench.scratch / "out/recording.rocsys.parts"))
                    mib += [int(it) / 1024 for it in own]
        usage, mib = running.result(), mib or [0]
    return Footprint(usage, statistics.median(mib[len(mib) * 3 // 4 :]), max(mib), disk / 1e6)


def summary(bench: Bench) -> Any:
    return json.loads(bench.run([bench.binary("rocsys-trace"), "summary", "out", "--json"]).stdout)


def compare(bench: Bench, what: str, short: Footprint, long: Footprint) -> None:
    memory, disk = quantity(long.collector_mib, "MiB"), quantity(long.disk_mb, "MB")
    bench.at_most(f"memory ({memory}), {what}", long.collector_mib / short.collector_mib, 1.1, "x")
    peaks = (quantity(it.collector_peak_mib, "MiB") for it in (long, short))
    bench.report("the peaks of memory, with blocks that wait for the disk", "; ".join(peaks))
    bench.at_most(f"disk ({disk}), {what}", long.disk_mb / short.disk_mb, 1.1, "x")


def flat(bench: Bench) -> None:
    program = bench.compile(f"{PROGRAMS}/roctx_events.c", roctx=True)
    whole = record(bench, "", program, "ranges", "100000000").usage
    short = record(bench, "--keep 50MB", program, "ranges", "100000000")
    long = record(bench, "--keep 50MB", program, "ranges", "1000000000")
    compare(bench, "1,000 M events over 100 M under --keep 50MB", short, long)
    totals = summary(bench)["whole_run"]
    missing = abs(totals["events"] - 2 * sum(it["count"] for it in totals["totals"]))
    bench.at_least("events in the totals of that run", totals["events"], 1e9)
    bench.at_most("events that the totals by name lack", missing, 0)
    bench.report(
        "CPU time of 100 M events, kept over whole", quantity(short.usage.cpu / whole.cpu, "x")
    )

    program = bench.compile(f"{PROGRAMS}/churn.c", roctx=True)
    short, long = (record(bench, "--keep 2MB", program, rounds) for rounds in ["20000", "200000"])
    compare(bench, "200,000 names and threads and 20,000 processes over a tenth", short, long)


def pause(bench: Bench) -> None:
    program = bench.compile(f"{PROGRAMS}/snapshot_pause.c", roctx=True)
    flags = "--keep 30s --snapshot-if-slow slow:10ms --snapshot-interval 0.5"
    usage = record(bench, flags, program).usage
    if (count := len(list(bench.scratch.glob("out/snapshot*")))) < 4:
        raise CannotMeasure(f"only {count} snapshots were taken: {usage.stderr}")
    longest, unpreempted = (1e3 * float(it) for it in usage.stdout.split())
    bench.at_most(f"longest pause at 1 M events/s, with {count} snapshots", unpreempted, 1, "ms")
    bench.report("the same, with the times when others had its CPU", quantity(longest, "ms"))
    longest = 1e3 * float(record(bench, "", program).usage.stdout.split()[0])
    bench.report("the same, without --keep and snapshots", quantity(longest, "ms"))


def run(bench: Bench) -> None:
    flat(bench)
    pause(bench)
