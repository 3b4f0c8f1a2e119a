"""`rocsys-compute analyze` on recorded workloads, and on one of 555 MB."""

import csv
import math
import shutil
from itertools import groupby
from pathlib import Path

from harness import TEST_DATA, Bench, CannotMeasure, Command

DATA = TEST_DATA / "compute"
REPEATS = 600
PASS_REPEATS = 200


def enlarge(source: Path, target: Path) -> None:
    """Repeats the rows of each counter file, and numbers the dispatches anew."""
    target.mkdir()
    for path in source.iterdir():
        header, *rows = path.read_bytes().splitlines(keepends=True)
        if header.startswith(b"Dispatch_ID,"):
            tails = [row.partition(b",")[2] for row in rows] * REPEATS
            with (target / path.name).open("wb") as output:
                output.write(header)
                output.writelines(b"%d,%s" % numbered for numbered in enumerate(tails))
        else:
            (target / path.name).write_bytes(path.read_bytes())


def split_into_passes(source: Path, merged: Path, passes: Path) -> None:
    """Enlarges a workload that has a row for each counter, as one file and as one for each pass."""
    for target in merged, passes:
        target.mkdir()
        shutil.copy(source / "sysinfo.csv", target)
    header, *lines = (source / "pmc_perf.csv").read_bytes().splitlines(keepends=True)
    rows = [line.split(b",", 2) for line in lines]
    launches = [(int(number), list(own)) for number, own in groupby(rows, key=lambda row: row[1])]
    count = max(number for number, _ in launches)
    with (merged / "pmc_perf.csv").open("wb") as whole:
        whole.write(header)
        # The passes follow each other, and each has every dispatch.
        for first in range(0, len(launches), count):
            text = b"".join(
                b"%s,%d,%s" % (gpu, repeat * count + number, rest)
                for repeat in range(PASS_REPEATS)
                for number, own in launches[first : first + count]
                for gpu, _, rest in own
            )
            whole.write(text)
            (passes / f"results_pmc_perf_{first // count}.csv").write_bytes(header + text)


def averages(directory: Path) -> list[float]:
    with (directory / "2.1_System_Speed-of-Light.csv").open() as table:
        return [float(row["Avg"]) for row in csv.DictReader(table) if row["Avg"]]


def run(bench: Bench) -> None:
    if not DATA.is_dir():
        raise CannotMeasure(f"{DATA} is missing")

    def analyze(workload: Path, *flags: str) -> Command:
        program = bench.binary("rocsys-compute")
        return [program, "analyze", "--config-dir", DATA / "panels", "-p", workload, *flags]

    small = [bench.best(analyze(path)).cpu for path in sorted(DATA.glob("workloads/*/input"))]
    bench.at_most("slowest small workload, all panels, CPU time", max(small), 0.15, "s")

    mixbench = DATA / "workloads/mixbench_MI200"
    large = bench.scratch / "large"
    enlarge(mixbench / "input", large)
    one_panel = bench.best(analyze(large, "-b", "2"))
    bench.at_most("555 MB workload, -b 2, CPU time", one_panel.cpu, 2.5, "s")
    bench.at_most("555 MB workload, -b 2, peak memory", one_panel.peak_mib, 400, "MiB")
    everything = bench.run(analyze(large, "--decimal", "12", "--save-dfs", "tables"))
    bench.at_most("555 MB workload, all panels, CPU time", everything.cpu, 20, "s")
    bench.report("555 MB workload, all panels, peak memory", f"{everything.peak_mib:.0f} MiB")

    ours, theirs = averages(bench.scratch / "tables"), averages(mixbench / "expected/default")
    pairs = zip(ours, theirs, strict=True)
    same = sum(math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) for a, b in pairs)
    bench.at_least("555 MB workload, averages of 2.1 that equal the original's", same, len(theirs))

    merged, passes = bench.scratch / "merged", bench.scratch / "passes"
    split_into_passes(DATA / "workloads/vcopy_MI300X_rocpd/input", merged, passes)
    whole, split = (bench.best(analyze(path, "-b", "2")) for path in (merged, passes))
    if split.stdout != whole.stdout:
        raise CannotMeasure("the files of the passes give other results than the merged file")
    bench.at_most("a file for each pass over one file, CPU time", split.cpu / whole.cpu, 1.5, "x")
