"""What tracing costs on a real GPU. Rivals take turns, and each figure is a median."""

import shutil
import statistics
import time
from collections.abc import Mapping
from pathlib import Path

from harness import PLAIN_NAMES, RECORDING_ONLY, ROOT, Bench, CannotMeasure, Command, quantity, tool
from runs import cuda_program, launcher, printed, summary_of


def nsys() -> Command:
    """Nsight Compute carries a copy."""
    carried = sorted(Path("/opt/nvidia/nsight-compute").glob("*/host/target-linux-x64/nsys"))
    if not (path := shutil.which("nsys") or next(iter(carried), None)):
        raise CannotMeasure("nsys is not installed")
    options = ["-t", "cuda,nvtx", "-s", "none", "--cpuctxsw", "none", "-f", "true", "-o", "nsys"]
    # That copy fails when it makes its report, by which time the program has run.
    return ["sh", "-c", '"$@" || true', "sh", path, "profile", *options]


def rocsys(bench: Bench) -> Command:
    return ["env", *(f"{name}={it}" for name, it in PLAIN_NAMES.items()), *launcher(bench, "cost")]


def race(bench: Bench, what: str, rivals: Mapping[str, Command], rounds: int) -> dict[str, float]:
    figures: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, command in rivals.items():
            figures[name].append(printed(bench.run(command).stdout, "cost"))
    medians = {name: statistics.median(values) for name, values in figures.items()}
    for name, values in figures.items():
        spread = f"({quantity(min(values))} to {quantity(max(values))})"
        bench.report(f"{what}, {name}", f"{quantity(medians[name], 'ns')} {spread}")
    return medians


def bare_cupti(bench: Bench, *variables: str) -> Command:
    """A prefix that runs a program under bare_cupti.c, with these variables set."""
    toolkit = tool("nvcc").resolve().parents[1]
    folders = [toolkit, toolkit / "extras/CUPTI"]
    flags = [f"-I{it}/include" for it in folders] + [f"-L{it}/lib64" for it in folders]
    flags += [f"-Wl,-rpath,{it}/lib64" for it in folders] + ["-shared", "-fPIC", "-lcupti"]
    library = bench.compile(ROOT / "scripts/gpu/bare_cupti.c", *flags, name="libbare.so")
    return ["env", f"CUDA_INJECTION64_PATH={library}", *variables]


def launches(bench: Bench) -> None:
    program = cuda_program(bench, "costs")
    loop: Command = [program, "launches", "200000"]
    bare = bare_cupti(bench)
    rivals = {
        "no tool": loop,
        "CUPTI's kernel records": [*bare, "KERNELS_ONLY=1", *loop],
        "CUPTI's kernel and call records": [*bare, *loop],
        "nsys": [*nsys(), *loop],
        "rocsys": [*rocsys(bench), *loop],
    }
    cost = race(bench, "empty launch", rivals, 5)
    for rival in list(rivals)[1:4]:
        limit = 1 if rival == "nsys" else 1.05
        bench.at_most(f"rocsys over {rival}", cost["rocsys"] / cost[rival], limit, "x")

    stdout = bench.run([*rocsys(bench), program, "launches", "500000"]).stdout
    delay = time.monotonic() - printed(stdout, "end")
    bench.at_most("from exit to files, 525,000 calls and as many kernels", delay, 2, "s")
    count = sum(kernel["count"] for kernel in summary_of(bench, "cost")["kernels"])
    bench.report("kernels among them", f"{count:,}", "525,000", count == 525_000)


def nvtx(bench: Bench) -> None:
    for kind, what in [("ranges", "NVTX event"), ("domain", "NVTX event in a domain")]:
        loop: Command = [cuda_program(bench, "costs"), kind, "1000000"]
        rivals = {"nsys": [*nsys(), *loop], "rocsys": [*rocsys(bench), *loop]}
        cost = race(bench, what, rivals, 3)
        bench.at_most(f"{what}, rocsys over nsys", cost["rocsys"] / cost["nsys"], 0.1, "x")


def threads(bench: Bench) -> None:
    """Needs no GPU, but many cores."""
    program = bench.compile(ROOT / "scripts/gpu/roctx_threads.c", roctx=True)
    cpu = {}
    for count in (1, 2, 4, 8, 16):
        command = [*rocsys(bench), program, str(count), "2000000"]
        outputs = [bench.run(command, RECORDING_ONLY).stdout for _ in range(3)]
        cpu[count], wall = (
            statistics.median(printed(it, label) for it in outputs) for label in ("cpu", "wall")
        )
        figure = f"{quantity(cpu[count], 'ns')} CPU, {quantity(wall, 'ns')} wall"
        bench.report(f"ROCTX event, {count} at once", figure)
    bench.report("CPU time of an event, 16 threads over 1", quantity(cpu[16] / cpu[1], "x"))
