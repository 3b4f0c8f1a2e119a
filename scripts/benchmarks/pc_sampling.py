"""The PC sample parser beside memcpy of the same input: 262,144 samples, touched output."""

import subprocess

from harness import ROOT, Bench

EXAMPLE = "pc_sampling_speed"


def set_up() -> None:
    build = ["cargo", "build", "--release", "--workspace", "--example", EXAMPLE]
    subprocess.run(build, cwd=ROOT, check=False)


def run(bench: Bench) -> None:
    rates: dict[tuple[str, str, str], tuple[float, float]] = {}
    for line in bench.run([bench.binary(f"examples/{EXAMPLE}")]).stdout.splitlines():
        kind, order, threads, parse_rate, copy_rate = line.split()
        rates[kind, order, threads] = float(parse_rate), float(copy_rate)

    for kind in ("host_trap", "stochastic"):
        for order in ("ordered", "shuffled"):
            parse, copy = rates[kind, order, "1"]
            measure = f"{kind}, {order}: {parse:.0f} M samples/s, over memcpy"
            bench.at_least(measure, parse / copy, 0.55, "x")
        one, two = rates[kind, "shuffled", "1"], rates[kind, "shuffled", "2"]
        copy_scaling = two[1] / one[1]
        measure = f"{kind}: two threads over one (memcpy: {copy_scaling:.2f} x)"
        bench.at_least(measure, two[0] / one[0], min(1.7, copy_scaling), "x")
