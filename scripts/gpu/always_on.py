"""What a tracer costs that is left on, off or keeping, and whether it states its cost rightly."""

from collections.abc import Callable, Mapping
from pathlib import Path

from costs import bare_cupti
from harness import Bench, Command
from runs import GPT2, TORCH_GRAPH, control, cuda_program, launcher, summary_of
from turns import Rival, race

PLAIN, IDLE, DEFAULT, KEEP = "no tool", "CUPTI with nothing enabled", "rocsys", "--keep"
NEVER, STOPPED = "never started", "stopped again"
KERNELS, FLOOR = "--graphs kernels", "CUPTI's kernel records"


def rivals(bench: Bench, copies: Mapping[str, int]) -> dict[str, Rival]:
    def stop(folder: Path, take_turn: Callable[[], object]) -> None:
        control(bench, "stop", folder / "out")
        take_turn()

    prefixes: dict[str, Command] = {
        PLAIN: [],
        IDLE: bare_cupti(bench, "NOTHING_ENABLED=1"),
        DEFAULT: launcher(bench, "out"),
        FLOOR: bare_cupti(bench, "KERNELS_ONLY=1"),
        KERNELS: launcher(bench, "out", "--graphs", "kernels"),
        KEEP: launcher(bench, "out", "--keep", "30s"),
        NEVER: launcher(bench, "out", "--start-paused"),
        STOPPED: launcher(bench, "out"),
    }
    return {
        name: Rival(prefixes[name], count, prepare=stop if name == STOPPED else None)
        for name, count in copies.items()
    }


def check_statement(bench: Bench, what: str, rival: Rival, added_seconds: float) -> None:
    folder, steps = next(iter(rival.step_counts.items()))
    summary = summary_of(bench, folder / "out")
    idle = max(gpu["tracing_ns"] for gpu in summary["gpus"])
    # Much of what a graph's launch costs its thread passes while the GPU works.
    has_graphs = any(gpu["graph_work_count"] for gpu in summary["gpus"])
    stated = idle if has_graphs else max(summary["trust"]["overhead_ns"], idle)
    ratio = stated / 1e9 / (steps * added_seconds)
    bench.report(f"{what}, stated cost over true", f"{ratio:.2f} x", "0.5 to 2", 0.5 <= ratio <= 2)


def measure(
    bench: Bench,
    work: str,
    program: Command,
    copies: Mapping[str, int],
    limits: Mapping[str, float],
    turns: tuple[int, float],
) -> None:
    """`turns` has the steps in a turn, and the seconds of all turns."""
    entered = rivals(bench, copies)
    medians = race(bench, work, program, entered, *turns)
    ratios = {name: median / medians[PLAIN] for name, median in medians.items() if name != PLAIN}
    limits = {NEVER: 1.01, STOPPED: ratios.get(IDLE, 1) + 0.02, **limits}
    for name, ratio in ratios.items():
        target, met = (
            (f"at most {limits[name]:.3f} x", ratio <= limits[name])
            if name in limits
            else ("", None)
        )
        bench.report(f"{work}, {name}, over no tool", f"{ratio:.3f} x", target, met)
        if name in (DEFAULT, KERNELS, KEEP) and ratio > 1.05:
            check_statement(bench, f"{work}, {name}", entered[name], medians[name] - medians[PLAIN])


def graphs(bench: Bench) -> None:
    copies = dict.fromkeys([PLAIN, IDLE, DEFAULT, KERNELS, KEEP, NEVER, STOPPED], 1)
    limits = {DEFAULT: 1.10, KEEP: 1.05}
    measure(bench, "replay", [cuda_program(bench, "graphs"), "replay"], copies, limits, (1, 7))
    measure(bench, "PyTorch's replay", TORCH_GRAPH, copies, limits, (1, 7))


def launches(bench: Bench) -> None:
    copies = {PLAIN: 3, IDLE: 3, DEFAULT: 1, NEVER: 3, STOPPED: 3}
    measure(bench, "launches", [cuda_program(bench, "graphs"), "launches"], copies, {}, (4, 5))


def gpt2(bench: Bench) -> None:
    copies = {PLAIN: 3, IDLE: 2, DEFAULT: 1, NEVER: 3, STOPPED: 2}
    measure(bench, "small training", [*GPT2, "train"], copies, {}, (3, 12))
    measure(bench, "tokens", [*GPT2, "generate"], copies, {}, (1, 12))


def gpu_bound(bench: Bench) -> None:
    copies = {PLAIN: 1, FLOOR: 1, DEFAULT: 1, KEEP: 1, NEVER: 1}
    measure(bench, "large training", [*GPT2, "large"], copies, {KEEP: 1.005}, (4, 20))
