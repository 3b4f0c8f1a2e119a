"""How fast `rocsys-trace summary` reads a trace of PyTorch's, and in how much memory."""

import gzip
import json
import re
import sys
from pathlib import Path

from harness import TEST_DATA, Bench, CannotMeasure, Command, quantity

SAMPLE = "traces/mi300x-resnet-training.json.gz"
KERNELS_IN_SAMPLE = 2995
# The sample lasts 87 ms, all within this second. Each copy of it gets the next second.
SECOND = 3743411
COPIES_IN_60_MB = 4
COPIES_IN_5_GB = 300


def write_trace(path: Path, copies: int) -> None:
    """Repeats a real trace's events, with new times, correlations and sequence numbers."""
    sample = TEST_DATA / SAMPLE
    if not sample.exists():
        raise CannotMeasure(f"{sample} is missing; set ROCSYS_TEST_DATA to the folder of test data")
    head, opening, rest = gzip.decompress(sample.read_bytes()).partition(b'"traceEvents": [')
    events, closing, tail = rest.rpartition(b"]")
    numbers = re.compile(rb'("(?:correlation|Sequence number)": )(\d+)')
    events = numbers.sub(lambda found: found[1] + b"COPY" + found[2].zfill(6), events)
    with path.open("wb") as out:
        out.write(head + opening)
        for copy in range(copies):
            moved = events.replace(b'"ts": %d' % SECOND, b'"ts": %d' % (SECOND + copy))
            out.write((b"," if copy else b"") + moved.replace(b": COPY", b": %d" % (copy + 1)))
        out.write(closing + tail)


def summary_of(bench: Bench, path: Path, copies: int) -> Command:
    """Writes a trace, and checks that all of it is read."""
    write_trace(path, copies)
    command: Command = [bench.binary("rocsys-trace"), "summary", path]
    kernels = json.loads(bench.run([*command, "--json"]).stdout)["kernels"]
    if sum(kernel["count"] for kernel in kernels) != copies * KERNELS_IN_SAMPLE:
        raise CannotMeasure(f"not all kernels of {path} were read")
    return command


def size(path: Path) -> str:
    return quantity(path.stat().st_size / 1e6, "MB")


def run(bench: Bench) -> None:
    path = bench.scratch / "trace.json"
    summary = summary_of(bench, path, COPIES_IN_60_MB)
    # Freeing the objects is no part of loading them, so Python leaves without doing that.
    load = "import json, os, sys; trace = json.load(open(sys.argv[1])); os._exit(0)"
    rounds = [(bench.run(summary), bench.run([sys.executable, "-c", load, path])) for _ in range(7)]
    ours, python = (min(usage.cpu for usage in side) for side in zip(*rounds, strict=True))
    bench.at_most(f"summary of {size(path)} over json.load, CPU time", ours / python, 1 / 3, "x")
    bench.report(f"summary of {size(path)}, CPU time", quantity(ours, "s"))

    larger = bench.best(summary_of(bench, path, 10 * COPIES_IN_60_MB))
    bench.at_most(f"ten times the size, {size(path)}, CPU time", larger.cpu / ours, 12, "x")

    write_trace(path, COPIES_IN_5_GB)
    largest = bench.run(summary)
    bench.at_most(f"memory, {size(path)}", largest.peak_mib, 500, "MiB")
    bench.report(f"summary of {size(path)}, CPU time", quantity(largest.cpu, "s"))
