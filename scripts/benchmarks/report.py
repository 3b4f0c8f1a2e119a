"""The size and the cost of the HTML report and of Parquet tables, for very large runs."""

from harness import RECORDING_ONLY, Bench, quantity


def record(bench: Bench, *arguments: str) -> None:
    program = bench.compile("scripts/benchmarks/programs/summary_events.c", roctx=True)
    bench.run([bench.binary("rocsys-run"), "-o", "out", "--", program, *arguments], RECORDING_ONLY)


def report(bench: Bench, what: str, *arguments: str) -> None:
    summary = bench.run([bench.binary("rocsys-trace"), "summary", *arguments])
    usage = bench.run([bench.binary("rocsys-trace"), "report", *arguments, "-o", "report.html"])
    size = (bench.scratch / "report.html").stat().st_size
    bench.at_most(f"report of {what}: size", size / 1e6, 5, "MB")
    bench.at_most(f"report of {what}: memory", usage.peak_mib, 512, "MiB")
    cost = f"{quantity(usage.cpu, 's')}, {quantity(usage.cpu / summary.cpu, 'x')} the summary's"
    bench.report(f"report of {what}: CPU time", cost)


def parquet(bench: Bench) -> None:
    exports = []
    for ranges in (1_000_000, 10_000_000):
        record(bench, str(ranges))
        export = ["export", "out", "--format", "parquet", "-o", "tables"]
        exports.append(bench.run([bench.binary("rocsys-trace"), *export]))
    small, large = exports
    size = (bench.scratch / "tables/slices.parquet").stat().st_size
    bench.at_most("Parquet, 1 M to 10 M slices: CPU time", large.cpu / small.cpu, 12, "x")
    bench.at_most("Parquet of 10 M slices: memory", large.peak_mib, 128, "MiB")
    figures = f"{quantity(large.cpu, 's')}, {quantity(size / 1e6, 'MB')}"
    bench.report("Parquet of 10 M slices: CPU time and size", figures)


def run(bench: Bench) -> None:
    parquet(bench)
    # One range in 50 has this name.
    record(bench, "50000000")
    report(bench, "1 M steps", "out", "--step", "phase 0")
    record(bench, "10000000", "unique")
    report(bench, "10 M different names", "out")
