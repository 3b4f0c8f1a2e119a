"""What sampling at 300 Hz costs the sampled program, in both modes."""

from statistics import median

from harness import PLAIN_NAMES, Bench

ROUNDS = 7


def run(bench: Bench) -> None:
    program = bench.compile("scripts/benchmarks/programs/interrupted.c")
    sampled = [bench.binary("rocsys-sample"), "-f", "300", "-o", "out", "--", program]
    for mode in ("perf", "timer"):
        settings = {**PLAIN_NAMES, "ROCSYS_SAMPLING_MODE": mode}
        shares, slowdowns, others = [], [], []
        for _ in range(ROUNDS):
            alone, beside = bench.run([program]), bench.run(sampled, settings)
            plain_share, plain_work = map(float, alone.stdout.split())
            share, work = map(float, beside.stdout.split())
            shares.append(100 * (share - plain_share))
            slowdowns.append(work / plain_work)
            others.append(beside.cpu / alone.cpu)
        bench.at_most(f"{mode}: added time in interruptions", median(shares), 1, "%")
        bench.at_most(f"{mode}: CPU time of fixed work", 100 * (median(slowdowns) - 1), 1, "% more")
        bench.report(f"{mode}: CPU time with collector and export", f"{median(others):.2f} x")
